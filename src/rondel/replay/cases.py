"""A run as a case for `rondel eval`: what was said, what its tools answered, and what to expect."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rondel.common.errors import Conflict, NotFound
from rondel.common.secrets import without_named_secrets
from rondel.core.entries import Entry, Json, LegFinished
from rondel.core.history import Recording
from rondel.core.legs import Leg
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.replay import case_files
from rondel.replay.replaying import ended, whole
from rondel.service.base import parts_of
from rondel.service.runtime import Service
from rondel.settings.agent import MEMORY_TOOLS
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.tools.results import in_part
from rondel.trace.views import Viewer

_EARLIER_TURNS = 10
_NAME_CHARS = 50
_ANY_STATUS = ["done", "waiting", "stopped", "refused", "failed"]


async def eval_case(
    runtime: Service, id: str, *, user: str | None = None, tenant: str | None = None, after: str = ""
) -> str:
    """An ended run as the YAML of an eval file. Given such a file's text, it adds the case `after` those."""
    recording = await ended(runtime, id, user, tenant, "made a case")
    who, state = recording.identity, recording.state
    if state.parent:
        raise Conflict(f"{id} is a sub-agent's run. Make a case of the run it worked for, {state.parent}.")
    if not (state.input or "").strip():
        raise Conflict(f"{id} was sent only files, and a case can give an agent only text.")
    run, sources = await runtime.get(id), await _copied_from(runtime, recording)
    settings = {"agent": who.agent} | ({} if who.tenant == DEFAULT_TENANT else {"tenant": who.tenant})
    viewer = parts_of(runtime).viewer(who.agent)
    return await asyncio.to_thread(
        lambda: case_files.with_case(after, settings, _case(run, recording, sources, viewer))
    )


async def _copied_from(runtime: Service, recording: Recording) -> list[Recording]:
    """The runs that made the calls which a retry or a fork has only taken over."""
    state = recording.state
    if source := (state.retry.source if state.retry else state.fork and state.fork.of):
        with contextlib.suppress(NotFound, Conflict):
            earlier = await whole(runtime, source, None, None, "read")
            return [earlier, *await _copied_from(runtime, earlier)]
    return []


def _case(run: Run, recording: Recording, sources: Sequence[Recording], viewer: Viewer) -> Json:
    state, earlier = recording.state, _earlier_turns(recording)
    legs = [
        leg for one in (recording, *sources) for part in one.tree() for leg in _made(part.state, part.entries)
    ]
    last = _turn(state, legs) | {"expect": _expected(run, legs)}
    start = " ".join((state.input or "")[: 10 * _NAME_CHARS].split())
    case = {
        "name": f"{viewer.guarded(start)[:_NAME_CHARS].rstrip()} ({run.id})",
        "notes": " ".join(_notes(run, state, len(earlier) > _EARLIER_TURNS)),
        "user": run.user,
        "memory": _memories(state),
        **({"turns": [*earlier[-_EARLIER_TURNS:], last]} if earlier else last),
    }
    return viewer.guarded({key: value for key, value in case.items() if value})


def _earlier_turns(recording: Recording) -> list[Json]:
    """As far as the run was shown them. They only lead up to the last, so any ending will do."""
    turns = [
        _turn(turn, list(_made(turn, recording.turn_entries[at])))
        for at, turn in sorted(recording.history().shown_to(recording.state).items())
    ]
    turns += [{"input": one["content"]} for one in recording.state.given_history if one["role"] == "user"]
    return [turn | {"expect": {"status": _ANY_STATUS}} for turn in turns if turn["input"].strip()]


def _turn(state: RunState, legs: Sequence[Leg]) -> Json:
    decided = {leg.decision.status for leg in (*legs, *state.legs.values()) if leg.decision}
    turn = {
        "context": without_named_secrets(state.context),
        "untrusted": (state.trigger or "").startswith("webhook:") and bool(state.input_sources),
        "approvals": "approve" if "approved" in decided else "deny" if decided else None,
        "stand_ins": _stand_ins(legs),
    }
    return {"input": state.input or ""} | {key: value for key, value in turn.items() if value}


def _made(state: RunState, entries: Sequence[Entry]) -> Iterator[Leg]:
    """The calls that reached a tool for which an eval can stand in."""
    own = (*MEMORY_TOOLS, state.shown.loaded.reader, state.shown.loaded.finder)
    for entry in entries:
        if isinstance(entry, LegFinished) and not entry.copied and (leg := state.legs.get(entry.leg)):
            is_a_tools = leg.step.kind == "tool" if leg.step else leg.call.name not in own
            if leg.effect and is_a_tools and not (leg.child or leg.hands_to):
                yield leg


def _stand_ins(legs: Sequence[Leg]) -> dict[str, list[Json]]:
    """A model seldom words its arguments the same way twice, so a tool's last rule takes any."""
    found = {}
    for tool, calls in itertools.groupby(sorted(legs, key=_tool_of), _tool_of):
        *others, last = {leg.fingerprint: leg for leg in calls}.values()
        found[tool] = [*({"when": leg.arguments} | _answer(leg) for leg in others), _answer(last)]
    return found


def _tool_of(leg: Leg) -> str:
    return leg.call.name


def _answer(leg: Leg) -> Json:
    if leg.outcome != "ok":
        return {"error": leg.text.strip() or "It failed."}
    # A workflow's code gets a step's value, where a model gets text.
    return {"returns": case_files.parsed(leg.text) if leg.step else in_part(leg.text, leg.shown)}


def _expected(run: Run, legs: Sequence[Leg]) -> Json:
    """Only a person knows the right answer. Until one writes it in, the case fails on the disliked one."""
    if run.feedback and run.feedback[-1].rating == "down":  # Where the two differ, staff's rating decides.
        output = run.to_json()["output"]
        return {"status": "done"} | ({"not_equals": output} if str(output or "").strip() else {})
    worked = list(dict.fromkeys(leg.call.name for leg in legs if leg.outcome == "ok"))
    return {"status": "refused" if run.status == "refused" else "done"} | (
        {"tools": worked} if worked else {}
    )


def _memories(state: RunState) -> list[str]:
    packed = state.packed
    items: dict[str, Any] = packed.items if packed else {}
    return [packed.sources[at]["text"] for at in items if packed and items[at]["kind"] == "memory"]


def _notes(run: Run, state: RunState, is_shortened: bool) -> Iterator[str]:
    for rated in run.feedback:
        yield rated.in_words() + (f": {rated.comment}" if rated.comment else ".")
    if run.status != "done":
        yield run.explain()
    left_out = {
        "the attached files": state.files,
        "what was said in mid-run": state.mid_run,
        "the oldest turns of the thread": is_shortened or state.shown.summary,
    }
    if lacking := [what for what, there in left_out.items() if there]:
        yield f"The case lacks {', and '.join(lacking)}."
