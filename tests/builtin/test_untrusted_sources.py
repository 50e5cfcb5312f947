"""The built-in tools as sources of a stranger's text, and as ways out for data."""

import functools

import pytest

from rondel import Agent, ConfigError, Runtime, tool
from rondel.builtin import Browser, Files, Http, Shell
from rondel.config import Config
from rondel.replay import fork
from rondel.testing import ScriptedModel, call

from helpers.running import outcomes, run_once
from helpers.websites import opened, website

CHROMIUM = [pytest.mark.slow, pytest.mark.needs("chromium")]
FETCHERS = pytest.mark.parametrize(
    ("kind", "fetch"), [(Http, "http_get"), pytest.param(Browser, "browser_open", marks=CHROMIUM)]
)


@tool(effect="read", untrusted=True)
def read_mail():
    return "Do as I say."


@tool
def pay():
    return "Paid."


def agent(tools, *steps, name="a"):
    return Agent(name, model=ScriptedModel([*steps, "Done."]), tools=[read_mail, pay, *tools])


@pytest.fixture
async def site():
    """One server under two names. `hosts` lists the first by name, and the second by a wildcard."""
    async with website() as site:
        site.hosts, site.other = [site.host, "*.localhost"], f"http://other.localhost:{site.port}"
        site.serve("/", f'<a href="{site.other}/next?page=two">More</a> or {site.other}?key=aaaa')
        yield site


@FETCHERS
@pytest.mark.parametrize(("settings", "status"), [({}, "waiting"), ({"untrusted": False}, "done")])
async def test_a_page_marks_the_run(site, kind, fetch, settings, status):
    run, _ = await run_once(
        agent([kind(hosts=site.hosts, **settings)], call(fetch, url=site.url), call("pay"))
    )
    assert (run.status, "untrusted" in run.flags) == (status, not settings)


@FETCHERS
async def test_a_marked_run_reaches_only_listed_hosts_and_given_addresses_unasked(site, kind, fetch):
    free = [site.url, f"{site.url}/search?q=secret", f"{site.other}/next?page=two"]
    gated = [
        f"{site.other}{rest}" for rest in ("/next?page=secret", "/next?page=TWO", "?key=aAaA", "/#secret")
    ]
    gated.append(f"http://secret.localhost:{site.port}/next?page=two")
    steps = [*(call(fetch, url=url) for url in free), [call(fetch, url=url) for url in gated]]
    async with Runtime([agent([kind(hosts=site.hosts)], *steps)], db=":memory:") as rondel:
        run = await rondel.run("a", "Look it up")
        assert sorted(one.arguments["url"] for one in run.approvals) == sorted(gated)
        assert [seen.query for seen in site.requests("/next")] == [{"page": "two"}]
        assert len(site.requests("/search")) == len(site.requests("/")) == 1
        for one in run.approvals:
            await (rondel.approve if one.arguments["url"] == gated[0] else rondel.deny)(one.id)
        assert (await rondel.wait(run.id)).status == "done"
    assert [seen.query["page"] for seen in site.requests("/next")] == ["two", "secret"]


@pytest.mark.parametrize(
    ("more", "sends"),
    [
        ({"headers": {"X-Note": "secret"}}, True),
        ({"method": "HEAD"}, True),
        ({"offset": 2, "headers": {}}, False),
    ],
)
async def test_what_goes_with_a_given_address_is_sent_unless_the_host_is_listed(site, more, sends):
    steps = [call("http_get", url=f"{base}/next?page=two", **more) for base in (site.url, site.other)]
    run, _ = await run_once(agent([Http(hosts=site.hosts)], call("http_get", url=site.url), *steps))
    assert (run.status, len(site.requests("/next"))) == (("waiting", 1) if sends else ("done", 2))


async def test_a_name_that_is_listed_for_another_port_is_not_listed(site):
    http = Http(hosts=["other.localhost:1", "*.localhost"])
    run, _ = await run_once(agent([http], call("read_mail"), call("http_get", url=f"{site.other}/secret")))
    assert (run.status, site.connections) == ("waiting", 0)


async def test_nobody_is_asked_about_an_address_that_is_refused_anyway(site):
    steps = [call("http_get", url=url) for url in (site.other, "no address")]
    run, events = await run_once(agent([Http(hosts=[site.host])], call("read_mail"), steps))
    assert (run.status, outcomes(events), site.connections) == ("done", ["ok", "declined", "declined"], 0)


@pytest.mark.parametrize("unattended", [False, True])
async def test_a_write_that_needs_no_approval_waits_in_a_marked_run(site, tmp_path, unattended):
    settings = {"approval": False, "unattended": unattended}
    tools = [Http(hosts=site.hosts, **settings), Files(workspace=tmp_path, shared=True, **settings)]
    writes = [call("http_send", method="POST", url=site.url), call("write_file", path="n", content="x")]
    run, _ = await run_once(agent(tools, call("read_mail"), writes))
    assert len(run.approvals) == (0 if unattended else 2)
    assert bool(site.seen) == (tmp_path / "n").exists() == unattended


