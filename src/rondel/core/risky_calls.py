"""What a run has learned to be careful of. It goes down to sub-agents, and comes back up from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(slots=True)
class RiskyCalls:
    """A call is named by its leg's fingerprint."""

    tools_in_doubt: frozenset[str] = frozenset()  # One of their calls has an unknown outcome.
    calls_in_doubt: frozenset[str] = frozenset()  # They raised, and may have taken effect first.
    denied_calls: frozenset[str] = frozenset()
    pending_calls: frozenset[str] = frozenset()  # An earlier message's, which wait for approval.
    pending_tools: frozenset[str] = frozenset()  # The tools of those calls.

    def to_json(self) -> dict[str, list[str]]:
        return {name: sorted(known) for name in self.__slots__ if (known := getattr(self, name))}

    def learn(self, other: Mapping[str, Iterable[str]]) -> None:
        for name, known in other.items():
            setattr(self, name, getattr(self, name).union(known))
