"""How a fork or a retry takes over the passes of another run, free of charge."""

from dataclasses import replace

from rondel.common.ids import new_id
from rondel.core import entries as e
from rondel.core.ending import FREE, Finished, finished
from rondel.core.entries import Entry
from rondel.core.files import File
from rondel.core.history import Recording
from rondel.core.journal import Journal
from rondel.core.legs import Leg, Pass
from rondel.core.state import RunState
from rondel.ring.legs import results
from rondel.ring.policy import Policy
from rondel.ring.window import compaction


def pack_for_fork(journal: Journal, original: Recording) -> None:
    """It comes before the passes, because it names the model that their results are cut for."""
    if packed := next((one for one in by_agent(original)[0] if isinstance(one, e.TurnPacked)), None):
        journal.add(replace(packed, copied=True))


def by_agent(recording: Recording) -> list[list[Entry]]:
    """Its entries, split before each hand-off."""
    parts: list[list[Entry]] = [[]]
    for entry in recording.entries:
        parts += [[]] * isinstance(entry, e.RunHandedOff)
        parts[-1].append(entry)
    return parts


def for_fork(journal: Journal, original: Recording, policy: Policy, window: int | None) -> dict[str, File]:
    """Journals the passes before the fork's own. Gives their results' images."""
    state, then, images = journal.state, original.state, dict[str, File]()
    assert state.fork
    other_texts = state.fork_changes.get("results", {})
    for entry in before(original, state.fork.at):
        match entry:
            case e.ContextShed() | e.AnswerRejected():
                journal.add(replace(entry, copied=True))
            case e.RunSteered():
                _copy_steering(journal, entry)
            # A summary of a result that the fork has replaced would tell of the old one.
            case e.ContextCompacted() if not any(
                leg.id in other_texts for one in state.passes[: entry.passes] for leg in one.legs
            ):
                journal.add(replace(entry, copied=True))
            case e.ModelReplied():
                _copy_reply(journal, then.passes[len(state.passes)])
            case e.LegStarted() if state.legs[entry.leg].effect is None:
                journal.add(replace(entry, child=None, wait=None, handle=None, copied=True))
            case e.LegFinished():
                result = with_own_images(as_recorded(entry, original))
                if entry.leg in other_texts:
                    result = finished(state.legs[entry.leg], "ok", other_texts[entry.leg])
                    result.entry.replaced, result.entry.untrusted = True, entry.untrusted
                results.finish(journal, _copy_of(result, then.legs[entry.leg]), policy, window)
                images |= result.images
    return images


def for_retry(journal: Journal, source: Recording, policy: Policy, window: int | None) -> dict[str, File]:
    """Journals the earlier run's calls and results. Gives the results' images.

    A leg that never started, or that is safe to start again, is left open and meets the gate afresh. But
    where the thread has gone on since, a later turn may have done its work, so the model must ask anew.
    """
    state, images = journal.state, dict[str, File]()
    assert state.retry
    is_latest_turn = state.shown.turns.stop - 1 in state.retry.turns
    recorded = {entry.leg: entry for entry in source.of_kind(e.LegFinished)}
    steering = _steering_for_retry(state, source)
    for number, then in ((at, one) for at, one in enumerate(source.state.passes) if one.legs):
        while steering and steering[0][0] <= number:
            _copy_steering(journal, steering.pop(0)[1])
        _copy_reply(
            journal,
            replace(
                then, reply=replace(then.reply, stop="cut_off" if then.reply.stop == "cut_off" else "end")
            ),
        )
        reopens = is_latest_turn and then is source.state.passes[-1]
        reopens &= not any(leg.hands_to for leg in then.legs)  # The agent that asked for them has handed off.
        for old, leg in zip(then.legs, state.passes[-1].legs, strict=True):
            if reopens and old.outcome in ("skipped", "interrupted"):
                continue
            if old.effect:
                journal.add(
                    e.LegStarted(
                        leg=leg.id, tool=old.call.name, effect=old.effect, hands_to=old.hands_to, copied=True
                    )
                )
            was, result = recorded[old.id], with_own_images(as_recorded(recorded[old.id], source))
            entry = replace(
                result.entry,
                leg=leg.id,
                changes=was.changes,
                effects=was.effects,
                risky_calls=was.risky_calls,
            )
            results.finish(journal, _copy_of(result._replace(entry=entry), old), policy, window)
            images |= result.images
    for _, last in steering:
        _copy_steering(journal, last)
    if compacted := compaction.for_retry(state, source):
        journal.add(compacted)
    return images


def _steering_for_retry(state: RunState, source: Recording) -> list[tuple[int, e.RunSteered]]:
    """Each with the number of passes before it. Any other has become a turn of its own."""
    if state.steering or not source.state.joins_history:
        return []
    after = {one.message: one.after for one in source.state.steering}
    return [(after[one.message], one) for one in source.of_kind(e.RunSteered) if one.message in after]


def _copy_steering(journal: Journal, entry: e.RunSteered) -> None:
    """Its files are among those that the copy's first message came with."""
    journal.add(replace(entry, files=(), attachments=(), copied=True))


def _copy_reply(journal: Journal, then: Pass) -> None:
    # Reasoning is signed for one model and one exact prefix, and either may have changed.
    reply = then.reply.bare()
    journal.add(
        e.ModelRequested(model=reply.model, size=0, tokens=FREE["tokens"], usd=FREE["usd"], copied=True)
    )
    journal.add(e.ModelReplied(stop=reply.stop, legs=len(then.legs), parts=reply.parts, copied=True, **FREE))


def _copy_of(result: Finished, leg: Leg) -> Finished:
    return result._replace(entry=replace(result.entry, copied=True, call=leg.fingerprint, edited=leg.edited))


def last_pass_to_fork_at(state: RunState) -> int:
    """0 for a run that cannot be forked. One that broke off between two passes can be taken up there."""
    if state.is_workflow or state.parent or not state.started:
        return 0
    passes = state.passes
    broke_off = not passes or state.failures or (passes[-1].legs and not (state.open_legs or passes[-1].last))
    return len(passes) + bool(broke_off)


def before(original: Recording, at: int) -> list[Entry]:
    """The entries up to the request for pass `at`."""
    replies = 0
    for place, entry in enumerate(original.entries):
        if isinstance(entry, e.ModelRequested | e.RunEnded) and replies == at - 1:
            return original.entries[:place]
        replies += isinstance(entry, e.ModelReplied)
    return original.entries


def as_recorded(was: e.LegFinished, recording: Recording) -> Finished:
    """A leg's result, without what it cost, what it changed and how much of it was shown."""
    entry = e.LegFinished(
        leg=was.leg,
        outcome=was.outcome,
        text=was.text,
        value=was.value,
        flags=was.flags,
        untrusted=was.untrusted,
        images=was.images,
        outputs=was.outputs,
        about_outputs=was.about_outputs,
        replaced=was.replaced,
        refused=was.refused,
        answered=was.answered,
        answers=was.answers,
        rereads=was.rereads,
        found=was.found,
    )
    images = {id: recording.images[id] for id in was.images if id in recording.images}
    return Finished(entry, images, recording.outputs)


def with_own_images(result: Finished) -> Finished:
    """A file belongs to one run."""
    images = {new_id("file"): image for image in result.images.values()}
    kept = {new_id("file"): one for one in result.entry.outputs if one["id"] in result.outputs}
    entry = replace(result.entry, images=list(images), outputs=[one | {"id": id} for id, one in kept.items()])
    return Finished(entry, images, {id: result.outputs[one["id"]] for id, one in kept.items()})
