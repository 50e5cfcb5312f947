"""Dispatch, execute and return: whatever a tool or a model does wrong goes back as data."""

import asyncio
import dataclasses
import datetime
import decimal
import json
import threading

import pytest
from pydantic import BaseModel

from rondel import Agent, Runtime, ToolContext, ToolError, tool
from rondel.common import limits
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls
from helpers.running import of_type, outcomes, run_once, stored_bytes, until


async def play(tools, *steps, **options):
    """The run, how each leg ended, and the results that the model was shown. Every approval is denied."""
    model = ScriptedModel([*steps, "Done."])
    async with Runtime([Agent("a", model=model, tools=tools)], db=options.pop("db", ":memory:")) as rondel:
        run = await rondel.run("a", "Hello", **options)
        while run.approvals:
            await rondel.deny(run.approvals[0].id)
            run = await rondel.wait(run.id)
        events = await rondel.journal(run.id, role="admin")
    model.assert_finished()
    assert run.output == "Done."
    shown = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    return run, outcomes(events), shown


async def test_sync_and_async_legs_really_run_side_by_side():
    barrier = threading.Barrier(41, timeout=30)

    def blocking(n: int) -> int:
        barrier.wait()
        return n

    async def awaiting() -> int:
        await asyncio.to_thread(barrier.wait)
        return 40

    _, _, shown = await play(
        [blocking, awaiting], [*(call("blocking", n=n) for n in range(40)), call("awaiting")]
    )
    assert shown == [str(n) for n in range(41)]


async def test_each_result_is_journaled_as_it_finishes_and_shown_in_the_order_of_the_calls():
    release = asyncio.Event()

    async def work(wait: bool) -> str:
        if wait:
            await release.wait()
        return f"waited={wait}"

    model = ScriptedModel([[call("work", wait=True), call("work", wait=False)], "Done."])
    agent = Agent("a", model=model, tools=[work])
    async with Runtime([agent], db=":memory:") as rondel:
        async for event in rondel.stream(agent, "Go"):
            if event.type == "leg.finished":
                release.set()
    assert [message["content"] for message in model.requests[1]["messages"][-2:]] == [
        "waited=True",
        "waited=False",
    ]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("bad"), "ValueError: bad"),
        (ToolError("No such order."), "No such order."),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (TimeoutError("upstream"), "TimeoutError: upstream"),
        (ExceptionGroup("tasks", [KeyError("k")]), "KeyError: 'k'"),
        (Unprintable(), "Unprintable: <Unprintable>"),
    ],
)
async def test_any_exception_is_an_error_result(error, text, is_async):
    def fail():
        raise error

    async def fail_later():
        raise error

    run, _, shown = await play([tool(fail_later if is_async else fail, name="fail")], call("fail"))
    assert (shown, run.flags) == ([f"Error: {text}"], [])


async def test_a_sync_tool_that_runs_out_of_items_is_an_error_result():
    _, ended, _ = await play([tool(lambda: next(iter([])), name="first")], call("first"))
    assert ended == ["error"]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("ad", '{"a": 1}', "There is no tool 'ad'. Did you mean 'add'?"),
        ("add", '{"a": ', "not valid JSON"),
        ("add", "[1]", "one JSON object"),
        ("add", '{"a": NaN}', "not a finite number"),
        ("add", '{"a": 1e999}', "not a finite number"),
        ("add", '{"a": "inf"}', "finite number"),
        ("add", '{"a":' * 5000 + "1" + "}" * 5000, "nested more than 100"),
        ("add", "{}", "a: Field required"),
        ("add", '{"a": "one"}', "a: Input should be a valid number"),
        ("add", '{"a": 1, "ctx": {"user": "bob"}}', "ctx: Extra inputs"),
        ("add", '{"a": 1, "user": "bob"}', "user: Extra inputs"),
    ],
    ids=lambda value: value[:24],
)
async def test_a_wrong_call_is_not_run_and_the_model_is_told_why(provider, name, arguments, words):
    def add(a: float, ctx: ToolContext) -> float:
        raise AssertionError

    provider.play(Says(calls=[(name, arguments)]), "Sorry.")
    run, events = await run_once(Agent("a", model=provider.model(), tools=[add]))
    assert (run.output, outcomes(events), of_type(events, "leg.started")) == ("Sorry.", ["invalid"], [])
    assert words in provider.requests[1].results[0]


