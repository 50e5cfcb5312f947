"""The corpus's vectors in pgvector's index, so that no process on PostgreSQL holds them all.

The table is made from knowledge_vectors at first use, so only those who have knowledge need pgvector.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rondel.common.errors import StoreError
from rondel.common.ids import digest
from rondel.embedding.vectors import Floats
from rondel.store.database import Database
from rondel.store.postgres.schema import UNHURRIED
from rondel.store.transaction import Transaction, escape, marks, unescape

_OLDEST_PGVECTOR = (0, 7)
_MOST_INDEXED_DIMENSIONS = 4_000  # Longer vectors are compared one by one.
_LEAST_EFFORT, _MOST_EFFORT = 200, 1_000
_PER_WRITE = 1_000
# Stands for a model's name in the space of the vectors in the column of this name.
MULTILINGUAL = "multilingual"
_VECTORS = f"""(SELECT tenant, knowledge, meaning, model, vector FROM knowledge_vectors UNION ALL
    SELECT tenant, knowledge, meaning, '{MULTILINGUAL}', multilingual FROM knowledge_vectors
    WHERE multilingual IS NOT NULL) v"""


class Space(NamedTuple):
    """Vectors that can be compared. Each has its own index, so a small one is never crowded out."""

    name: str
    model: str
    dimensions: int

    @property
    def number(self) -> int:
        return int(digest(*self)[:15], 16)


async def refresh(db: Database, name: str, model: str) -> None:
    """Makes the index agree with the stored vectors. Any number of processes may do so at once."""
    if db.dialect != "postgres":
        return
    for space, missing in await db.write(_prune, name, model):
        for start in range(0, len(missing), _PER_WRITE):
            await db.write(_add, space, missing[start : start + _PER_WRITE])
        # Last, because building an index over rows is far quicker than adding them to one.
        await db.write(_build, space)


def similarities(
    tx: Transaction, names: Sequence[str], model: str, vector: Floats, most: int, also: Sequence[str]
) -> dict[str, float]:
    """By meaning: those of each name's `most` nearest passages, and of the meanings in `also`."""
    within, query = _pgvector(tx), _literal(vector)
    similarity = f"SELECT meaning, -(point OPERATOR({within}.<#>) CAST(? AS {within}.vector))"
    tx.execute(f"SET LOCAL hnsw.ef_search = {min(max(2 * most, _LEAST_EFFORT), _MOST_EFFORT)}")
    # A planner without statistics would sort the whole space instead.
    tx.execute("SET LOCAL enable_sort = off")
    found = []
    for space in (Space(name, model, len(vector)) for name in names):
        half = f"{within}.halfvec({space.dimensions})"
        of_space = f"{similarity} FROM knowledge_points WHERE space = {space.number}"
        # The index gives no more rows than its effort. Adding zero keeps it from being used.
        exactly = " + 0" if most > _MOST_EFFORT else ""
        distance = f"(CAST(point AS {half}) OPERATOR({within}.<#>) CAST(? AS {half})){exactly}"
        found += tx.execute(f"{of_space} ORDER BY {distance} LIMIT ?", (query, query, most))
        found += tx.execute(
            f"{of_space} AND meaning = ANY (string_to_array(?, ' '))", (query, " ".join(also))
        )
    return dict(found)


