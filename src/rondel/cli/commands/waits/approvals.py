"""`rondel approvals`, and how a request is shown to the person who decides."""

import getpass
import json
from typing import Annotated, Any, cast, get_args

import typer

from rondel.cli.command import command
from rondel.cli.options import Before, Id, Limit, Thread, fleet_of, reader
from rondel.cli.showing.show import value_from_source
from rondel.cli.terminal import Terminal, one_line, revealed
from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.core.waits import approval as core
from rondel.core.waits.approval import Approval, StandingApproval
from rondel.ring.legs.untrusted import in_words
from rondel.runtime import Runtime
from rondel.service.runs import Reach
from rondel.service.waits.approval_context import Context, context_of

app = typer.Typer(help="List and decide the calls that wait for a person.", no_args_is_help=True)

By = Annotated[str | None, typer.Option(help="Who decides, for the record.", show_default="your login")]

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_LISTED_MESSAGES, _LISTED_CHARS = 3, 200
_OUTCOMES = {
    "ok": "The call went through",
    "error": "The call failed, and may have had an effect first",
    "declined": "The tool declined, and did nothing",
    "interrupted": "The call was interrupted",
    "unknown": "The call was interrupted, and may or may not have taken effect",
}


@command(app, "list")
async def list_approvals(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    every: Annotated[bool, typer.Option("--all", help="The decided ones too.")] = False,
    limit: Limit = 100,
    before: Before = None,
) -> None:
    """List open approvals, newest first."""
    async with reader(config) as runtime:
        found = await runtime.approvals(
            **whose, status=None if every else "open", limit=limit, before=before, role="admin"
        )
        for approval in terminal.listing(found, "No approvals."):
            context = await context_of(runtime, approval, "admin", _LISTED_MESSAGES)
            for line in (*describe(approval), *_describe_context(approval, context, whole=False)):
                terminal.print(line)
            terminal.print()
    terminal.note_if_full(found, limit)


@command(app)
async def show(terminal: Terminal, config: Config, whose: Reach, id: Id, limit: Limit = 20) -> None:
    """Show a request, the messages that led to it, and what the tool then did."""
    async with reader(config) as runtime:
        approval = await runtime.approval(id, **whose, role="admin")
        context = await context_of(runtime, approval, "admin", checks.whole("--limit", limit))
    if terminal.as_json:
        return terminal.json(approval.to_json() | context.to_json())
    for line in (*describe(approval), *_describe_context(approval, context, whole=True)):
        terminal.print(line)


@command(app)
async def approve(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run with these arguments in place of the model's.")
    ] = None,
    allow: Annotated[
        str | None,
        typer.Option(metavar="run|thread", help="Also approve later calls of this tool, this far."),
    ] = None,
    same: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only calls with this argument unchanged. Repeat it for more."),
    ] = None,
    by: By = None,
) -> None:
    """Let a call run. A worker carries its run on."""
    if allow is not None:
        checks.choice("--allow", allow, get_args(core.Reach))
    elif same:
        raise ConfigError("--same narrows a standing approval, so give --allow run or --allow thread too.")
    edited = None if arguments is None else parse_arguments(arguments)
    async with reader(config) as runtime:
        asked = await runtime.approval(id, **whose)
    # Only an edit needs the tool's own code, to check it.
    agents = config.with_sub_agents(asked.agent) if edited and asked.agent in config.agent_names else []
    loaded = [config.agent(name, with_models=False) for name in agents]
    async with Runtime(loaded, db=config.db, worker=False, fleet=fleet_of(config)) as runtime:
        approved = await runtime.approve(
            id, arguments=edited, allow=cast(core.Reach | None, allow), same=same or (), by=by or login()
        )
        await _report(terminal, runtime, approved)
    if allow:
        terminal.note(what_stands(approved.tool, allow, same or []))


@command(app)
async def deny(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    reason: Annotated[str | None, typer.Option(help="What the model is told.")] = None,
    by: By = None,
) -> None:
    """Refuse a call. The model is told why, and may ask for something else."""
    async with reader(config) as runtime:
        denied = await runtime.deny(id, reason=reason, by=by or login(), **whose)
        await _report(terminal, runtime, denied)


@command(app)
async def standing(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    thread: Thread = None,
    limit: Limit = 100,
    before: Before = None,
) -> None:
    """List the standing approvals that are in force, newest first."""
    async with reader(config) as runtime:
        found = await runtime.standing_approvals(
            **whose, thread=thread, limit=limit, before=before, role="admin"
        )
    for one in terminal.listing(found, "No standing approvals."):
        for text, style in _describe_standing(one):
            terminal.print((revealed(text), style))
        terminal.print()
    terminal.note_if_full(found, limit)


@command(app)
async def revoke(terminal: Terminal, config: Config, whose: Reach, id: Id, by: By = None) -> None:
    """Take a standing approval back."""
    async with reader(config) as runtime:
        revoked = await runtime.revoke(id, by=by or login(), **whose)
    terminal.result(revoked.to_json(), f"{revoked.id} is revoked.")


def what_stands(tool: str, allow: str, same: list[str]) -> str:
    held = f"with the same {', '.join(same)}" if same else "with any arguments"
    return f"Later calls of {tool} {held} are approved for this {allow}. See `rondel approvals standing`."


def _describe_standing(one: StandingApproval) -> list[tuple[str, str]]:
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


async def _report(terminal: Terminal, runtime: Runtime, approval: Approval) -> None:
    edited = ", with your arguments" if approval.edited is not None else ""
    terminal.result(approval.to_json(), f"{approval.id} is {approval.status}{edited}.")
    run = await runtime.get(approval.run_id)
    if run.approvals:
        terminal.note(f"{run.id} still waits for {', '.join(one.id for one in run.approvals)}.")
    elif run.status == "queued" and not await runtime.has_worker(run.agent):
        terminal.note(
            (f"No worker is alive. `rondel worker --until-idle` carries on with {run.id}.", "yellow")
        )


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
            lines.append((f"  {name}: {jsontext.dumps(schema['default'])} (the default)", ""))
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


def _describe_context(approval: Approval, context: Context, *, whole: bool) -> list[tuple[str, str]]:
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


def parse_arguments(text: str) -> dict[str, Any]:
    try:
        return checks.table("The arguments", jsontext.parse(text))
    except ValueError as error:
        example = json.dumps({"amount": 20})
        raise ConfigError(f"The arguments are not valid JSON: {error}. Write them as {example}.") from None


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "command line"
