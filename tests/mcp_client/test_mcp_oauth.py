"""Each person signs in to a server for themselves."""

import asyncio
import json
import logging
import socket
import stat
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp.client.oauth import OAuthError

from rondel import Agent, Caller, ConfigError, Runtime
from rondel.mcp import MCP, oauth
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from .browser import browser, confirm, sign_in, up_to_the_callback
from .rig import obeying
from helpers.running import sql
from helpers.server import live

KEY = {"RONDEL_SECRET_KEY": "a key of more than thirty-two characters"}


def serving(crm, db=":memory:", env=KEY, **options):
    return live([obeying(MCP("crm", url=crm.url, oauth=True, approval=False))], db=db, env=env, **options)


def link_in(run, server=None):
    [wait] = run.waiting_for
    assert (run.status, wait.kind) == ("waiting", "sign_in")
    return server.url + wait.url[wait.url.index("/oauth/") :] if server else wait.url


async def signed_in(rondel, account, **person):
    run = await rondel.run("a", "crm__whoami", **person)
    await sign_in(link_in(run), account)
    return await rondel.wait(run.id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crm", "lists_to_anyone"),
    [("2025-11-25", False), ("2026-07-28", False), ("2026-07-28", True)],
    indirect=["crm"],
)
async def test_a_run_waits_for_the_sign_in_across_a_restart(crm, db, lists_to_anyone):
    crm.lists_to_anyone = lists_to_anyone
    async with serving(crm, db) as server:
        run = await server.runtime.run("a", "crm__whoami", user="ana")
        assert run.usage.passes == lists_to_anyone  # Where it can, it asks only when a tool is called.
        await server.runtime.idle()
    async with serving(crm, db) as server:
        await sign_in(link_in(run, server), "Ana")
        rondel = server.runtime
        assert (await rondel.wait(run.id)).output == "Ana"
        chart = await charts.load(rondel, await charts.find(rondel, run.id, None, None), "service")
        assert "waits for a sign-in: answered" in json.dumps(chart)
    async with serving(crm, db) as server:
        assert (await server.runtime.run("a", "crm__whoami", user="ana")).output == "Ana"
    assert (crm.effects, crm.grants) == (["Ana", "Ana"], ["authorization_code"])


@pytest.mark.slow
async def test_tokens_are_each_persons_own_encrypted_and_erased(crm, db, caplog):
    caplog.set_level(logging.DEBUG, "rondel")
    async with serving(crm, db) as server:
        rondel = server.runtime
        people = {"Ana": {"user": "ana"}, "Bob": {"user": "bob"}, "Other": {"user": "ana", "tenant": "bank"}}
        for account, person in people.items():
            assert (await signed_in(rondel, account, **person)).output == account
        assert "There is no tool" in (await rondel.run("a", "crm__whoami")).output
        assert (await rondel.run("a", "crm__leak", user="ana")).output == "You sent [secret]"
        exported = await rondel.records.export(user="ana", role="admin")
        assert [one["server"] for one in exported["sign_ins"]] == ["crm"]
        stored = [
            bytes(one)
            for table in ("value FROM credentials", "body FROM journal")
            for (one,) in sql(db, f"SELECT {table}")
            if one
        ]
        assert not any(token in f"{stored}{exported}{caplog.text}" for token in crm.issued)

        await rondel.records.erase(user="ana")
        assert set(sql(db, 'SELECT tenant, "user" FROM credentials')) == {("default", "bob"), ("bank", "ana")}
        assert link_in(await rondel.run("a", "crm__whoami", user="ana"))
        sql(db, """UPDATE credentials SET "user" = 'eve' WHERE "user" = 'bob'""")
        assert link_in(await rondel.run("a", "crm__whoami", user="eve"))


