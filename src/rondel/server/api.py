"""What the routes of one application share."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Request

from rondel.server.answers import Problem
from rondel.server.auth.caller import Caller
from rondel.server.auth.login import Authenticate, Login
from rondel.server.auth.public import public_agents
from rondel.server.auth.rates import Limiter, UnderWay
from rondel.server.auth.tokens import JwtVerifier
from rondel.server.metrics import Metrics
from rondel.server.repeats import Repeats
from rondel.server.shares import Shares
from rondel.service.operating import keys
from rondel.service.runtime import Service, count_request
from rondel.settings.server import Server

CSRF_HEADER = "X-CSRF-Token"

Authenticator = Callable[[Request], Awaitable[Caller | None]]


class Api:
    """The state of one application.

    It is made before the runtime is open, so it keeps nothing that opening makes.
    """

    def __init__(self, runtime: Service, settings: Server, authenticate: Authenticate | None = None) -> None:
        self.runtime = runtime
        self.settings = settings
        self.public = public_agents(runtime)
        # Asked in turn about a request that has no Authorization header.
        self.authenticators: list[Authenticator] = []
        self._login = None if authenticate is None else Login(authenticate, settings.cors)
        self.rates = Limiter(functools.partial(count_request, runtime))
        self.shares = Shares()
        self.repeats = Repeats()
        self.metrics = Metrics(runtime)
        self.requests = 0  # Under way, with those that are held.
        self.held: set[asyncio.Future[Any]] = set()  # Streams, and requests that wait for a run.
        self.holding = UnderWay()  # The same by user, from before their runs are stored.
        self.admitting = UnderWay()  # Submissions that are not stored yet.
        self._tokens = settings.jwt and JwtVerifier(settings.jwt)

    @property
    def has_own_login(self) -> bool:
        """Whether the application knows its people's browsers."""
        return self._login is not None

    async def identify(self, request: Request) -> Caller:
        """Finds who is asking, or raises a 401. Nothing is cached, so a revoked key fails at once."""
        header = request.headers.get("authorization")
        scheme, _, token = (header or "").strip().partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        asked = list(self.authenticators) if header is None else []
        if self._login and not token.startswith(keys.PREFIX):
            # One browser may be signed in to both. Only the console's own pages send its header.
            asked.insert(len(asked) if CSRF_HEADER in request.headers else 0, self._login.caller)
        for authenticator in asked:
            if caller := await authenticator(request):
                return caller
        if token:
            return await self.bearer(token)
        if self._login:
            raise Problem(401, "Sign in to the application first.")
        raise Problem(401, "Send the header `Authorization: Bearer KEY`. `rondel keys create` makes a key.")

    async def bearer(self, token: str) -> Caller:
        """Whom a key or a JWT stands for. Raises a 401 otherwise."""
        if self._tokens and not token.startswith(keys.PREFIX):
            return await self._tokens.caller(token)
        if key := await keys.find(self.runtime, token):
            return Caller.of(key)
        raise Problem(401, "This key is unknown, or has been revoked.")

    def let_go(self) -> None:
        """Ends every stream and every wait. Their runs go on."""
        for work in self.held:
            work.cancel()


async def api_of(request: Request) -> Api:
    api: Api = request.app.state.api
    return api


Shared = Annotated[Api, Depends(api_of)]
