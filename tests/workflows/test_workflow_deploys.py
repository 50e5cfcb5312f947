"""A workflow outlives its worker and its code."""

import asyncio
import itertools
import os
import signal

import pytest

from rondel import Agent, Runtime, ToolContext, tool, workflow
from rondel.testing import ScriptedModel, call

from helpers.flows import finish
from helpers.forked import is_killed
from helpers.running import is_sound, until

pytestmark = pytest.mark.store


def versions(made):
    async def reserve(item: str):
        made.append(f"reserve {item}")

    async def other(item: str):
        made.append(f"other {item}")

    @tool(approval=True)
    async def pay(amount: int):
        made.append(f"pay {amount}")

    async def old(flow, input):
        await flow.step(reserve, item="tea")
        await flow.gather(flow.step(pay, amount=5), flow.step(reserve, item="cups"))

    async def another_tool(flow, input):
        try:
            await flow.step(other, item="tea")
        finally:
            await flow.step(other, item="undo")

    async def other_arguments(flow, input):
        await flow.step(reserve, item="tea")
        await flow.gather(
            flow.step(pay, amount=50), flow.step(reserve, item="cups"), flow.step(other, item="new")
        )

    async def fewer_steps(flow, input):
        await flow.step(reserve, item="tea")

    async def fewer_branches(flow, input):
        await flow.step(reserve, item="tea")
        await flow.gather(flow.step(pay, amount=5))

    async def another_input(flow, input: int): ...

    every = (old, another_tool, other_arguments, fewer_steps, fewer_branches, another_input)
    return {one.__name__: workflow(one, name="order") for one in every} | {
        "an_agent": Agent("order", model=ScriptedModel([]))
    }


async def held(runtime, run):
    async with asyncio.timeout(30):
        while not (run := await runtime.get(run.id)).error:
            await asyncio.sleep(0.01)
    await runtime.idle()
    assert run.status == "queued"
    return run.error


@pytest.mark.parametrize(
    ("version", "where"),
    [
        ("another_tool", "At step 1, the journal calls reserve, and the code calls other."),
        (
            "other_arguments",
            "At step 2.1.1, the code calls pay with other arguments than the journal: amount.",
        ),
        ("fewer_steps", "At step 2.2.1, the journal calls reserve, and the code returns before it."),
        ("fewer_branches", "At step 2.2.1, the journal calls reserve, and the code does not come to it."),
        ("another_input", "Its input no longer fits the function's type."),
        ("an_agent", "It began as a workflow, and is now an agent."),
    ],
)
async def test_changed_code_holds_a_waiting_run_and_the_old_code_finishes_it(db, version, where):
    code = versions(made := [])
    async with Runtime([code["old"]], db=db) as runtime:
        run = await runtime.run("order", "go")
    async with Runtime([code[version]], db=db) as new:
        await new.approve(run.approvals[0].id)
        assert await held(new, run) == f"It is held until a worker's code matches its journal. {where}"
        assert made == ["reserve tea", "reserve cups"]
        async with Runtime([code["old"]], db=db) as runtime:
            assert (await runtime.wait(run.id)).status == "done"
        new.agents.clear()  # Its code is not to replay the run.
    assert made == ["reserve tea", "reserve cups", "pay 5"]


@pytest.mark.no_replay("The code has changed.")
@pytest.mark.parametrize("above", ["nothing", "agent", "workflow"])
async def test_a_held_run_can_be_cancelled_also_where_the_changed_workflow_is_below_it(db, above):
    code = versions(made := [])

    async def outer(flow, input):
        await flow.run("order", input)

    def top(order):
        agent = Agent("top", model=ScriptedModel([call("order", input="go")]), tools=[order])
        return {"nothing": order, "agent": agent, "workflow": workflow(outer, name="top", agents=[order])}[
            above
        ]

    async with Runtime([first := top(code["old"])], db=db) as runtime:
        run = await runtime.run(first, "go")
    async with Runtime([top(code["other_arguments"])], db=db) as runtime:
        await runtime.approve(run.approvals[0].id)
        assert "At step 2.1.1" in await held(runtime, run)
        assert (await runtime.cancel(run.id)).status == "cancelled"
    assert made == ["reserve tea", "reserve cups"]


