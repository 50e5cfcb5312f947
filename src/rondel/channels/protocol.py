"""What a chat service must do to be a channel. All that the services have in common is done for it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rondel.common.errors import RondelError
from rondel.core.files import File
from rondel.triggers.senders import Unverified


class Rejected(RondelError):
    """The service has said no, and would say so again."""


class Quote(NamedTuple):
    """Another message, which the agent is shown beside the sender's."""

    id: str
    sender: str  # Empty where it is not known.
    text: str
    at: float = 0


@dataclass(frozen=True, kw_only=True)
class Message:
    """A person's new message to the bot."""

    id: str  # The same at each redelivery, and unique in its chat.
    chat: str
    sender: str
    text: str
    group: bool = False  # Whether anyone but the sender can read the chat.
    files: Sequence[File] = ()
    quotes: Sequence[Quote] = ()
    album: str = ""  # The same in all the parts of what the sender sent as one. They make one run.
    addressed: bool = True  # False for a part that is for the bot only if an earlier part was.
    raw: Any = field(default=None, repr=False)  # For the messenger's own use.


@dataclass(frozen=True, kw_only=True)
class Press:
    """Someone has pressed a button."""

    chat: str
    sender: str
    value: str
    raw: Any = field(default=None, repr=False)


class Button(NamedTuple):
    label: str
    value: str  # At most 64 bytes.


class Mark(NamedTuple):
    """How `text[start:end]` is to look. No other mark overlaps `code` or `block`."""

    kind: Literal["bold", "italic", "strike", "code", "block"]
    start: int
    end: int
    language: str = ""


class Post(NamedTuple):
    """One message from the bot. Its text is plain: nothing in it may be read as markup."""

    text: str
    marks: Sequence[Mark] = ()
    buttons: Sequence[Button] = ()
    key: str = ""  # The same at each try.


Event = Message | Press
Take = Callable[[Event], Awaitable[None]]


class Messenger:
    """It needs `send`, and `read` or `listen`. Every method but `listen` may be sync or async.

    A method that raises `NotBefore` or `Rejected` has done nothing. After any other error it is tried again.
    """

    limit = 4_000  # Of one message, in UTF-16 units.

    def read(self, headers: Mapping[str, str], body: bytes) -> Any:
        """Checks a request to `POST /channels/NAME`, whose headers are in lower case, or raises `Unverified`.

        Returns a list of its messages and presses, or a dict to be sent back as JSON.
        """
        raise Unverified("This channel takes no requests.")

    async def listen(self, take: Take) -> None:
        """Fetches events, in one process at a time. An event is stored once `take` has returned."""

    def complete(self, message: Message) -> Any:
        """The message with its files and quotes. It is asked only for a new one, from one of `users`."""
        return message

    def send(self, chat: str, post: Post) -> Any:
        """Returns the new message's id. A sender's id, as `chat`, stands for the private chat with them."""
        raise NotImplementedError

    def edit(self, chat: str, id: str, post: Post) -> Any:
        """With this and `delete`, replies stream, and buttons go once they are used."""
        raise NotImplementedError

    def delete(self, chat: str, id: str) -> Any:
        raise NotImplementedError

    def find(self, chat: str, key: str) -> Any:
        """The id of the post with this key, if a `send` that never returned has made it."""
        return None

    def upload(self, chat: str, file: File) -> Any:
        raise Rejected("This channel takes no files.")

    def tell(self, event: Event, text: str) -> Any:
        """Answers a press, or a message that makes no run. Best of all, only its sender sees that."""
        return self.send(event.chat, Post(text))

    def check(self) -> Any:
        """For `rondel check`: a few words on its state. Raises if it cannot work."""
        return "is your own"

    def close(self) -> Any:
        """The runtime is closing."""

    def can(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Messenger, method)
