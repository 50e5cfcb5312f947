"""Other messages of a chat, which a run is given beside its sender's. Each is an attached file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rondel.channels.protocol import Message, Quote
from rondel.common import jsontext
from rondel.common.ids import digest, new_id
from rondel.core.chats import Chat, user_of
from rondel.core.entries import Identity, Json
from rondel.core.files import File
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.store import chats
from rondel.store.journals import runs
from rondel.store.transaction import Transaction
from rondel.store.work import load

_MOST = 20
_CHARS_OF_ONE = 4_000
_CHARS_OF_ALL = 16_000


class Quoted(NamedTuple):
    labels: list[Json]
    files: dict[str, File]


def key_of(chat: Chat, message: str) -> str:
    return digest("channel", chat.channel, chat.id, message)


def others_turns(tx: Transaction, who: Identity) -> list[RunState]:
    return [runs.get(tx, runs.Where(id)) for id in chats.others_turns(tx, who, _MOST // 2)]


def quotes_of(turns: Sequence[RunState], view: Callable[[RunState], Run]) -> list[tuple[str, Quote]]:
    """What the group has seen of these runs, each with its heading."""
    found = []
    for state in turns:
        id, sender = state.identity.id, (state.identity.user or "").partition(":")[2]
        # Only the channel submits as a user here. Any other input was never in the chat.
        if state.by_user and not (state.trigger or state.retry) and state.input:
            found.append((f"What {sender} wrote to you", Quote(id, sender, state.input, state.created_at)))
        if state.status == "done" and (output := view(state).to_json()["output"]):
            text = jsontext.as_text(output)
            found.append((f"Your answer to {sender}", Quote(f"{id} answer", sender, text, state.created_at)))
    return found


def new_to_the_thread(
    tx: Transaction,
    who: Identity,
    chat: Chat,
    message: Message,
    seen: Sequence[tuple[str, Quote]],
    is_later_part: bool,
) -> Quoted:
    """The quotes that the thread has not been given yet: the newest that fit, oldest first.

    Each part of an album repeats what its first part quotes, so those are left out too.
    """
    given = [
        (f"A message from {quote.sender or 'someone else'}", quote)
        for quote in message.quotes[-2 * _MOST :]
        # In a group, one that became a run is a turn of this thread, or is among those `seen`.
        if not (
            chat.is_group
            and load.has_run(
                tx, who.tenant, who.agent, user_of(chat.channel, quote.sender), key_of(chat, quote.id)
            )
        )
    ]
    every = {key_of(chat, one[1].id): one for one in (*seen, *given) if one[1].text.strip()}
    in_order = sorted(every, key=lambda key: every[key][1].at or float("inf"))
    # A reply in a private chat points at its quote, however often that was given before.
    known = chats.already_quoted(tx, who, in_order) if chat.is_group or is_later_part else set()
    quoted, chars_left = Quoted([], {}), _CHARS_OF_ALL
    for key in reversed(in_order[-_MOST:]):
        name, quote = every[key]
        text = quote.text[:_CHARS_OF_ONE] + "…" * (len(quote.text) > _CHARS_OF_ONE)
        if (chars_left := chars_left - len(text)) < 0:
            break
        if key in known:
            continue
        label = {"id": new_id("file"), "name": name, "media_type": "text/plain", "digest": key, "text": text}
        author = user_of(chat.channel, quote.sender) if quote.sender else ""
        quoted.labels.insert(0, label | {"author": author, "untrusted": quote.sender != chat.sender})
        quoted.files[label["id"]] = File(jsontext.well_formed(text).encode(), "text/plain", name=name)
    return quoted
