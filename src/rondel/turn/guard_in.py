"""Stage 1, guard in: rules only. A flag travels with the run, and blocks nothing."""

from collections.abc import Sequence

from rondel.common import heavy, limits
from rondel.core.calls import input_size
from rondel.core.entries import Identity, Json
from rondel.core.journal import End
from rondel.core.state import RunState
from rondel.guard.incoming import flags_of, in_pieces
from rondel.settings.agent import AgentSettings

_TEXTS_ON_THE_LOOP = 10
_CHARS_IN_ONE_TURN = 30_000


def refusal(state: RunState, agent: AgentSettings) -> End | None:
    input, most = state.input or "", agent.max_input_chars
    if not state.sent_chars:
        why = input_size.excess(input, state.given_history, most)
    # Only the start of it was stored, so it is refused whatever this worker allows.
    elif len(input) < limits.REFUSED_CHARS_KEPT and len(input) <= most:
        why = input_size.too_long("conversation", state.sent_chars)
    else:
        why = input_size.too_long("message", state.sent_chars, most if state.sent_chars > most else None)
    return End("refused", "input", error=why) if why else None


async def flags(state: RunState) -> list[str]:
    """For the message, its attached documents, and the earlier messages that came with it."""
    texts = [
        state.input or "",
        state.terms.instructions,
        *texts_of(state.files),
        *(message["content"] for message in state.given_history),
    ]
    return await flags_in(texts, state.identity)


def texts_of(files: Sequence[Json]) -> list[str]:
    return [f"{file['name'] or ''}\n{file.get('text', '')}" for file in files]


async def flags_in(texts: Sequence[str], who: Identity) -> list[str]:
    if len(texts) <= _TEXTS_ON_THE_LOOP and sum(map(len, texts)) <= heavy.SHORT_CHARS:
        return sorted({flag for text in texts if text for flag in flags_of(text)}, reverse=True)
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

    while await heavy.run(who.person, check_some):
        pass
    return sorted(found, reverse=True)
