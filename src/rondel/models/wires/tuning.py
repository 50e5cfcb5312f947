"""`reasoning` and `temperature`, put into each maker's words."""

from typing import Any

from rondel.settings.model import Effort, Model

# For models that take a number of tokens where newer ones take a level.
THINKING_TOKENS: dict[Effort, int] = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 24_576,
}


def given(**fields: Any) -> dict[str, Any]:
    """The fields that are set. A temperature of 0 counts as set."""
    return {name: value for name, value in fields.items() if value not in (None, {})}


def for_claude(model: Model) -> dict[str, Any]:
    if model.reasoning in (None, "none"):
        return given(thinking=model.reasoning and {"type": "disabled"})
    effort = "low" if model.reasoning == "minimal" else model.reasoning
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def up_to_high(effort: Effort | None) -> Effort | None:
    return "high" if effort in ("xhigh", "max") else effort
