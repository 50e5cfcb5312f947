"""An application's own login, as `asgi(authenticate=...)` gives it."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.server.answers import Problem
from rondel.server.auth.caller import Caller
from rondel.server.logs import fault, log

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

_UNAVAILABLE = "The login could not be checked. Try again. The server's log says why."


class Login:
    def __init__(self, function: Authenticate, trusted_origins: Collection[str]) -> None:
        if not callable(function):
            raise ConfigError("authenticate must be a function from a request to a Caller, or None.")
        self._function = function
        self._trusted_origins = trusted_origins

    async def caller(self, request: Request) -> Caller | None:
        caller = await self._ask(request)
        if caller is None:
            return None
        if not isinstance(caller, Caller):
            log.error("authenticate must return a Caller or None, not %s.", type(caller).__name__)
            raise Problem(503, _UNAVAILABLE)
        if request.method not in ("GET", "HEAD") and self._may_be_forged(request):
            raise Problem(403, "A page of another site cannot use this login. List its origin under cors.")
        # Limits are kept by id, so two tenants' staff must not share one.
        id = caller.id or f"login_{digest(caller.role, caller.tenant, caller.name)[:12]}"
        return dataclasses.replace(caller, id=id)

    async def _ask(self, request: Request) -> object:
        try:
            if inspect.iscoroutinefunction(self._function):
                return await self._function(request)
            answer = await run_in_threadpool(self._function, request)
            return await answer if inspect.isawaitable(answer) else answer
        except (HTTPException, ClientDisconnect):
            raise
        except Exception as error:
            # Another library's message may quote a cookie or a token.
            said = f" {error}" if isinstance(error, ConfigError) else ""
            log.error("authenticate raised %s.%s", type(error).__name__, said, extra={"fields": fault(error)})
            raise Problem(503, _UNAVAILABLE) from None

    def _may_be_forged(self, request: Request) -> bool:
        """Whether another site's page may have sent this.

        A browser adds cookies and Basic passwords to any site's request, but never a bearer token.
        """
        headers = request.headers
        origin = headers.get("origin")
        if headers.get("authorization", "").lower().startswith("bearer "):
            return False
        if origin != "*" and origin in self._trusted_origins:
            return False
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        # Browsers send that header only over HTTPS and to loopback. Other programs send no origin either.
        try:
            return origin is not None and urlsplit(origin).netloc.lower() != headers.get("host", "").lower()
        except ValueError:
            return True
