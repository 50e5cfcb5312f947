"""Branches: a step's place holds however the steps finish, and one branch waits while others go on."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondel import Agent, Deferred, Runtime, ToolContext, ToolError, tool, workflow
from rondel.testing import ScriptedModel, call

from helpers.flows import finish
from helpers.running import until

# A list is a sequence of calls, and a tuple is a gather.
PROGRAMS = st.recursive(
    st.sampled_from(["step", "step", "fail", "approve", "chance"]),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3) | st.lists(inner, min_size=2, max_size=3).map(tuple)
    ),
    max_leaves=10,
)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.tuples(PROGRAMS, PROGRAMS, PROGRAMS), st.randoms(use_true_random=True))
def test_the_order_in_which_gathered_steps_finish_changes_nothing(program, chance):
    made, keys = Counter(), set()

    async def work(path: str, fails: bool, ctx: ToolContext) -> str:
        made[path] += 1
        keys.add(ctx.idempotency_key)
        await asyncio.sleep(chance.random() / 100)
        if fails:
            raise ToolError(path)
        return path

    plain, gated = tool(work), tool(work, approval=True)

    async def follow(flow, part, path, heard):
        if isinstance(part, tuple):
            branches = (follow(flow, one, f"{path}/{n}", heard) for n, one in enumerate(part))
            return [str(one) for one in await flow.gather(*branches, return_exceptions=True)]
        if isinstance(part, list):
            return [await follow(flow, one, f"{path}.{n}", heard) for n, one in enumerate(part)]
        if part == "chance":
            heard.append(f"{flow.random()} {flow.now()}")
        heard.append(await flow.step(gated if part == "approve" else plain, path=path, fails=part == "fail"))
        return heard[-1]

    def expected(part, path):
        if isinstance(part, tuple):
            return [as_text(one, f"{path}/{n}") for n, one in enumerate(part)]
        if isinstance(part, list):
            return [expected(one, f"{path}.{n}") for n, one in enumerate(part)]
        if part == "fail":
            raise ToolError(path)
        return path

    def as_text(part, path):
        try:
            return str(expected(part, path))
        except ToolError as error:
            return str(error)

    @workflow
    async def shuffled(flow, input):
        heard = []
        output = await follow(flow, program, "", heard)
        # The branches share this list, so the step is the same only if every go hears them in one order.
        await flow.step(gated, path=" ".join(heard), fails=False)
        return output

    async def run():
        async with Runtime([shuffled], db=":memory:") as runtime, asyncio.timeout(30):
            run = await runtime.submit(shuffled, "go")
            while (run := await runtime.wait(run.id)).status == "waiting":
                await runtime.approve(chance.choice(run.approvals).id)
            return run

    assert asyncio.run(run()).result() == expected(program, "")
    assert set(made.values()) == {1} and len(keys) == len(made)


@pytest.mark.store
async def test_branches_go_on_while_others_wait_or_run(db):
    done, release = [], asyncio.Event()

    async def note(what: str):
        done.append(what)

    async def long():
        await release.wait()

    async def branch(flow, first, what):
        await first
        await flow.step(note, what=what)

    @workflow
    async def job(flow, input):
        gated = tool(note, approval=True)
        await flow.gather(
            branch(flow, flow.step(gated, what="a"), "after a"),
            branch(flow, flow.step(gated, what="b"), "after b"),
            branch(flow, flow.step(gated, what="c"), "after c"),
            branch(flow, flow.sleep(0.05), "slept"),
            flow.step(long),
        )

    async with Runtime([job], db=db) as runtime:
        run = await runtime.submit(job, "go")
        await until(lambda: done == ["slept"])
        asked = {one.arguments["what"]: one.id for one in await runtime.approvals()}
        await runtime.approve(asked["b"])
        await until(lambda: "after b" in done)
        release.set()
        assert (await runtime.wait(run.id)).status == "waiting"
        await runtime.approve(asked["c"])
        await until(lambda: "after c" in done)
        assert (await finish(runtime, run)).status == "done"
    assert done == ["slept", "b", "after b", "c", "after c", "a", "after a"]


@pytest.mark.parametrize("above", ["agent", "workflow"])
async def test_so_do_those_of_a_workflow_under_another_run(db, above):
    done = []

    async def later(flow):
        await flow.sleep(0.05)
        await flow.step(tool(lambda: done.append("slept"), name="note"))

    @workflow
    async def inner(flow, input):
        return (await flow.gather(flow.ask("Go on?"), later(flow)))[0]

    @workflow(agents=[inner])
    async def outer(flow, input):
        return (await flow.run(inner, input)).output

    desk = Agent("desk", model=ScriptedModel([call("inner", input="go"), "yes"]), tools=[inner])
    async with Runtime([outer, desk], db=db) as runtime:
        run = await runtime.run(desk if above == "agent" else outer, "go")
        await until(lambda: done)
        assert (await finish(runtime, run)).output == "yes"
    assert done == ["slept"]


@pytest.mark.store
async def test_a_step_that_defers_gives_the_result_that_comes_later(db):
    handles = []

    def render(ctx: ToolContext) -> Deferred | tuple[int, int]:
        handles.append(ctx.handle)
        return Deferred(seconds=60)

    @workflow
    async def job(flow, input):
        size = await flow.step(render)
        await flow.sleep(0.01)
        return repr(size)

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
        await runtime.resolve(handles[0], [640, 480])
        assert (await runtime.wait(run.id, until="ended")).output == "(640, 480)" and len(handles) == 1


async def test_a_semaphore_and_a_plain_sleep_work(db):
    at_once, most = [], []

    @tool(approval=lambda n: n == 3)
    async def work(n: int) -> int:
        at_once.append(n)
        most.append(len(at_once))
        await asyncio.sleep(0.005)
        at_once.remove(n)
        return n

    @workflow
    async def job(flow, input):
        limit = asyncio.Semaphore(2)

        async def one(n):
            async with limit:
                return await flow.step(work, n=n)

        await asyncio.sleep(0.01)
        return await flow.gather(*map(one, range(8)))

    async with Runtime([job], db=db) as runtime:
        assert (await finish(runtime, await runtime.run(job, "go"))).output == list(range(8))
    assert max(most) == 2 and len(most) == 8


async def in_a_group(step):
    async with asyncio.TaskGroup() as group:
        group.create_task(step())


async def left_behind(step):
    task = asyncio.create_task(step())
    task.add_done_callback(lambda _: task.exception())


async def timed(step):
    async with asyncio.timeout(0.01):
        await step(0.1)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda step: asyncio.gather(step(), step()), "Use flow.gather"),
        (in_a_group, "Use flow.gather"),
        (left_behind, "Use flow.gather"),
        (timed, "Give the tool a timeout"),
    ],
)
async def test_asyncios_own_tasks_and_time_outs_are_refused_even_if_that_is_caught(db, misuse, words):
    ran = []

    async def work(seconds: float):
        await asyncio.sleep(seconds)
        ran.append(seconds)

    @workflow
    async def job(flow, input):
        try:
            await misuse(lambda seconds=0: flow.step(work, seconds=seconds))
        except Exception:
            await flow.step(work, seconds=0)

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
    assert run.status == "failed" and words in run.error
    assert 0 not in ran
