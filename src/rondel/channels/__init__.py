"""Chat services: Slack, Telegram, and what one of your own is written with."""

from rondel.channels.protocol import Button, Mark, Message, Messenger, Post, Press, Quote, Rejected
from rondel.common.times.retry_after import NotBefore
from rondel.triggers.senders import Unverified

__all__ = [
    "Button",
    "Mark",
    "Message",
    "Messenger",
    "NotBefore",
    "Post",
    "Press",
    "Quote",
    "Rejected",
    "Unverified",
]
