"""Why a model call failed, and what that means for the next attempt."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.common.secrets import Secrets
from rondel.common.times.retry_after import retry_after
from rondel.core.costs.money import Tokens
from rondel.core.entries import Fault
from rondel.models import quotas

PAGE_BYTES = 65_536  # How much of an error page is read.
_LONGEST_MESSAGE = 2000
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
# The gateway gave up, and the model behind it may have finished.
_MAYBE_BILLED = (504, 524)
# These wordings only say which cure to try first. breaker/cures.py has what is tried without them.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|prompt is too long|input is too long|maximum number of tokens"
    r"|reduce the length|request_too_large|maximum (prompt|model) length|exceeded model token limit"
    r"|prompt_too_long",
    re.IGNORECASE,
)
_REASONING = re.compile(r"thinking|reasoning|signature|encrypted.content", re.IGNORECASE)
_SCHEMA = re.compile(r"response_format|json_schema|output_config\.format|text\.format|grammar", re.IGNORECASE)
_IMAGES = re.compile(r"(?<![a-z])(images?|vision|multi-?modal)(?![a-z])", re.IGNORECASE)

# An error inside a stream has a name where an HTTP error has a status.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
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
        self.excess = 0.0  # The tokens by which this one request is over the account's limit for a minute.
        self.tokens_a_minute = 0  # That limit, where a 429 gives it.
        self.in_stream = False  # In a stream, `status` is inferred from the error's name.

    def quoted(self, secrets: Sequence[str]) -> str:
        """The message on one line, and without the key, which some servers repeat."""
        return " ".join(Secrets(secrets).redact(jsontext.well_formed(self.message)).split())

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 and self.fault == "transient"

    @property
    def is_about_the_key(self) -> bool:
        # Gemini answers a bad key with a 400.
        return self.status in (401, 403) or (self.status == 400 and "api key" in self.message.lower())

    @property
    def may_be_about_images(self) -> bool:
        """True for a refusal of the request's content. Sending it again without images settles it."""
        refused = self.status in (400, 404, 415, 422) and self.fault not in ("transient", "overflow")
        return refused and not self.is_about_the_key and bool(_IMAGES.search(self.message))


def read_body(body: bytes) -> Any:
    try:
        return jsontext.parse(body.decode("utf-8", "replace"))
    except ValueError:
        return page_text(body)


def page_text(body: bytes) -> str:
    return " ".join(_MARKUP.sub(" ", body[:PAGE_BYTES].decode("utf-8", "replace")).split())


def from_response(status: int, headers: Mapping[str, str], body: bytes, request: bytes = b"") -> ModelFailure:
    failure = _classify(status, _error_in(read_body(body)), headers, request)
    failure.billed = status in _MAYBE_BILLED
    if (wait := retry_after(headers)) is not None:
        failure.retry_after = wait
    advice = headers.get("x-should-retry")
    is_incurable = failure.excess or failure.status == 402
    if advice in ("true", "false") and failure.fault in ("transient", "rejected") and not is_incurable:
        failure.fault = "transient" if advice == "true" else "rejected"
    return failure


def from_stream(event: Any) -> ModelFailure:
    error = _error_in(event)
    labels = [str(error.get(key)) for key in ("status_code", "status", "code", "type")]
    statuses = [
        int(one) if re.fullmatch("[45][0-9][0-9]", one) else _STATUS_OF_NAME.get(one) for one in labels
    ]
    failure = _classify(next(filter(None, statuses), 500), error, {}, b"")
    failure.in_stream = True
    return failure


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    # Where `error` is only a label or a flag, the message is beside it.
    if isinstance(body, dict) and (isinstance(body.get("error"), dict) or not body.get("message")):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _classify(status: int, error: dict[str, Any], headers: Mapping[str, str], request: bytes) -> ModelFailure:
    message = error.get("message") or error.get("Message") or error.get("detail")
    message = str(message or (error if any(error.values()) else ""))
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):
        message = f"{message}: {upstream['raw']}"
    said = f"{error.get('code')} {error.get('type')} {error.get('param')} {message[:_LONGEST_MESSAGE]}"
    fault: Fault = "rejected"
    excess = quotas.excess(error, headers, request, status) if status in (413, 429) else 0
    if quotas.is_spent(error) or (status == 429 and quotas.sounds_spent(said, error, headers)):
        status, excess = 402, 0
    elif excess:
        fault = "rejected"
    elif status in (408, 409, 429) or status >= 500:
        fault = "transient"
    elif status == 413 or (status in (400, 422) and _OVERFLOW.search(said)):
        fault = "overflow"
    elif status in (400, 422) and _SCHEMA.search(said):
        fault = "schema"
    elif status in (400, 404, 422) and _REASONING.search(said):
        fault = "reasoning"
    failure = ModelFailure(message, fault, status=status, retry_after=quotas.retry_delay(error), detail=error)
    failure.excess = excess
    failure.tokens_a_minute = quotas.tokens_a_minute(headers) if status == 429 else 0
    return failure
