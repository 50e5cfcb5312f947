"""The way that a run took over the chart: its steps, and what happened at each node that they visit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from rondel.common.wording import dollars
from rondel.core.costs.usage import Usage
from rondel.core.entries import Settled
from rondel.ring.legs.untrusted import in_words
from rondel.trace.chart import words

Tone = Literal["ok", "active", "warn", "failed", "skipped"]


@dataclass
class Visit:
    node: str
    step: int
    at: float
    note: str = ""  # The second line of the node's card.
    tone: Tone = "ok"
    facts: dict[str, str] = field(default_factory=dict)
    texts: list[tuple[str, str]] = field(default_factory=list)
    # `call` for a model call, `prompt` for its seq, `run` for a linked run, and a pack's `items`.
    more: dict[str, Any] = field(default_factory=dict)
    # In a long workflow, one visit stands for many. This says what went wrong in those that are not told.
    untold: list[str] = field(default_factory=list)

    def mark(self, note: str, tone: Tone = "ok") -> Self:
        self.note, self.tone = note, tone
        return self

    def know(self, facts: dict[str, Any]) -> Self:
        self.facts |= {name: words.line(str(value), 300) for name, value in facts.items() if value}
        return self

    def show(self, label: str, value: Any) -> Self:
        """What is missing was erased, or is not for this viewer."""
        if value is not None and value not in ("", {}, []):
            self.texts.append((label, words.plain(value)))
        return self

    def flag(self, flags: Sequence[str]) -> Self:
        """For the card of a guard."""
        said = ", ".join(flags)
        return self.mark(said or "clean", "warn" if said else "ok").know({"Flags": said or "none"})

    def used(self, usage: Usage) -> Self:
        tokens = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"
        bound = " at most" * (usage.estimated and bool(usage.usd))
        return self.know({"Tokens": tokens, "Cost": dollars(usage.usd) + bound})

    def charge(self, entry: Settled, at: float) -> Self:
        if not entry.is_billed:  # The provider turned it away, so it is no call.
            self.more.pop("call", None)
            return self.know({"Time": words.duration(at - self.at), "Cost": "not billed"})
        tokens, bound = entry.tokens, " at most" * entry.estimated
        cached = f" ({tokens.cache_read:,} cached)" if tokens.cache_read else ""
        return self.know(
            {
                "Time": words.duration(at - self.at),
                "Tokens": f"{tokens.input:,} in{cached}, {tokens.output:,} out{bound}",
                "Cost": dollars(entry.usd) + (bound if entry.usd is not None else ""),
            }
        )


@dataclass
class Step:
    at: float
    number: int  # Of its pass, or 0 outside the ring.
    say: str
    edges: list[tuple[str, str]] = field(default_factory=list)


class Trail:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.visits: list[Visit] = []
        self.latest: dict[str, Visit] = {}  # By node.
        self.legs: dict[str, str] = {}  # The title of each leg's node.
        self.now = 0.0
        self.number = 0

    def go(self, node: str, say: str, *sources: str) -> Visit:
        self.steps.append(Step(self.now, self.number, say))
        return self.also(node, sources)

    def also(self, node: str, sources: Iterable[str]) -> Visit:
        """A visit side by side with the one before."""
        edges = self.steps[-1].edges
        edges += [(source, node) for source in sources if (source, node) not in edges]
        self.visits.append(visit := Visit(node, len(self.steps) - 1, self.now))
        self.latest[node] = visit
        return visit

    def resay(self, visit: Visit, say: str) -> None:
        self.steps[visit.step].say = say

    def distrust(self, visit: Visit, sources: Sequence[str], way: str) -> None:
        """Shows that untrusted text came in at this visit, if any did. `way` says what brought it."""
        if sources:
            named = words.line(in_words(sources), 200)
            visit.mark(f"untrusted · {visit.note}", "failed" if visit.tone == "failed" else "warn")
            visit.know({"Untrusted text": f"from {named}"})
            self.steps[visit.step].say += f" {way} brings untrusted text, from {named}."

    @property
    def here(self) -> str:
        return self.visits[-1].node
