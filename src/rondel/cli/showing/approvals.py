"""A request for approval, as it is shown to the person who decides."""

from typing import Any

from rondel.cli.showing.show import value_from_source
from rondel.cli.terminal import one_line, revealed
from rondel.common import jsontext
from rondel.core.waits.approval import Approval, StandingApproval
from rondel.ring.legs.untrusted import in_words
from rondel.service.waits.approval_context import Context

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_LISTED_CHARS = 200
_OUTCOMES = {
    "ok": "The call went through",
    "error": "The call failed, and may have had an effect first",
    "declined": "The tool declined, and did nothing",
    "interrupted": "The call was interrupted",
    "unknown": "The call was interrupted, and may or may not have taken effect",
}


def describe(approval: Approval) -> list[tuple[str, str]]:
    """Lines and their styles. Nothing is shortened, since this is what the person agrees to."""
    whose = f"agent {approval.agent} · tenant {approval.tenant} · user {approval.user or '-'}"
    state = f"expires {approval.expires_at.astimezone():%b %d %H:%M}"
    if approval.status != "open":
        state = approval.status + " with changes" * (approval.edited is not None)
        state += f" by {approval.by}" if approval.by else ""
    lines = [
        (f"{approval.id}  {approval.tool}  ({state})", "bold"),
        (f"  {whose} · {approval.run_id}", "dim"),
        (f"  {approval.why}" + (" It needs the user's own consent." * (approval.approver == "user")), "dim"),
    ]
    if approval.sources:
        lines.append((f"  Untrusted text from {in_words(approval.sources)} may have steered this.", "yellow"))
    for name, value in approval.arguments.items():
        lines.append((f"  {_pair(name, value)}", ""))
        found = (one for one in approval.from_sources if one["argument"] == name)
        lines += [(f"    {value_from_source(one)}", "yellow") for one in found]
    for name, schema in approval.schema.get("properties", {}).items():
        if name not in approval.arguments and isinstance(schema, dict) and "default" in schema:
            lines.append((f"  {_pair(name, schema['default'])} (the default)", ""))
    preview = (approval.preview or "").splitlines()
    lines += [(f"  | {line}", _DIFF_STYLES.get(line[:1], "")) for line in preview]
    if approval.edited is not None:
        lines.append(("  It was approved with these in their place:", "yellow"))
        lines += [(f"    {_pair(name, value)}", "yellow") for name, value in approval.edited.items()]
    if approval.reason:
        lines.append((f"  The reason: {jsontext.dumps(approval.reason)}", ""))
    if approval.done_before:
        lines.append(("  Earlier turns of this thread gave no answer, but had already called:", "yellow"))
    for call in approval.done_before:
        made = f"{call['tool']} {jsontext.dumps(call['arguments'])}"
        lines.append((f"    {made} ({call['outcome']}, in {call['run_id']})", "yellow"))
    return [(revealed(text), style) for text, style in lines]


def describe_context(approval: Approval, context: Context, *, whole: bool) -> list[tuple[str, str]]:
    """Texts are written as JSON, so that none can start a line of its own and pass for another speaker."""

    def quoted(text: str | None) -> str:
        return (
            "(erased)" if text is None else jsontext.dumps(text if whole else one_line(text, _LISTED_CHARS))
        )

    more = "raise --limit" if whole else f"rondel approvals show {approval.id}"
    lines = [
        ("  What led to it" + (f" (for earlier messages, {more}):" if context.has_earlier else ":"), "dim")
    ]
    for said in context.messages:
        who = "agent" if said.role == "assistant" else "user"
        who += f" ({said.origin})" if said.origin else ""
        files = f" with {jsontext.dumps([file['name'] for file in said.files])}" if said.files else ""
        lines.append((f"    {who}: {quoted(said.text)}{files}", ""))
    if approval.outcome:
        how = _OUTCOMES.get(approval.outcome, "The call was not made")
        lines.append(
            (f"  {how}: {quoted(context.result)}", "green" if approval.outcome == "ok" else "yellow")
        )
    elif approval.status == "approved":
        lines.append(("  The call has no result yet.", "yellow"))
    return [(revealed(text), style) for text, style in lines]


def what_stands(tool: str, allow: str, same: list[str]) -> str:
    held = f"with the same {', '.join(same)}" if same else "with any arguments"
    return f"Later calls of {tool} {held} are approved for this {allow}. See `rondel approvals standing`."


def describe_standing(one: StandingApproval) -> list[tuple[str, str]]:
    reach = f"the run {one.run_id}" if one.allow == "run" else f"the thread {one.thread}"
    given = f"given {one.created_at.astimezone():%b %d %H:%M}" + (f" by {one.by}" if one.by else "")
    values = [(f"  only with {_pair(name, value)}", "") for name, value in one.same.items()]
    return [
        (f"{one.id}  {one.tool}  (for {reach})", "bold"),
        (f"  agent {one.agent} · tenant {one.tenant} · user {one.user or '-'} · {given}", "dim"),
        *(values or [("  with any arguments", "yellow")]),
    ]


def _pair(name: str, value: Any) -> str:
    """As JSON, so that neither can start a line of its own."""
    return f"{jsontext.dumps(name)[1:-1]}: {jsontext.dumps(value)}"
