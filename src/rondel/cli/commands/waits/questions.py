"""`rondel questions`."""

from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Before, By, Id, Limit, login
from rondel.cli.showing import show
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.service.runs import Reach

app = typer.Typer(help="List and answer the questions that runs wait on.", no_args_is_help=True)


@command(app, "list")
async def list_questions(
    terminal: Terminal, config: Config, whose: Reach, limit: Limit = 100, before: Before = None
) -> None:
    """List open questions, newest first."""
    async with reader(config) as runtime:
        found = await runtime.questions(**whose, limit=limit, before=before)
    for question in terminal.listing(found, "No questions."):
        terminal.print((question.id, "bold"))
        for line in show.question(question):
            terminal.print(f"  {line}")
    terminal.note_if_full(found, limit)


@command(app)
async def answer(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    answer: Annotated[str, typer.Argument(help="Text, or a JSON object for a question with several fields.")],
    by: By = None,
) -> None:
    """Answer a question. A worker carries its run on."""
    async with reader(config) as runtime:
        await runtime.answer(id, answer, by=by or login(), **whose)
    terminal.note("Answered.")


@command(app)
async def decline(terminal: Terminal, config: Config, whose: Reach, id: Id, by: By = None) -> None:
    """Let a run go on without the answer or the sign-in that it waits for."""
    async with reader(config) as runtime:
        await runtime.decline(id, by=by or login(), **whose)
    terminal.note("Declined.")
