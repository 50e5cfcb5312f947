"""Reasoning that a server leaves at the start of a reply's text, between `<think>` and `</think>`."""

import re
from dataclasses import replace

from rondel.core.calls.messages import Call, Opaque, Part, Text

_OPEN, _CLOSE = "<think>", "</think>"
_KEY = "inline_reasoning"
# The closing tag as a model writes it, and not as a sentence mentions it.
_LONE_CLOSE = re.compile(r"^</think>|(?<=\S)</think>(?=[\n{])", re.MULTILINE)


class ThinkFilter:
    """Lets through what follows the reasoning, wherever the text is cut."""

    def __init__(self) -> None:
        self.has_thought = False
        self._thinking = self._answering = False
        self._blank: list[str] = []  # Leading white space, which is the answer's only if no tag follows.
        self._held = ""  # What may be the start of a tag.

    def feed(self, text: str) -> str:
        if self._answering:
            return text
        text, self._held, at = self._held + text, "", 0
        while True:
            if self._thinking:
                if (end := text.find(_CLOSE, at)) < 0:
                    self._held = text[max(at, len(text) - len(_CLOSE)) :]
                    return ""
                self._thinking, at = False, end + len(_CLOSE)
            start = at
            while at < len(text) and text[at].isspace():
                at += 1
            self._blank.append(text[start:at])
            if not text.startswith(_OPEN, at):
                break
            self._thinking = self.has_thought = True
            at += len(_OPEN)
        self._held = text[at:]
        return "" if _OPEN.startswith(self._held) else self.close()

    def close(self) -> str:
        """What was held back and turned out to be no tag."""
        if self._thinking or self._answering:
            return ""
        self._answering = True
        return self._held if self.has_thought else "".join(self._blank) + self._held


def set_apart(parts: list[Part]) -> list[Part]:
    """The same parts, with the reasoning that opens their text as a part of its own."""
    texts = [part for part in parts if isinstance(part, Text)]
    whole = "".join(part.text for part in texts)
    if _OPEN not in whole and _CLOSE not in whole:
        return parts
    places, think = [place for place, part in enumerate(parts) if isinstance(part, Text)], ThinkFilter()
    answer = think.feed(whole) + think.close()
    if not think.has_thought:
        rest = _after_a_lone_close(whole)
        if rest is None or not (rest or any(isinstance(part, Call) for part in parts)):
            return parts
        answer = rest
    parts = list(parts)
    length = left = len(whole) - len(answer)
    for place, part in zip(places, texts, strict=True):
        parts[place], left = replace(part, text=part.text[left:]), max(0, left - len(part.text))
    parts.insert(places[0], Opaque({_KEY: whole[:length]}))
    return parts


def _after_a_lone_close(text: str) -> str | None:
    """Some chat templates write the opening tag themselves, so the reply has only the closing one.

    A stream cannot know that in time. Its listeners get a reset before the answer.
    """
    if _CLOSE not in text or not (tag := _LONE_CLOSE.search(text)):
        return None
    before = text[: tag.start()]
    is_quoted = _OPEN in before or before.count("```") % 2
    return None if is_quoted else text[tag.end() :].lstrip()


def put_back(parts: list[Part]) -> list[Part]:
    """The parts as the model wrote them, with its reasoning in the text again."""
    return [
        Text(str(part.extra[_KEY])) if isinstance(part, Opaque) and _KEY in part.extra else part
        for part in parts
    ]
