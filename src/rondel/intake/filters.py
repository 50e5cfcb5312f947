"""The filters by which runs are listed, cancelled and retried."""

from datetime import datetime, timedelta
from typing import TypedDict, get_args

from rondel.common import checks, moments
from rondel.common.clock import bound
from rondel.common.errors import ConfigError
from rondel.core.entries import Status
from rondel.core.feedback import Rating
from rondel.core.run import FLAGS
from rondel.intake import submission
from rondel.settings.agent import AgentSettings
from rondel.store.journals.listing.lists import Filter

SEARCH_CHARS = 200


class RunFilters(TypedDict, total=False):
    """A run must match all that are given."""

    user: str | None
    tenant: str | None
    agent: AgentSettings | str | None
    thread: str | None
    status: Status | None
    since: datetime | timedelta | str | None  # Of its creation. With no zone, a time or a day is UTC's.
    until: datetime | timedelta | str | None
    search: str | None  # Words that its message holds, in any order, or the start of its id.
    flag: str | None
    tool_error: str | None  # A tool that failed in it or in its sub-agents. "*" is any.
    rating: Rating | None
    unclaimed: bool  # It is due, and no live worker can take it.


def checked(given: RunFilters) -> Filter:
    checks.known_keys("A list of runs", given, RunFilters.__annotations__)
    for name, choices in {"status": get_args(Status), "flag": FLAGS, "rating": get_args(Rating)}.items():
        if (value := given.get(name)) is not None:
            checks.choice(name, value, choices)
    if not isinstance(unclaimed := given.get("unclaimed", False), bool):
        raise ConfigError(f"unclaimed must be True or False, not {unclaimed!r}.")
    if len(text := checks.text("search", given.get("search") or "")) > SEARCH_CHARS:
        raise ConfigError(f"search may have at most {SEARCH_CHARS} characters.")
    agent, whose = given.get("agent"), submission.where(None, given.get("user"), given.get("tenant"))
    return Filter(
        tenant=whose.tenant,
        user=whose.user,
        agent=agent.name if isinstance(agent, AgentSettings) else submission.name("agent", agent),
        thread=submission.name("thread", given.get("thread")),
        status=given.get("status"),
        since=bound(moments.parse("since", given.get("since"))),
        until=bound(moments.parse("until", given.get("until"))),
        text=text.strip() or None,
        flag=given.get("flag"),
        tool_error=submission.name("tool_error", given.get("tool_error")),
        rating=given.get("rating"),
        unclaimed=unclaimed,
    )
