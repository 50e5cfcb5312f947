"""Why a model call failed, and what that means for the next attempt."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from rondel.core.errors import RondelError
from rondel.core.money import Tokens
from rondel.core.state import Fault

_LONGEST_MESSAGE = 2000
# The gateway gave up, and the model behind it may have finished.
_MAYBE_BILLED = (504, 524)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(hard_limit|error|not_active)")
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|input is too long|maximum number of tokens"
    r"|reduce the length|request_too_large",
    re.IGNORECASE,
)
_REASONING = re.compile(r"thinking|reasoning|signature|encrypted.content", re.IGNORECASE)
_SCHEMA = re.compile(r"response_format|json_schema|output_config\.format|text\.format|grammar", re.IGNORECASE)

# An error inside a stream has a name where an HTTP error has a status.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class ModelFailure(RondelError):
    """`billed` says that the provider may charge for the attempt, and `tokens` for what, if it told us."""

    def __init__(
        self,
        message: str,
        fault: Fault = "transient",
        *,
        billed: bool = True,
        status: int | None = None,
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        detail: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.fault = fault
        self.billed = billed
        self.status = status
        self.retry_after = retry_after
        self.tokens = tokens
        self.detail = detail or {}

    @property
    def is_about_the_key(self) -> bool:
        # Gemini answers a bad key with a 400.
        return self.status in (401, 403) or (self.status == 400 and "api key" in self.message.lower())


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelFailure:
    text = body.decode("utf-8", "replace")
    try:
        error = _error_in(json.loads(text))
    except (ValueError, RecursionError):
        error = {"message": " ".join(re.sub(r"<[^<>]*>", " ", text).split())}
    failure = _classify(status, error)
    failure.billed = status in _MAYBE_BILLED
    failure.retry_after = _retry_after(headers)
    if (advice := headers.get("x-should-retry")) and failure.fault in ("transient", "rejected"):
        failure.fault = "transient" if advice == "true" else "rejected"
    return failure


def from_stream(event: Any) -> ModelFailure:
    error = _error_in(event)
    labels = [error.get(key) for key in ("status_code", "code", "type")]
    statuses = [_STATUS_OF_NAME.get(label) if isinstance(label, str) else label for label in labels]
    return _classify(next((one for one in statuses if isinstance(one, int) and 400 <= one < 600), 500), error)


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _classify(status: int, error: dict[str, Any]) -> ModelFailure:
    message = str(error.get("message") or error.get("detail") or error)
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):
        message = f"{message}: {upstream['raw']}"
    said = f"{error.get('code')} {error.get('type')} {error.get('param')} {message[:_LONGEST_MESSAGE]}"
    fault: Fault = "rejected"
    if _NO_CREDIT.search(said):
        status = 402
    elif status in (408, 409, 429) or status >= 500:
        fault = "transient"
    elif status == 413 or (status in (400, 422) and _OVERFLOW.search(said)):
        fault = "overflow"
    elif status in (400, 422) and _SCHEMA.search(said):
        fault = "schema"
    elif status in (400, 404, 422) and _REASONING.search(said):
        fault = "reasoning"
    return ModelFailure(message, fault, status=status, detail=error)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if not (value := headers.get(name)):
            continue
        try:
            wait = float(value) / per_second
        except ValueError:
            try:
                wait = parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(wait):
            return max(0, wait)
    return None
