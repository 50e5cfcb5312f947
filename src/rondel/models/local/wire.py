"""Chat Completions, with llama.cpp's reports of how much of a prompt it has read."""

import logging

from rondel.core.entries import Json
from rondel.models.wires.chat import Chat, ChatReader

progress = logging.getLogger("rondel.progress")


class _Reader(ChatReader):
    def event(self, event: Json) -> None:
        if not (read := event.get("prompt_progress")):
            super().event(event)
        elif read["processed"] < read["total"]:
            progress.debug("The model is reading its prompt: %(processed)d of %(total)d tokens", read)
        else:
            progress.debug("The model is writing")


class LocalChat(Chat):
    reader = _Reader


def with_progress(body: bytes) -> bytes:
    """Added as a request is sent, so that it is no part of what a replay compares."""
    return b'{"return_progress":true,' + body[1:]
