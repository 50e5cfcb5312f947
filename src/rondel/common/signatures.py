"""The name that goes on record for someone who passes on a user's own decision."""

import re

from rondel.common import limits


def on_behalf(signature: str, user: str) -> str:
    return f"{signature} for {user}"[: limits.NAME_CHARS]


def is_on_behalf(by: str, user: str) -> bool:
    return any(by == on_behalf(by[: found.start()], user) for found in re.finditer("(?= for )", by))
