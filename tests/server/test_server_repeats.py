"""The official client's own repeats of a request, and retries of a run, over real sockets."""

import asyncio
import contextlib

import httpx2
import openai
import pytest

from rondel import Agent, Client, Conflict, tool
from rondel.server.listener import HttpListener, bind
from rondel.store import receipts

from helpers.provider import error
from helpers.server import events_in

CHARGE = {"model": "till", "messages": [{"role": "user", "content": "call charge"}]}


class Till:
    def __init__(self, provider):
        self.charged, self.begun, self.go = [], asyncio.Event(), asyncio.Event()
        self.go.set()

        @tool
        async def charge(item: str) -> str:
            """Charge the card."""
            self.charged.append(item)
            self.begun.set()
            await self.go.wait()
            return "Charged."

        self.agent = Agent("till", model=provider.model(), tools=[charge], public=True)


@pytest.fixture
def till(provider):
    return Till(provider)


class Gateway(httpx2.AsyncBaseTransport):
    """Sends attempt N to the Nth server, and gives a 504 in place of the answer of all but the last."""

    def __init__(self, *servers):
        self.servers, self.real = servers, httpx2.AsyncHTTPTransport(verify=False)

    async def handle_async_request(self, request):
        attempt = int(request.headers["x-stainless-retry-count"])
        request.url = request.url.copy_with(port=httpx2.URL(self.servers[attempt].url).port)
        response = await self.real.handle_async_request(request)
        if attempt == len(self.servers) - 1:
            return response
        await response.aread()
        return httpx2.Response(504, headers={"retry-after-ms": "1"})

    async def aclose(self):
        await self.real.aclose()


def client_of(live, key, through=None, **options):
    http = httpx2.AsyncClient(transport=through, trust_env=False, verify=False)
    return openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=key, http_client=http, **options)


async def run_id(client, stream=False):
    answer = await client.chat.completions.create(**CHARGE, stream=stream)
    if not stream:
        assert answer.choices[0].message.content == "Done."
        return answer.id
    parts = [part async for part in answer]
    assert "".join(part.choices[0].delta.content or "" for part in parts) == "Done."
    return parts[0].id


@pytest.mark.parametrize("stream", [False, True])
async def test_a_repeat_after_a_504_joins_its_run_on_any_server(start, till, stream):
    one, other = await start(till.agent), await start(till.agent)
    async with client_of(one, (await one.client()).key, Gateway(one, other, one)) as client:
        ids = [await run_id(client, stream), await run_id(client, stream)]
    assert len(set(ids)) == len(till.charged) == len(await one.runtime.runs()) == 2


async def test_identical_calls_that_time_out_together_each_keep_a_run(start, till):
    live, repeats = await start(till.agent), []
    till.go.clear()

    async def sent(request):
        repeats.append(request.headers["x-stainless-retry-count"])
        if repeats.count("1") == 2:
            till.go.set()

    async with client_of(live, (await live.client()).key, timeout=1, max_retries=8) as client:
        client._client.event_hooks["request"].append(sent)
        ids = await asyncio.gather(run_id(client), run_id(client))
    assert len(set(ids)) == len(till.charged) == 2


async def test_a_repeat_joins_its_run_after_a_restart(start, till):
    live = await start(till.agent)
    till.go.clear()
    async with client_of(live, (await live.client()).key) as client, contextlib.AsyncExitStack() as stack:
        asking = asyncio.create_task(run_id(client))
        await till.begun.wait()
        await live.listener.close()
        bound = stack.enter_context(bind("127.0.0.1", httpx2.URL(live.url).port))
        await (again := HttpListener(live.runtime.asgi(), bound)).start()
        stack.push_async_callback(again.close)
        till.go.set()
        assert [await asking] == [run.id for run in await live.runtime.runs()]
    assert len(till.charged) == 1


async def test_a_run_that_failed_after_a_write_is_not_started_afresh(start, till, provider):
    live, obedient = await start(till.agent), provider.answer
    provider.answer = lambda asked: error(400, "Down.") if till.charged else obedient(asked)
    async with client_of(live, (await live.client()).key, Gateway(live, live)) as client:
        with pytest.raises(openai.InternalServerError, match="Down"):
            await run_id(client)
    assert len(till.charged) == len(await live.runtime.runs()) == 1


