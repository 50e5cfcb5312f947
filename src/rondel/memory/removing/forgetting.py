"""Deletes a memory, and everything by which it could come back."""

from collections.abc import Collection
from typing import NamedTuple

from rondel.common.errors import NotFound
from rondel.embedding import words
from rondel.memory import rows
from rondel.memory.items import Item
from rondel.memory.removing import mentions, turns
from rondel.memory.removing.subject import Subject
from rondel.memory.rows import THEIRS, PersonKey, among, column
from rondel.store.transaction import Transaction, escape


class Affected(NamedTuple):
    linked: list[Item]  # What was asked for, with its history, facts and episodes.
    related: list[Item]  # Other episodes that mention it, which is a guess.
    subject: Subject
    unrelated: Collection[str]  # Runs whose message only shares a word with it.
    unlearned: frozenset[str] = frozenset()  # Runs that stated it, and were not learned from yet.


class Preview(NamedTuple):
    items: list[Item]
    affected: Affected
    as_of: object


def preview(tx: Transaction, who: PersonKey, id: str) -> Preview:
    """What `forget` would delete. Finding it reads all of the person's memories."""
    as_of, affected = _state_of(tx, who), _affected_by_one(tx, who, id)
    return Preview(_listed(affected, id), affected, as_of)


def forget(tx: Transaction, who: PersonKey, id: str, seen: Preview | None = None) -> list[Item]:
    """What was deleted, starting with the item itself. A preview that still holds spares the search."""
    rows.lock(tx, who)
    affected = seen.affected if seen and seen.as_of == _state_of(tx, who) else _affected_by_one(tx, who, id)
    _delete(tx, who, gone := _listed(affected, id))
    _withhold(tx, who, affected)
    return gone


def forget_once(
    tx: Transaction,
    who: PersonKey,
    key: str,
    ids: Collection[str],
    echoes: Collection[str],
    *,
    description: str,
    asked_in: str,
) -> Affected | None:
    """Gives None if it was done before under this key. `echoes` are episodes that go without their facts.

    The person has not seen the related episodes, so these only become history. Even with nothing to delete
    it counts as a forget, because the thing may be in a write-back that is due.
    """
    rows.lock(tx, who)
    if not rows.first_time(tx, who, key):
        return None
    affected = _affected_by(tx, who, [*map(escape, ids)], [*map(escape, echoes)])
    _delete(tx, who, affected.linked)
    unlearned = _withhold(tx, who, affected, description, asked_in)
    # A message whose facts had to wait for the small model is an episode already.
    retired = {*(escape(item.id) for item in affected.related), *_episodes_of(tx, who, unlearned)}
    rows.retire(tx, who, retired, None, tx.now())
    return affected._replace(
        related=[item for item in affected.related if item.current], unlearned=frozenset(unlearned)
    )


def drop_taught_by(tx: Transaction, who: PersonKey, runs: Collection[str]) -> list[Item]:
    """Deletes the facts that only these runs stated. One that the application added is not theirs."""
    stated = column(tx, "DELETE FROM memory_sources WHERE {} AND run_id IN ({}) RETURNING fact", who, runs)
    stated -= column(tx, "SELECT fact FROM memory_sources WHERE {} AND fact IN ({})", who, stated)
    sql = "SELECT id FROM memories WHERE {} AND id IN ({}) AND run_id IS NOT NULL"
    _delete(tx, who, facts := rows.by_id(tx, who, column(tx, sql, who, stated)))
    return facts


def _state_of(tx: Transaction, who: PersonKey) -> object:
    """It differs once a memory has been added, changed, deleted or said again."""
    sources = f"SELECT count(*) FROM memory_sources WHERE {THEIRS}"
    return [*tx.execute(f"SELECT version, next_n, ({sources}) FROM people WHERE {THEIRS}", (*who, *who))]


def _affected_by_one(tx: Transaction, who: PersonKey, id: str) -> Affected:
    if not (affected := _affected_by(tx, who, [escape(id)], ())).linked:
        raise NotFound(f"There is no memory {id!r} for this person.")
    return affected


def _listed(affected: Affected, id: str) -> list[Item]:
    return sorted([*affected.linked, *affected.related], key=lambda item: item.id != id)


