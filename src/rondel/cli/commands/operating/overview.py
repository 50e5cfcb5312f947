"""`rondel overview` and `rondel spend`."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Tenant
from rondel.cli.showing.table import print_table
from rondel.cli.terminal import Terminal, one_line
from rondel.common.wording import counted
from rondel.config import Config
from rondel.core.costs.bill import Bill
from rondel.core.entries import Json
from rondel.service.runs import Reach
from rondel.trace import bills
from rondel.trace.chart import words

app = typer.Typer()

Agent = Annotated[str | None, typer.Option(help="Only this agent's.")]

_TEXT_CHARS = 60


@command(app)
async def overview(
    terminal: Terminal,
    config: Config,
    hours: Annotated[int, typer.Option(help="How far back to look.")] = 24,
    agent: Agent = None,
    tenant: Tenant = None,
) -> None:
    """Show runs, failures, latency and cost over time, and the tools and runs that need a look."""
    async with reader(config) as runtime:
        found = await runtime.overview(hours=hours, tenant=tenant, agent=agent)
    if terminal.as_json:
        return terminal.json(found)
    whose = [word for pair in (("--agent", agent), ("--tenant", tenant)) if pair[1] for word in pair]
    listing = shlex.join(["rondel", "runs", "list", *map(str, whose)])
    if found["unclaimed"]:
        _unclaimed(terminal, found["unclaimed"], listing)
    if not found["runs"]:
        return terminal.print(f"No runs since {_moment(found['since'])}.")
    _over_time(terminal, found)
    _worst(terminal, found, f"{listing} --since {found['since']}")


def _unclaimed(terminal: Terminal, agents: list[Json], listing: str) -> None:
    terminal.print((f"No worker can take {counted(sum(one['runs'] for one in agents), 'run')}", "red"))
    rows = [[one["agent"], f"{one['runs']:,}", _moment(one["oldest"]), one["why"]] for one in agents]
    _table(terminal, ["AGENT", "RUNS", "DUE SINCE", "WHY"], rows, f"{listing} --unclaimed")
    terminal.print()


def _over_time(terminal: Terminal, found: Json) -> None:
    def row(name: str, figures: Json) -> list[str]:
        counts = [figures["runs"], *(figures["statuses"].get(one, 0) for one in ("failed", "stopped"))]
        seconds = [figures["p50_seconds"], figures["p95_seconds"]]
        more = f" +≤{figures['unreported_usd']}" * bool(Decimal(figures["unreported_usd"]))
        times = ["-" if one is None else words.duration(one) for one in seconds]
        return [name, *(f"{count:,}" for count in counts), *times, figures["usd"] + more]

    terminal.print((f"Since {_moment(found['since'])}", "bold"))
    rows = [row(_moment(step["since"]), step) for step in found["steps"] if step["runs"]]
    _table(terminal, ["FROM", "RUNS", "FAILED", "STOPPED", "P50", "P95", "USD"], [*rows, row("All", found)])
    if Decimal(found["unreported_usd"]):
        terminal.print(("+≤ is the worst case of calls whose usage was never reported.", "dim"))
    if found["has_unpriced_calls"]:
        terminal.print(("Some calls went to a model without a price. The costs leave them out.", "yellow"))


def _worst(terminal: Terminal, found: Json, listing: str) -> None:
    if tools := found["failing_tools"]:
        terminal.print(("\nTools that fail most", "bold"))
        rows = [[one["tool"], f"{one['errors']:,}", f"{one['runs']:,}"] for one in tools]
        command = f"{listing} --tool-error {shlex.quote(tools[0]['tool'])}"
        _table(terminal, ["TOOL", "ERRORS", "RUNS"], rows, command)
    if costliest := found["costliest"]:
        terminal.print(("\nCostliest runs", "bold"))
        rows = [
            [*_named(run), *_charges(Bill.from_json(run["bill"])), _text(run["input"])] for run in costliest
        ]
        header = ["ID", "AGENT", "CALLS", "TOKENS IN", "OUT", "USD", "INPUT"]
        _table(terminal, header, rows, f"{listing} --sort cost")
    if disliked := found["disliked"]:
        ratings = found["ratings"]
        terminal.print((f"\nDisliked: {ratings['down']:,} · liked: {ratings['up']:,}", "bold"))
        rows = [
            [*_named(run), _text(run["input"]), one["by"], _text(one["comment"])]
            for run in disliked
            for one in run["feedback"]
            if one["rating"] == "down"
        ]
        _table(terminal, ["ID", "AGENT", "INPUT", "BY", "COMMENT"], rows, f"{listing} --rating down")


@command(app)
async def spend(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    days: Annotated[int, typer.Option(help="How many days, in UTC, up to today.")] = 30,
    by: Annotated[
        list[str] | None,
        typer.Option(help="day, agent, user or tenant. Repeat it for more.", show_default="agent"),
    ] = None,
    agent: Agent = None,
) -> None:
    """Show what model calls have cost."""
    groups = list(dict.fromkeys(by or ["agent"]))
    async with reader(config) as runtime:
        found = await runtime.spend(days=days, agent=agent, by=groups, **whose)
    if terminal.as_json:
        return terminal.json(found)
    if not found:
        return terminal.note(f"No model was called in the last {counted(days, 'day')}.")
    rows, total = [], Bill()
    for row in found:
        total = total.plus(bill := Bill.from_json(row))
        rows.append([*(_text(row[group]) for group in groups), *_charges(bill)])
    _table(terminal, [*map(str.upper, groups), "CALLS", "TOKENS IN", "OUT", "USD"], rows)
    terminal.print(f"\n{bills.in_words(total)}")


def _named(run: Json) -> list[str]:
    return [run["id"], run["agent"]]


def _charges(bill: Bill) -> list[str]:
    known = bill.reported
    return [f"{known.calls:,}", f"{known.input_tokens:,}", f"{known.output_tokens:,}", bills.in_brief(bill)]


def _text(text: str | None) -> str:
    return one_line(text or "-", _TEXT_CHARS)


def _moment(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%b %d %H:%M}"


def _table(terminal: Terminal, header: list[str], rows: Sequence[list[str]], command: str = "") -> None:
    """`command` lists the runs behind it."""
    print_table(terminal, [[(name, "dim") for name in header], *rows])
    if command:
        terminal.print((f"→ {command}", "cyan"))
