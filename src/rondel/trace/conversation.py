"""A thread's turns as the messages that its person and its agent exchanged."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rondel.core.entries import Json
from rondel.core.state import RunState, taken_back
from rondel.trace.views import Viewer, run_of


class ThreadMessage(NamedTuple):
    role: Literal["user", "assistant"]
    text: str | None  # None once it has been erased.
    run_id: str
    files: Sequence[Json] = ()  # The id, name and media_type of each.
    # Where it came from, if no person wrote it here: the run's trigger, or `history` if its sender gave it.
    origin: str | None = None


def messages_of(turns: Sequence[RunState], viewer: Viewer) -> Iterator[ThreadMessage]:
    """Oldest first, up to the last turn's answer, which is left out."""
    replaced, previous = taken_back(turns), None
    for turn in (one for one in turns if one.identity.id not in replaced):
        id, run, is_last = turn.identity.id, run_of(turn, viewer), turn is turns[-1]
        # A retry repeats the messages of the turn that it goes on from.
        if not (turn.retry and turn.retry.of == previous):
            # An application may give a history that it does not show to its user.
            if viewer.role != "user" or turn.by_user:
                for one in turn.given_history if is_last else turn.kept_history:
                    role: Literal["user", "assistant"] = "user" if one["role"] == "user" else "assistant"
                    yield ThreadMessage(role, viewer.guarded(one["content"]), id, origin="history")
            yield ThreadMessage("user", run.input, id, run.files, turn.trigger)
        for said in (one for one in run.follow_ups if not one.get("unread")):
            if question := said.get("question"):
                yield ThreadMessage("assistant", question, id)
            yield ThreadMessage("user", said["text"], id, said.get("files", ()))
        if not is_last and (answer := turn.answer or run.partial_output):
            yield ThreadMessage("assistant", answer, id)
        previous = id
