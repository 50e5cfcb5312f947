"""A run's journal as a list of steps, for `rondel runs show`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rondel.cli.showing.show import (
    SHORT,
    STATUS_STYLES,
    call_in_words,
    cost_in_words,
    output_as_text,
    steering_in_words,
    value_from_source,
)
from rondel.cli.terminal import Terminal, one_line
from rondel.common.wording import counted, dollars
from rondel.core.run import Event, Run
from rondel.ring.legs.untrusted import in_words
from rondel.ring.starting.workspace import NOTES_SOURCE
from rondel.trace.sentences import (
    compaction_in_words,
    fork_in_words,
    pack_items,
    result_not_from_tool,
    tools_in_words,
)

_Step = tuple[str, str, str]  # Its name, its text and its style.


def print_steps(terminal: Terminal, run: Run, events: list[Event], full: bool) -> None:
    if terminal.as_json:
        return terminal.json(
            run.to_json() | ({"events": [event.to_json() for event in events]} if full else {})
        )
    status = f"{run.status} ({run.reason})" if run.reason else run.status
    terminal.print((run.id, "bold"), "  ", (status, STATUS_STYLES.get(run.status, "yellow")))
    who = f"agent {run.agent} · tenant {run.tenant} · user {run.user or '-'} · thread {run.thread}"
    terminal.print((f"{who}\n{run.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z}\n", "dim"))
    for event in events:
        after = max(0, (datetime.fromisoformat(event.data["at"]) - run.created_at).total_seconds())
        for step, text, style in _steps_of(event, run):
            shown = text.replace("\n", "\n" + " " * 21) if full else one_line(text, SHORT)
            terminal.print((f"{after:8.2f}s  ", "dim"), (f"{step:10}", "bold"), (shown, style))
    terminal.print(
        f"\n{cost_in_words(run)}", (f" · flags: {', '.join(run.flags)}" if run.flags else "", "yellow")
    )
    for rated in run.feedback:
        said = f": {rated.comment if full else one_line(rated.comment, SHORT)}" if rated.comment else ""
        terminal.print((rated.in_words() + said, "green" if rated.rating == "up" else "yellow"))


def _details_of(event: Event) -> Iterator[_Step]:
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


def _mark_of(event: Event, run: Run) -> Iterator[_Step]:
    if sources := event.data.get("untrusted"):
        first = "the parent run" if run.parent else "the earlier run" if run.retry_of else "the message"
        places = {"run.queued": first, "run.started": "an earlier turn", "turn.packed": "the pack"}
        places["run.steered"] = "a later message"
        places["context.compacted"] = first
        place = places.get(event.type) or f"the result of {event.data.get('leg')}"
        if event.type == "run.handed_off" or sources == [NOTES_SOURCE]:
            place = "the workspace"
        yield "untrusted", f"text from {in_words(sources)} came in with {place}", "yellow"


def _steps_of(event: Event, run: Run) -> Iterator[_Step]:
    yield from _run_steps(event, run)
    yield from _context_steps(event)
    yield from _model_steps(event)
    yield from _leg_steps(event)
    yield from _details_of(event)
    yield from _mark_of(event, run)


def _run_steps(event: Event, run: Run) -> Iterator[_Step]:
    """How the run began, changed hands and ended."""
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
            yield "steer", steering_in_words(data), "cyan"
        case "run.handed_off":
            yield "hand-off", f"{data['agent']} takes the run over", "cyan"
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
        case "run.waiting":
            yield "gate", f"waits for {', '.join(data['approvals'])}", "yellow"
        case "run.ended" if run.status == "done":
            yield "validate", "the answer is valid", "dim"
            yield "commit", output_as_text(run), "green"
        case "run.ended":
            yield "commit", run.explain(), STATUS_STYLES.get(run.status, "yellow")


def _context_steps(event: Event) -> Iterator[_Step]:
    """What the model was shown, and what was learned afterwards."""
    data = event.data
    match event.type:
        case "aside.replied" | "aside.failed":
            said = data.get("said") or data.get("error") or ""
            yield data["purpose"], f"{_charge(data)}: {said}", "dim" if "said" in data else "yellow"
        case "turn.packed":
            yield from ((stage, f"failed: {error}", "yellow") for stage, error in data["errors"].items())
            yield from (("retrieve", _item(one), "dim") for one in pack_items(data))
            yield "kept" if data.get("copied") else "pack", data["pack"] or "nothing to tell", "dim"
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


def _model_steps(event: Event) -> Iterator[_Step]:
    """The calls of the model, and the checks of what it said."""
    data = event.data
    match event.type:
        case "guard.flagged":
            yield "guard", ", ".join(data["flags"]), "yellow"
        case "model.requested" if not data.get("copied"):
            last = f"; last pass, because of {data['last']}" if "last" in data else ""
            yield "breaker", f"reserved {_charge(data)}{last}", "dim"
        case "model.failed":
            yield "model", f"failed, at {dollars(data['usd'])}: {data['error']}", "red"
        case "model.replied":
            yield from _reply_steps(data)
        case "answer.rejected":
            yield "validate", data["error"] or "", "yellow"


def _leg_steps(event: Event) -> Iterator[_Step]:
    """A tool's call, from the gate to its result."""
    data = event.data
    match event.type:
        case "approval.requested":
            yield "gate", f"{data['leg']} {call_in_words(data)} needs approval.", "yellow"
            yield "gate", data["why"], "yellow"
            yield from (
                ("gate", value_from_source(one), "yellow") for one in data["approval"]["from_sources"]
            )
        case "approval.decided":
            yield "gate", _decision(data), "green" if data["decision"] == "approved" else "yellow"
        case "leg.paused" if data["kind"] == "timer":
            yield "wait", f"{data['leg']} sleeps until {data['expires_at']}", "yellow"
        case "leg.paused":
            yield "wait", f"{data['tool']}: {data['question'] or 'its result comes later'}", "yellow"
        case "leg.resumed":
            said = "" if data["answer"] is None else f": {data['answer']}"
            yield "wait", f"{data['status']}{said}", "green" if data["status"] == "answered" else "yellow"
        case "leg.started" if data.get("copied"):
            yield "kept", f"{data['leg']} {call_in_words(data)} was made by the earlier run", "dim"
        case "leg.started":
            if "standing" in data:
                yield "gate", f"{data['leg']} passed under the standing approval {data['standing']}", "green"
            yield (
                "execute",
                f"{data['leg']} {call_in_words(data)} [{data.get('child') or data['effect']}]",
                "cyan",
            )
        case "leg.finished" if data["outcome"] in ("invalid", "denied", "skipped"):
            yield "dispatch", f"{data['leg']} {call_in_words(data)}: {data['result']}", "yellow"
        case "leg.finished" if origin := result_not_from_tool(data):
            how, sentence = origin
            if how != "kept":
                yield how, f"{data['leg']} {sentence} {call_in_words(data)}", "yellow"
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


def _item(item: dict[str, Any]) -> str:
    cut = ", shortened" if item.get("shortened") else ""
    scored = f"scored {item['score']:.2f}{cut}: {item.get('text', '')}"
    return f"[{item['marker']}] {scored}" if item["marker"] else f"{item['fate']} It {scored}"


def _decision(data: dict[str, Any]) -> str:
    by = f" by {data['by']}" if "by" in data else ""
    edit = f", edited to {call_in_words(data)}" if "arguments" in data else ""
    return f"{data['leg']} {data['decision']}{by}{edit}" + (f": {data['reason']}" if "reason" in data else "")


def _reply_steps(data: dict[str, Any]) -> Iterator[_Step]:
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
    return f"{bound}{input:,} tokens in{cached}, {output:,} out, {dollars(data['usd'])}"
