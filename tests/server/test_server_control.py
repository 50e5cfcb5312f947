import asyncio

import pytest

from rondel import Agent, Client, ConfigError
from rondel.store.journals.listing import selection

from helpers.provider import error
from helpers.server import events


async def test_a_key_pauses_an_agent_for_its_own_tenant_and_a_stream_is_told(start):
    live = await start(max_queued_per_user=1)
    acme, admin = await live.client(tenant="acme"), await live.client("admin")
    ana = await live.client("user", user="ana", tenant="acme")
    assert (await acme.post("/v1/agents/a/pause")).json()["tenant"] == "acme"
    assert "Did you mean 'a'" in (await acme.post("/v1/agents/aa/pause")).json()["detail"]
    assert [(await one.get("/v1/agents")).json()["items"][0]["paused"] for one in (ana, admin)] == [
        True,
        False,
    ]
    assert (await admin.post("/v1/runs", json={"input": "Hi", "wait": True})).json()["status"] == "done"
    async with ana.stream("POST", "/v1/runs", json={"input": "Hi", "stream": True}) as response:
        told = events(response)
        assert [(await anext(told))["type"] for _ in range(2)] == ["run.queued", "run.paused"]
        [run] = (await ana.get("/v1/runs")).json()["items"]
        assert (run["status"], run["paused"], run["error"]) == ("queued", True, None)
        assert (await ana.post("/v1/runs", json={"input": "Anyone?"})).status_code == 429
        assert 'rondel_runs{agent="a",status="paused"} 1.0' in (await acme.get("/metrics")).text
        assert (await acme.post("/v1/agents/a/resume")).json() == {
            "agent": "a",
            "was_paused": True,
            "paused": False,
        }
        assert [event async for event in told][-1]["run"]["status"] == "done"
    await admin.post("/v1/agents/a/pause")
    assert (await acme.post("/v1/agents/a/resume")).status_code == 409


async def test_only_operators_are_told_which_agents_an_agent_brings_in(start, provider):
    def agent(name, **settings):
        return Agent(name, model=provider.model(), **settings)

    async def listed(client, **params):
        items = (await client.get("/v1/agents", params=params)).json()["items"]
        return {one["name"]: one["brings_in"] for one in items if one["name"] != "a"}

    live = await start(agent("top", handoffs=[agent("middle", tools=[agent("low")])], public=True))
    staff, ana = await live.client(), await live.client("user", user="ana")
    assert await listed(staff) == {"top": ["middle", "low"]}
    assert await listed(staff, sub_agents=True) == {"top": ["middle", "low"], "middle": ["low"], "low": []}
    assert await listed(ana, sub_agents=True) == {"top": []}


@pytest.mark.store
async def test_only_the_runs_that_were_counted_are_cancelled(start, monkeypatch):
    monkeypatch.setattr(selection, "_RUNS_AT_ONCE", 2)
    live = await start()
    rondel, client = live.runtime, await live.client()
    await rondel.run("a", "Over")
    theirs = await rondel.submit("a", "Theirs", delay=3_600, tenant="acme")
    counted = [(await rondel.submit("a", "Later", delay=3_600, thread="t")).id for _ in range(4)]
    for url in (
        "/v1/runs/cancel",
        "/v1/runs/cancel?q=+",
        "/v1/runs/cancel?agent=",
        "/v1/runs/cancel?status=done",
    ):
        assert (await client.post(url, json={"confirm": counted})).status_code == 422
    preview = (await client.post("/v1/runs/cancel?agent=a")).json()
    assert (preview["count"], preview["matched"], preview["changed"]) == (4, counted[::-1], [])

    newer = await rondel.submit("a", "Since then", delay=3_600)
    await rondel.cancel(counted[0])
    result = (await client.post("/v1/runs/cancel?agent=a", json={"confirm": [*counted, theirs.id]})).json()
    assert (result["changed"], set(result["skipped"])) == (counted[:0:-1], {counted[0], theirs.id})
    assert {run.id for run in await rondel.runs(status="queued")} == {newer.id, theirs.id}
    assert [row["details"] async for row in rondel.records.audit(action="runs")] == [
        {"runs": 3, "agent": "a"}
    ]
    assert (await rondel.cancel_runs(all=True, tenant="acme")).changed == [theirs.id]


@pytest.mark.store
async def test_failures_are_retried_once_in_their_order_and_a_cancelled_run_is_left(start, first, db):
    live = await start(max_queued=3)
    rondel, client = live.runtime, await live.client()
    first(*[error(400)] * 4)
    failed = [(await rondel.run("a", f"Number {n}", thread="t")).id for n in range(3)]
    await rondel.run("a", "Erased", user="gone")
    await rondel.records.erase(user="gone")
    cancelled = await rondel.cancel((await rondel.submit("a", "Not this", delay=3_600)).id)
    preview = (await client.post("/v1/runs/retry?since=yesterday")).json()
    assert preview["matched"] == failed
    assert (await client.post("/v1/runs/retry?since=24h", json={"confirm": failed * 2})).status_code == 429

    both = [client.post("/v1/runs/retry?since=yesterday", json={"confirm": failed}) for _ in range(2)]
    await asyncio.gather(*both)
    await rondel.idle()
    assert [run.retry_of for run in await rondel.runs(status="done")] == failed[::-1]
    assert (await rondel.retry_runs(since="yesterday")).matched == []

    def from_a_script():
        script = Client(db)
        with pytest.raises(ConfigError, match="Give a filter"):
            script.retry_runs(user=None)
        [again] = script.retry_runs(status="cancelled").changed
        later = script.submit("a", "Much later", delay=3_600)
        assert script.cancel_runs(search="later much").changed == [later.id]
        assert [run.id for run in script.runs(search="not", limit=1)] == [again]
        return script.get(again)

    assert (await asyncio.to_thread(from_a_script)).retry_of == cancelled.id


@pytest.mark.store
async def test_a_message_that_was_sent_again_is_retried_only_if_its_last_run_failed(start, first):
    rondel = (await start()).runtime
    first(*[error(400)] * 6)
    thrice = [await rondel.run("a", "Refund order 5", thread="ana") for _ in range(3)]
    orders = [await rondel.run("a", "Refund it", thread="shop", context={"order": n}) for n in (1, 2)]
    await rondel.run("a", "Refund order 5", thread="ben")
    assert (await rondel.run("a", "Refund order 5", thread="ben")).status == "done"
    assert (await rondel.retry_runs(agent="a")).matched == [run.id for run in (thrice[-1], *orders)]
    await rondel.idle()
    assert (await rondel.retry_runs(agent="a")).matched == []
