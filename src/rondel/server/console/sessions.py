"""Signing in and out.

A session has two secrets. The cookie, which no script can read, is enough to read. A change also needs the
CSRF token. That is handed out once, at sign-in, and cannot be had for the cookie, because a browser sends
cookies to every port of a host.
"""

import hmac
import secrets
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from rondel.common import jsontext
from rondel.server.answers import Json, Problem
from rondel.server.api import Api, Shared, service_of
from rondel.server.auth.access import Anyone
from rondel.server.auth.caller import Caller
from rondel.server.auth.keys import hashed
from rondel.server.console import links as store
from rondel.store import keys

router = APIRouter(include_in_schema=False)

COOKIE = "rondel_session"
CSRF_HEADER = "X-CSRF-Token"

_BODY_BYTES = 4_096


async def new_link(service: Api) -> str:
    token = secrets.token_hex(24)
    await service.db.write(store.add_link, hashed(token))
    return token


async def from_cookie(request: Request) -> Caller | None:
    if not (cookie := request.cookies.get(COOKIE)):
        return None
    session = await (await service_of(request)).db.read(store.find, hashed(cookie))
    if session is None:
        return None
    _check_site(request)
    token = request.headers.get(CSRF_HEADER)
    if token is not None or request.method not in ("GET", "HEAD"):
        if not hmac.compare_digest(hashed(token or ""), session.csrf_hash):
            raise Problem(403, f"The header {CSRF_HEADER} does not fit this session. Reload the page.")
    return session.caller


@router.post("/console/session")
async def sign_in(request: Request, service: Shared) -> Response:
    _check_site(request)
    kind, secret = await _credential(request)
    cookie, csrf = secrets.token_hex(24), secrets.token_hex(24)
    db, given, new = service.db, hashed(secret), store.Hashes(hashed(cookie), hashed(csrf))
    # Each is read first, so that a wrong guess never takes the write lock.
    if kind == "token":
        if not (await db.read(store.has_link, given) and await db.write(store.use_link, given, new)):
            raise Problem(
                401,
                "This link has been used, or is over an hour old. "
                "Sign in with an API key, or make a new link with `rondel console`.",
            )
        seconds = store.LINK_SESSION_SECONDS
    elif key := await db.read(keys.with_hash, given):
        await db.write(store.use_key, key, new)
        seconds = store.KEY_SESSION_SECONDS
    else:
        raise Problem(401, "This key is unknown, or has been revoked.")
    await _close(request, service)
    response = Json({"csrf": csrf})
    response.set_cookie(COOKIE, cookie, max_age=seconds, **_cookie_rules(request))
    return response


@router.delete("/console/session")
async def sign_out(request: Request, service: Shared, caller: Anyone) -> Response:
    await _close(request, service)
    response = Response(status_code=204)
    response.delete_cookie(COOKIE, **_cookie_rules(request))
    return response


async def _close(request: Request, service: Api) -> None:
    if cookie := request.cookies.get(COOKIE):
        await service.db.write(store.close, hashed(cookie))


def _check_site(request: Request) -> None:
    # SameSite lets through other ports and sibling domains, and this does not.
    if request.headers.get("sec-fetch-site") in ("same-site", "cross-site"):
        raise Problem(403, "A session serves only the console's own pages.")


def _cookie_rules(request: Request) -> dict[str, Any]:
    # Behind a proxy that ends TLS, only the browser's own header tells.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    path = quote(request.scope.get("root_path", "").rstrip("/")) + "/"
    return {"path": path, "secure": secure, "httponly": True, "samesite": "strict"}


async def _credential(request: Request) -> tuple[str, str]:
    # No form on another site can send this type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Problem(415, "Send JSON, with the header `Content-Type: application/json`.")
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > _BODY_BYTES:
            raise Problem(413, "This is too long to be a key.")
    try:
        given = jsontext.parse(body.decode())
    except ValueError:
        given = None
    match given:
        case {"key": str(key)}:
            return "key", key.strip()
        case {"token": str(token)}:
            return "token", token.strip()
    raise Problem(422, 'Send {"key": "rk_..."}, or the {"token": "..."} of a sign-in link.')
