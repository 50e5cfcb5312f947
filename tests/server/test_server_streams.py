import asyncio
import socket
import threading

import pytest

from rondel import Agent
from rondel.server import streams
from rondel.store.access import keys

from helpers.provider import Raw, chunk, hang, sse
from helpers.running import until
from helpers.server import events, events_in


def shown(told, text=""):
    for event in told:
        text = "" if event["type"] == "text.reset" else text + event.get("text", "")
    return text


def journaled(told):
    return [event["id"] for event in told if not event["type"].startswith("text.")]


async def test_fault_40_a_stream_is_rejoined_in_mid_answer(start, provider):
    """In other runtimes a page refresh loses the output of a run that is still going."""
    live, go = await start(), threading.Event()
    provider.play(Raw([sse(chunk(content="One, two, ")), go, sse(chunk(content="three."), chunk("stop"))]))
    ana, before = await live.client("user", user="ana"), []
    async with ana.stream("POST", "/v1/runs", json={"input": "Count", "stream": True}) as response:
        told = events(response)
        while "One" not in shown(before):
            before.append(await anext(told))
        await told.aclose()
    await until(lambda: not live.api.held)

    url, after = f"{response.headers['location']}/events", []
    async with ana.stream("GET", url, headers={"Last-Event-ID": str(before[-1]["id"])}) as response:
        async for event in events(response):
            after.append(event)
            if "One" in shown(after):
                go.set()
    assert after[0]["type"] == "text.reset"
    assert shown(before + after) == after[-1]["run"]["output"] == "One, two, three."
    assert journaled(before + after) == list(range(1, after[-1]["id"] + 1))
    assert len(provider.requests) == 1


async def test_fault_40_every_place_can_be_rejoined_and_the_end_is_always_told(start):
    live = await start()
    client, run = await live.client(), await live.runtime.run("a", "call look_up")
    url = f"/v1/runs/{run.id}/events"
    whole = await client.get(url)
    ids = journaled(events_in(whole))
    assert [int(line[4:]) for line in whole.text.splitlines() if line.startswith("id: ")] == ids
    for seen in ids[:-1]:
        told = events_in(await client.get(url, params={"after": 1}, headers={"Last-Event-ID": str(seen)}))
        assert (journaled(told), shown(told, "stale")) == (ids[seen:], "Done.")
    assert (await client.get(url, params={"after": ids[-1]})).status_code == 204
    assert [one["type"] for one in events_in(await client.get(url, params={"after": 999}))] == ["run.ended"]
    assert journaled(events_in(await client.get(url, headers={"Last-Event-ID": ""}))) == ids
    assert (await client.get(url, headers={"Last-Event-ID": "soon"})).status_code == 422


async def test_a_quiet_stream_is_kept_alive_until_its_key_is_revoked(start):
    live = await start(keep_alive_seconds=0.02)
    client, run = await live.client(), await live.runtime.run("a", "call refund")
    lines = []
    async with client.stream("GET", f"/v1/runs/{run.id}/events") as response:
        async for line in response.aiter_lines():
            lines.append(line)
            if line and lines.count(": keep-alive") == 3:
                await live.runtime._db.write(keys.revoke, client.key_id)
    assert lines.count(": keep-alive") >= 3 and "run.ended" not in str(lines)


async def test_a_wait_ends_with_its_key_or_its_connection_and_the_run_goes_on(start, provider):
    live = await start(keep_alive_seconds=0.02)
    provider.answer = lambda request: hang()
    client = await live.client()
    waits = [asyncio.create_task(client.post("/v1/runs", json={"input": "Hi", "wait": True})) for _ in "12"]
    await until(lambda: len(live.api.held) == 2)
    waits[0].cancel()
    await until(lambda: len(live.api.held) == 1)
    await live.runtime._db.write(keys.revoke, client.key_id)
    assert (await waits[1]).status_code == 401
    assert [run.status for run in await live.runtime.runs()] == ["running", "running"]


@pytest.mark.slow
@pytest.mark.parametrize("stall_seconds", [600, 0.05])
async def test_a_client_that_stops_reading_slows_no_one_and_is_dropped(start, provider, stall_seconds):
    live = await start(Agent("plain", model=provider.model()), stall_seconds=stall_seconds)
    client, go, piece = await live.client(), threading.Event(), "word " * 10_000
    provider.play(Raw([go, sse(*[chunk(content=piece)] * 10, chunk("stop"))]))
    run = await live.runtime.submit("plain", "Talk")
    with socket.socket() as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stuck.connect(("127.0.0.1", int(live.url.rpartition(":")[2])))
        head = (
            f"GET /v1/runs/{run.id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.key}\r\n\r\n"
        )
        stuck.sendall(head.encode())
        await until(lambda: live.api.held)
        [transport] = [one.transport for one in live.listener._uvicorn.server_state.connections]
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
        go.set()
        assert (await live.runtime.wait(run.id)).output.strip() == (piece * 10).strip()
        if stall_seconds > 1:
            assert events_in(await client.get(f"/v1/runs/{run.id}/events"))[-1]["run"]["status"] == "done"
        await until(lambda: len(live.api.held) == (stall_seconds > 1))
        assert 0 < transport.get_write_buffer_size() < 3 * streams._SLICE


async def test_a_user_can_hold_only_so_many_streams(start):
    live = await start(max_streams_per_user=1)
    ana, app = await live.client("user", user="ana"), await live.client()
    url = f"/v1/runs/{(await live.runtime.run('a', 'call refund', user='ana')).id}/events"
    async with ana.stream("GET", url), app.stream("GET", url) as second:
        await until(lambda: len(live.api.held) == 2)
        assert (second.status_code, (await ana.get(url)).status_code) == (200, 429)
        assert (await ana.post("/v1/runs", json={"input": "Hi", "wait": True})).status_code == 429
    await until(lambda: not live.api.requests)
    assert (await ana.post("/v1/runs", json={"input": "Hi", "wait": True})).status_code == 200
