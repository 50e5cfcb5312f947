"""The profile card: what the application has set, over the attributes of the person's current facts."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.common.times import zones
from rondel.memory import rows
from rondel.memory.items import Card, checked_name
from rondel.memory.rows import THEIRS, PersonKey
from rondel.store.transaction import Transaction, escape, pack, unescape, unpack

# The card is in every prompt, so what a model can put on it is bounded.
_HOT = 3
_LEARNED_KEYS = 20
KEY_CHARS = 64
LEARNED_VALUE_CHARS = 200


class Place(NamedTuple):
    """How a fact shows on the card."""

    attribute: str | None = None
    value: str | None = None
    preference: bool = False


def checked(what: str, values: object) -> dict[str, str | None]:
    table = dict(checks.table(what, values))
    for key, value in table.items():
        if not key.strip() or len(key) > KEY_CHARS:
            raise ConfigError(f"A profile's key must be 1 to {KEY_CHARS} characters long.")
        if value is not None:
            checked_name(f"The value of {key!r}", value)
            if zones.is_profile_key(key):
                zones.checked(f"The value of {key!r}", value)
    return table


def attribute(key: str) -> str:
    """One spelling for `Answer length` and `answer_length`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", key).casefold()))


def _same_key(key: str) -> str:
    """Gentler than `attribute`, because an application may mean two things by `C#` and `C++`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", key).casefold().strip())


def _fixed(tx: Transaction, who: PersonKey) -> list[tuple[str, bytes]]:
    """What the application has set. Of several stored spellings of a key, the plainest comes first."""
    found = tx.execute(f"SELECT key, value FROM profiles WHERE {THEIRS}", who)
    entries = [(unescape(key), value) for key, value in found]
    return sorted(entries, key=lambda entry: (entry[0] != _same_key(entry[0]), entry[0]))


def fixed_keys(tx: Transaction, who: PersonKey) -> list[str]:
    return sorted(key for key, _ in _fixed(tx, who))


def restore(tx: Transaction, who: PersonKey, fixed: Mapping[str, str], facts: Mapping[str, Place]) -> None:
    """Puts an export's card back. A key that the person already has keeps its value, which may be newer."""
    taken = {attribute(key) for key in profile(tx, who)}
    for id, (key, value, preference) in facts.items():
        mine, which = f"WHERE {THEIRS} AND id = ? AND kind = 'fact'", (*who, escape(id))
        tx.execute(f"UPDATE memories SET preference = preference | ? {mine}", (int(preference), *which))
        if key and value and key not in taken:
            tx.execute(f"UPDATE memories SET attribute = ?, value = ? {mine}", (key, pack(value), *which))
    write(tx, who, {key: value for key, value in fixed.items() if attribute(key) not in taken})


def read(tx: Transaction, who: PersonKey) -> Card:
    hot = "AND preference = 1 AND replaced_at IS NULL ORDER BY at DESC, n DESC LIMIT ?"
    return Card(profile(tx, who), rows.where(tx, who, hot, _HOT))


def profile(tx: Transaction, who: PersonKey) -> dict[str, str]:
    learned = tx.execute(
        f"SELECT attribute, value FROM memories WHERE {THEIRS} AND attribute IS NOT NULL "
        "AND replaced_at IS NULL AND value IS NOT NULL ORDER BY at DESC LIMIT ?",
        (*who, _LEARNED_KEYS),
    )
    fixed: dict[str, tuple[str, bytes]] = {}
    for key, value in _fixed(tx, who):
        # A turn looks the segment up by that spelling.
        fixed.setdefault(same := _same_key(key), (same if same == "segment" else key, value))
    taken = {attribute(key) for key in fixed}
    entries = [*fixed.values(), *((unescape(key), value) for key, value in learned if key not in taken)]
    return dict(sorted((key, unpack(value)) for key, value in entries))


def write(tx: Transaction, who: PersonKey, values: Mapping[str, str | None]) -> dict[str, str]:
    rows.lock(tx, who)
    spellings: dict[str, list[str]] = {}
    for key, _ in _fixed(tx, who):
        spellings.setdefault(_same_key(key), []).append(key)
    for given, value in values.items():
        # A key keeps the spelling that it has, which is the one that its readers know.
        stored = spellings.setdefault(_same_key(given), [given])
        key = stored[0]
        tx.execute_many(
            f"DELETE FROM profiles WHERE {THEIRS} AND key = ?", [(*who, escape(one)) for one in stored]
        )
        tx.execute(
            f"UPDATE memories SET value = NULL WHERE {THEIRS} AND attribute = ?", (*who, attribute(key))
        )
        if value is not None:
            tx.execute("INSERT INTO profiles VALUES (?, ?, ?, ?)", (*who, escape(key), pack(value)))
    return profile(tx, who)
