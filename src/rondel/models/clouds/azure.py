"""Azure OpenAI and Foundry, with a key or a token from Entra ID."""

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from rondel.common.errors import ConfigError, missing_extra
from rondel.models.credentials import Credentials, Token, from_library, no_token
from rondel.models.providers import Target, with_key
from rondel.models.wires.anthropic import API_VERSION, Anthropic
from rondel.models.wires.chat import Chat, is_openais
from rondel.models.wires.responses import Responses
from rondel.models.wires.wire import Wire
from rondel.settings.model import Model
from rondel.settings.values.web import check_url

_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_SCOPE = "https://cognitiveservices.azure.com/.default"
_SCOPES_BY_DOMAIN = {
    ".services.ai.azure.com": "https://ai.azure.com/.default",
    ".azure.us": "https://cognitiveservices.azure.us/.default",
    ".azure.cn": "https://cognitiveservices.azure.cn/.default",
}
_SERVICE_PRINCIPAL = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")


def wire_for(model: Model, env: Mapping[str, str]) -> Wire:
    address = model.base_url or (env.get(_ENDPOINT) and check_url(_ENDPOINT, env[_ENDPOINT]))
    if not address:
        raise ConfigError(
            f"{model.name} needs its resource's address, such as https://NAME.openai.azure.com. "
            f"Set {_ENDPOINT}, or give the model a base_url."
        )
    base = urlsplit(address)
    kind, path = _api(model, base.path.rstrip("/"), base.query)
    target = with_key(model, urlunsplit(base._replace(path=path)), env)
    if not target.has_key:
        target = replace(target, credentials=_entra(target, env))
    return kind(target)


def _api(model: Model, path: str, query: str) -> tuple[type[Wire], str]:
    """An address that names an API, as those in Azure's portal do, wins over the model's name."""
    if path.endswith(("/chat/completions", "/models")) or "/deployments/" in path:
        return _Chat, path
    if path.endswith("/responses"):
        return _Responses, path
    if "/anthropic" in path:
        return _Claude, path
    root = re.sub(r"/openai(/v1)?$", "", path)
    if "claude" in model.base_id:
        return _Claude, f"{root}/anthropic"
    if path.endswith("/v1"):
        return _Responses if is_openais(model) else _Chat, path
    if not is_openais(model):
        return _Chat, f"{root}/openai/v1"
    # Versions from before v1 are dates.
    return _Responses, f"{root}/openai" if "api-version=2" in query else f"{root}/openai/v1"


def _key_headers(target: Target, key: str | None, *names: str) -> dict[str, str]:
    if not key:
        return {}
    # Entra's tokens are JWTs, and every JWT starts in this way.
    if target.credentials or key.startswith("eyJ"):
        return {"authorization": f"Bearer {key}"}
    return dict.fromkeys(names, key)


class _Responses(Responses):
    def headers_with(self, key: str | None) -> dict[str, str]:
        return _key_headers(self.target, key, "api-key")


class _Chat(Chat):
    def headers_with(self, key: str | None) -> dict[str, str]:
        return _key_headers(self.target, key, "api-key")


class _Claude(Anthropic):
    def headers_with(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": API_VERSION, **_key_headers(self.target, key, "api-key", "x-api-key")}


def _entra(target: Target, env: Mapping[str, str]) -> Credentials:
    if not (find_spec("azure") and find_spec("azure.identity")):
        raise missing_extra(f"Without AZURE_OPENAI_API_KEY or an api_key, {target.model.name}", "azure")
    scope = next((one for end, one in _SCOPES_BY_DOMAIN.items() if target.host.endswith(end)), _SCOPE)

    def fetch(was_refused: bool) -> Token:
        from azure.core.exceptions import ClientAuthenticationError

        # A credential that was kept would give the same token again, even one that has been refused.
        with _credential(env) as credential:
            try:
                token = credential.get_token(scope)
            except ClientAuthenticationError as error:
                fix = "Run `az login`, or set AZURE_OPENAI_API_KEY"
                if _has_service_principal(env):
                    fix = f"Check {', '.join(_SERVICE_PRINCIPAL)}"
                raise no_token(f"Entra ID gave no token. {fix}. It said: {str(error)[:900]}") from None
        return Token(token.token, token.expires_on)

    return from_library("your Azure sign-in", fetch)


def _has_service_principal(env: Mapping[str, str]) -> bool:
    return all(env.get(name) for name in _SERVICE_PRINCIPAL)


def _credential(env: Mapping[str, str]) -> Any:
    from azure.identity import ClientSecretCredential, DefaultAzureCredential

    # The library reads only the process's own environment, which lacks what is in .env.
    if _has_service_principal(env):
        tenant, client, secret = (env[name] for name in _SERVICE_PRINCIPAL)
        return ClientSecretCredential(tenant, client, secret, authority=env.get("AZURE_AUTHORITY_HOST"))
    return DefaultAzureCredential()
