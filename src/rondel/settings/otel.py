"""The settings for OpenTelemetry."""

import importlib.util
import os
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic_core import core_schema

from rondel.common.checks import checker, must_be
from rondel.common.declare import Kept, check_fields, setting, settings
from rondel.common.errors import ConfigError, missing_extra
from rondel.common.secrets import named_as_secret
from rondel.settings.values.web import Headers, Url, check_url

_PATH = "/v1/traces"
_NEEDED = ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http")
# Vendors give their key's header any name. A shorter value is a data set's or a project's.
_KEY_CHARS = 20
_Share = Annotated[float, must_be("a number from 0 to 1", core_schema.float_schema(ge=0, le=1))]


@settings
class Otel:
    """Sends each run's spans to a receiver of OTLP over HTTP.

    What is not given here is read from the OTEL_EXPORTER_OTLP_* variables. `sample` is the share of runs to
    send, among those that came with no `traceparent`. Spans hold no text unless `content` is set.
    """

    endpoint: Kept[str, Url | None] = setting(None, "The receiver's address for OTLP over HTTP.")
    headers: Kept[dict[str, str], Headers | None] = setting(None, "Sent with each export.")
    service_name: str | None = setting(None, "The service's name in the spans.")
    sample: _Share = setting(1, "The share of runs to send, among those with no traceparent.")
    content: bool = setting(False, "Whether spans hold messages, arguments and results.")
    user_id: bool = setting(False, "Whether spans name the user.")

    def __post_init__(self) -> None:
        _require_extra()
        check_fields(self)
        self.endpoint = _with_path(self.endpoint) if self.endpoint else _from_environment()
        self.headers = self.headers or {}
        self.secrets = _keys_in(_headers_of_environment()) + _keys_in(self.headers)


def _require_extra() -> None:
    try:
        found = all(map(importlib.util.find_spec, _NEEDED))
    except ImportError:
        found = False
    if not found:
        raise missing_extra("OpenTelemetry", "otel")


def _variable(setting: str) -> tuple[str, str]:
    """Its name and value. The one for traces wins over the one for all signals."""
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next(((name, value) for name in names if (value := os.environ.get(name, "").strip())), ("", ""))


def _with_path(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    return parts._replace(path=parts.path if parts.path.strip("/") else _PATH).geturl()


def _from_environment() -> str:
    name, url = _variable("ENDPOINT")
    if not url:
        raise ConfigError(
            'OpenTelemetry needs an address. Set endpoint, such as "http://localhost:4318", '
            "or OTEL_EXPORTER_OTLP_ENDPOINT."
        )
    if (protocol := _variable("PROTOCOL"))[1].lower() == "grpc":
        raise ConfigError(
            f"{protocol[0]} is grpc, and Rondel sends OTLP over HTTP. "
            "Set endpoint to the receiver's HTTP address, which is usually on port 4318."
        )
    return check_url(name, url) if "TRACES" in name else check_url(name, url).rstrip("/") + _PATH


def _headers_of_environment() -> Any:
    name, text = _variable("HEADERS")
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    try:
        if all(equals for _, equals, _ in pairs):
            return checker(Headers)(name, {key.strip(): unquote(value) for key, _, value in pairs})
    except ConfigError:
        pass
    # Refused here, because the exporter would write what it cannot read to the log, key and all.
    raise ConfigError(f"{name} must be like name=value,other=value.")


def _keys_in(headers: dict[str, str]) -> list[str]:
    values = [*named_as_secret(headers), *(value for value in headers.values() if len(value) >= _KEY_CHARS)]
    return [value.rpartition(" ")[2] for value in values]
