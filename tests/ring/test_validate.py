"""Step 10: a malformed answer never becomes an output."""

import datetime
import json

import pytest
from pydantic import BaseModel, Field, field_validator

from rondel import Agent, Budget, ConfigError, RunError, Runtime, tool
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls
from helpers.running import run_once


class Ticket(BaseModel):
    title: str
    priority: int = Field(ge=1, le=3)
    due: datetime.date | None = None


SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "priority": {"$ref": "#/$defs/priority"}},
    "required": ["title", "priority"],
    "$defs": {"priority": {"type": "integer", "maximum": 3}},
}
GOOD = '{"title": "Leak", "priority": 2}'


async def test_the_output_is_coerced_to_the_agents_type(db):
    agent = Agent(
        "a", model=ScriptedModel([{"title": "Leak", "priority": "2", "due": "2027-01-02"}]), output=Ticket
    )
    run, _ = await run_once(agent, db=db)

    assert run.output == run.result() == Ticket(title="Leak", priority=2, due=datetime.date(2027, 1, 2))
    assert run.to_json()["output"] == {"title": "Leak", "priority": 2, "due": "2027-01-02"}
    async with Runtime([agent], db=db, worker=False) as rondel:
        assert await rondel.get(run.id) == run


async def test_a_type_that_does_not_read_its_own_json_back_is_still_rebuilt():
    class Total(BaseModel):
        cents: int = Field(serialization_alias="amount")

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    run, _ = await run_once(Agent("a", model=ScriptedModel([{"cents": 3}]), output=Total))
    assert (run.output.cents, run.to_json()["output"]) == (300, {"amount": 300})


@pytest.mark.parametrize(
    "text", [f" {GOOD}\n", f"```json\n{GOOD}\n```", f"Here it is:\r\n```\r\n{GOOD}\r\n```\r\nBye."]
)
async def test_json_may_be_fenced(text):
    run, _ = await run_once(Agent("a", model=ScriptedModel([text]), output=SCHEMA))
    assert run.output == json.loads(GOOD)


@pytest.mark.parametrize("output", [Ticket, SCHEMA])
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (Says("Sure! The title is Leak."), "not valid JSON"),
        (Says('{"title": "Leak", "priority": 9}'), "priority: "),
        (Says('{"title": "Leak", "priority": NaN}'), "finite"),
        (Says("[" * 9999), "nested"),
        (Says(""), "empty"),
        (Says(GOOD, cut_off=True), "cut off"),
    ],
)
async def test_a_malformed_answer_goes_back_with_its_error(provider, output, bad, words):
    provider.play(bad, GOOD)
    agent = Agent("a", model=provider.model(), output=output)
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Triage")]

    run = events[-1].run
    assert (run.status, run.usage.passes) == ("done", 2)
    assert words in provider.requests[1].messages[-1]["content"]
    [sent] = [event.text for event in events if event.type == "text.delta"]
    assert json.loads(sent) == run.to_json()["output"]


@pytest.mark.parametrize("retries", [0, 1, 3])
async def test_when_the_retries_are_used_up_the_run_fails_with_no_output(retries):
    model = ScriptedModel([{"title": "Leak"}] * (retries + 1))
    run, _ = await run_once(Agent("a", model=model, output=Ticket, output_retries=retries))
    model.assert_finished()
    assert (run.status, run.output) == ("failed", None)
    assert "priority: Field required" in run.error


async def test_a_retry_counts_against_the_passes():
    run, _ = await run_once(Agent("a", model=ScriptedModel(["No."]), output=Ticket, budget=Budget(passes=1)))
    assert (run.status, run.reason, run.output) == ("stopped", "passes", None)


async def test_a_validator_that_raises_anything_is_a_malformed_answer():
    class Picky(BaseModel):
        team: str

        @field_validator("team")
        @classmethod
        def known(cls, value):
            return {"ops": "ops"}[value]

    run, _ = await run_once(Agent("a", model=ScriptedModel([{"team": "x"}, {"team": "ops"}]), output=Picky))
    assert run.output == Picky(team="ops")


