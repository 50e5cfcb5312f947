"""A channel's conversation is known by its thread's name, so every run on that thread is posted there."""

from typing import NamedTuple

from rondel.core.entries import Identity

PREFIX = "channel:"


class Chat(NamedTuple):
    """One sender's part in one conversation. In a group, each sender has a thread of their own."""

    channel: str
    id: str
    sender: str
    is_group: bool

    @property
    def user(self) -> str:
        return user_of(self.channel, self.sender)

    @property
    def thread(self) -> str:
        return f"{PREFIX}{self.channel}:{'group' if self.is_group else 'private'}:{self.id}"


def user_of(channel: str, sender: str) -> str:
    return f"{channel}:{sender}"


def chat_of(who: Identity) -> Chat | None:
    if not (who.user and who.thread.startswith(PREFIX)):
        return None
    channel, _, sender = who.user.partition(":")
    match who.thread.split(":", 3):
        case [_, name, "private" | "group" as kind, id] if name == channel and sender and id:
            return Chat(channel, id, sender, kind == "group")
    return None


def is_in_a_group(who: Identity) -> bool:
    return bool((chat := chat_of(who)) and chat.is_group)
