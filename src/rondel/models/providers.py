"""From a model's name to its address and key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from rondel.common.errors import ConfigError, nearest
from rondel.common.secrets import named_as_secret
from rondel.models.credentials import Credentials, from_function
from rondel.settings.model import Model
from rondel.settings.values.web import check_header, check_url


class Provider(NamedTuple):
    wire: str  # A format's name, or a module that has a `wire_for`.
    base_url: str
    keys: tuple[str, ...] = ()  # Environment variables.
    url_variable: str | None = None
    priced_as: str | None = None  # Its id in genai-prices.
    ignores_tool_choice: bool = False


_OPENAI = Provider("responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "openai")
PROVIDERS = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI._replace(wire="chat"),
    "anthropic": Provider(
        "anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "anthropic"
    ),
    "gemini": Provider(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        priced_as="google",
    ),
    "openrouter": Provider(
        "chat", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), priced_as="openrouter"
    ),
    "ollama": Provider("chat", "http://127.0.0.1:11434/v1", ignores_tool_choice=True),
    # These work out their own addresses.
    "azure": Provider(
        "rondel.models.clouds.azure", "", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), priced_as="azure"
    ),
    "bedrock": Provider("rondel.models.clouds.bedrock", "", ("AWS_BEARER_TOKEN_BEDROCK",), priced_as="aws"),
    "vertex": Provider("rondel.models.clouds.vertex", "", priced_as="google"),
    # Its address is known once it has started.
    "local": Provider("chat", "", ignores_tool_choice=True),
}
_OWN = Provider("rondel.models.own", "")
# The clouds' libraries read these.
_CLOUD_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_CLIENT_SECRET")

_DEFAULTS = (
    "anthropic:claude-sonnet-5-5",
    "openai:gpt-6.2-sol",
    "gemini:gemini-3.8-flash",
    "openrouter:anthropic/claude-sonnet-5.5",
)


@dataclass(frozen=True)
class Target:
    model: Model
    provider: Provider
    base_url: str
    api_key: str | None = field(repr=False)
    key_source: str = "api_key"
    credentials: Credentials | None = None  # In place of a key that never changes.
    markup: Decimal = Decimal(1)  # On the table's prices.

    @property
    def has_key(self) -> bool:
        return bool(self.api_key or self.credentials or named_as_secret(self.model.headers))

    @cached_property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def origin(self) -> str:
        """Safe to show: a path or a query may hold a key."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc}"


def default_model(env: Mapping[str, str]) -> tuple[Model, str]:
    """The model for an agent that names none, and a sentence that says why."""
    for model in map(Model, _DEFAULTS):
        if variable := _first_set(PROVIDERS[model.provider].keys, env):
            return model, f"No model is named, so using {model.name}, because {variable} is set."
    return Model("local"), (
        "No model is named and no API key is set, so using local (SmolLM2-1.7B-Instruct). "
        "It is small and makes mistakes: it is for trying things out."
    )


def provider_of(model: Model) -> Provider:
    if model.via:
        return _OWN
    if model.provider in PROVIDERS and (model.id or model.name == "local"):
        return PROVIDERS[model.provider]
    form = "Name a model as PROVIDER:MODEL, such as 'anthropic:claude-sonnet-5-5', or as 'local'."
    if not model.id:
        raise ConfigError(f"{model.name!r} does not name a model. {form}")
    raise ConfigError(f"There is no provider {model.provider!r}. {nearest(model.provider, PROVIDERS)} {form}")


def locate(model: Model, env: Mapping[str, str]) -> Target:
    provider = provider_of(model)
    base_url = model.base_url
    if not base_url and provider.url_variable and env.get(provider.url_variable):
        base_url = check_url(provider.url_variable, env[provider.url_variable])
    base_url = base_url or provider.base_url
    at_home = urlsplit(base_url).hostname == urlsplit(provider.base_url).hostname
    # `openai-chat:` with an address of its own is usually someone else's server, which must not get this key.
    elsewhere = model.provider == "openai-chat" and model.base_url and not at_home
    target = with_key(model, base_url, {} if elsewhere else env)
    if at_home and provider.keys and not target.has_key:
        raise ConfigError(
            f"{model.name} needs an API key. Set {provider.keys[0]} in the environment or in .env, "
            "or give the model an api_key. The model 'local' needs none."
        )
    return target


def with_key(model: Model, base_url: str, env: Mapping[str, str]) -> Target:
    """The model at this address, with its own key, or else the one in its provider's usual variable."""
    provider, host = provider_of(model), urlsplit(base_url).hostname or ""
    try:
        host.encode("idna")
    except UnicodeError:
        raise ConfigError(f"{host!r}, in the address of {model.name}, is not a host's name.") from None
    if callable(model.api_key):
        return Target(model, provider, base_url, None, credentials=from_function(model.api_key))
    if not model.api_key and (variable := _first_set(provider.keys, env)):
        return Target(model, provider, base_url, check_header(variable, env[variable]), variable)
    return Target(model, provider, base_url, model.api_key or None)


def provider_keys(env: Mapping[str, str]) -> list[str]:
    names = [*(name for provider in PROVIDERS.values() for name in provider.keys), *_CLOUD_SECRETS]
    return [env[name].strip() for name in names if name in env]


def _first_set(variables: tuple[str, ...], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)
