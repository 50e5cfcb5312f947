"""Google's Vertex AI: Gemini and Claude, with google-auth's credentials."""

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from decimal import Decimal
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from rondel.common import jsontext
from rondel.common.errors import ConfigError, missing_extra
from rondel.core.calls.messages import Preamble
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.credentials import Credentials, Token, from_library, no_token
from rondel.models.providers import with_key
from rondel.models.wires.anthropic import API_VERSION, Anthropic
from rondel.models.wires.gemini import Gemini
from rondel.models.wires.wire import CACHED, Wire
from rondel.settings.model import Model, check_place

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_NO_PROJECT = "Set GOOGLE_CLOUD_PROJECT, or give the model a project."
# Stands in an address until the credentials, which cannot be read without blocking, have named their project.
_THEIR_PROJECT = "/projects/-/"
_LOCATION_IN_ADDRESS = re.compile(
    r"/locations/([^/?]+)|//([a-z0-9-]+)-aiplatform\.|//aiplatform\.(\w+)\.rep\."
)
# The table has the prices of the global endpoint. Elsewhere Claude costs this much more from 4.5, and Gemini
# from 3.
_REGIONAL_MARKUP = Decimal("1.1")
_SAME_PRICE_EVERYWHERE = re.compile(r"gemini-[12]\.|claude-3|claude-\w+-4(-1)?(@|$)")


def wire_for(model: Model, env: Mapping[str, str]) -> Wire:
    if "/" in model.id:
        raise ConfigError(
            f"{model.name} must name one of Google's or Anthropic's models by its id alone, "
            "as in 'vertex:gemini-3.8-flash'."
        )
    location = chosen_location(model, env) or "global"
    project = model.project or _from(env, "GOOGLE_CLOUD_PROJECT") or "-"
    base = urlsplit(model.base_url or _home(location))
    if "/projects/" not in (path := base.path.rstrip("/")):
        version = "" if re.search(r"/v1\w*$", path) else "/v1"
        path = f"{path}{version}/projects/{project}/locations/{location}"
    target = with_key(model, urlunsplit(base._replace(path=path)), env)
    if not target.has_key:
        target = replace(target, credentials=_usual_credentials(model, env))
    elif _THEIR_PROJECT in target.base_url:
        raise ConfigError(f"{model.name} needs a project. {_NO_PROJECT}")
    if location != "global" and not _SAME_PRICE_EVERYWHERE.match(model.base_id):
        target = replace(target, markup=_REGIONAL_MARKUP)
    return _Claude(target) if "claude" in model.base_id else _Gemini(target)


def chosen_location(model: Model, env: Mapping[str, str]) -> str | None:
    named = _LOCATION_IN_ADDRESS.search(model.base_url or "")
    return (
        (named and named[named.lastindex or 0])
        or model.location
        or _from(env, "GOOGLE_CLOUD_LOCATION")
        or _from(env, "CLOUD_ML_REGION")
    )


def _from(env: Mapping[str, str], name: str) -> str | None:
    return check_place(name, value) if (value := env.get(name, "").strip()) else None


def _home(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _usual_credentials(model: Model, env: Mapping[str, str]) -> Credentials:
    if not (find_spec("google") and find_spec("google.auth")):
        raise missing_extra(model.name, "vertex")

    def fetch(was_refused: bool) -> Token:
        import requests
        from google.auth.transport.requests import Request

        credentials, project = _find(env)
        with requests.Session() as session:
            credentials.refresh(Request(session))
        # A user's own sign-in has no project, only one that is billed for its quota.
        billed = credentials.quota_project_id
        token = Token(credentials.token, detail=(project or billed, billed))
        expiry = credentials.expiry
        return replace(token, expires=expiry.replace(tzinfo=UTC).timestamp()) if expiry else token

    return from_library("your Google sign-in", fetch)


def _find(env: Mapping[str, str]) -> tuple[Any, str | None]:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    auth: Any = google.auth
    try:
        # The library reads only the process's own environment, which lacks what is in .env.
        if (file := env.get(_KEY_FILE)) and file != os.environ.get(_KEY_FILE):
            # The warning is about files from strangers. google-auth silences it for this variable too.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                credentials, project = auth.load_credentials_from_file(file, _SCOPES)
        else:
            credentials, project = auth.default(_SCOPES)
    except DefaultCredentialsError as error:
        raise no_token(
            "No Google credentials were found. Run `gcloud auth application-default login`, "
            f"or set {_KEY_FILE}. It said: {error.args[0]}",
            lasting=True,
        ) from None
    return credentials, project


class _OnVertex(Wire):
    publisher: str

    def address(self) -> str:
        name = quote(self.target.model.id, safe="@")
        return self.beside(f"/publishers/{self.publisher}/models/{name}{self.path}")

    def headers_with(self, key: str | None) -> dict[str, str]:
        # Google's API keys start in one of these ways. Anything else is an access token.
        if key and key.startswith(("AIza", "AQ.")):
            return {"x-goog-api-key": key}
        return Wire.headers_with(self, key)

    def authorize(self, method: str, url: str, body: bytes, token: Token) -> tuple[str, dict[str, str]]:
        project, billed = token.detail or (None, None)
        if _THEIR_PROJECT in url:
            if not project:
                raise no_token(f"Your Google credentials name no project. {_NO_PROJECT}", lasting=True)
            url = url.replace(_THEIR_PROJECT, f"/projects/{quote(project, safe=':')}/")
        return url, self.headers_with(token.value) | ({"x-goog-user-project": billed} if billed else {})


class _Gemini(_OnVertex, Gemini):
    publisher = "google"

    def address(self) -> str:
        address = super().address()
        return f"{address}{'&' if '?' in address else '?'}alt=sse"


class _Claude(_OnVertex, Anthropic):
    publisher = "anthropic"
    path = ":streamRawPredict"

    def head(self) -> Json:
        return {"anthropic_version": API_VERSION, "stream": True}

    # Vertex has refused the mark for the cache at the top of a request, so it goes on the last block.
    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        body = super().settings(preamble, tools_off=tools_off, native_schema=native_schema)
        del body["cache_control"]
        return body

    def options(self) -> Json:
        return {name: value for name, value in super().options().items() if name != "cache_control"}

    def content(self, text: str, images: Sequence[File]) -> list[Json]:
        """Always blocks, so that a message is the same with the mark and without it."""
        content = super().content(text, images)
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def closing(self, pieces: list[bytes], *, can_call: bool, tools_off: bool) -> list[bytes]:
        mark = self.target.model.options.get("cache_control", CACHED)
        messages = json.loads(b"[%b]" % pieces[-1])
        if not mark or messages[-1]["role"] != "user":
            return pieces
        messages[-1]["content"][-1]["cache_control"] = mark
        return [*pieces[:-1], jsontext.wire(messages)[1:-1]]
