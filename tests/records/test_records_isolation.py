"""One person's data never reaches another, whatever is done in whatever order."""

import asyncio
import contextlib
import itertools
import json
import logging
import re

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from rondel import NotFound, Tenant

from helpers.people import audit, contents
from helpers.server import live

TENANTS = ["default", "acme", "ana"]
PEOPLE = [(tenant, user) for tenant in TENANTS for user in ("ana", "acme")]
people = st.sampled_from(PEOPLE)
MESSAGES = [
    "I love {} jam.",
    "I live in {}.",
    "Which jam do I love, {}?",
    "photo: {}",
    "child: {}",
    "fail: {}",
]


def marks_in(value):
    return set(re.findall(r"mark\d+z", (value if isinstance(value, str) else json.dumps(value)).lower()))


@pytest.mark.slow
def test_a_marker_planted_for_one_person_never_shows_to_another(shop, caplog):
    caplog.set_level(logging.DEBUG, "rondel")
    numbers, happened = itertools.count(), set()

    class People(RuleBasedStateMachine):
        """Everyone uses the same thread name and the same keys. A person gets a new marker when erased."""

        def __init__(self):
            super().__init__()
            self.marks, self.runs, self.loop = {}, [], asyncio.Runner()
            self.stack = contextlib.AsyncExitStack()
            opening = live([shop.agent(memory=True)], tenants=[Tenant(name) for name in TENANTS])
            self.server = self.loop.run(self.stack.enter_async_context(opening))
            self.rondel, self.admin = self.server.runtime, self.loop.run(self.server.client("admin"))

        def teardown(self):
            with self.loop:
                self.loop.run(self.stack.aclose())

        def act(self, person, work):
            """What the work gives, and what it sends to a model, holds no marker but this person's."""
            mark = self.marks.setdefault(person, f"mark{next(numbers)}z")
            shop.provider.requests.clear()
            seen = self.loop.run(work({"tenant": person[0], "user": person[1]}, mark))
            self.loop.run(self.rondel.idle())
            prompts = [request.raw.decode() for request in shop.provider.requests]
            assert marks_in([seen, prompts]) <= {mark}
            if marks_in(seen):
                happened.add(work.__name__)

        async def follow(self, id, who):
            run = await self.rondel.wait(id, **who)
            return [
                run.to_json(),
                [one.to_json() for one in await self.rondel.journal(id, **who, role="admin")],
            ]

        @initialize()
        def everyone_has_something_to_lose(self):
            for person in PEOPLE:
                self.search(person, True)

        @rule(person=people, message=st.sampled_from(MESSAGES), keyed=st.booleans())
        def turn(self, person, message, keyed):
            async def turn(who, mark):
                run = await self.rondel.submit(
                    "a", message.format(mark), **who, thread="t", key=message * keyed or None
                )
                if run.user:  # Otherwise the key is that of a run which was erased.
                    self.runs.append((person, run.id))
                return await self.follow(run.id, who if run.user else {})

            self.act(person, turn)

        @rule(person=people, message=st.sampled_from(["pay: {}", "child: pay: {}"]), then=st.integers(0, 2))
        def approval(self, person, message, then):
            async def approval(who, mark):
                await self.rondel.run("a", message.format(mark), **who, thread="t")
                waiting = await self.rondel.approvals(**who)
                oldest = waiting[-1]
                if then == 1:
                    await self.rondel.approve(oldest.id, arguments={"input": f"{mark}!"}, by="ana", **who)
                elif then == 2:
                    await self.rondel.deny(oldest.id, reason=mark, by="ana", **who)
                return [[one.to_json() for one in waiting], await self.follow(oldest.run_id, who)]

            self.act(person, approval)

        @rule(person=people, add=st.booleans())
        def search(self, person, add):
            async def search(who, mark):
                await self.rondel.memory.add([{"id": "same", "text": f"Loves {mark} jam."}] * add, **who)
                hits = await self.rondel.memory.search("jam", **who, k=50)
                return [[hit.to_json() for hit in hits], await self.rondel.memory.profile(**who)]

            self.act(person, search)

        @rule(person=people)
        def export(self, person):
            async def export(who, _):
                for owner, id in self.runs[-5:]:
                    with contextlib.suppress(NotFound):
                        await self.rondel.get(id, **who)
                        assert owner == person
                return await self.rondel.records.export(**who, role="admin")

            self.act(person, export)

        @rule(person=people)
        def erase(self, person):
            async def erase(who, mark):
                before = marks_in(await contents(self.rondel))
                await self.rondel.records.erase(**who)
                assert marks_in(await contents(self.rondel)) == before - {mark}
                return [*before & {mark}]

            self.act(person, erase)
            del self.marks[person]

        @invariant()
        def nothing_shared_holds_a_marker(self):
            metrics = self.loop.run(self.admin.get("/metrics"))
            assert "rondel_runs" in metrics.text
            assert not marks_in([metrics.text, caplog.text, self.loop.run(audit(self.rondel))])

    run_state_machine_as_test(People, settings=settings(max_examples=5, stateful_step_count=25))
    assert happened == {"turn", "approval", "search", "export", "erase"} and "done" in caplog.text
