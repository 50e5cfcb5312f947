"""A run that is delayed, waits and is steered is killed at each write. Another worker finishes it.

Sleeps are killed in tests/workflows, and sign-ins in tests/mcp_client.
"""

import asyncio
import contextlib
import itertools
from unittest import mock

import pytest

from rondel import Agent, Conflict, Deferred, Runtime, ToolContext, tool, workflow
from rondel.builtin import Ask
from rondel.store.journals import journal
from rondel.store.journals.waiting import waits
from rondel.store.journals.writing import mailbox
from rondel.testing import ScriptedModel, call

from helpers.forked import is_killed
from helpers.provider import Says
from helpers.running import is_sound, of_type, sql
from helpers.waits import deferring, said_to

pytestmark = [pytest.mark.slow, pytest.mark.store]

CALLS = [("render", {}), ("quick", {}), ("ask_user", {"question": "Which?"}), ("pay", {}), ("look", {})]


class Story:
    """Whoever plays it goes on from what is stored, as a person and a job would."""

    def __init__(self, db, provider, folder, name):
        self.db, self.provider, self.log = db, provider, folder / name
        self.whose = {"user": name, "thread": name}
        self.log.touch()

    def did(self, what, handle=""):
        with self.log.open("a") as log:
            log.write(f"{what} {handle}\n")

    def done(self, what):
        return [line.partition(" ")[2] for line in self.log.read_text().splitlines() if line.startswith(what)]

    def agent(self):
        async def render(ctx: ToolContext) -> Deferred:
            self.did("render", ctx.handle)
            return Deferred()

        async def quick(ctx: ToolContext) -> Deferred:
            self.did("quick", ctx.handle)
            await self.rondel.resolve(ctx.handle, "early")
            return Deferred()

        @tool(approval=True)
        async def pay() -> str:
            self.did("pay")
            return "paid"

        @tool(effect="read")
        async def look(ctx: ToolContext) -> Deferred:
            self.did("look", ctx.handle)
            await self.rondel.steer(ctx.run_id, "<in time>", key="in time")
            return Deferred()

        async def meanwhile(output, ctx):
            if output == "Done.":
                await self.rondel.steer(ctx.run_id, "<late>", key="late")

        return Agent(
            "a", model=self.provider.model(), tools=[render, quick, Ask(), pay, look], validate=[meanwhile]
        )

    async def play(self):
        async with Runtime([self.agent()], db=self.db, lease_seconds=0.15) as self.rondel:
            run = await self.rondel.submit("a", "<go>", key="go", delay=0.01, **self.whose)
            while (run := await self.rondel.wait(run.id)).status == "waiting":
                await asyncio.gather(*(self.settle(one) for one in run.waiting_for))
            await self.rondel.idle()
            return await self.rondel.runs(**self.whose), await self.rondel.journal(run.id)

    async def settle(self, wait):
        if wait.kind == "approval":
            await self.rondel.approve(wait.id)
        elif wait.kind == "question":
            await self.rondel.submit("a", "<answer>", key="answer", **self.whose)
        else:
            await self.rondel.resolve(self.done(wait.tool)[-1], "made")

    async def play_counting_every_write(self):
        """The harness counts journal writes, so a resolution and a message each make an empty one."""
        with contextlib.ExitStack() as stack:
            for module, name, run_of in (
                (waits, "resolve", lambda run: run),
                (mailbox, "post", lambda host: host.run),
            ):

                def counted(tx, first, *rest, real=getattr(module, name), run_of=run_of):  # noqa: B008
                    journal.insert(tx, run_of(first), [])
                    return real(tx, first, *rest)

                stack.enter_context(mock.patch.object(module, name, counted))
            await self.play()


def answer(request):
    if "<late>" in said_to(request.json):
        return "Noted."
    return "Done." if request.results else Says(calls=CALLS)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_kill_at_any_write_loses_and_repeats_nothing(db, provider, tmp_path, moment):
    provider.answer, outcomes = answer, set()
    for write in itertools.count(1):
        provider.requests.clear()
        story = Story(db, provider, tmp_path, f"write-{write}")
        was_killed = await asyncio.to_thread(is_killed, story.play_counting_every_write, write, moment)
        came_early = sql(db, "SELECT 1 FROM waits WHERE resolution = ?", b'{"answer":"early","by":null}')
        [late, run], events = await story.play()

        legs = {leg["tool"]: (leg["outcome"], leg["result"]) for leg in of_type(events, "leg.finished")}
        assert (run.output, late.input, late.output) == ("Done.", "<late>", "Noted."), write
        assert [one["text"] for one in run.follow_ups] == ["<answer>", "<in time>"]
        assert (legs["ask_user"], legs["look"]) == (("ok", "<answer>"), ("ok", "made"))
        assert len(set(story.done("look"))) == 1
        for name, result in (("render", "made"), ("quick", "early"), ("pay", "paid")):
            assert len(story.done(name)) <= 1
            assert (
                legs[name] == ("ok", result)
                if story.done(name) and legs[name][0] == "ok"
                else legs[name][0] == "unknown"
            )
        assert legs["quick"][0] == "ok" or not came_early
        if legs["render"][0] == "unknown" and story.done("render"):
            async with Runtime([], db=db, worker=False) as rondel:
                with pytest.raises(Conflict):
                    await rondel.resolve(story.done("render")[0], "made")
        for request in provider.requests:
            assert all(request.raw.count(word) <= 1 for word in (b"<in time>", b"<answer>", b"<late>"))
        assert said_to(provider.requests[-1].json) == ["<go>", "<in time>", "<late>"]
        outcomes |= {(name, outcome) for name, (outcome, _) in legs.items()}
        if not was_killed:
            break
    assert write > 12 and {("render", "unknown"), ("render", "ok")} <= outcomes and is_sound(db)


async def test_waits_of_every_kind_hold_no_task(db):
    waits = [call("render"), call("ask_user", question="Which?"), call("pay")]
    tools = [deferring([]), Ask(), tool(lambda: "paid", name="pay", approval=True)]

    @workflow
    async def nap(flow, input):
        await flow.sleep(3600)

    async with Runtime([Agent("a", model=ScriptedModel(waits * 11), tools=tools), nap], db=db) as rondel:

        async def tasks_after(count):
            await asyncio.gather(*(rondel.submit("a", "Go", delay=3600) for _ in range(count)))
            runs = await asyncio.gather(*(rondel.run(name, "Go") for name in ["a", "a", "a", "nap"] * count))
            assert {run.waiting_for[0].kind for run in runs} == {"result", "question", "approval", "timer"}
            await rondel.idle()
            return len(asyncio.all_tasks())

        assert await tasks_after(1) + 5 > await tasks_after(10)
