"""The settings of the HTTP service."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.settings.web import check_url

Role = Literal["admin", "service", "approver", "user"]
ROLES: tuple[Role, ...] = get_args(Role)

_USER_REQUESTS_PER_MINUTE = 120
_JWT_KEYS = ("secret", "jwks_url", "issuer", "audience", "algorithms", "user_claim", "tenant", "tenant_claim")
# RFC 7518 asks for a secret as long as the hash.
_SECRET_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
_PUBLIC_KEY = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")


class Server:
    """`host` and `port` are for `rondel serve`. The rest also applies to `Runtime.asgi()`.

    `requests_per_minute` maps roles to limits, where 0 is no limit. `jwt` lets end users in with tokens from
    your own identity provider. docs/serving.md describes every setting.
    """

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        cors: Sequence[str] = (),
        jwt: Mapping[str, Any] | None = None,
        requests_per_minute: Mapping[str, int] | None = None,
        max_body_bytes: int = limits.BODY_BYTES,
        max_queued: int = 10_000,
        max_queued_per_user: int = 100,
        max_streams_per_user: int = 50,
        keep_alive_seconds: float = 15,
        stall_seconds: float = 30,
        user_profile_keys: Sequence[str] = (),
    ) -> None:
        self.host = _filled("host", host)
        self.port = check_port(port)
        self.cors = [_origin(one) for one in checks.listed("cors", cors)]
        self.jwt = None if jwt is None else Jwt(checks.known_keys("jwt", jwt, _JWT_KEYS))
        rates = {} if requests_per_minute is None else requests_per_minute
        self.requests_per_minute = {"user": _USER_REQUESTS_PER_MINUTE} | {
            role: checks.whole(f"requests_per_minute.{role}", rate, least=0)
            for role, rate in checks.known_keys("requests_per_minute", rates, ROLES).items()
        }
        self.max_body_bytes = checks.whole("max_body_bytes", max_body_bytes)
        self.max_queued = checks.whole("max_queued", max_queued)
        self.max_queued_per_user = checks.whole("max_queued_per_user", max_queued_per_user)
        self.max_streams_per_user = checks.whole("max_streams_per_user", max_streams_per_user)
        self.keep_alive_seconds = checks.seconds("keep_alive_seconds", keep_alive_seconds)
        self.stall_seconds = checks.seconds("stall_seconds", stall_seconds)
        self.user_profile_keys = [
            _filled("A profile key", key) for key in checks.listed("user_profile_keys", user_profile_keys)
        ]
        if any(key.strip().casefold() == "segment" for key in self.user_profile_keys):
            raise ConfigError(
                "user_profile_keys cannot hold 'segment', which chooses the tone and the model."
            )
        self.secrets = [self.jwt.secret] if self.jwt and self.jwt.secret else []


class Jwt:
    def __init__(self, table: Mapping[str, Any]) -> None:
        def text(key: str) -> str | None:
            return _filled(f"jwt.{key}", table[key]) if key in table else None

        if ("secret" in table) == ("jwks_url" in table):
            raise ConfigError("jwt needs either a secret or a jwks_url, and not both.")
        if "issuer" not in table or "audience" not in table:
            raise ConfigError("jwt needs an issuer and an audience, or tokens for other services would pass.")
        if "tenant" in table and "tenant_claim" in table:
            raise ConfigError("jwt takes a tenant or a tenant_claim, and not both.")
        self.secret = text("secret")
        self.jwks_url = _jwks_url(table["jwks_url"]) if "jwks_url" in table else None
        self.issuer = text("issuer")
        self.audience = text("audience")
        self.user_claim = text("user_claim") or "sub"
        self.tenant = text("tenant")
        self.tenant_claim = text("tenant_claim")
        usual = ["HS256"] if self.secret else ["RS256", "ES256"]
        self.algorithms: list[str] = checks.listed("jwt.algorithms", table.get("algorithms", usual))
        if not self.algorithms:
            raise ConfigError(f"jwt.algorithms is empty. Leave it out for {', '.join(usual)}.")
        for algorithm in self.algorithms:
            checks.choice("jwt.algorithms", algorithm, _SECRET_BYTES if self.secret else _PUBLIC_KEY)
            if self.secret and len(self.secret.encode(errors="replace")) < _SECRET_BYTES[algorithm]:
                raise ConfigError(f"jwt.secret must be at least {_SECRET_BYTES[algorithm]} bytes long.")


def check_port(port: object) -> int:
    # "${PORT}" in the settings file gives text.
    number = int(port) if isinstance(port, str) and port.isdecimal() and len(port) <= 5 else port
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number <= 65535:
        raise ConfigError(f"port must be a number from 0 to 65535, not {port!r}.")
    return number


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _filled(name: str, value: object) -> str:
    if not (text := checks.text(name, value)).strip():
        raise ConfigError(f"{name} is empty.")
    return text


def _origin(value: object) -> str:
    if value == "*":
        return "*"
    parts = urlsplit(check_url("An origin in cors", value))
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ConfigError("An origin in cors has no path. Write it as https://app.example.com.")
    return f"{parts.scheme}://{parts.netloc}".lower()


def _jwks_url(value: object) -> str:
    parts = urlsplit(url := check_url("jwt.jwks_url", value))
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ConfigError("jwt.jwks_url must start with https://, since whoever can change it can sign in.")
    return url
