"""Tools with which an agent sets, lists and cancels reminders. Whose they are comes from the run."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import Field

from rondel.common import limits
from rondel.common.checks import Pause, Whole
from rondel.common.declare import check_fields, setting, settings
from rondel.common.errors import ConfigError, Conflict, NotFound, ToolError
from rondel.common.ids import new_id
from rondel.common.times.cron import Schedule
from rondel.core.chats import is_in_a_group
from rondel.core.files import Output
from rondel.core.state import RunState
from rondel.core.waits.reminder import TRIGGER, Reminder
from rondel.reminders import rows
from rondel.reminders.calendar import Calendar
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed
from rondel.store.journals import runs
from rondel.store.journals.runs import Where
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction
from rondel.store.work import setups

T = TypeVar("T")

_TIMES_COMPARED = 200
_SHOWN_CHARS = 200
_Text = Annotated[str, Field(min_length=1, max_length=limits.REMINDER_CHARS)]
_Minutes = Annotated[float, Field(gt=0, le=limits.LONGEST_WAIT / 60)]


@settings
class Reminders(Toolset):
    """Each reminder costs a run when it comes due, so a person can ask for only so many, so often."""

    needs_the_time = True

    most: Whole = setting(25, "The most reminders that a person may have, for the agent to add one.")
    least_minutes: Pause = setting(15.0, "The shortest gap of one that repeats, or that a reminder sets.")

    def __post_init__(self) -> None:
        check_fields(self)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        yield fixed(self._tools(site.calendar))

    def _tools(self, calendar: Calendar) -> list[Tool[..., Any]]:
        async def stored(work: Callable[[Transaction], T]) -> T:
            try:
                return await calendar.db.write(work)
            except (ConfigError, Conflict, NotFound) as refusal:
                raise ToolError(str(refusal)) from None
            finally:
                calendar.changed()

        async def set_reminder(
            text: _Text,
            ctx: ToolContext,
            at: str | None = None,
            in_minutes: _Minutes | None = None,
            cron: str | None = None,
            check: bool = False,
        ) -> str:
            """Set a reminder, which comes back to you in this chat. Give one of at, in_minutes and cron.

            Args:
                text: What to tell the person then, or what to do. It must make sense by itself.
                at: A date and time on the person's clock, such as 2031-05-17T09:00.
                in_minutes: How long from now.
                cron: To repeat: minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".
                check: True for something to look into, where the person is told only if there is news.
            """

            def add(tx: Transaction) -> Reminder:
                asker, state, stamp = _conversation(tx, ctx)
                who = state.identity
                zone = rows.zone_of(tx, who.tenant, who.user, calendar.zone)
                now = datetime.fromtimestamp(tx.now(), zone)
                moment = _moment(at, in_minutes, cron, now)
                self._check_gap(moment, cron, now, zone, by_reminder=state.trigger == TRIGGER)
                # What a model wrote after reading a stranger's text is no safer for having waited.
                carried = state.carried() | {
                    "untrusted": [TRIGGER] * bool(asker.untrusted or state.untrusted)
                }
                return rows.add(
                    tx,
                    new_id("rem"),
                    rows.Owner(who.tenant, who.user, who.agent, who.thread),
                    rows.Plan(text, carried, moment, cron or None, check=check),
                    stamp=stamp,
                    default_zone=calendar.zone,
                    most=self.most,
                )

            return f"Set: {_line(await stored(add))}"

        async def list_reminders(ctx: ToolContext) -> Output:
            """List this person's reminders, with their ids."""

            def theirs(tx: Transaction) -> list[rows.Row]:
                return rows.search(tx, _theirs(tx, ctx), limits.REMINDERS_PER_PERSON)

            found = await stored(theirs)
            lines = "\n".join(f"- {_line(row.reminder)}" for row in found)
            return Output(lines or "There are no reminders.", untrusted=_marks(found))

        async def cancel_reminder(id: str, ctx: ToolContext) -> Output:
            """Cancel one of this person's reminders.

            Args:
                id: From list_reminders.
            """
            gone = await stored(lambda tx: rows.remove(tx, _theirs(tx, ctx)._replace(id=id.strip())))
            return Output(f"Cancelled: {_line(gone.reminder)}", untrusted=_marks([gone]))

        return [Tool(set_reminder), Tool(list_reminders, effect="read"), Tool(cancel_reminder)]

    def _check_gap(
        self, moment: datetime | None, cron: str | None, now: datetime, zone: ZoneInfo, *, by_reminder: bool
    ) -> None:
        """Refuses a reminder that would come too often.

        One that a reminder's own run sets counts as a repeat.
        """
        times: Iterable[float]
        if moment:
            times = [now.timestamp(), moment.timestamp()] if by_reminder else []
        else:
            times = itertools.islice(Schedule(cron or "", zone.key).after(now.timestamp()), _TIMES_COMPARED)
        gaps = (round(later - earlier) for earlier, later in itertools.pairwise(times))
        if any(gap < self.least_minutes * 60 for gap in gaps):
            raise ToolError(f"A reminder may come again only after {self.least_minutes:g} minutes or more.")


def _conversation(tx: Transaction, ctx: ToolContext) -> tuple[RunState, RunState, str]:
    """The run that calls the tool, the run at the top of it, and that one's stamp."""
    # An erasure cancels the run under this lock, so no reminder is added behind its back.
    queue.lock(tx, top := runs.top_of(tx, ctx.run_id))
    if (state := runs.get(tx, Where(top.identity.id))).ended:
        raise ToolError("The run has ended.")
    asker = state if top.identity.id == ctx.run_id else runs.get(tx, Where(ctx.run_id))
    return asker, state, setups.stamp_of(tx, top)


def _theirs(tx: Transaction, ctx: ToolContext) -> rows.Which:
    """The reminders that this run may see. With no user, or in a group chat, those are only the thread's."""
    who = runs.top_of(tx, ctx.run_id).identity
    thread = None if who.user and not is_in_a_group(who) else who.thread
    return rows.Which(None, who.tenant, who.user or "", who.agent, thread)


def _moment(at: str | None, in_minutes: float | None, cron: str | None, now: datetime) -> datetime | None:
    if sum(map(bool, (at, in_minutes, cron))) != 1:
        raise ToolError("Give exactly one of at, in_minutes and cron.")
    if in_minutes:
        return datetime.fromtimestamp(now.timestamp() + in_minutes * 60, now.tzinfo)
    if not at:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(at.strip())
        moment = moment.replace(tzinfo=moment.tzinfo or now.tzinfo)
        if ":" in at and moment.timestamp() > now.timestamp():
            return moment
    raise ToolError(f"at must be a date and a time that is still to come. It is now {now:%Y-%m-%dT%H:%M}.")


def _marks(shown: list[rows.Row]) -> list[str]:
    """Reading a reminder's text marks a run, as being started by it would."""
    return [TRIGGER] * any(row.plan.carried.get("untrusted") for row in shown)


def _line(reminder: Reminder) -> str:
    text = " ".join(reminder.input.split())
    text = text[:_SHOWN_CHARS] + "…" * (len(text) > _SHOWN_CHARS)
    when = f"{reminder.next_at:%A %Y-%m-%d, %H:%M} ({reminder.timezone})"
    repeats = f', and then by "{reminder.cron}"' if reminder.cron else ""
    return f'"{text}" on {when}{repeats}. Its id is {reminder.id}.'
