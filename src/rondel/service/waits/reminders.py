"""Setting, listing and cancelling reminders."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.common.ids import digest, new_id
from rondel.common.times import zones
from rondel.core.run import Run
from rondel.core.waits.reminder import Reminder
from rondel.intake import submission
from rondel.reminders import firing, rows
from rondel.reminders.calendar import Calendar
from rondel.service.base import Base
from rondel.settings.agent import AgentSettings
from rondel.store.journals.writing import submitting
from rondel.trace.views import Role

Which = rows.Which

_check_moment = checks.checker(checks.Moment)


class Reminders(Base):
    _calendar: Calendar

    async def schedule(
        self,
        agent: AgentSettings | str,
        input: str,
        *,
        at: datetime | str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        check: bool = False,
        user: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Reminder:
        """Gives the agent this message `at` a time, or at each tick of `cron`. The thread is free meanwhile.

        Times are on the person's clock, unless they have a zone or `timezone` names one. A `check` that finds
        nothing may stay silent. The same `key` gives the same reminder.
        """
        db = self._db
        who = submission.identity(self._parts.name_of(agent), user=user, tenant=tenant, thread=thread)
        if (at is None) == (cron is None):
            raise ConfigError('A reminder needs either `at` or cron="0 9 * * *", and not both.')
        most = min(limits.REMINDER_CHARS, self._parts.agents[who.agent].max_input_chars)
        if len(checks.text("The reminder", input)) > most:
            raise ConfigError(f"The reminder is longer than {most:,} characters.")
        plan = rows.Plan(
            input,
            {"context": submission.first_entry(input, context).context},
            None if at is None else _check_moment("at", at),
            None if cron is None else checks.text("cron", cron),
            None if timezone is None else zones.checked("timezone", timezone).key,
            checks.flag("check", check),
        )
        key = submission.name("key", key)
        id = f"rem_{digest(who.tenant, who.agent, who.user, key)}" if key else new_id("rem")
        stamp = await self._parts.work.ownership.stamp(
            db, who.tenant, await self._parts.tenancy.find(who.tenant)
        )
        owner = rows.Owner(who.tenant, who.user, who.agent, thread)
        written = db.write(rows.add, id, owner, plan, stamp=stamp, default_zone=self._calendar.zone)
        written.add_done_callback(lambda _: self._calendar.changed())
        return _shown(self, await asyncio.shield(written), "service")

    async def schedules(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        agent: AgentSettings | str | None = None,
        thread: str | None = None,
        limit: int = 100,
        after: Reminder | None = None,
    ) -> list[Reminder]:
        """The soonest first. For the next page, give the last one as `after`."""
        name = agent.name if isinstance(agent, AgentSettings) else submission.name("agent", agent)
        which = _which(None, user, tenant)._replace(agent=name, thread=submission.name("thread", thread))
        return await search(
            self, which, "service", checks.whole("limit", limit), place_of(after) if after else None
        )

    async def unschedule(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Reminder:
        """Given a `user` or a `tenant`, someone else's raises NotFound. A run that it has started goes on."""
        return await remove(self, _which(checks.text("A reminder's id", id), user, tenant), "service")


def place_of(reminder: Reminder) -> tuple[float, str]:
    return reminder.next_at.timestamp(), reminder.id


async def search(
    service: Base, which: Which, role: Role, limit: int, after: tuple[float, str] | None
) -> list[Reminder]:
    return [
        _shown(service, row.reminder, role)
        for row in await service._db.read(rows.search, which, limit, after)
    ]


async def remove(service: Base, which: Which, role: Role) -> Reminder:
    return _shown(service, (await service._db.write(rows.remove, which)).reminder, role)


async def next_after(service: Base, turn: Run) -> Reminder | None:
    """The soonest on that run's thread."""
    which = Which(None, turn.tenant, turn.user or "", turn.agent, turn.thread)
    return next(iter(await search(service, which, "service", 1, None)), None)


async def bring_due(service: Reminders, reminder: Reminder) -> Run | None:
    """Fires a reminder whose time has come, and gives its run.

    A worker for its own threads fires none by itself.
    """
    await service._calendar.fire(reminder.id)
    who = (reminder.tenant, reminder.agent, reminder.user)
    state = await service._db.read(submitting.with_key, *who, firing.key_of(reminder))
    return service._parts.view(state) if state else None


def _shown(service: Base, reminder: Reminder, role: Role) -> Reminder:
    return replace(reminder, input=service._parts.viewer(reminder.agent, role).guarded(reminder.input))


def _which(id: str | None, user: str | None, tenant: str | None) -> Which:
    return Which(*submission.where(id, user, tenant)[:3])
