"""One run's crash, and one user's backlog, are not their neighbours' problem."""

import asyncio
import contextlib
import threading
from collections import Counter

import pytest

from rondel import Agent, Runtime
from rondel.common.sharing.fair_queue import FairQueue
from rondel.intake import submission
from rondel.scheduler import suspects
from rondel.store.database import Database
from rondel.store.journals.writing import submitting
from rondel.store.work import fairness, leases

from helpers.provider import Raw, calls, chunk, sse
from helpers.running import of_type, sql, until
from helpers.small import last

TOOLS = """
    @tool(effect="read")
    def poison() -> str:
        did("poison")
        time.sleep(0.3)
        os._exit(9)

    @tool(effect="read")
    def look(name: str) -> str:
        did(name)
        time.sleep(0.6)
        return "Seen."
"""


@pytest.mark.slow
@pytest.mark.store
async def test_only_the_run_that_kills_its_workers_fails(project):
    def answer(request):
        asked = request.messages[-1]
        if asked["content"] == "poison":
            return calls("poison")
        if asked["role"] == "user" and asked["content"].startswith("look"):
            return calls("look", name=asked["content"])
        return Raw([0.6, sse(chunk("stop", content="Done."), "[DONE]")])

    project.provider.answer = answer
    project.write("tools = ['tools.py:poison', 'tools.py:look']", top="lease_seconds = 0.3", tools=TOOLS)
    messages = ["look 1", "poison", "look 2", "chat 1", "chat 2", "chat 3"]
    async with Runtime.from_config(project.config, worker=False) as client:
        for message in messages:
            await client.submit("a", message, user=message)
        for _ in range(5):
            await asyncio.to_thread(project.rondel, "worker", "--until-idle", code=9)
        await asyncio.to_thread(project.rondel, "worker", "--until-idle")
        ended = {run.input: run for run in await client.runs()}
        chats = [await client.journal(ended[f"chat {number}"].id) for number in (1, 2, 3)]

    assert {message: run.status for message, run in ended.items()} == {
        message: "failed" if message == "poison" else "done" for message in messages
    }
    # A run that was waiting for its model loses that one call, and one in a tool sees two deaths.
    assert all(len(of_type(events, "model.requested")) <= 2 for events in chats)
    assert all(project.effects.count(name) <= 3 for name in ("look 1", "look 2"))


@pytest.mark.store
async def test_a_slow_suspect_holds_others_back_only_for_a_while(provider, db, monkeypatch):
    monkeypatch.setattr(suspects, "_PATIENCE_SECONDS", 0.2)
    gate = threading.Event()
    slow = Raw([gate, sse(chunk("stop", content="Done."), "[DONE]")])
    provider.answer = lambda request: slow if last(request).startswith("suspect") else "Done."
    agent, scope = Agent("a", model=provider.model()), leases.Scope(["a"])

    def die(tx):
        assert len(leases.claim(tx, scope, 2, -1)) == 2
        for _ in range(2):
            leases.take_back(tx, scope, -1)

    async with Runtime([agent], db=db, worker=False) as client:
        for number in range(2):
            await client.submit(agent, f"suspect {number}")
        for _ in range(2):
            await client._db.write(die)
    async with Runtime([agent], db=db) as rondel:
        await until(lambda: provider.requests)
        assert (await rondel.run(agent, "bystander")).status == "done"
        # The other suspect is still kept from the first. Temporal may hand either of them over first.
        asked = [last(request) for request in provider.requests]
        assert asked in (["suspect 0", "bystander"], ["suspect 1", "bystander"])
        gate.set()
        await rondel.idle()
        assert [run.status for run in await rondel.runs()] == ["done"] * 3


def submit(tx, tenant, user, count):
    for _ in range(count):
        who = submission.identity("a", user=user, tenant=tenant, thread=None)
        submitting.submit(tx, who, submission.first_entry("Hi", None), None)


@pytest.mark.store
async def test_a_tenants_slots_are_shared_among_its_users(db):
    with contextlib.closing(Database(str(db))) as store:
        for who in (("t", "noisy", 30), ("t", "ana", 2), ("t", None, 9), ("other", "noisy", 30)):
            await store.write(submit, *who)
        claimed = await store.write(leases.claim, leases.Scope(["a"]), 16, 60)
    shares = {("t", "noisy"): 3, ("t", "ana"): 2, ("t", None): 3, ("other", "noisy"): 8}
    assert Counter(claim.run.identity.person for claim in claimed) == shares


@pytest.mark.store
async def test_a_stream_of_new_users_does_not_starve_one_who_was_served_before(db):
    people, served = fairness.Fairness("person"), []
    with contextlib.closing(Database(str(db))) as store:
        await store.write(submit, "t", "regular", 2)

        async def one_more_comes():
            await store.write(submit, "t", f"new {len(served)}", 1)
            [claim] = await store.write(leases.claim, leases.Scope(["a"]), 1, 60, among_people=people)
            served.append(claim.run.identity.user)
            return served.count("regular") == 2

        await until(one_more_comes)
    assert served[:2] == ["regular", "new 0"]


@pytest.mark.store
async def test_a_quiet_user_is_next_at_a_crowded_model(provider, db):
    gate = threading.Event()
    provider.answer = lambda request: Raw([gate, sse(chunk("stop", content="Done."), "[DONE]")])
    agent = Agent("a", model=provider.model(concurrency=1))
    async with Runtime([agent], db=db) as rondel:
        for _ in range(8):
            await rondel.submit(agent, "noisy", user="noisy")
        await until(lambda: provider.requests)
        quiet = await rondel.submit(agent, "quiet", user="quiet")
        await until(lambda: is_started(rondel, quiet))
        gate.set()
        await rondel.idle()
    assert [last(request) for request in provider.requests].index("quiet") == 1
    assert sql(db, "SELECT DISTINCT person FROM runs") == [(0,)]  # Nothing is left for erasure to miss.


async def is_started(rondel, run):
    return bool(of_type(await rondel.journal(run.id), "run.started"))


def test_a_tenant_gains_no_turns_by_having_more_users():
    turns = FairQueue()
    for who in [("big", "a"), ("big", "a"), ("big", "b"), ("big", "c"), ("small", None), ("small", None)]:
        turns.add(who, who[1])
    assert [turns.pop() for _ in range(6)] == ["a", None, "b", None, "c", "a"]
    assert not turns