def _affected_by(tx: Transaction, who: PersonKey, ids: Collection[str], echoes: Collection[str]) -> Affected:
    named = rows.by_id(tx, who, ids)
    # Deleting history never deletes the present.
    is_present = any(item.current for item in named)
    past = "AND replaced_at IS NOT NULL"
    allowed = "" if is_present else past

    def facts_with(name: str, values: Collection[str], only: str) -> set[str]:
        sql = f"SELECT id FROM memories WHERE {{}} AND {name} IN ({{}}) AND kind = 'fact' {only}"
        return column(tx, sql, who, values)

    def copies(facts: Collection[str], only: str) -> set[str]:
        digests = column(tx, "SELECT digest FROM memories WHERE {} AND id IN ({})", who, facts)
        return facts_with("digest", digests, only)

    said_in = [run for item in named if item.kind == "episode" for run in item.runs]
    taught = column(tx, "SELECT fact FROM memory_sources WHERE {} AND run_id IN ({})", who, said_in)
    facts = facts_with("id", {*ids, *taught}, allowed)
    if is_present:
        facts |= copies(facts_with("id", facts, "AND replaced_at IS NULL"), "")
    fresh = facts
    while fresh:
        fresh = (facts_with("replaced_by", fresh, past) | copies(fresh if is_present else (), past)) - facts
        facts = facts | fresh

    linked = rows.by_id(tx, who, {*ids, *echoes, *facts, *episodes_behind(tx, who, facts)})
    linked = [item for item in linked if is_present or not item.current]
    linked.sort(key=lambda item: (item.kind != "fact", not item.current, item.at))
    subject, episodes, unrelated = mentions.of(tx, who, facts if is_present else ())
    taken = {item.id for item in linked}
    related = [item for item in episodes if item.id not in taken]
    return Affected(linked, related, subject, unrelated)


def _delete(tx: Transaction, who: PersonKey, items: list[Item]) -> None:
    ids = [escape(item.id) for item in items]
    _disinherit(tx, who, [item for item in items if item.kind == "fact"])
    list(among(tx, "DELETE FROM memories WHERE {} AND id IN ({})", who, ids))
    list(among(tx, "DELETE FROM memory_sources WHERE {} AND fact IN ({})", who, ids))
    # The ids are free again, and a later memory that takes one must not inherit a history.
    list(among(tx, "UPDATE memories SET replaced_by = NULL WHERE {} AND replaced_by IN ({})", who, ids))
    rows.changed(tx, who)


def _disinherit(tx: Transaction, who: PersonKey, facts: list[Item]) -> None:
    """A fact is also found by the words of those that it replaced, but not once they are deleted."""
    theirs = words.terms(" ".join(fact.text for fact in facts))
    seen = {fact.id for fact in facts}
    while later := {fact.replaced_by for fact in facts if fact.replaced_by} - seen:
        seen |= later
        for heir in (facts := rows.by_id(tx, who, [*map(escape, later)])):
            own = words.terms(f"{rows.spoken(heir.speaker, heir.text)} {heir.attribute or ''}")
            mine, which = f"WHERE {THEIRS} AND id = ?", (*who, escape(heir.id))
            [(stored,)] = tx.execute(f"SELECT terms FROM memories {mine}", which)
            inherited = words.beyond(bytes(stored), own + theirs, len(stored))
            tx.execute(f"UPDATE memories SET terms = ? {mine}", (own + inherited, *which))


def _withhold(
    tx: Transaction, who: PersonKey, affected: Affected, description: str = "", asked_in: str | None = None
) -> set[str]:
    gone, now = [*affected.linked, *affected.related], tx.now()
    stated_in = {run for item in gone for run in item.runs}
    traces = turns.Traces({item.id for item in gone}, stated_in, affected.subject, asked_in=asked_in)
    traces.unrelated = affected.unrelated
    traces.unlearned.add(description)
    if not any(item.kind == "fact" and item.current for item in affected.linked):
        for item in affected.linked:
            traces.repeated.add(item.text)
    tx.execute(f"UPDATE people SET forgot_at = ? WHERE {THEIRS}", (now, *who))
    return turns.withhold(tx, who, traces, now)


def episodes_behind(tx: Transaction, who: PersonKey, facts: Collection[str]) -> set[str]:
    """Those of the turns that stated or repeated these facts."""
    runs = column(tx, "SELECT run_id FROM memory_sources WHERE {} AND fact IN ({})", who, facts)
    return _episodes_of(tx, who, runs)


def _episodes_of(tx: Transaction, who: PersonKey, runs: Collection[str]) -> set[str]:
    return column(tx, "SELECT id FROM memories WHERE {} AND run_id IN ({}) AND kind = 'episode'", who, runs)
