"""How memories are stored. Every query starts from a `PersonKey`, which is the namespace."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict
from rondel.common.ids import digest, new_id
from rondel.embedding import words
from rondel.memory.items import CheckedItem, Item, Kind, checked_name, moment
from rondel.store.transaction import Transaction, escape, marks, pack, unescape, unpack

THEIRS = 'tenant = ? AND "user" = ?'

# Not the locale's names, since these are stored.
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f]+([.!?\n\u3002\uff01\uff1f]*)")
_ITEM = "id, kind, text, at, speaker, thread, run_id, attribute, preference, replaced_at, replaced_by"
_IN_ONE_QUERY = 500


class PersonKey(NamedTuple):
    """A tenant and a user, in the form in which they are stored."""

    tenant: str
    user: str


def person(tenant: str | None, user: str) -> PersonKey:
    tenant = "default" if tenant is None else checked_name("tenant", tenant)
    return PersonKey(escape(tenant), escape(checked_name("user", user)))


class Row(NamedTuple):
    """A memory that is ready to be inserted, as the columns hold it."""

    id: str
    kind: Kind
    at: float
    thread: str | None
    speaker: str | None
    digest: str
    question: float
    terms: bytes
    text: bytes
    run_id: str | None = None
    preference: int = 0
    attribute: str | None = None
    value: bytes | None = None
    embedder: str | None = None
    vector: bytes | None = None
    language: int | None = None
    multilingual: bytes | None = None


def row(given: CheckedItem, now: float, *, also: str = "") -> Row:
    """`also` holds more words to find it by. Blocks, for a long text."""
    at = now if given.at is None else given.at
    same: list[object] = [" ".join(unicodedata.normalize("NFKC", given.text).casefold().split()).rstrip(".!")]
    if given.thread:
        # People ask for what was said by when it was said.
        day = moment(at)
        also = f"{MONTHS[day.month - 1]} {day.day} {day.year}"
        same += [given.thread, at]
    asked = sum(len(one[0]) for one in _SENTENCE.finditer(given.text) if {"?", "\uff1f"} & set(one[1]))
    return Row(
        id=escape(given.id or new_id("mem")),
        kind="episode" if given.thread else "fact",
        at=at,
        thread=given.thread and escape(given.thread),
        speaker=given.speaker and escape(given.speaker),
        digest=digest(*same, given.speaker),
        question=asked / len(given.text),
        terms=words.terms(f"{spoken(given.speaker, given.text)} {also}"),
        text=pack(given.text),
    )


def embedded_text(speaker: str | None, text: bytes) -> str:
    """What a row's vector is made from."""
    return spoken(speaker and unescape(speaker), unpack(text))


def spoken(speaker: str | None, text: str) -> str:
    return f"{speaker}: {text}" if speaker else text


def lock(tx: Transaction, who: PersonKey) -> None:
    """Every change to a person's memory starts here."""
    # One statement, so that an erasure cannot come between making the row and locking it.
    tx.execute(
        'INSERT INTO people (tenant, "user", version) VALUES (?, ?, ?) '
        'ON CONFLICT (tenant, "user") DO UPDATE SET version = people.version',
        (*who, new_id("v")),
    )


def changed(tx: Transaction, who: PersonKey) -> None:
    """Makes every process load the person's memories again. Adding to them needs no such call."""
    tx.execute(f"UPDATE people SET version = ? WHERE {THEIRS}", (new_id("v"), *who))


def first_time(tx: Transaction, who: PersonKey, key: str) -> bool:
    sql = "INSERT INTO memory_receipts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    return bool(tx.execute(sql, (*who, key, tx.now())))


def insert(tx: Transaction, who: PersonKey, rows: Sequence[Row]) -> None:
    [(end,)] = tx.execute(
        f"UPDATE people SET next_n = next_n + ? WHERE {THEIRS} RETURNING next_n", (len(rows), *who)
    )
    tx.execute_many(
        f'INSERT INTO memories (tenant, "user", n, {", ".join(Row._fields)}) '
        f"VALUES (?, ?, ?, {marks(Row._fields)})",
        ((*who, n, *one) for n, one in enumerate(rows, end - len(rows))),
    )


