"""The chaos benchmark's worker, with all that keeps a replaced worker from writing taken out."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))

import chaos

from rondel.store.journals import journal
from rondel.store.journals.writing import writer
from rondel.store.postgres import pipeline
from rondel.store.work import leases

execute_many = pipeline.PostgresConnection.execute_many


def without_clashes(self, sql, rows):
    execute_many(self, sql + " ON CONFLICT DO NOTHING" * sql.startswith("INSERT INTO journal"), rows)


journal.fence = writer.fence = lambda tx, run, epoch: journal.News(False, False)  # The check of the epoch,
leases.lost = lambda tx, holds: set()  # the worker's own look for runs that it has lost,
pipeline.PostgresConnection.execute_many = without_clashes  # and the unique number of each entry.
chaos.main()
