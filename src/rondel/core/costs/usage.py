"""What a run has used."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rondel.core.costs.money import Tokens, usd_from_json, usd_to_json


@dataclass(frozen=True, slots=True)
class Usage:
    """`usd` is None where a model has no price. `estimated` says that a call was charged its worst case."""

    passes: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: Decimal | None = Decimal(0)
    cached_tokens: int = 0
    estimated: bool = False

    def plus(self, passes: int, tokens: Tokens, usd: Decimal | None, estimated: bool) -> "Usage":
        return Usage(
            self.passes + passes,
            self.input_tokens + tokens.input,
            self.output_tokens + tokens.output,
            None if self.usd is None or usd is None else self.usd + usd,
            self.cached_tokens + tokens.cache_read,
            self.estimated or estimated,
        )

    def including(self, child: "Usage", charged: "Usage") -> "Usage":
        """A sub-agent's passes are its own. All else that is not yet `charged` goes to its parent."""
        counts = ("input_tokens", "output_tokens", "cached_tokens")
        tokens = Tokens(*(getattr(child, count) - getattr(charged, count) for count in counts))
        usd = None if child.usd is None or charged.usd is None else child.usd - charged.usd
        return self.plus(0, tokens, usd, child.estimated)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__} | {"usd": usd_to_json(self.usd)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Usage":
        fields: dict[str, Any] = data | {"usd": usd_from_json(data["usd"])}
        return cls(**fields)
