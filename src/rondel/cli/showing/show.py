"""Runs and their events, for a person to read."""

import shutil
from collections.abc import Iterator
from typing import Any

from rondel.cli.showing.table import Cell, column_widths, print_table
from rondel.cli.terminal import Terminal, one_line, revealed
from rondel.common import jsontext
from rondel.common.wording import counted
from rondel.core.run import Event, Run
from rondel.core.waits import agent_pause
from rondel.core.waits.pauses import Question
from rondel.ring.legs.untrusted import in_words
from rondel.trace import bills
from rondel.trace.sentences import (
    compaction_in_words,
    result_not_from_tool,
    tools_in_words,
)

STATUS_STYLES = {"done": "green", "failed": "red", "queued": "cyan", "running": "cyan"}
SHORT = 200
_FLAG_WARNINGS = {
    "cut_off": "The answer was cut off at the output limit.",
    "outcome_unknown": "A tool was interrupted, and may or may not have taken effect. Check first.",
    "injection": "The message, or something that was read for it, seems to hold orders for the model.",
    "tool_changed": "A tool was removed or changed while its call waited for approval.",
    "leak": "The guard removed something from the answer.",
    "images_dropped": "The model was not shown some images.",
    "files_dropped": "A tool's file was not handed over.",
    "context_dropped": "The model was not shown all of the results or earlier turns.",
    "stale_memory": "Earlier messages were not learned from yet, and did not all fit in the pack.",
    "degraded": "A search of memory or knowledge failed, and the answer was made without it.",
}


def cost_in_words(run: Run) -> str:
    passes, bill = run.usage.passes, bills.in_words(run.bill)  # A workflow has no passes of its own.
    return f"{counted(passes, 'pass', 'passes')} · {bill}" if passes else bill


