"""The console: its static files, and its place in the application.

Every address in those files is relative and every page is a fragment, so it works under any prefix.
"""

import asyncio
import functools
import hashlib
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response

from rondel.server import console_charts, console_sessions
from rondel.server.answers import Problem
from rondel.server.service import Service

router = APIRouter(include_in_schema=False)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
# Not from `mimetypes`, whose answers differ from one machine to the next.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
    ".txt": "text/plain",
}


def install(app: FastAPI, service: Service) -> None:
    service.authenticators.append(console_sessions.from_cookie)
    for each in (console_sessions.router, console_charts.router, router):
        app.include_router(each)


async def sign_in_link(app: FastAPI, base_url: str) -> str:
    """It signs one browser in as an admin. The token is in the fragment, which no request carries."""
    return f"{base_url}/#/sign-in?token={await console_sessions.new_link(app.state.service)}"


@router.get("/")
async def index(request: Request) -> Response:
    return await static_file(request, "index.html")


@router.get("/console/static/{name:path}")
async def static_file(request: Request, name: str) -> Response:
    if (found := await asyncio.to_thread(_read, name)) is None:
        raise Problem(404, "The console has no such file.")
    data, media_type = found
    tag = f'"{hashlib.sha256(data).hexdigest()[:32]}"'
    headers = {
        "ETag": tag,
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _POLICY,
        "Cross-Origin-Opener-Policy": "same-origin",
    }
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(data, headers=headers, media_type=media_type)


def _read(name: str) -> tuple[bytes, str] | None:
    path = _shipped().get(name)
    return None if path is None else (path.read_bytes(), _TYPES[path.suffix])


@functools.cache
def _shipped() -> dict[str, Path]:
    """A request only ever picks from this list, so it cannot name another path."""
    folder = Path(str(files("rondel.console") / "static"))
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.suffix in _TYPES}
