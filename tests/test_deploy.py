"""A run in flight survives a change of its agent's code or settings."""

import asyncio

import pytest
from pydantic import BaseModel

from rondel import Agent, Budget, Runtime, tool

from helpers.provider import calls, hang
from helpers.running import outcomes, until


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
async def test_the_answer_is_held_to_the_schema_that_the_model_was_given(provider, db):
    class Old(BaseModel):
        title: str

    class New(BaseModel):
        subject: str

    provider.play(hang(), '{"title": "Hi"}')
    old, new = (Agent("a", model=provider.model(), output=output) for output in (Old, New))
    run, _ = await across_a_deploy(db, old, new, lambda: provider.requests)
    assert (run.status, run.output) == ("done", {"title": "Hi"})
