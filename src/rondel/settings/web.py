"""Checks on the addresses and headers that settings hold."""

import re
from urllib.parse import urlsplit

from rondel.common import checks
from rondel.common.errors import ConfigError

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")


def is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(sound) and url.isprintable() and " " not in url


def check_url(name: str, value: object) -> str:
    if not is_url(url := checks.text(name, value).strip()):
        raise ConfigError(f"{name} must be an address such as http://127.0.0.1:8000/v1.")
    if urlsplit(url).username is not None:
        raise ConfigError(f"{name} must not hold a user name or password. Use api_key or headers.")
    return url


def check_header(name: str, value: object) -> str:
    line = checks.text(name, value).strip()
    if not _HEADER_VALUE.fullmatch(line):
        raise ConfigError(
            f"{name} holds a line break or a character that is not ASCII. Copy it again, as one line."
        )
    return line


def check_headers(headers: object) -> dict[str, str]:
    checked = {}
    for name, value in checks.table("headers", headers).items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} is not the name of an HTTP header.")
        checked[name.lower()] = check_header(f"headers.{name}", value)
    return checked
