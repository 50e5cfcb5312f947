"""How a run ends, whoever ends it: nothing is left reserved, and no call is left without a result."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rondel.core.files import File
from rondel.core.journal import Entry
from rondel.core.run import Status
from rondel.core.state import Leg, Outcome, RunState

FREE = {"tokens": [0, 0], "usd": "0"}  # The charge for a call that costs nothing.


class Finished(NamedTuple):
    """How a leg ended. `data` and `body` are more for its entry."""

    outcome: Outcome
    text: str
    data: Mapping[str, Any] = {}
    body: Mapping[str, Any] = {}
    images: Mapping[str, File] = {}


class End(NamedTuple):
    status: Status
    reason: str | None = None
    output: Any = None
    error: str | None = None
    flags: tuple[str, ...] = ()
    source: Any = None  # The model's own JSON, where the output's type cannot be rebuilt from `output`.
    citations: list[dict[str, Any]] | None = None


def end_run(state: RunState, end: End) -> list[Entry]:
    """The entries that end the run, already applied to its state."""
    entries = abandon_call(state)
    for leg in state.open_legs:
        outcome, text, *_ = interruption(leg, "the run ended")
        entries.append(state.add("leg.finished", {"leg": leg.id, "outcome": outcome}, {"text": text}))
    data = {
        "status": end.status,
        "reason": end.reason,
        "flags": list(dict.fromkeys([*state.flags, *end.flags])),
        "usage": state.usage.to_json(),
        "seconds": round(state.seconds_used(time.time()), 3),
    }
    said = {
        "output": end.output,
        "source": end.source,
        "error": end.error,
        "citations": end.citations or None,
        "changes": _changes(state) or None,
    }
    body = {name: value for name, value in said.items() if value is not None}
    return [*entries, state.add("run.ended", data, body)]


def abandon_call(state: RunState) -> list[Entry]:
    """A model call that nobody is listening to may be billed all the same, so it costs its reservation."""
    entries, why = [], "The call was abandoned before it ended."
    for aside in list(state.open_asides.values()):
        which = {name: aside.data[name] for name in ("purpose", "key")}
        entries.append(state.add("aside.failed", which | reservation(aside), {"text": why}))
    if state.request is not None:
        entries.append(
            state.add("model.failed", {"fault": "abandoned", **reservation(state.request)}, {"message": why})
        )
    return entries


def reservation(request: Entry) -> dict[str, Any]:
    """The charge for a call that reported no usage."""
    return {"tokens": request.data["tokens"], "usd": request.data["usd"], "estimated": True}


def interruption(leg: Leg, cause: str) -> Finished:
    """What the model is told of a leg that gave no result."""
    if leg.effect is None:
        return Finished("skipped", f"Not run: {cause} first.")
    if leg.effect != "write":
        return Finished("interrupted", f"No result: {cause} before the tool answered.")
    return Finished(
        "unknown",
        f"Outcome unknown: {cause} before the tool answered. It may or may not have taken effect. "
        "Do not repeat it. Check, or tell the person.",
    )


def child_result(child: RunState) -> Finished:
    """What a sub-agent's ended run gives its parent: its answer, its cost, and what to be careful of."""
    data = {"child": child.identity.id, "usage": child.usage.to_json(), "flags": list(child.flags)}
    caution = child.caution.to_json()
    body: dict[str, Any] = {"caution": caution, "changes": _changes(child)}
    if effects := child.effects():
        body["effects"] = effects
    if child.status == "done":
        return Finished("ok", child.answer, data, body)
    # A sub-agent that is given the task again starts afresh, and would not know what this one has done.
    legs = (leg for one in child.passes for leg in one.legs)
    if made := [leg.fingerprint for leg in legs if leg.effect == "write" and leg.outcome == "ok"]:
        caution["calls_in_doubt"] = sorted({*child.caution.calls_in_doubt, *made})
    why = child.error or (
        f"It reached its cap on {child.reason}." if child.reason else f"It was {child.status}."
    )
    return Finished("error", f"The agent gave no answer. {why}{effects_in_words(child)}", data, body)


def effects_in_words(state: RunState) -> str:
    """A sentence to follow the news that the run gave no answer, or nothing if it changed nothing."""
    made = ", ".join(f"{one['tool']} ({one['outcome']})" for one in state.effects())
    return f" Before that it called: {made}." if made else ""


def answer_for_history(turn: RunState) -> str:
    """What later turns are told that an earlier one answered."""
    return turn.answer or f"[This turn ended without an answer: {turn.status}.{effects_in_words(turn)}]"


def _changes(state: RunState) -> list[list[str]]:
    return [[path, kind] for path, kind in state.changes.items()]
