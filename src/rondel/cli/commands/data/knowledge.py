"""`rondel knowledge`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader, writer
from rondel.cli.options import Matches, Query
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.common.wording import counted
from rondel.config import Config
from rondel.settings.knowledge import Knowledge

if TYPE_CHECKING:
    from rondel.knowledge.results import Report

app = typer.Typer(help="Sync, list, search and clear the shared knowledge.", no_args_is_help=True)

Name = Annotated[str | None, typer.Option("--name", help="Only this knowledge.")]


@command(app)
async def sync(terminal: Terminal, config: Config, name: Name = None) -> int:
    """Store new and changed files, and drop those that are gone. Exits with 1 if anything is skipped."""
    chosen, reports = _chosen(config, name), []
    async with writer(config) as runtime:
        for knowledge in chosen:
            reports.append(report := await runtime.knowledge.sync(knowledge))
            _warn(terminal, report)
            if not terminal.as_json:
                terminal.print((report.knowledge, "bold"), f": {_summary(report)}")
    if terminal.as_json:
        terminal.json([report.to_json() for report in reports])
    return int(any(report.skipped for report in reports))


@command(app)
async def clear(
    terminal: Terminal, config: Config, name: Annotated[str, typer.Argument(help="The knowledge to clear.")]
) -> None:
    """Drop all that is stored of one knowledge. Its files are left alone."""
    async with writer(config) as runtime:
        report = await runtime.knowledge.clear(name)
    if terminal.as_json:
        terminal.json(report.to_json())
    else:
        terminal.print((name, "bold"), f": {counted(len(report.removed), 'file')} removed.")


@command(app, "list")
async def list_files(terminal: Terminal, config: Config, name: Name = None) -> None:
    """List the stored files, and why any could not be read."""
    async with reader(config) as runtime:
        # One that is in the settings and not yet synced is empty, not unknown.
        documents = await runtime.knowledge.list(None if name in config.knowledge_names else name)
    documents = [document for document in documents if name in (None, document.knowledge)]
    for each in terminal.listing(documents, "No files are stored. `rondel knowledge sync` reads them."):
        state = (each.problem, "yellow") if each.problem else (counted(each.passages, "passage"), "dim")
        terminal.print(f"{each.knowledge}  {one_line(each.source, 200)}  ", state)


@command(app)
async def search(terminal: Terminal, config: Config, query: Query, name: Name = None, k: Matches = 5) -> None:
    """Sync, then show the passages that match best."""
    chosen = _chosen(config, name)
    async with writer(config) as runtime:
        for knowledge in chosen:
            _warn(terminal, await runtime.knowledge.sync(knowledge))
        passages = await runtime.knowledge.search(query, names=[each.name for each in chosen], k=k)
    for passage in terminal.listing(passages, "Nothing was found."):
        source = one_line(f"{passage.knowledge}: {passage.source}", 200)
        terminal.print(
            (f"{passage.score:.2f}  ", "dim"), (source, "bold"), f"  {one_line(passage.place, 200)}"
        )
        terminal.print(f"      {one_line(passage.text, 300)}")


def _chosen(config: Config, name: str | None) -> list[Knowledge]:
    if not config.knowledge_names:
        raise ConfigError('There is no knowledge. Add [knowledge.NAME] with paths = ["docs"] to rondel.toml.')
    return [config.knowledge(each) for each in (config.knowledge_names if name is None else [name])]


def _warn(terminal: Terminal, report: "Report") -> None:
    for problem in report.skipped.values():
        terminal.note(("skipped: ", "yellow"), problem)


def _summary(report: "Report") -> str:
    counts = {
        "added": len(report.added),
        "changed": len(report.changed),
        "removed": len(report.removed),
        "unchanged": report.unchanged,
        "skipped": len(report.skipped),
        "of other kinds ignored": report.ignored,
    }
    files = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "no files"
    return f"{files}; {counted(report.passages, 'passage')}, {report.embedded:,} newly embedded."
