"""What a model is shown in the place of all that has left its window."""

from rondel.core.entries import ContextCompacted
from rondel.ring.window.transcript import size_of
from rondel.turn.pack import summarised

HISTORY = "history"  # The id under which the whole conversation can be read.

_PARTIAL = "Part of it is in no summary."


def of_earlier_turns(gone: ContextCompacted, *, cites: bool) -> str:
    text = _joined(gone.earlier, gone.earlier_calls)
    return text and summarised(text, cites=cites)


def of_passes(gone: ContextCompacted, reader: str | None, *, cites: bool, with_summary: bool = True) -> str:
    """Skills and the person's words are outside the frame, because they are orders and not data."""
    if not gone.passes:
        return ""
    opening = [f"[You have worked on this for {gone.passes} replies, which are left out here to make room."]
    opening += [_PARTIAL] * (gone.partial or not with_summary)
    if reader:
        opening.append(
            f'{reader} gives any call\'s whole result by its id, and lists all calls for the id "{HISTORY}".'
        )
    record = _joined(gone.summary * with_summary, gone.calls)
    framed = record and summarised(record, cites=cites)
    return _joined(f"{' '.join(opening)}]", framed, gone.skills, gone.said)


def size(gone: ContextCompacted) -> int:
    texts = (gone.earlier, gone.earlier_calls, gone.summary, gone.calls, gone.skills, gone.said)
    return sum(map(size_of, texts))


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
