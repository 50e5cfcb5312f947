"""How a retry goes on from the journal of a run that ended without an answer."""

from rondel.common.errors import ConfigError
from rondel.core.ending import FREE
from rondel.core.files import File
from rondel.core.messages import parts_to_json
from rondel.ring import fork, results
from rondel.ring.crew import Crew
from rondel.store.journals.writer import Journal

_COPIED = {"copied": True}
_KEPT_OF_A_RESULT = ("changes", "effects", "caution")


async def take_over_passes(journal: Journal, crew: Crew) -> dict[str, File]:
    """Journals the earlier run's calls and results, free of charge. Gives the results' images.

    A leg that never started, or that is safe to start again, is left open and meets the gate afresh.
    """
    state = journal.state
    assert state.retry
    source = await fork.recording_of(journal, state.retry.source)
    if source is None or source.state.input is None:
        raise ConfigError(f"The run {state.retry.of} can no longer be tried again: its text has been erased.")
    finished = {entry.data["leg"]: entry for entry in source.of_type("leg.finished")}
    images: dict[str, File] = {}
    for then in (one for one in source.state.passes if one.legs):
        # Reasoning is signed for one model and one exact prefix, and either may have changed.
        reply = then.reply.bare()
        journal.add("model.requested", {"model": reply.model, "size": 0, **FREE, **_COPIED})
        replied = {"stop": "cut_off" if reply.stop == "cut_off" else "end", "legs": len(then.legs)}
        journal.add("model.replied", replied | FREE | _COPIED, {"parts": parts_to_json(reply.parts)})
        for old, leg in zip(then.legs, state.passes[-1].legs, strict=True):
            if then is source.state.passes[-1] and old.outcome in ("skipped", "interrupted"):
                continue
            if old.effect:
                journal.add(
                    "leg.started", {"leg": leg.id, "tool": old.call.name, "effect": old.effect} | _COPIED
                )
            said = finished[old.id].body or {}
            body = {"call": old.fingerprint} | {
                name: said[name] for name in _KEPT_OF_A_RESULT if name in said
            }
            if old.edited is not None:
                body["edited"] = old.edited
            result = fork.with_own_images(fork.as_recorded(finished[old.id], source))
            results.finish(journal, leg, result._replace(data={**result.data, **_COPIED}, body=body), crew)
            images |= result.images
    return images
