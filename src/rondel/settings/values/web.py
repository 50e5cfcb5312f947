"""The addresses and headers that settings hold."""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from rondel.common.checks import Check, checker, rule

# RFC 9110's token, and the ASCII among its field values.
is_header_name = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+").fullmatch
is_header_value = re.compile(r"[\t -~]*").fullmatch


def is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(sound) and url.isprintable() and " " not in url


# A value that was read from a file often ends in a line break.
Trimmed = Annotated[str, AfterValidator(str.strip)]
Url = Annotated[
    Trimmed,
    rule(is_url, "must be an address such as http://127.0.0.1:8000/v1."),
    rule(
        lambda url: "@" not in urlsplit(url).netloc,
        "must not hold a user name or password. Use api_key or headers.",
    ),
]
HeaderName = Annotated[str, rule(is_header_name, "has a space, a colon or another sign that HTTP forbids.")]
HeaderValue = Annotated[
    Trimmed,
    rule(is_header_value, "holds a line break or a character that is not ASCII. Copy it again, as one line."),
]
Headers = Annotated[
    Mapping[HeaderName, HeaderValue],
    AfterValidator(lambda headers: {name.lower(): value for name, value in headers.items()}),
]

check_url: Check[str] = checker(Url)
check_header: Check[str] = checker(HeaderValue)
