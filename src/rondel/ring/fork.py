"""What a fork does otherwise. It is read from the fork's first entry, so every worker does the same."""

import copy
from collections import defaultdict
from typing import Any

from rondel.common.errors import ConfigError, NotFound
from rondel.common.ids import new_id
from rondel.common.secrets import Secrets
from rondel.core.ending import FREE, Finished
from rondel.core.files import File
from rondel.core.journal import Entry
from rondel.core.messages import parts_to_json
from rondel.core.state import RunState
from rondel.ring import results
from rondel.ring.crew import Crew
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import fixed
from rondel.store.journals import recordings
from rondel.store.journals.recordings import Recording
from rondel.store.journals.runs import Where
from rondel.store.journals.writer import Journal
from rondel.tools.toolbox import Toolbox
from rondel.turn import session
from rondel.turn.session import History

_COPIED = {"copied": True}


async def crew_for(journal: Journal, crew: Crew) -> Crew:
    """With the fork's changes, and the results that it may reuse. Raises ConfigError."""
    fork = journal.state.fork
    assert fork
    if original := await recording_of(journal, fork.of):
        crew = crew._replace(recorded=_reusable(original))
    if fork.model:
        if crew.spares is None:
            raise ConfigError(f"This worker cannot reach the fork's model, {fork.model}.")
        endpoint = await crew.spares.open(fork.model, crew.tenant)
        crew = crew._replace(
            lineup=crew.lineup._replace(main=[endpoint], by_segment={}),
            secrets=Secrets([*crew.secrets.forms, *endpoint.secrets]),
        )
    return await with_instructions(crew, fork.instructions)


async def with_instructions(crew: Crew, instructions: str | None) -> Crew:
    if instructions is None:
        return crew
    agent = copy.copy(crew.agent)
    agent.instructions = instructions
    offered = [tool for tool in (await crew.toolbox.kit()).tools.values() if tool.name not in agent.tools]
    return crew._replace(agent=agent, toolbox=Toolbox(agent, [fixed(offered)]))


async def original_of(journal: Journal) -> tuple[Recording, History]:
    """For the first claim: the original, and its history with the fork's own attachments."""
    state = journal.state
    assert state.fork
    original = await recording_of(journal, state.fork.of)
    if gap := original.gap() if original else "all of it":
        raise ConfigError(f"The run {state.fork.of} can no longer be forked, because {gap} has been erased.")
    assert original
    own = await session.load(journal.db, journal.claim.run, state, range(0))
    return original, History(original.earlier, original.summary, original.images | own.images)


async def session_of(journal: Journal) -> History:
    own = await journal.db.read(recordings.read, Where(journal.state.identity.id))
    return History(own.earlier, own.summary, own.images)


def copy_passes(original: Recording, journal: Journal, crew: Crew) -> dict[str, File]:
    """Journals the pack and the passes before the fork's own, free of charge. Gives their images."""
    state, then = journal.state, original.state
    assert state.fork
    images: dict[str, File] = {}
    for entry in before(original, state.fork.at):
        data = entry.data
        match entry.type:
            case "turn.packed":
                journal.add(entry.type, data | _COPIED, entry.body)
                crew = crew._replace(tier=data["tier"])
            case "context.shed" | "answer.rejected":
                journal.add(entry.type, data | _COPIED, entry.body)
            case "model.replied":
                # Reasoning is signed for one model and one exact prefix, and a fork changes either.
                reply = then.passes[len(state.passes)].reply.bare()
                journal.add("model.requested", {"model": reply.model, "size": 0, **FREE, **_COPIED})
                replied = {"stop": reply.stop, "legs": data["legs"], **FREE, **_COPIED}
                journal.add(entry.type, replied, {"parts": parts_to_json(reply.parts)})
            case "leg.started" if state.leg(data["leg"]).effect is None:
                started = {name: data[name] for name in ("leg", "tool", "effect")}
                journal.add(entry.type, started | _COPIED, entry.body)
            case "leg.finished":
                leg, result = then.leg(data["leg"]), with_own_images(as_recorded(entry, original))
                if leg.id in state.fork.results:
                    result = Finished("ok", state.fork.results[leg.id], {"edited": True})
                body = {"call": leg.fingerprint} | ({} if leg.edited is None else {"edited": leg.edited})
                result = result._replace(data={**result.data, **_COPIED}, body=body)
                results.finish(journal, state.leg(leg.id), result, crew)
                images |= result.images
    return images


def before(original: Recording, at: int) -> list[Entry]:
    """The entries up to the request for pass `at`."""
    replies = 0
    for place, entry in enumerate(original.entries):
        if entry.type in ("model.requested", "run.ended") and replies == at - 1:
            return original.entries[:place]
        replies += entry.type == "model.replied"
    return original.entries


def in_place_of(tool: Tool[..., Any], fingerprint: str, state: RunState, crew: Crew) -> Finished | None:
    """The result of a leg that a fork must not run. Any other that is not `read` meets the gate."""
    if tool.effect == "read":
        return None
    if recorded := crew.recorded.get((crew.agent.name, fingerprint)):
        # A call that was made several times has its results in their order, and then the last again.
        made = sum(
            bool(leg.outcome) and leg.fingerprint == fingerprint for one in state.passes for leg in one.legs
        )
        result = with_own_images(recorded[min(made, len(recorded) - 1)])
        return result._replace(data={**result.data, "reused": True}, body={"call": fingerprint})
    if tool.name == "forget" and crew.agent.memory and tool.name not in crew.agent.tools:
        return Finished("denied", "Not run. This run is a trial, and may not change the memory.")
    return None


def as_recorded(finished: Entry, recording: Recording) -> Finished:
    """A leg's result, without what it cost, what it changed and how much of it was shown."""
    data = {name: finished.data[name] for name in ("flags", "images") if finished.data.get(name)}
    images = {id: recording.images[id] for id in data.get("images", ()) if id in recording.images}
    return Finished(finished.data["outcome"], (finished.body or {}).get("text", ""), data, {}, images)


def with_own_images(result: Finished) -> Finished:
    """A file belongs to one run."""
    images = {new_id("file"): image for image in result.images.values()}
    return (
        result._replace(data={**result.data, "images": list(images)}, images=images)
        if result.data.get("images")
        else result
    )


def _reusable(original: Recording) -> dict[tuple[str, str], list[Finished]]:
    found = defaultdict(list)
    for run in original.tree():
        for entry in run.of_type("leg.finished"):
            leg = run.state.leg(entry.data["leg"])
            if entry.body and (leg.effect or "reused" in entry.data):
                found[run.identity.agent, leg.fingerprint].append(as_recorded(entry, run))
    return found


async def recording_of(journal: Journal, id: str) -> Recording | None:
    try:
        return await journal.db.read(recordings.read, Where(id))
    except NotFound:
        return None
