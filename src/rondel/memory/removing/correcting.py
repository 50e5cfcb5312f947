"""Replaces a fact with the person's own correction of it, which takes over its place on the card."""

import re

from rondel.common.errors import Conflict, NotFound
from rondel.embedding import words
from rondel.memory import card, rows
from rondel.memory.items import Item
from rondel.memory.removing import forgetting, mentions, turns
from rondel.memory.rows import THEIRS, PersonKey, Row
from rondel.store.transaction import Transaction, escape, pack, unpack

# In a script without spaces, each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(f"[{_UNSPACED}]|(?:[^\\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")
_SHARED_START = 4  # Two words that start with this many letters in common may be forms of one.


def correct(tx: Transaction, who: PersonKey, id: str, row: Row) -> Item:
    rows.lock(tx, who)
    if not (found := rows.by_id(tx, who, [id_ := escape(id)])):
        raise NotFound(f"There is no memory {id!r} for this person.")
    if (old := found[0]).kind != "fact" or not old.current:
        what = "has been replaced" if old.kind == "fact" else "is an episode, a record of what was said"
        raise Conflict(f"{id!r} {what}. Only a current fact can be corrected, but anything can be forgotten.")
    if (text := unpack(row.text)).strip() == old.text.strip():
        return old

    [(value,)] = tx.execute(f"SELECT value FROM memories WHERE {THEIRS} AND id = ?", (*who, id_))
    value = value and corrected_value(old.text, unpack(value), text)
    rows.retire(tx, who, [id_], row.id, row.at)
    row = row._replace(
        preference=int(old.preference),
        attribute=old.attribute,
        value=pack(value) if value else None,
        terms=row.terms + words.terms(old.attribute or ""),
    )
    rows.insert(tx, who, [row])
    if _tokens(old.text) == _tokens(text):  # Only the spelling changed, so what was said still holds.
        tx.execute(f"UPDATE memory_sources SET fact = ? WHERE {THEIRS} AND fact = ?", (row.id, *who, id_))
        tx.execute(f"UPDATE memories SET run_id = NULL WHERE {THEIRS} AND id = ?", (*who, id_))
    else:
        _withdraw(tx, who, old, row)
    return rows.by_id(tx, who, [row.id])[0]


def _withdraw(tx: Transaction, who: PersonKey, old: Item, new: Row) -> None:
    """Keeps the old wording from models: its episodes become history, and its turns are withheld."""
    subject, related, unrelated = mentions.of(tx, who, [escape(old.id)])
    behind = rows.by_id(tx, who, forgetting.episodes_behind(tx, who, [escape(old.id)]))
    episodes = [*behind, *related]
    rows.retire(tx, who, [escape(one.id) for one in episodes], new.id, new.at)
    outdated = [old, *episodes]
    traces = turns.Traces(
        {one.id for one in outdated}, {run for one in outdated for run in one.runs}, subject
    )
    traces.unrelated = unrelated
    turns.withhold(tx, who, traces, tx.now())


def corrected_value(old: str, value: str, new: str) -> str | None:
    """What stands in `new` where `value` stood in `old`.

    Where that is unclear it is the whole of `new`, which cannot misquote the person or lose a denial.
    """
    was, wanted, now, places = _tokens(old), _tokens(value), _tokens(new), list(_TOKEN.finditer(new))
    if was == now:
        respelt = re.search(re.escape(value), new, re.IGNORECASE)
        return respelt[0] if respelt else value
    found = []
    if wanted and wanted != was and (start := _find(was, wanted, inflected=True)) is not None:
        before, after = was[:start], was[start + len(wanted) :]
        end = len(now) - len(after)
        between = places[start:end] if now[:start] == before and now[end:] == after and end > start else []
        is_name = value[0].isupper()
        is_kept = _find(now, was[start : start + len(wanted)]) is not None
        capitals = [one[0][0].isupper() for one in between]
        if is_name and between and (all(capitals) if is_kept else capitals[0] and capitals[-1]):
            found = between
        elif not is_kept:
            found = (_one_name(between or places[1:], was) if is_name else []) or between
    said = _quoted(found) if found else " ".join(new.split())
    return said if len(said) <= card.LEARNED_VALUE_CHARS else None


def _tokens(text: str) -> list[str]:
    return [token.casefold() for token in _TOKEN.findall(text)]


def _quoted(places: list[re.Match[str]]) -> str:
    return " ".join(places[0].string[places[0].start() : places[-1].end()].split())


def _find(tokens: list[str], wanted: list[str], *, inflected: bool = False) -> int | None:
    starts = range(len(tokens) - len(wanted) + 1)
    exact = (at for at in starts if tokens[at : at + len(wanted)] == wanted)
    alike = (
        at
        for at in (starts if inflected else ())
        if all(a[:_SHARED_START] == b[:_SHARED_START] for a, b in zip(tokens[at:], wanted, strict=False))
    )
    return next(exact, next(alike, None))


def _one_name(places: list[re.Match[str]], known: list[str]) -> list[re.Match[str]]:
    """The new capitalised words, if they stand together."""
    names = [
        at
        for at, one in enumerate(places)
        if len(one[0]) > 1 and one[0][0].isupper() and one[0].casefold() not in known
    ]
    return places[names[0] : names[-1] + 1] if names and names[-1] - names[0] < len(names) else []
