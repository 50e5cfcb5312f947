"""The console. For now it is one page that says where the API is.

`build` calls `install` last, so the API's routes match first. `install` runs before the runtime is open, and
the application may be mounted under a prefix, which is `request.scope["root_path"]`.

A session cookie joins authentication at one seam:

    async def from_cookie(request: Request) -> Caller | None: ...
    service.authenticators.append(from_cookie)

It is asked about each request that has no Authorization header, and again every two seconds about each open
stream, so it must not use anything up or read the body. It returns None where there is no session, and it
raises `Problem(403, ...)` where its CSRF check fails. `service.bearer(token)` says whom a key or a JWT stands
for, and `service.key_holder(id)` whether a key is still good.

Routes that need a caller go on an `access.routes(tag)`, and take an `access.Anyone`, `Actor`, `Operator` or
`Admin`. A JSON body on such a router always needs a caller, so signing in goes on a plain `APIRouter`. Every
answer gets `Cache-Control: no-store` and a policy that allows nothing, unless it sets those headers itself.
"""

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from rondel.server.service import Service

_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Rondel</title>'
    "<h1>Rondel is running</h1><p>The API is under <code>v1/</code>. "
    "Make a key with <code>rondel keys create</code>.</p></html>"
)


def install(app: FastAPI, service: Service) -> None:
    @app.get("/", include_in_schema=False)
    async def console() -> HTMLResponse:
        return HTMLResponse(_PAGE)


async def sign_in_link(app: FastAPI, base_url: str) -> str | None:
    """What `rondel serve` prints, once the runtime is open. `base_url` has no slash at its end."""
    return None
