"""Tells a credential from what only stands in for one: a placeholder, a stock value or a look-alike."""

import base64
import re
from collections.abc import Callable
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
_PART = re.compile(rf"{_WORD}?[0-9]{{0,8}}(?:v[0-9])?|{_FILLER}")
_TELLING = re.compile(rf"[A-Za-z]{{4,}}[0-9]*|{_FILLER}")
# AWS ends the keys in its manuals so.
_DOCUMENTED = ("EXAMPLE", "EXAMPLEKEY")
# What quick starts build their passwords and tokens of. One that is missing passes unless the run read it.
_STOCK = re.compile(
    r"(?i)(?:(?:my|your|db|strong|api|access|key|token|secret|here|p[a4@]ss(?:w[o0]r?d)?|change|me|it|this"
    rf"|example|postgres|mysql|root|admin|guest|test)[_!-]?){{1,6}}(?:1|123|1234)?!?|(?:[a-z]+[_-])?{_FILLER}"
)
_PLAIN_WORD = re.compile(r"[^\W\d_][^\W\dA-Z_]{0,11}[0-9]{0,4}")
# Loopback, the names that RFC 2606 keeps for examples, and the word that stands for any host.
_NOWHERE = re.compile(
    r"(?i)(?:(?:.*\.)?(?:localhost|example(?:\.com|\.org|\.net)?|test|invalid)"
    r"|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\]|host(?:name)?)\.?"
)
# As in http://localhost:3000,ana@shop.example, which holds no password.
_ADDRESS_THEN_EMAIL = re.compile(r"(?:localhost|.+\..+):[0-9]{2,5}[,;|)\]]+[a-z._+-]+")
# Every provider's `sk-` key has a long unbroken part. Slovak file names and stock numbers have none.
_SHORT_PARTS = re.compile(r"sk(?:[_-]+[A-Za-z0-9]{1,12}){3,}")


def _spelt_out(key: str) -> bool:
    """Made of words, short numbers and filler, as xoxb-your-bot-token or ghp_xxxxxxxx is."""
    parts = re.split("[_/.-]", key)
    return all(map(_PART.fullmatch, parts)) and any(map(_TELLING.fullmatch, parts[1:] or parts))


def _is_stock(password: str) -> bool:
    return is_placeholder(password) or bool(_STOCK.fullmatch(password))


def _login_in(token: str) -> list[str]:
    """The user and the password of basic authentication."""
    try:
        return base64.b64decode(token, validate=True).decode().split(":", 1)
    except ValueError:
        return []


class CredentialRedactor(Redactor):
    def __init__(self, given: RunInputs, found: Callable[[str], bool]) -> None:
        super().__init__(CREDENTIALS, REDACTED, found)
        self._given = given

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        # What passes is still searched inside, because a token that the person typed may be a real key.
        if shape is not URL_PASSWORD:
            return None if self._passes(shape, match[match.lastindex or 0]) else super().replace(shape, match)
        user, host = match[0].removeprefix("://").partition(":")[0], match[0].rpartition("@")[2]
        if self._harmless(user, match[1], host) or not self._found(match[1]):
            return None
        return f"://{REDACTED if user == match[1] else user}:{REDACTED}", match.end(1)

    def _passes(self, shape: Shape, value: str) -> bool:
        if shape is PRIVATE_KEY:  # A stand-in key ends before its first full line.
            return value.endswith("-----")
        if shape in TOKENS:
            if value in self._given.typed or _STOCK.fullmatch(value) or re.fullmatch("[A-Z][a-z]+", value):
                return True
            if len(login := _login_in(value)) < 2:
                return self._made_up(value)
            return _is_stock(login[1]) or (self._made_up(value) and self._harmless(*login))
        return len(value) < SEEN_WHOLE and bool(
            value.endswith(_DOCUMENTED)
            or _spelt_out(value)
            or (_SHORT_PARTS.fullmatch(value) and self._made_up(value))
        )

    def _harmless(self, user: str, password: str, host: str = "") -> bool:
        given, plain = self._given, unquote(password)
        if _is_stock(plain) or _ADDRESS_THEN_EMAIL.fullmatch(f"{user}:{password}"):
            return True
        if any(re.search(rf"(?<!\w){re.escape(form)}(?!\w)", given.typed) for form in (password, plain)):
            return True
        if not _PLAIN_WORD.fullmatch(plain):
            return self._made_up(password) and self._made_up(plain)
        if _NOWHERE.fullmatch(host) or (user == password and "." not in host):
            # A sample such as scott:tiger, unless the model only changed the host.
            others = re.findall(rf":{plain}@([\w.-]+)", given.text)
            return all(other == host or _NOWHERE.fullmatch(other) for other in others)
        # A word proves nothing by standing somewhere in a text, unless it stands there as a value.
        before = r"""[:=]\s*["'`]?""" if plain.isalpha() else ""
        return given.complete and not re.search(rf"{before}{plain}(?!\w)", given.text)

    def _made_up(self, value: str) -> bool:
        """What is in none of the run's inputs or results gives nothing away."""
        # A match may run on past the secret, into Markdown or up to the @ of an email address.
        first = value.partition("@")[0]
        return self._given.complete and (first if len(first) >= 6 else value)[:16] not in self._given.text
