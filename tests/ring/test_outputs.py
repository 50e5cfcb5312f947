import asyncio
import base64
import contextlib
import json

import pytest

from rondel import Agent, Client, File, NotFound, Refuse, Runtime, ToolContext, ToolError, tool
from rondel.common import limits
from rondel.core.outputs import safe_name
from rondel.replay import fork
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call, context

from helpers.provider import Says, calls, error
from helpers.running import of_type, run_once, sql, stored_bytes
from helpers.server import live

CSV = b"city,total\nOslo,4711\n"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
SALES = File(CSV, "text/csv", name="sales.csv")


@tool
def report(ctx: ToolContext) -> str:
    ctx.attach(SALES)
    return "Made."


def attaching(*files, secret=None):
    def get(ctx: ToolContext):
        ctx.secret(secret)
        for file in files:
            ctx.attach(file)

    return tool(get)


def agent_with(one, name="a", **settings):
    return Agent(name, model=ScriptedModel([call(one.name), "Done."]), tools=[one], **settings)


def told(agent):
    return agent.model.requests[-1]["messages"][-1]["content"]


async def handed_back(agent, db=":memory:"):
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go")
        return run, {one.name: (await rondel.file(run.id, one.id)).data for one in run.outputs}


async def test_an_attached_file_is_an_output_for_its_person_alone(db):
    agent = agent_with(report)
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go", user="ana")
        assert told(agent) == "Made.\n[The person is given the file sales.csv: text/csv, 21 bytes.]"
        other = await rondel.run(agent, "Go", user="ben")
        [output] = run.outputs
        assert (output.name, output.media_type, output.size) == ("sales.csv", "text/csv", len(CSV))
        assert await rondel.file(run.id, output.id, user="ana", role="user") == SALES
        assert (await rondel.runs(user="ana"))[0].outputs == (await rondel.get(run.id)).outputs == [output]
        [event] = of_type(await rondel.journal(run.id, role="user"), "leg.finished")
        assert event["outputs"] == run.to_json()["outputs"] == [output.to_json()]
        for run_id, whose in [(run.id, {"user": "ben"}), (run.id, {"tenant": "x"}), (other.id, {})]:
            with pytest.raises(NotFound):
                await rondel.file(run_id, output.id, **whose)
    client = Client(db)
    assert (client.get(run.id).outputs, client.file(run.id, output.id)) == ([output], SALES)
    with pytest.raises(NotFound):
        client.file(run.id, output.id, user="ben")


@pytest.mark.parametrize("value", [SALES, ["Here.", SALES], {"rows": 1, "file": SALES}])
async def test_a_file_that_a_tool_returns_is_an_output(value):
    assert (await handed_back(agent_with(tool(lambda: value, name="get"))))[1] == {"sales.csv": CSV}


async def test_the_route_gives_outputs_as_downloads_and_a_tools_image_to_staff():
    @tool
    def draw(ctx: ToolContext):
        ctx.attach(File(b"<svg onload='alert(1)'/>", "image/svg+xml", name="a.svg"))
        ctx.attach(File(b"<script>alert(1)</script>", "text/html\r\nX: y", name='../"b\r\n.html'))
        return File(PNG, "image/png")

    async with live([agent_with(draw)]) as server:
        staff, ana = await server.client(), await server.client("user", user="ana")
        ben = await server.client("user", user="ben")
        run = (await ana.post("/v1/runs", json={"input": "Go", "wait": True})).json()
        assert [one["name"] for one in run["outputs"]] == ["a.svg", "_b__.html"]
        for one in run["outputs"]:
            got = await ana.get(url := f"/v1/runs/{run['id']}/files/{one['id']}")
            assert (len(got.content), got.headers["content-type"]) == (
                one["size"],
                "application/octet-stream",
            )
            assert got.headers["content-disposition"].startswith("attachment;")
            assert got.headers["x-content-type-options"] == "nosniff"
            assert (await ben.get(url)).status_code == 404
        [image] = of_type(await server.runtime.journal(run["id"]), "leg.finished")[0]["images"]
        assert (await staff.get(url := f"/v1/runs/{run['id']}/files/{image}")).content == PNG
        assert (await ana.get(url)).status_code == 404
        assert image in (await staff.get(f"/v1/runs/{run['id']}/journal")).text
        assert image not in (await ana.get(f"/v1/runs/{run['id']}/events")).text


