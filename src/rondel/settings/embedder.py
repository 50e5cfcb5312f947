"""Which model turns text into vectors."""

from dataclasses import field

from rondel.common.declare import Named, check_fields, setting, settings
from rondel.common.errors import ConfigError
from rondel.core.money import Limit
from rondel.settings.web import HeaderValue, Url

_PROVIDERS = ("openai", "ollama", "gemini", "openrouter")


@settings
class Embedder(Named):
    """`name` is `local`, which is MiniLM on this machine, or `openai:MODEL` at any compatible `base_url`.

    `ollama:`, `gemini:` and `openrouter:` name the same API at those providers' addresses.
    """

    name: str = field(default="local", kw_only=False)
    base_url: Url | None = setting(None, "The server's address, where it is not the provider's own.")
    api_key: HeaderValue | None = setting(None, "By default, the provider's usual variable.")
    price: Limit = setting(None, "Dollars per million tokens, for a hosted model that the table lacks.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.provider, _, self.id = self.name.partition(":")
        if self.name != "local" and not (self.provider in _PROVIDERS and self.id):
            raise ConfigError(
                f"{self.name!r} does not name an embedder. Use 'local', or PROVIDER:MODEL, such as "
                f"'openai:text-embedding-3-small'. The providers are {', '.join(_PROVIDERS)}."
            )
        if self.name == "local" and (self.base_url or self.api_key):
            raise ConfigError(
                "The embedder 'local' runs in this process, and takes no base_url or api_key. "
                "For a server, set the name to 'openai:MODEL'."
            )
