"""`rondel eval`."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondel.cli.command import command
from rondel.cli.opening import read_config
from rondel.cli.options import AgentName, Tenant
from rondel.cli.showing.table import print_table
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.common.wording import dollars
from rondel.config import Config

if TYPE_CHECKING:
    from rondel.evaluation.cases import Suite
    from rondel.evaluation.results import Score, Trial
    from rondel.evaluation.runner import Variant

app = typer.Typer()

_STYLES = {"passed": "green", "failed": "red", "capped": "yellow"}


@command(app, "eval")
async def evaluate(
    terminal: Terminal,
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The cases, in YAML, JSON Lines or CSV.")],
    agent: AgentName = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Use this model in place of the agent's. Repeat it to compare.")
    ] = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(help="The settings file. Repeat it to compare.", show_default="rondel.toml"),
    ] = None,
    tenant: Tenant = None,
    usd: Annotated[
        str | None, typer.Option(help="The most that the whole eval may cost, or none.", show_default="1")
    ] = None,
    repeat: Annotated[int | None, typer.Option(help="How often to run each case.", show_default="1")] = None,
    concurrency: Annotated[int | None, typer.Option(help="How many cases at once.", show_default="4")] = None,
    only: Annotated[str | None, typer.Option(help="Only the cases whose names hold this text.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
) -> int:
    """Run cases against an agent and score them. Exits with 1 unless all pass."""
    from rondel.evaluation import junit as report
    from rondel.evaluation import runner

    given = {"agent": agent, "tenant": tenant, "usd": usd, "repeat": repeat, "concurrency": concurrency}
    variants = _variants(context, config or [], model or [])
    suite = _suite(file, given, only)
    if junit:
        _empty_report(junit, file)
    with _progress(terminal, len(variants) * len(suite.cases) * suite.repeat) as advance:
        scores = await runner.evaluate(suite, variants, advance)
    if junit:
        junit.write_bytes(report.xml(suite, scores))
    ok = all(score.ok for score in scores)
    if terminal.as_json:
        terminal.json({"file": suite.name, "ok": ok, "results": [score.to_json() for score in scores]})
    else:
        _problems(terminal, suite, scores)
        _table(terminal, scores)
    if any(score.count("capped") for score in scores):
        terminal.note(("The dollar cap stopped some cases. Raise it with --usd.", "yellow"))
    return 0 if ok else 1


def _variants(context: typer.Context, paths: list[Path], models: list[str]) -> "list[Variant]":
    from rondel.evaluation.runner import Variant

    # Read before the first, whose .env then joins the environment and would win over theirs.
    others = [Config.read(path) for path in paths[1:]]
    variants: list[Variant] = []
    for config in (read_config(context, paths[0] if paths else None), *others):
        for model in models or [""]:
            name = f"{config.name} {model}".strip() if others or not model else model
            if any(one.name == name for one in variants):
                raise ConfigError(f"{name} is given twice. To run the cases again, use --repeat.")
            variants.append(Variant(name, config, model or None))
    return variants


def _suite(file: Path, given: dict[str, Any], only: str | None) -> "Suite":
    from rondel.evaluation import cases, files

    suite = files.read(file)
    if not (chosen := [case for case in suite.cases if (only or "").casefold() in case.name.casefold()]):
        raise ConfigError(f"No case in {file} has {only!r} in its name.")
    return replace(suite, cases=chosen, **cases.settings(given))


def _empty_report(report: Path, file: Path) -> None:
    """Writes an empty report before anything is spent.

    A bad path then fails early, and an earlier report cannot pass for this one.
    """
    if report.exists() and report.samefile(file):
        raise ConfigError("--junit names the eval file itself. Give it another name, such as eval.xml.")
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_bytes(b"")
    except OSError as error:
        raise ConfigError(f"Cannot write {report}: {error.strerror}.") from None


@contextlib.contextmanager
def _progress(terminal: Terminal, total: int) -> "Iterator[Callable[[Trial], None]]":
    """A bar on a terminal, and a line for each case in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    live, counts = sys.stderr.isatty(), Counter[str]()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=total)

    def advance(trial: "Trial") -> None:
        counts[trial.outcome] += 1
        bar.update(task, advance=1, description=", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
        if not live:
            terminal.note(f"[{counts.total()}/{total}] {trial.outcome}: {one_line(trial.case, 100)}")

    with bar if live else contextlib.nullcontext():
        yield advance


def _problems(terminal: Terminal, suite: "Suite", scores: "list[Score]") -> None:
    for score in scores:
        for trial in (one for one in score.trials if one.outcome == "failed"):
            which = [score.name] * (len(scores) > 1) + [f"repeat {trial.repeat}"] * (suite.repeat > 1)
            terminal.print((one_line(trial.case, 100), "red"), f" ({', '.join(which)})" if which else "")
            for problem in trial.problems:
                terminal.print(f"  {one_line(problem, 1000)}")
            for turn in (turn for turn in trial.turns if turn.text):
                terminal.print((f"  It said: {one_line(turn.text, 300)}", "dim"))
            terminal.print()


def _table(terminal: Terminal, scores: "list[Score]") -> None:
    by_case: defaultdict[str, defaultdict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        for trial in score.trials:
            by_case[trial.case][score.name].append(trial)

    def summary(label: str, of: "Callable[[Score], str]") -> list[tuple[str, str]]:
        return [(label, "bold"), *((of(score), "") for score in scores)]

    rows = [
        [("CASE", "bold"), *((score.name, "bold") for score in scores)],
        *([(one_line(case, 60), ""), *map(_cell, each.values())] for case, each in by_case.items()),
        [("", "")] * (len(scores) + 1),
        summary("Passed", lambda score: f"{score.count('passed')}/{len(score.trials)}"),
        summary("Cost", lambda score: dollars(score.usd)),
        summary("Passes per case", lambda score: _mean([trial.passes for trial in score.trials])),
        summary("Seconds per case", lambda score: _mean([trial.seconds for trial in score.trials])),
    ]
    print_table(terminal, rows)


def _cell(trials: "list[Trial]") -> tuple[str, str]:
    counts = Counter(trial.outcome for trial in trials)
    worst = "failed" if counts["failed"] else "capped" if counts["capped"] else "passed"
    if len(trials) == 1:
        return worst, _STYLES[worst]
    capped = f", {counts['capped']} capped" if counts["capped"] else ""
    return f"{counts['passed']}/{len(trials)}{capped}", _STYLES[worst]


def _mean(numbers: list[float]) -> str:
    return f"{sum(numbers) / len(numbers):.1f}"
