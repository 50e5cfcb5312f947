"""What to change in a request that a provider has refused.

Each server words a refusal in its own way, so its words only set the order. A refusal is free, and a change
that could be the cure is tried even if nothing points to it.
"""

import re
from collections.abc import Callable, Iterator

from rondel.core.entries import Fault
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.sizes import SAFE_OUTPUT

# OpenAI's and Azure's codes for a refusal of what was asked, which no change of form should get round.
_POLICY = frozenset(
    {"content_filter", "content_policy_violation", "invalid_prompt", "bio_policy"}
    | {"misalignment_policy_violation", "data_residency_mismatch"}
)
_LIMIT_FIELD = re.compile(r"\bmax_?(completion|output|new)?_?tokens\b", re.IGNORECASE)
_ANY_SIZE = re.compile(r"token|\b\d{1,3},?\d{3}\b", re.IGNORECASE)


def cure_for(
    failure: ModelFailure, endpoint: Endpoint, output: int, applies: Callable[[Fault], bool]
) -> Fault:
    """`output` is the limit that was sent. `applies` says whether the request has that thing to leave out."""
    # A limit that the user set is theirs to change.
    can_lower = output > SAFE_OUTPUT and not endpoint.model.max_output_tokens
    if failure.fault == "transient":
        # Azure counts the output limit against a minute's tokens, and does not say that it was the cause.
        return "output" if can_lower and SAFE_OUTPUT < failure.tokens_a_minute <= output else "transient"
    for fault in _suspects(failure, output, is_proven=output <= endpoint.sizes.largest_output):
        if can_lower if fault == "output" else applies(fault):
            return fault
    return "overflow" if failure.fault == "overflow" else "rejected"


def _suspects(failure: ModelFailure, output: int, *, is_proven: bool) -> Iterator[Fault]:
    if failure.excess:  # The output limit counts against a minute's tokens.
        yield "output" if failure.excess <= output - SAFE_OUTPUT else "too_large"
        yield "too_large"
        return
    said = f"{failure.detail.get('param')} {failure.message}"
    is_free = not failure.billed and not failure.is_about_the_key
    names_the_limit = _LIMIT_FIELD.search(said) or re.search(rf"\b({output}|{output:,})\b", said)
    if is_free and failure.status in (400, 402, 413, 422) and names_the_limit:
        yield "output"
    if failure.fault == "schema" or (is_free and failure.status in (400, 422) and "schema" in said.lower()):
        yield "schema"
    if failure.may_be_about_images:
        yield "images"
    if failure.fault in ("overflow", "reasoning"):
        yield failure.fault
    if is_free and failure.status in (400, 422) and str(failure.detail.get("code")) not in _POLICY:
        yield "schema"
        if not is_proven and _ANY_SIZE.search(said):
            yield "output"
        yield "too_large"
