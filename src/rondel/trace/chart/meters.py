"""Where the time to the first token went, and how the budget drained. Both read no text."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from rondel.core.budget import Budget
from rondel.core.journal import Entry
from rondel.core.run import Usage
from rondel.trace.chart import words

_MOST_BARS = 16
_STAGES = (
    {"session": "History"},
    {"rewrite": "Rewrite"},
    {"personal": "Memory", "general": "Knowledge"},
    {"pack": "Pack"},
)
# What the time since the entry before was spent on.
_SPANS = {
    "run.started": ("Queue and guard in", "wait"),
    "model.requested": ("Context and breaker", "code"),
    "model.replied": ("Model, pass {}", "model"),
    "model.failed": ("Failed call", "failed"),
    "leg.finished": ("Legs, pass {}", "leg"),
    "run.waiting": ("Legs, pass {}", "leg"),
    "approval.decided": ("Waiting for a person", "wait"),
    "run.released": ("Take-over", "wait"),
}


class Bar(NamedTuple):
    label: str
    kind: str
    start: float
    end: float


class Reading(NamedTuple):
    """What a run had used by the end of a pass."""

    usage: Usage
    seconds: float


def waterfall(entries: Sequence[Entry]) -> dict[str, Any]:
    """It ends at the first token, or at the last reply where none was timed."""
    timed = next((one for one in entries if one.data.get("first_token") is not None), None)
    calls = [one for one in entries if one.type in ("model.replied", "model.failed")]
    last = timed or (calls[-1] if calls else None)
    bars = list(_bars(entries[: entries.index(last) + 1] if last else entries))
    if len(bars) > _MOST_BARS:
        head, middle, tail = bars[: _MOST_BARS - 4], bars[_MOST_BARS - 4 : -3], bars[-3:]
        bars = [*head, Bar(f"{len(middle)} more stages", "wait", middle[0].start, middle[-1].end), *tail]
    origin = entries[0].at
    total = max((bar.end - origin for bar in bars), default=0)
    return {
        "title": "Time to the first token" if timed or not last else "Time to the model's last reply",
        "seconds": round(total, 4),
        "text": words.duration(total) if last else "",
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
        if entry.type == "turn.packed":
            bars += _stages(entry.data["seconds"], since, end)
        elif entry.type in _SPANS:
            number += entry.type == "model.replied"
            label, kind = _SPANS[entry.type]
            if failed and entry.type == "model.requested":
                label, kind = "Waiting to retry", "wait"
            if (first := entry.data.get("first_token")) is not None:
                end = since + first
            label, failed = label.format(number), entry.type == "model.failed"
            bars.append(
                Bar(label, kind, bars.pop().start if bars and bars[-1].label == label else since, end)
            )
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
    """A gauge for each cap. Without a cap, it shows what was used."""
    used = [one.usage for one in readings]
    gauges: list[tuple[str, Any, list[Any], Any]] = [
        ("Passes", caps.passes, [one.passes for one in used], "{:,}".format),
        ("Tokens", caps.tokens, [one.input_tokens + one.output_tokens for one in used], "{:,}".format),
        ("Dollars", caps.usd, [one.usd for one in used], words.dollars),
        ("Time", caps.seconds, [round(one.seconds, 4) for one in readings], words.duration),
    ]
    return [
        {
            "label": label,
            "cap": _number(cap),
            "cap_text": None if cap is None else said(cap),
            "used": list(map(_number, values)),
            "texts": list(map(said, values)),
        }
        for label, cap, values, said in gauges
        if values and None not in values
    ]


def _number(value: Decimal | float | None) -> float | None:
    return float(value) if isinstance(value, Decimal) else value