async def test_files_inside_a_record_go_where_they_would_go_alone(provider):
    provider.play(calls("get"), "Done.")
    get = tool(lambda: {"chart": File(PNG, "image/png"), "table": SALES}, name="get")
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[get]))
    assert [one.name for one in run.outputs] == ["sales.csv"]
    assert base64.b64encode(PNG) in provider.requests[-1].raw


async def test_outputs_outlast_a_wait_and_are_copied_by_a_retry_and_a_fork(provider, db):
    provider.play(Says(calls=[("report", {}), ("post", {})]), error(400, "No."), "Done.", "Forked.")
    agent = Agent("a", model=provider.model(), tools=[report, tool(lambda: "ok", name="post", approval=True)])
    async with Runtime([agent], db=db) as rondel:
        waiting = await rondel.run(agent, "Go")
        assert (await rondel.file(waiting.id, waiting.outputs[0].id)).data == CSV
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(waiting.approvals[0].id)
        failed = await rondel.wait(waiting.id)
        assert (failed.status, failed.outputs) == ("failed", waiting.outputs)
        again = await rondel.retry(failed.id)
        forked = await rondel.wait((await fork(rondel, again.id, at=2)).id)
        assert len({run.outputs[0].id for run in (failed, again, forked)}) == 3
        for run in (again, forked):
            assert [await rondel.file(run.id, one.id) for one in run.outputs] == [SALES]
    assert all("sales.csv" in request.results[0] for request in provider.requests[1:])


async def test_a_delivery_names_the_outputs_and_the_chart_shows_them():
    delivered = []
    agent = agent_with(report, deliver=[lambda run, ctx: delivered.append(run.to_json()["outputs"])])
    async with live([agent]) as server:
        run = await server.runtime.run("a", "Go")
        await server.runtime.idle()
        chart = await charts.load(
            server.runtime, await charts.find(server.runtime, run.id, None, None), "service"
        )
    assert delivered == [[run.outputs[0].to_json()]]
    assert "sales.csv (text/csv, 21 bytes)" in json.dumps(chart)


async def test_a_fork_that_reuses_a_write_has_its_file(provider):
    provider.play(calls("report"), "Done.", calls("report"), "Again.")
    agent = Agent("a", model=provider.model(), tools=[report])
    async with Runtime([agent], db=":memory:") as rondel:
        forked = await rondel.wait((await fork(rondel, (await rondel.run(agent, "Go")).id, at=1)).id)
        assert [await rondel.file(forked.id, one.id) for one in forked.outputs] == [SALES]


def with_helper(**settings):
    model = ScriptedModel([call("helper", input="Report"), "Done."])
    return Agent("a", model=model, tools=[agent_with(report, "helper")], **settings)


async def test_a_sub_agents_files_come_up_and_are_exported_and_erased(db):
    async with Runtime([agent := with_helper()], db=db) as rondel:
        run = await rondel.run(agent, "Go", user="ana")
        assert await rondel.file(run.id, run.outputs[0].id, user="ana", role="user") == SALES
        assert base64.b64encode(CSV).decode() in json.dumps(
            await rondel.records.export(user="ana", role="user")
        )
        await rondel.records.erase(user="ana")
        with pytest.raises(NotFound):
            await rondel.file(run.id, run.outputs[0].id)
    assert not sql(db, "SELECT id FROM files")
    assert b"sales.csv" not in stored_bytes(db)


class Withholds:
    def after_leg(self, leg, result):
        raise Refuse("Not for you.")


class Breaks:
    def after_leg(self, leg, result):
        raise KeyError


class Rewrites:
    def after_leg(self, leg, result):
        return "Something else."


class Reads:
    def after_leg(self, leg, result):
        assert result == "Made."


@pytest.mark.parametrize("hook", [Withholds, Breaks, Rewrites])
async def test_a_result_that_a_hook_withholds_takes_its_files_along(hook, db):
    run, files = await handed_back(agent := agent_with(report, hooks=[hook()]), db)
    assert (files, run.flags, sql(db, "SELECT id FROM files")) == ({}, ["files_dropped"], [])
    assert "sales.csv" not in told(agent)
    assert (await handed_back(with_helper(hooks=[hook()])))[1] == {}


