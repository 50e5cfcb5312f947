"""The secrets that webhooks are signed with, those that come in and those that go out."""

import base64
import re
from collections.abc import Sequence
from typing import Annotated

from rondel.common import checks
from rondel.common.declare import written
from rondel.common.errors import ConfigError

PREFIX = "whsec_"
_BASE64 = re.compile(r"([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3})?={0,2}")
_MISSING = (
    "is missing, empty or not one line. Give it the value that the other side has. "
    "If it is a ${NAME}, fill that variable in, in the environment or in .env."
)
Secret = Annotated[str | Sequence[str], written(str | list[str]), checks.rule(bool, _MISSING)]


def checked(name: str, given: object, *, standard: bool) -> list[str]:
    """One secret, or a list of them for rotation."""
    listed = given if isinstance(given, list | tuple) else ["" if given is None else given]
    # A secret that was read from a file often ends in a line break.
    secrets = [checks.text(name, one).strip("\r\n") for one in listed]
    if not secrets or not all(one.strip() and one.isprintable() for one in secrets):
        raise ConfigError(f"{name} {_MISSING}")
    if standard and not all(map(standard_keys, secrets)):
        raise ConfigError(f"{name} starts with {PREFIX}, and the rest is not base64. Copy it whole.")
    return secrets


def standard_keys(secret: str) -> list[bytes]:
    """The keys that a Standard Webhooks secret may stand for.

    After the prefix comes base64, and other text is its own bytes. The prefix is optional to verifiers, so
    text that is also base64 is read both ways.
    """
    encoded = secret.strip().removeprefix(PREFIX)
    decoded = [base64.b64decode(f"{encoded}==")] if _BASE64.fullmatch(encoded) else []
    return decoded if secret.strip().startswith(PREFIX) else [secret.encode(), *decoded]
