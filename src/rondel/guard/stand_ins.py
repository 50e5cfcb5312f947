"""Tells a credential from what only stands in for one: a placeholder, a stock value or a look-alike."""

import base64
import re
from collections.abc import Callable
from itertools import groupby
from urllib.parse import unquote

from rondel.common.secrets import REDACTED
from rondel.guard.credentials import (
    CREDENTIALS,
    PRIVATE_KEY,
    SEEN_WHOLE,
    TOKENS,
    URL_PASSWORD,
    is_placeholder,
)
from rondel.guard.given import RunInputs
from rondel.guard.scanner import Redactor, Shape

_WORD = r"(?:[a-z]{1,15}|[A-Z]{1,15}|[A-Z]?[a-z]{3,15}(?:[A-Z][a-z]{2,15}){0,4})"
_FILLER = r"[A-Za-z0-9]{0,8}?(?:x{4,}|X{4,}|0{8,})"
_PART = re.compile(rf"{_WORD}?[0-9]{{0,8}}|{_FILLER}")
_TELLING = re.compile(rf"[A-Za-z]{{4,}}[0-9]*|{_FILLER}")
# AWS ends the keys in its manuals so.
_DOCUMENTED = ("EXAMPLE", "EXAMPLEKEY")
# The passwords of quick starts. One that is missing here still passes, unless the run read it somewhere.
_STOCK = re.compile(
    r"(?i)(?:[a-z_-]*(?:pass(?:word)?|secret|token)(?:[_-]?here)?|change[_-]?(?:me|it|this)"
    r"|example|postgres|mysql|root|admin|guest|test)(?:1|123)?"
)
_PORT_IN_A_LIST = re.compile(r"[0-9]{2,5}[,;|)\]].*")


def _spelt_out(key: str) -> bool:
    """Made of words, short numbers and filler, as xoxb-your-bot-token or ghp_xxxxxxxx is."""
    parts = re.split("[_/.-]", key)
    return all(map(_PART.fullmatch, parts)) and any(map(_TELLING.fullmatch, parts[1:] or parts))


def _stock(user: str, password: str) -> bool:
    return password == user or is_placeholder(password) or bool(_STOCK.fullmatch(password))


def _stock_basic(token: str) -> bool:
    try:
        user, colon, password = base64.b64decode(token, validate=True).decode().partition(":")
    except ValueError:
        return False
    return bool(colon) and _stock(user, password)


def _generated(password: str) -> bool:
    """Long, and it changes between digits, capitals, small letters and signs more often than words do."""
    runs = sum(1 for _ in groupby(password, lambda one: (one.isdigit(), one.isupper(), one.islower())))
    return len(password) >= 10 and runs >= 5 and runs * 3 > len(password)


class CredentialRedactor(Redactor):
    def __init__(self, given: RunInputs, found: Callable[[str], bool]) -> None:
        super().__init__(CREDENTIALS, REDACTED, found)
        self._given = given

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        # What passes is still searched inside, because a token that the person typed may be a real key.
        return None if self._passes(shape, match) else super().replace(shape, match)

    def _passes(self, shape: Shape, match: re.Match[str]) -> bool:
        value = match[match.lastindex or 0]
        if shape is PRIVATE_KEY:  # A stand-in key ends before its first full line.
            return value.endswith("-----")
        if shape is URL_PASSWORD:
            return self._harmless(match[0].removeprefix("://").partition(":")[0], value)
        if shape in TOKENS and (_stock_basic(value) or value in self._given.typed):
            return True
        return len(value) < SEEN_WHOLE and (value.endswith(_DOCUMENTED) or _spelt_out(value))

    def _harmless(self, user: str, password: str) -> bool:
        given = self._given
        if _stock(user, password) or _PORT_IN_A_LIST.fullmatch(password):
            return True
        # A plain word proves nothing by standing somewhere in a text, unless it stands there as a password.
        sign = f":{password}@" if password.isalpha() or len(password) < 6 else unquote(password)
        if sign in given.typed or re.search(rf"(?<!\w){re.escape(password)}(?!\w)", given.typed):
            return True
        # An example that the model made up gives nothing away.
        return given.complete and sign not in given.text and not _generated(password)
