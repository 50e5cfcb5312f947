import asyncio
import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rondel.common.sharing.buckets import Buckets

from helpers.provider import Says, hang
from helpers.running import until

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/chat/completions", "/hooks/acme-hook"])
async def test_a_large_body_is_refused_whether_or_not_it_says_its_length(start, path):
    live = await start(max_body_bytes=1_000)
    client = await live.client()

    async def pieces():
        for _ in range(3):
            yield b" " * 500

    assert (await client.post(path, content=pieces(), headers=JSON)).status_code == 413
    assert await first_line(live, path, client.key, 10**12) == b"HTTP/1.1 413"


async def first_line(live, path, key, length):
    """The start of the answer to a request whose body is never sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(live.url.rpartition(":")[2]))
    head = (
        f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}\r\n\r\n"
    )
    writer.write(head.encode())
    try:
        return await reader.readexactly(12)
    finally:
        writer.close()
        await writer.wait_closed()


async def test_no_body_is_read_for_a_stranger(start):
    assert await first_line(await start(), "/v1/runs", "rk_unknown", 1_000) == b"HTTP/1.1 401"


@pytest.mark.parametrize("path", ["/v1/runs", "/hooks/acme-hook"])
async def test_a_body_that_stops_coming_is_given_up(start, path):
    live = await start(stall_seconds=0.05)
    async with asyncio.timeout(10):
        assert await first_line(live, path, (await live.client()).key, 1_000) == b"HTTP/1.1 408"


async def test_a_request_that_waits_for_its_run_has_not_stalled(start, provider):
    client = await (await start(stall_seconds=0.2)).client()
    provider.play(Says("Late.", delay=0.6))
    assert (await client.post("/v1/runs", json={"input": "Hi", "wait": True})).json()["output"] == "Late."


async def test_json_past_its_limits_is_refused(start):
    client = await (await start(runtime={"worker": False})).client()
    for body, status, says in [
        (b'{"input": "x", "context": {"a": ' + b"[" * 150 + b"]" * 150 + b"}}", 422, "100 levels"),
        (b"[" * 100_000, 422, "100 levels"),
        (b"[" + b"[]," * 500_000 + b"1]", 413, "JSON values"),
        (b"[" + b'"",' * 900_000 + b"1]", 413, "JSON values"),
        (b'{"input": "x", "delay": NaN}', 422, "finite"),
        (b'{"input": "x", "delay": 1' + b"0" * 5_000 + b"}", 422, "not valid JSON"),
        (b'{"input": "\xff"}', 422, "UTF-8"),
        (b"", 422, "required"),
        (b"\xef\xbb\xbf" + json.dumps({"input": '\\"a, b, [c]\\' * 100_000}).encode(), 202, "queued"),
    ]:
        answer = await client.post("/v1/runs", content=body, headers=JSON)
        assert answer.status_code == status and says in answer.text, body[:40]
    assert (await client.post("/v1/runs", data={"input": "x"})).status_code == 415


async def test_a_burst_cannot_pass_the_limits_on_the_queue(start):
    live = await start(runtime={"worker": False}, max_queued=5, max_queued_per_user=2)

    async def accepted(client, **fields):
        def send():
            return client.post("/v1/runs", json={"input": "Hi"} | fields)

        answers = [*await asyncio.gather(*(send() for _ in range(8))), *[await send() for _ in range(4)]]
        assert all(one.status_code == 202 or one.headers["retry-after"] for one in answers)
        return [one.status_code for one in answers].count(202)

    assert await accepted(await live.client("user", user="ana")) == 2
    assert await accepted(await live.client()) == 3
    assert await accepted(await live.client(tenant="other")) == 5


@pytest.mark.parametrize("limit", ["max_queued", "max_queued_per_user"])
async def test_a_full_queue_still_answers_a_repeat_with_its_run(start, limit):
    live = await start(runtime={"worker": False}, **{limit: 1})
    ana = await live.client("user", user="ana", tenant="acme")
    first, again, other, changed = [
        await ana.post("/v1/runs", json={"input": input}, headers={"Idempotency-Key": key})
        for key, input in (("1", "Hi"), ("1", "Hi"), ("2", "Hi"), ("1", "Ho"))
    ]
    assert [one.status_code for one in (first, again, other, changed)] == [202, 202, 429, 409]
    assert again.json()["id"] == first.json()["id"]


async def test_only_users_are_rate_limited_by_default_and_each_by_themselves(start):
    assert (await start()).api.settings.requests_per_minute == {"user": 120}
    live = await start(requests_per_minute={"user": 2})
    ana, again, bob = [await live.client("user", user=name) for name in ("ana", "ana", "bob")]
    app = await live.client()
    answers = [await client.get("/v1/me") for client in (ana, ana, again, bob, app, app, app)]
    assert [one.status_code for one in answers] == [200, 200, 429, 200, 200, 200, 200]
    assert 0 < int(answers[2].headers["retry-after"]) <= 30


def test_a_bucket_fills_evenly_and_is_forgotten(monkeypatch):
    buckets, now = Buckets(), 0
    monkeypatch.setattr("rondel.common.sharing.buckets.time.monotonic", lambda: now)
    for now in (0, 0, 30, 60):  # noqa: B007
        assert buckets.take("ana", 2) == 0
    assert buckets.take("ana", 2) == 30
    now = 200
    buckets.take("bob", 2)
    assert list(buckets._buckets) == ["bob"]


@pytest.mark.parametrize("cors", [[], ["https://App.example.com/"]])
async def test_cors_is_off_unless_an_origin_is_named(start, cors):
    client = (await start(cors=cors)).using()
    for origin in ("https://app.example.com", "https://other.example.com"):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        for answer in (
            await client.options("/v1/runs", headers=asking),
            await client.get("/v1/me", headers=asking),
        ):
            allowed = origin if cors and "app." in origin else None
            assert answer.headers.get("access-control-allow-origin") == allowed
            assert "access-control-allow-credentials" not in answer.headers


async def test_metrics_show_the_queue_and_name_no_one(start, provider):
    live = await start(runtime={"concurrency": 1})
    await live.runtime.run("a", "Hi")
    provider.answer = lambda request: hang()
    ana = await live.client("user", user="ana-1", tenant="acme")
    for _ in range(3):
        await ana.post("/v1/threads/private-name/messages", json={"input": "Hi"})
    await live.runtime.submit("a", "Later", delay=600)
    await until(lambda: len(provider.requests) == 2)

    async def scrape(client):
        text = (await client.get("/metrics")).text
        assert not any(name in text for name in ("ana-1", "acme", "private-name"))
        samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
        return {
            " ".join([one.name.removeprefix("rondel_"), *one.labels.values()]): one.value for one in samples
        }

    found = await scrape(await live.client("admin"))
    assert (found["queue_depth"], found["worker_slots"], found["worker_slots_in_use"]) == (2, 1, 1)
    assert (found["runs a delayed"], found["runs a running"], found["runs_ended_recently a done"]) == (
        1,
        1,
        1,
    )
    assert found["queue_oldest_seconds"] > 0
    assert found["http_requests_total POST /v1/threads/{thread}/messages 202"] == 3
    own = await scrape(await live.client())
    assert (own["queue_depth"], own["runs a delayed"], "worker_slots" in own) == (0, 1, False)


async def test_a_fault_is_a_500_that_tells_neither_the_caller_nor_the_log_its_text(
    start, monkeypatch, caplog
):
    live = await start()
    monkeypatch.setattr(live.runtime, "get", lambda id, **_: {}[id])
    with caplog.at_level(logging.INFO, "rondel"):
        answer = await (await live.client()).get("/v1/runs/private-words")
    assert answer.status_code == 500 and answer.headers["x-request-id"] in answer.json()["detail"]
    logged = str([vars(record) for record in caplog.records if record.name.startswith("rondel")])
    assert "KeyError" in logged and "private-words" not in logged + answer.text
