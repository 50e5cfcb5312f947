"""Where a server is: a command to start, or a URL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BeforeValidator

from rondel.common.checks import Many, rule
from rondel.common.declare import checked_as
from rondel.common.errors import ConfigError
from rondel.common.jsontext import well_formed
from rondel.common.secrets import named_as_secret
from rondel.settings.delivery import secrets_in_url
from rondel.settings.values.paths import PathText
from rondel.settings.values.web import Trimmed, is_url

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


@dataclass(frozen=True, repr=False)
class Command:
    words: list[str]
    env: dict[str, str]
    cwd: Path | None

    @property
    def secrets(self) -> list[str]:
        flags = [(flag, value) for flag, value in pairwise(self.words) if re.fullmatch(r"-[\w-]+", flag)]
        flags += [word.partition("=")[::2] for word in self.words]
        return _named([*self.env.items(), *flags]) + _passwords([*self.words, *self.env.values()])


@dataclass(frozen=True, repr=False)
class Remote:
    url: str
    headers: dict[str, str]

    @property
    def secrets(self) -> list[str]:
        named = _named([*self.headers.items(), *parse_qsl(urlsplit(self.url).query)])
        # A server that echoes a credential may leave out its scheme, such as "Basic".
        return [*named, *(value.rpartition(" ")[2] for value in named), *secrets_in_url(self.url)]


def _not_text(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('must be a list of words, such as ["mcp-server-git", "--repository", "."].')
    return command


Word = Annotated[
    PathText,
    rule(
        lambda word: "\0" not in word and well_formed(word) == word,
        "holds a NUL or broken Unicode, which a program cannot be given.",
    ),
]
Words = Annotated[
    Many[Word],
    BeforeValidator(_not_text),
    rule(lambda words: words and words[0], "is empty. Its first word names the program to start."),
]
Variable = Annotated[
    str, checked_as(Word), rule(lambda name: name and "=" not in name, "cannot be empty or hold '='.")
]
Address = Annotated[Trimmed, rule(is_url, "must be an address such as https://example.com/mcp.")]


def remote_of(url: str, token: str | None, headers: Mapping[str, str]) -> Remote:
    if token is None:
        return Remote(url, dict(headers))
    if "authorization" in map(str.lower, headers):
        raise ConfigError("Give token or an Authorization header, not both.")
    if not token:
        raise ConfigError("token is empty. Set it, or leave it out.")
    return Remote(url, {**headers, "Authorization": f"Bearer {token.removeprefix('Bearer ')}"})


def _named(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [secret for name, value in pairs for secret in named_as_secret({name: value}) if secret]


def _passwords(texts: Iterable[str]) -> list[str]:
    return [
        form for text in texts for found in _URL_PASSWORD.findall(text) for form in (found, unquote(found))
    ]
