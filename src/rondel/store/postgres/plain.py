"""One statement on a bare connection, with a deadline, which psycopg's own calls lack."""

import selectors
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.pq import ExecStatus

ANSWER_SECONDS = 5.0
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class NoAnswer(psycopg.OperationalError):
    """The connection is open, and nothing comes back on it."""


def ask(connection: psycopg.Connection[Any], sql: str, *values: str, seconds: float = 0) -> Sequence[str]:
    """The first row, as text. Without values, `sql` may be several statements, and the last one answers."""
    libpq, deadline = connection.pgconn, time.monotonic() + (seconds or ANSWER_SECONDS)
    if values:
        libpq.send_query_params(sql.encode(), [value.encode() for value in values])
    else:
        libpq.send_query(sql.encode())
    results = []
    with Selector() as selector:
        selector.register(libpq.socket, selectors.EVENT_READ)
        while True:
            while (unsent := libpq.flush()) or libpq.is_busy():
                selector.modify(libpq.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
                if not selector.select(max(0, deadline - time.monotonic())):
                    raise NoAnswer("it does not answer")
                libpq.consume_input()
            if (result := libpq.get_result()) is None:
                break
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            results.append(result)
    last = results[-1]
    return [(last.get_value(0, n) or b"").decode() for n in range(last.nfields)] if last.ntuples else []


def backend(connection: psycopg.Connection[Any]) -> int:
    """The server process that answers just now. A pooler may first have to find one."""
    return int(ask(connection, "SELECT pg_backend_pid()", seconds=2 * ANSWER_SECONDS)[0])


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler greets its client with a process id that it has made up."""
    return backend(connection) != connection.pgconn.backend_pid
