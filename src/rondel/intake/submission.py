"""Checks a message before it is stored as a run."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from rondel.common import checks, jsontext, limits
from rondel.common.declare import table_of
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.core.calls import input_size
from rondel.core.costs.budget import Budget
from rondel.core.entries import Identity, RunQueued
from rondel.settings.tenant import DEFAULT_TENANT as DEFAULT_TENANT
from rondel.store.journals.runs import Where
from rondel.store.journals.waiting.waits import WaitFilter

_TRACEPARENT = re.compile("00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_check_budget = checks.checker(Annotated[Any, table_of(Budget)])
_check_delay = checks.checker(Annotated[float, checks.duration(zero=True, most=limits.LONGEST_WAIT)])


def identity(agent: str, *, user: str | None, tenant: str | None, thread: str | None) -> Identity:
    return Identity(
        new_id("run"),
        agent,
        name("tenant", tenant) or DEFAULT_TENANT,
        name("user", user),
        name("thread", thread) or new_id("thr"),
    )


def where(id: str | None, user: str | None, tenant: str | None) -> Where:
    # "ana" at one tenant is not "ana" at another, so a user is always a user of some tenant.
    tenant = name("tenant", tenant) or (None if user is None else DEFAULT_TENANT)
    return Where(None if id is None else checks.text("An id", id), tenant, name("user", user))


def question(id: str | None, user: str | None, tenant: str | None) -> WaitFilter:
    return WaitFilter(*where(id, user, tenant)[:3])


def name(what: str, value: str | None) -> str | None:
    # An empty user must never pass for "no user", or for "any user".
    if value is not None and not 0 < len(checks.text(what, value)) <= limits.NAME_CHARS:
        raise ConfigError(f"{what} must be 1 to {limits.NAME_CHARS:,} characters long, or left out.")
    return value


def first_entry(
    input: str,
    context: Mapping[str, Any] | None,
    *,
    delay: float = 0,
    trigger: str | None = None,
    untrusted: bool = False,
    traceparent: str | None = None,
    files: Sequence[dict[str, Any]] = (),
    history: Sequence[Mapping[str, str]] = (),
    max_chars: int | None = None,
) -> RunQueued:
    """`trigger` says what woke the run, where that was no person: `cron:NAME`, `webhook:NAME` or `inbox`.

    `max_chars` is the agent's limit. A message far past it is kept only in part, since it will be refused.
    """
    if len(checks.text("The message", input)) > limits.INPUT_CHARS:
        raise ConfigError(f"The message is longer than {limits.INPUT_CHARS:,} characters.")
    if not input.strip() and not files:
        raise ConfigError("The message is empty.")
    now, earlier = time.time(), _history(history) if history else ()
    sent_chars = input_size.chars_of(input, earlier)
    is_refused = max_chars is not None and input_size.excess(input, earlier, max_chars)
    if is_cut := is_refused and sent_chars > limits.REFUSED_CHARS_KEPT:
        input, earlier = input[: limits.REFUSED_CHARS_KEPT], ()
    # The standard says to ignore one that is malformed.
    is_traced = traceparent and _TRACEPARENT.fullmatch(checks.text("traceparent", traceparent))
    return RunQueued(
        seq=1,
        at=now,
        trigger=trigger,
        untrusted=[trigger] * untrusted
        if trigger
        else ["file"] * any(file.get("untrusted") for file in files),
        traceparent=traceparent if is_traced else None,
        due=now + delay if _check_delay("delay", delay) else None,
        sent_chars=sent_chars if is_cut else 0,
        input=input,
        files=files,
        history=earlier,
        context={} if context is None else as_stored("context", context),
    )


def for_this_run(queued: RunQueued, budget: Budget | Mapping[str, Any] | None, model: str | None) -> None:
    """Adds what the sender chose for this run alone."""
    queued.caps, queued.model = caps_of(budget), name("model", model)


def caps_of(budget: Budget | Mapping[str, Any] | None) -> dict[str, Any]:
    return {} if budget is None else dict(_check_budget("budget", budget).given())


def _history(messages: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    checked = []
    for message in checks.listed("history", messages):
        given = checks.known_keys("A message in history", message, ("role", "content"))
        checks.choice("The role of a message in history", given.get("role"), ("user", "assistant"))
        if checks.text("The content of a message in history", given.get("content")).strip():
            checked.append(given)
    if sum(len(message["content"]) for message in checked) > limits.INPUT_CHARS:
        raise ConfigError(f"The history is longer than {limits.INPUT_CHARS:,} characters.")
    return checked


def as_stored(what: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """Tools get the same value whether or not the run has changed workers."""
    values = checks.table(what, table)
    try:
        text = jsontext.dumps(values)
        if len(text) > limits.CONTEXT_CHARS:
            raise ValueError(f"it is longer than {limits.CONTEXT_CHARS:,} characters")
        return dict(jsontext.parse(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{what} cannot be stored as JSON: {error}. Pass objects through deps.") from None
