"""What a chat client may ask of one run, beside its message."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rondel.common import jsontext
from rondel.core.calls.messages import Preamble


class Terms(NamedTuple):
    """They may hold a person's words, so they are stored in a body and never in the preamble."""

    instructions: str = ""  # They follow the agent's own.
    schema: dict[str, Any] | None = None  # The answer is JSON that fits it.
    no_tools: bool = False
    max_output: int | None = None  # Tokens, for each reply.
    keeps_history: bool = False  # The thread's later turns are also shown the history that came with it.
    replaces: Sequence[str] = ()  # The runs whose turns the person took back, by an edit or by Regenerate.
    pending_calls: Sequence[str] = ()  # The fingerprints of the conversation's calls that wait for approval.
    pending_tools: Sequence[str] = ()  # The tools of those calls.
    may_be_held: bool = False  # Its client may leave and come back, and no call should start in between.

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}

    def applied_to(self, preamble: Preamble) -> Preamble:
        if self == NO_TERMS:
            return preamble
        wanted = f"Give your final answer as JSON only, matching this schema:\n{jsontext.dumps(self.schema)}"
        added = [self.instructions, wanted if self.schema else ""]
        longer = preamble.followed_by("\n\n".join(filter(None, added)))
        return replace(
            longer,
            tools=[] if self.no_tools else longer.tools,
            schema=self.schema if longer.schema is None else longer.schema,
            personal="\n\n".join(filter(None, [preamble.personal, *added])),
            is_personal=longer.is_personal or self.no_tools,
        )


NO_TERMS = Terms()
