"""Instructions from functions, `when`, validators and hooks."""

import json
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, field_validator, model_validator

from rondel import Agent, ConfigError, Refuse, Retry, Runtime, ToolContext, tool
from rondel.core.waits.pauses import Pause
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, outcomes, run_once, shown_text, stored_bytes


def offered(request):
    return [one["function"]["name"] for one in request.get("tools", ())]


def hook(**methods):
    return type("Policy", (), {name: staticmethod(method) for name, method in methods.items()})()


def raising(error):
    def code(*_):
        raise error

    return code


async def plan(ctx):
    return f"The plan of {ctx.user} is {ctx.context['plan']}."


async def test_what_varies_follows_the_static_instructions_and_is_asked_once_a_run():
    asked = []

    def counted():
        asked.append(1)

    model = ScriptedModel([call("missing"), "Hi.", "Hi."])
    agent = Agent("a", model=model, instructions=[plan, "Be brief.", counted, "Be kind."])
    async with Runtime([agent], db=":memory:") as runtime:
        await runtime.run("a", "Hi", user="ana", context={"plan": "pro"})
        await runtime.run("a", "Hi", user="bo", context={"plan": "free"})
        assert len(asked) == 2

    assert [request["messages"][0]["content"] for request in model.requests] == [
        *["Be brief.\n\nBe kind.\n\nThe plan of ana is pro."] * 2,
        "Be brief.\n\nBe kind.\n\nThe plan of bo is free.",
    ]


async def test_anthropic_caches_the_static_instructions_for_everyone(provider):
    provider.answer = lambda request: "Hi."
    agent = Agent("a", model=provider.model("anthropic"), instructions=["Be brief.", plan])
    await run_once(agent, user="ana", context={"plan": "pro"})

    static, personal = json.loads(provider.requests[0].raw)["system"]
    assert (static["text"], "cache_control" in static) == ("Be brief.", True)
    assert personal == {"type": "text", "text": "The plan of ana is pro."}


async def test_erasure_takes_a_persons_instructions_and_tracebacks(db):
    def fails():
        raise ValueError("no row for " + "Quintanilla")

    def about(ctx):
        return f"{ctx.agent} speaks with Ana Quintanilla."

    billing = Agent("billing", instructions=about, tools=[fails])
    model = ScriptedModel([call("transfer_to_billing"), call("fails"), "Sorry."])
    async with Runtime([Agent("a", instructions=about, handoffs=[billing])], db=db, model=model) as runtime:
        await runtime.run("a", "Hi", user="ana")
        exported = json.dumps(await runtime.records.export(user="ana"))
        assert "a speaks with Ana" in exported and "billing speaks with Ana" in exported
        assert b"Quintanilla" in stored_bytes(db)
        await runtime.records.erase(user="ana")

    assert b"Quintanilla" not in stored_bytes(db)


@pytest.mark.parametrize("function", [raising(KeyError("plan")), lambda ctx: 7])
async def test_instructions_that_cannot_be_made_fail_the_run_before_any_model_call(function):
    async with Runtime(
        [Agent("a", model=ScriptedModel([]), instructions=function)], db=":memory:"
    ) as runtime:
        run = await runtime.run("a", "Hi")
        seen = {role: (await runtime.journal(run.id, role=role))[-1].data for role in ("admin", "service")}

    assert (run.status, run.reason, run.usage.passes) == ("failed", "policy", 0)
    assert "Error" in seen["admin"]["traceback"] and "traceback" not in seen["service"]


@pytest.mark.parametrize(
    ("context", "allowed"), [({"plan": "pro"}, True), ({"plan": "free"}, False), ({}, False)]
)
async def test_a_tool_is_offered_and_run_only_when_it_may_be(context, allowed):
    made = []

    @tool(when=lambda ctx: ctx.context["plan"] == "pro")
    def export() -> None:
        made.append(1)

    def look() -> None:
        pass

    model = ScriptedModel([call("export"), "Done."])
    await run_once(Agent("a", model=model, tools=[export, look]), context=context)

    assert offered(model.requests[0]) == ["look", "export"][: 1 + allowed]
    assert len(made) == allowed


