"""What is owed to Temporal, which cannot be told within a transaction.

While Temporal dispatches, triggers note a hand-over for each row that falls due. So no write can forget to,
whichever program makes it. The writer hears of each note, and hands it over once it has committed. A note
stays until Temporal has confirmed it.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.ids import BATCH_THREAD
from rondel.store.transaction import Transaction, marks

NOTICE = "RD001"  # The SQLSTATE of the message by which a trigger tells the writer.
COMMON = "/"  # The queue that every worker serves. No agent can have this name.
# In `workers`, this and a thread's number take the agent's place to say who works on that thread alone.
OF_THREAD = "thread "


class Handover(NamedTuple):
    n: int
    workflow_id: str
    kind: str
    key: str
    queue: str  # If it is empty, only `worker` can do it.
    worker: str  # The one to ask first, if any.
    tenant: str  # Whose turn it takes in Temporal's queues.
    at: float  # 0 is at once.
    lease: float


class _Source(NamedTuple):
    """SQL, in which `it` is a row of the table."""

    table: str
    pending: str  # Which rows still have something to be done. If it is empty, only changes count.
    events: dict[str, str]  # The changes that Temporal must hear of, each with its condition.
    workflow_id: str
    kind: str
    key: str
    queue: str
    at: str = "0"
    worker: str = "''"
    tenant: str = "it.tenant"
    joined: str = ""
    rows: str = "SELECT (coalesce(NEW, OLD)).*"  # What a change is about.
    tells: bool = True  # Whether the writer is sent the note.


def _own_worker(thread: str) -> str:
    return f"coalesce((SELECT max(id) FROM workers WHERE agent = '{OF_THREAD}' || {thread}), '')"


def _changed(*columns: str) -> str:
    old, new = (", ".join(f"{row}.{column}" for column in columns) for row in ("OLD", "NEW"))
    return f"({old}) IS DISTINCT FROM ({new})"


def _is_next(row: str) -> str:
    return f"({row}.head = 1 AND {row}.status = 'queued')"


_NOW = "date_part('epoch', clock_timestamp())"
# Temporal has one level of fairness. So a tenant's batches, and each person's runs after the first, take
# turns under keys of their own. Then nobody's first run waits behind a batch or somebody's backlog.
_IS_BATCH = f"EXISTS (SELECT 1 FROM threads WHERE n = it.thread AND starts_with(name, '{BATCH_THREAD}_'))"
_IS_BACKLOG = (
    "EXISTS (SELECT 1 FROM runs WHERE head = 1 AND status = 'queued' AND agent = it.agent "
    "AND tenant = it.tenant AND person = it.person AND (due_at, n) < (it.due_at, it.n))"
)
_RUN = _Source(
    "runs",
    pending="it.head = 1",
    events={
        "INSERT": _is_next("NEW"),
        "UPDATE": f"({_is_next('NEW')} AND NEW.epoch >= OLD.epoch "
        f"AND {_changed('head', 'status', 'due_at', 'stamp')}) "
        f"OR ({_is_next('OLD')} AND NEW.ended_at IS NOT NULL)",
    },
    workflow_id="it.id",
    kind="'run'",
    key="it.id",
    queue="it.agent",
    at="CASE WHEN it.ended_at IS NULL THEN it.due_at END",
    worker=_own_worker("it.thread"),
    tenant=f"it.tenant || CASE WHEN {_IS_BATCH} THEN ' batch' WHEN {_IS_BACKLOG} THEN ' backlog' ELSE '' END",
)
_JOB = _Source(
    "jobs",
    pending="it.due_at IS NOT NULL",
    # A lower epoch is a claim that was undone. The workflow that made it tries again by itself.
    events={
        "INSERT": "TRUE",
        "UPDATE": f"NEW.status = 'queued' AND NEW.epoch >= OLD.epoch AND {_changed('status', 'due_at')}",
        "DELETE": "OLD.status = 'queued'",
    },
    joined="JOIN runs ON runs.n = it.run",
    workflow_id="runs.id || '/' || it.kind || '-' || it.n",
    kind="'job'",
    key="it.kind || '-' || it.n",
    queue="runs.agent || '/' || it.kind",
    at="(SELECT due_at FROM jobs WHERE n = it.n AND status = 'queued')",
    worker=_own_worker("runs.thread"),
)
_RECHECK = _Source(
    "runs",
    pending="",
    events={"UPDATE": "OLD.worker IS NOT NULL AND NEW.worker IS NULL AND NEW.status = 'running'"},
    workflow_id="OLD.worker || '/news'",
    kind="'news'",
    key="''",
    queue="''",
    worker="OLD.worker",
)
# A worker has taken a thread for its own, or has given it back.
_OWN: dict[str, Any] = {
    "table": "workers",
    "pending": "",
    "events": {"INSERT": f"NEW.agent LIKE '{OF_THREAD}%'", "DELETE": f"OLD.agent LIKE '{OF_THREAD}%'"},
}
_ITS_THREAD = "CAST(split_part(coalesce(NEW.agent, OLD.agent), ' ', 2) AS BIGINT)"
_SOURCES = {
    "run": _RUN,
    "job": _JOB,
    "next_job": _JOB._replace(
        pending="",
        events={"UPDATE": "OLD.lock IS NOT NULL AND NEW.lock IS NULL", "DELETE": "OLD.lock IS NOT NULL"},
        rows="SELECT * FROM jobs WHERE lock = OLD.lock ORDER BY n LIMIT 1",
    ),
    "own_run": _RUN._replace(**_OWN, rows=f"SELECT * FROM runs WHERE thread = {_ITS_THREAD} AND head = 1"),
    "own_job": _JOB._replace(
        **_OWN, rows=f"SELECT jobs.* FROM runs JOIN jobs ON run = runs.n WHERE thread = {_ITS_THREAD}"
    ),
    "wait": _Source(
        "waits",
        pending="it.status = 'open'",
        events={"INSERT": "TRUE", "UPDATE": f"NEW.status <> 'expired' AND {_changed('status', 'deadline')}"},
        joined="JOIN runs ON runs.n = it.root",
        workflow_id="runs.id || '/wait-' || it.n",
        kind="'wait'",
        key="it.n",
        queue=f"'{COMMON}'",
        at="CASE WHEN it.status = 'open' THEN it.deadline END",
    ),
    "reminder": _Source(
        "reminders",
        pending="TRUE",
        events={"INSERT": "TRUE", "UPDATE": _changed("next_at"), "DELETE": "TRUE"},
        workflow_id="dispatch.id || '/' || it.id",
        kind="'reminder'",
        key="it.id",
        queue="it.agent",
        at="(SELECT next_at FROM reminders WHERE id = it.id)",
    ),
    "lost_run": _RECHECK,
    "erasure": _RECHECK._replace(
        table="audit",
        events={"INSERT": "NEW.action = 'erase'"},
        joined="CROSS JOIN (SELECT DISTINCT id FROM workers) AS each",
        workflow_id="each.id || '/news'",
        worker="each.id",
        tenant="''",
    ),
    # Joined, because the column `agent` may hold any text.
    "inbox": _Source(
        "inbox",
        pending="it.run_id IS NULL AND (it.error IS NULL OR it.unserved = 1)",
        events=dict.fromkeys(("INSERT", "UPDATE"), "NEW.run_id IS NULL AND NEW.error IS NULL"),
        joined="LEFT JOIN inbox_agents AS known ON known.agent = it.agent",
        workflow_id="dispatch.id || '/inbox/' || coalesce(known.agent, '')",
        kind="'inbox'",
        key="''",
        queue=f"coalesce(known.agent, '{COMMON}')",
        tenant="''",
        tells=False,
    ),
}
_STORED = ("n", "errand", *Handover._fields[2:])  # The column `errand` holds the workflow's id.
_COLUMNS = ", ".join(f"{column} AS {field}" for column, field in zip(_STORED, Handover._fields, strict=True))
_LATEST = 10**11  # JSON has no infinity.


def _noting(source: _Source, rows: str) -> str:
    at = f"CASE WHEN {source.at} > {_NOW} THEN least({source.at}, {_LATEST}) ELSE 0 END"
    return (
        f"INSERT INTO handovers ({', '.join(_STORED[1:])}) "
        f"SELECT DISTINCT {source.workflow_id}, {source.kind}, CAST({source.key} AS TEXT), {source.queue}, "
        f"{source.worker}, {source.tenant}, {at}, dispatch.lease "
        f"FROM ({rows}) AS it {source.joined} CROSS JOIN dispatch"
    )


def triggers(schema: str) -> list[str]:
    """The statements that start the noting."""
    statements = []
    for name, source in _SOURCES.items():
        tell = f"RAISE INFO '%', row_to_json(note) USING ERRCODE = '{NOTICE}';" if source.tells else ""
        # It runs as its owner, because a program that fills the inbox may use no other table.
        statements += [
            f"CREATE FUNCTION owe_{name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f'SET search_path = "{schema}", pg_temp AS $body$ DECLARE note record; BEGIN '
            f"FOR note IN {_noting(source, source.rows)} RETURNING {_COLUMNS} LOOP {tell} END LOOP; "
            "RETURN NULL; END $body$",
            f"REVOKE EXECUTE ON FUNCTION owe_{name}() FROM PUBLIC",
        ]
        statements += [
            f"CREATE TRIGGER owe_{name}_on_{event} AFTER {event} ON {source.table} FOR EACH ROW "
            f"WHEN ({condition}) EXECUTE FUNCTION owe_{name}()"
            for event, condition in source.events.items()
        ]
    return statements


def stop_noting(tx: Transaction) -> None:
    ours = "SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(current_schema()))"
    for (name,) in tx.execute(f"{ours} AND starts_with(proname, 'owe_')"):
        tx.execute(f"DROP FUNCTION {name} CASCADE")
    tx.execute("DELETE FROM handovers")


def note_all(tx: Transaction) -> None:
    """Everything that is still to be done, for a Temporal that knows of none of it."""
    for source in (one for one in _SOURCES.values() if one.pending):
        tx.execute(_noting(source, f"SELECT * FROM {source.table} AS it WHERE {source.pending}"))


def from_notice(message: str) -> Handover:
    return Handover(**json.loads(message))


def owed(tx: Transaction, after: int, most: int, kind: str = "") -> list[Handover]:
    sql = f"SELECT {_COLUMNS} FROM handovers WHERE n > ? AND ? IN ('', kind) ORDER BY n LIMIT ?"
    rows = tx.execute(sql, (after, kind, most))
    return [Handover(*row) for row in rows]


def confirm(tx: Transaction, numbers: Sequence[int]) -> None:
    tx.execute(f"DELETE FROM handovers WHERE n IN ({marks(numbers)})", numbers)