def add(tx: Transaction, who: PersonKey, rows: Sequence[Row], named: Collection[str]) -> list[str]:
    """The id of each row, which for a duplicate is the earlier one's. `named` are the ids that were given."""
    lock(tx, who)
    sql = "SELECT id, text FROM memories WHERE {} AND id IN ({})"
    taken = dict(among(tx, sql, who, named))
    sql = "SELECT digest, id FROM memories WHERE {} AND digest IN ({}) AND replaced_at IS NULL"
    alike = dict(among(tx, sql, who, {one.digest for one in rows if one.id not in named}))
    ids, new = [], []
    for one in rows:
        if taken.get(one.id, one.text) != one.text:
            raise Conflict(
                f"The id {unescape(one.id)!r} is already used for another text, so nothing was stored. "
                "Give another id or none, or forget the earlier memory first."
            )
        ids.append(one.id if one.id in named else alike.get(one.digest, one.id))
        if ids[-1] == one.id and one.id not in taken:
            new.append(one)
            taken[one.id] = one.text
            if one.kind == "fact":  # In a conversation, the same words may well come twice.
                alike.setdefault(one.digest, one.id)
    insert(tx, who, new)
    return [unescape(id) for id in ids]


def among(tx: Transaction, sql: str, who: PersonKey, values: Collection[str]) -> Iterator[Any]:
    """Runs `sql`, whose two `{}` stand for the person and the values, on any number of values."""
    every = list(values)
    for start in range(0, len(every), _IN_ONE_QUERY):
        some = every[start : start + _IN_ONE_QUERY]
        yield from tx.execute(sql.format(THEIRS, marks(some)), (*who, *some))


def column(tx: Transaction, sql: str, who: PersonKey, values: Collection[str]) -> set[str]:
    return {found for (found,) in among(tx, sql, who, values)}


def has_any(tx: Transaction, who: PersonKey) -> bool:
    return bool(tx.execute(f"SELECT 1 FROM memories WHERE {THEIRS} AND replaced_at IS NULL LIMIT 1", who))


def by_id(tx: Transaction, who: PersonKey, ids: Collection[str]) -> list[Item]:
    return _items(
        tx, who, list(among(tx, f"SELECT {_ITEM} FROM memories WHERE {{}} AND id IN ({{}})", who, ids))
    )


def where(tx: Transaction, who: PersonKey, rest: str, *parameters: object) -> list[Item]:
    """`rest` is the SQL that follows the choice of the person."""
    found = tx.execute(f"SELECT {_ITEM} FROM memories WHERE {THEIRS} {rest}", (*who, *parameters))
    return _items(tx, who, found)


def _items(tx: Transaction, who: PersonKey, found: list[Any]) -> list[Item]:
    runs: dict[str, list[str]] = {}
    sql = "SELECT fact, run_id FROM memory_sources WHERE {} AND fact IN ({}) ORDER BY run_id"
    for fact, run_id in among(tx, sql, who, [one[0] for one in found if one[1] == "fact"]):
        runs.setdefault(fact, []).append(run_id)
    sentences = _sentences(tx, who, runs)
    return [
        Item(
            id=unescape(id),
            kind=kind,
            text=unpack(text),
            at=moment(at),
            speaker=speaker and unescape(speaker),
            thread=thread and unescape(thread),
            runs=tuple(runs.get(id) or ([run_id] if run_id else [])),
            attribute=attribute and unescape(attribute),
            preference=bool(preference),
            current=replaced_at is None,
            replaced_by=by and unescape(by),
            sentence=sentences.get(id),
        )
        for id, kind, text, at, speaker, thread, run_id, attribute, preference, replaced_at, by in found
    ]


def _sentences(tx: Transaction, who: PersonKey, facts: Collection[str]) -> dict[str, str]:
    """Each is read from its episode, so whatever deletes or retires an episode takes its sentences too."""
    sql = (
        'SELECT fact, start, stop, text FROM memory_sources JOIN memories USING (tenant, "user", run_id) '
        "WHERE {} AND fact IN ({}) AND start IS NOT NULL AND kind = 'episode' AND replaced_at IS NULL"
    )
    return {fact: unpack(text)[start:stop] for fact, start, stop, text in among(tx, sql, who, facts)}


def retire(tx: Transaction, who: PersonKey, ids: Collection[str], by: str | None, at: float) -> None:
    """Makes them history."""
    tx.execute_many(
        "UPDATE memories SET replaced_at = ?, replaced_by = ? "
        f"WHERE {THEIRS} AND id = ? AND replaced_at IS NULL",
        [(at, by, *who, id) for id in ids],
    )
    changed(tx, who)
