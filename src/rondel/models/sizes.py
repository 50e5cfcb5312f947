"""How much a model may write, and what this process has learned of the sizes that it takes."""

from dataclasses import dataclass

# In tokens. A model that reasons spends its output on that first.
DEFAULT_OUTPUT = 16_384
SAFE_OUTPUT = 4_096  # Hardly any model refuses this limit.
MOST_OUTPUT = 131_072


@dataclass(slots=True)
class Sizes:
    default_output: int = DEFAULT_OUTPUT
    largest_output: int = 0  # The highest output limit that the model has taken.
    largest_request: int = 0  # In bytes, as a draft counts them.

    def answered(self, request: int, output: int, *, was_refused_more: bool) -> None:
        if was_refused_more and output >= self.largest_output:
            self.default_output = min(self.default_output, max(output, SAFE_OUTPUT))
        self.largest_request = max(self.largest_request, request)
        self.largest_output = max(self.largest_output, output)


def after_refusal(output: int) -> int:
    """The output limit to try next."""
    return max(SAFE_OUTPUT, output // 2)
