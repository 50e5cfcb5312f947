"""What a run has learned to be careful of. It goes down to sub-agents, and comes back up from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(slots=True)
class RiskyCalls:
    """A call is named by its leg's fingerprint."""

    tools_in_doubt: set[str] = field(default_factory=set)  # One of their calls has an unknown outcome.
    calls_in_doubt: set[str] = field(default_factory=set)  # They raised, and may have taken effect first.
    denied_calls: set[str] = field(default_factory=set)
    pending_calls: set[str] = field(default_factory=set)  # An earlier message's, which wait for approval.
    pending_tools: set[str] = field(default_factory=set)  # The tools of those calls.

    def to_json(self) -> dict[str, list[str]]:
        return {name: sorted(known) for name in self.__slots__ if (known := getattr(self, name))}

    def learn(self, other: Mapping[str, Iterable[str]]) -> None:
        for name, known in other.items():
            getattr(self, name).update(known)