async def test_when_and_before_leg_are_asked_again_after_a_wait_and_an_edit():
    made, account = [], {"plan": "pro"}

    @tool(approval=True, when=lambda ctx: ctx.deps["plan"] == "pro")
    def refund(amount: int) -> None:
        made.append(amount)

    def at_most_fifty(leg):
        if leg.arguments["amount"] > 50:
            raise Refuse("Too much.")

    model = ScriptedModel(
        [call("refund", amount=5), call("refund", amount=6), call("refund", amount=7), "No."]
    )
    agent = Agent("a", model=model, tools=[refund], hooks=[hook(before_leg=at_most_fifty)])
    async with Runtime([agent], db=":memory:", deps=account) as runtime:
        run = await runtime.run("a", "Refund")
        await runtime.approve(run.approvals[0].id, arguments={"amount": 500})
        run = await runtime.wait(run.id)
        account["plan"] = "free"
        await runtime.approve(run.approvals[0].id)
        await runtime.wait(run.id)
        results = [one["result"] for one in of_type(await runtime.journal(run.id), "leg.finished")]

    assert made == []
    assert results == ["Not run. Too much.", *["Not run. The tool refund is no longer available."] * 2]


async def test_before_run_refuses_with_no_model_call_and_leaves_no_turn():
    def before_run(input, ctx):
        if "poem" in input:
            raise Refuse(f"No poems, {ctx.user}.")

    model = ScriptedModel(["Hello."])
    async with Runtime(
        [Agent("a", model=model, hooks=[hook(before_run=before_run)])], db=":memory:"
    ) as runtime:
        refused = await runtime.run("a", "A poem", user="ana", thread="t", role="user")
        await runtime.run("a", "Hi", user="ana", thread="t")

    assert (refused.status, refused.error) == ("refused", "No poems, ana.")
    assert model.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    "before_leg", [raising(OSError("rules are down")), lambda leg: False, raising(SystemExit())]
)
async def test_a_before_leg_that_fails_denies_the_leg(before_leg):
    def pay() -> None:
        raise AssertionError

    model = ScriptedModel([call("pay"), "No."])
    _, events = await run_once(Agent("a", model=model, tools=[pay], hooks=[hook(before_leg=before_leg)]))

    assert outcomes(events) == ["denied"]
    assert "rules are down" not in json.dumps(model.requests)


async def test_before_leg_sees_validated_arguments_and_cannot_change_them():
    seen = []

    def pay(amounts: list[int]) -> str:
        return str(amounts)

    def before_leg(leg):
        seen.append((leg.tool, leg.effect, leg.arguments["amounts"].pop()))

    model = ScriptedModel([call("pay", amounts=["80"]), "Paid."])
    _, events = await run_once(Agent("a", model=model, tools=[pay], hooks=[hook(before_leg=before_leg)]))

    assert (seen[0], of_type(events, "leg.finished")[0]["result"]) == (("pay", "write", 80), "[80]")


async def test_after_leg_replaces_results_errors_and_sub_agents_answers_before_they_are_stored(db):
    number = "078-05-1120"

    def look() -> str:
        return f"SSN {number}"

    def fails() -> str:
        raise ValueError(f"bad SSN {number}")

    async def mask(leg, result, ctx):
        return result.replace(number, "***").replace("inner", "***")

    child = Agent("child", model=ScriptedModel(["An inner word."]))
    model = ScriptedModel([[call("look"), call("fails"), call("child", input="Go")], "Done."])
    hooks = [hook(after_leg=mask), hook(after_leg=lambda leg, result: f"{result}!")]
    _, events = await run_once(Agent("a", model=model, tools=[look, fails, child], hooks=hooks), db=db)

    told = [message["content"] for message in model.requests[1]["messages"][-3:]]
    assert told == ["SSN ***!", "Error: ValueError: bad SSN ***!", "An *** word.!"]
    assert outcomes(events) == ["ok", "error", "ok"]
    assert number.encode() not in stored_bytes(db)


@pytest.mark.parametrize("after_leg", [lambda leg, result: int(result), lambda leg, result: {"not": "text"}])
async def test_an_after_leg_that_fails_withholds_the_result_of_a_leg_that_ran(db, after_leg):
    def pay() -> str:
        return "receipt " + "XK-4471"

    model = ScriptedModel([call("pay"), "Paid."])
    _, events = await run_once(Agent("a", model=model, tools=[pay], hooks=[hook(after_leg=after_leg)]), db=db)

    assert outcomes(events) == ["ok"]
    assert "withheld" in model.requests[1]["messages"][-1]["content"]
    assert b"XK-4471" not in stored_bytes(db)


