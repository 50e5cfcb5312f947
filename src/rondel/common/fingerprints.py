"""Lets a process recognise a secret that only another process was told, though no secret is stored."""

import hashlib
import os
from collections.abc import Iterable, Iterator

# A shorter value could be found by trying guesses against its fingerprint.
_SHORTEST = 16


def of(secrets: Iterable[str]) -> list[str]:
    """For each one that is long enough: its length, a salt and its hash."""
    salt = os.urandom(16).hex()
    return sorted(f"{len(one)}:{salt}:{_hash(salt, one)}" for one in secrets if len(one) >= _SHORTEST)


def matches(fingerprint: str, text: str) -> bool:
    _, salt, wanted = fingerprint.split(":")
    return _hash(salt, text) == wanted


def found_in(text: str, fingerprints: Iterable[str]) -> Iterator[str]:
    for length, salt, wanted in (one.split(":") for one in fingerprints):
        pieces = (text[at : at + int(length)] for at in range(len(text) - int(length) + 1))
        if secret := next((piece for piece in pieces if _hash(salt, piece) == wanted), None):
            yield secret


def _hash(salt: str, text: str) -> str:
    return hashlib.blake2s(f"{salt}{text}".encode(errors="replace"), digest_size=16).hexdigest()
