"""No sequence of replies, failures and restarts takes a run past its budget.

The bill here is the provider's own, kept apart from Rondel's, and as dear as an honest provider can make it.
"""

import asyncio
import json
import tempfile
import threading
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rondel import Agent, Budget, Runtime, tool

from helpers.provider import WIRES, Provider, Raw, Says, error, hang
from helpers.running import until

KINDS = ["call"] * 6 + ["bad_call", "failing_call", "no_usage", "cut_off", "empty", "answer"]
KINDS += ["rejected", "broken", "restart_in_call", "restart_in_leg", "slow"]
NOW = {"retry-after": "0"}

steps = st.lists(
    st.tuples(st.sampled_from(KINDS), st.sampled_from([0, 40, 900, 6000]), st.booleans()),
    min_size=3,
    max_size=14,
)
budgets = st.builds(
    Budget,
    passes=st.sampled_from([1, 2, 5, 30, 30]),
    tokens=st.none() | st.integers(1000, 60_000),
    usd=st.none() | st.integers(1, 300).map(lambda mills: Decimal(mills) / 1000),
    seconds=st.sampled_from([0.25, 60, 60, 60]),
)
models = st.lists(
    st.tuples(
        st.sampled_from(WIRES), st.sampled_from([(2, 10), (15, 1), (0, 4)]), st.sampled_from([50, 600, 4096])
    ),
    min_size=1,
    max_size=2,
)


@dataclass
class Biller:
    steps: list
    prices: dict
    tokens: int = 0
    usd: Decimal = Decimal(0)
    restart: threading.Event = field(default_factory=threading.Event)

    def __call__(self, request):
        kind, size, greedy = self.steps.pop(0) if self.steps else ("answer", 10, True)
        if kind == "rejected":
            return error(429 if greedy else 400, headers=NOW)
        body = request.json
        limit = body.get("max_tokens") or body["max_output_tokens"]
        usage = self.count(body), limit if greedy else min(limit, 30)
        self.tokens += sum(usage)
        self.usd += (
            sum(count * Decimal(rate) for count, rate in zip(usage, self.prices[body["model"]], strict=True))
            / 10**6
        )

        match kind:
            case "restart_in_call":
                self.restart.set()
                return hang()
            case "broken":
                return Raw(": the connection is about to break\n\n", drop=True)
            case "answer" | "empty":
                return Says("Done." * (kind == "answer"), usage=usage)
        arguments = "{" if kind == "bad_call" else {"kind": kind, "size": size, "n": len(self.steps)}
        usage = None if kind == "no_usage" else usage
        return Says("ü" * 20, [("work", arguments)], usage, kind == "cut_off", 0.1 * (kind == "slow"))

    def count(self, body):
        """Half of the messages cost a token a byte, the most that any tokenizer can make of them."""
        pieces = [body.get("tools"), body.get("system"), body.get("instructions")]
        pieces += body.get("messages") or body["input"]
        encoded = [
            json.dumps(one, ensure_ascii=False, separators=(",", ":")).encode() for one in pieces if one
        ]
        return 100 + sum(len(one) // (1 if zlib.crc32(one) % 2 else 4) for one in encoded)


async def billed_run(provider, budget, steps, models):
    biller = provider.answer = Biller(list(steps), {f"m{n}": price for n, (_, price, _) in enumerate(models)})
    interrupted = set()

    @tool(effect="read")
    async def work(kind: str, size: int, n: int) -> str:
        if kind == "restart_in_leg" and n not in interrupted:
            interrupted.add(n)
            biller.restart.set()
            await asyncio.sleep(600)
        if kind == "failing_call":
            raise ValueError("x" * size)
        return "語" * size

    made = [
        provider.model(wire, f"m{n}", price={"input": price[0], "output": price[1]}, max_output_tokens=most)
        for n, (wire, price, most) in enumerate(models)
    ]
    agent = Agent("a", model=made, instructions="Work.", tools=[work], budget=budget)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            async with Runtime([agent], db=Path(folder, "db"), drain_seconds=0) as rondel:
                run = await rondel.submit(agent, "Go", key="the one run")
                ended = asyncio.create_task(rondel.wait(run.id))
                await until(lambda task=ended: task.done() or biller.restart.is_set())
                if ended.done():
                    return ended.result(), await rondel.journal(run.id), biller
                ended.cancel()
                biller.restart.clear()


def seconds_worked_at_each_start(events):
    worked, since = 0, None
    for event in events:
        now = datetime.fromisoformat(event.data["at"]).timestamp()
        if event.type in ("run.started", "run.resumed"):
            since = now
        elif event.type == "run.released" and since:
            worked, since = worked + now - since, None
        elif event.type in ("model.requested", "leg.started"):
            yield worked + now - since


def check(provider, budget, steps, models):
    run, events, bill = asyncio.run(billed_run(provider, budget, steps, models))
    counted = run.usage.input_tokens + run.usage.output_tokens

    assert bill.tokens <= counted <= (budget.tokens or counted)
    assert bill.usd <= run.usage.usd <= (budget.usd or run.usage.usd)
    assert run.usage.passes == sum(event.type == "model.replied" for event in events) <= budget.passes
    # The journal's times are to the millisecond.
    assert all(worked < budget.seconds + 0.05 for worked in seconds_worked_at_each_start(events))
    assert "Internal error" not in (run.error or "")
    return run


@pytest.fixture(scope="module")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


GREEDY = Budget(passes=30, tokens=20_000), [("call", 900, True)] * 14, [("chat", (2, 10), 4096)]


@pytest.mark.slow
@pytest.mark.usefixtures("no_backoff")
@settings(max_examples=150)
@given(budgets, steps, models)
@example(*GREEDY)
@example(Budget(usd="0.1"), [("restart_in_call", 0, True)] * 14, [("anthropic", (2, 10), 4096)])
@example(Budget(usd="0.1"), [("broken", 0, True)] * 14, [("chat", (0, 4), 4096), ("responses", (15, 1), 600)])
@example(Budget(passes=30, seconds=0.25), [("slow", 0, False), ("restart_in_leg", 0, False)] * 7, GREEDY[2])
def test_nothing_takes_a_run_past_its_budget(shared_provider, budget, steps, models):
    check(shared_provider, budget, steps, models)


def test_the_check_fails_if_the_breaker_does_not_reserve_the_input(shared_provider, monkeypatch):
    monkeypatch.setattr("rondel.breaker.reserve.input_bound", lambda *_: (0, 0))
    with pytest.raises(AssertionError, match=r"assert \d+ <= \(*20000"):
        check(shared_provider, *GREEDY)
