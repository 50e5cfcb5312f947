"""Storing reminders, and finding them again."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from rondel.common import limits
from rondel.common.errors import ConfigError, Conflict, NotFound
from rondel.common.times import zones
from rondel.common.times.cron import Schedule
from rondel.core.entries import Json
from rondel.core.waits.reminder import Reminder
from rondel.store import conditions, signals
from rondel.store.journals.runs import IS_APART, holds_no_conversation
from rondel.store.transaction import Transaction, check_key, escape, marks, pack, unescape, unpack

COLUMNS = 'id, tenant, "user", agent, thread, next_at, timezone, created_at, last_run, stamp, body'
# An earlier time is more likely a slip, such as a number of seconds from now, than a wish to be told at once.
_LONGEST_OVERDUE = 86_400


class Owner(NamedTuple):
    tenant: str
    user: str | None
    agent: str
    thread: str | None


class Plan(NamedTuple):
    """What a reminder says, and when. It has either `at` or `cron`."""

    input: str
    carried: Json  # Fields that the first entry of each of its runs gets.
    at: datetime | None = None  # With no zone, it is a time on the person's clock.
    cron: str | None = None
    timezone: str | None = None  # With none, it follows the person's.
    check: bool = False


class Row(NamedTuple):
    reminder: Reminder
    plan: Plan
    next_at: float
    stamp: str


class Which(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    thread: str | None = None
    agents: Sequence[str] | None = None


def zone_of(tx: Transaction, tenant: str, user: str | None, default: ZoneInfo | None) -> ZoneInfo:
    from rondel.memory import card, rows

    profile = card.profile(tx, rows.person(tenant, user)) if user else {}
    return zones.of_profile(profile) or default or zones.of_machine()


def add(
    tx: Transaction,
    id: str,
    owner: Owner,
    plan: Plan,
    *,
    stamp: str,
    default_zone: ZoneInfo | None,
    most: int | None = None,
) -> Reminder:
    """Stores a reminder. If its id is already there, it gives that one."""
    tenant, user, _, thread = names = _stored(owner)
    check_key(tx, *names)
    tx.lock_name(f"reminders {tenant} {user or thread}")
    if earlier := search(tx, Which(id), 1):
        if (earlier[0].plan, earlier[0].reminder.thread) != (plan, owner.thread):
            raise Conflict(
                f"This key was already used for the reminder {id}, which differs. Cancel that first."
            )
        return earlier[0].reminder
    _check_count(tx, owner, min(most or limits.REMINDERS_PER_PERSON, limits.REMINDERS_PER_PERSON))
    sql = f'SELECT 1 FROM threads WHERE tenant = ? AND "user" = ? AND agent = ? AND name = ? AND {IS_APART}'
    if thread and tx.execute(sql, names):
        raise holds_no_conversation(owner.thread)
    zone = ZoneInfo(plan.timezone) if plan.timezone else zone_of(tx, owner.tenant, owner.user, default_zone)
    body = plan._asdict() | {"at": plan.at and plan.at.isoformat()}
    values = (id, *names, _first_time(plan, zone, tx.now()), zone.key, tx.now(), None, stamp, pack(body))
    tx.execute(f"INSERT INTO reminders ({COLUMNS}) VALUES ({marks(values)})", values)
    signals.look(tx)
    return row_of(values).reminder


def _stored(owner: Owner) -> tuple[str, str, str, str]:
    return escape(owner.tenant), escape(owner.user or ""), owner.agent, escape(owner.thread or "")


def _check_count(tx: Transaction, owner: Owner, most: int) -> None:
    """Raises Conflict if the owner has `most` reminders.

    With no user they are counted by thread, and with no thread either they are the application's own, and are
    not limited.
    """
    if not (owner.user or owner.thread):
        return
    theirs = {
        "tenant": owner.tenant,
        '"user"': owner.user or "",
        "thread": None if owner.user else owner.thread,
    }
    test, values = conditions.joined(conditions.equal(theirs))
    if tx.execute(f"SELECT count(*) FROM reminders WHERE {test}", values)[0][0] >= most:
        raise Conflict(f"A person may have {most} reminders at most. Cancel one first.")


def _first_time(plan: Plan, zone: ZoneInfo, now: float) -> float:
    if plan.at is None:
        return next(Schedule(plan.cron or "", zone.key).after(now))
    at = plan.at.replace(tzinfo=plan.at.tzinfo or zone)
    ahead = (at - datetime.fromtimestamp(now, UTC)).total_seconds()
    if ahead < -_LONGEST_OVERDUE:
        raise ConfigError(f"The reminder's time, {at.isoformat(timespec='minutes')}, is long past.")
    if ahead > limits.LONGEST_WAIT:
        raise ConfigError("A reminder may be ten years ahead at most.")
    return at.timestamp()


def search(tx: Transaction, which: Which, limit: int, after: tuple[float, str] | None = None) -> list[Row]:
    """The soonest first. `after` is the time and the id of the last on the page before."""
    tests = conditions.equal(dict(zip(("id", "tenant", '"user"', "agent", "thread"), which[:5], strict=True)))
    tests |= conditions.one_of("agent", which.agents)
    if after:
        tests["(next_at, id) > (?, ?)"] = after
    test, values = conditions.joined(tests)
    sql = f"SELECT {COLUMNS} FROM reminders WHERE {test} ORDER BY next_at, id LIMIT ?"
    return [*map(row_of, tx.execute(sql, (*values, limit)))]


def get(tx: Transaction, which: Which) -> Row:
    if found := search(tx, which, 1):
        return found[0]
    raise NotFound(f"There is no reminder {which.id!r}. It may have come due, or been cancelled.")


def remove(tx: Transaction, which: Which) -> Row:
    # The lock waits for a worker that is firing it, so that a reminder is never both cancelled and sent.
    tx.lock("SELECT 1 FROM reminders WHERE id = ?", (escape(which.id or ""),))
    row = get(tx, which)
    tx.execute("DELETE FROM reminders WHERE id = ?", (row.reminder.id,))
    return row


def row_of(stored: Sequence[Any]) -> Row:
    id, tenant, user, agent, thread, next_at, timezone, created_at, last_run, stamp, body = stored
    plan = Plan(**(body := unpack(body)) | {"at": body["at"] and datetime.fromisoformat(body["at"])})
    reminder = Reminder(
        id=id,
        agent=agent,
        tenant=unescape(tenant),
        user=unescape(user) or None,
        thread=unescape(thread) or None,
        input=plan.input,
        next_at=datetime.fromtimestamp(next_at, ZoneInfo(timezone)),
        cron=plan.cron,
        timezone=timezone,
        check=plan.check,
        created_at=datetime.fromtimestamp(created_at, UTC),
        last_run=last_run,
    )
    return Row(reminder, plan, next_at, stamp)
