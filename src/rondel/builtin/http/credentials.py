"""What the http tool adds to requests for one origin, out of the model's sight."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from yarl import URL

from rondel.builtin.http.addresses import Hosts, Refused, host_and_port, is_loopback, parse_url
from rondel.common import checks
from rondel.common.errors import ConfigError

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def is_header(name: str, value: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))


class Added(NamedTuple):
    headers: dict[str, str]  # Names are in lower case.
    query: dict[str, str]


class Credentials:
    def __init__(self, settings: Mapping[str, object], hosts: Hosts) -> None:
        self._origins: dict[tuple[str, str, int], Added] = {}
        for key, table in checks.table("credentials", settings).items():
            origins = _origins(key, hosts)
            where = f"credentials for {key}"
            parts = checks.known_keys(f"The table of {where}", table, Added._fields)
            headers, query = (_texts(f"the {part} of {where}", parts.get(part, {})) for part in Added._fields)
            for name, value in headers.items():
                if not is_header(name, value):
                    raise ConfigError(f"In {where}, the header {name!r} must be one line of ASCII text.")
            added = Added({name.lower(): value for name, value in headers.items()}, query)
            self._origins |= dict.fromkeys(origins, added)

    def of(self, url: URL) -> Added:
        return self._origins.get((url.scheme, *host_and_port(url))) or Added({}, {})

    @property
    def secrets(self) -> list[str]:
        """Whole values, and the token alone of a value such as "Bearer TOKEN"."""
        values = [value for added in self._origins.values() for part in added for value in part.values()]
        return list(dict.fromkeys([*values, *(value.rpartition(" ")[2] for value in values)]))


def _texts(name: str, table: object) -> dict[str, str]:
    texts = {}
    for key, value in checks.table(f"The table of {name}", table).items():
        # A key that was read from a file often ends in a newline.
        texts[key] = checks.text(f"{key} in {name}", value).strip()
        if not texts[key]:
            raise ConfigError(f"{key} in {name} is empty.")
    return texts


def _origins(key: str, hosts: Hosts) -> list[tuple[str, str, int]]:
    """A bare host means https. On loopback, where nobody listens in, it means http too."""
    try:
        url = parse_url(key if "://" in key else f"https://{key}")
        if url.path != "/" or url.query_string:
            raise Refused("Leave out the path.")
        urls = [url]
        if "://" not in key and is_loopback(host_and_port(url)[0]):
            urls.append(parse_url(f"http://{key}"))
        hosts.check_name(*host_and_port(url))
    except Refused as error:
        shown = key.rpartition("@")[2].partition("?")[0]
        raise ConfigError(
            f"credentials must be for one exact, allowed host, not {shown!r}. {error}"
        ) from None
    return [(url.scheme, *host_and_port(url)) for url in urls]
