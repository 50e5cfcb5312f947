"""The program whose data the folders under releases/ hold.

To add a release's, run this in tests/: python -m compatibility.shop VERSION
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from rondel import Agent, Deferred, File, Flow, Knowledge, Runtime, ToolContext, replay, tool, workflow
from rondel.builtin import Ask, Files, Shell
from rondel.service.operating import keys
from rondel.store import copying
from rondel.store.access import keys as stored_keys
from rondel.testing import ScriptedModel, call

from helpers import postgres

RELEASES = Path(__file__).with_name("releases")
TEN_YEARS = 315_360_000
FAR_AHEAD = datetime(2036, 1, 1, tzinfo=UTC)


def support(*steps, refunds=None):
    @tool(effect="read")
    def find_order(order_id: str, ctx: ToolContext) -> str:
        """Look up one of this customer's orders."""
        return f"Order {order_id} of {ctx.user}: a rain jacket, $80."

    @tool(approval=True)
    def refund(order_id: str, amount: float, ctx: ToolContext) -> str:
        """Send money back to the customer."""
        refunds.append((ctx.user, order_id, amount, ctx.context))
        return f"Refunded ${amount:g}."

    return Agent(
        "support",
        model=ScriptedModel(steps, price={"input": 2, "output": 10}),
        instructions="You help the shop's customers.",
        tools=[find_order, refund],
        memory=True,
        knowledge=["policies"],
        approval_seconds=TEN_YEARS,
    )


def clerk(*steps):
    tools = [Files(approval=False), Shell(approval=False)]
    return Agent("clerk", model=ScriptedModel(steps), instructions="You keep the shop's files.", tools=tools)


def back_office(*steps, handles=None, paid=None):
    """An agent and a workflow, for the kinds of wait that 0.2.0 added."""

    def print_label(order_id: str, ctx: ToolContext) -> Deferred:
        """Have the carrier print a label."""
        handles.append(ctx.handle)
        return Deferred(seconds=TEN_YEARS)

    @tool(approval=lambda amount: amount > 100)
    def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    @workflow(approval_seconds=TEN_YEARS)
    async def payroll(flow: Flow, input: str) -> int:
        return await flow.step(pay, amount=50) + await flow.step(pay, amount=500)

    model = ScriptedModel(steps)
    return [Agent("packer", model=model, tools=[print_label, Ask()], approval_seconds=TEN_YEARS), payroll]


async def record_waits(db):
    handles, paid = [], []
    steps = call("print_label", order_id="1042"), call("ask_user", question="Gift wrap?")
    async with Runtime(back_office(*steps, handles=handles, paid=paid), db=db) as rondel:
        runs = {
            "deferred": await rondel.run("packer", "Ship it", user="cy", thread="label"),
            "asking": await rondel.run("packer", "Pack it", user="cy", thread="wrap"),
            "workflow": await rondel.run("payroll", "June"),
        }
        reminder = await rondel.schedule("packer", "Count the stock", at=FAR_AHEAD, user="cy", thread="stock")
    return {name: run.to_json() for name, run in runs.items()} | {
        "handle": handles[0],
        "reminder": reminder.id,
    }


async def record_in_a_workspace(folder):
    agent = clerk(
        *(call("write_file", path="notes.txt", content="Oslo\n"), "Noted."),
        *(call("read_file", path="notes.txt"), call("shell", command="wc -l notes.txt"), "One line."),
    )
    cities = File(b"city\nOslo\n", "text/csv", name="cities.csv")
    rules = File(b"Be brief.", "text/plain", name="rules.txt")
    async with Runtime([agent], db=":memory:") as rondel:
        for message, file in (("Note the city", cities), ("How long is it?", rules)):
            run = await rondel.run(agent, message, files=[file], user="ana", thread="chat")
            await rondel.approve(run.approvals[0].id)  # An attached file is a stranger's text.
            await rondel.wait(run.id, until="ended")
        (folder / "workspace_run.json").write_text(await replay.export(rondel, run.id), encoding="utf-8")


async def record(db, folder, scratch):
    waits, policy = await record_waits(db), scratch / "returns.md"
    policy.write_text("# Returns\n\nJackets may be returned within 30 days.\n")
    agent = support(
        call("find_order", order_id="1042"),
        "It is a rain jacket [T1].",
        call("refund", order_id="1042", amount=80),
    )
    async with Runtime([agent], db=db) as rondel:
        await rondel.knowledge.sync(Knowledge("policies", paths=[policy]))
        await rondel.memory.add([{"text": "Loves hiking.", "id": "hiking"}], user="ana")
        await rondel.memory.set_profile({"name": "Ana"}, user="ana")
        ana = {"user": "ana", "thread": "chat"}
        receipt = File("Café receipt: $80".encode(), "text/plain", name="receipt.txt")
        done = await rondel.run(agent, "What is order 1042?", key="first", files=[receipt], **ana)
        waiting = await rondel.run(agent, "Refund it", context={"ticket": 7}, **ana)
        await rondel.idle()
        made = {
            "waits": waits,
            "done": done.to_json(),
            "waiting": waiting.to_json(),
            "memory": await rondel.memory.export(user="ana"),
            "spend": await rondel.spend(by=["agent", "user"]),
            # It opens nothing but this file.
            "key": (await keys.create(rondel, "service"))[1],
        }
        revoked, made["revoked_key"] = await keys.create(rondel, "admin")
        await rondel._db.write(stored_keys.revoke, revoked.id)
        (folder / "run.json").write_text(await replay.export(rondel, done.id), encoding="utf-8")
    async with Runtime([agent], db=db, worker=False) as rondel:
        made["queued"] = (await rondel.submit(agent, "Hello", user="ben")).id
        await rondel.feedback(done.id, "down", comment="Which colour?", user="ana")
        await rondel.feedback(done.id, "up")
        made["done"] = (await rondel.get(done.id)).to_json()
    async with Runtime([clerk()], db=db, worker=False) as rondel:
        await rondel.pause("clerk")
        made["paused"] = (await rondel.submit("clerk", "Tidy up", user="di")).id
    return json.dumps(made, indent=2) + "\n"


async def record_release(folder, scratch):
    db = scratch / "rondel.db"
    (folder / "made.json").write_text(await record(db, folder, scratch), encoding="utf-8")
    copying.backup(str(db), folder / "rondel.sqlite")
    with contextlib.closing(postgres.Server()) as server:
        (folder / "made_postgres.json").write_text(
            await record(server.url, folder, scratch), encoding="utf-8"
        )
        (folder / "rondel.sql").write_text(postgres.dump(server.url), encoding="utf-8")
    await record_in_a_workspace(folder)


if __name__ == "__main__":
    (target := RELEASES / sys.argv[1]).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(record_release(target, Path(temporary)))
