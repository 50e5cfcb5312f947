"""JSON Web Tokens from the application's own identity provider. They always stand for an end user."""

import asyncio
import contextlib
import math
import time
from typing import Any

import aiohttp
import jwt

from rondel.common import jsontext, limits
from rondel.common.network import cause_of, proxy_for
from rondel.server.answers import Problem
from rondel.server.auth.caller import Caller
from rondel.server.logs import log
from rondel.settings.server import Jwt
from rondel.settings.tenant import DEFAULT_TENANT

_CLOCK_SKEW = 10
_FRESH_SECONDS = 300
# Anyone can send a token with an unknown key id, and that must not become a request each time.
_RETRY_SECONDS = 10
_STALE_SECONDS = 3_600
_FETCH_SECONDS = 5
_JWKS_BYTES = 1_000_000

_FAULTS = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.MissingRequiredClaimError: "lacks one of the claims exp, iss and aud",
    jwt.InvalidAlgorithmError: "is signed with an algorithm that is not accepted",
}


class JwtVerifier:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()

    async def caller(self, token: str) -> Caller:
        settings = self._settings
        try:
            # Cognito's access tokens have no `aud`, and name the application in `client_id`.
            has_audience = "aud" in jwt.decode(token, options={"verify_signature": False})
            claims = jwt.decode(
                token,
                settings.secret or await self._key(jwt.get_unverified_header(token)),
                algorithms=settings.algorithms,
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_CLOCK_SKEW,
                # Many applications put a number in `sub`. The user's claim is checked below.
                options={"require": ["exp", "iss"], "verify_sub": False, "verify_aud": has_audience},
            )
            if not has_audience and claims.get("client_id") != settings.audience:
                raise jwt.InvalidAudienceError
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Problem(401, f"The token {_FAULTS.get(type(error), 'is not valid')}.") from None
        tenant = _claim(claims, settings.tenant_claim) if settings.tenant_claim else settings.tenant
        return Caller("user", tenant or DEFAULT_TENANT, _claim(claims, settings.user_claim), "jwt")

    async def _key(self, header: dict[str, Any]) -> jwt.PyJWK:
        if (algorithm := header.get("alg")) not in self._settings.algorithms:
            raise jwt.InvalidAlgorithmError
        known = self._named(header) and time.monotonic() - self._fetched < _STALE_SECONDS
        # While one request renews the keys, the others go on with those that are known.
        if not known or (time.monotonic() - self._fetched > _FRESH_SECONDS and not self._fetching.locked()):
            await self._renew()
        if time.monotonic() - self._fetched > _STALE_SECONDS:
            raise Problem(503, "The identity provider's keys cannot be fetched. The server's log says why.")
        for key in self._named(header):
            with contextlib.suppress(jwt.PyJWTError):
                return jwt.PyJWK(key, algorithm)
        raise Problem(401, "The token is signed with an unknown key.")

    def _named(self, header: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            key
            for key in self._keys
            if (key.get("kid") == header.get("kid") or ("kid" not in header and len(self._keys) == 1))
            and key.get("alg", header["alg"]) == header["alg"]
        ]

    async def _renew(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried < _RETRY_SECONDS:
                return
            try:
                self._keys, self._fetched = await self._fetch(), time.monotonic()
            except TimeoutError:
                log.warning("jwt.jwks_url gave no keys: it did not answer in time")
            except (aiohttp.ClientError, OSError) as error:
                log.warning("jwt.jwks_url gave no keys: %s", cause_of(error))
            except ValueError as error:
                log.warning("jwt.jwks_url gave no keys: %s", error)
            self._tried = time.monotonic()

    async def _fetch(self) -> list[dict[str, Any]]:
        assert self._settings.jwks_url
        body, proxy = b"", await asyncio.to_thread(proxy_for, self._settings.jwks_url)
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_FETCH_SECONDS)) as session,
            session.get(self._settings.jwks_url, proxy=proxy, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"it answered {response.status}")
            async for piece in response.content.iter_any():
                if len(body := body + piece) > _JWKS_BYTES:
                    raise ValueError(f"its answer is larger than {_JWKS_BYTES:,} bytes")
        document = jsontext.parse(body.decode())
        if not isinstance(document, dict) or not isinstance(document.get("keys"), list):
            raise ValueError("its answer is no JSON Web Key Set")
        return [key for key in document["keys"] if isinstance(key, dict) and key.get("use", "sig") == "sig"]


def _claim(claims: dict[str, Any], name: str) -> str:
    value = str(claims[name]) if type(claims.get(name)) is int else claims.get(name)
    if not isinstance(value, str) or not 0 < len(value) <= limits.NAME_CHARS:
        raise Problem(401, f"The token has no usable claim {name!r}.")
    return value
