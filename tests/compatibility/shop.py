"""The program whose data the folders under releases/ hold. Run it, with a version, to add this release's."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from rondel import Agent, File, Knowledge, Runtime, ToolContext, replay, tool
from rondel.builtin import Files, Shell
from rondel.service import keys
from rondel.store import copying
from rondel.store import keys as stored_keys
from rondel.testing import ScriptedModel, call

RELEASES = Path(__file__).with_name("releases")
TEN_YEARS = 315_360_000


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


async def record_in_a_workspace(folder):
    agent = clerk(
        *(call("write_file", path="notes.txt", content="Oslo\n"), "Noted."),
        *(call("read_file", path="notes.txt"), call("shell", command="wc -l notes.txt"), "One line."),
    )
    cities = File(b"city\nOslo\n", "text/csv", name="cities.csv")
    rules = File(b"Be brief.", "text/plain", name="rules.txt")
    async with Runtime([agent], db=":memory:") as rondel:
        await rondel.run(agent, "Note the city", files=[cities], user="ana", thread="chat")
        run = await rondel.run(agent, "How long is it?", files=[rules], user="ana", thread="chat")
        (folder / "workspace_run.json").write_text(await replay.export(rondel, run.id), encoding="utf-8")


async def record(folder, scratch):
    db, policy = scratch / "rondel.db", scratch / "returns.md"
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
    copying.backup(str(db), folder / "rondel.sqlite")
    (folder / "made.json").write_text(json.dumps(made, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    (target := RELEASES / sys.argv[1]).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(record(target, Path(temporary)))
    asyncio.run(record_in_a_workspace(target))