@pytest.mark.no_replay("The code has changed.")
async def test_waiting_for_a_held_run_returns_it_and_a_batch_goes_on(db, monkeypatch):
    monkeypatch.setattr("rondel.live.follow._HELD_SECONDS", 0.05)
    code = versions([])
    async with Runtime([code["old"]], db=db) as runtime:
        [run] = await runtime.batch("order", ["go"], key="june")
    async with Runtime([code["other_arguments"]], db=db) as runtime, asyncio.timeout(60):
        await runtime.approve(run.approvals[0].id)
        run = await runtime.wait(run.id)
        assert run.status == "queued" and "At step 2.1.1" in run.explain()
        again, other = await runtime.batch("order", ["go", "more"], key="june")
        assert (again.id, again.status, other.status) == (run.id, "queued", "waiting")


def payroll(bank):
    """A loop, a gather, a sub-agent, an approval and a sleep. The bank is a file, which outlives a kill."""

    @tool(approval=lambda name: name == "bonus")
    async def pay(name: str, ctx: ToolContext) -> str:
        with bank.open("a") as file:
            file.write(f"{name} {ctx.idempotency_key}\n")
        return f"paid {name}"

    @tool(effect="read")
    async def look_up(name: str) -> tuple[str, int]:
        return name, len(name)

    clerk = Agent("clerk", model=ScriptedModel(["Checked."] * 9))

    async def check(flow):
        return [(await flow.run(clerk, "Check.")).output, await flow.step(look_up, name="bo")]

    @workflow(agents=[clerk], on_unknown="ask")
    async def payroll(flow, input):
        try:
            paid = [await flow.step(pay, name=name) for name in ("ana", "bo")]
            found = await flow.gather(check(flow), flow.step(pay, name="bonus"))
            await flow.sleep(0.01)
        except BaseException:
            await flow.step(pay, name="refund")
            raise
        return repr([paid, found])

    return payroll


async def see_through(db, bank):
    async with Runtime([payroll(bank)], db=db, lease_seconds=0.2) as runtime, asyncio.timeout(60):
        run = await runtime.submit("payroll", "go", key="june")
        while (run := await runtime.wait(run.id)).status == "waiting":
            for approval in run.approvals:
                await runtime.approve(approval.id)
            for question in run.questions:  # As a person would, who looks at the bank's statement.
                name = question.text.split('"')[3]
                happened = f"{name} " in bank.read_text()
                await runtime.answer(question.id, {"happened": happened, "result": f"paid {name}"})
            await asyncio.sleep(0.005)
        return run


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_at_every_write_gives_the_same_output_and_no_payment_twice(request, backend, tmp_path, moment):
    for write in itertools.count(1):
        db = (
            request.getfixturevalue("new_postgres_db")()
            if backend == "postgres"
            else tmp_path / f"{write}.db"
        )
        (bank := tmp_path / f"bank{write}").touch()
        was_killed = is_killed(lambda db=db, bank=bank: see_through(db, bank), write, moment)
        run = asyncio.run(see_through(db, bank))
        assert run.output == "[['paid ana', 'paid bo'], [['Checked.', ('bo', 2)], 'paid bonus']]", write
        assert sorted(line.split()[0] for line in bank.read_text().splitlines()) == ["ana", "bo", "bonus"]
        assert is_sound(db)
        if not was_killed:
            break
    assert write > 15


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("payments", [1, 50])
def test_a_result_is_stored_before_the_functions_own_code_goes_on(db, payments):
    here = os.getpid()

    def pay() -> int:
        return os.getpid()

    @workflow
    async def job(flow, input):
        for _ in range(payments):
            payer = await flow.step(pay)
        if os.getpid() != here:
            os.kill(os.getpid(), signal.SIGKILL)
        return payer

    async def work():
        async with Runtime([job], db=db, lease_seconds=0.2) as runtime:
            return await runtime.run(job, "go", key="k")

    assert is_killed(work, 999, "after")
    assert asyncio.run(work()).result() != here


async def test_a_shutdown_lets_a_step_end_and_starts_no_other(db):
    made = []

    async def pay(n: int):
        made.append(n)
        await asyncio.sleep(0.05)

    @workflow
    async def job(flow, input):
        for n in range(3):
            await flow.step(pay, n=n)

    async with Runtime([job], db=db) as runtime:
        run = await runtime.submit(job, "go")
        await until(lambda: made)
    assert len(made) < 3
    async with Runtime([job], db=db) as runtime:
        assert (await finish(runtime, run)).status == "done"
    assert made == [0, 1, 2]