async def test_an_answer_that_comes_during_a_wait_goes_through_after_leg():
    @tool(effect="read")
    def ask() -> str:
        raise Pause("question", "Which card?")

    model = ScriptedModel([call("ask"), "Thanks."])
    agent = Agent(
        "a", model=model, tools=[ask], hooks=[hook(after_leg=lambda leg, result: f"…{result[-4:]}")]
    )
    async with Runtime([agent], db=":memory:") as runtime:
        run = await runtime.run("a", "Pay", user="ana")
        await runtime.answer(run.questions[0].id, "4000-1234")
        await runtime.wait(run.id)

    assert model.requests[1]["messages"][-1]["content"] == "…1234"


@pytest.mark.parametrize("where", ["start", "hand-off", "answer"])
async def test_a_run_that_a_users_code_ends_has_a_chart(where):
    refuses = {"hooks": [hook(before_run=raising(Refuse("No.")))]}
    billing = Agent("billing", **refuses if where == "hand-off" else {"validate": [raising(KeyError("x"))]})
    agent = Agent("a", handoffs=[billing], **refuses if where == "start" else {})
    async with Runtime(
        [agent], db=":memory:", model=ScriptedModel([call("transfer_to_billing"), "Hi."])
    ) as runtime:
        run = await runtime.run("a", "Hi")
        found = await charts.find(runtime, run.id, None, None)
        seen = {role: json.dumps(await charts.load(runtime, found, role)) for role in ("admin", "user")}

    assert {"start": "cannot start", "hand-off": "No more calls", "answer": "A validator ends"}[
        where
    ] in seen["user"]
    assert ("test_user_code.py" in seen["admin"], "test_user_code.py" in seen["user"]) == (
        where == "answer",
        False,
    )


class Offer(BaseModel):
    discount: int


def at_most_ten(output, ctx):
    if output.discount > ctx.context.get("most", 10):
        raise Retry("At most 10%.")


@pytest.mark.parametrize(("second", "status"), [(10, "done"), (20, "failed")])
async def test_a_validator_sends_an_answer_back_within_output_retries(second, status):
    model = ScriptedModel([{"discount": 50}, {"discount": second}])
    run, _ = await run_once(Agent("a", model=model, output=Offer, validate=[at_most_ten]))

    assert (run.status, run.output) == (status, Offer(discount=10) if status == "done" else None)
    assert model.requests[1]["messages"][-1]["content"] == "At most 10%. Answer again."


async def test_text_that_a_validator_rejects_is_never_streamed():
    async def no_promises(output):
        if "promise" in output:
            raise Retry("Promise nothing.")

    agent = Agent("a", model=ScriptedModel(["I promise a lot.", "We will try."]), validate=[no_promises])
    async with Runtime([agent], db=":memory:") as runtime:
        events = [event async for event in runtime.stream("a", "Hi", role="user")]

    assert "".join(event.text for event in events) == shown_text(events) == "We will try."


@pytest.mark.parametrize(("error", "status"), [(Refuse("No."), "refused"), (KeyError("x"), "failed")])
async def test_a_validator_that_raises_anything_else_lets_no_answer_out(error, status):
    run, _ = await run_once(Agent("a", model=ScriptedModel(["Hi."]), validate=[raising(error)]))

    assert (run.status, run.reason, run.output) == (status, "policy", None)


