import json

import pytest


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


@pytest.fixture
def script():
    return Script