def _prune(tx: Transaction, name: str, model: str) -> list[tuple[Space, list[str]]]:
    """Drops the index's rows whose vector is gone, and gives the meanings that it still lacks."""
    theirs, key = "tenant = '' AND knowledge = ? AND model = ?", (escape(name), escape(model))
    sizes = tx.execute(
        f"SELECT DISTINCT model, length(vector) FROM {_VECTORS} "
        f"WHERE tenant = '' AND knowledge = ? AND model IN (?, '{MULTILINGUAL}')",
        key,
    )
    if not _has(tx, "knowledge_points"):
        if not sizes:
            return []
        _create(tx)
    tx.lock_name(f"points {key[0]}")
    tx.execute(
        "DELETE FROM knowledge_points p WHERE knowledge = ? AND NOT EXISTS ("
        f"SELECT 1 FROM {_VECTORS} "
        "WHERE (v.tenant, v.knowledge, v.meaning, v.model) = (p.tenant, p.knowledge, p.meaning, p.model) "
        "AND length(v.vector) = 4 * p.dimensions)",
        key[:1],
    )
    unindexed = (
        f"SELECT meaning FROM {_VECTORS} WHERE {theirs} AND length(vector) = ? "
        "EXCEPT SELECT meaning FROM knowledge_points WHERE space = ?"
    )
    missing = []
    for stored, size in sizes:
        space = Space(name, unescape(stored), size // 4)
        rows = tx.execute(unindexed, (key[0], stored, size, space.number))
        missing.append((space, [meaning for (meaning,) in rows]))
    return missing


def _add(tx: Transaction, space: Space, meanings: Sequence[str]) -> None:
    key = escape(space.name), escape(space.model)
    tx.lock_name(f"points {key[0]}")
    rows = tx.execute(
        f"SELECT meaning, vector FROM {_VECTORS} WHERE tenant = '' AND knowledge = ? AND model = ? "
        f"AND length(vector) = ? AND meaning IN ({marks(meanings)})",
        (*key, 4 * space.dimensions, *meanings),
    )
    tx.execute_many(
        "INSERT INTO knowledge_points VALUES (?, ?, '', ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (
            (space.number, meaning, *key, space.dimensions, _literal(np.frombuffer(vector, "<f4")))
            for meaning, vector in rows
        ),
    )


def _build(tx: Transaction, space: Space) -> None:
    index = f"knowledge_points_{space.number}"
    if space.dimensions <= _MOST_INDEXED_DIMENSIONS and not _has(tx, index):
        within = _pgvector(tx)
        tx.execute(UNHURRIED)
        tx.lock_name("points")
        tx.execute(
            f"CREATE INDEX IF NOT EXISTS {index} ON knowledge_points USING hnsw "
            f"((CAST(point AS {within}.halfvec({space.dimensions}))) {within}.halfvec_ip_ops) "
            f"WHERE space = {space.number}"
        )


def _create(tx: Transaction) -> None:
    tx.lock_name("points")
    rows = tx.execute(
        "SELECT coalesce(installed_version, default_version) "
        "FROM pg_available_extensions WHERE name = 'vector'"
    )
    if not rows or tuple(map(int, rows[0][0].split(".")[:2])) < _OLDEST_PGVECTOR:
        raise StoreError(
            "Knowledge needs pgvector 0.7 or later, which this PostgreSQL server lacks. Install it there, "
            "and run CREATE EXTENSION vector, or ALTER EXTENSION vector UPDATE."
        )
    # Not in Rondel's schema, since a database has it once and the application may want it too.
    tx.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
    tx.execute(
        'CREATE TABLE IF NOT EXISTS knowledge_points (space BIGINT, meaning TEXT COLLATE "C", '
        'tenant TEXT COLLATE "C", knowledge TEXT COLLATE "C", model TEXT COLLATE "C", dimensions INTEGER, '
        f"point {_pgvector(tx)}.vector NOT NULL, PRIMARY KEY (space, meaning))"
    )


def _has(tx: Transaction, relation: str) -> bool:
    return bool(tx.execute("SELECT to_regclass(?) IS NOT NULL", [relation])[0][0])


def _pgvector(tx: Transaction) -> str:
    """The schema that pgvector is installed in."""
    sql = "SELECT CAST(CAST(extnamespace AS regnamespace) AS TEXT) FROM pg_extension WHERE extname = 'vector'"
    return str(tx.execute(sql)[0][0])


def _literal(vector: Floats) -> str:
    return f"[{','.join(map('{:.9g}'.format, vector.tolist()))}]"