@pytest.mark.parametrize("alias", [None, "when"])
async def test_no_validator_runs_again_when_a_run_is_read(alias):
    ran = Counter()

    def noted(name, value):
        ran[name] += 1
        return value

    class Line(BaseModel):
        cents: Annotated[int, AfterValidator(lambda value: noted("cents", value * (1 if alias else 100)))]
        parts: list["Line"] = []

    class Invoice(BaseModel):
        lines: list[Line]
        day: date = Field(validation_alias=alias)
        link: HttpUrl
        file: Path
        type: str = "invoice"

        @field_validator("day", mode="before")
        @classmethod
        def check_day(cls, value):
            return noted("day", value)

        @model_validator(mode="after")
        def check_all(self):
            return noted("all", self)

    lines = [{"cents": 3, "parts": [{"cents": 1}]}]
    answer = {"lines": lines, alias or "day": "2026-01-02", "link": "https://a.example/", "file": "a.pdf"}
    agent = Agent(
        "a", model=ScriptedModel([answer]), output=Invoice, validate=[lambda one: noted("own", None)]
    )
    async with Runtime([agent], db=":memory:") as runtime:
        run = await runtime.run("a", "Hi")
        outputs = [(await runtime.get(run.id)).output, (await runtime.runs())[0].output, run.output]
        await runtime.journal(run.id)
        assert ran == {"cents": 2, "day": 1, "all": 1, "own": 1}

    assert outputs == [Invoice.model_validate(answer)] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"instructions": ["a", 3]}, "instructions must be text, a function or a list"),
        ({"instructions": lambda a, b: ""}, r"must take \(ctx\)"),
        ({"validate": [lambda: None]}, r"must take \(output, ctx\)"),
        ({"validate": ["check"]}, "Each of validate must be a function"),
        ({"hooks": [object()]}, "A hook needs one of the methods"),
        ({"hooks": [Offer]}, r"give it Offer\(\)"),
        ({"hooks": [hook(before_run=print, before_legs=print)]}, "Did you mean 'before_leg'"),
        ({"hooks": [hook(after_leg=lambda leg: None)]}, r"must take \(leg, result, ctx\)"),
        ({"handoffs": ["a"]}, "cannot hand off to itself"),
        ({"handoffs": [3]}, "Each of handoffs must be an agent"),
    ],
)
def test_code_of_the_wrong_shape_is_refused_at_once(settings, message):
    with pytest.raises(ConfigError, match=message):
        Agent("a", **settings)


def test_when_must_be_a_function():
    def export(ctx: ToolContext) -> None:
        pass

    with pytest.raises(ConfigError, match="when of export must be a function"):
        tool(when=False)(export)


def test_code_that_takes_ctx_first_is_refused_at_once():
    with pytest.raises(ConfigError, match=r"must take \(output, ctx\)"):
        Agent("a", validate=[lambda ctx, output: None])
    with pytest.raises(ConfigError, match=r"must take \(input, ctx\)"):
        Agent("a", hooks=[hook(before_run=lambda ctx: None)])


@pytest.mark.parametrize(("validator", "status"), [(lambda text: text, "done"), (str.upper, "failed")])
async def test_an_edit_by_a_validator_is_not_silently_dropped(validator, status):
    run, _ = await run_once(Agent("a", model=ScriptedModel(["Hello."]), validate=[validator]))
    assert (run.status, "cannot edit" in (run.error or "")) == (status, status == "failed")


@pytest.mark.parametrize("signal", [Retry, Refuse])
async def test_retry_and_refuse_give_the_model_their_words_from_a_tool_or_a_hook(signal):
    def pay():
        raise signal("Pay less.")

    for hooks, outcome in (([], "declined"), ([hook(before_leg=raising(signal("Pay less.")))], "denied")):
        model = ScriptedModel([call("pay"), "Done."])
        _, events = await run_once(Agent("a", model=model, tools=[pay], hooks=hooks))
        [leg] = of_type(events, "leg.finished")
        assert (leg["outcome"], leg["result"].removeprefix("Not run. ")) == (outcome, "Pay less.")


@pytest.mark.parametrize("declared_in", ["tool", "instructions", "before_run"])
async def test_a_secret_is_still_known_after_a_wait(db, declared_in):
    """Only the code that a run begins with can be asked again after a restart."""

    def declare(ctx: ToolContext):
        ctx.secret("tok-Zircon-77")

    fetch = tool(lambda: "401 for /?token=tok-Zircon-77", name="fetch", approval=True)
    settings = {
        "instructions": {"instructions": declare},
        "before_run": {"hooks": [hook(before_run=lambda input, ctx: declare(ctx))]},
    }.get(declared_in, {})
    model = ScriptedModel([*[call("declare")] * (not settings), call("fetch"), "Done."])
    agent = Agent("a", model=model, tools=[declare, fetch], **settings)

    async def approve(runtime):
        await runtime.approve(run.approvals[0].id)
        await runtime.wait(run.id)

    async with Runtime([agent], db=db) as runtime:
        run = await runtime.run("a", "Go")
        if declared_in == "tool":
            await approve(runtime)
    if declared_in != "tool":
        async with Runtime([agent], db=db) as runtime:
            await approve(runtime)
    assert model.requests[-1]["messages"][-1]["content"] == "401 for /?token=[secret]"
    assert b"Zircon" not in stored_bytes(db)
