import asyncio
import json
import os
import pty
import select
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator

from rondel import Agent, Budget, ConfigError, Conflict, NotFound, Runtime, ToolContext, tool
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls
from helpers.running import of_type, outcomes, sql, until


class Shop:
    def __init__(self, **options):
        self.paid, self.contexts, self.looked = [], [], 0
        self.refund = tool(self._refund, name="refund", **{"approval": True} | options)
        self.look = tool(self._look, name="look", effect="read")

    def _refund(self, order: str, amount: float, ctx: ToolContext):
        self.paid.append((order, amount))
        self.contexts.append(ctx)
        return f"paid {amount:g}"

    def _look(self):
        self.looked += 1
        return "found"

    def agent(self, *steps, **settings):
        self.model = ScriptedModel(steps)
        return Agent("a", model=self.model, tools=[self.refund, self.look], **settings)

    @property
    def told(self):
        return [one["content"] for one in self.model.requests[-1]["messages"] if one["role"] == "tool"]


def refund(amount=80, order="1042"):
    return call("refund", order=order, amount=amount)


async def test_a_gated_call_waits_and_runs_once_approved():
    shop = Shop()
    async with Runtime([shop.agent(refund(), "Done.")], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund", user="ana")
        [approval] = run.approvals
        assert (run.status, shop.paid, await rondel.approvals()) == ("waiting", [], [approval])
        wanted = {
            "id": approval.id,
            "run_id": run.id,
            "tool": "refund",
            "arguments": {"order": "1042", "amount": 80},
        }
        assert wanted.items() <= json.loads(json.dumps(run.to_json()))["approvals"][0].items()
        assert (approval.expires_at - approval.created_at).total_seconds() == pytest.approx(86_400, abs=1)
        assert (await rondel.wait(run.id)).status == "waiting"

        decided = await rondel.approve(approval.id, by="sam")
        run = await rondel.wait(run.id)
        assert (run.output, run.approvals, shop.paid, shop.told) == ("Done.", [], [("1042", 80)], ["paid 80"])
        assert (decided.status, decided.by, await rondel.approvals()) == ("approved", "sam", [])
        assert await rondel.approvals(status=None) == [decided]
        assert of_type(await rondel.journal(run.id), "approval.decided")[0]["by"] == "sam"


async def test_edited_arguments_are_validated_and_the_model_is_told():
    shop = Shop()
    async with Runtime([shop.agent(refund(), refund(), "Done.")], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund")
        for wrong in (
            {"order": "1042", "amount": "lots"},
            {"amount": 20},
            {"order": "1", "amount": 2, "user": "b"},
        ):
            with pytest.raises(ConfigError, match="still open"):
                await rondel.approve(run.approvals[0].id, arguments=wrong)
        await rondel.approve(run.approvals[0].id, arguments={"order": "1042", "amount": 20})
        run = await rondel.wait(run.id)
        assert shop.paid == [("1042", 20)]
        assert "changed the arguments" in shop.told[0] and '"amount":20' in shop.told[0]
        # The model's own call was never run, so it must not share the edited call's key.
        await rondel.approve(run.approvals[0].id, arguments={"order": "1042", "amount": 80.0})
        await rondel.wait(run.id)
    assert shop.told[1] == "paid 80"
    assert shop.contexts[0].idempotency_key != shop.contexts[1].idempotency_key


async def test_an_edit_made_without_the_code_is_held_to_the_schema_and_then_to_the_tool(db):
    def even(amount):
        assert amount % 2 == 0, "it must be even"
        return amount

    @tool(approval=True)
    def pay(amount: Annotated[int, AfterValidator(even)]):
        raise AssertionError

    agent = Agent("a", model=ScriptedModel([call("pay", amount=2), "No."]), tools=[pay])
    async with Runtime([agent], db=db) as rondel, Runtime([], db=db, worker=False) as client:
        run = await rondel.run(agent, "Pay")
        with pytest.raises(ConfigError, match="amount"):
            await client.approve(run.approvals[0].id, arguments={"amount": "x"})
        await client.approve(run.approvals[0].id, arguments={"amount": 3})
        assert outcomes(await client.journal((await client.wait(run.id)).id)) == ["invalid"]


async def test_a_denial_lets_the_model_revise_and_the_same_call_is_not_asked_again():
    shop = Shop()
    async with Runtime([shop.agent(refund(), refund(20), refund(80.0), "Done.")], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund")
        await rondel.deny(run.approvals[0].id, reason="At most 20.")
        run = await rondel.wait(run.id)
        assert run.approvals[0].arguments["amount"] == 20
        await rondel.approve(run.approvals[0].id)
        assert (await rondel.wait(run.id)).status == "done"
        assert len(await rondel.approvals(status=None)) == 2
    assert shop.paid == [("1042", 20)]
    assert "At most 20." in shop.told[0] and "already denied" in shop.told[2]


async def test_fault_30_31_parallel_approvals_are_answered_one_by_one():
    shop = Shop()
    async with Runtime([shop.agent([refund(1), refund(2), refund(3)], "Done.")], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund")
        first, second, third = run.approvals
        await rondel.approve(third.id)
        await rondel.deny(first.id)
        run = await rondel.wait(run.id)
        assert (run.status, run.approvals, shop.paid) == ("waiting", [second], [])
        await rondel.approve(second.id, arguments={"order": "7", "amount": 2})
        await rondel.wait(run.id)
        assert outcomes(await rondel.journal(run.id)) == ["denied", "ok", "ok"]
    assert sorted(shop.paid) == [("1042", 3), ("7", 2)]


async def test_fault_30_calls_that_share_a_providers_id_get_approvals_of_their_own(provider):
    from helpers.provider import Raw, chunk, sse

    def same_id(amount):
        function = {"name": "refund", "arguments": json.dumps({"order": "1", "amount": amount})}
        return Raw(sse(chunk("tool_calls", tool_calls=[{"index": 0, "id": "same", "function": function}])))

    shop = Shop()
    agent = Agent("a", model=provider.play(same_id(1), same_id(2), "Done.").model(), tools=[shop.refund])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Refund")
        await rondel.approve(run.approvals[0].id)
        run = await rondel.wait(run.id)
    assert (run.status, run.approvals[0].arguments["amount"], shop.paid) == ("waiting", 2, [("1", 1)])


DECIDE = """
import asyncio, sys
from rondel import Conflict, Runtime

async def main():
    async with Runtime([], db=sys.argv[2], worker=False) as rondel:
        print(flush=True)
        sys.stdin.readline()
        tries = await asyncio.gather(*(rondel.approve(sys.argv[1]) for _ in range(5)), return_exceptions=True)
        assert all(isinstance(one, Conflict) for one in tries if isinstance(one, Exception))
        print(sum(not isinstance(one, Exception) for one in tries))

asyncio.run(main())
"""
PAY = "@tool(approval=True)\ndef pay(amount: float, ctx: ToolContext):\n    did(f'{ctx.user} {amount}')"


@pytest.mark.slow
async def test_fault_32_twenty_decisions_from_four_processes_run_the_tool_once(project, provider):
    project.write("tools = ['tools.py:pay']", tools=PAY)
    provider.play(calls("pay", amount=5), "Done.")
    run = project.json("run", "Pay", "--user", "ana", code=3)
    async with Runtime.from_config(project.config) as rondel, Runtime.from_config(project.config):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": project.folder}
        command = (sys.executable, "-c", DECIDE, run["approvals"][0]["id"], project.db)
        deciders = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(4)]
        await asyncio.gather(*(one.stdout.readline() for one in deciders))
        wins = await asyncio.gather(*(one.communicate(b"\n") for one in deciders))
        assert sum(int(out) for out, _ in wins) == 1
        assert (await rondel.wait(run["id"])).status == "done"
    assert project.effects == ["ana 5.0"]


async def test_fault_33_35_the_siblings_result_and_the_identity_survive_a_restart(db):
    shop = Shop()
    agent = shop.agent([call("look"), refund()], "Done.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Refund", user="ana", tenant="acme", context={"plan": "pro"})
        assert (run.status, shop.looked) == ("waiting", 1)
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id, by="sam")
        assert (await rondel.wait(run.id)).status == "done"
    [ctx] = shop.contexts
    assert (ctx.user, ctx.tenant, ctx.context, ctx.run_id) == ("ana", "acme", {"plan": "pro"}, run.id)
    assert (shop.looked, shop.told) == (1, ["found", "paid 80"])


async def test_a_decision_that_comes_while_a_sibling_runs_is_not_lost():
    shop, go = Shop(), asyncio.Event()

    async def slow():
        await go.wait()

    agent = Agent("a", model=ScriptedModel([[call("slow"), refund()], "Done."]), tools=[slow, shop.refund])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.submit(agent, "Refund")
        await until(rondel.approvals)
        await rondel.approve((await rondel.approvals())[0].id)
        go.set()
        assert (await rondel.wait(run.id)).status == "done"
        assert not of_type(await rondel.journal(run.id), "run.waiting")


async def test_fault_34_a_waiting_run_locks_nothing_and_a_cancel_closes_its_approvals():
    shop = Shop()
    async with Runtime([shop.agent(refund(), "Hello.", "Bye.")], db=":memory:") as rondel:
        await rondel.idle()
        tasks = len(asyncio.all_tasks())
        waiting = await rondel.run("a", "Refund", thread="t")
        await until(lambda: len(asyncio.all_tasks()) == tasks)
        assert (await rondel.run("a", "Hi", thread="t")).output == "Hello."
        cancelled = await rondel.cancel(waiting.id)
        assert (cancelled.status, cancelled.approvals, await rondel.approvals()) == ("cancelled", [], [])
        with pytest.raises(Conflict, match="its run ended"):
            await rondel.approve(waiting.approvals[0].id)
        assert (await rondel.run("a", "Well?", thread="t")).output == "Bye."
    assert shop.paid == [] and shop.told[0].startswith("Error: Not run")


async def test_fault_34_an_approval_expires_and_the_wait_is_not_counted_as_work():
    shop = Shop()
    agent = shop.agent(refund(), refund(), "Sorry.", approval_seconds=0.3)
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Refund")
        events = [event async for event in rondel.events(run.id)]
        [approval] = await rondel.approvals(status="expired")
        with pytest.raises(Conflict, match="expired"):
            await rondel.approve(approval.id)
    assert (events[-1].run.output, shop.paid) == ("Sorry.", [])
    assert "expired" in shop.told[0]


async def test_waiting_does_not_count_against_the_seconds(db):
    shop = Shop()
    agent = shop.agent(refund(), "Done.", budget=Budget(seconds=60))
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Refund")
        sql(db, "UPDATE journal SET at = at - 3600")
        await rondel.approve(run.approvals[0].id)
        run = await rondel.wait(run.id)
    assert (run.status, run.reason) == ("done", None)


async def test_an_overdue_approval_cannot_be_approved_when_no_worker_has_marked_it(db):
    agent = Shop().agent(refund())
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Refund")
    sql(db, "UPDATE waits SET deadline = 1")
    async with Runtime([], db=db, worker=False) as client:
        assert await client.approvals() == []
        with pytest.raises(Conflict, match="expired"):
            await client.approve(run.approvals[0].id)


async def test_the_last_decision_puts_the_run_before_its_threads_later_messages(db):
    shop = Shop()
    agent = shop.agent(refund(), "First.", "Second.", "Third.")
    async with Runtime([agent], db=db) as rondel:
        runs = [await rondel.run(agent, "Refund", thread="t")]
    async with Runtime([agent], db=db, worker=False) as client:
        runs += [await client.submit(agent, text, thread="t") for text in ("Two", "Three")]
        await client.approve(runs[0].approvals[0].id)
    async with Runtime([agent], db=db) as rondel:
        assert [(await rondel.wait(run.id)).output for run in runs] == ["First.", "Second.", "Third."]


async def test_a_stream_ends_at_the_wait_and_one_for_an_old_key_goes_past_it():
    async with Runtime([Shop().agent(refund(), "Done.")], db=":memory:") as rondel:
        for _ in range(2):
            *_, asked, waits = [event async for event in rondel.stream("a", "Refund", key="k")]
            assert (asked.type, waits.type, waits.run.status) == (
                "approval.requested",
                "run.waiting",
                "waiting",
            )
        assert asked.to_json()["approval"] == waits.run.approvals[0].to_json()
        await rondel.approve(waits.run.approvals[0].id)
        assert [event async for event in rondel.stream("a", "Refund", key="k")][-1].run.output == "Done."


async def test_someone_elses_approval_is_not_found_and_consent_can_be_the_users_own():
    shop = Shop(approver="user", preview=lambda amount, ctx: f"{ctx.user} gets {amount}")
    async with Runtime([shop.agent(refund(), refund())], db=":memory:") as rondel:
        [own] = (await rondel.run("a", "Refund", user="ana")).approvals
        [nobodys] = (await rondel.run("a", "Refund")).approvals
        assert (own.approver, own.preview, nobodys.approver) == ("user", "ana gets 80.0", "staff")
        assert await rondel.approvals(user="ana") == await rondel.approvals(approver="user") == [own]
        for other in ({"user": "ben"}, {"user": "ana", "tenant": "acme"}):
            assert await rondel.approvals(**other) == []
            for decide in (rondel.approve, rondel.deny):
                with pytest.raises(NotFound):
                    await decide(own.id, **other)


@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_a_tool_that_was_removed_during_the_wait_does_not_run(db):
    shop = Shop()
    async with Runtime([shop.agent(refund())], db=db) as rondel:
        run = await rondel.run("a", "Refund")
    async with Runtime([Agent("a", model=ScriptedModel(["Sorry."]))], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        await rondel.wait(run.id)
        assert (outcomes(await rondel.journal(run.id)), shop.paid) == (["invalid"], [])


@pytest.mark.slow
def test_the_support_templates_refund_waits_is_edited_down_and_is_paid_once(project, provider):
    project.rondel("init", "--template", "support")
    model = f"[models.main]\nname = 'openai-chat:x'\nbase_url = '{provider.url}'\n"
    model += "price = {input = 1, output = 1}"
    project.config.write_text(project.config.read_text() + f"model = 'main'\n{model}")
    provider.play(
        Says(calls=[("find_order", {"order_id": "1043"}), ("refund", {"order_id": "1042", "amount": 80})]),
        "Sent.",
    )
    asked = project.rondel("run", "Refund order 1042", "--user", "ana", code=3)
    [approval] = project.json("approvals", "list")
    assert (asked.stdout, approval["id"] in asked.stderr) == ("", True)
    assert "Rain jacket" in project.rondel("approvals", "list").stdout

    edit = ("approvals", "approve", approval["id"], "--arguments")
    assert "amount" in project.rondel(*edit, '{"order_id": "1042", "amount": -5}', code=2).stderr
    assert "No worker is alive" in project.rondel(*edit, '{"order_id": "1042", "amount": 20}').stderr
    assert "already approved" in project.rondel("approvals", "deny", approval["id"], code=2).stderr
    project.rondel("worker", "--until-idle")
    assert "edited to refund(" in project.rondel("runs", "show", approval["run_id"]).stdout
    assert sql(project.folder / "shop.db", "SELECT order_id, cents FROM refunds") == [("1042", 2000)]
    assert provider.requests[-1].results[0] == "Error: This customer has no order 1043."


@pytest.mark.slow
def test_on_a_terminal_run_asks_in_place(project, provider):
    project.write("tools = ['tools.py:pay']", tools=PAY)
    provider.play(calls("pay", amount=80), calls("pay", amount=50), "Paid.")
    ours, theirs = pty.openpty()
    process = project.start("run", "Pay", "--user", "ana", stdin=theirs, stderr=theirs)
    dialogue = [
        ("Approve?", "n"),
        ("Why?", "Too much"),
        ("Approve?", "e"),
        ("JSON:", '{"amount": "x"}'),
        ("Approve?", "e"),
        ("JSON:", '{"amount": 20}'),
    ]
    for prompt, answer in dialogue:
        seen = b""
        while prompt.encode() not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)
        os.write(ours, f"{answer}\n".encode())
    assert (process.stdout.read(), process.wait(), project.effects) == ("Paid.\n", 0, ["ana 20.0"])
    assert "Too much" in provider.requests[1].results[0]
    os.close(ours)
    os.close(theirs)


async def test_a_live_worker_is_known_until_it_stops(db):
    async with Runtime([], db=db, worker=False) as client:
        async with Runtime([Shop().agent()], db=db):
            await until(lambda: client.has_worker("a"))
            assert not await client.has_worker("b")
        assert not await client.has_worker("a")
