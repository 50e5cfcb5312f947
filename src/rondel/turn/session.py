"""Stage 2, session: what a turn is told of the thread's other turns, and when they are to be summarised."""

from collections.abc import Collection, Container, Iterable, Mapping

from rondel.common import jsontext
from rondel.core.ending import effects_in_words
from rondel.core.entries import ApprovalRequested, Json
from rondel.core.history import History
from rondel.core.state import RunState, taken_back
from rondel.core.withheld import as_shown
from rondel.guard.outgoing import without_markers

LEAST_KEPT = 2
MOST_CHARS = 100_000
_MOST_TURNS = 30
_CALLS_OF_A_RUN = 5
_AWAITED = {"question": "the person's answer", "sign_in": "the person's sign-in"}


def exchanges(history: History, state: RunState) -> list[tuple[str, str]]:
    """What the person said, and what they were answered."""
    turns = as_shown(history.turns, state.shown.withheld).values()
    return exchanges_in(turns, taken_back([*turns, state])) + _in_pairs(state.given_history)


def exchanges_in(turns: Iterable[RunState], undone: Container[str]) -> list[tuple[str, str]]:
    pairs = []
    for turn in turns:
        pairs += _in_pairs(turn.kept_history)
        if turn.input is not None and turn.identity.id not in undone:
            pairs.append(exchange_of(turn))
    return pairs


def _in_pairs(messages: Iterable[Mapping[str, str]]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for message in messages:
        if message["role"] == "user" or not pairs:
            pairs.append((message["content"], ""))
        else:
            pairs[-1] = pairs[-1][0], "\n\n".join(filter(None, [pairs[-1][1], message["content"]]))
    return pairs


def exchange_of(turn: RunState) -> tuple[str, str]:
    said = "\n\n".join(filter(None, [turn.prompt, *map(_in_mid_run, turn.mid_run)]))
    return said, answer_of(turn) or (without_answer(turn) if turn.effects() else "")


def _in_mid_run(said: Json) -> str:
    return f"[Asked: {said['question']}]\n{said['text']}" if "question" in said else str(said["text"])


def without_answer(turn: RunState) -> str:
    return f"[This turn ended without an answer: {turn.status}.{effects_in_words(turn)}]"


def answer_of(turn: RunState) -> str:
    """For another run, in which this one's citations would mean something else. Typed output stays whole."""
    cited = {citation["marker"] for citation in turn.citations}
    if not cited or not isinstance(turn.output, str):
        return turn.answer
    return without_markers(turn.answer, cited.__contains__)


def pending(waiting: Collection[RunState]) -> list[str]:
    """The thread's calls that still wait for a person. Their turns are not in the history yet."""
    return [
        _pending_call(one, asked) + effects_in_words(one)
        for one in waiting
        for asked in list(one.waits.values())[:_CALLS_OF_A_RUN]
    ] + [
        # A question is a stranger's text, so only its tool is named.
        f"{pause.tool}, which waits for {_AWAITED.get(pause.kind, 'its result')}." + effects_in_words(one)
        for one in waiting
        for pause in list(one.pauses.values())[:_CALLS_OF_A_RUN]
    ]


def _pending_call(waiting: RunState, asked: ApprovalRequested) -> str:
    if "injection" in waiting.flags:  # Its words must not reach a turn that is not flagged.
        return asked.tool
    arguments = jsontext.dumps(asked.arguments)
    return f"{asked.tool} {arguments[:200]}, for the message: {(waiting.input or '')[:150]}"


def fullness(turns: Collection[RunState], window: int | None) -> float:
    """At 1 the thread is to be folded. A window's worth of characters is about a third of its tokens."""
    chars = sum(map(_size, turns))
    return max(len(turns) / _MOST_TURNS, chars / min(MOST_CHARS, window or MOST_CHARS))


def summary_is_due(turns: Collection[RunState], window: int | None) -> bool:
    return len(turns) > LEAST_KEPT and fullness(turns, window) >= 1


def _size(turn: RunState) -> int:
    results = sum(len(leg.call.arguments) + (leg.shown or len(leg.text)) for leg in turn.legs.values())
    came_with = [
        *(file.get("text", "") for file in turn.files),
        *(one["content"] for one in turn.kept_history),
    ]
    return len(turn.said) + len(turn.answer) + results + sum(map(len, came_with))
