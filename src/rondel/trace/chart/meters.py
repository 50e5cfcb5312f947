"""Where the time to the first token went, and how the budget drained. Both read no text."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from rondel.common.wording import dollars
from rondel.core import entries as e
from rondel.core.costs.budget import Budget
from rondel.core.costs.usage import Usage
from rondel.core.entries import Entry
from rondel.core.state import RunState
from rondel.trace.chart import words
from rondel.trace.chart.legs import has_failed

MOST_BARS = 16
_STAGES = (
    {"session": "Session"},
    {"rewrite": "Rewrite"},
    {"personal": "Memory", "general": "Knowledge"},
    {"pack": "Pack"},
)
# What the time since the entry before was spent on.
_SPANS: dict[type[Entry], tuple[str, str]] = {
    e.RunStarted: ("Queue and guard in", "wait"),
    e.ModelRequested: ("Context and breaker", "code"),
    e.ModelReplied: ("Model, pass {}", "model"),
    e.ModelFailed: ("Failed call", "failed"),
    e.LegFinished: ("Legs, pass {}", "leg"),
    e.RunWaiting: ("Legs, pass {}", "leg"),
    e.ApprovalDecided: ("Waiting for a person", "wait"),
    e.LegResumed: ("Waiting", "wait"),
    e.RunReleased: ("Take-over", "wait"),
}


class Bar(NamedTuple):
    label: str
    kind: str
    start: float
    end: float


class Reading(NamedTuple):
    """What a run had used of its budget by the end of one of the chart's steps."""

    passes: int
    usage: Usage
    seconds: float


def reading(state: RunState, now: float) -> Reading:
    """The passes that a fork keeps count against its budget, and those that a retry keeps do not."""
    return Reading(len(state.passes) - state.kept_passes, state.usage, state.seconds_used(now))


def waterfall(entries: Sequence[Entry]) -> dict[str, Any]:
    """It ends at the first token, or at the last reply where none was timed."""
    timed = next(
        (one for one in entries if isinstance(one, e.ModelReplied) and one.first_token is not None), None
    )
    calls = [one for one in entries if isinstance(one, e.ModelReplied | e.ModelFailed) and not one.copied]
    last = timed or (calls[-1] if calls else None)
    bars = list(_bars(entries[: entries.index(last) + 1] if last else entries))
    if len(bars) > MOST_BARS:
        head, middle, tail = bars[: MOST_BARS - 4], bars[MOST_BARS - 4 : -3], bars[-3:]
        bars = [*head, Bar(f"{len(middle)} more stages", "wait", middle[0].start, middle[-1].end), *tail]
    title = "Time to the first token" if timed or not last else "Time to the model's last reply"
    return as_json(title, bars, entries[0].at) | ({} if last else {"text": ""})


def as_json(title: str, bars: Sequence[Bar], origin: float) -> dict[str, Any]:
    total = max((bar.end - origin for bar in bars), default=0)
    return {
        "title": title,
        "seconds": round(total, 4),
        "text": words.duration(total),
        "bars": [
            {
                "label": label,
                "kind": kind,
                "start": round(start - origin, 4),
                "seconds": round(end - start, 4),
                "text": words.duration(end - start),
            }
            for label, kind, start, end in bars
        ],
    }


def _bars(entries: Sequence[Entry]) -> list[Bar]:
    bars: list[Bar] = []
    since, number, failed = entries[0].at, 0, False
    for entry in entries:
        # Two workers' clocks may differ.
        end = max(since, entry.at)
        if entry.copied:
            number += isinstance(entry, e.ModelReplied)
            continue
        if isinstance(entry, e.TurnPacked):
            bars += _stages(entry.seconds, since, end)
        elif isinstance(entry, e.ContextCompacted):
            bars.append(Bar("Compaction", "model", since, end))
        elif type(entry) in _SPANS:
            number += isinstance(entry, e.ModelReplied)
            label, kind = _SPANS[type(entry)]
            if failed and isinstance(entry, e.ModelRequested):
                label, kind = "Waiting to retry", "wait"
            if isinstance(entry, e.ModelReplied) and entry.first_token is not None:
                end = since + entry.first_token
            label, failed = label.format(number), isinstance(entry, e.ModelFailed)
            before = bars.pop() if bars and bars[-1].label == label else Bar(label, kind, since, since)
            if isinstance(entry, e.LegFinished) and has_failed(entry.outcome):
                before = before._replace(kind="failed")
            bars.append(before._replace(end=end))
        else:
            continue
        since = end
    return bars


def _stages(seconds: dict[str, float], start: float, end: float) -> Iterator[Bar]:
    """Only their lengths are journaled, and they end as the pack is stored."""
    lengths = [max(seconds.get(stage, 0) for stage in together) for together in _STAGES]
    start = max(start, end - sum(lengths))
    for together, length in zip(_STAGES, lengths, strict=True):
        for stage, label in together.items():
            if stage in seconds:
                yield Bar(label, "model" if stage == "rewrite" else "code", start, start + seconds[stage])
        start += length


def budget(caps: Budget, readings: Sequence[Reading]) -> list[dict[str, Any]]:
    """A gauge for each cap, with a reading for each step. Without a cap, it shows what was used."""
    used, deadline = [one.usage for one in readings], caps.seconds if caps.has_deadline else None
    gauges: list[tuple[str, Any, list[Any], Any]] = [
        ("Passes", caps.passes, [one.passes for one in readings], "{:,}".format),
        ("Tokens", caps.tokens, [one.input_tokens + one.output_tokens for one in used], "{:,}".format),
        ("Dollars", caps.usd, [one.usd for one in used], dollars),
        ("Time", deadline, [round(one.seconds, 4) for one in readings], words.duration),
    ]
    return [
        {
            "label": label,
            "cap": _number(cap),
            "cap_text": None if cap is None else said(cap),
            "used": list(map(_number, values)),
            "texts": list(map(said, values)),
            "left": None if cap is None else [said(cap - one) if one < cap else "0" for one in values],
        }
        for label, cap, values, said in gauges
        if values and None not in values
    ]


def _number(value: Decimal | float | None) -> float | None:
    return float(value) if isinstance(value, Decimal) else value
