"""The triage agent's result and its one tool."""

import json
import os
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from pydantic import BaseModel, Field

from rondel import ToolContext, ToolError, tool


class Verdict(BaseModel):
    number: int | None = Field(description="The issue's number, if it has one.")
    kind: Literal["bug", "feature", "question", "other"]
    priority: Literal["urgent", "high", "normal", "low"]
    summary: str


class Report(BaseModel):
    issues: list[Verdict]


@tool(effect="read")
def recent_issues(since: datetime, ctx: ToolContext[None]) -> list[dict[str, Any]]:
    """List up to 30 of the repository's open issues that changed since a time, the latest first."""
    repository = ctx.context.get("repository")
    if not repository:
        raise ToolError("No repository is set. It goes in rondel.toml, in the context of [triggers.nightly].")
    moment = since.astimezone(UTC) if since.tzinfo else since
    query = urlencode({"since": f"{moment:%Y-%m-%dT%H:%M:%SZ}", "sort": "updated", "per_page": 30})
    api = os.environ.get("GITHUB_API_URL", "https://api.github.com")
    request = Request(f"{api}/repos/{repository}/issues?{query}")
    # Only a private repository needs this in the environment.
    if token := os.environ.get("GITHUB_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=20) as response:
            issues = json.load(response)
    except URLError as error:
        raise ToolError(f"GitHub did not list the issues of {repository}: {error.reason}.") from None
    return [
        {"number": issue["number"], "title": issue["title"], "body": (issue["body"] or "")[:500]}
        for issue in issues
        if "pull_request" not in issue
    ]
