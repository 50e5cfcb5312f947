"""`python dies.py N before|after ARGUMENTS...` is `rondel ARGUMENTS...`, killed at its Nth journal write."""

import contextlib
import functools
import itertools
import os
import signal
import sys
import threading

from rondel.cli import main
from rondel.store.journals import journal
from rondel.store.postgres import pipeline
from rondel.store.sqlite import connection as sqlite

fatal_write, moment = int(sys.argv.pop(1)), sys.argv.pop(1)
real_insert = journal.insert
this_thread = threading.local()
numbers = itertools.count(1)


def insert(*arguments):
    this_thread.wrote = True
    real_insert(*arguments)


def die_if_it_is(number, now):
    if (number, now) == (fatal_write, moment):
        os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def transaction(self, real_transaction, *, write):
    this_thread.wrote = False
    with real_transaction(self, write=write):
        yield
        # Each write keeps its own number, since on PostgreSQL another may begin before this one commits.
        number = next(numbers) if this_thread.wrote else None
        die_if_it_is(number, "before")
    die_if_it_is(number, "after")


journal.insert = insert
for kind in (sqlite.SqliteConnection, pipeline.PostgresConnection):
    kind.transaction = functools.partialmethod(transaction, kind.transaction)
main()
