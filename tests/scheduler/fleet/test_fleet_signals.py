"""What travels between processes on PostgreSQL. Each runtime has its own connections, as a process does."""

import asyncio
import contextlib
import threading

import pytest

from rondel import Agent, Runtime, StoreError, tool
from rondel.live import pacing, relay
from rondel.live.link import Link
from rondel.store.journals import journal, runs

from helpers import postgres
from helpers.provider import Raw, calls, chunk, hang, sse
from helpers.running import shown_text, sql, until

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture(autouse=True)
def no_sweeps(monkeypatch):
    """Whatever arrives in these tests has come as a signal."""
    monkeypatch.setattr(pacing.Sweep, "ask", lambda self: None)
    monkeypatch.setattr("rondel.scheduler.worker._LONGEST_SLEEP", 600)


@pytest.fixture
def sent(monkeypatch):
    notes, send = [], Link.send

    def noted(self, by_channel):
        notes.extend((channel, note) for channel, some in by_channel.items() for note in some)
        send(self, by_channel)

    monkeypatch.setattr(Link, "send", noted)
    return notes


@contextlib.asynccontextmanager
async def fleet(agent, db):
    async with (
        Runtime([agent], db=db, drain_seconds=0) as worker,
        Runtime([agent], db=db, worker=False) as api,
    ):
        await until(lambda: worker._feed._relay._link._joined and worker._work.scheduler._announced)
        yield worker, api


def in_parts(*parts):
    """Text, and gates that hold back the rest."""
    pieces = [sse(chunk(content=part)) if isinstance(part, str) else part for part in parts]
    return Raw([*pieces, sse(chunk("stop"), "[DONE]")])


def following(runtime, run, **options):
    events = []

    async def follow():
        async for event in runtime.events(run.id, **options):
            events.append(event)

    return events, asyncio.create_task(follow())


async def test_text_reaches_another_process_as_it_is_written_and_a_latecomer_gets_it_all(provider, db):
    gates = threading.Event(), threading.Event()
    opening = "Ünï \x00 🦉🦉🦉 word. " * 900  # Far more than one NOTIFY holds.
    provider.play(in_parts(opening, gates[0], "The middle part. ", gates[1], "The end."))
    agent = Agent("a", model=provider.model())
    async with fleet(agent, db) as (_, api), Runtime([agent], db=db, worker=False) as other:
        run = await api.submit(agent, "Hi")
        early = following(api, run)
        await until(lambda: shown_text(early[0]).count("word") >= 899)
        late = [following(one, run) for one in (api, other)]
        await until(lambda: all(shown_text(events).count("word") >= 899 for events, _ in late))
        gates[0].set()
        await until(lambda: all("The middle" in shown_text(events) for events, _ in (early, *late)))
        gates[1].set()
        for events, task in (early, *late):
            await task
            assert shown_text(events) == f"{opening}The middle part. The end."
            assert "text.reset" not in [event.type for event in events]


async def test_text_is_sent_in_batches_and_only_to_a_process_that_shows_it(provider, db, sent):
    gate = threading.Event()
    provider.answer = lambda request: in_parts(gate, *["word "] * 300)
    agent = Agent("a", model=provider.model())
    async with fleet(agent, db) as (worker, api):
        waited_for, _, shown = [await api.submit(agent, "Hi") for _ in range(3)]
        waiting, (events, task) = asyncio.create_task(api.wait(waited_for.id)), following(api, shown)
        await until(lambda: len(worker._feed._relay._followers) == 2)
        gate.set()
        await asyncio.gather(waiting, task)
        texts = [(channel, note[1]) for channel, note in sent if note[0] == "text"]
        assert set(texts) == {(api._feed._relay._own, shown.id)} and len(texts) < 100
    assert shown_text(events).split() == ["word"] * 300


async def test_a_write_wakes_only_those_who_follow_its_run(provider, db, monkeypatch):
    monkeypatch.setattr(pacing.Sweep, "ask", lambda self: self._callback())  # At every write.
    reads = []
    for module, name in ((runs, "if_at_rest"), (journal, "read")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, real=real: reads.append(given[1].identity.id) or real(*given)
        )
    provider.answer = lambda request: "Hello."
    agent = Agent("a", model=provider.model())
    async with fleet(agent, db) as (_, api):
        idle = [await api.submit(agent, "Later", delay=600) for _ in range(2)]
        tasks = asyncio.create_task(api.wait(idle[0].id)), following(api, idle[1])[1]
        for _ in range(10):
            await api.run(agent, "Hi")
        assert reads.count(idle[0].id) == 1 and reads.count(idle[1].id) <= 2
        for run in idle:
            await api.cancel(run.id)
        await asyncio.gather(*tasks)


