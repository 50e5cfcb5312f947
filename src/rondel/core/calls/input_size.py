"""How an agent's `max_input_chars` bounds a message, and the history that comes with it."""

from collections.abc import Mapping, Sequence

GivenHistory = Sequence[Mapping[str, str]]

# A chat client sends its whole conversation each time, which soon outgrows any one message.
_MESSAGES_IN_A_CONVERSATION = 10


def chars_of(input: str, history: GivenHistory) -> int:
    return len(input) + sum(len(message["content"]) for message in history)


def excess(input: str, history: GivenHistory, most: int) -> str | None:
    """Why it is refused, in words for the person who sent it."""
    if len(input) > most:
        return too_long("message", len(input), most)
    longest = max((len(one["content"]) for one in history if one["role"] == "user"), default=0)
    if longest > most:
        return too_long("conversation's longest message", longest, most)
    if (chars := chars_of(input, history)) > most * _MESSAGES_IN_A_CONVERSATION:
        return too_long("conversation", chars, most * _MESSAGES_IN_A_CONVERSATION)
    return None


def too_long(what: str, chars: int, most: int | None = None) -> str:
    allowed = f", where {most:,} are allowed" if most else ""
    advice = "send a shorter one" if what == "message" else "start a new conversation"
    return f"This {what} is too long: {chars:,} characters{allowed}. Please {advice}."
