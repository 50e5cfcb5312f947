"""Runs and their events, for a person to read."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rondel.cli import bills
from rondel.cli.terminal import Terminal, counted, one_line, revealed
from rondel.common import jsontext
from rondel.core import agent_pause
from rondel.core.pauses import Question
from rondel.core.run import Event, Run
from rondel.ring.untrusted import in_words
from rondel.ring.workspace import NOTES_SOURCE
from rondel.trace.sentences import (
    compaction_in_words,
    fork_in_words,
    pack_items,
    result_not_from_tool,
    tools_in_words,
)

_STATUS_STYLES = {"done": "green", "failed": "red", "queued": "cyan", "running": "cyan"}
_SHORT = 200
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


def _dollars(usd: str | None) -> str:
    return "price unknown" if usd is None else f"${usd}"


def _cost(run: Run) -> str:
    return f"{counted(run.usage.passes, 'pass', 'passes')} · {bills.in_words(run.bill)}"


def _call(data: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={jsontext.dumps(value)}" for name, value in data["arguments"].items())
    return revealed(f"{data['tool']}({arguments})")


def value_from_source(found: dict[str, Any]) -> str:
    """The value is a stranger's text, so it is quoted and kept to one line."""
    value, source = jsontext.dumps(found["value"]), in_words([found["source"]])
    return revealed(f"! {value} came from {source}, not from the person")


def _output(run: Run) -> str:
    output = run.to_json()["output"]
    return output if isinstance(output, str) else jsontext.dumps(output)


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
                terminal.note((f"  ↳ read: {one_line(_steering(data), 100)}", "cyan"))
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
            self._terminal.note((f"  → {one_line(_call(data), width)}", "cyan"))
            if "standing" in data:
                self._terminal.note((f"    under the standing approval {data['standing']}", "dim"))
        if event.type == "leg.finished":
            mark, style = ("←", "dim") if data["outcome"] == "ok" else ("✗", "yellow")
            how = f" ({origin[0]})" if (origin := result_not_from_tool(data)) else ""
            said = one_line(f"{data['tool']}{how}: {data['result']}", width)
            self._terminal.note((f"  {mark} {said}", style))


def _steering(data: dict[str, Any]) -> str:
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
        terminal.answer(_output(run))
    terminal.end_line()
    if run.status != "done":
        terminal.note((f"{run.status}: ", _STATUS_STYLES.get(run.status, "yellow")), run.explain())
    for approval in run.approvals:
        terminal.note(f"  {one_line(_call(approval.to_json()), _SHORT)}")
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
            about = one_line(wait.text, _SHORT) or wait.tool
            terminal.note(f"  {about}, until {wait.until.astimezone():%Y-%m-%d %H:%M:%S} at the latest")
    for one in run.citations:
        terminal.note((f"[{one.marker}] {one_line(one.source or one.text, _SHORT)}", "dim"))
    for change in run.changes:
        terminal.note((f"{change.kind} {one_line(change.path, _SHORT)}", "dim"))
    for warning in _warnings(run):
        terminal.note((warning, "yellow"))
    terminal.note((f"{_cost(run)} · {run.id}", "dim"))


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
    if len(runs) == limit:
        terminal.note((f"There may be more. Add --before {runs[-1].id}, or raise --limit.", "dim"))


def _table(terminal: Terminal, runs: list[Run]) -> None:
    rows = [["ID", "CREATED", "AGENT", "USER", "STATUS", "USD"]] + [
        [
            run.id,
            f"{run.created_at.astimezone():%b %d %H:%M}",
            one_line(run.agent, 20),
            one_line(run.user or "-", 20),
            "paused" if run.paused else run.status,
            bills.in_brief(run.bill),
        ]
        for run in runs
    ]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    room = max(12, shutil.get_terminal_size((140, 24)).columns - sum(widths))
    terminal.print(("".join(map(str.ljust, rows[0], widths)) + "INPUT", "bold"))
    for run, row in zip(runs, rows[1:], strict=True):
        styles = ["", "dim", "", "", _STATUS_STYLES.get(run.status, "yellow"), ""]
        terminal.print(
            *zip(map(str.ljust, row, widths), styles, strict=True), one_line(run.input or "", room)
        )