def call_in_words(data: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={jsontext.dumps(value)}" for name, value in data["arguments"].items())
    return revealed(f"{data['tool']}({arguments})")


def value_from_source(found: dict[str, Any]) -> str:
    """The value is a stranger's text, so it is quoted and kept to one line."""
    value, source = jsontext.dumps(found["value"]), in_words([found["source"]])
    return revealed(f"! {value} came from {source}, not from the person")


def output_as_text(run: Run) -> str:
    return jsontext.as_text(run.to_json()["output"])


class Progress:
    """A run as it happens. The answer streams only to a terminal, because a pipe cannot take text back."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._started: set[str] = set()
        self._failure: str | None = None

    def event(self, event: Event) -> None:
        terminal, data = self._terminal, event.data
        match event.type:
            case "text.delta" if terminal.live:
                terminal.answer(event.text)
            case "text.reset":
                terminal.end_line()
            case "leg.started" | "leg.finished":
                self._leg(event)
            case "run.paused":
                terminal.note((agent_pause.in_words(data["agent"]), "yellow"))
            case "run.steered":
                terminal.note((f"  ↳ read: {one_line(steering_in_words(data), 100)}", "cyan"))
            case "approval.decided" if data["decision"] == "expired":
                terminal.note((f"  The approval of {data['tool']} expired.", "yellow"))
            case "context.compacted":
                terminal.note((f"  {compaction_in_words(data)}", "dim" if data["summarised"] else "yellow"))
            case "tools.loaded" if data.get("for_room") and not data.get("tools"):
                terminal.note((f"  {tools_in_words(data)}", "dim"))
            case "model.failed" | "answer.rejected" if data.get("fault") != "abandoned":
                # Held back until another try follows. The last failure is the run's own error.
                self._failure = "The model call failed." if "fault" in data else data["error"]
            case "model.requested" if self._failure:
                terminal.note((f"  {one_line(self._failure, 100)} Trying {data['model']}.", "yellow"))
                self._failure = None

    def _leg(self, event: Event) -> None:
        data, width = event.data, shutil.get_terminal_size().columns - 6
        if data["leg"] not in self._started:
            self._started.add(data["leg"])
            self._terminal.note((f"  → {one_line(call_in_words(data), width)}", "cyan"))
            if "standing" in data:
                self._terminal.note((f"    under the standing approval {data['standing']}", "dim"))
        if event.type == "leg.finished":
            mark, style = ("←", "dim") if data["outcome"] == "ok" else ("✗", "yellow")
            how = f" ({origin[0]})" if (origin := result_not_from_tool(data)) else ""
            said = one_line(f"{data['tool']}{how}: {data['result']}", width)
            self._terminal.note((f"  {mark} {said}", style))


def steering_in_words(data: dict[str, Any]) -> str:
    return " ".join(filter(None, [data["input"], *(f"[{one['name'] or 'file'}]" for one in data["files"])]))


def steered(run: Run) -> str:
    if not run.joined:
        return f"The run had ended, so the message is the thread's next turn, {run.id}."
    return (
        f"{run.id} reads it {'once its wait is over' if run.status == 'waiting' else 'before its next pass'}."
    )


def question(asked: Question) -> list[str]:
    lines = [f"{asked.tool} asks: {asked.text}", *filter(None, [asked.url])]
    fields = (asked.schema or {}).get("properties", {})
    for name, field in fields.items():
        choices = ", ".join(map(str, field.get("items", field).get("enum", ())))
        default = f"[{field['default']}]" if "default" in field else ""
        about = (field.get("description") or field.get("title"), f"({choices or field.get('type')})", default)
        lines.append(" ".join([f"  {name}:", *filter(None, about)]))
    return lines + ([f"  Choices: {', '.join(asked.choices)}"] if asked.choices and not fields else [])


def outcome(terminal: Terminal, run: Run) -> None:
    if run.status == "done" and not terminal.live and not terminal.as_json:
        terminal.answer(output_as_text(run))
    terminal.end_line()
    if run.status != "done":
        terminal.note((f"{run.status}: ", STATUS_STYLES.get(run.status, "yellow")), run.explain())
    for approval in run.approvals:
        terminal.note(f"  {one_line(call_in_words(approval.to_json()), SHORT)}")
        if approval.sources:
            terminal.note((f"    {approval.why}", "yellow"))
        for value in approval.from_sources:
            terminal.note((f"    {value_from_source(value)}", "yellow"))
        terminal.note(f"    rondel approvals approve {approval.id}")
    for asked in run.questions:
        for line in (*question(asked), f"  rondel questions answer {asked.id} ANSWER"):
            terminal.note(f"  {line}")
    for wait in run.waiting_for:
        if wait.kind == "sign_in":
            terminal.note(f"  {wait.text} {wait.url}")
        elif wait.kind == "timer":
            terminal.note(f"  A worker goes on with it at {wait.until.astimezone():%Y-%m-%d %H:%M:%S}.")
        elif wait.kind == "result":
            about = one_line(wait.text, SHORT) or wait.tool
            terminal.note(f"  {about}, until {wait.until.astimezone():%Y-%m-%d %H:%M:%S} at the latest")
    for one in run.citations:
        terminal.note((f"[{one.marker}] {one_line(one.source or one.text, SHORT)}", "dim"))
    for change in run.changes:
        terminal.note((f"{change.kind} {one_line(change.path, SHORT)}", "dim"))
    for warning in _warnings(run):
        terminal.note((warning, "yellow"))
    terminal.note((f"{cost_in_words(run)} · {run.id}", "dim"))


def _warnings(run: Run) -> Iterator[str]:
    if run.status == "done" and run.reason == "repeated_failure":
        yield "A tool call kept failing, so the model was asked to answer without it."
    elif run.status == "done" and run.reason:
        yield f"The budget of {run.reason} was nearly used up, so this was the last pass."
    yield from (warning for flag, warning in _FLAG_WARNINGS.items() if flag in run.flags)


def cancelled(terminal: Terminal, run: Run) -> None:
    if terminal.as_json:
        return terminal.json(run.to_json())
    terminal.print(
        f"{run.id} is cancelled."
        if run.status == "cancelled"
        else f"{run.id} had already ended: {run.status}."
    )
    for warning in _warnings(run) if run.status == "cancelled" else ():
        terminal.note((warning, "yellow"))


def listing(terminal: Terminal, runs: list[Run], limit: int) -> None:
    if terminal.as_json:
        terminal.json([run.to_json() for run in runs])
    elif not runs:
        terminal.note("No runs.")
    else:
        _table(terminal, runs)
    terminal.note_if_full(runs, limit)


def _table(terminal: Terminal, runs: list[Run]) -> None:
    header: list[Cell] = [(name, "bold") for name in ("ID", "CREATED", "AGENT", "USER", "STATUS", "USD")]
    rows: list[list[Cell]] = [
        [
            run.id,
            (f"{run.created_at.astimezone():%b %d %H:%M}", "dim"),
            one_line(run.agent, 20),
            one_line(run.user or "-", 20),
            ("paused" if run.paused else run.status, STATUS_STYLES.get(run.status, "yellow")),
            bills.in_brief(run.bill),
        ]
        for run in runs
    ]
    room = max(12, shutil.get_terminal_size((140, 24)).columns - sum(column_widths([header, *rows])))
    for run, row in zip(runs, rows, strict=True):
        row.append(one_line(run.input or "", room))
    print_table(terminal, [[*header, ("INPUT", "bold")], *rows])
