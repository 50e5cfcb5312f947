"""A server's questions become waits."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from rondel import ConfigError, Runtime
from rondel.mcp import MCP

from .rig import obeying

generations = pytest.mark.parametrize("modern", [False, True], ids=["2025", "2026"])
WORK = {"action": "accept", "content": {"account": "work"}}


def asks(**params):
    return {"method": "elicitation/create", "params": params}


async def answered(rondel, run, answer):
    [question] = run.questions
    await rondel.answer(question.id, answer)
    return await rondel.wait(run.id)


@generations
async def test_a_question_waits_and_its_answer_reaches_the_server(odd, modern):
    async with Runtime([obeying(odd.plan(modern=modern).mcp())], db=":memory:") as rondel:
        run = await rondel.run("a", "odd__ask", user="ana")
        [question] = run.questions
        assert (question.text, question.choices, question.tool) == (
            "Which account?",
            ["home", "work"],
            "odd__ask",
        )
        await rondel.idle()  # No worker holds it.
        with pytest.raises(ConfigError, match="is not one of"):
            await rondel.answer(question.id, "holiday")
        assert json.loads((await answered(rondel, run, "work")).output) == [WORK]
    assert (len(odd.seen("calls")), odd.seen("effects")) == (1 + modern, ["asked"])


@generations
async def test_several_questions_come_one_by_one_and_one_may_be_declined(odd, modern):
    page = asks(mode="url", message="Pay here.", url="https://pay.example/1", elicitationId="1")
    sure = asks(message="Sure?", requestedSchema={"type": "object", "properties": {}})
    odd.plan(modern=modern, requests={"pay": page, "sure": sure})
    async with Runtime([obeying(odd.mcp())], db=":memory:") as rondel:
        run = await rondel.run("a", "odd__ask")
        assert run.questions[0].url == "https://pay.example/1"
        run = await answered(rondel, run, "accept")
        with pytest.raises(ConfigError, match="'accept' or 'decline'"):
            await rondel.answer(run.questions[0].id, "rather not")
        assert json.loads((await answered(rondel, run, "decline")).output) == [
            {"action": "accept"},
            {"action": "decline"},
        ]


@pytest.mark.parametrize(
    ("modern", "effect", "calls_made", "output"),
    [
        (True, "write", 2, json.dumps([WORK])),
        (False, "read", 2, json.dumps([WORK])),
        (False, "write", 1, "Outcome unknown"),
    ],
)
async def test_after_a_restart_a_call_is_made_again_only_where_that_is_safe(
    odd, db, modern, effect, calls_made, output
):
    agent = obeying(odd.plan(modern=modern).mcp(effect=effect))
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "odd__ask", user="ana")
    async with Runtime([agent], db=db) as rondel:
        assert output in (await answered(rondel, run, "work")).output
    assert len(odd.seen("calls")) == calls_made


@generations
@pytest.mark.parametrize(
    "request_",
    [
        {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}},
        {"method": "roots/list"},
        asks(mode="url", message="Click.", url="javascript:alert(1)", elicitationId="1"),
        asks(message="x" * 200_000, requestedSchema={"type": "object", "properties": {}}),
    ],
    ids=["sampling", "roots", "script", "long"],
)
async def test_what_is_no_question_for_a_person_is_refused(odd, modern, request_):
    async with Runtime(
        [obeying(odd.plan(modern=modern, requests={"x": request_}).mcp())], db=":memory:"
    ) as rondel:
        assert ("Rondel cannot give" if modern else "refused") in (await rondel.run("a", "odd__ask")).output


async def test_a_call_that_is_refused_until_a_page_is_visited_is_made_afterwards(odd):
    page = {"mode": "url", "message": "Connect.", "url": "https://crm.example/", "elicitationId": "1"}
    odd.plan(error={"code": -32042, "message": "Visit first.", "data": {"elicitations": [page]}})
    async with Runtime([obeying(odd.mcp())], db=":memory:") as rondel:
        run, other = [await rondel.run("a", "odd__echo") for _ in range(2)]
        odd.plan(error=None)
        assert "declined" in (await answered(rondel, other, "decline")).output
        assert (await answered(rondel, run, "accept")).output == "{}"
    assert len(odd.seen("calls")) == 1


async def test_a_shared_childs_question_is_never_put_to_the_wrong_person(odd):
    async with Runtime([obeying(odd.mcp(shared=True))], db=":memory:") as rondel:
        await rondel.run("a", "odd__echo", user="ana")
        assert (await rondel.run("a", "odd__ask", user="bob")).output == '["refused"]'


@pytest.mark.parametrize("crm", ["2025-11-25"], indirect=True)
async def test_over_http_each_question_finds_its_own_call(crm):
    crm.tokens = {"the-token": "We"}
    agent = obeying(MCP("crm", url=crm.url, token="the-token", shared=True, effect="read"))
    async with Runtime([agent], db=":memory:") as rondel:
        ana, bob = [await rondel.run("a", "crm__book", user=user) for user in ("ana", "bob")]
        assert (await answered(rondel, bob, "3")).output == "We booked 3"
        assert (await answered(rondel, ana, 2)).output == "We booked 2"


@pytest.mark.slow
@pytest.mark.store
@pytest.mark.parametrize("moment", ["before", "after"])
def test_sigkill_at_every_write_loses_no_answer_and_repeats_no_effect(odd, db, moment):
    command = [sys.executable, "-m", "mcp_client.killed_while_asking", str(db), str(odd.folder), moment]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ends = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(ends) > 6 and ends[-1] == ["done", json.dumps([WORK]), 1]
    # Only a kill while a request is out leaves its outcome unknown, and there are two requests.
    in_doubt = [end for end in ends if end != ends[-1]]
    assert len(in_doubt) <= 2
    assert all(
        status == "done" and "Outcome unknown" in said and effects <= 1 for status, said, effects in in_doubt
    )


@pytest.mark.slow
async def test_questions_are_listed_answered_and_declined_on_the_command_line(odd, project):
    def questions(*arguments, code=0):
        return asyncio.to_thread(project.write().rondel, "questions", *arguments, code=code)

    async with Runtime([obeying(odd.plan(modern=True).mcp())], db=project.db) as rondel:
        ana, bob = [await rondel.run("a", "odd__ask", user=user) for user in ("ana", "bob")]
        listed = (await questions("list", "--user=ana")).stdout
        assert "Which account?" in listed and ana.questions[0].id in listed
        assert bob.questions[0].id not in listed
        await questions("answer", ana.questions[0].id, "work")
        await questions("decline", bob.questions[0].id)
        answers = [json.loads((await rondel.wait(run.id)).output) for run in (ana, bob)]
        assert answers == [[WORK], [{"action": "decline"}]]
        project.config.unlink()  # Its agent is not the one that made these runs, so it cannot replay them.
