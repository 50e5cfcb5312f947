"""`rondel runs replay`, `fork` and `export`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rondel import replay
from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Id, ModelName, Output
from rondel.cli.talking.conversation import conversation_with
from rondel.cli.terminal import Terminal
from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.common.wording import counted
from rondel.config import Config
from rondel.reading import read_text
from rondel.runtime import Runtime
from rondel.service.runs import Reach

app = typer.Typer()

_STYLES = {"-": "red", "+": "green"}
_PERSONAL = (
    "The fixture holds personal text, unguarded: the message, earlier turns, memories and tool results. "
    "Erasure cannot reach it. Read it before you commit or share it."
)


@command(app, "replay")
async def runs_replay(terminal: Terminal, config: Config, whose: Reach, id: Id) -> int:
    """Run today's agent against a run's record, with no model and no side effect, and show what differs."""
    # Whatever would need a key is left out.
    idle = {"worker": False, "embedder": None, "otel": None}
    arguments = config.runtime_arguments(idle, only=await _agent_of(config, id, whose))
    async with Runtime(**arguments) as runtime:
        found = await replay.replay(runtime, id)
    _report(terminal, found)
    return 0 if found.identical else 1


@command(app, "fork")
async def runs_fork(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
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
) -> int:
    """Start a new run from pass N, with another model, other instructions or an edited result."""
    if instructions is not None and instructions_file:
        raise ConfigError("Give --instructions or --instructions-file, not both.")
    from_files = {leg: read_text(Path(path)) for leg, path in _by_leg("--result-file", result_file).items()}
    changes: dict[str, Any] = {
        "model": _from_anywhere(model),
        "instructions": read_text(instructions_file) if instructions_file else instructions,
        "results": _by_leg("--result", result) | from_files,
    }
    agent = await _agent_of(config, id, whose)
    async with conversation_with(terminal, config, agent, None) as conversation:
        run = await replay.fork(conversation.runtime, id, at=at, **changes)
        return await conversation.conclude(conversation.follow(run))


@command(app, "export")
async def runs_export(
    terminal: Terminal, config: Config, whose: Reach, id: Id, output: Output = None
) -> None:
    """Save a run as a fixture, for `rondel.testing.assert_replays`. It holds personal text."""
    async with reader(config) as runtime:
        text = await replay.export(runtime, id, **whose)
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


async def _agent_of(settings: Config, id: str, whose: Reach) -> str:
    async with reader(settings) as runtime:
        return (await runtime.get(id, **whose)).agent


def _report(terminal: Terminal, found: replay.Replay) -> None:
    if terminal.as_json:
        terminal.json(found.to_json())
    elif found.difference:
        terminal.print((found.difference.summary, "bold"))
        for line in ("", *found.difference.diff.split("\n")):
            terminal.print((line, _STYLES.get(line[:1], "")))
    elif found.status == "done":
        terminal.answer(jsontext.as_text(found.output))
    if found.identical:
        requests = counted(found.requests, "request")
        terminal.note((f"Identical: {requests}, and the same ending ({found.status}).", "green"))


def _by_leg(option: str, pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise ConfigError(f"{option} takes a leg and a value, such as 1.1=..., not {wrong[0][:100]!r}.")
    return {leg.strip(): value for leg, _, value in (pair.partition("=") for pair in pairs or ())}


def _from_anywhere(model: str | None) -> str | None:
    """Makes a local model's path absolute, since the fork's worker may be in another folder."""
    provider, _, path = (model or "").partition(":")
    return f"local:{Path(path).expanduser().absolute()}" if provider == "local" and path else model
