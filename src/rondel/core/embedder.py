"""Which model turns text into vectors."""

from rondel.core import checks
from rondel.core.model import check_header, check_url


class Embedder:
    """`name` is `local`, which is MiniLM on this machine, or `openai:MODEL` at any compatible `base_url`."""

    def __init__(
        self, name: str = "local", *, base_url: str | None = None, api_key: str | None = None
    ) -> None:
        self.name = checks.text("An embedder's name", name)
        self.base_url = None if base_url is None else check_url("base_url", base_url)
        self.api_key = None if api_key is None else check_header("api_key", api_key)
