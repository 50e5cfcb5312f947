"""What providers charge for a run: all its model calls, with its sub-agents' and those of its write-back.

`Usage` is the narrower sum that a run's budget is held to. It closes when the run ends.
"""

import operator
from decimal import Decimal
from typing import Any, NamedTuple

from rondel.core.costs.money import Tokens, usd_to_json
from rondel.core.costs.usage import Usage


class Tally(NamedTuple):
    """Some model calls. `usd` leaves out the `unpriced` ones."""

    calls: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    usd: Decimal = Decimal(0)

    @classmethod
    def of(cls, calls: int, tokens: Tokens, usd: Decimal | None) -> "Tally":
        return cls(calls, calls if usd is None else 0, *tokens[:3], usd or Decimal(0))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: "Tally") -> "Tally":
        if not (self.calls and other.calls):
            return self if self.calls else other
        return Tally._make(map(operator.add, self, other))

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"usd": usd_to_json(self.usd)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Tally":
        return cls(**data)._replace(usd=Decimal(data["usd"]))


class Bill(NamedTuple):
    """A request that a provider turned away, as with a 429, is in neither part."""

    reported: Tally = Tally()
    # Calls that were stopped or dropped before the provider said what they used. It has their worst case.
    unreported: Tally = Tally()

    @classmethod
    def implied_by(cls, usage: Usage) -> "Bill":
        """Right for a run whose only calls were its passes, so such a run's journal holds no bill."""
        tokens = Tokens(usage.input_tokens, usage.output_tokens, usage.cached_tokens)
        calls = Tally.of(usage.passes or int(any(tokens)), tokens, usage.usd)
        return cls(unreported=calls) if usage.estimated else cls(calls)

    @property
    def calls(self) -> int:
        return self.reported.calls + self.unreported.calls

    def with_call(self, tokens: Tokens, usd: Decimal | None, estimated: bool) -> "Bill":
        call = Tally.of(1, tokens, usd)
        if estimated:
            return Bill(self.reported, self.unreported.plus(call))
        return Bill(self.reported.plus(call), self.unreported)

    def plus(self, other: "Bill") -> "Bill":
        return Bill(self.reported.plus(other.reported), self.unreported.plus(other.unreported))

    def unless_implied_by(self, usage: Usage) -> "Bill | None":
        return None if self == Bill.implied_by(usage) else self

    def to_json(self) -> dict[str, Any]:
        return {"reported": self.reported.to_json(), "unreported": self.unreported.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Bill":
        return cls(Tally.from_json(data["reported"]), Tally.from_json(data["unreported"]))
