"""Time zones, by their IANA names."""

import contextlib
import re
from collections.abc import Mapping
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest

# A name becomes a path and a module's name, and a model may have made it up.
_NAME = re.compile(r"[A-Za-z][\w+-]{0,30}(/[A-Za-z][\w+-]{0,30}){0,3}", re.ASCII)


def find(name: str) -> ZoneInfo | None:
    if _NAME.fullmatch(name):
        with contextlib.suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
    return None


def checked(label: str, value: object) -> ZoneInfo:
    if zone := find(name := checks.text(label, value)):
        return zone
    hint = nearest(name[:100], available_timezones())
    hint = hint if hint.startswith("Did") else "Name one as Region/City, such as Europe/Berlin."
    raise ConfigError(f"{label} must be a time zone, and there is none named {name[:100]!r}. {hint}")


def of_machine() -> ZoneInfo:
    import tzlocal

    return ZoneInfo(tzlocal.get_localzone_name() or "UTC")


def of_profile(profile: Mapping[str, str]) -> ZoneInfo | None:
    """The person's time zone. A value that was learned from a conversation may name none, and is ignored."""
    return next(filter(None, (find(value) for key, value in profile.items() if is_profile_key(key))), None)


def is_profile_key(key: str) -> bool:
    """Whether a profile holds the person's zone under this key."""
    return key.strip().casefold() == "timezone"
