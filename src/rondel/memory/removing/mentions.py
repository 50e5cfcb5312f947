"""Finds the episodes that mention a fact, though no turn links them to it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rondel.embedding import language, minilm
from rondel.memory import rows
from rondel.memory.items import Item
from rondel.memory.removing.subject import Subject
from rondel.memory.rows import THEIRS, PersonKey, among
from rondel.memory.search.index import VECTOR
from rondel.store.transaction import Transaction, escape, unpack

# Below this cosine, one shared word is chance. A long text's vector says too little of any one word in it.
_UNLIKE = 0.22
_SHORT_CHARS = 200


class Mentions(NamedTuple):
    subject: Subject
    episodes: list[Item]
    unrelated: set[str]  # The runs of the episodes that only share a word with it.


def of(tx: Transaction, who: PersonKey, facts: Collection[str]) -> Mentions:
    found = Mentions(_subject(tx, who, facts), [], set())
    for episode in rows.where(tx, who, "AND kind = 'episode' ORDER BY n") if facts else ():
        if not found.subject.is_in(episode.text):
            continue
        is_doubtful = len(episode.text) <= _SHORT_CHARS and not found.subject.is_in(episode.text, surely=True)
        if is_doubtful and _is_unlike(tx, who, episode, facts):
            found.unrelated.update(episode.runs)
        else:
            found.episodes.append(episode)
    return found


def _subject(tx: Transaction, who: PersonKey, facts: Collection[str]) -> Subject:
    """What these facts are about, and the person's other current facts are not."""
    sql = f"SELECT id, text FROM memories WHERE {THEIRS} AND kind = 'fact' AND replaced_at IS NULL"
    others = "\n".join(unpack(text) for id, text in tx.execute(sql, who) if id not in facts) if facts else ""
    subject = Subject()
    # The value of a wish about how to be answered, such as "short", is a word like any other.
    sql = "SELECT text, value, replaced_at, preference FROM memories WHERE {} AND id IN ({})"
    for text, value, replaced_at, preference in among(tx, sql, who, facts):
        named = unpack(value) if value and not preference else None
        subject.add(unpack(text), value=named, others=others, outdated=bool(replaced_at))
    return subject


class _Meaning(NamedTuple):
    embedder: str | None
    vector: bytes | None
    language: int | None
    multilingual: bytes | None


def _is_unlike(tx: Transaction, who: PersonKey, episode: Item, facts: Collection[str]) -> bool:
    """Whether the episode is far in meaning from all of the facts. Without vectors to compare, it is not."""
    sql = f"SELECT {', '.join(_Meaning._fields)} FROM memories WHERE {{}} AND id IN ({{}})"
    [own] = map(_Meaning._make, among(tx, sql, who, [escape(episode.id)]))
    cosines = [_cosine(own, _Meaning(*theirs)) for theirs in among(tx, sql, who, facts)]
    return all(cosine is not None and cosine < _UNLIKE for cosine in cosines)


def _cosine(one: _Meaning, other: _Meaning) -> float | None:
    """By a model that reads both, if there is one. MiniLM finds any text unlike its translation."""
    if one.embedder != other.embedder:
        return None
    may_be_english = {one.language, other.language} <= {language.ENGLISH, language.UNSURE}
    is_read = one.embedder != minilm.NAME or may_be_english
    a, b = (one.vector, other.vector) if is_read else (one.multilingual, other.multilingual)
    return (
        float(np.frombuffer(a, VECTOR) @ np.frombuffer(b, VECTOR)) if a and b and len(a) == len(b) else None
    )
