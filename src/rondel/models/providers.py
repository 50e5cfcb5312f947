"""From a model's name to its address and key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from rondel.common.errors import ConfigError, nearest
from rondel.common.secrets import named_as_secret
from rondel.models.credentials import Credentials, from_function
from rondel.settings.model import Model
from rondel.settings.web import check_header, check_url


class Provider(NamedTuple):
    wire: Literal["chat", "responses", "anthropic"]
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
    # Its address is known once it has started.
    "local": Provider("chat", "", ignores_tool_choice=True),
}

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

    @property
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
    key = model.api_key if isinstance(model.api_key, str) else None
    credentials = from_function(model.api_key) if callable(model.api_key) else None
    target = Target(model, provider, base_url or provider.base_url, key or None, credentials=credentials)
    try:
        target.host.encode("idna")
    except UnicodeError:
        raise ConfigError(f"{target.host!r}, in the address of {model.name}, is not a host's name.") from None
    at_home = target.host == urlsplit(provider.base_url).hostname
    # `openai-chat:` with an address of its own is usually someone else's server, which must not get this key.
    elsewhere = model.provider == "openai-chat" and model.base_url and not at_home
    if model.api_key or not provider.keys or elsewhere:
        return target
    if variable := _first_set(provider.keys, env):
        return Target(model, provider, target.base_url, check_header(variable, env[variable]), variable)
    if at_home and not named_as_secret(model.headers):
        raise ConfigError(
            f"{model.name} needs an API key. Set {provider.keys[0]} in the environment or in .env, "
            "or give the model an api_key. The model 'local' needs none."
        )
    return target


def provider_keys(env: Mapping[str, str]) -> list[str]:
    return [env[name].strip() for provider in PROVIDERS.values() for name in provider.keys if name in env]


def _first_set(variables: tuple[str, ...], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)
