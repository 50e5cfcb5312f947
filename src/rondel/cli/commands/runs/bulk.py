"""`rondel runs cancel` and `rondel runs retry`, of one run or by filter."""

from typing import Annotated, cast

import typer

from rondel.cli.commands.running import messages
from rondel.cli.opening import reader, require_database
from rondel.cli.options import ModelName, Yes, login
from rondel.cli.showing import show
from rondel.cli.talking import saving
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.common.wording import counted
from rondel.config import Config
from rondel.core.bulk import Action, BulkResult
from rondel.intake.bulk import BulkOptions
from rondel.intake.filters import RunFilters
from rondel.runtime import Runtime
from rondel.service.runs import Reach

OneRun = Annotated[str | None, typer.Argument(metavar="[ID]", help="One run. Leave it out to use filters.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")]
Everything = Annotated[bool, typer.Option("--all", help="Needed where there is no filter.")]

_SHOWN = 5
_NOT_CONFIRMED = 4


async def cancel(
    terminal: Terminal,
    config: Config,
    which: RunFilters,
    id: OneRun = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    everything: Everything = False,
) -> int:
    """End a run now, whichever process holds it. Or end all that match the filters."""
    if id is None:
        return await _by_filter(terminal, config, "cancel", which, everything, yes, dry_run)
    whose = _whose(which, dry_run or everything)
    async with reader(config) as runtime:
        show.cancelled(terminal, await runtime.cancel(id, **whose))
    return 0


async def retry(
    terminal: Terminal,
    config: Config,
    which: RunFilters,
    id: OneRun = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    everything: Everything = False,
    model: ModelName = None,
    outputs: saving.Folder = saving.DEFAULT,
) -> int:
    """Go on from where a run ended, and print its answer. Or retry each failed run that matches."""
    if id is not None:
        return await messages.retry(
            terminal, config, _whose(which, dry_run or everything), id, model, outputs
        )
    if model or outputs != saving.DEFAULT:
        raise ConfigError("--model and --outputs need a run's id. With filters, workers do the retries.")
    return await _by_filter(terminal, config, "retry", which, everything, yes, dry_run)


def _whose(which: RunFilters, has_other_options: bool) -> Reach:
    if has_other_options or which.keys() - {"user", "tenant"}:
        raise ConfigError("Give a run's id, or else filters, --all and --dry-run.")
    return Reach(user=which.get("user"), tenant=which.get("tenant"))


async def _by_filter(
    terminal: Terminal,
    config: Config,
    action: Action,
    which: RunFilters,
    everything: bool,
    yes: bool,
    dry_run: bool,
) -> int:
    options = cast(BulkOptions, {**which, "all": everything})
    if not (which.keys() - {"tenant"} or everything):
        raise ConfigError(f"Give a run's id, or a filter such as --agent. To {action} every run, give --all.")
    require_database(config)
    async with reader(config) as runtime:
        act = runtime.cancel_runs if action == "cancel" else runtime.retry_runs
        result = await act(**options | {"dry_run": True})
        runs = counted(len(result.matched), "run")
        if dry_run or not result.matched:
            terminal.result(
                result.to_json(), f"Would {action} {runs}." if dry_run else f"No run to {action}."
            )
            return 0
        if not (yes or await _confirmed(terminal, runtime, result.matched, f"{action.capitalize()} {runs}?")):
            terminal.result({"error": "Nothing was changed."}, "Nothing was changed.")
            return _NOT_CONFIRMED
        result = await act(**options | {"only": result.matched, "by": login()})
        _report(terminal, action, result)
        if action == "retry" and result.changed and await runtime.runs(unclaimed=True, limit=1):
            terminal.note("Some runs have no worker. `rondel worker --until-idle` does them.")
    return 0


async def _confirmed(terminal: Terminal, runtime: Runtime, ids: list[str], question: str) -> bool:
    for run in [await runtime.get(id) for id in ids[:_SHOWN]]:
        terminal.note((f"{run.id}  {run.agent}  {run.status}  ", "dim"), one_line(run.input or "", 40))
    if len(ids) > _SHOWN:
        terminal.note((f"and {len(ids) - _SHOWN:,} more", "dim"))
    return terminal.confirm(question)


def _report(terminal: Terminal, action: Action, result: BulkResult) -> None:
    count = len(result.changed)
    done = (
        f"Cancelled {counted(count, 'run')}."
        if action == "cancel"
        else f"Queued {counted(count, 'retry', 'retries')}."
    )
    terminal.result(result.to_json(), done)
    for id, why in list(result.skipped.items())[:_SHOWN]:
        terminal.note((f"Skipped {id}. {why}", "yellow"))
    if len(result.skipped) > _SHOWN:
        terminal.note((f"{len(result.skipped) - _SHOWN:,} more were skipped. --json lists them.", "yellow"))
