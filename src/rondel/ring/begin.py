"""A claim's first moves: pin what the run will see, or read it back, and make the turn's pack."""

from typing import Any

from rondel.core.ending import End, abandon_call
from rondel.core.messages import Preamble
from rondel.core.state import RunState, replaced_turns
from rondel.learning import fold
from rondel.ring import fork, retry
from rondel.ring.context import Context
from rondel.ring.crew import Crew
from rondel.store.journals import journal as stored
from rondel.store.journals.writer import Journal
from rondel.turn import guard_in, session, stages
from rondel.turn.session import History

_MOST_DONE_BEFORE = 20


async def begin(journal: Journal, crew: Crew) -> Context | End:
    state, agent, run = journal.state, crew.agent, journal.claim.run
    pin = (await crew.kit()).pin
    forked = bool(state.fork and not state.parent)  # It has its original's history and pack.
    if state.pin is not None:
        journal.add("run.resumed", {})
        journal.keep(abandon_call(state))
        if state.pin != pin.hash:
            pin = await journal.db.read(stored.read_preamble, run, state.pin)
        earlier = await (
            fork.session_of(journal) if forked else session.load(journal.db, run, state, state.turns)
        )
    elif refusal := guard_in.refusal(state, agent):
        return refusal
    elif forked:
        original, earlier = await fork.original_of(journal)
        await start(journal, crew, pin, earlier, original.turns)
        earlier.images.update(fork.copy_passes(original, journal, crew))
    else:
        earlier = await session.load(journal.db, run, state, journal.claim.turns)
        await start(journal, crew, pin, earlier, journal.claim.turns)
    if not forked and stages.has_stages(journal, agent, crew.sources):
        ask = crew.asker(journal, run, stages.REWRITE_SECONDS)
        await stages.Stages(journal, agent, crew.sources, ask).run(earlier)
    if state.retry and not state.passes:
        earlier.images.update(await retry.take_over_passes(journal, crew))
    return Context(pin, state, earlier)


async def start(journal: Journal, crew: Crew, pin: Preamble, earlier: History, turns: range) -> None:
    state = journal.state
    journal.keep_preamble(pin)
    pinned = _pinned(state, crew, pin, earlier, turns, await guard_in.flags(state))
    journal.add("run.started", pinned, _from_earlier_turns(earlier))
    # A message or a document that held orders is still in view.
    if "injection" not in state.flags and any(turn.input_flagged for turn in earlier.turns.values()):
        journal.add("guard.flagged", {"flags": ["injection"]})


def _from_earlier_turns(earlier: History) -> dict[str, Any] | None:
    """What the gate must know, so that asking "did it work?" does not send the money twice."""
    legs = (leg for turn in earlier.turns.values() for one in turn.passes for leg in one.legs)
    retried = replaced_turns(earlier.turns.values())
    unanswered = [turn for at, turn in earlier.turns.items() if turn.status != "done" and at not in retried]
    known = {
        "calls_in_doubt": [leg.fingerprint for leg in legs if leg.outcome == "unknown"],
        "done_before": [effect for turn in unanswered for effect in turn.effects()][-_MOST_DONE_BEFORE:],
    }
    return {name: value for name, value in known.items() if value} or None


def _has_lost_turns(earlier: History, turns: range) -> bool:
    """Whether the thread has turns that are neither shown nor in its summary."""
    return turns.start > (earlier.summary.covers if earlier.summary else 0)


def _pinned(
    state: RunState, crew: Crew, pin: Preamble, earlier: History, turns: range, flags: list[str]
) -> dict[str, Any]:
    """So that a deploy cannot change a run under its model, and whoever ends it knows what must follow."""
    agent = crew.agent
    # A tick, a webhook's payload and a parent's task are no person's own words.
    from_a_person = not state.parent and state.trigger in (None, "inbox")
    follows = {
        "write_back": agent.memory and state.identity.user and from_a_person and "injection" not in flags,
        "summary": fold.is_due(earlier.turns.values(), crew.window),
        "trace": crew.otel and not state.parent,
        "announce": agent.deliver and not state.parent,
    }
    if state.fork:  # Nothing is learned from it, and nobody is sent it.
        follows = {"trace": follows["trace"]}
    unusual = {
        "flags": flags + ["context_dropped"] * _has_lost_turns(earlier, turns),
        "blank": len(turns) - sum(turn.input is not None for turn in earlier.turns.values()),
        "summary": earlier.summary and list(earlier.summary.place),
        "cites": bool(agent.memory or crew.sources.knowledge or crew.tenant.require_citations),
        "follows": [kind for kind, wanted in follows.items() if wanted],
    }
    return {
        "pin": pin.hash,
        "turns": [turns.start, turns.stop],
        "budget": (state.budget if state.parent else agent.budget).to_json(),
        "output_retries": agent.output_retries,
        **{name: value for name, value in unusual.items() if value},
    }