async def test_a_cancel_stops_the_workers_tool_and_reaches_a_third_process(provider, db):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        started.set()
        try:
            return await asyncio.sleep(600)
        finally:
            stopped.set()

    provider.play(calls("slow"))
    agent = Agent("a", model=provider.model(), tools=[slow])
    async with fleet(agent, db) as (worker, api), Runtime([agent], db=db, worker=False) as other:
        run = await api.submit(agent, "Go")
        waiting = asyncio.create_task(other.wait(run.id))
        await until(lambda: started.is_set() and worker._feed._relay._followers)
        await api.cancel(run.id)
        await until(stopped.is_set)
        assert (await waiting).status == "cancelled"


async def test_an_approval_a_delay_and_an_expiry_each_wake_a_worker(provider, db):
    @tool(approval=True)
    async def refund() -> str:
        return "Refunded."

    provider.answer = lambda request: request.results[-1] if request.results else calls("refund")
    agent = Agent("a", model=provider.model(), tools=[refund])
    async with fleet(agent, db) as (_, api):
        run = await api.run(agent, "Refund me", delay=0.2)
        events, task = following(api, run)
        await api.approve((await api.approvals())[0].id)
        await task
        assert shown_text(events) == "Refunded."

        run = await api.run(agent, "Again")
        sql(db, "UPDATE waits SET deadline = 0")
        await api.submit(agent, "Any timer makes it look", delay=600)
        await following(api, run)[1]
        assert "expired" in (await api.get(run.id)).output


async def test_a_follower_goes_along_when_the_run_changes_workers(provider, db):
    gate = threading.Event()
    provider.play(in_parts("A first try that. ", 600), in_parts("The second try. ", gate, "Done."))
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, worker=False) as api:
        async with Runtime([agent], db=db, drain_seconds=0):
            events, task = following(api, await api.submit(agent, "Hi"))
            await until(lambda: "first" in shown_text(events))
        async with Runtime([agent], db=db):
            await until(lambda: shown_text(events).startswith("The second"))
            gate.set()
            await task
    assert shown_text(events) == "The second try. Done."


@pytest.mark.slow
async def test_a_stream_and_its_worker_outlive_the_database(provider, monkeypatch):
    monkeypatch.setattr(
        "rondel.store.postgres.connection.OUTAGE_SECONDS", 0.2
    )  # So that transactions do fail.
    gates = threading.Event(), threading.Event()
    provider.play(in_parts("Before it. ", gates[0], "During it. ", gates[1], "After it."), "Next.")
    agent = Agent("a", model=provider.model())
    with contextlib.closing(postgres.Server()) as server:
        async with fleet(agent, server.new_url()) as (_, api):
            events, task = following(api, await api.submit(agent, "Hi"))
            await until(lambda: "Before" in shown_text(events))
            await asyncio.to_thread(server.stop, crash=True)
            gates[0].set()
            with pytest.raises(StoreError):
                await api.runs()
            await asyncio.to_thread(server.start)
            await until(lambda: "During" in shown_text(events))
            gates[1].set()
            await task
            assert shown_text(events) == "Before it. During it. After it."
            assert (await api.run(agent, "More")).output == "Next."


async def test_a_follower_that_falls_silent_is_forgotten(provider, db, monkeypatch):
    provider.play(hang())
    agent = Agent("a", model=provider.model())
    async with fleet(agent, db) as (worker, api):
        run = await api.submit(agent, "Hi")
        waiting, theirs = asyncio.create_task(api.wait(run.id)), worker._feed._relay
        await until(lambda: theirs._followers)
        with monkeypatch.context() as patch:
            patch.setattr(relay, "_SILENT_SECONDS", -1)
            theirs._tick()
        assert not theirs._followers
        api._feed._relay._tick()  # It was only slow, and is asked again what it wants.
        await until(lambda: theirs._followers)
        await api.cancel(run.id)
        await waiting
