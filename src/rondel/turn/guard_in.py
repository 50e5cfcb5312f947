"""Stage 1, guard in: rules only. A flag travels with the run, and blocks nothing."""

import asyncio

from rondel.core.journal import End
from rondel.core.state import RunState
from rondel.guard.incoming import flags_of
from rondel.settings.agent import AgentSettings

# Checking more than this would hold up other runs.
_CHARS_ON_THE_LOOP = 20_000


def refusal(state: RunState, agent: AgentSettings) -> End | None:
    if (length := len(state.input or "")) <= agent.max_input_chars:
        return None
    why = f"This message is too long: {length:,} characters, where {agent.max_input_chars:,} are allowed."
    return End("refused", "input", error=f"{why} Please send a shorter one.")


async def flags(state: RunState) -> list[str]:
    """For the message, its attached documents, and the earlier messages that came with it."""
    texts = [
        state.input or "",
        *(f"{file['name'] or ''}\n{file.get('text', '')}" for file in state.files),
        *(message["content"] for message in state.given_history),
    ]

    def check() -> list[str]:
        return sorted({flag for text in texts for flag in flags_of(text)}, reverse=True)

    return check() if sum(map(len, texts)) < _CHARS_ON_THE_LOOP else await asyncio.to_thread(check)
