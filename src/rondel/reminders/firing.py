"""Makes a run of a reminder that is due. Any number of processes may try, since one write does it all."""

import logging
import time
from collections.abc import Sequence
from zoneinfo import ZoneInfo

from rondel.common.errors import RondelError
from rondel.common.ids import new_id
from rondel.common.times.cron import Schedule
from rondel.core.entries import Identity, RunQueued
from rondel.core.waits.reminder import NO_REPLY, TRIGGER, Reminder
from rondel.reminders import rows
from rondel.store import conditions
from rondel.store.journals import runs
from rondel.store.journals.writing import submitting
from rondel.store.transaction import Transaction

log = logging.getLogger("rondel")

_PUT_OFF_SECONDS = 60
_ABOUT = "This is a reminder that was set earlier, and not a message from the person. It was set for {}."
_PASS_IT_ON = " Do what it asks, or pass it on to the person. Do not set it again."
_CHECK = f" Do the check that it asks for. If there is nothing to tell the person, answer only {NO_REPLY}."


def soonest(tx: Transaction, agents: Sequence[str]) -> tuple[str, float] | None:
    """The id of the next reminder of these agents, and the seconds until it is due."""
    theirs, values = conditions.joined(conditions.one_of("agent", agents))
    sql = f"SELECT id, next_at FROM reminders WHERE {theirs} ORDER BY next_at LIMIT 1"
    return next(((id, at - tx.now()) for id, at in tx.execute(sql, values)), None)


def due_in(tx: Transaction, id: str) -> float | None:
    """The seconds until a reminder is due, or None if it is gone."""
    found = tx.execute("SELECT next_at FROM reminders WHERE id = ?", [id])
    return max(found[0][0] - tx.now(), 0) if found else None


def fire(tx: Transaction, id: str, default_zone: ZoneInfo | None) -> bool:
    """Says whether it started a run. One that is not due, or is gone, is left alone.

    However many of a repeating reminder's times were missed, it is given once.
    """
    now = tx.now()
    due = tx.lock(f"SELECT {rows.COLUMNS} FROM reminders WHERE id = ? AND next_at <= ?", (id, now))
    if not due:
        return False
    row = rows.row_of(due[0])
    reminder, started = row.reminder, None
    # As with a cron trigger, a run that waits for a person does not hold up the next.
    if not (reminder.last_run and runs.is_at_work(tx, reminder.last_run)):
        outcome = submitting.submit_or_refuse(tx, *_message(row), key_of(reminder), row.stamp)
        if isinstance(outcome, RondelError):
            log.warning("The reminder %s could not become a run, and will be tried again.", id)
            tx.execute("UPDATE reminders SET next_at = ? WHERE id = ?", (int(now) + _PUT_OFF_SECONDS, id))
            return False
        started = outcome
    zone = row.plan.timezone or rows.zone_of(tx, reminder.tenant, reminder.user, default_zone).key
    if following := reminder.cron and next(Schedule(reminder.cron, zone).after(now), None):
        tx.execute(
            "UPDATE reminders SET next_at = ?, timezone = ?, last_run = ? WHERE id = ?",
            (following, zone, started or reminder.last_run, id),
        )
    else:
        tx.execute("DELETE FROM reminders WHERE id = ?", (id,))
    return started is not None


def key_of(reminder: Reminder) -> str:
    """The key of the run for the reminder's next time."""
    return f"{reminder.id} {reminder.next_at.timestamp()}"


def _message(row: rows.Row) -> tuple[Identity, RunQueued]:
    reminder, now = row.reminder, time.time()
    who = Identity(
        new_id("run"), reminder.agent, reminder.tenant, reminder.user, reminder.thread or new_id("thr")
    )
    due = f"{reminder.next_at:%Y-%m-%d, %H:%M} ({reminder.timezone})"
    note = _ABOUT.format(due) + (_CHECK if reminder.check else _PASS_IT_ON)
    queued = RunQueued(
        seq=1,
        at=now,
        trigger=TRIGGER,
        input=reminder.input,
        note=note,
        is_check=reminder.check,
        **row.plan.carried,
    )
    return who, queued
