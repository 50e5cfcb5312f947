"""The services that a large fleet runs on."""

import re
from typing import Annotated
from urllib.parse import unquote, urlsplit

from rondel.common.checks import Filled, rule
from rondel.common.declare import check_fields, setting, settings
from rondel.common.errors import ConfigError

_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")
_VALKEY_SCHEMES = ("redis", "rediss", "valkey", "valkeys")
_TLS_FILES = ("tls_ca", "tls_cert", "tls_key")


def _is_host_and_port(address: str) -> bool:
    return bool((parts := _HOST_AND_PORT.fullmatch(address)) and 0 < int(parts["port"]) < 2**16)


def _is_valkey_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.scheme in _VALKEY_SCHEMES and parts.hostname and parts.port != 0)
    except ValueError:
        return False


_Address = Annotated[str, rule(_is_host_and_port, 'must be HOST:PORT, such as "127.0.0.1:7233".')]
_Url = Annotated[str, rule(_is_valkey_url, 'must be an address such as "redis://127.0.0.1:6379".')]


@settings
class Fleet:
    """Temporal dispatches runs and keeps timers, and Valkey carries what is live. Each works alone.

    Both need PostgreSQL. Give every process on one database the same.
    """

    temporal: _Address | None = setting(None, "The Temporal service, as HOST:PORT.")
    namespace: Filled = setting("default", "The namespace in Temporal.")
    api_key: Filled | None = setting(None, "The API key for Temporal.")
    tls: bool | None = setting(None, "Whether Temporal is reached over TLS. A key or a TLS file implies it.")
    tls_ca: Filled | None = setting(None, "A PEM file with the authority that signed Temporal's certificate.")
    tls_cert: Filled | None = setting(None, "A PEM file with the client's certificate, for mutual TLS.")
    tls_key: Filled | None = setting(None, "A PEM file with the private key of tls_cert.")
    valkey: _Url | None = setting(None, "Valkey, as a redis:// or rediss:// address.")

    paths = _TLS_FILES

    def __post_init__(self) -> None:
        check_fields(self)
        files = [name for name in _TLS_FILES if getattr(self, name)]
        if not self.temporal and (files or self.api_key or self.tls or self.namespace != "default"):
            raise ConfigError("namespace, api_key and TLS are settings of Temporal. Set temporal too.")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ConfigError("Give tls_cert and tls_key together.")
        if files and self.tls is False:
            raise ConfigError(f"{files[0]} is for TLS, and tls is false.")
        self.tls = bool(files or self.api_key) if self.tls is None else self.tls
        password = urlsplit(self.valkey or "").password or ""
        self.secrets = [one for one in (self.api_key, password, unquote(password)) if one]