def steps(terminal: Terminal, run: Run, events: list[Event], full: bool) -> None:
    if terminal.as_json:
        return terminal.json(
            run.to_json() | ({"events": [event.to_json() for event in events]} if full else {})
        )
    status = f"{run.status} ({run.reason})" if run.reason else run.status
    terminal.print((run.id, "bold"), "  ", (status, _STATUS_STYLES.get(run.status, "yellow")))
    who = f"agent {run.agent} · tenant {run.tenant} · user {run.user or '-'} · thread {run.thread}"
    terminal.print((f"{who}\n{run.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z}\n", "dim"))
    for event in events:
        after = max(0, (datetime.fromisoformat(event.data["at"]) - run.created_at).total_seconds())
        for step, text, style in (*_steps_of(event, run), *_details_of(event), *_mark_of(event, run)):
            shown = text.replace("\n", "\n" + " " * 21) if full else one_line(text, _SHORT)
            terminal.print((f"{after:8.2f}s  ", "dim"), (f"{step:10}", "bold"), (shown, style))
    terminal.print(f"\n{_cost(run)}", (f" · flags: {', '.join(run.flags)}" if run.flags else "", "yellow"))
    if rated := run.feedback:
        said = f": {rated.comment if full else one_line(rated.comment, _SHORT)}" if rated.comment else ""
        terminal.print((f"Liked{said}", "green") if rated.rating == "up" else (f"Disliked{said}", "yellow"))


def _details_of(event: Event) -> Iterator[tuple[str, str, str]]:
    if event.type == "run.started" and "agent" in event.data:
        yield "hand-off", f"{event.data['agent']} holds the thread", "cyan"
    if instructions := event.data.get("instructions"):
        yield "context", f"from functions: {instructions}", "dim"
    if notes := event.data.get("notes"):
        yield "context", f"from AGENTS.md: {notes}", "dim"
    for output in event.data.get("outputs", ()):
        yield "output", f"{output['name']} ({output['media_type']}, {output['size']:,} bytes)", "green"
    if traceback := event.data.get("traceback"):
        yield "raised", traceback.rstrip(), "dim"


def _mark_of(event: Event, run: Run) -> Iterator[tuple[str, str, str]]:
    if sources := event.data.get("untrusted"):
        first = "the parent run" if run.parent else "the earlier run" if run.retry_of else "the message"
        places = {"run.queued": first, "run.started": "an earlier turn", "turn.packed": "the pack"}
        places["run.steered"] = "a later message"
        places["context.compacted"] = first
        place = places.get(event.type) or f"the result of {event.data.get('leg')}"
        if event.type == "run.handed_off" or sources == [NOTES_SOURCE]:
            place = "the workspace"
        yield "untrusted", f"text from {in_words(sources)} came in with {place}", "yellow"


