"""What the model is shown. It is part of the fold, so any entry can add to it or change it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rondel.core.calls.messages import Said
from rondel.core.entries import ContextCompacted, Json, ToolsLoaded
from rondel.core.files import described
from rondel.core.legs import Pass

NOTHING_COMPACTED, NOTHING_LOADED = ContextCompacted(), ToolsLoaded()


@dataclass(slots=True)
class Input:
    text: str | None
    files: Sequence[Json]
    pack: str = ""


@dataclass(slots=True)
class Steering(Input):
    """A message that came in mid-run. It is the person's own words, as the first one is."""

    after: int = 0  # How many passes came before it.
    message: str = ""

    def to_json(self) -> Json:
        return {"text": self.text, **({"files": described(self.files)} if self.files else {})}


class GivenAnswer(NamedTuple):
    """An answer in the history that came with the message."""

    text: str


@dataclass(slots=True)
class Shown:
    """A request is the one before it plus a tail, so most entries only add to `items`.

    One that changes anything else raises `version`, and the next request is built afresh.
    """

    agent: str
    preamble: str | None = None  # By its hash. It is outside erasure, so it holds nothing of a person's.
    personal: str = ""  # The instructions that follow the preamble's.
    personal_tools: Sequence[Json] = ()  # The tools that follow the preamble's.
    notes: str = ""  # The workspace's AGENTS.md, which goes before the first message.
    handed_at: int = 0  # The passes before this one were other agents'.
    summary: Sequence[int] = ()  # Where the summary of the turns before `turns` is.
    turns: range = range(0)
    withheld: dict[int, int] = field(default_factory=dict)  # The extent, by turn. See withheld.py.
    summary_withheld: bool = False
    memories_from: int | None = None  # If set, there is no pack, and no `recall` result before this pass.
    items: list[Input | Said | GivenAnswer | Pass] = field(default_factory=list)
    shed_passes: int = 0  # The passes before this one are sent without their results.
    bare_passes: int = 0  # The passes before this one are sent without their reasoning.
    compacted: ContextCompacted = NOTHING_COMPACTED
    first_item: int = 0  # The items between the input and this one have left the window.
    results_gone: int = 0  # How many results with a marker have left the window.
    loaded: ToolsLoaded = NOTHING_LOADED
    version: int = 0

    @property
    def input(self) -> Input:
        """The run's first message."""
        return next(one for one in self.items if isinstance(one, Input))

    def item_after(self, passes: int) -> int:
        """The first item that stays when this many passes have left the window."""
        count, after = self.compacted.passes, self.first_item
        for at in range(self.first_item, len(self.items)):
            if isinstance(self.items[at], Pass):
                if count == passes:
                    return at
                count, after = count + 1, at + 1
        return after

    def _item_after_first(self, kind: type, count: int) -> int:
        return [0, *(at + 1 for at, one in enumerate(self.items) if isinstance(one, kind))][: count + 1][-1]

    @property
    def steering_gone(self) -> list[Steering]:
        return [one for one in self.items[: self.first_item] if isinstance(one, Steering)]

    def compact(self, entry: ContextCompacted) -> None:
        if entry.passes > self.compacted.passes:
            first = self.item_after(entry.passes)
            if entry.steering is not None:
                first = max(
                    self._item_after_first(Pass, entry.passes),
                    self._item_after_first(Steering, entry.steering),
                )
            gone = (one for one in self.items[self.first_item : first] if isinstance(one, Pass))
            self.results_gone += sum(leg.outcome == "ok" for one in gone for leg in one.legs)
            self.first_item = first
        self.compacted = entry

    def void_summaries(self, withheld_turns: Sequence[int]) -> bool:
        """Drops the summaries that may hold what was forgotten, and says whether there were any.

        Nothing tells which of a summary's words hold it, so each goes whole.
        """
        before = self.compacted
        if before.summary:
            self.compacted = replace(self.compacted, summary="", partial=True)
        if any(turn < before.first_turn for turn in withheld_turns):
            self.compacted = replace(self.compacted, earlier="", earlier_calls="")
        return self.compacted is not before
