"""A replay from end to end: reading the record, and giving today's agents all but the outside world."""

import contextlib

from rondel.common.errors import ConfigError, Conflict, nearest
from rondel.core.history import Recording
from rondel.deployment.resources import open_toolboxes
from rondel.intake import submission
from rondel.models.endpoint import Endpoint
from rondel.replay.differences import Replay
from rondel.replay.world import Diverged, RecordedWorld, Today
from rondel.service.base import database_of, parts_of
from rondel.service.runtime import Service
from rondel.settings.agent import under
from rondel.settings.model import Model
from rondel.store.journals import recordings
from rondel.store.sqlite.connection import MEMORY
from rondel.tools.execute import Executor

_NO_MODEL = Model("openai-chat:recorded", base_url="http://recorded.invalid", price={"input": 0, "output": 0})


async def replay(runtime: Service, id: str, *, user: str | None = None, tenant: str | None = None) -> Replay:
    """Runs today's agent against an ended run's record. It calls no model or tool, and stores nothing."""
    return await replay_recording(runtime, await ended(runtime, id, user, tenant, "replayed"))


async def whole(runtime: Service, id: str, user: str | None, tenant: str | None, verb: str) -> Recording:
    recording = await database_of(runtime).read(recordings.read, submission.where(id, user, tenant))
    if gap := recording.gap():
        raise Conflict(
            f"The run {id} cannot be {verb}, because {gap} has been removed by erasure or retention."
        )
    return recording


async def ended(runtime: Service, id: str, user: str | None, tenant: str | None, verb: str) -> Recording:
    recording = await whole(runtime, id, user, tenant, verb)
    if not recording.state.ended:
        raise Conflict(f"The run {id} cannot be {verb} until it has ended. It is {recording.state.status}.")
    return recording


async def replay_recording(runtime: Service, recording: Recording) -> Replay:
    """The runtime gives the agents and the tenants' rules, and need not be open."""
    who, parts = recording.identity, parts_of(runtime)
    agents = parts.every_agent
    if who.agent not in agents:
        raise ConfigError(
            f"The run was made by the agent {who.agent!r}, which is not here. {nearest(who.agent, agents)}"
        )
    async with contextlib.AsyncExitStack() as stack:
        # A worker has the toolsets open already. Otherwise each is opened, only to say what it offers.
        toolboxes = parts.work.toolboxes or await open_toolboxes(
            stack, under(agents[who.agent], agents), MEMORY, None
        )
        stack.push_async_callback((executor := Executor()).close)
        today = Today(agents, toolboxes, parts.tenancy.find, parts.secrets, executor, Endpoint(_NO_MODEL, {}))
        world, difference = RecordedWorld(recording, today, who, recording.entries[0]), None
        try:
            await world.replay()
        except Diverged as diverged:
            difference = diverged.difference
    status = world.state.status if world.state.ended else None
    return Replay(
        run_id=who.id,
        requests=world.requests,
        status=status,
        output=world.state.output,
        difference=difference,
    )
