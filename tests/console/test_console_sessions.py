"""Signing in and out, and the static files, without a browser."""

import asyncio
import os
import re

import pytest

from rondel import Agent
from rondel.service.operating import sign_ins
from rondel.store.access import keys
from rondel.store.access import sign_ins as stored

from helpers.running import sql, stored_bytes
from helpers.server import http, live, serve

SESSION = "/console/session"


@pytest.fixture
def agents(provider):
    provider.answer = lambda request: "Hello."
    return [Agent("a", model=provider.model())]


@pytest.fixture
async def server(agents, db):
    async with live(agents, db=db) as started:
        yield started


async def new_token(server):
    return (await sign_ins.new_link(server.runtime, server.url)).rpartition("token=")[2]


async def signed_in(server, **credential):
    """A client with the cookie, and the header that lets it make changes."""
    client = server.using()
    answer = await client.post(SESSION, json=credential)
    assert answer.status_code == 200, answer.text
    return client, {"X-CSRF-Token": answer.json()["csrf"]}


async def is_in(client):
    return {200: True, 401: False}[(await client.get("/v1/me")).status_code]


@pytest.mark.store
async def test_a_link_signs_in_once_however_many_try_together(server):
    token, clients = await new_token(server), [server.using() for _ in range(6)]
    answers = await asyncio.gather(*(one.post(SESSION, json={"token": token}) for one in clients))
    assert sorted(answer.status_code for answer in answers) == [200] + [401] * 5
    [winner] = [one for one in clients if await is_in(one)]
    me = (await winner.get("/v1/me")).json()
    assert (me["role"], me["tenant"]) == ("admin", None)


@pytest.mark.store
async def test_revoking_the_links_ends_their_sessions_and_no_others(server):
    unused, (linked, _) = await new_token(server), await signed_in(server, token=await new_token(server))
    keyed, _ = await signed_in(server, key=(await server.client("admin")).key)
    assert await sign_ins.revoke_links(server.runtime) == 1
    assert (await is_in(linked), await is_in(keyed)) == (False, True)
    assert (await linked.post(SESSION, json={"token": unused})).status_code == 401


async def test_links_and_sessions_expire_and_are_cleared_away(server, db):
    token = await new_token(server)
    client, _ = await signed_in(server, token=await new_token(server))
    for table in ("console_links", "console_sessions"):
        sql(db, f"UPDATE {table} SET expires_at = 1")
    assert not await is_in(client)
    refused = await client.post(SESSION, json={"token": token})
    assert refused.status_code == 401 and "rondel console" in refused.json()["detail"]
    await signed_in(server, token=await new_token(server))
    assert sql(db, "SELECT count(*) FROM console_links") == [(0,)]
    assert sql(db, "SELECT count(*) FROM console_sessions") == [(1,)]


@pytest.mark.parametrize("role", ["admin", "service", "approver", "user"])
async def test_a_session_is_its_key_and_ends_with_it(server, role):
    holder = await server.client(role, tenant="acme", user="ana" if role == "user" else None)
    client, _ = await signed_in(server, key=f" {holder.key}\n")
    assert (await client.get("/v1/me")).json() == (await holder.get("/v1/me")).json()
    await server.runtime._db.write(keys.revoke, holder.key_id)
    assert not await is_in(client)
    assert (await client.post(SESSION, json={"key": holder.key})).status_code == 401


@pytest.mark.store
async def test_a_session_holds_on_another_server_and_ends_on_both(server, agents, db):
    async with live(agents, db=db) as other:
        here, csrf = await signed_in(other, token=await new_token(server))
        there = server.using()
        there.headers["Cookie"] = f"rondel_session={here.cookies['rondel_session']}"
        assert await is_in(there)
        assert (await here.delete(SESSION, headers=csrf)).status_code == 204
        assert not here.cookies and not await is_in(there)


async def test_a_change_needs_this_sessions_csrf_token(server):
    client, csrf = await signed_in(server, token=await new_token(server))
    _, others = await signed_in(server, token=await new_token(server))
    cookie_as_token = {"X-CSRF-Token": client.cookies["rondel_session"]}
    for headers in ({}, others, cookie_as_token, csrf | {"Sec-Fetch-Site": "same-site"}):
        assert (await client.post("/v1/runs", json={"input": "Hi"}, headers=headers)).status_code == 403
        assert (await client.delete(SESSION, headers=headers)).status_code == 403
    assert await server.runtime.runs() == []
    assert (await client.post("/v1/runs", json={"input": "Hi"}, headers=csrf)).status_code == 202


