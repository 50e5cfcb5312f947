"""Each person's own sign-in to a server. The SDK's `OAuthApp` runs the flows, over the vault."""

import asyncio
import functools
import ipaddress
import secrets
import socket
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth as sdk

from rondel.common.errors import ConfigError
from rondel.common.ids import digest, new_id
from rondel.core.entries import AfterPause, Json
from rondel.core.waits.pauses import Pause
from rondel.mcp.settings.oauth import OAuth
from rondel.mcp.transport import http
from rondel.store.access.vault import CredentialId, Vault


class OAuthAccount:
    """One person's, at one server."""

    def __init__(self, server: str, url: str, settings: OAuth, vault: Vault, tenant: str, user: str) -> None:
        self._server, self._url, self._vault, self._id = server, url, vault, digest(tenant, user)
        store = _Store(vault, tenant, user, server)
        self._app = _app(url, settings, store, f"{vault.url}/oauth/{{issuer_hash}}/callback")
        self.auth = self._app.auth(url, user_id=self._id)

    def pause(self, challenge: sdk.Challenge | None, then: AfterPause, state: Json) -> Pause:
        """The wait for a sign-in.

        OAuth itself starts when the link is opened, so that it is tied to that browser.
        """
        id = new_id("wait")
        return Pause(
            "sign_in",
            f"Sign in to {self._server} to go on.",
            then,
            url=f"{self._vault.url}/oauth/start/{id}/{secrets.token_hex(16)}",
            state=state
            | {
                "server": self._server,
                "at": digest(self._url),
                "challenge": challenge.params if challenge else None,
            },
            id=id,
        )

    async def start(self, pause_state: Json, browser: str) -> tuple[str, str]:
        """The authorization server's page, and the `state` that it will send back."""
        params = pause_state["challenge"]
        challenge = None if params is None else sdk.Challenge(server_url=self._url, params=params)
        try:
            request = await self.auth.start_authorization(challenge, session_id=browser)
        except sdk.PreRegistrationRequiredError as error:
            raise ConfigError(
                f"The MCP server {self._server} takes only registered clients. Register one with "
                f"{error.issuer}, with the redirect address {error.redirect_uri}, and give `oauth` its "
                "client_id, client_secret and issuer."
            ) from None
        except sdk.OAuthError as error:
            raise ConfigError(f"The sign-in to {self._server} cannot start. {_said(error)}") from None
        return request.url, request.state

    async def finish(self, issuer_hash: str, query: str, browser: str) -> bool:
        """False if the person said no."""
        callback = f"{self._vault.url}/oauth/{issuer_hash}/callback?{query}"
        try:
            await self._app.finish_authorization(callback, user_id=self._id, session_id=browser)
        except sdk.OAuthError as error:
            if error.reason == "access_denied":
                return False
            raise ConfigError(f"The sign-in to {self._server} failed. {_said(error)}") from None
        return True

    async def sign_out(self) -> None:
        """Deletes the tokens, and has them revoked where the authorization server can."""
        await self.auth.delete_tokens()


def for_the_client(url: str, settings: OAuth) -> httpx2.Auth:
    """Authentication by client credentials. A new token can be had at any time, so none is stored."""
    return _app(url, settings, sdk.InMemoryOAuthStore(), None).auth(url, user_id="rondel")


def _said(error: sdk.OAuthError) -> str:
    """The first sentence of the SDK's error.

    The later ones name its settings, which Rondel's users do not have.
    """
    return f"{str(error).partition('. ')[0]}."


def _app(url: str, settings: OAuth, store: sdk.OAuthStore, redirect_uri: str | None) -> sdk.OAuthApp:
    client: Any = None
    if settings.client_id and settings.issuer:
        client = sdk.RegisteredClient(
            issuer=settings.issuer,
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            assertion_provider=settings.assertion if settings.private_key else None,
        )
    own = sdk.ServerSettings(
        client=client,
        issuer=settings.issuer,
        scopes=settings.scopes if settings.is_personal else settings.scopes or [],
        grant=None if settings.is_personal else sdk.client_credentials,
    )
    configured = {urlsplit(one).hostname or "" for one in (url, settings.issuer) if one}
    return sdk.OAuthApp(
        "Rondel",
        store=store,
        redirect_uri=redirect_uri,
        client_metadata_url=settings.client_metadata_url,
        server_settings={url: own},
        http_client_factory=lambda: httpx2.AsyncClient(
            verify=http.certificates(),
            mounts=http.DIRECT,
            event_hooks={"request": [functools.partial(_check_host, configured)]},
        ),
    )


async def _check_host(configured: set[str], request: httpx2.Request) -> None:
    """A server chooses where discovery goes. The SDK refuses a private address, but looks up no name."""
    if (host := request.url.host) in configured or not await _is_private(host):
        return
    if not any([await _is_private(one) for one in configured]):
        raise sdk.OAuthError(f"The server sent us to {host}, which is not a public host", reason="unsafe_url")


async def _is_private(host: str) -> bool:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False  # Only a proxy can reach it.
    return any(not ipaddress.ip_address(address[0]).is_global for *_, address in found)


class _Store:
    """An `OAuthStore` that reaches one person's rows, and no other's."""

    def __init__(self, vault: Vault, tenant: str, user: str, server: str) -> None:
        self._vault, self._server = vault, server
        self._place = functools.partial(CredentialId, tenant, user)

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return await self._vault.get(self._place(str(key)))

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._vault.replace(self._place(str(key)), expected, value, self._server, ttl)
