"""Which model turns text into vectors."""

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.settings.web import check_header, check_url

_PROVIDERS = ("openai", "ollama", "gemini", "openrouter")


class Embedder:
    """`name` is `local`, which is MiniLM on this machine, or `openai:MODEL` at any compatible `base_url`.

    `ollama:`, `gemini:` and `openrouter:` name the same API at those providers' addresses.
    """

    def __init__(
        self, name: str = "local", *, base_url: str | None = None, api_key: str | None = None
    ) -> None:
        self.name = checks.text("An embedder's name", name)
        self.provider, _, self.id = name.partition(":")
        self.base_url = None if base_url is None else check_url("base_url", base_url)
        self.api_key = None if api_key is None else check_header("api_key", api_key)
        if name != "local" and not (self.provider in _PROVIDERS and self.id):
            raise ConfigError(
                f"{name!r} does not name an embedder. Use 'local', or PROVIDER:MODEL, such as "
                f"'openai:text-embedding-3-small'. The providers are {', '.join(_PROVIDERS)}."
            )
        if name == "local" and (base_url or api_key):
            raise ConfigError(
                "The embedder 'local' runs in this process, and takes no base_url or api_key. "
                "For a server, set the name to 'openai:MODEL'."
            )

    def __repr__(self) -> str:
        return f"Embedder({self.name!r})"
