"""`rondel runs replay`, `fork` and `export`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rondel import replay
from rondel.cli.commands import messages
from rondel.cli.options import AsJson, ConfigPath, ModelName, RunId, Tenant, User, read_config, reader
from rondel.cli.signals import Interrupted
from rondel.cli.terminal import Terminal, command, counted
from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.reading import read_text
from rondel.runtime import Runtime

app = typer.Typer()

_STYLES = {"-": "red", "+": "green"}
_PERSONAL = (
    "The fixture holds personal text, unguarded: the message, earlier turns, memories and tool results. "
    "Erasure cannot reach it. Read it before you commit or share it."
)


@app.command("replay")
def runs_replay(
    context: typer.Context,
    id: RunId,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Run today's agent against a run's record, with no model and no side effect, and show what differs."""

    async def work(terminal: Terminal) -> int:
        settings = read_config(context, config)
        # Whatever would need a key is left out.
        idle = {"worker": False, "embedder": None, "otel": None}
        arguments = settings.runtime_arguments(idle, only=await _agent_of(settings, id, user, tenant))
        async with Runtime(**arguments) as runtime:
            found = await replay.replay(runtime, id)
        _report(terminal, found)
        return 0 if found.identical else 1

    command(work, as_json)


@app.command("fork")
def runs_fork(
    context: typer.Context,
    id: RunId,
    at: Annotated[int, typer.Option(metavar="N", help="The first pass to ask the model for again.")],
    model: ModelName = None,
    instructions: Annotated[str | None, typer.Option(help="Use these in place of the agent's.")] = None,
    instructions_file: Annotated[Path | None, typer.Option(help="The same, from a file.")] = None,
    result: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LEG=TEXT", help="Edit the result of an earlier leg, such as 1.1. May be repeated."
        ),
    ] = None,
    result_file: Annotated[
        list[str] | None, typer.Option(metavar="LEG=PATH", help="The same, from a file.")
    ] = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from pass N, with another model, other instructions or an edited result."""

    async def work(terminal: Terminal) -> int:
        if instructions is not None and instructions_file:
            raise ConfigError("Give --instructions or --instructions-file, not both.")
        from_files = {
            leg: read_text(Path(path)) for leg, path in _by_leg("--result-file", result_file).items()
        }
        changes: dict[str, Any] = {
            "model": _from_anywhere(model),
            "instructions": read_text(instructions_file) if instructions_file else instructions,
            "results": _by_leg("--result", result) | from_files,
        }
        settings = read_config(context, config)
        agent = await _agent_of(settings, id, user, tenant)
        async with messages.conversation_with(terminal, settings, agent, None) as conversation:
            run = await replay.fork(conversation.runtime, id, at=at, **changes)
            try:
                run = await conversation.follow(run)
            except Interrupted as signal:
                return 128 + signal.number
            if terminal.as_json:
                terminal.json(run.to_json())
            await conversation.finish()
        return messages.EXIT_CODES[run.status]

    command(work, as_json)


@app.command("export")
def runs_export(
    context: typer.Context,
    id: RunId,
    output: Annotated[Path | None, typer.Option("--output", help="Write this file.")] = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Save a run as a fixture, for `rondel.testing.assert_replays`. It holds personal text."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            text = await replay.export(runtime, id, user=user, tenant=tenant)
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
            with open(output, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(text.encode())
            terminal.note(f"Wrote {output}.")
            if terminal.as_json:
                terminal.json({"run_id": id, "output": str(output)})
        elif terminal.out.isatty():
            terminal.print(text.rstrip())
        else:
            terminal.out.buffer.write(text.encode())
            terminal.out.flush()
        terminal.note((_PERSONAL, "yellow"))
        return 0

    command(work, as_json)


async def _agent_of(settings: Config, id: str, user: str | None, tenant: str | None) -> str:
    async with reader(settings) as runtime:
        return (await runtime.get(id, user=user, tenant=tenant)).agent


def _report(terminal: Terminal, found: replay.Replay) -> None:
    if terminal.as_json:
        terminal.json(found.to_json())
    elif found.difference:
        terminal.print((found.difference.summary, "bold"))
        for line in ("", *found.difference.diff.split("\n")):
            terminal.print((line, _STYLES.get(line[:1], "")))
    elif found.status == "done":
        terminal.answer(found.output if isinstance(found.output, str) else jsontext.dumps(found.output))
    if found.identical:
        requests = counted(found.requests, "request")
        terminal.note((f"Identical: {requests}, and the same ending ({found.status}).", "green"))


def _by_leg(option: str, pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise ConfigError(f"{option} takes a leg and a value, such as 1.1=..., not {wrong[0][:100]!r}.")
    return {leg.strip(): value for leg, _, value in (pair.partition("=") for pair in pairs or ())}


def _from_anywhere(model: str | None) -> str | None:
    """The worker that carries the fork on may be in another folder."""
    provider, _, path = (model or "").partition(":")
    return f"local:{Path(path).expanduser().absolute()}" if provider == "local" and path else model