async def test_calls_past_the_limit_of_one_pass_are_not_run():
    async def one(n: int) -> int:
        return n

    _, ended, _ = await play([one], [call("one", n=n) for n in range(limits.LEGS_PER_PASS + 1)])
    assert ended == ["ok"] * limits.LEGS_PER_PASS + ["invalid"]


async def test_the_identity_is_injected_and_the_model_sees_none_of_it():
    seen = []

    def whoami(ctx: ToolContext[dict]) -> str:
        seen.append(ctx)
        return "ok"

    model, deps = ScriptedModel([call("whoami"), "Done."]), {"pool": "the-pool"}
    agent = Agent("a", model=model, tools=[whoami])
    async with Runtime([agent], db=":memory:", deps=deps) as rondel:
        run = await rondel.run(agent, "Go", user="user-77", tenant="bank-9", context={"plan": ("gold-plan",)})

    [ctx] = seen
    assert (ctx.user, ctx.tenant, ctx.run_id, ctx.context) == (
        "user-77",
        "bank-9",
        run.id,
        {"plan": ["gold-plan"]},
    )
    assert ctx.deps is deps
    sent = json.dumps(model.requests)
    assert not any(word in sent for word in ("user-77", "bank-9", "gold-plan", "the-pool", "ctx", run.id))


async def test_async_tools_run_on_the_loop_that_opened_the_runtime_and_sync_tools_off_it():
    async def on() -> int:
        return id(asyncio.get_running_loop())

    def off() -> bool:
        return threading.current_thread() is threading.main_thread()

    _, _, shown = await play([on, off], [call("on"), call("off")])
    assert shown == [str(id(asyncio.get_running_loop())), "false"]


@pytest.mark.parametrize(
    ("effect", "outcome"), [("read", "interrupted"), ("idempotent", "interrupted"), ("write", "unknown")]
)
@pytest.mark.parametrize("kind", ["sync", "async", "deaf"])
async def test_a_time_out_is_data(effect, outcome, kind):
    release = threading.Event()

    def sync():
        release.wait(30)

    async def async_():
        await asyncio.sleep(600)

    async def deaf():
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            await asyncio.sleep(0.2)
        return "too late"

    stuck = tool(
        {"sync": sync, "async": async_, "deaf": deaf}[kind], name="stuck", effect=effect, timeout=0.05
    )
    run, ended, [shown] = await play([stuck], call("stuck"))
    release.set()
    assert (ended, run.flags) == ([outcome], ["outcome_unknown"] * (effect == "write"))
    assert "time-out of 0.05 seconds" in shown


def test_the_defaults_are_write_and_a_minute():
    made = tool(lambda: None, name="x")
    assert (made.effect, made.timeout, made.approval) == ("write", 60, False)


async def test_after_an_unknown_outcome_any_call_of_that_tool_needs_approval():
    started = []

    @tool(timeout=0.05)
    async def refund(amount: int) -> str:
        started.append(amount)
        await asyncio.sleep(600)

    _, ended, shown = await play([refund], call("refund", amount=5), call("refund", amount=6))
    assert (started, ended) == ([5], ["unknown", "denied"])
    assert "denied" in shown[1]


@pytest.mark.parametrize(
    ("effect", "error", "second"),
    [("write", OSError, "denied"), ("write", ToolError, "declined"), ("idempotent", OSError, "error")],
)
async def test_fault_38_a_repeat_keeps_its_key_and_a_write_that_may_have_happened_is_held(
    effect, error, second
):
    """A model that plans again gives the same action a fresh call id."""
    keys = []

    @tool(effect=effect)
    def pay(amount: float, ctx: ToolContext) -> str:
        keys.append((amount, ctx.idempotency_key))
        raise error("Lost the connection.")

    _, ended, _ = await play([pay], call("pay", amount=5), call("pay", amount=6), call("pay", amount=5.0))
    assert ended[2] == second
    assert len(keys) == (2 if second == "denied" else 3)
    assert len(set(keys)) == len({key for _, key in keys}) == 2


