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
from rondel.server.api import CSRF_HEADER, Api, Shared, api_of
from rondel.server.auth.access import Anyone
from rondel.server.auth.caller import Caller
from rondel.server.bodies import require_json
from rondel.service.operating import sign_ins
from rondel.service.operating.keys import hashed

router = APIRouter(include_in_schema=False)

COOKIE = "rondel_session"

_BODY_BYTES = 4_096
_REFUSALS = {
    "token": "This link has been used, or is over an hour old. "
    "Sign in with an API key, or make a new link with `rondel console`.",
    "key": "This key is unknown, or has been revoked.",
}


async def from_cookie(request: Request) -> Caller | None:
    if not (cookie := request.cookies.get(COOKIE)):
        return None
    session = await sign_ins.find((await api_of(request)).runtime, cookie)
    if session is None:
        return None
    _check_site(request)
    token = request.headers.get(CSRF_HEADER)
    if token is not None or request.method not in ("GET", "HEAD"):
        if not hmac.compare_digest(hashed(token or ""), session.csrf_hash):
            raise Problem(403, f"The header {CSRF_HEADER} does not fit this session. Reload the page.")
    return Caller.of(session.key) if session.key else Caller("admin", None, id=session.id, name="console")


@router.post("/console/session")
async def sign_in(request: Request, api: Shared) -> Response:
    _check_site(request)
    kind, secret = await _credential(request)
    cookie, csrf = secrets.token_hex(24), secrets.token_hex(24)
    if not (seconds := await sign_ins.open(api.runtime, kind, secret, cookie, csrf)):
        raise Problem(401, _REFUSALS[kind])
    await _close(request, api)
    response = Json({"csrf": csrf})
    response.set_cookie(COOKIE, cookie, max_age=seconds, **_cookie_rules(request))
    return response


@router.delete("/console/session")
async def sign_out(request: Request, api: Shared, caller: Anyone) -> Response:
    await _close(request, api)
    response = Response(status_code=204)
    response.delete_cookie(COOKIE, **_cookie_rules(request))
    return response


async def _close(request: Request, api: Api) -> None:
    if cookie := request.cookies.get(COOKIE):
        await sign_ins.close(api.runtime, cookie)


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
    require_json(request)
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
