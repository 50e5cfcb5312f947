"""A run in flight survives a change of its agent's code or settings."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from rondel import Agent, Budget, Client, Runtime, tool

from helpers.provider import calls, hang
from helpers.running import outcomes, run_once, until


async def across_a_deploy(db, old, new, under_way):
    async with Runtime([old], db=db, drain_seconds=0) as before:
        run = await before.submit(old, "Go")
        await until(under_way)
    async with Runtime([new], db=db) as after:
        return await after.wait(run.id), await after.journal(run.id)


def look(what: str) -> str:
    """The old words."""
    return "seen"


@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_the_run_keeps_its_instructions_tools_and_budget(provider, db):
    provider.play(hang(), calls("look", what="x"), "Done.", "Fresh.")
    model = provider.model()
    old = Agent("a", model=model, instructions="Old.", tools=[look])
    changed = tool(look, description="The new words.")
    new = Agent("a", model=model, instructions="New.", tools=[changed], budget=Budget(passes=1))
    run, events = await across_a_deploy(db, old, new, lambda: provider.requests)

    assert (run.output, run.reason, outcomes(events)) == ("Done.", None, ["ok"])
    assert provider.requests[0].raw == provider.requests[1].raw
    async with Runtime([new], db=db) as rondel:
        await rondel.run(new, "Next", thread=run.thread)
    assert b"New." in provider.requests[3].raw
    assert b"Old." not in provider.requests[3].raw


@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_a_tool_that_has_gone_and_one_that_is_new_are_errors_for_the_model(provider, db):
    def added() -> str:
        raise AssertionError

    provider.play(hang(), calls("look", what="x"), calls("added"), "Sorry.")
    old, new = (Agent("a", model=provider.model(), tools=[one]) for one in (look, added))
    run, events = await across_a_deploy(db, old, new, lambda: provider.requests)

    assert (run.output, outcomes(events)) == ("Sorry.", ["invalid", "invalid"])
    assert "no longer available" in provider.requests[-1].results[0]


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [("write", "read", "unknown"), ("read", "write", "interrupted"), ("write", None, "unknown")],
)
@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_an_interrupted_leg_runs_again_only_if_it_was_and_is_safe(provider, db, before, after, outcome):
    starts = []

    async def act() -> str:
        starts.append(1)
        await asyncio.sleep(600)

    provider.play(calls("act"), "Done.")
    old = Agent("a", model=provider.model(), tools=[tool(act, effect=before)])
    new = Agent("a", model=provider.model(), tools=[tool(act, effect=after)] if after else [])
    run, events = await across_a_deploy(db, old, new, lambda: starts)
    assert (run.status, outcomes(events), starts) == ("done", [outcome], [1])


async def test_the_run_moves_to_another_provider(provider, fallback, db):
    provider.play(calls("look", what="x"), hang())
    fallback.play("Done.")
    old = Agent("a", model=provider.model("anthropic"), tools=[look])
    new = Agent("a", model=fallback.model("chat"), tools=[look])
    run, _ = await across_a_deploy(db, old, new, lambda: len(provider.requests) == 2)
    assert (run.output, fallback.requests[0].results) == ("Done.", ["seen"])


async def test_a_dollar_cap_holds_when_the_new_model_has_no_price(provider, db):
    provider.play(hang())
    old = Agent("a", model=provider.model(), budget=Budget(usd=1))
    new = Agent("a", model=provider.model(price=None))
    run, _ = await across_a_deploy(db, old, new, lambda: provider.requests)
    assert (run.status, run.reason, len(provider.requests)) == ("stopped", "usd", 1)


@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_the_answer_is_held_to_todays_type(provider, db):
    class Old(BaseModel):
        title: str

    class New(BaseModel):
        subject: str

    provider.play(hang(), '{"title": "Hi"}', '{"subject": "Hi"}')
    old, new = (Agent("a", model=provider.model(), output=output) for output in (Old, New))
    run, _ = await across_a_deploy(db, old, new, lambda: provider.requests)
    assert (run.status, run.output) == ("done", New(subject="Hi"))


def pay(amount: int) -> str:
    return "Paid."


def pay_reworded(amount: Annotated[int, "In cents."]) -> str:
    """Pay."""
    return "Paid."


def pay_in_a_currency(amount: int, currency: str = "JPY") -> str:
    return "Paid."


@pytest.mark.parametrize(
    ("today", "outcome", "flags"),
    [
        (pay_reworded, "ok", []),
        (pay_in_a_currency, "ok", ["tool_changed"]),
        (None, "invalid", ["tool_changed"]),
    ],
)
@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_a_run_whose_approved_tool_has_gone_or_changed_is_flagged(provider, db, today, outcome, flags):
    provider.play(calls("pay", amount=5), "Done.")
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[tool(pay, approval=True)]), db=db)
    new = Agent("a", model=provider.model(), tools=[tool(today, name="pay", approval=True)] if today else [])
    async with Runtime([new], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        run = await rondel.wait(run.id)
        assert (run.flags, outcomes(await rondel.journal(run.id))) == (flags, [outcome])


@pytest.mark.slow
@pytest.mark.no_replay("The agent or its rules change in mid-run.")
def test_check_warns_of_the_waiting_runs_that_a_deploy_would_affect(project, provider):
    def warnings():
        found = project.json("check", "--offline")["checks"]
        return [one["message"] for one in found if one["warning"]]

    code = "@tool(approval=True)\ndef pay(amount: int): ...\n"
    provider.play(calls("pay", amount=5))
    id = project.write("tools = ['tools:pay']", tools=code).json("run", "Go", code=3)["id"]
    assert warnings() == []
    project.write("tools = ['tools:pay']", tools=code.replace("int", "float"))
    assert warnings() == [f"The tool pay of a has changed. Waiting: {id}"]
    project.write("output = { type = 'object' }")
    assert warnings() == [
        f"The tool pay of a has gone. Waiting: {id}",
        f"The output type of a has changed. Waiting: {id}",
    ]


@pytest.mark.slow
@pytest.mark.no_replay("The agent or its rules change in mid-run.")
def test_check_fails_for_a_waiting_run_whose_agent_has_gone_and_names_a_mistyped_one(project, provider):
    provider.play(calls("pay"))
    project.write("tools = ['tools:pay']", tools="@tool(approval=True)\ndef pay(): ...\n")
    id = project.json("run", "Go", code=3)["id"]
    with Client(project.db) as client:
        client.submit("aa", "Go")
    assert "no agent 'aa' here, but it has queued runs: 1" in project.rondel("check", "--offline").stdout
    project.config.write_text(project.config.read_text().replace("agents.a", "agents.b"))
    checks = project.json("check", "--offline", code=2)["checks"]
    assert [one["message"] for one in checks if not one["ok"]] == [
        f"The agent a has gone. Bring it back, or cancel its runs. Waiting: {id}"
    ]
