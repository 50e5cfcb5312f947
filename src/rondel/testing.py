"""For testing your agents: a model that follows a script, and recorded runs. Neither calls a real model."""

import asyncio
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rondel.common import checks, handles
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.common.threads import run_blocking
from rondel.core.calls.messages import Call
from rondel.core.costs.money import Dollars, Price
from rondel.models.failure import ModelFailure
from rondel.models.wires.reader import Reader
from rondel.replay import Replay, fixtures
from rondel.replay.replaying import replay_recording
from rondel.runtime import Runtime
from rondel.settings.agent import AgentSettings
from rondel.settings.model import Model
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.settings.tools.tool import ToolContext

__all__ = ["ScriptedModel", "assert_replays", "call", "context"]

Step = str | Call | Sequence[str | Call] | Mapping[str, Any] | BaseModel

_BYTES_PER_TOKEN = 4


def call(tool: str, /, **arguments: Any) -> Call:
    """A step in which the model asks for a tool."""
    return Call("", tool, json.dumps(arguments, default=to_jsonable_python))


def context(
    *,
    user: str | None = None,
    tenant: str = DEFAULT_TENANT,
    deps: Any = None,
    context: Mapping[str, Any] | None = None,
    agent: str = "agent",
    thread: str | None = None,
    idempotency_key: str | None = None,
) -> ToolContext[Any]:
    """For calling a tool, a hook or a validator directly, with no run."""
    handle = handles.new(run_id := new_id("run"))
    return ToolContext(
        user=user,
        tenant=tenant,
        run_id=run_id,
        _handle=lambda: handle,
        agent=agent,
        thread=thread or new_id("thr"),
        idempotency_key=idempotency_key or new_id("key"),
        deps=deps,
        context=dict(context or {}),
        attached=[],
    )


def assert_replays(fixture: str | os.PathLike[str], agent: AgentSettings | Runtime) -> Replay:
    """Fails, with a diff, unless the agent still does what it did in a run that `rondel runs export` saved.

    Where tenants' rules, secrets or named sub-agents matter, give a `Runtime` that is not open.
    """
    __tracebackhide__ = True
    runtime = agent if isinstance(agent, Runtime) else Runtime([agent], db=":memory:", worker=False)
    recording = fixtures.read(fixture)
    replay = run_blocking(lambda: replay_recording(runtime, recording))
    if replay.difference:
        raise AssertionError(
            f"{fixture} no longer replays. {replay.difference}\n\n"
            "If the change is meant, make the run again and save it with `rondel runs export`."
        )
    return replay


class ScriptedModel(Model):
    """Gives one step for each request: text, a `call`, a list of those, or a dict or model to send as JSON.

    It is strict. A request past the end of the script fails the run, and `assert_finished` fails if steps
    are left. `requests` holds what it was sent, as Chat Completions bodies.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        *,
        price: Price | Mapping[str, Dollars] | None = None,
        context_window: int | None = None,
    ) -> None:
        # The address is never called. A model that has one needs no API key and is not looked up in the table
        # of prices.
        super().__init__(
            "openai-chat:scripted",
            base_url="http://scripted.invalid",
            price=price or Price(input=0, output=0),
            context_window=context_window,
        )
        self.name = "scripted"
        self.requests: list[dict[str, Any]] = []
        self._steps = [_parts(step) for step in checks.listed("The script", steps)]

    def assert_finished(self) -> None:
        if len(self.requests) != len(self._steps):
            raise AssertionError(
                f"The script has {len(self._steps)} steps, and got {len(self.requests)} requests."
            )

    async def post(self, body: bytes, reader: Reader) -> None:
        """Rondel calls this in place of HTTP."""
        self.requests.append(request := json.loads(body))
        if len(self.requests) > len(self._steps):
            message = f"Request {len(self.requests)} came, but the script has only {len(self._steps)} steps."
            raise ModelFailure(message, "rejected", billed=False)

        written = 0
        for place, part in enumerate(self._steps[len(self.requests) - 1]):
            if isinstance(part, Call):
                function = {"name": part.name, "arguments": part.arguments}
                deltas: list[dict[str, Any]] = [
                    {
                        "tool_calls": [
                            {"index": place, "id": f"call_{len(self.requests)}_{place}", "function": function}
                        ]
                    }
                ]
            else:
                deltas = [{"content": word} for word in re.findall(r"\S+\s*|\s+", part)]
            written += len(part.name + part.arguments if isinstance(part, Call) else part)
            for delta in deltas:
                _send(reader, {"choices": [{"delta": delta}]})
                await asyncio.sleep(0)
        usage = {
            "prompt_tokens": len(body) // _BYTES_PER_TOKEN,
            "completion_tokens": min(written // _BYTES_PER_TOKEN + 1, request["max_tokens"]),
        }
        _send(reader, {"choices": [{"finish_reason": "stop"}], "usage": usage})


def _send(reader: Reader, chunk: dict[str, Any]) -> None:
    reader.feed(f"data: {json.dumps(chunk)}\n\n".encode())


def _parts(step: object) -> list[str | Call]:
    if isinstance(step, Mapping | BaseModel):
        return [json.dumps(step, default=to_jsonable_python)]
    parts: list[Any] = list(step) if isinstance(step, list | tuple) else [step]
    if not all(isinstance(part, str | Call) for part in parts):
        raise ConfigError(
            f"A step must be text, a call, a list of those, a dict or a pydantic model, not {step!r}."
        )
    return parts