async def test_a_hook_that_only_reads_sees_the_tools_own_text():
    assert (await handed_back(agent_with(report, hooks=[Reads()])))[1] == {"sales.csv": CSV}


@pytest.mark.parametrize("failure", [OSError(), ToolError("No."), "times out", "cannot be shown"], ids=repr)
@pytest.mark.parametrize("attaches", [True, False])
async def test_a_call_that_fails_hands_over_no_file_and_the_run_says_so(failure, attaches):
    @tool(effect="read", timeout=0.2 if failure == "times out" else 60)
    async def half(ctx: ToolContext):
        if attaches:
            ctx.attach(SALES)
        if isinstance(failure, Exception):
            raise failure
        return await asyncio.sleep(60 * (failure == "times out"), object())

    run, files = await handed_back(agent_with(half))
    assert (files, run.flags) == ({}, ["files_dropped"] * attaches)


async def test_a_returned_file_is_flagged_if_the_calls_deps_fail_to_commit():
    @contextlib.contextmanager
    def session(ctx):
        yield None
        raise OSError

    @tool
    def export(ctx: ToolContext):
        return SALES

    async with Runtime([agent_with(export)], db=":memory:", deps_per_call=session) as rondel:
        run = await rondel.run("a", "Go")
    assert (run.outputs, run.flags) == ([], ["files_dropped"])


async def test_only_a_tool_can_attach_and_a_test_can_see_what_it_did():
    run, _ = await run_once(agent_with(report, instructions=[lambda ctx: ctx.attach(SALES)]))
    assert run.status == "failed" and "Only a tool can attach" in run.error
    report(ctx := context())
    assert ctx.attached == [SALES]


async def test_no_secret_leaves_in_a_file(db):
    key = "hunter2/is+the-key"
    line = f"café,{key}\r\n"
    encodings = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
    files = [File(line.encode(one), "application/octet-stream", name=one) for one in encodings]
    files += [File(b"\x00" + key.encode(), "text/plain", name="core"), File(b"\x00\xff", "a/b", name="fine")]
    agent = agent_with(attaching(*files, File(b"x", "text/plain", name=f"{key}.txt"), secret=key))
    run, found = await handed_back(agent, db)
    clean = {one: "café,[secret]\r\n".encode(one) for one in encodings}
    assert found == clean | {"fine": b"\x00\xff", "[secret].txt": b"x"}
    assert [one.size for one in run.outputs] == [len(data) for data in found.values()]
    assert "core was not given to the person: it holds a secret" in told(agent)
    assert key.encode() not in stored_bytes(db)


async def test_outputs_are_limited_in_size_and_number(monkeypatch):
    many = (File(b"x", "text/plain", name=str(n)) for n in range(limits.OUTPUTS_PER_RUN + 9))
    run, files = await handed_back(agent := agent_with(attaching(*many)))
    assert (len(files), run.flags) == (50, ["files_dropped"])
    assert "at most 50 files" in told(agent) and told(agent).endswith("Nor were 4 more files.]")
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 10)
    monkeypatch.setattr(limits, "OUTPUT_BYTES_PER_RUN", 15)
    sized = [File(bytes(n), "a/b", name=str(n)) for n in (11, 10, 6, 5)]
    assert list((await handed_back(agent := agent_with(attaching(*sized))))[1]) == ["10", "5"]
    assert "the limit is 10" in told(agent) and "15 bytes in all" in told(agent)


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\ana\\a.csv", "a.csv"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("..", "file.csv"),
        (None, "file.csv"),
        ("NUL.txt", "_NUL.txt"),
        ("a\x1b[2J\u202efdp.exe. ", "a_[2J_fdp.exe"),
        ("\ud800.txt", "_.txt"),
        ("売上 6月.csv", "売上 6月.csv"),
        ("é" * 300 + ".csv", "é" * 98 + ".csv"),
    ],
    ids=ascii,
)
def test_names_are_made_safe(given, safe):
    assert safe_name(given, "text/csv; charset=utf-8") == safe
