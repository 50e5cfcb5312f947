"""Stand-ins for the small model: a provider that also plays the agent's model, and a scripted `ask`."""

import json
import re

from helpers.provider import Says

_PURPOSES = {
    "Rewrite the": "rewrite",
    "Split the": "extract",
    "Compare two": "judge",
    "You keep the notes": "compaction",
    "You keep the": "summary",
}


def purpose(request):
    system = request.messages[0]["content"] if request.messages[0]["role"] == "system" else ""
    return next((name for start, name in _PURPOSES.items() if system.startswith(start)), "ring")


def is_summary(request):
    """A compaction's or a thread's, in any wire format."""
    return b"You keep the " in request.raw


def last(request):
    return request.messages[-1]["content"]


def extracted(request):
    """Each sentence that starts with "I" is a fact, and "in X" after "live" or "moved" is the city."""
    facts = []
    for text in re.findall(r"\bI [^.?]+(?=\.|$)", last(request)):
        city = re.search(r"(?:live|moved) \w+ (\w+)", text)
        facts.append((text, text, "city", city[1]) if city else (text, text))
    return json.dumps(found(*facts))


def found(*facts):
    """An extraction. Each fact is a sentence, a text, and perhaps a kind and a value."""
    keys, usual = ("sentence", "text", "kind", "value"), {"kind": "fact", "value": ""}
    return {"facts": [usual | dict(zip(keys, fact, strict=False)) for fact in facts]}


SAME, OUTDATED, UNSUPPORTED = {"same_meaning": True}, {"known_is": "no longer true"}, {"new_is_said": False}


def verdicts(*given):
    """A judgement. Each verdict is a new fact, a known one, and what the two are."""
    return {"verdicts": [{"new": new, "known": known, **verdict} for new, known, verdict in given]}


class Small:
    """Set `ring`, `rewrite`, `extract`, `judge` or `summary` to a reply, or to a function of the request."""

    def __init__(self, provider, **replies):
        self.provider = provider
        self.ring, self.extract, self.judge = "Noted.", extracted, '{"verdicts": []}'
        self.rewrite = lambda request: last(request).rpartition(": ")[2]
        self.summary = lambda request: Says(" ".join(last(request).split()[3:60]))
        self.compaction = "Notes on what came before."
        vars(self).update(replies)
        provider.answer = self._answer

    def _answer(self, request):
        reply = getattr(self, purpose(request))
        return reply(request) if callable(reply) else reply

    def asked(self, wanted="ring"):
        return [request for request in self.provider.requests if purpose(request) == wanted]

    @property
    def prompt(self):
        """The newest message of the ring's newest request: the pack and the input."""
        return last(self.asked()[-1])


class Script:
    """An `ask` that gives these replies in order, and fails the test if it is asked for more."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.questions = []

    async def __call__(self, question):
        self.questions.append(question)
        assert self.replies, f"Nothing is scripted for {question.text!r}"
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, str) else json.dumps(reply)
