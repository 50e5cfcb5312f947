"""The pages through which a person signs in to an MCP server that a run waits for.

The link alone starts nothing. The browser must be signed in to Rondel as the run's person, or else its owner
must confirm who they are on a page that no other site can submit. The flow is then tied to that browser by a
cookie, so a callback that is forged, or that is passed to another browser, finds nothing.
"""

import hmac
import html
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any
from urllib.parse import quote, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from rondel.common.errors import ConfigError, Conflict, NotFound
from rondel.common.ids import digest
from rondel.server.answers import Problem
from rondel.server.api import Api, Shared
from rondel.server.logs import log
from rondel.service.base import parts_of
from rondel.service.waits import oauth

_COOKIE = "rondel_oauth"
_COOKIE_SECONDS = 1800
_STARTS_PER_MINUTE = 10
_START = "/oauth/start/{id}/{key}"


class _Page(APIRoute):
    """People read these routes' refusals, so they are pages too."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except NotFound:
                return _page(404, "There is no such sign-in.")
            except Conflict:
                return _page(410, "This sign-in is over. Go back to your conversation.")
            except ConfigError as error:
                log.warning("%s", error)
                return _page(400, f"{error} Open your link to try again.")

        return explained


router = APIRouter(include_in_schema=False, route_class=_Page)


@router.get(_START)
async def open_link(request: Request, api: Shared, id: str, key: str) -> Response:
    sign_in = await oauth.behind_link(api.runtime, id, key)
    who = sign_in.found.who
    known = await _person(request, api)
    if known == (who.tenant, who.user):
        return await _redirect_to_issuer(api, sign_in, key)
    if known:
        return _page(403, "This link is for someone else than you are signed in as.")
    if api.has_own_login:
        return _page(401, "Sign in to the application first, and then open this link again.")
    proof = secrets.token_hex(16)
    page = _page(
        200,
        f"The assistant {who.agent} asks to use your account at {sign_in.server.name}, on behalf of "
        f"{who.user} ({who.tenant}). Go on only if that is you, and this link came from your own "
        "conversation. If someone sent it to you, they would get the use of your account.",
        f'<form method="post" action="?proof={proof}"><button>That is me. Sign in</button></form>',
    )
    _set_cookie(page, api, f"{_COOKIE}_{digest(id)[:16]}", proof)
    return page


@router.post(_START)
async def confirm(request: Request, api: Shared, id: str, key: str, proof: str = "") -> Response:
    sign_in = await oauth.behind_link(api.runtime, id, key)
    expected = request.cookies.get(f"{_COOKIE}_{digest(id)[:16]}", "")
    is_own_page = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if api.has_own_login or not (
        is_own_page and proof and hmac.compare_digest(digest(proof), digest(expected))
    ):
        return _page(403, "Open your link again, in a browser that takes cookies.")
    return await _redirect_to_issuer(api, sign_in, key)


@router.get("/oauth/{issuer_hash}/callback")
async def come_back(request: Request, api: Shared, issuer_hash: str, state: str = "") -> Response:
    name = f"{_COOKIE}_{digest(state)[:16]}"
    match request.cookies.get(name, "").split("."):
        case [id, key, browser] if browser:
            sign_in = await oauth.behind_link(api.runtime, id, key)
        case _:
            return _page(
                403, "This sign-in was not started in this browser, or is over. Open your link again."
            )
    agreed = await sign_in.finish(quote(issuer_hash, safe=""), request.url.query, browser)
    said = "You are signed in to" if agreed else "The assistant goes on without"
    page = _page(200, f"{said} {sign_in.server.name}. You can go back to your conversation.")
    _set_cookie(page, api, name, "", seconds=0)
    return page


async def _redirect_to_issuer(api: Api, sign_in: oauth.SignIn, key: str) -> Response:
    id, browser = sign_in.found.asked.wait, secrets.token_hex(16)
    await api.rates.take(("sign-in", id), _STARTS_PER_MINUTE)
    url, state = await sign_in.start(browser)
    response = RedirectResponse(url, 303)
    _set_cookie(response, api, f"{_COOKIE}_{digest(state)[:16]}", f"{id}.{key}.{browser}")
    return response


async def _person(request: Request, api: Api) -> tuple[str | None, str] | None:
    try:
        caller = await api.identify(request)
    except Problem:
        return None
    return (caller.tenant, caller.user) if caller.user else None


def _set_cookie(response: Response, api: Api, name: str, value: str, seconds: int = _COOKIE_SECONDS) -> None:
    base = urlsplit(parts_of(api.runtime).work.vault.url)
    # Lax, because the browser comes back from another site.
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=f"{base.path}/oauth/",
        secure=base.scheme == "https",
        httponly=True,
        samesite="lax",
    )


def _page(status: int, text: str, form: str = "") -> Response:
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
        f"<title>Sign in</title><main><h1>Sign in</h1><p>{html.escape(text)}</p>{form}</main></html>".encode(
            errors="replace"
        ),
        status,
    )
