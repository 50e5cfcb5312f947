import pytest

from rondel import ConfigError, Conflict, File, Runtime, replay
from rondel.config import Config
from rondel.evaluation import files, runner, yaml_text
from rondel.replay.case_files import with_case

from helpers.provider import Says, calls
from helpers.small import Small, last

TOOLS = """
@tool(effect="read")
def find(order: str) -> dict:
    did("find")
    if order == "7":
        raise ToolError("No such order.")
    return {"order": order, "total": 80}

@tool(approval=True)
def refund(amount: float) -> str:
    did("refund")
    return f"Refunded {amount:g}."

def charge(amount: int) -> dict:
    did("charge")
    return {"cents": 100 * amount}

from rondel import Flow, workflow

@workflow
async def bill(flow: Flow, input: str) -> str:
    return f"{(await flow.step(charge, amount=int(input)))['cents']} cents"
"""


async def evaluate(project, text):
    (path := project.folder / "case.yaml").write_text(text, encoding="utf-8")
    [score] = await runner.evaluate(files.read(path), [runner.Variant("a", Config.read(project.config))])
    return [trial.problems for trial in score.trials]


@pytest.mark.slow
async def test_a_disliked_run_is_a_case_that_fails_until_the_answer_changes(project, provider):
    project.write("tools = ['tools.py:find', 'tools.py:refund']\nmemory = true", tools=TOOLS)
    answer = "Refunded: no #1 \u201cfuss\u201d\nBye"

    def ring(request):
        if request.messages[-1]["role"] == "tool":
            return answer if "Refunded 80" in last(request) else "It was $80."
        if "Refund it" in last(request):
            return calls("refund", amount=80)
        return Says(calls=[("find", {"order": "7"}), ("find", {"order": "1042"})])

    small = Small(provider, ring=ring, extract='{"facts": []}')
    async with Runtime.from_config(project.config) as rondel:
        ana = {"user": "ana", "thread": "chat"}
        await rondel.memory.add([{"text": "Refund it to the blue card."}], user="ana")
        await rondel.run("a", "Find order 7 or 1042", **ana)
        waiting = await rondel.run("a", "Refund it", context={"plan": "pro", "api_key": "k" * 20}, **ana)
        with pytest.raises(Conflict, match="until it has ended"):
            await replay.eval_case(rondel, waiting.id)
        await rondel.approve(waiting.approvals[0].id)
        assert (await rondel.wait(waiting.id, until="ended")).output == answer
        await rondel.feedback(waiting.id, "down", comment="Rude: too short")
        text = await replay.eval_case(rondel, waiting.id)
    effects, [case] = project.effects, yaml_text.parse("case", text)["cases"]
    assert case["notes"] == "Disliked by staff: Rude: too short" and "k" * 20 not in text
    assert "Refund it to the blue card." in case["memory"]
    assert case["turns"][0]["stand_ins"]["find"][0].keys() >= {"when"}

    [[problem]] = await evaluate(project, text)
    assert problem.startswith("turn 2, not_equals: the output is ")
    assert any("No such order." in "".join(request.results) for request in small.asked()[-3:])
    answer = "I have refunded $80. Sorry for the trouble."
    assert await evaluate(project, text) == [[]]
    assert project.effects == effects


async def test_a_workflows_case_stands_in_for_its_steps(project):
    project.write(top="[workflows.bill]\nfunction = 'tools.py:bill'", tools=TOOLS)
    async with Runtime.from_config(project.config) as rondel:
        run = await rondel.run("bill", "3")
        text = await replay.eval_case(rondel, run.id)
    assert run.output == "300 cents"
    assert await evaluate(project, text) == [[]] and project.effects == ["charge"]


async def test_a_retry_keeps_the_results_that_it_took_over_and_a_file_alone_is_no_case(project, provider):
    project.write("tools = ['tools.py:find']", tools=TOOLS)
    provider.play(calls("find", order="1"))
    async with Runtime.from_config(project.config) as rondel:
        failed = await rondel.run("a", "Find it", files=[File(b"Order 1", "text/plain", name="a.txt")])
        provider.play("Found.", "Read.")
        [case] = yaml_text.parse("", await replay.eval_case(rondel, (await rondel.retry(failed.id)).id))[
            "cases"
        ]
        assert case["expect"] == {"status": "done", "tools": ["find"]} and "attached files" in case["notes"]
        only_a_file = await rondel.run("a", "", files=[File(b"Order 1", "text/plain")])
        with pytest.raises(Conflict, match="only files"):
            await replay.eval_case(rondel, only_a_file.id)


@pytest.mark.parametrize(
    "text",
    [
        "true",
        "007",
        "1.10",
        "~",
        "a: b",
        "Order #1",
        "\u201cHi\u201d",
        " a\n  b \n\n",
        "a\n\n b\n#c",
        "\x00\x85\u2028\ud800",
    ],
)
def test_any_text_comes_back_from_the_file_as_it_was(text):
    case = {"name": "one", "input": text, "context": {text: [text, 1.5, None], "<<": {}}}
    assert yaml_text.parse("", with_case("", {"agent": "a"}, case))["cases"] == [case]


@pytest.mark.parametrize(
    "file",
    [
        "# Mine\ncases:\n  - input: Hi # Greets",
        "cases:\n- input: |\n    Hi\n\n# The cap\nusd: 2\n",
        "  cases:\r\n    - input: Hi\r\n  agent: a\r\n",
        "- input: Hi\n",
    ],
)
def test_a_case_is_added_to_a_file_and_the_rest_stays(file):
    case = {"name": "new", "input": "Two\nlines"}
    longer, expected = with_case(file, {"agent": "a"}, case), yaml_text.parse("", file)
    (expected if isinstance(expected, list) else expected["cases"]).append(case)
    assert yaml_text.parse("", longer) == expected
    assert set(file.splitlines()) <= set(longer.splitlines())
    with pytest.raises(Conflict, match="already"):
        with_case(longer, {"agent": "a"}, case)


@pytest.mark.parametrize(
    ("file", "why"),
    [("agent: b\ncases:\n- input: Hi", "agent is b"), ("cases: []", "no list"), ("a: [", "not valid YAML")],
)
def test_a_file_that_cannot_take_the_case_is_refused(file, why):
    with pytest.raises((ConfigError, Conflict), match=why):
        with_case(file, {"agent": "a"}, {"name": "new", "input": "Hi"})


@pytest.mark.slow
def test_the_commands_lead_from_the_overview_to_a_failing_eval(project, provider):
    project.write("tools = ['tools.py:find']", tools=TOOLS)
    script = [calls("find", order="7"), Says("No idea.", usage=None)]
    provider.play(*script * 2)
    id = project.json("run", "Find order 7")["id"]
    project.rondel("runs", "feedback", id, "down", "--comment", "Useless \x1b[2J")
    shown = " ".join(project.rondel("overview").stdout.split())
    assert "TOOL ERRORS RUNS find 1 1" in shown and "--tool-error find" in shown
    assert f"{id} a 1 20 5 0.00009 +≤0." in shown and "Useless \\x1b[2J" in shown
    assert "$0.00009 · no usage reported for 1 call, at most $" in project.rondel("spend").stdout
    project.rondel("runs", "case", id, "--output", "eval.yaml")
    assert "not_equals" in (done := project.rondel("eval", "eval.yaml", code=1)).stdout + done.stderr
