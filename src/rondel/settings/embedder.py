"""Which model turns text into vectors."""

from dataclasses import field

from rondel.common.declare import Named, check_fields, setting, settings
from rondel.common.errors import ConfigError
from rondel.core.costs.money import Limit
from rondel.settings.values.web import HeaderValue, Url

_PROVIDERS = ("local", "openai", "ollama", "gemini", "openrouter")


@settings
class Embedder(Named):
    """`name` is `local`, which is MiniLM for English and a multilingual model for the rest, on this machine.

    `local:multilingual`, `local:REPO` and `local:PATH` are one local model for every text. `openai:MODEL` is
    at any compatible `base_url`. `ollama:`, `gemini:` and `openrouter:` name the same API at their addresses.
    """

    name: str = field(default="local", kw_only=False)
    base_url: Url | None = setting(None, "The server's address, where it is not the provider's own.")
    api_key: HeaderValue | None = setting(None, "By default, the provider's usual variable.")
    price: Limit = setting(None, "Dollars per million tokens, for a hosted model that the table lacks.")
    rerank: bool = setting(False, "Whether a local cross-encoder puts the best matches in a better order.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.provider, _, self.id = self.name.partition(":")
        if self.name != "local" and not (self.provider in _PROVIDERS and self.id):
            raise ConfigError(
                f"{self.name!r} does not name an embedder. Use 'local', or PROVIDER:MODEL, such as "
                f"'openai:text-embedding-3-small'. The providers are {', '.join(_PROVIDERS)}."
            )
        if self.provider == "local" and (self.base_url or self.api_key):
            raise ConfigError(
                f"The embedder {self.name!r} runs in this process, and takes no base_url or api_key. "
                "For a server, set the name to 'openai:MODEL'."
            )
