"""A tool that has its run wait: for an answer, a sign-in or a result from elsewhere."""

import asyncio
import json

import pytest

from rondel import Agent, Client, ConfigError, Conflict, NotFound, Runtime, ToolContext, tool
from rondel.core.waits.pauses import Pause
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, outcomes, sql

FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "maximum": 9}, "aisle": {"type": "boolean", "default": True}},
    "required": ["seats"],
}


@tool(effect="read")
def ask(text: str = "Which database?", seconds: float | None = None) -> str:
    """Ask the person."""
    raise Pause("question", text, choices=["SQLite", "PostgreSQL"], seconds=seconds)


def booking(made, **pause):
    @tool
    def book(ctx: ToolContext) -> str:
        """Book seats."""
        made.append(ctx._resumed and tuple(ctx._resumed))
        if not ctx._resumed:
            raise Pause(**{"kind": "question", "text": "How many?", "then": "continue", "state": 7} | pause)
        return "Booked."

    return book


def agent_of(tools, *steps, name="a"):
    return Agent(name, model=ScriptedModel([*steps, "Done."]), tools=tools)


async def results(rondel, run):
    assert (await rondel.wait(run.id)).status == "done"
    legs = of_type(await rondel.journal(run.id, role="admin"), "leg.finished")
    return [(leg["outcome"], leg["result"]) for leg in legs]


async def test_an_answer_is_the_result_and_comes_once_however_many_race(db):
    agent = agent_of([ask], call("ask"))
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
    [question], [wait] = run.questions, run.waiting_for
    assert (run.status, question.text, question.choices) == (
        "waiting",
        "Which database?",
        ["SQLite", "PostgreSQL"],
    )
    assert (wait.id, wait.kind, wait.until) == (question.id, "question", question.expires_at)
    assert run.explain() == "It waits for an answer to a question from ask."
    async with Runtime([agent], db=db) as rondel:
        assert await rondel.questions(user="ana") == [question]
        assert await rondel.questions(user="bob") == await rondel.approvals() == []
        with pytest.raises(NotFound):
            await rondel.answer(question.id, "SQLite", user="bob")
        tries = await asyncio.gather(
            *(rondel.answer(question.id, "SQLite") for _ in range(20)), return_exceptions=True
        )
        assert sum(isinstance(one, Conflict) for one in tries) == 19
        assert await results(rondel, run) == [("ok", "SQLite")]
        assert await rondel.questions() == (await rondel.get(run.id)).waiting_for == []


async def test_a_form_is_checked_and_its_tool_goes_on_with_its_state(db):
    made = []
    async with Runtime([agent_of([booking(made, schema=FORM)], call("book"))], db=db) as rondel:
        [question] = (run := await rondel.run("a", "Go")).questions
        for wrong in (
            {"seats": 10},
            {"sets": 1},
            {},
            "many",
            "",
            None,
            float("nan"),
            object(),
            "1" * 200_000,
        ):
            with pytest.raises(ConfigError):
                await rondel.answer(question.id, wrong)
        await asyncio.to_thread(Client(db).answer, question.id, "2")
        assert await results(rondel, run) == [("ok", "Booked.")]
    assert made == [None, (7, "answered", {"seats": 2, "aisle": True})]


async def test_a_missed_deadline_and_a_refusal_are_data_for_the_model(db):
    async with Runtime([agent_of([ask], call("ask", seconds=0.05), call("ask"))], db=db) as rondel:
        run = await rondel.submit("a", "Go")
        async for event in rondel.events(run.id):
            if event.type == "leg.paused" and event.data["leg"] == "2.1":
                await rondel.decline(event.data["wait"], reason="Later.")
        assert await results(rondel, run) == [
            ("error", "Nobody answered in time."),
            ("error", "The person declined to answer. Later."),
        ]


@pytest.mark.parametrize(("then", "outcome"), [("start", "declined"), ("continue", "unknown")])
async def test_a_cancel_closes_the_wait_and_says_whether_anything_can_have_happened(db, then, outcome):
    async with Runtime([agent_of([booking([], then=then)], call("book"))], db=db) as rondel:
        run = await rondel.run("a", "Go")
        await rondel.cancel(run.id)
        assert outcomes(await rondel.journal(run.id)) == [outcome]
        with pytest.raises(Conflict, match="its run ended"):
            await rondel.answer(run.questions[0].id, "2")


async def test_each_answer_wakes_its_leg_while_an_approval_is_still_open(db):
    made, pay = [], tool(lambda: "Paid.", name="pay", approval=True)
    async with Runtime([agent_of([booking(made), pay], [call("book"), call("pay")])], db=db) as rondel:
        run = await rondel.run("a", "Go")
        assert [one.kind for one in run.waiting_for] == ["approval", "question"]
        await rondel.answer(run.questions[0].id, "2")
        assert [one.kind for one in (await rondel.wait(run.id)).waiting_for] == ["approval"]
        assert len(made) == 2
        await rondel.approve(run.approvals[0].id)
        assert await results(rondel, run) == [("ok", "Booked."), ("ok", "Paid.")]


async def test_a_sub_agents_question_comes_up_to_the_person(db):
    helper = agent_of([ask], call("ask"), name="helper")
    async with Runtime([agent_of([helper], call("helper", input="Choose"))], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
        assert await rondel.questions(run_id=run.id) == run.questions != []
        await rondel.answer(run.questions[0].id, "SQLite")
        assert await results(rondel, run) == [("ok", "Done.")]


async def test_a_question_is_charted_exported_and_erased(db):
    async with Runtime([agent_of([ask], call("ask", text="Which jam?"))], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
        await rondel.answer(run.questions[0].id, "Marmalade", by="ana")
        await rondel.wait(run.id)
        chart = json.dumps(
            await charts.load(rondel, await charts.find(rondel, run.id, None, None), "service")
        )
        assert "ask waits for an answer: answered." in chart and "Which jam?" in chart
        exported = json.dumps(await rondel.records.export(user="ana"))
        assert "Which jam?" in exported and "Marmalade" in exported
        await rondel.records.erase(user="ana")
        assert [event.type for event in await rondel.journal(run.id)].count("leg.resumed") == 1
    left = repr(
        [
            [bytes(one) for (one,) in sql(db, query) if one]
            for query in ("SELECT body FROM journal", "SELECT resolution FROM waits")
        ]
    )
    assert "jam" not in left and "Marmalade" not in left
