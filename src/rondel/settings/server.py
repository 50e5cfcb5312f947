"""The settings of the HTTP service."""

import functools
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator
from pydantic_core import core_schema

from rondel.common import checks, limits
from rondel.common.checks import Count, Filled, Many, Seconds, Whole, checker, must_be
from rondel.common.declare import Kept, check_fields, checked_as, setting, settings, table_of
from rondel.common.errors import ConfigError
from rondel.common.network import is_loopback
from rondel.settings.values.web import Url, check_url

Role = Literal["admin", "service", "approver", "user"]
ROLES: tuple[Role, ...] = get_args(Role)

_USER_REQUESTS_PER_MINUTE = 120
# RFC 7518 asks for a secret as long as the hash.
_SECRET_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
_PUBLIC_KEY = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")


def _origin(value: str) -> str:
    if value == "*":
        return value
    parts = urlsplit(check_url("An origin in cors", value))
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ConfigError("An origin in cors has no path. Write it as https://app.example.com.")
    return f"{parts.scheme}://{parts.netloc}".lower()


def _header(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ConfigError("user_header is the name of a header, such as X-OpenWebUI-User-Id.")
    return name


# "${PORT}" in the settings file gives text.
_Port = Annotated[
    int,
    must_be("a number from 0 to 65535", core_schema.int_schema(ge=0, le=65535)),
    BeforeValidator(
        lambda port: int(port) if isinstance(port, str) and port.isdecimal() and len(port) < 6 else port,
        int | str,
    ),
]
_Rates = Kept[dict[str, int], Annotated[Mapping[str, int], checked_as(Mapping[Role, Count])] | None]
check_port = functools.partial(checker(_Port), "port")


@settings
class Jwt:
    issuer: Filled
    audience: Filled
    secret: Kept[str | None, Filled] = setting(None, "The shared secret that tokens are signed with.")
    jwks_url: Kept[str | None, Url] = setting(None, "Where the issuer publishes its keys.")
    algorithms: Kept[list[str], Many[str]] = setting(None, "By default HS256, or RS256 and ES256.")
    user_claim: Filled = setting("sub", "The claim that names the user.")
    tenant: Kept[str | None, Filled] = setting(None, "The tenant of every token.")
    tenant_claim: Kept[str | None, Filled] = setting(None, "The claim that names the tenant.")

    def __post_init__(self) -> None:
        check_fields(self, "jwt.{}")
        if (self.secret is None) == (self.jwks_url is None):
            raise ConfigError("jwt needs either a secret or a jwks_url, and not both.")
        if self.tenant and self.tenant_claim:
            raise ConfigError("jwt takes a tenant or a tenant_claim, and not both.")
        if (keys := urlsplit(self.jwks_url or "")).scheme == "http" and not is_loopback(keys.hostname or ""):
            raise ConfigError(
                "jwt.jwks_url must start with https://, since whoever can change it can sign in."
            )
        usual = ["HS256"] if self.secret else ["RS256", "ES256"]
        if self.algorithms == []:
            raise ConfigError(f"jwt.algorithms is empty. Leave it out for {', '.join(usual)}.")
        self.algorithms = self.algorithms or usual
        for algorithm in self.algorithms:
            checks.choice("jwt.algorithms", algorithm, _SECRET_BYTES if self.secret else _PUBLIC_KEY)
            if self.secret and len(self.secret.encode(errors="replace")) < _SECRET_BYTES[algorithm]:
                raise ConfigError(f"jwt.secret must be at least {_SECRET_BYTES[algorithm]} bytes long.")


_Jwt = Annotated[
    Mapping[str, Any], table_of(Jwt, "an issuer and an audience, or tokens for other services would pass")
]


@settings
class Server:
    """`host` and `port` are for `rondel serve`. The rest also applies to `Runtime.asgi()`."""

    host: Filled = setting("127.0.0.1", "The address to listen on.")
    port: _Port = setting(8000, "The port to listen on.")
    url: Url | None = setting(None, "Where people's browsers reach it, for signing in to MCP servers.")
    cors: Many[Annotated[str, AfterValidator(_origin)]] = setting(
        (), "The origins that browsers may call from."
    )
    jwt: Kept[Jwt | None, _Jwt | None] = setting(None, "Lets users in with your identity provider's tokens.")
    requests_per_minute: _Rates = setting(None, "A limit for each role, where 0 is no limit.")
    max_body_bytes: Whole = setting(limits.BODY_BYTES, "The largest request.")
    max_queued: Whole = setting(10_000, "The most runs that may be queued.")
    max_queued_per_user: Whole = setting(100, "The most runs that one user may have queued.")
    max_streams_per_user: Whole = setting(50, "The most streams that one user may have open.")
    keep_alive_seconds: Seconds = setting(15.0, "How often a quiet stream is sent a comment.")
    stall_seconds: Seconds = setting(30.0, "How long a client may stall before it is dropped.")
    user_header: Annotated[str, AfterValidator(_header)] | None = setting(
        None, "The header in which a front end with a service key names the user."
    )
    user_profile_keys: Kept[list[str], Many[Filled]] = setting((), "The profile keys that users may set.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.requests_per_minute = {"user": _USER_REQUESTS_PER_MINUTE} | (self.requests_per_minute or {})
        if any(key.strip().casefold() == "segment" for key in self.user_profile_keys):
            raise ConfigError(
                "user_profile_keys cannot hold 'segment', which chooses the tone and the model."
            )
        self.secrets = [self.jwt.secret] if self.jwt and self.jwt.secret else []
        if self.url and any(sign in self.url for sign in "?#{}@"):
            raise ConfigError("url has only a host and perhaps a path, as https://example.com/agents does.")

    @property
    def public_url(self) -> str:
        return (self.url or f"http://127.0.0.1:{self.port}").rstrip("/")
