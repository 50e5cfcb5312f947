"""Bounded pieces of a conversation, for the small model to read."""

from rondel.common.jsontext import well_formed

_GAP = " … "


def shortened(text: str, most_chars: int) -> str:
    """The start and the end, where people put their point. The middle goes, at a space if there is one."""
    if len(text) <= most_chars:
        return text
    room = most_chars - len(_GAP)
    if room < 3:
        return text[:most_chars]
    head, tail = text[: room - room // 3], text[-(room // 3) :]
    if " " in head[-30:]:
        head = head.rpartition(" ")[0]
    if " " in tail[:30]:
        tail = tail.partition(" ")[2]
    return head + _GAP + tail


def line(text: str, most_chars: int) -> str:
    """On one line, so that it cannot pass for another speaker's."""
    return " ".join(well_formed(shortened(text.strip(), most_chars)).replace("\0", " ").split())


def exchange(person: str, answer: str, most_chars: int) -> str:
    """A turn, with `most_chars` for each side."""
    return f"User: {line(person, most_chars)}\nAssistant: {line(answer, most_chars)}"
