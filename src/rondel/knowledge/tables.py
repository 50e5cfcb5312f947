"""The SQL for knowledge. Each write first locks its body of knowledge, so that syncs can overlap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.ids import new_id
from rondel.knowledge.results import Document, Passage
from rondel.store.transaction import Transaction, escape, marks, pack, unescape, unpack

_OF = "tenant = '' AND knowledge = ?"
_WITH_VECTORS = """knowledge_passages p LEFT JOIN knowledge_vectors v
    ON v.tenant = p.tenant AND v.knowledge = p.knowledge AND v.meaning = p.meaning AND v.model = ?"""
_UNEMBEDDED = f"FROM {_WITH_VECTORS} WHERE p.tenant = '' AND p.knowledge = ? AND v.meaning IS NULL"


class FileRow(NamedTuple):
    stamp: str
    hash: str
    passages: int
    problem: str | None


class PassageRow(NamedTuple):
    id: str
    meaning: str
    terms: bytes
    body: bytes


class Edit(NamedTuple):
    source: str
    before: FileRow | None
    after: FileRow | None
    passages: Sequence[PassageRow] | None = ()  # None keeps those that are stored.


def versions(tx: Transaction) -> dict[str, str]:
    rows = tx.execute("SELECT name, version FROM knowledge WHERE tenant = ''")
    return {unescape(name): version for name, version in rows}


def embedded_by(tx: Transaction, name: str) -> str | None:
    """None where there is no such knowledge."""
    rows = tx.execute("SELECT embedded FROM knowledge WHERE tenant = '' AND name = ?", [escape(name)])
    return unescape(rows[0][0]) if rows else None


def files(tx: Transaction, name: str) -> dict[str, FileRow]:
    sql = f"SELECT source, stamp, hash, passages, problem FROM knowledge_files WHERE {_OF}"
    return {
        unescape(source): FileRow(stamp, hash, passages, problem and unpack(problem))
        for source, stamp, hash, passages, problem in tx.execute(sql, [escape(name)])
    }


def documents(tx: Transaction, names: Sequence[str]) -> list[Document]:
    return [
        Document(name, source, row.passages, row.problem)
        for name in names
        for source, row in sorted(files(tx, name).items())
    ]


def apply(tx: Transaction, name: str, edits: Sequence[Edit]) -> list[Edit]:
    """Returns the edits that were made. One is left out if another sync has changed its file meanwhile."""
    name, made = _lock(tx, name), []
    for edit in edits:
        key = [name, escape(edit.source)]
        rows = tx.execute(f"SELECT hash FROM knowledge_files WHERE {_OF} AND source = ?", key)
        stored = rows[0][0] if rows else None
        if stored != (edit.before and edit.before.hash):
            continue
        made.append(edit)
        if edit.after and stored and edit.passages is None:
            stamp, hash, _, problem = edit.after
            sql = f"UPDATE knowledge_files SET stamp = ?, hash = ?, problem = ? WHERE {_OF} AND source = ?"
            tx.execute(sql, [stamp, hash, problem and pack(problem), *key])
            continue
        tx.execute(f"DELETE FROM knowledge_passages WHERE {_OF} AND source = ?", key)
        tx.execute(f"DELETE FROM knowledge_files WHERE {_OF} AND source = ?", key)
        if edit.after:
            *row, problem = edit.after
            tx.execute(
                "INSERT INTO knowledge_files VALUES ('',?,?,?,?,?,?)", [*key, *row, problem and pack(problem)]
            )
            tx.execute_many(
                "INSERT INTO knowledge_passages (knowledge, source, position, id, meaning, terms, body, "
                "tenant) VALUES (?,?,?,?,?,?,?,'')",
                ([*key, position, *passage] for position, passage in enumerate(edit.passages or ())),
            )
        _touch(tx, name, "")
    return made


def unembedded(tx: Transaction, name: str, model: str) -> list[str]:
    return [
        row[0]
        for row in tx.execute(f"SELECT DISTINCT p.meaning {_UNEMBEDDED}", [escape(model), escape(name)])
    ]


def to_embed(tx: Transaction, name: str, model: str, meanings: Sequence[str]) -> dict[str, str]:
    """The text of the passages that still have no vector."""
    sql = f"SELECT p.meaning, p.body {_UNEMBEDDED} AND p.meaning IN ({marks(meanings)})"
    return _embedded_texts(tx.execute(sql, [escape(model), escape(name), *meanings]))


def lacking(tx: Transaction, name: str, model: str, column: str, meanings: Sequence[str]) -> dict[str, str]:
    """The text of the passages whose vector has nothing beside it in `column`."""
    sql = (
        f"SELECT p.meaning, p.body FROM {_WITH_VECTORS} WHERE p.tenant = '' AND p.knowledge = ? "
        f"AND v.meaning IS NOT NULL AND v.{column} IS NULL AND p.meaning IN ({marks(meanings)})"
    )
    return _embedded_texts(tx.execute(sql, [escape(model), escape(name), *meanings]))


def _embedded_texts(rows: list[Any]) -> dict[str, str]:
    return {meaning: (fields := unpack(body))[2 if len(fields) > 2 else 0] for meaning, body in rows}


def languages(tx: Transaction, name: str, model: str) -> list[Any]:
    """Each vector's meaning and language, and whether it has a multilingual one beside it."""
    sql = "SELECT meaning, coalesce(language, -1), multilingual IS NOT NULL FROM knowledge_vectors"
    return tx.execute(f"{sql} WHERE {_OF} AND model = ?", [escape(name), escape(model)])


