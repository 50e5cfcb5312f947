"""Stage 8, guard out: the guard for one of a run's replies, and the sources that its answer cites."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from rondel.common import jsontext
from rondel.common.secrets import Secrets
from rondel.core.calls.messages import Preamble
from rondel.core.history import History
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.guard.given import RunInputs
from rondel.guard.links import Links
from rondel.guard.outgoing import Guard, OutputRules, without_markers
from rondel.turn.guard_in import texts_of
from rondel.turn.session import answer_of

_EXCERPT_CHARS = 500


def rules_for(secrets: Secrets, instructions: str) -> OutputRules:
    return _rules_for(secrets.forms, instructions)


@functools.lru_cache(256)
def _rules_for(forms: tuple[str, ...], instructions: str) -> OutputRules:
    """Each run has a `Secrets` of its own, so the rules are found by what is in it."""
    secrets = Secrets()
    secrets.forms = forms
    return OutputRules(secrets, instructions)


class _Markers:
    """Listed only if a reply has one, because a long run has many."""

    def __init__(self, state: RunState) -> None:
        self._state = state

    @functools.cached_property
    def _all(self) -> set[str]:
        state = self._state
        return {*(state.packed.items if state.packed else ()), *state.marked_legs()}

    def __contains__(self, marker: object) -> bool:
        return marker in self._all


def guard_for(state: RunState, instructions: str, secrets: Secrets, earlier: History) -> Guard:
    turns = [*earlier.turns.values(), state]

    def typed() -> Iterator[str]:
        yield from (text for turn in turns for text in typed_in(turn))
        # The person has seen these, so they hide nothing. But a marked turn's may spell out a new link.
        yield from (answer_of(turn) for turn in earlier.turns.values() if not turn.untrusted)

    def read() -> Iterator[str]:
        yield from (
            instructions,
            earlier.summary.text if earlier.summary and not earlier.summary.sources else "",
        )
        yield from (text for turn in turns for text in _read_in(turn))

    return Guard(
        rules_for(secrets, instructions),
        markers=_Markers(state) if state.cites else None,
        flagged="injection" in state.flags or bool(state.untrusted),
        given=RunInputs(typed, read),
    )


def typed_in(turn: RunState) -> Iterator[str]:
    """The words and the files of whoever asked."""
    yield turn.said
    yield from (one.text or "" for one in turn.unsent)
    yield from (message["content"] for message in turn.given_history if message["role"] == "user")
    yield from texts_of(turn.files)


def _read_in(turn: RunState) -> Iterator[str]:
    yield from (message["content"] for message in turn.given_history if message["role"] != "user")
    yield from (turn.shown.personal, turn.shown.notes, turn.terms.instructions)
    if turn.packed:
        yield turn.packed.text
        # As they were before the pack changed their brackets.
        yield from (item["text"] for item in turn.packed.sources.values())
    # A page that was read again adds nothing, and may repeat what the model wrote.
    for leg in (one for one in turn.legs.values() if not one.rereads):
        if leg.edited is not None:
            yield jsontext.dumps(leg.edited)
        if leg.outcome == "ok" and not leg.child:
            yield leg.text
        elif leg.effect:  # The text of a leg that never started is Rondel's own, about what the model wrote.
            yield _without_echoes(leg)


def _without_echoes(leg: Leg) -> str:
    """An error or a sub-agent may repeat a link that the model wrote, which does not make it a given one."""
    return Links(RunInputs(lambda: [leg.call.arguments]).has_link).close(RunInputs(lambda: [leg.text]).text)


def saying_again(turn: RunState) -> Callable[[str], str]:
    """For what the model said beside an earlier turn's calls. The markers that were that turn's own go."""
    return _with_only_quoted(RunInputs(lambda: typed_in(turn), lambda: _read_in(turn))) if turn.cites else str


def given_answers(state: RunState, preamble: Preamble) -> Callable[[str], str]:
    """For answers in the history that came with the message. Nothing says what they cited, so quotes stay."""
    if not state.cites or preamble.schema is not None:
        return str
    return _with_only_quoted(RunInputs(lambda: [preamble.instructions, *typed_in(state)]))


def _with_only_quoted(given: RunInputs) -> Callable[[str], str]:
    """The inputs are searched once, however many texts follow."""
    return lambda text: without_markers(text, lambda marker: marker not in given.markers)


def citations(state: RunState, cited: list[str], instructions: str, secrets: Secrets) -> list[dict[str, Any]]:
    guard = Guard(rules_for(secrets, instructions))
    sources = [{"marker": marker, **_source(state, marker)} for marker in cited]
    # Guarded before it is cut, because the start of a credential would not be known for one.
    return [one | {"text": guard.text(one["text"][: 4 * _EXCERPT_CHARS])[:_EXCERPT_CHARS]} for one in sources]


def _source(state: RunState, marker: str) -> dict[str, Any]:
    if leg := state.marked_legs().get(marker):
        return {"kind": "tool", "id": leg.id, "source": leg.call.name, "text": leg.text}
    assert state.packed
    chosen, said = state.packed.items[marker], state.packed.sources[marker]
    return {"kind": chosen["kind"], "id": chosen["id"], "source": said["source"], "text": said["text"]}
