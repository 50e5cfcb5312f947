"""Applies what a turn has taught. A model has judged what is the same or replaced; here it is only stored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rondel.core.withheld import MESSAGE
from rondel.embedding import words
from rondel.memory import card, rows
from rondel.memory.items import TEXT_CHARS, CheckedItem, Item
from rondel.memory.removing import turns
from rondel.memory.removing.forgetting import episodes_behind
from rondel.memory.rows import THEIRS, PersonKey, Row, among
from rondel.store.transaction import Transaction, escape, pack, unescape, unpack


@dataclass(frozen=True)
class Fact:
    """`attribute` and `value` are for the card. `same_as` and `replaces` are ids of the person's facts."""

    text: str
    attribute: str | None = None
    value: str | None = None
    preference: bool = False
    same_as: str | None = None
    replaces: Sequence[str] = ()
    sentence: range | None = field(default=None, compare=False)  # Where the episode states it.


@dataclass(frozen=True)
class Lesson:
    """`episode` is the person's own message, and `at` is when they sent it, not when it was answered."""

    tenant: str
    user: str
    run_id: str
    thread: str
    at: float
    episode: str | None
    facts: Sequence[Fact] = ()
    mark: turns.Withheld | None = None  # What forgetting had left on the run when its message was read.


class Prepared(NamedTuple):
    lesson: Lesson
    episode: Row | None
    facts: list[tuple[Fact, Row]]


class _Known(NamedTuple):
    id: str
    at: float
    replaced_at: float | None
    digest: str
    attribute: str | None
    value: bytes | None


_INHERITED_WORDS = 24
_KNOWN = f"SELECT {', '.join(_Known._fields)} FROM memories"


def draft(lesson: Lesson) -> Prepared:
    """The rows, as yet without vectors. Blocks, for a long message."""
    episode = None
    if lesson.episode and (said := lesson.episode.strip()[:TEXT_CHARS]):
        episode = rows.row(CheckedItem(said, thread=lesson.thread or lesson.run_id), lesson.at)
        episode = episode._replace(run_id=lesson.run_id)
    # A sentence is a place in the episode, and would point at other words in one that was kept earlier.
    facts = [one if episode else replace(one, sentence=None) for one in lesson.facts if one.text.strip()]
    return Prepared(lesson, episode, [(one, _row(lesson, one)) for one in facts])


def _row(lesson: Lesson, fact: Fact) -> Row:
    key, value = card.attribute(fact.attribute or ""), " ".join((fact.value or "").split())
    # The segment chooses the tone and the model, so nobody may talk their way into another.
    fits = key != "segment" and 0 < len(key) <= card.KEY_CHARS and 0 < len(value) <= card.LEARNED_VALUE_CHARS
    row = rows.row(CheckedItem(fact.text.strip()[:TEXT_CHARS]), lesson.at, also=key if fits else "")
    row = row._replace(run_id=lesson.run_id, preference=int(fact.preference))
    return row._replace(attribute=key, value=pack(value)) if fits else row


def forgot_at(tx: Transaction, tenant: str | None, user: str) -> float:
    """When this person last had something forgotten, or 0."""
    found = tx.execute(f"SELECT forgot_at FROM people WHERE {THEIRS}", rows.person(tenant, user))
    return float(found[0][0]) if found else 0


def newest_facts(tx: Transaction, who: PersonKey, most: int) -> list[Item]:
    return rows.where(tx, who, "AND kind = 'fact' AND replaced_at IS NULL ORDER BY n DESC LIMIT ?", most)


def position(tx: Transaction, who: PersonKey) -> int:
    """How far the person's memory has come, for `has_facts_since`."""
    found = tx.execute(f"SELECT next_n FROM people WHERE {THEIRS}", who)
    return int(found[0][0]) if found else 0


def has_facts_since(tx: Transaction, who: PersonKey, position: int) -> bool:
    sql = f"SELECT 1 FROM memories WHERE {THEIRS} AND n >= ? AND kind = 'fact' LIMIT 1"
    return bool(tx.execute(sql, (*who, position)))


def apply(tx: Transaction, prepared: Prepared) -> dict[str, Any]:
    """Reports ids and keys, never text. `dropped` holds the known facts that were only repeated."""
    lesson = prepared.lesson
    who = rows.person(lesson.tenant, lesson.user)
    report: dict[str, Any] = {"added": [], "dropped": [], "replaced": [], "profile": [], "episode": None}
    rows.lock(tx, who)
    if not rows.first_time(tx, who, lesson.run_id):
        return report | {"skipped": "already_applied"}
    if _is_forgotten(tx, who, prepared):
        return report | {"skipped": "forgotten"}

    before = card.profile(tx, who)
    outdated = False
    for fact, row in prepared.facts:
        outdated |= _learn(tx, who, fact, row, report)
    if prepared.episode:
        report["episode"] = episode = _episode(tx, who, prepared.episode)
        if outdated:
            rows.retire(tx, who, [episode], None, lesson.at)
    after = card.profile(tx, who)
    report["profile"] = sorted(key for key in before | after if before.get(key) != after.get(key))
    return report | {"skipped": None}


