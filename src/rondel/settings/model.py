"""A model and how to reach it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic_core import core_schema

from rondel.common import jsontext
from rondel.common.checks import Check, Count, Filled, Seconds, Whole, checker, must_be, rule
from rondel.common.declare import Kept, Named, Table, check_fields, setting, settings, table_of, written
from rondel.common.errors import ConfigError
from rondel.core.calls.provider import Provider
from rondel.core.costs.money import Dollars, Price
from rondel.settings.values.web import Headers, Url, check_header

# The breaker's ceiling and the journal's record both depend on Rondel writing these itself.
_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream", "n"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "background"}
    | {"contents", "systemInstruction", "toolConfig", "maxTokens", "maxOutputTokens", "candidateCount"}
)
# Bedrock and Gemini keep the output limit inside one of these.
_LIMIT_TABLES = ("inferenceConfig", "generationConfig")
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
KeyFunction = Callable[[], str | Awaitable[str]]


@settings
class _Code:
    function: str = field(metadata={"description": "As file.py:name or package.module:name."})


def _key(value: object) -> object:
    try:
        return value if callable(value) else check_header("", value)
    except ConfigError as error:
        raise ValueError(str(error)) from None


def _provider(value: object) -> object:
    if isinstance(value, type) or not callable(getattr(value, "stream", None)):
        raise ValueError("must be an object that has a stream method. See rondel.providers.Provider.")
    return value


_Key = Annotated[str | KeyFunction, written(str | Annotated[Any, written(_Code)], _key)]
_Via = Annotated[Provider, written(str, _provider)]
_Temperature = Annotated[float, must_be("a number from 0 to 2", core_schema.float_schema(ge=0, le=2))]
# It becomes part of an address.
_Place = Annotated[str, rule(re.compile(r"[a-z0-9][a-z0-9.:-]*").fullmatch, "must be an id such as my-id-1.")]
check_place: Check[str] = checker(_Place)
_Price = Annotated[
    Price | Mapping[str, Dollars], table_of(Price, "both input and output, in dollars per million tokens")
]


@settings
class Model(Named):
    """`name` is `PROVIDER:MODEL`, `local` or `local:PATH`. `options` go into each request as they are."""

    base_url: Url | None = setting(None, "The server's address, where it is not the provider's own.")
    api_key: _Key | None = setting(None, "A key or a function. By default, the provider's usual variable.")
    location: _Place | None = setting(None, "The region on Bedrock, or the location on Vertex.")
    project: _Place | None = setting(None, "The project on Vertex.")
    base_model: Filled | None = setting(None, "The model behind a deployment's or a profile's name.")
    via: _Via | None = setting(None, "A provider of your own, as file.py:name.")
    reasoning: Effort | None = setting(None, "How hard the model thinks. By default, as the provider likes.")
    temperature: _Temperature | None = setting(None, "How freely the model picks its words.")
    price: Kept[Price | None, _Price | None] = setting(None, "Dollars per million tokens.")
    max_output_tokens: Whole | None = setting(None, "The most tokens in one reply.")
    context_window: Whole | None = setting(None, "How many tokens the model can take in.")
    images: Kept[bool, bool | None] = setting(None, "Whether the model is shown images.")
    retries: Count = setting(2, "Further tries after a request fails.")
    concurrency: Whole | None = setting(None, "The most requests at once.")
    idle_timeout: Seconds | None = setting(None, "Seconds of silence after which a request fails.")
    headers: Kept[dict[str, str], Headers | None] = setting(None, "Sent with each request.")
    options: Table[Any] = setting(None, "Put into each request's body as they are.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.provider, _, self.id = self.name.partition(":")
        self.images = self.provider != "local" if self.images is None else self.images
        self.headers, self.options = self.headers or {}, self.options or {}
        if self.via and (self.base_url or self.api_key or self.headers or self.provider == "local"):
            raise ConfigError(
                "A model with via takes no base_url, api_key or headers, and is not named local. "
                "Its provider reaches the model by itself."
            )
        if self.location and self.provider not in ("bedrock", "vertex"):
            raise ConfigError(f"location is for bedrock: and vertex: models, and {self.name} is neither.")
        if self.project and self.provider != "vertex":
            raise ConfigError(f"project is for vertex: models, and {self.name} is not one.")
        tables = [self.options, *(self.options.get(name) for name in _LIMIT_TABLES if name in self.options)]
        if not all(isinstance(table, dict) for table in tables):
            raise ConfigError(f"In options, {' and '.join(_LIMIT_TABLES)} must be tables.")
        if own := sorted(key for table in tables for key in table or () if key in _OWN_FIELDS):
            fix = "Set the model's max_output_tokens instead." if own[0].startswith("max") else "Remove it."
            raise ConfigError(f"options cannot set {own[0]!r}, which Rondel sets itself. {fix}")
        try:
            jsontext.dumps(self.options)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"options must hold only JSON values: {error}.") from None

    @property
    def base_id(self) -> str:
        """The name that says which model this is, as its maker and the table of prices know it."""
        name = (self.base_model or self.id).lower()
        return name.rpartition("/")[2] if name.startswith("arn:") else name
