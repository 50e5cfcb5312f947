"""`rondel batch`."""

import asyncio
import contextlib
import json
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, TextIO

import typer

from rondel.cli.command import budget_of
from rondel.cli.commands.running import batch_inputs
from rondel.cli.options import AgentName, ModelName
from rondel.cli.signals import Interrupted
from rondel.cli.talking.conversation import EXIT_CODES, conversation_with
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.common.wording import counted, dollars
from rondel.config import Config
from rondel.records.formats import csv_line
from rondel.runtime import Runtime
from rondel.service.base import parts_of
from rondel.service.batches import Batch, BatchOptions, Result
from rondel.service.runs import Reach
from rondel.settings.agent import AgentSettings

_MOST_LISTED = 20
_COST_SECONDS = 0.5
_PAUSE_SECONDS = 1


async def batch(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    source: Annotated[Path, typer.Argument(metavar="FILE_OR_FOLDER", help="A folder, CSV or JSON Lines.")],
    agent: AgentName = None,
    output: Annotated[
        Path | None, typer.Option(help="A .jsonl or .csv file.", show_default="standard output")
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="CAP=N", help="usd or tokens for the whole, passes or seconds for each run."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many runs at once.")] = 8,
    key: Annotated[
        str | None,
        typer.Option(help="Names the batch. A new one does it all again.", show_default="its path"),
    ] = None,
    model: ModelName = None,
) -> int:
    """Run an agent or a workflow on each input. Run again, it does only what is not done."""
    if output and output.resolve() == source.resolve():
        raise ConfigError("--output would overwrite the inputs. Name another file.")
    own = [str(Path(path).resolve()) for path in (output, config.db) if path]
    inputs, caps = batch_inputs.read(source, own), budget_of(budget or ())
    # This first reading also refuses a file that is broken as a whole, before anything is spent on it.
    if not (total := sum(1 for _ in inputs.items())):
        raise ConfigError(f"{source} holds no inputs.")
    tally = _Tally(terminal)
    async with conversation_with(terminal, config, agent, model) as conversation:
        runtime, name = conversation.runtime, conversation.agent
        options = BatchOptions(
            key=key or str(source.resolve()),
            budget=caps,
            concurrency=concurrency,
            model=conversation.model,
            context=None,
            **whose,
        )
        opened = await Batch.open(runtime, name, options)
        outputs = _output_columns(name, parts_of(runtime).every_agent)

        async def work() -> None:
            with _writing(terminal, output, inputs.columns, outputs) as write:
                async with (
                    _bar(opened, total) as advance,
                    contextlib.aclosing(opened.results(inputs.items())) as results,
                ):
                    async for result in results:
                        write(result)
                        tally.add(result)
                        advance(result)

        telling = asyncio.create_task(_tell_of_pauses(terminal, runtime, name, whose))
        try:
            await conversation.signals.race(work())
        except Interrupted as signal:
            terminal.note("Stopping. The same command carries on from here.")
            return 128 + signal.number
        finally:
            telling.cancel()
        tally.show(await opened.spent())
        await conversation.finish()
    return 1 if tally.statuses["failed"] else max(EXIT_CODES[status] for status in +tally.statuses)


async def _tell_of_pauses(terminal: Terminal, runtime: Runtime, agent: str, whose: Reach) -> None:
    """A paused batch would otherwise look as if it hung."""
    told = None
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        queued = await runtime.runs(agent=agent, status="queued", limit=1, **whose)
        why = next((run.error for run in queued if run.paused), None)
        if why and why != told:
            terminal.note((why, "yellow"))
        told = why


class _Tally:
    def __init__(self, terminal: Terminal) -> None:
        self.statuses: Counter[str] = Counter()
        self._terminal = terminal
        self._old = 0
        self._listed: list[str] = []

    def add(self, result: Result) -> None:
        run = result.run
        self.statuses[run.status] += 1
        self._old += result.is_old and run.status == "done"
        if run.status != "done" and len(self._listed) < _MOST_LISTED:
            self._listed.append(f"{result.item.source}: {one_line(run.explain(), 200)} {run.id}".rstrip())

    def show(self, usd: Decimal) -> None:
        note, total = self._terminal.note, self.statuses.total()
        for line in self._listed:
            note((line, "yellow"))
        if more := total - self.statuses["done"] - len(self._listed):
            note((f"The results list {more:,} more that are not done.", "yellow"))
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        note(f"{counted(total, 'input')}: {counts}. The batch has cost {dollars(usd)}.")
        if self._old:
            note((f"{self._old:,} had been done before. To do them again, give a new --key.", "dim"))


def _output_columns(asked: str, agents: Mapping[str, AgentSettings]) -> list[str]:
    """A column for each field of a typed output, and `output` for any other, of all that may answer."""
    from rondel.settings.tools.schema import output_schema

    names, columns = [asked], list[str]()
    for name in names:
        names += [tool.agent for tool in agents[name].hand_offs if tool.agent not in names]
        fields = (output_schema(agents[name].output) or {}).get("properties", ())
        columns += [f"output.{field}" for field in fields] or ["output"]
    return list(dict.fromkeys(columns))


def _draft_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


@contextlib.contextmanager
def _writing(
    terminal: Terminal, output: Path | None, columns: list[str], outputs: list[str]
) -> Iterator[Callable[[Result], object]]:
    """Gives a function that writes one result.

    The file takes its name only when it is whole, so that a stop leaves the last results as they were.
    """
    if output is None:
        yield lambda result: terminal.print(_json_line(result))
        return
    is_csv = output.suffix.lower() == ".csv"
    try:
        # Without the mark at its start, Excel would misread every letter outside ASCII.
        with _draft_of(output).open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="") as file:
            yield (
                _as_csv(file, columns, outputs) if is_csv else lambda one: file.write(_json_line(one) + "\n")
            )
        _draft_of(output).replace(output)
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}. What is done is kept.") from None


