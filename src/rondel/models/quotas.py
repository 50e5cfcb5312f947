"""Tells a limit that waiting cannot cure from a rate limit. Providers answer both with a 429."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rondel.common.times.retry_after import retry_after

# A cause that is not known here costs a minute: the breaker gives up on a limit that lets nothing through.
_SPENT = frozenset(
    # OpenAI, "Troubleshooting API rate limits and 429 errors".
    {"insufficient_quota", "credit_balance_exhausted", "organization_usage_limit_exceeded"}
    | {"organization_spend_limit_exceeded", "project_spend_limit_exceeded", "api_key_spend_limit_exceeded"}
    | {"billing_hard_limit_reached", "billing_not_active"}
    # Anthropic, the error types of its SDK.
    | {"enforced_spend_limit_reached", "contract_spend_limit_reached"}
    | {"linked_organization_spend_limit_reached", "billing_error"}
    # Moonshot, Z.AI and the LiteLLM gateway.
    | {"exceeded_current_quota_error", "1113", "budget_exceeded"}
)
# Anthropic and Bedrock give these no code.
_SPENT_IN_WORDS = ("credit balance is too low", "Too many tokens per day")
# Most other services, and a provider of the user's own, have only a message to tell a 429 by.
_MONEY = re.compile(r"\b(credits?|balance|funds|spend(ing)?|recharge|top up|arrears)\b|余额|欠费")
_LONG_PERIOD = re.compile(r"\b(budget|month(ly)?|week(ly)?|daily|per day|(usage|billing) limits?)\b")
_SHORT_PERIOD = re.compile(r"\b(min|minutes?|seconds?|[rt]pm|concurren\w+)\b|\d ?m?s\b")
_TOO_LARGE = re.compile(r"\brequest[ _](is )?too[ _]large", re.IGNORECASE)
_TOKENS_A_MINUTE = re.compile(r"\b(\d[\d,]{0,14}) (?:input )?tokens per min")
# OpenAI and Groq give these two figures only in the message.
_FIGURES = re.compile(r"\bLimit:? (\d{1,12}), Requested:? ~?(\d{1,12})")
# The headers of OpenAI, Anthropic and Cerebras for a minute's tokens, where {} is "limit" or "remaining".
_TOKEN_HEADERS = (
    "x-ratelimit-{}-tokens",
    "anthropic-ratelimit-input-tokens-{}",
    "x-ratelimit-{}-tokens-minute",
)
_IMAGE_DATA = re.compile(rb'(base64,|"data":"|"bytes":")[A-Za-z0-9+/]+')
_MOST_BYTES_PER_TOKEN = 6


def is_spent(error: Mapping[str, Any]) -> bool:
    """The account has no credit, or has used all that it may in a day or a month."""
    codes = [error.get("code"), error.get("type"), *(one.get("error_code") for one in _details(error))]
    return (
        any(str(code) in _SPENT for code in codes)
        or any(words in str(error.get("message")) for words in _SPENT_IN_WORDS)
        or any("PerDay" in str(one.get("quotaId")) or one.get("quotaValue") == "0" for one in _quotas(error))
    )


def sounds_spent(said: str, error: Mapping[str, Any], headers: Mapping[str, str]) -> bool:
    """For a 429. A limit by the minute may mention money too, so any sign of one wins."""
    words = re.sub("[_-]", " ", said.lower())
    if _SHORT_PERIOD.search(words) or retry_delay(error) is not None:
        return False
    return bool(_MONEY.search(words) or (_LONG_PERIOD.search(words) and retry_after(headers) is None))


def tokens_a_minute(headers: Mapping[str, str]) -> int:
    """The limit on input and output together, or 0."""
    return _whole(headers.get("x-ratelimit-limit-tokens"))


def excess(error: Mapping[str, Any], headers: Mapping[str, str], request: bytes, status: int) -> float:
    """By how many tokens the request and its output limit are over the limit for a minute.

    0 if they are not, and infinite if the input alone is.
    """
    message = str(error.get("message"))
    if figures := _FIGURES.search(message):
        return max(0, int(figures[2]) - int(figures[1]))
    if status == 429 and _TOO_LARGE.search(f"{error.get('code')} {message}"):
        return math.inf
    limits = [_whole(one.get("quotaValue")) for one in _quotas(error) if "Token" in str(one.get("quotaId"))]
    for header in _TOKEN_HEADERS:
        limit = _whole(headers.get(header.format("limit")))
        # Cached tokens may not count, so a large request can pass once a used allowance has come back.
        if _whole(headers.get(header.format("remaining"), limit)) >= limit / 2:
            limits.append(limit)
    has_headers = any(header.format("limit") in headers for header in _TOKEN_HEADERS)
    if not has_headers and (named := _TOKENS_A_MINUTE.search(message)):
        limits.append(_whole(named[1].replace(",", "")))
    if not any(limits):
        return 0
    least = len(_IMAGE_DATA.sub(b"", request)) // _MOST_BYTES_PER_TOKEN
    return math.inf if least > min(filter(None, limits)) else 0


def retry_delay(error: Mapping[str, Any]) -> float | None:
    """Google puts in the body what others put in `Retry-After`."""
    delays = (re.fullmatch(r"(\d{1,9}(\.\d+)?)s", str(one.get("retryDelay"))) for one in _details(error))
    return next((float(delay[1]) for delay in delays if delay), None)


def _details(error: Mapping[str, Any]) -> list[dict[str, Any]]:
    return _tables(error.get("details"))


def _quotas(error: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Those that Google's QuotaFailure says were passed."""
    for detail in _details(error):
        yield from _tables(detail.get("violations"))


def _tables(value: Any) -> list[dict[str, Any]]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def _whole(value: Any) -> int:
    return int(value) if re.fullmatch("[0-9]{1,12}", str(value)) else 0
