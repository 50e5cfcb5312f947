"""The Python API: the service layer, with the settings file and the HTTP API joined to it."""

import os
from typing import TYPE_CHECKING, Any, Self

from rondel.service.runtime import Service

if TYPE_CHECKING:
    from starlette.types import ASGIApp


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

    def asgi(self) -> "ASGIApp":
        """The HTTP API and the console over this runtime, to mount in an application."""
        from rondel.server.app import build

        return build(self, self._server)
