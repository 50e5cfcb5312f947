"""An embedder that is ready to be called."""

from collections.abc import Mapping

from rondel.core.embedder import Embedder


class Vectors:
    def __init__(self, embedder: Embedder, env: Mapping[str, str], *, download: bool = True) -> None:
        """Loads nothing until it is first used."""

    async def close(self) -> None: ...