@pytest.mark.slow
async def test_a_token_is_refreshed_and_a_revoked_one_is_asked_for_again(crm):
    async with serving(crm) as server:
        await signed_in(rondel := server.runtime, "Ana", user="ana")
        crm.tokens.clear()
        runs = await asyncio.gather(*(rondel.run("a", "crm__whoami", user="ana") for _ in range(4)))
        assert [run.output for run in runs] == ["Ana"] * 4 and crm.grants[1:] == ["refresh_token"]
        crm.tokens.clear()
        crm.refresh_tokens.clear()
        assert (await signed_in(rondel, "Ana anew", user="ana")).output == "Ana anew"
        await rondel.sign_out("crm", user="ana")
        assert crm.revoked and link_in(await rondel.run("a", "crm__whoami", user="ana"))
    assert crm.effects == [*["Ana"] * 5, "Ana anew"]


async def test_one_sign_in_serves_all_that_person_s_waiting_runs(crm):
    async with serving(crm) as server:
        runs = [await server.runtime.run("a", "crm__whoami", user=user) for user in ("ana", "ana", "bob")]
        await sign_in(link_in(runs[0]), "Ana")
        assert [(await server.runtime.wait(run.id)).output for run in runs] == ["Ana", "Ana", None]


async def test_a_person_who_says_no_goes_on_without_and_is_not_asked_again_on_that_thread(crm):
    async with serving(crm) as server:
        run = await (rondel := server.runtime).run("a", "crm__whoami", user="ana", thread="t")
        await sign_in(link_in(run), "")
        assert "There is no tool" in (await rondel.wait(run.id)).output
        assert (await rondel.run("a", "crm__whoami", user="ana", thread="t")).status == "done"
        assert link_in(await rondel.run("a", "crm__whoami", user="ana", thread="new"))


async def test_a_sub_agents_sign_in_comes_up_to_the_person(crm):
    helper = obeying(MCP("crm", url=crm.url, oauth=True, approval=False), name="helper")
    model = ScriptedModel([call("helper", input="crm__whoami"), "Done."])
    async with live([Agent("a", model=model, tools=[helper])], env=KEY) as server:
        assert (await signed_in(server.runtime, "Ana", user="ana")).status == "done"
    assert crm.effects == ["Ana"]


async def test_a_callback_counts_once_and_only_in_the_browser_that_started_it(crm):
    async with serving(crm) as server, browser() as own, browser() as other:
        run = await (rondel := server.runtime).run("a", "crm__whoami", user="ana")
        callback = await up_to_the_callback(own, link := link_in(run), "Ana")
        assert (await other.get(callback)).status_code == 403
        await up_to_the_callback(other, link, "Someone")
        assert (await other.get(callback)).status_code == 403
        assert (await own.get(callback.replace("state=", "state=x"))).status_code == 403
        assert crm.grants == [] and (await rondel.get(run.id)).status == "waiting"

        cookies = httpx2.Cookies(dict(own.cookies))
        assert (await own.get(callback)).status_code == 200
        async with browser(cookies=cookies) as again:
            assert (await again.get(callback)).status_code == (await again.get(link)).status_code == 410
        assert (await rondel.wait(run.id)).output == "Ana" and crm.grants == ["authorization_code"]


async def test_a_link_starts_nothing_without_its_person_s_word(crm):
    async with serving(crm) as server, browser() as client:
        run = await server.runtime.run("a", "crm__whoami", user="<b>ana")
        link = link_in(run)
        assert (await client.get(link[:-1] + "x")).status_code == 404
        assert (await client.post(f"{link}?proof=")).status_code == 403
        assert "on behalf of &lt;b&gt;ana" in (await client.get(link)).text
        assert (await client.post(f"{link}?proof=guess")).status_code == 403
        client.headers["Sec-Fetch-Site"] = "same-site"
        assert (await confirm(client, link)).status_code == 403
        for user, status in (("bob", 403), ("<b>ana", 303)):
            assert (
                await (await server.client("user", tenant="default", user=user)).get(link)
            ).status_code == status
        staff = await server.client("approver", tenant="default")
        assert link not in (await staff.get(f"/v1/runs/{run.id}")).text


