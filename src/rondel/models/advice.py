"""Tells a user why a model call failed, and what to do about it."""

from collections.abc import Sequence

from rondel.models.failure import ModelFailure
from rondel.models.providers import Target

RATE_LIMITED = "The provider is busy, and is limiting requests"  # How the message of a 429 starts.


def explained(failure: ModelFailure, target: Target, secrets: Sequence[str]) -> str:
    said, status = failure.quoted(secrets), failure.status
    if status is None:
        return said
    if failure.is_about_the_key:
        cause, fix = _for_the_key(status, target, has_key=any(secrets))
    else:
        cause, fix = _for_the_request(failure, status)
    where = "an error inside its reply" if failure.in_stream else f"HTTP {status}"
    return f"{cause} ({where}). {fix}" + (f" It said: {said.rstrip('.')}." if said else "")


def _for_the_key(status: int, target: Target, *, has_key: bool) -> tuple[str, str]:
    if target.model.via:
        return "Access was refused", "Check the credentials that its provider uses."
    if not has_key:
        return "The server wants an API key", "Give the model an api_key."
    source = target.key_source if target.api_key else "the key in headers or base_url"
    source = target.credentials.source if target.credentials else source
    if status == 403:  # The key may be good, and the model, region or network barred.
        return "Access was refused", f"Check {source}, and that it may use this model from here."
    return "The API key was rejected", f"Check {source}."


def _for_the_request(failure: ModelFailure, status: int) -> tuple[str, str]:
    if status == 402:
        return "The account is out of credit", "Check its billing. A limit on its use may have been reached."
    if failure.excess:
        return "The request is larger than the account's limit for a minute", "Send less, or have it raised."
    if failure.fault == "overflow":
        return "The request is too long for the model", "Send less, or set its context_window."
    if status < 300:
        return "The reply is not from a model's API", "Check the model's name and base_url."
    if status < 400:
        return "The server redirected the request", "Set base_url to the API's own address."
    if status in (404, 405):
        return "No such model or address", "Check the model's name and base_url."
    if failure.is_rate_limit:
        return RATE_LIMITED, "Try again later, or add a fallback model."
    if failure.fault == "transient" or status >= 500 or status == 429:
        return "The provider is busy or failing", "Try again later, or add a fallback model."
    return "The request was rejected", "Check the model's name and options."
