"""`python dies.py N before|after ARGUMENTS...` is `rondel ARGUMENTS...`, killed at its Nth journal write."""

import contextlib
import functools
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
writes = 0


def insert(*arguments):
    this_thread.wrote = True
    real_insert(*arguments)


def die_if_it_is(now):
    if this_thread.wrote and (writes, now) == (fatal_write, moment):
        os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def transaction(self, real_transaction, *, write):
    global writes
    this_thread.wrote = False
    with real_transaction(self, write=write):
        yield
        writes += this_thread.wrote
        die_if_it_is("before")
    die_if_it_is("after")


journal.insert = insert
for kind in (sqlite.SqliteConnection, pipeline.PostgresConnection):
    kind.transaction = functools.partialmethod(transaction, kind.transaction)
main()