async def test_with_the_applications_own_login_only_its_person_gets_past_the_link(crm):
    def who(request):
        return (
            Caller(role="user", user=name, tenant="default")
            if (name := request.cookies.get("name"))
            else None
        )

    agent = obeying(MCP("crm", url=crm.url, oauth=True))
    async with Runtime([agent], db=":memory:") as rondel:
        link = link_in(await rondel.run("a", "crm__whoami", user="ana"))
        transport = httpx2.ASGITransport(rondel.asgi(authenticate=who))
        for name, status in (("", 401), ("bob", 403), ("ana", 303)):
            async with browser(transport=transport, cookies={"name": name}) as client:
                assert (await client.get(link)).status_code == status
        async with browser(transport=transport) as client:
            assert (await client.post(f"{link}?proof=x")).status_code == 403


async def test_an_erasure_during_a_sign_in_leaves_no_token(crm, db):
    async with serving(crm, db) as server, browser() as client:
        callback = await up_to_the_callback(
            client, link_in(await server.runtime.run("a", "Hi", user="ana")), "Ana"
        )
        await server.runtime.records.erase(user="ana")
        assert (await client.get(callback)).status_code == 404
    assert sql(db, "SELECT 1 FROM credentials") == crm.grants == []


async def test_the_key_is_kept_outside_the_database(crm, db, backend, caplog):
    if backend == "postgres":
        with pytest.raises(ConfigError, match="RONDEL_SECRET_KEY"):
            await Runtime([obeying(MCP("crm", url=crm.url, oauth=True))], db=db, env={}).__aenter__()
        return
    async with serving(crm, db, env={}) as server:
        await signed_in(server.runtime, "Ana", user="ana")
    assert stat.S_IMODE(Path(f"{db}-key").stat().st_mode) == 0o600
    async with serving(crm, db, env={}) as server:
        assert (await server.runtime.run("a", "crm__whoami", user="ana")).output == "Ana"
    async with serving(crm, db) as server:
        assert (await signed_in(server.runtime, "Ana", user="ana")).output == "Ana"
    assert "stored under another RONDEL_SECRET_KEY" in caplog.text


async def test_a_public_server_cannot_send_discovery_to_a_private_name(monkeypatch):
    """Nothing is looked up or connected to: the names' addresses are given here."""
    addresses = {
        "crm.example": "93.184.216.34",
        "login.example": "93.184.216.35",
        "inner.example": "10.0.0.1",
    }
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: [(0, 0, 0, "", (addresses[host], 0))])
    await oauth._check_host({"crm.example"}, httpx2.Request("GET", "https://login.example/"))
    with pytest.raises(OAuthError, match="not a public host"):
        await oauth._check_host({"crm.example"}, httpx2.Request("GET", "https://inner.example/"))


@pytest.mark.slow
@pytest.mark.store
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_sigkill_at_every_write_loses_no_sign_in_and_repeats_no_effect(crm, db, moment):
    command = [sys.executable, "-m", "mcp_client.killed_while_signing_in", str(db), crm.url, moment]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ends = [json.loads(line) for line in done.stdout.splitlines()]
    in_doubt = [said for user, said in ends if said != user]
    assert len(ends) > 5 and len(in_doubt) <= 1 and all("Outcome unknown" in said for said in in_doubt)
    assert len(set(crm.effects)) == len(crm.effects) and crm.grants == ["authorization_code"] * len(ends)


async def test_the_agent_that_is_handed_to_waits_for_its_own_sign_in(crm):
    sales = Agent(
        "sales",
        model=ScriptedModel([call("crm__whoami"), "Done."]),
        tools=[MCP("crm", url=crm.url, oauth=True, approval=False)],
    )
    first = Agent("a", model=ScriptedModel([call("transfer_to_sales")]), handoffs=[sales])
    async with live([first], env=KEY) as server:
        run = await signed_in(server.runtime, "Ana", user="ana")
    assert (run.output, run.answered_by, crm.effects) == ("Done.", "sales", ["Ana"])