def _steps_of(event: Event, run: Run) -> Iterator[tuple[str, str, str]]:
    data = event.data
    match event.type:
        case "run.queued":
            yield "trigger", run.input or "", ""
            if run.retry_of:
                yield "retry", f"goes on from {run.retry_of}", "dim"
            if run.fork:
                yield "fork", fork_in_words(data), "cyan"
            if "other_instructions" in data:
                yield "fork", f"instructions: {data['other_instructions']}", "dim"
        case "run.started" if data.get("workflow"):
            yield "workflow", "the function starts", "dim"
        case "run.started":
            caps = ", ".join(f"{value} {name}" for name, value in data["budget"].items() if value is not None)
            yield (
                "context",
                f"{counted(len(range(*data['turns'])), 'earlier turn')}; budget: {caps}",
                "dim",
            )
        case "run.steered":
            yield "steer", _steering(data), "cyan"
        case "run.handed_off":
            yield "hand-off", f"{data['agent']} takes the run over", "cyan"
        case "aside.replied" | "aside.failed":
            said = data.get("said") or data.get("error") or ""
            yield data["purpose"], f"{_charge(data)}: {said}", "dim" if "said" in data else "yellow"
        case "turn.packed":
            yield from ((stage, f"failed: {error}", "yellow") for stage, error in data["errors"].items())
            yield from (("retrieve", _item(one), "dim") for one in pack_items(data))
            yield "kept" if data.get("copied") else "pack", data["pack"] or "nothing to tell", "dim"
        case "guard.flagged":
            yield "guard", ", ".join(data["flags"]), "yellow"
        case "write_back.applied":
            counts = ", ".join(f"{len(data[what])} {what}" for what in ("added", "dropped", "replaced"))
            yield (
                "learn",
                f"facts: {counts}" + (f" ({why})" if (why := data["skipped"] or data.get("error")) else ""),
                "dim",
            )
        case "write_back.failed":
            yield "learn", f"failed: {data.get('error')}", "red"
        case "thread.summarised":
            yield "summary", data["summary"] or "", "dim"
        case "run.released":
            yield (
                "worker",
                "died, and its lease ran out" if "last_seen" in data else "handed the run on",
                "yellow",
            )
        case "run.paused":
            yield "paused", f"until the agent {data['agent']} is resumed", "yellow"
        case "run.resumed":
            yield "worker", "carried the run on", "yellow"
        case "approval.requested":
            yield "gate", f"{data['leg']} {_call(data)} needs approval.", "yellow"
            yield "gate", data["why"], "yellow"
            yield from (
                ("gate", value_from_source(one), "yellow") for one in data["approval"]["from_sources"]
            )
        case "run.waiting":
            yield "gate", f"waits for {', '.join(data['approvals'])}", "yellow"
        case "approval.decided":
            yield "gate", _decision(data), "green" if data["decision"] == "approved" else "yellow"
        case "leg.paused" if data["kind"] == "timer":
            yield "wait", f"{data['leg']} sleeps until {data['expires_at']}", "yellow"
        case "leg.paused":
            yield "wait", f"{data['tool']}: {data['question'] or 'its result comes later'}", "yellow"
        case "leg.resumed":
            said = "" if data["answer"] is None else f": {data['answer']}"
            yield "wait", f"{data['status']}{said}", "green" if data["status"] == "answered" else "yellow"
        case "context.shed":
            what = {
                "window": "the oldest turns and results, to fit the window",
                "forgotten": "what was forgotten or corrected",
            }.get(data["why"], "old reasoning")
            yield "context", f"left out {what}", "yellow"
        case "context.compacted":
            texts = (compaction_in_words(data), data["error"], data["summary"], data["kept"])
            yield "compact", "\n".join(filter(None, texts)), "dim" if data["summarised"] else "yellow"
        case "tools.loaded":
            yield "tools", tools_in_words(data), "dim"
        case "model.requested" if not data.get("copied"):
            last = f"; last pass, because of {data['last']}" if "last" in data else ""
            yield "breaker", f"reserved {_charge(data)}{last}", "dim"
        case "model.failed":
            yield "model", f"failed, at {_dollars(data['usd'])}: {data['error']}", "red"
        case "model.replied":
            yield from _reply_steps(data)
        case "leg.started" if data.get("copied"):
            yield "kept", f"{data['leg']} {_call(data)} was made by the earlier run", "dim"
        case "leg.started":
            if "standing" in data:
                yield "gate", f"{data['leg']} passed under the standing approval {data['standing']}", "green"
            yield "execute", f"{data['leg']} {_call(data)} [{data.get('child') or data['effect']}]", "cyan"
        case "leg.finished" if data["outcome"] in ("invalid", "denied", "skipped"):
            yield "dispatch", f"{data['leg']} {_call(data)}: {data['result']}", "yellow"
        case "leg.finished" if origin := result_not_from_tool(data):
            how, sentence = origin
            if how != "kept":
                yield how, f"{data['leg']} {sentence} {_call(data)}", "yellow"
            yield "return", f"{data['leg']} {data['outcome']}, {how}: {data['result']}", "dim"
        case "leg.finished":
            part = (
                f" (the model saw {data['shown']:,} of {len(data['result']):,} characters)"
                if "shown" in data
                else ""
            )
            yield (
                "return",
                f"{data['leg']} {data['outcome']}{part}: {data['result']}",
                "" if data["outcome"] == "ok" else "yellow",
            )
        case "answer.rejected":
            yield "validate", data["error"] or "", "yellow"
        case "run.ended" if run.status == "done":
            yield "validate", "the answer is valid", "dim"
            yield "commit", _output(run), "green"
        case "run.ended":
            yield "commit", run.explain(), _STATUS_STYLES.get(run.status, "yellow")


def _item(item: dict[str, Any]) -> str:
    cut = ", shortened" if item.get("shortened") else ""
    scored = f"scored {item['score']:.2f}{cut}: {item.get('text', '')}"
    return f"[{item['marker']}] {scored}" if item["marker"] else f"{item['fate']} It {scored}"


def _decision(data: dict[str, Any]) -> str:
    by = f" by {data['by']}" if "by" in data else ""
    edit = f", edited to {_call(data)}" if "arguments" in data else ""
    return f"{data['leg']} {data['decision']}{by}{edit}" + (f": {data['reason']}" if "reason" in data else "")


def _reply_steps(data: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    stop = "" if data["stop"] == "end" else f", {data['stop'].replace('_', ' ')}"
    if data.get("copied"):
        yield "kept", f"pass {data['pass']}, {data['model']}: the earlier run's reply, at no cost", "dim"
    else:
        yield "model", f"pass {data['pass']}, {data['model']}: {_charge(data)}{stop}", ""
    if data.get("input_cut"):
        yield (
            "model",
            "counted far fewer tokens than it was sent, so it probably cut the prompt short",
            "yellow",
        )
    if not data["legs"]:
        yield "final", "no tool is asked for", "dim"
        return
    said = f", saying: {data['said']}" if data["said"].strip() else ""
    yield "decide", f"asks for {', '.join(data['tools'])}{said}", "dim"


def _charge(data: dict[str, Any]) -> str:
    input, output, *cache = data["tokens"]
    cached = f" ({cache[0]:,} cached)" if cache and cache[0] else ""
    bound = "no usage reported, at most " if data.get("estimated") else ""
    return f"{bound}{input:,} tokens in{cached}, {output:,} out, {_dollars(data['usd'])}"