def fill(tx: Transaction, name: str, column: str, values: dict[str, Any]) -> None:
    """The version stays until `announce`. It makes no row, so knowledge that was erased stays away."""
    tx.lock("SELECT 1 FROM knowledge WHERE tenant = '' AND name = ?", [escape(name)])
    sql = f"UPDATE knowledge_vectors SET {column} = ? WHERE {_OF} AND meaning = ?"
    tx.execute_many(sql, ([value, escape(name), meaning] for meaning, value in values.items()))


def announce(tx: Transaction, name: str) -> None:
    tx.execute("UPDATE knowledge SET version = ? WHERE tenant = '' AND name = ?", [new_id("v"), escape(name)])


def add_vectors(tx: Transaction, name: str, model: str, vectors: dict[str, bytes]) -> None:
    """The version stays until `settle`, or every searcher would load its index again after each batch."""
    name, model = _lock(tx, name), escape(model)
    tx.execute_many(
        "INSERT INTO knowledge_vectors (tenant, knowledge, meaning, model, vector) VALUES ('',?,?,?,?) "
        "ON CONFLICT (tenant, knowledge, meaning) "
        "DO UPDATE SET model = excluded.model, vector = excluded.vector",
        ([name, meaning, model, vector] for meaning, vector in vectors.items()),
    )
    tx.execute("UPDATE knowledge SET embedded = '' WHERE tenant = '' AND name = ?", [name])


def drop_vectors(tx: Transaction, name: str, keep_bytes: int) -> None:
    name = _lock(tx, name)
    tx.execute(f"DELETE FROM knowledge_vectors WHERE {_OF} AND length(vector) <> ?", [name, keep_bytes])
    _touch(tx, name, "")


def settle(tx: Transaction, name: str, model: str) -> None:
    """Ends a sync: drops the vectors of text that is gone, and notes whether the rest all have one."""
    name, model = _lock(tx, name), escape(model)
    tx.execute(
        f"DELETE FROM knowledge_vectors WHERE {_OF} "
        f"AND meaning NOT IN (SELECT meaning FROM knowledge_passages WHERE {_OF})",
        [name, name],
    )
    _touch(tx, name, "" if tx.execute(f"SELECT 1 {_UNEMBEDDED} LIMIT 1", [model, name]) else model)


def indexed(tx: Transaction, names: Sequence[str], model: str) -> list[Any]:
    """Id, knowledge, source, body, meaning, terms, and the size and bytes of this model's vector, if any.

    Then the size and bytes of the multilingual vector, and the language. On PostgreSQL the bytes stay put.
    """
    vector, second = ("NULL", "NULL") if tx.dialect == "postgres" else ("v.vector", "v.multilingual")
    return tx.execute(
        f"SELECT p.id, p.knowledge, p.source, p.body, p.meaning, p.terms, length(v.vector), {vector}, "
        f"length(v.multilingual), {second}, coalesce(v.language, -1) FROM {_WITH_VECTORS} "
        f"WHERE p.tenant = '' AND p.knowledge IN ({marks(names)}) ORDER BY p.knowledge, p.source, p.position",
        [escape(model), *map(escape, names)],
    )


def get(tx: Transaction, id: str) -> Passage | None:
    sql = "SELECT id, knowledge, source, body FROM knowledge_passages WHERE tenant = '' AND id = ?"
    return next((passage(row) for row in tx.execute(sql, [escape(id)])), None)


def passage(row: Sequence[Any]) -> Passage:
    text, place, *_ = unpack(row[3])
    return Passage(row[0], unescape(row[1]), unescape(row[2]), place, text)


def _lock(tx: Transaction, name: str) -> str:
    name = escape(name)
    tx.execute("INSERT INTO knowledge VALUES ('',?,'','') ON CONFLICT DO NOTHING", [name])
    tx.lock("SELECT 1 FROM knowledge WHERE tenant = '' AND name = ?", [name])
    return name


def _touch(tx: Transaction, name: str, embedded: str) -> None:
    sql = "UPDATE knowledge SET version = ?, embedded = ? WHERE tenant = '' AND name = ?"
    tx.execute(sql, [new_id("v"), embedded, name])
