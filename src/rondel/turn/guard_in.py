"""Stage 1, guard in: rules only. A flag travels with the run, and blocks nothing."""

from rondel.common import heavy, limits
from rondel.core.journal import End
from rondel.core.state import RunState
from rondel.guard.incoming import flags_of, in_pieces
from rondel.settings.agent import AgentSettings

# Text that is dense with numbers takes a few microseconds a character, and would hold up other runs.
_CHARS_ON_THE_LOOP = 1_000
_TEXTS_ON_THE_LOOP = 10
_CHARS_IN_ONE_TURN = 30_000


def refusal(state: RunState, agent: AgentSettings) -> End | None:
    most, earlier = agent.max_input_chars, sum(len(message["content"]) for message in state.given_history)
    length = state.sent_chars or len(state.input or "") + earlier
    # Whatever this worker allows, the rest of a message that was cut is gone.
    if length <= most and not state.sent_chars:
        return None
    allowed = f", where {most:,} are allowed" if length > most else ""
    if earlier or (state.sent_chars and len(state.input or "") < min(most, limits.REFUSED_CHARS_KEPT)):
        why = f"This conversation is too long: {length:,} characters{allowed}. Please start a new one."
    else:
        why = f"This message is too long: {length:,} characters{allowed}. Please send a shorter one."
    return End("refused", "input", error=why)


async def flags(state: RunState) -> list[str]:
    """For the message, its attached documents, and the earlier messages that came with it."""
    texts = [
        state.input or "",
        *(f"{file['name'] or ''}\n{file.get('text', '')}" for file in state.files),
        *(message["content"] for message in state.given_history),
    ]
    if len(texts) <= _TEXTS_ON_THE_LOOP and sum(map(len, texts)) <= _CHARS_ON_THE_LOOP:
        return sorted({flag for text in texts for flag in flags_of(text)}, reverse=True)
    found: set[str] = set()
    pieces = (piece for text in texts for piece in in_pieces(text))

    def check_some() -> bool:
        """Says whether there may be more. Other people's checks come in between."""
        chars = 0
        for piece in pieces:
            found.update(flags_of(piece))
            if (chars := chars + len(piece)) >= _CHARS_IN_ONE_TURN:
                return True
        return False

    while await heavy.run(state.identity.person, check_some):
        pass
    return sorted(found, reverse=True)
