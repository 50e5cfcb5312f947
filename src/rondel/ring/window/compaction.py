"""Makes the entry that takes a cut's turns and passes out of the window."""

from collections.abc import Iterable
from dataclasses import replace

from rondel.breaker.small_model import SmallModel
from rondel.core.entries import ContextCompacted
from rondel.core.history import Recording
from rondel.core.shown import Input
from rondel.core.state import RunState
from rondel.ring.context import Block, Context
from rondel.ring.window import transcript
from rondel.ring.window.cuts import Cut, room_in
from rondel.ring.window.ledger import Ledger
from rondel.ring.window.summary import Summarised, summarise

SUMMARY_SECONDS = 120
_READ_AT_ONCE = 0.95  # Of the summariser's room.
# A summariser that keeps failing may cost time and money each time, so it is asked less often.
_MOST_FAILURES, _ASKED_AGAIN_EVERY = 2, 4


async def compact(state: RunState, context: Context, cut: Cut, ask: SmallModel) -> ContextCompacted:
    """Earlier turns have a summary of their own, because a forget may void it."""
    before = state.shown.compacted
    entry = replace(before, flags=(), untrusted=(), copied=False, steering=None, error=None, failures=0)
    for block in cut.blocks:
        setattr(entry, block.kind, block.reach)
    problems: list[str | None] = []
    if earlier := [block for block in cut.blocks if block.kind != "passes"]:
        entry.earlier, problem = await _summary(state, context, cut, ask, earlier, before.earlier)
        turns, ledger = context.history.shown_to(state), Ledger()
        for turn in (turn for at, turn in turns.items() if at < entry.first_turn):
            ledger.take([Input(turn.input, turn.files), *turn.passes])
        entry.earlier_calls = ledger.calls(cut.calls_bytes // 2, with_reads=False)
        problems.append(problem)
    if own := [block for block in cut.blocks if block.kind == "passes"]:
        entry.summary, problem = await _summary(state, context, cut, ask, own, before.summary)
        ledger, shown = context.ledger, state.shown
        ledger.take(shown.items[len(state.given_history) + 1 + ledger.taken : shown.item_after(entry.passes)])
        entry.calls, (entry.said, has_all) = ledger.calls(cut.calls_bytes), ledger.said(cut.said_bytes)
        entry.skills = ledger.skills(cut.skills_bytes)
        entry.partial |= problem is not None
        entry.flags = ["context_dropped"] * (not has_all)
        problems.append(problem)
    if error := next(filter(None, problems), None):
        entry.error, entry.failures, entry.flags = error, before.failures + 1, ["context_dropped"]
    return entry


async def _summary(
    state: RunState, context: Context, cut: Cut, ask: SmallModel, blocks: Iterable[Block], earlier: str
) -> Summarised:
    failures = state.shown.compacted.failures
    if failures >= _MOST_FAILURES and failures % _ASKED_AGAIN_EVERY:
        return Summarised(earlier, "The last summaries failed, so none was asked for.")
    messages = context.messages_of(blocks)
    rooms = [tokens * cut.bytes_per_token for one in ask.endpoints if (tokens := room_in(one))]
    room = int(min([cut.room / 2 if cut.was_refused else cut.room, *rooms]) * _READ_AT_ONCE)
    text, problem = await summarise(
        ask,
        state.input or "",
        earlier,
        list(transcript.for_a_summary(messages, has_memory=state.cites)),
        most=cut.summary_bytes,
        at_once=room,
    )
    return Summarised(ask.secrets.redact(text), problem)


def for_retry(state: RunState, source: Recording) -> ContextCompacted | None:
    """The earlier run's last compaction. A retry has other turns in view, and only the passes with calls."""
    gone = source.state.shown.compacted
    passes = sum(bool(one.legs) for one in source.state.passes[: gone.passes])
    if not (passes := min(passes, len(state.passes) - bool(state.open_legs))):
        return None
    entry = ContextCompacted(summary=gone.summary, calls=gone.calls, skills=gone.skills, said=gone.said)
    # The passes do not tell which messages `said` holds: one may have come just after the compaction.
    entry.steering = len(source.state.shown.steering_gone)
    marks = [one for one in source.state.untrusted if one not in state.untrusted]
    flags = ["context_dropped"] * gone.partial
    return replace(entry, passes=passes, partial=gone.partial, untrusted=marks, flags=flags, copied=True)