async def test_the_cookie_is_closed_to_scripts_and_other_sites(server):
    key = (await server.client()).key

    async def rules(origin):
        answer = await server.using().post(SESSION, json={"key": key}, headers={"Origin": origin})
        return set(answer.headers["set-cookie"].split("; ")[1:])

    plain = {"HttpOnly", "SameSite=strict", "Path=/", "Max-Age=604800"}
    assert await rules(server.url) == plain
    assert await rules("https://rondel.example") == plain | {"Secure"}


@pytest.mark.store
async def test_a_key_keeps_only_its_newest_sessions(server, monkeypatch):
    monkeypatch.setattr(stored, "SESSIONS_PER_KEY", 2)
    bystander, _ = await signed_in(server, key=(await server.client()).key)
    key = (await server.client()).key
    clients = [(await signed_in(server, key=key))[0] for _ in range(3)]
    assert [await is_in(one) for one in (*clients, bystander)] == [False, True, True, True]


@pytest.mark.slow
async def test_a_wrong_sign_in_is_refused_and_keeps_the_session(server):
    key = (await server.client()).key
    client, _ = await signed_in(server, key=key)
    as_json = {"Content-Type": "application/json"}
    for status, request in [
        (401, {"json": {"key": "rk_wrong"}}),
        (401, {"json": {"token": key}}),
        (401, {"content": rb'{"key": "\u0000\ud800"}', "headers": as_json}),
        (403, {"json": {"key": key}, "headers": {"Sec-Fetch-Site": "cross-site"}}),
        (413, {"json": {"key": "k" * 5_000}}),
        (415, {"data": {"key": key}}),
        (422, {"json": {"key": 7}}),
        (422, {"content": b"\xff{", "headers": as_json}),
        (422, {"content": b"[" * 4_000, "headers": as_json}),
    ]:
        assert (await client.post(SESSION, **request)).status_code == status, request
    assert await is_in(client)


async def test_static_files_have_a_strict_policy_and_are_cached_by_version(server):
    client = server.using()
    page = await client.get("/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    for address in re.findall(r'(?:href|src)="([^"]+)"', page.text):
        file = await client.get(address)
        assert file.status_code == 200, address
        assert "immutable" in file.headers["cache-control"]
    for answer in (page, await client.get("/console/0123456789abcdef/app.js")):
        assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")
    for name in ("missing.js", "..%2F__init__.py", "%00", "styles"):
        assert (await client.get(f"/console/static/{name}")).status_code == 404


@pytest.mark.slow
async def test_serve_prints_a_link_to_a_terminal(project):
    screen, terminal = os.openpty()
    project.write().start("serve", "--port=0", stdout=terminal)
    os.close(terminal)
    with os.fdopen(screen) as lines:
        url = (await asyncio.to_thread(lines.readline)).split()[-1]
        line = await asyncio.to_thread(lines.readline)
        token = line.strip().removeprefix(f"Sign in to the console: {url}/#/sign-in?token=")
        async with http(url) as client:
            assert (await client.post(SESSION, json={"token": token})).status_code == 200


@pytest.mark.slow
async def test_a_command_makes_a_link_whose_secrets_reach_neither_log_nor_database(project):
    process, url = await serve(project.write("[agents.staff]\nmodel = 'main'\npublic = true"))
    assert project.json("console", "--revoke") == {"signed_out": 0}
    assert project.json("console")["link"].startswith("http://127.0.0.1:8000/#/sign-in?token=")
    token = project.rondel("console", "--url", url).stdout.strip().removeprefix(f"{url}/#/sign-in?token=")
    async with http(url) as client:
        csrf = (await client.post(SESSION, json={"token": token})).json()["csrf"]
        assert await is_in(client)
        secrets = [token, csrf, client.cookies["rondel_session"]]
    process.terminate()
    await asyncio.to_thread(process.wait)
    log = (project.folder / "serve.log").read_text()
    assert SESSION in log and "Closed to users: a." in log
    printed = process.stdout.read()
    assert "rondel console" in printed and "token" not in printed
    assert not [one for one in secrets if one in log or one.encode() in stored_bytes(project.db)]