def keep_episode(tx: Transaction, prepared: Prepared) -> None:
    """Lets the message be searched while its facts have to wait."""
    who = rows.person(prepared.lesson.tenant, prepared.lesson.user)
    if prepared.episode and not _is_forgotten(tx, who, prepared):
        _episode(tx, who, prepared.episode)


def _is_forgotten(tx: Transaction, who: PersonKey, prepared: Prepared) -> bool:
    """A forgotten fact leaves no trace to match, so a turn from before a forget needs that forget's leave."""
    lesson = prepared.lesson
    mark, forgot = turns.mark_of(tx, who, lesson.run_id), forgot_at(tx, lesson.tenant, lesson.user)
    if lesson.at <= forgot and (mark is None or mark.at < forgot):
        return True
    return bool(mark and mark.extent == MESSAGE and not (mark == lesson.mark and prepared.facts))


def _episode(tx: Transaction, who: PersonKey, episode: Row) -> str:
    sql = f"SELECT id FROM memories WHERE {THEIRS} AND run_id = ? AND kind = 'episode'"
    if kept := tx.execute(sql, (*who, episode.run_id)):
        return str(kept[0][0])
    rows.insert(tx, who, [episode])
    return episode.id


def _learn(tx: Transaction, who: PersonKey, fact: Fact, row: Row, report: dict[str, Any]) -> bool:
    """True if the fact is history already, because something newer was stored first."""
    doomed = {escape(id) for id in fact.replaces}
    same = _same(tx, who, row, None if fact.same_as in fact.replaces else fact.same_as)
    id = same.id if same else row.id
    report["dropped" if same else "added"].append(unescape(id))
    sentence = (fact.sentence.start, fact.sentence.stop) if fact.sentence else (None, None)
    sql = "INSERT INTO memory_sources VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, (*who, id, row.run_id, *sentence))
    if same and same.replaced_at is not None:
        return True

    current = "kind = 'fact' AND replaced_at IS NULL"
    found = [
        *among(tx, f"{_KNOWN} WHERE {{}} AND id IN ({{}}) AND {current}", who, doomed),
        *tx.execute(f"{_KNOWN} WHERE {THEIRS} AND attribute = ? AND {current}", (*who, row.attribute)),
    ]
    rivals = sorted({_Known(*one) for one in found if one[0] != id}, key=lambda one: one.at)
    if not same:
        rows.insert(tx, who, [row._replace(attribute=None, value=None)])
    at = max(row.at, same.at) if same else row.at
    if outdated := bool(rivals and rivals[-1].at > at):
        _replace(tx, who, [id], rivals[-1].id, rivals[-1].at)
    elif rivals:
        _replace(tx, who, [one.id for one in rivals], id, at)
        report["replaced"] += [unescape(one.id) for one in rivals]

    mine = f"WHERE {THEIRS} AND id = ?"
    if row.attribute and (not same or same.attribute in (None, row.attribute)):
        tx.execute(
            f"UPDATE memories SET attribute = ?, value = ? {mine}", (row.attribute, row.value, *who, id)
        )
    if same:
        sql = f"UPDATE memories SET at = ?, preference = preference | ? {mine}"
        tx.execute(sql, (at, row.preference, *who, id))
        rows.changed(tx, who)
    return outdated


def _same(tx: Transaction, who: PersonKey, row: Row, same_as: str | None) -> _Known | None:
    """The fact that this one repeats, among those that held when it was said."""
    found = [
        *tx.execute(f"{_KNOWN} WHERE {THEIRS} AND digest = ?", (*who, row.digest)),
        *tx.execute(f"{_KNOWN} WHERE {THEIRS} AND id = ? AND kind = 'fact'", (*who, escape(same_as or ""))),
    ]
    for known in sorted(map(_Known._make, found), key=lambda one: one.replaced_at is not None):
        if known.replaced_at is not None and known.replaced_at <= row.at:
            continue
        # A small model calls Denver the same as Austin. Two values of one attribute settle it.
        if known.digest != row.digest and known.attribute == row.attribute and known.value and row.value:
            if unpack(known.value).casefold() != unpack(row.value).casefold():
                continue
        return known
    return None


def _replace(tx: Transaction, who: PersonKey, facts: Collection[str], by: str, at: float) -> None:
    """The newer fact is found by the older ones' words too, as "I joined Microsoft" must be by "work"."""
    sql = "SELECT terms FROM memories WHERE {} AND id IN ({})"
    own, older = (b"".join(bytes(terms) for (terms,) in among(tx, sql, who, ids)) for ids in ([by], facts))
    sql = f"UPDATE memories SET terms = ? WHERE {THEIRS} AND id = ?"
    tx.execute(sql, (own + words.beyond(older, own, _INHERITED_WORDS), *who, by))
    rows.retire(tx, who, [*facts, *episodes_behind(tx, who, facts)], by, at)
