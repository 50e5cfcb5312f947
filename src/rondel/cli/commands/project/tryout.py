"""`rondel check --live`: three small runs that show what one real model can do through Rondel."""

import asyncio
import secrets
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel

from rondel import Agent, Budget, Model, Run, Runtime, tool
from rondel.common.wording import dollars

_BUDGET = Budget(seconds=60, passes=4, tokens=40_000)


class Verdict(NamedTuple):
    subject: str
    ok: bool
    message: str


class _Capital(BaseModel):
    city: str
    country: str


async def try_model(model: Model, env: Mapping[str, str], hidden: list[str]) -> list[Verdict]:
    # The model can know this only by calling the tool and reading its result.
    code = str(100_000 + secrets.randbelow(900_000))

    @tool(effect="read")
    async def door_code(door: str) -> str:
        """Gives the code that opens a door."""
        return f"The code is {code}."

    agents = [
        Agent("streaming", model=model, budget=_BUDGET),
        Agent("tools", model=model, budget=_BUDGET, tools=[door_code]),
        Agent("schema", model=model, budget=_BUDGET, output=_Capital),
    ]
    async with Runtime(agents, db=":memory:", env=env, secrets=hidden) as runtime:
        (counted, pieces), called, typed = await asyncio.gather(
            _streamed(runtime, "Write the numbers from one to eighty in words, on one line."),
            runtime.run("tools", "Use your tool to find the code for the front door, and tell me the code."),
            runtime.run("schema", "What is the capital of Peru?"),
        )
    return [
        _verdict(
            "streaming",
            counted,
            f"the answer came in {pieces} pieces" if pieces > 1 else None,
            "The answer came in one piece. A gateway may be holding the stream back.",
        ),
        _verdict(
            "tools",
            called,
            "it called a tool and used the result" if code in str(called.output) else None,
            "It did not answer from the tool that it was told to call.",
        ),
        _verdict(
            "schema", typed, "its answer fits" if typed.output else None, "It gave no answer that fits."
        ),
        _usage([counted, called, typed]),
    ]


async def _streamed(runtime: Runtime, message: str) -> tuple[Run, int]:
    events = [event async for event in runtime.stream("streaming", message)]
    return await runtime.get(events[-1].run_id), sum(bool(event.text) for event in events)


def _verdict(subject: str, run: Run, passed: str | None, otherwise: str) -> Verdict:
    if run.status != "done":
        return Verdict(subject, False, run.error or f"The run was {run.status} ({run.reason}).")
    return Verdict(subject, passed is not None, passed or otherwise)


def _usage(runs: list[Run]) -> Verdict:
    if not (used := [run.usage for run in runs if run.status == "done"]):
        return Verdict("usage", False, "No run ended well, so there is none to look at.")
    if any(usage.estimated for usage in used):
        return Verdict("usage", False, "A call reported no usage, so it was charged its whole reservation.")
    costs = [usage.usd for usage in used if usage.usd is not None]
    cost = dollars(sum(costs, Decimal(0))) if len(costs) == len(used) else "no known price"
    tokens = sum(usage.input_tokens for usage in used), sum(usage.output_tokens for usage in used)
    return Verdict("usage", True, f"{tokens[0]} tokens in and {tokens[1]} out; {cost}")