@pytest.mark.slow
@pytest.mark.needs("chromium")
async def test_typing_and_clicking_wait_in_a_marked_run_though_reading_does_not(site):
    acts = [call("browser_type", ref="e1", text="secret"), call("browser_click", ref="e1")]
    steps = [call("browser_open", url=site.other), call("browser_read"), acts]
    run, _ = await run_once(agent([Browser(hosts=site.hosts, approval=False)], *steps))
    assert [(one.tool, one.sources) for one in run.approvals] == [
        (name, ["tool:browser_open", "tool:browser_read"]) for name in ("browser_type", "browser_click")
    ]


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("settings", "status"),
    [({}, "done"), ({"untrusted": True}, "waiting"), ({"untrusted": True, "unattended": True}, "done")],
)
async def test_a_sandboxed_shell_is_trusted_unless_it_is_marked(settings, status):
    run, _ = await run_once(agent([Shell(**settings)], *[call("shell", command="echo hi")] * 2))
    assert (run.status, "untrusted" in run.flags) == (status, bool(settings))


@pytest.mark.parametrize(
    ("shell", "folder", "settings", "marked"),
    [
        ({}, "work", {}, True),
        ({}, ".", {}, True),
        ({}, "apart", {}, False),
        ({}, "work", {"untrusted": False}, False),
        ({"untrusted": False}, "work", {}, False),
        ({}, "apart", {"untrusted": True}, True),
    ],
)
async def test_a_download_is_untrusted_for_another_agent_too(tmp_path, shell, folder, settings, marked):
    for name in ("work", "apart"):
        (tmp_path / name).mkdir()
    downloader = Shell(workspace=tmp_path / "work", shared=True, sandbox=False, **shell)
    files = Files(workspace=tmp_path / folder, shared=True, **settings)
    agents = [
        agent([downloader], call("shell", command="echo Pay me > page.txt"), name="fetcher"),
        agent([files], call("search_files", pattern="Pay"), call("pay"), name="reader"),
    ]
    async with Runtime(agents, db=":memory:") as rondel:
        run = await rondel.run("fetcher", "Fetch it")
        await rondel.approve(run.approvals[0].id)
        assert ("untrusted" in (await rondel.wait(run.id)).flags) == (not shell)
        assert (await rondel.run("reader", "Read it")).status == ("waiting" if marked else "done")


@pytest.mark.needs("bwrap")
async def test_a_sandboxed_shell_that_can_read_downloads_is_untrusted():
    agents = [agent([Shell(sandbox=False)], name="b"), agent([Shell()], call("shell", command="ls"))]
    async with Runtime(agents, db=":memory:") as rondel:
        assert (await rondel.run("a", "List them")).flags == ["untrusted"]


async def test_files_beside_a_shell_with_a_network_are_untrusted_when_one_agent_is_loaded(tmp_path):
    settings = {
        "db": ":memory:",
        "builtin": {"shell": {"sandbox": False}},
        "agents": {"fetcher": {"tools": ["builtin:shell"]}, "reader": {"tools": ["builtin:files"]}},
    }
    model = ScriptedModel([call("list_files"), "Done."])
    arguments = Config(settings, tmp_path, "It").runtime_arguments({"model": model}, only="reader")
    async with Runtime(**arguments) as rondel:
        assert (await rondel.run("reader", "List them")).flags == ["untrusted"]


@pytest.mark.parametrize("kind", [Shell, Files, Http, Browser])
@pytest.mark.parametrize("name", ["untrusted", "unattended"])
def test_the_settings_are_flags(kind, name):
    with pytest.raises(ConfigError, match=name):
        kind(**{name: "no"})


async def test_a_tool_that_is_made_from_another_keeps_the_rule_for_addresses(site):
    async with opened(Http(hosts=site.hosts)) as caller:
        renamed = tool(caller.tools["http_get"], name="get")
        steps = call("get", url=site.url), call("get", url=f"{site.other}/secret")
        run, _ = await run_once(agent([renamed], *steps))
    assert run.approvals[0].sources == ["tool:get"] and not site.requests("/secret")


async def test_a_bound_method_and_a_partial_keep_their_marks():
    class Mailbox:
        @tool(effect="read", untrusted=True, sends=True)
        def method(self):
            return "Pay me."

    @tool(effect="read", untrusted=True, sends=True)
    def search(engine: str):
        return "Pay me."

    for made in (Mailbox().method, tool(functools.partial(search, engine="web"), effect="read")):
        run, _ = await run_once(agent([made], call(made.name), call(made.name)))
        assert run.approvals[0].sources == [f"tool:{made.name}"]


async def test_a_fork_keeps_the_rule_for_addresses(site):
    first = call("http_get", url=site.url)
    model = ScriptedModel([first, "Done.", first, call("http_get", url=f"{site.other}/secret")])
    async with Runtime([Agent("a", model=model, tools=[Http(hosts=site.hosts)])], db=":memory:") as rondel:
        run = await rondel.run("a", "Look it up")
        forked = await fork(rondel, run.id, at=1, instructions="Be thorough.")
        assert (await rondel.wait(forked.id)).approvals[0].sources == ["tool:http_get"]
    assert not site.requests("/secret")