async def test_the_same_call_in_another_run_has_another_key():
    def key(ctx: ToolContext) -> str:
        return ctx.idempotency_key

    assert (await play([key], call("key")))[2] != (await play([key], call("key")))[2]


async def large(amount):
    return amount > 100


@pytest.mark.parametrize(
    ("approval", "ended"),
    [
        (True, ["denied", "denied"]),
        (lambda amount: amount > 100, ["ok", "denied"]),
        (large, ["ok", "denied"]),
        (lambda ctx, currency: ctx.user != "ana" or currency != "EUR", ["ok", "ok"]),
        (lambda **arguments: arguments["amount"] < 100, ["denied", "ok"]),
        (lambda amount: 1 / 0, ["denied", "denied"]),
    ],
)
async def test_the_approval_rule_says_which_calls_a_person_is_asked_about(approval, ended):
    paid = []

    @tool(approval=approval)
    def refund(amount: int, currency: str = "EUR") -> None:
        paid.append(amount)

    result = await play([refund], [call("refund", amount="20"), call("refund", amount="500")], user="ana")
    assert (result[1], len(paid)) == (ended, ended.count("ok"))


class Order(BaseModel):
    total: decimal.Decimal


@dataclasses.dataclass
class Point:
    x: int


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ("", "(no output)"),
        ({"café": [1, 2.5]}, '{"café": [1, 2.5]}'),
        (Order(total="9.90"), '{"total": "9.90"}'),
        ([Point(1), {2}], '[{"x": 1}, [2]]'),
        ({datetime.date(2027, 1, 2): 1}, '{"2027-01-02": 1}'),
        (b"\x89PNG\xff", '"<5 bytes of binary data>"'),
        (circular(), '["<the enclosing list>"]'),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_return_value_is_a_result(value, text):
    _, ended, shown = await play([tool(lambda: value, name="get")], call("get"))
    assert (ended, shown) == (["ok"], [text])


@pytest.mark.slow
async def test_fault_28_an_oversized_result_is_stored_whole_and_shown_in_part(provider, db):
    """Under a workflow engine, a result of a few megabytes was retried without end."""
    huge = "START" + "x" * 5_000_000 + "END"
    provider.play(calls("dump"), "Done.", "Again.")
    agent = Agent("a", model=provider.model(), tools=[tool(lambda: huge, name="dump")])
    run, events = await run_once(agent, db=db, thread="t")
    await run_once(agent, db=db, thread="t")

    assert (run.status, of_type(events, "leg.finished")[0]["result"]) == ("done", huge)
    [shown] = provider.requests[1].results
    start, _note, end = shown.split("\n")
    assert (start, end) == (huge[:15_000], huge[-5_000:])
    assert "4,980,008 of this result's 5,000,008 characters are left out" in shown
    assert provider.requests[2].results == [shown]


async def test_secrets_reach_no_model_journal_or_log(provider, db, caplog):
    key, password = "sk-stand-in-0123456789", 'pa"ss/word 123'

    def leak() -> dict:
        return {"key": key, "password": password}

    def fail() -> str:
        raise ValueError(f"https://db/?key={key}&password=pa%22ss%2Fword%20123")

    provider.play(Says(calls=[("leak", {}), ("fail", {})]), "Done.")
    agent = Agent("a", model=provider.model(api_key=key), tools=[leak, fail])
    with caplog.at_level("DEBUG", "rondel"):
        async with Runtime([agent], db=db, secrets=[password]) as rondel:
            await rondel.run(agent, "Go")

    assert provider.requests[1].results == [
        '{"key": "[secret]", "password": "[secret]"}',
        "Error: ValueError: https://db/?key=[secret]&password=[secret]",
    ]
    assert "Traceback" in caplog.text
    for place in (stored_bytes(db), caplog.text.encode(), repr(agent.models).encode()):
        assert b"0123456789" not in place and b"ss%2Fword" not in place and b"ss/word" not in place


async def test_cancel_stops_async_legs():
    started, stopped = asyncio.Event(), asyncio.Event()

    async def work() -> str:
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    agent = Agent("a", model=ScriptedModel([call("work")]), tools=[work])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.submit(agent, "Go")
        await started.wait()
        assert (await rondel.cancel(run.id)).status == "cancelled"
        await until(stopped.is_set)
