"""What the http tool adds to requests for one origin, out of the model's sight."""

from collections.abc import Mapping
from typing import Annotated, Any

from yarl import URL

from rondel.builtin.http.addresses import Hosts, Refused, host_and_port, is_loopback, parse_url
from rondel.common import checks
from rondel.common.checks import checker, rule
from rondel.common.declare import Kept, Table, check_fields, setting, settings, table_of, written
from rondel.common.errors import ConfigError
from rondel.settings.values.web import HeaderName, HeaderValue, Trimmed

_FILLED = rule(bool, "is empty.")
_Headers = Kept[dict[str, str], Mapping[HeaderName, Annotated[HeaderValue, _FILLED]] | None]


@settings
class Added:
    headers: _Headers = setting(None, "Added to each request.")
    query: Table[Annotated[Trimmed, _FILLED]] = setting(None, "Added to each request's query.")

    def __post_init__(self) -> None:
        check_fields(self, "added.{}")
        self.headers = {name.lower(): value for name, value in (self.headers or {}).items()}
        self.query = self.query or {}


# `CredentialsByOrigin` checks each table only after its host, since a wrong host may hold a password.
Credential = Annotated[Mapping[str, Mapping[str, str]], written(Added)]
_read = checker(Annotated[Any, table_of(Added)])


class CredentialsByOrigin:
    def __init__(self, settings: Mapping[str, object], hosts: Hosts) -> None:
        self._origins: dict[tuple[str, str, int], Added] = {}
        for key, table in checks.table("credentials", settings).items():
            origins = _origins(key, hosts)
            self._origins |= dict.fromkeys(origins, _read(f"credentials.{key}", table))

    def of(self, url: URL) -> Added:
        return self._origins.get((url.scheme, *host_and_port(url))) or Added()

    @property
    def secrets(self) -> list[str]:
        """Whole values, and the token alone of a value such as "Bearer TOKEN"."""
        values = [
            value
            for added in self._origins.values()
            for value in (*added.headers.values(), *added.query.values())
        ]
        return list(dict.fromkeys([*values, *(value.rpartition(" ")[2] for value in values)]))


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
