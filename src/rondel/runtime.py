"""The Python API. It is the service layer, and can also read rondel.toml and serve the HTTP API."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Self

from rondel.service.runtime import Service

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from rondel.server.auth.login import Authenticate


class Runtime(Service):
    """Runs agents against one database. Use it with `async with`.

    An open runtime works on its own agents' runs, whoever submitted them. With `worker="own"` it works only
    on the threads that it submitted to, and with `worker=False` on nothing. It serves the tenants of one
    `region`, on that region's database, or else the tenants that are pinned to none.
    """

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "rondel.toml", **overrides: Any) -> Self:
        """`overrides` are arguments of `Runtime`, and win over the file."""
        from rondel.config import Config

        return cls(**Config.read(path).runtime_arguments(overrides))

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Keeps the runtime open while an application runs, as in `FastAPI(lifespan=runtime.lifespan)`."""
        async with self if self._stack is None else contextlib.nullcontext():
            yield

    def asgi(self, *, authenticate: "Authenticate | None" = None) -> "ASGIApp":
        """The HTTP API and the console over this runtime, to mount in an application.

        `authenticate` is the application's own login. Given a request, it returns a `Caller`, or None.
        """
        from rondel.server.app import build

        app = build(self, self._server, authenticate)
        app.router.lifespan_context = self.lifespan
        return app