@pytest.mark.parametrize(
    ("url", "body"), [("/v1/chat/completions", CHARGE), ("/v1/runs", {"agent": "till", "input": "Hi"})]
)
async def test_one_caller_never_joins_anothers_run(start, till, url, body):
    live = await start(till.agent)
    callers = [await live.client(), await live.client(), await live.client("user", user="ana")]

    async def attempt(caller, number):
        return (await caller.post(url, json=body, headers={"x-stainless-retry-count": number})).json()["id"]

    first = await attempt(callers[0], "0")
    assert len({first, await attempt(callers[1], "1"), await attempt(callers[2], "1")}) == 3
    assert await attempt(callers[0], "1") == first
    assert await attempt(callers[0], "soon") != first


async def test_a_repeat_joins_its_own_run_where_a_header_names_the_user(start, till):
    client = await (await start(till.agent, user_header="X-User")).client()
    hello = {"model": "till", "messages": [{"role": "user", "content": "Hi"}]}

    async def attempt(user, number):
        headers = {"X-User": user, "x-stainless-retry-count": number}
        return (await client.post("/v1/chat/completions", json=hello, headers=headers)).json()["id"]

    first = {user: await attempt(user, "0") for user in ("ana", "ben")}
    assert {user: await attempt(user, "1") for user in first} == first


async def test_a_call_that_the_rate_limit_refused_is_not_taken_for_an_earlier_one(start, till):
    live = await start(till.agent, requests_per_minute={"service": 1})
    app = await live.client()

    def attempt(number):
        return app.post("/v1/chat/completions", json=CHARGE, headers={"x-stainless-retry-count": number})

    assert [(await attempt("0")).status_code for _ in range(2)] == [200, 429]
    live.api.settings.requests_per_minute.clear()
    assert (await attempt("1")).status_code == 200 and len(till.charged) == 2


async def test_attempts_out_of_order_are_one_call_and_receipts_lapse(start):
    db = (await start()).runtime._db

    async def arrive(fingerprint, number, seconds=60, abandoned=False):
        attempt = receipts.Attempt(fingerprint, number, seconds, abandoned, False)
        return (await db.write(receipts.arrive, receipts.Owner("default", "a", None), attempt)).key

    assert await arrive("aa1", 1) == await arrive("aa1", 0, abandoned=True) == await arrive("aa1", 2)
    assert await arrive("aa2", 0, seconds=-1) != await arrive("aa2", 1)
    assert await db.read(lambda tx: tx.execute("SELECT count(*) FROM firings")[0][0]) == 2


async def test_a_failed_run_is_tried_again_once_and_keeps_its_write(start, till, provider, db):
    live, obedient = await start(till.agent), provider.answer
    provider.answer = lambda asked: error(400, "Down.") if till.charged else obedient(asked)
    failed = await live.runtime.run("till", "call charge", user="ana")
    provider.answer = obedient
    ana, url = await live.client("user", user="ana"), f"/v1/runs/{failed.id}/retry"

    bare, waited, streamed = await asyncio.gather(
        ana.post(url), ana.post(url, json={"wait": True}), ana.post(url, json={"stream": True})
    )
    again = waited.json()
    assert (bare.status_code, again["output"], again["retry_of"]) == (202, "Done.", failed.id)
    assert (
        bare.json()["id"]
        == events_in(streamed)[-1]["run_id"]
        == Client(db).retry(failed.id).id
        == again["id"]
    )
    assert len(till.charged) == 1
    assert (await ana.post(f"/v1/runs/{again['id']}/retry")).status_code == 409
    with pytest.raises(Conflict, match="is done"):
        Client(db).retry(again["id"])


async def test_a_retry_needs_a_place_in_the_queue_and_its_repeat_does_not(start):
    live = await start(runtime={"worker": False}, max_queued=1)
    app = await live.client()
    ended = [await live.runtime.cancel((await live.runtime.submit("a", "Hi")).id) for _ in range(2)]
    answers = [await app.post(f"/v1/runs/{run.id}/retry") for run in (*ended, ended[0])]
    assert [one.status_code for one in answers] == [202, 429, 202]
