"""`rondel runs feedback` and `rondel runs case`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rondel import replay
from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Id
from rondel.cli.terminal import Terminal
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.reading import read_text
from rondel.service.runs import Reach

app = typer.Typer()

_SAID = {"up": "is liked by staff", "down": "is disliked by staff", "none": "has no rating by staff"}
_PERSONAL = "The case holds a person's words, and erasure cannot reach it. Read it before you share it."


@command(app, "feedback")
async def runs_feedback(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    rating: Annotated[str, typer.Argument(help="up or down. none takes the feedback back.")],
    comment: Annotated[str | None, typer.Option(help="What was good or wrong.")] = None,
) -> None:
    """Rate a run's answer, as staff. Its user's own rating stays."""
    checks.choice("The rating", rating, list(_SAID))
    given: Any = None if rating == "none" else rating
    async with reader(config) as runtime:
        await runtime.get(id, **whose)  # Here --user only narrows. It must not make the rating that user's.
        run = await runtime.feedback(id, given, comment=comment)
    next_step = f"To make it an eval case: rondel runs case {id} --output eval.yaml" * (rating == "down")
    terminal.result(run.to_json(), f"{id} {_SAID[rating]}.", next_step)


@command(app, "case")
async def runs_case(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    output: Annotated[Path | None, typer.Option(help="Add it to this YAML file, or start one.")] = None,
) -> None:
    """Make a run into a case for `rondel eval`, with its earlier turns and its tools' results."""
    if output and output.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"A case is written as YAML, so the name of {output} must end in .yaml.")
    earlier = read_text(output) if output and output.exists() else ""
    async with reader(config) as runtime:
        text = await replay.eval_case(runtime, id, **whose, after=earlier)
    if output:
        _replace(output.resolve(), text)
        line = f"{'Added the case to' if earlier else 'Wrote'} {output}. Run it with: rondel eval {output}"
        terminal.result({"run_id": id, "output": str(output)}, line)
    elif terminal.as_json:
        terminal.json({"run_id": id, "yaml": text})
    else:
        terminal.answer(text)
    terminal.note((_PERSONAL, "yellow"))


def _replace(path: Path, text: str) -> None:
    """In one step, so that a full disk costs none of the cases that the file had."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode, draft = (
        path.stat().st_mode if path.exists() else 0o600,
        path.with_name(f".{path.name}.{os.getpid()}"),
    )
    try:
        draft.touch(mode)
        draft.write_bytes(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
