"""A model and how to reach it."""

from collections.abc import Mapping
from typing import Annotated, Any

from rondel.common import jsontext
from rondel.common.checks import Count, Seconds, Whole
from rondel.common.declare import Kept, Named, Table, check_fields, setting, settings, table_of
from rondel.common.errors import ConfigError
from rondel.core.money import Dollars, Price
from rondel.settings.web import Headers, HeaderValue, Url

# The breaker's ceiling and the journal's record both depend on Rondel writing these itself.
_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream", "n"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "background"}
)
_Price = Annotated[
    Price | Mapping[str, Dollars], table_of(Price, "both input and output, in dollars per million tokens")
]


@settings
class Model(Named):
    """`name` is `PROVIDER:MODEL`, `local` or `local:PATH`. `options` go into each request as they are."""

    base_url: Url | None = setting(None, "The server's address, where it is not the provider's own.")
    api_key: HeaderValue | None = setting(None, "By default, the provider's usual variable.")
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
        if own := sorted(_OWN_FIELDS & self.options.keys()):
            fix = "Set the model's max_output_tokens instead." if own[0].startswith("max_") else "Remove it."
            raise ConfigError(f"options cannot set {own[0]!r}, which Rondel sets itself. {fix}")
        try:
            jsontext.dumps(self.options)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"options must hold only JSON values: {error}.") from None
