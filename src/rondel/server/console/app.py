"""The console: its static files, and its place in the application.

Every address in those files is relative and every page is a fragment, so it works under any prefix.
"""

import asyncio
import functools
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, FastAPI, Response

from rondel.server.answers import Problem
from rondel.server.api import Api
from rondel.server.console import charts as console_charts
from rondel.server.console import sessions as console_sessions

router = APIRouter(include_in_schema=False)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Cross-Origin-Opener-Policy": "same-origin"}
# Not from `mimetypes`, whose answers differ from one machine to the next.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
    ".txt": "text/plain",
}


def install(app: FastAPI, api: Api) -> None:
    api.authenticators.append(console_sessions.from_cookie)
    for each in (console_sessions.router, console_charts.router, router):
        app.include_router(each)


@router.get("/")
async def index() -> Response:
    shipped = await asyncio.to_thread(_shipped)
    page = shipped.files["index.html"].replace(b"console/static/", f"console/{shipped.version}/".encode())
    return Response(page, headers=_HEADERS, media_type="text/html")


@router.get("/console/{version}/{name:path}")
async def static_file(version: str, name: str) -> Response:
    shipped = await asyncio.to_thread(_shipped)
    if name not in shipped.files:
        raise Problem(404, "The console has no such file.")
    # During an upgrade, another version's address may be asked of this server. That answer must not be kept.
    kept = "max-age=31536000, immutable" if version == shipped.version else "no-store"
    headers = _HEADERS | {"Cache-Control": kept}
    return Response(shipped.files[name], headers=headers, media_type=_TYPES[Path(name).suffix])


class _Shipped(NamedTuple):
    files: dict[str, bytes]
    version: str  # Of them all. It is part of their addresses, so a browser fetches each of them once.


@functools.cache
def _shipped() -> _Shipped:
    """Reads all the static files once. A request only picks from these, so it cannot name another path."""
    folder = Path(str(files("rondel.console") / "static"))
    paths = sorted(path for path in folder.rglob("*") if path.suffix in _TYPES)
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return _Shipped(found, hashlib.sha256(b"".join(found.values())).hexdigest()[:16])