def _json_line(result: Result) -> str:
    item, run, _ = result
    why = None if run.status == "done" else run.explain()
    return json.dumps({"source": item.source, **run.to_json(), "error": why, "context": item.context or {}})


def _as_csv(file: TextIO, columns: list[str], outputs: list[str]) -> Callable[[Result], object]:
    own = ["source", "input", "status", *outputs, "error", "flags", "usd", "run_id"]
    file.write(csv_line([*own[:2], *(f"input.{one}" if one in own else one for one in columns), *own[2:]]))

    def write(result: Result) -> None:
        (item, run, _), row = result, result.run.to_json()
        given = [(item.context or {}).get(name) for name in columns]
        output = row["output"]
        cells = {f"output.{name}": one for name, one in output.items()} if isinstance(output, dict) else {}
        if "output" in outputs and not (cells and cells.keys() <= set(outputs)):
            cells = {"output": output}
        said = [cells.get(name) for name in outputs]
        why = None if run.status == "done" else run.explain()
        rest = [why, " ".join(run.flags), row["usage"]["usd"], run.id]
        file.write(csv_line([item.source, item.text, *given, run.status, *said, *rest]))

    return write


@contextlib.asynccontextmanager
async def _bar(batch: Batch, total: int) -> AsyncIterator[Callable[[Result], None]]:
    """A progress bar, on a terminal only.

    What was done before is left out of the count, or it would spoil the estimate.
    """
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=total)

    def advance(result: Result) -> None:
        nonlocal total
        total -= result.is_old
        bar.update(task, total=total, advance=int(not result.is_old))

    async def show_cost() -> None:
        while not bar.disable:
            bar.update(task, description=f"${await batch.spent():,.4f}")  # A fixed width keeps it still.
            await asyncio.sleep(_COST_SECONDS)

    costing = asyncio.create_task(show_cost())
    try:
        with bar:
            yield advance
    finally:
        costing.cancel()
