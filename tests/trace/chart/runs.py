"""Runs of many shapes, really run, for the chart's tests."""

import asyncio
from typing import NamedTuple

from pydantic import BaseModel

from rondel import Agent, Budget, Runtime, ToolError, tool
from rondel.core.entries import Entry, Identity
from rondel.store.journals import journal, runs
from rondel.testing import ScriptedModel, call
from rondel.trace import chart
from rondel.trace.views import Viewer

from helpers.running import until

PRICE = {"input": 2, "output": 10}
MARKUP = '<img src=x onerror=alert(1)>")</script></text><!-- ]]> `%%{init}` \x00\u202e\ud800\n& 漢字'


@tool(effect="read")
async def lookup_order(order: int) -> dict:
    """Finds an order."""
    if order < 0:
        raise ToolError("There is no such order.")
    return {"order": order, "item": "Teapot", "paid": 80, "note": "warehouse-only"}


@tool(effect="read")
def echo(text: str) -> str:
    """Says it back."""
    return text


@tool(approval=True)
def refund(order: int, amount: int) -> str:
    """Pays money back."""
    return f"Refunded {amount}."


class Verdict(BaseModel):
    score: int


class Recorded(NamedTuple):
    identity: Identity
    entries: list[Entry]

    def chart(self, role="admin", upto=None):
        return chart.draw(self.identity, self.entries[:upto], Viewer(role=role))


async def find(rondel, id):
    return await rondel._db.read(runs.find, runs.Where(id))


async def recorded(rondel, id):
    run = await find(rondel, id)
    return Recorded(run.identity, await rondel._db.read(journal.read, run))


def scripted(*steps, **settings):
    settings = {"tools": [lookup_order, refund, echo], "instructions": "Help with orders."} | settings
    return Agent(settings.pop("name", "support"), model=ScriptedModel(steps, price=PRICE), **settings)


async def record(agent, message="Where is order 1042?", decisions=()):
    """A decision is "approve", "cancel", or the reason for a denial."""
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, message, user="ana")
        for decision in decisions:
            [asked] = run.approvals
            if decision == "cancel":
                await rondel.cancel(run.id)
            elif decision == "approve":
                await rondel.approve(asked.id, by="lead")
            else:
                await rondel.deny(asked.id, by="lead", reason=decision)

            async def moved_on(asked=asked):
                return asked.id not in [one.id for one in (await rondel.wait(run.id)).approvals]  # noqa: B023

            await until(moved_on)
            run = await rondel.wait(run.id)
        await rondel.idle()
        return await recorded(rondel, run.id)


async def every_shape():
    look, pay = call("lookup_order", order=1042), call("refund", order=1042, amount=80)
    many = [call("lookup_order", order=order) for order in range(-1, 39)]
    clerk = scripted(look, "It was paid for.", name="clerk")
    made = {
        "one pass": record(scripted("It ships today.")),
        "two passes": record(scripted(look, "It ships today.", budget=Budget(usd="0.25", tokens=50_000))),
        "three legs": record(scripted([look, call("echo", text="hi"), call("nothing")], many[:2], "Done.")),
        "twelve legs": record(scripted(many[:12], "All found.")),
        "forty legs": record(scripted(many, "All found.")),
        "hundred passes": record(
            scripted(*(call("lookup_order", order=n) for n in range(99)), "Done.", budget=Budget(passes=100))
        ),
        "denied and revised": record(
            scripted([look, pay], call("refund", order=1042, amount=40), "I refunded $40."),
            "Refund order 1042.",
            ["Only half.", "approve"],
        ),
        "approved in a late row": record(scripted([*many[1:7], pay], "Done."), decisions=["approve"]),
        "waiting": record(scripted(pay)),
        "cancelled": record(scripted(pay), decisions=["cancel"]),
        "malformed": record(scripted("Ten.", {"score": 10}, output=Verdict)),
        "never valid": record(scripted("Ten.", "Ten!", output=Verdict)),
        "stopped": record(scripted(look, look, budget=Budget(passes=2))),
        "failed": record(scripted(look)),
        "refused": record(scripted(max_input_chars=5)),
        "sub-agent": record(scripted(call("clerk", input="Was 1042 paid?"), "Yes.", tools=[clerk])),
    }
    return dict(zip(made, await asyncio.gather(*made.values()), strict=True))


async def with_markup():
    steps = [MARKUP, call("echo", text=MARKUP), call(MARKUP), call("refund", order=1, amount=1)], MARKUP
    return await record(scripted(*steps), MARKUP, [MARKUP])
