"""Sending a message to a run that is under way, and following a message that has joined one."""

from collections.abc import Sequence
from dataclasses import replace

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.core.calls import input_size
from rondel.core.entries import Identity
from rondel.core.files import File
from rondel.core.run import Run
from rondel.intake import attachments, submission
from rondel.live import follow
from rondel.service.base import Base
from rondel.service.runs import check_not_a_channels, get_for
from rondel.store.journals import runs
from rondel.store.journals.writing import steering
from rondel.trace.views import Role


class Steering(Base):
    async def steer(
        self,
        id: str,
        input: str,
        *,
        key: str | None = None,
        files: Sequence[File] = (),
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> Run:
        """Has the run's next request to its model hold this message. Returns once the message is stored.

        One that comes too late for that becomes the thread's next turn. If the run has ended already, that
        turn is what is returned.
        """
        where = submission.where(checks.text("A run's id", id), user, tenant)
        who = (await self._db.read(get_for, where, role)).identity
        check_not_a_channels(who, role)
        return await self._steer(who, input, key, files, role)

    async def _steer(
        self, who: Identity, input: str, key: str | None, files: Sequence[File], role: Role
    ) -> Run:
        where = runs.Where(who.id, who.tenant, who.user)
        agent = self._parts.viewer(who.agent, role).agent
        whole = attachments.whole_bytes_for(agent, self._parts.agents)
        labels, attached = await attachments.read(files, *who.person, whole) if files else ([], {})
        queued = submission.first_entry(input, None, files=labels)
        if agent and agent.is_workflow:
            raise steering.not_steerable(who.id)
        if agent and (why := input_size.excess(input, (), agent.max_input_chars)):
            raise ConfigError(why)
        queued.by_user, key = role == "user", submission.name("key", key)
        submitted = await self._write_and_wake(steering.steer, where, queued, key, attached)
        return replace(self._parts.view(submitted.state, role), joined=submitted.joined)


async def reply_to(service: Base, submitted: Run, role: Role) -> Run:
    """Waits for the run that answers a message, as `run` would.

    `submitted` is what `submit` or `steer` gave.
    """
    run = await service._db.read(runs.find, runs.Where(submitted.id))
    return service._parts.view(await follow.to_reply(service._db, service._feed, run, submitted.joined), role)


async def events_from(service: Base, submitted: Run) -> tuple[str, int]:
    """The `id` and the `after` to give to `events`, to follow the answer to a message as `stream` would."""
    if not submitted.joined:
        return submitted.id, 0
    run = await service._db.read(runs.find, runs.Where(submitted.id))
    run, after = await follow.to_place(service._db, service._feed, run, submitted.joined)
    return run.identity.id, after
