"""Where a server is: a command to start, or a URL."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.common.jsontext import well_formed
from rondel.common.secrets import named_as_secret
from rondel.settings.delivery import secrets_in_url
from rondel.settings.web import check_header, is_url

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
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


def command_of(command: object, env: object, cwd: object) -> Command:
    if isinstance(command, str):
        raise ConfigError('command must be a list of words, such as ["mcp-server-git", "--repository", "."].')
    words = [_word("Each word of command", word) for word in checks.listed("command", command)]
    if not words or not words[0]:
        raise ConfigError("command is empty. Its first word names the program to start.")
    variables = {name: _word(f"env.{name}", value) for name, value in checks.table("env", env).items()}
    for name in variables:
        if not _word("A name in env", name) or "=" in name:
            raise ConfigError("A name in env cannot be empty or hold '='.")
    return Command(words, variables, None if cwd is None else Path(_word("cwd", cwd)).expanduser().absolute())


def remote_of(url: object, token: object, headers: object) -> Remote:
    address = checks.text("url", url).strip()
    if not is_url(address):
        raise ConfigError("url must be an address such as https://example.com/mcp.")

    sent = {
        name: check_header(f"headers.{name}", value)
        for name, value in checks.table("headers", headers).items()
    }
    if not all(map(_HEADER_NAME.fullmatch, sent)):
        raise ConfigError("A name in headers has a space, a colon or another sign that HTTP forbids there.")
    if token is not None:
        if "authorization" in map(str.lower, sent):
            raise ConfigError("Give token or an Authorization header, not both.")
        if not (bare := check_header("token", token).removeprefix("Bearer ")):
            raise ConfigError("token is empty. Set it, or leave it out.")
        sent["Authorization"] = f"Bearer {bare}"
    return Remote(address, sent)


def _word(name: str, value: object) -> str:
    word = checks.text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "\0" in word or well_formed(word) != word:
        raise ConfigError(f"{name} holds a NUL or broken Unicode, which a program cannot be given.")
    return word


def _named(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [secret for name, value in pairs for secret in named_as_secret({name: value}) if secret]


def _passwords(texts: Iterable[str]) -> list[str]:
    return [
        form for text in texts for found in _URL_PASSWORD.findall(text) for form in (found, unquote(found))
    ]
