"""The triage agent's result and its tools."""

import json
import os
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from pydantic import BaseModel, Field

from rondel import ToolContext, ToolError, tool

Kind = Literal["bug", "feature", "question", "other"]


class Verdict(BaseModel):
    number: int | None = Field(description="The issue's number, if it has one.")
    kind: Kind
    # Only a maintainer can call an issue urgent, whatever its author demands.
    priority: Literal["high", "normal", "low"]
    summary: str


class Report(BaseModel):
    issues: list[Verdict]


# Anyone can write an issue, so a run that has read one changes nothing without a person's approval. This tool
# is `unattended` because it is harmless whatever the model says: the label is one of four, and the repository
# and the issue come from the signed webhook.
@tool(effect="idempotent", unattended=True)
def label_issue(kind: Kind, ctx: ToolContext[None]) -> str:
    """Label the one issue that you were asked to triage with its kind."""
    if not ctx.context.get("issue"):
        return "Not labelled: only an issue that has just been opened gets a label."
    if not os.environ.get("GITHUB_TOKEN"):
        return "Not labelled: GITHUB_TOKEN is not set."
    github(f"{ctx.context['repository']}/issues/{ctx.context['issue']}/labels", {"labels": [kind]})
    return f"Labelled as {kind}."


@tool(effect="read", untrusted=True)
def recent_issues(since: datetime, ctx: ToolContext[None]) -> list[dict[str, Any]]:
    """List up to 30 of the repository's open issues that changed since a time, the latest first."""
    repository = ctx.context.get("repository")
    if not repository:
        raise ToolError("No repository is set. It goes in rondel.toml, in the context of [triggers.nightly].")
    moment = since.astimezone(UTC) if since.tzinfo else since
    query = urlencode({"since": f"{moment:%Y-%m-%dT%H:%M:%SZ}", "sort": "updated", "per_page": 30})
    return [
        {"number": issue["number"], "title": issue["title"], "body": (issue["body"] or "")[:500]}
        for issue in github(f"{repository}/issues?{query}")
        if "pull_request" not in issue
    ]


def github(path: str, body: object = None) -> Any:
    api = os.environ.get("GITHUB_API_URL", "https://api.github.com")
    data = None if body is None else json.dumps(body).encode()
    request = Request(f"{api}/repos/{path}", data, {"Content-Type": "application/json"})
    if token := os.environ.get("GITHUB_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=20) as response:
            return json.load(response)
    except URLError as error:
        raise ToolError(f"The request to GitHub for {path} failed: {error.reason}.") from None