class Discount(BaseModel):
    percent: int


class CheckedDiscount(Discount):
    note: str = ""

    @field_validator("percent")
    @classmethod
    def small(cls, value):
        if value > 10:
            raise ValueError("10 at most")
        return value


async def across_a_deploy(db, before, after, answers):
    tools = [tool(lambda: "ok", name="grant", approval=True)]
    old = Agent("a", model=ScriptedModel([call("grant")]), tools=tools, output=before)
    waiting, _ = await run_once(old, db=db)
    async with Runtime(
        [Agent("a", model=ScriptedModel(answers), tools=tools, output=after)], db=db
    ) as rondel:
        await rondel.approve(waiting.approvals[0].id)
        return await rondel.wait(waiting.id)


@pytest.mark.no_replay("The agent changes in mid-run.")
@pytest.mark.parametrize(
    ("before", "after", "answers", "output"),
    [
        (Discount, CheckedDiscount, [{"percent": 90}, {"percent": 9}], CheckedDiscount(percent=9)),
        (None, CheckedDiscount, ["Nine.", {"percent": 9}], CheckedDiscount(percent=9)),
        (Discount, SCHEMA, [{"percent": 9}, GOOD], json.loads(GOOD)),
        (Discount, None, ['{"percent": 9}'], '{"percent": 9}'),
    ],
)
async def test_after_a_deploy_the_output_has_the_new_type(db, before, after, answers, output):
    run = await across_a_deploy(db, before, after, answers)
    assert (run.result(), run.usage.passes) == (output, 1 + len(answers))


@pytest.mark.no_replay("The agent changes in mid-run.")
async def test_after_a_deploy_an_answer_that_the_new_type_refuses_fails_the_run(db):
    run = await across_a_deploy(db, Discount, CheckedDiscount, [{"percent": 90}] * 2)
    assert (run.status, run.output) == ("failed", None)
    assert "10 at most" in run.error and "type changed during this run" in run.error


@pytest.mark.no_replay("The agent changes after the run.")
async def test_a_stored_output_that_the_type_now_refuses_is_not_passed_off_as_one(db):
    old, _ = await run_once(Agent("a", model=ScriptedModel([{"percent": 90}]), output=Discount), db=db)
    new = Agent("a", model=ScriptedModel([]), output=CheckedDiscount)
    async with Runtime([new], db=db, worker=False) as rondel:
        run = await rondel.get(old.id)
    assert (run.output, run.to_json()) == (None, old.to_json())
    with pytest.raises(RunError, match=r"CheckedDiscount.*10 at most"):
        run.result()


@pytest.mark.parametrize(
    ("schema", "text"),
    [({"type": "array"}, "[]"), ({"type": "null"}, "null"), ({"type": "boolean"}, "false"), ({}, "0")],
)
async def test_any_json_value_can_be_an_output(schema, text):
    run, _ = await run_once(Agent("a", model=ScriptedModel([text]), output=schema))
    assert (run.status, run.result()) == ("done", json.loads(text))


async def test_a_chat_server_is_held_to_the_schema_only_when_it_cannot_call_a_tool(provider):
    def look() -> str:
        return "A leak."

    provider.play(calls("look"), "It is a leak.", GOOD)
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[look], output=Ticket))
    assert run.output.title == "Leak"
    assert ["response_format" in request.json for request in provider.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (int, "pydantic model or a JSON Schema"),
        ({"type": "objekt"}, "not a valid JSON Schema"),
        ({"$ref": "#/$defs/missing"}, "not in the schema"),
        ({"$ref": "http://127.0.0.1:9/schema.json"}, "never fetched"),
        ({"type": "string", "pattern": "("}, "not a valid JSON Schema"),
        ({"title": "str", "priority": "int"}, "example of an answer"),
        ({"const": object()}, "not JSON"),
    ],
)
def test_a_wrong_output_is_refused_when_the_agent_is_made(output, words):
    with pytest.raises(ConfigError, match=words):
        Agent("a", output=output)
