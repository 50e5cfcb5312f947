"""A run's text for a client that cannot take any back."""

from rondel.core.run import Event
from rondel.server.fronts.notices import PAUSED

WITHDRAWN = "\n\n[The text above was withdrawn.]\n\n"


class AppendOnlyText:
    """What the model says before it calls tools stays, as a paragraph of its own.

    After any other reset, a reply that starts with the same words simply goes on. One that differs follows a
    note, so that half an answer never passes for part of the real one.
    """

    def __init__(self) -> None:
        self._sent: list[str] = []  # Of the current reply.
        self._again: str | None = None  # Since a reset, while it only repeats what was sent.
        self._gap = ""

    def tell(self, event: Event) -> str:
        if event.type == "text.delta":
            return self._say(event.text)
        if event.type == "text.reset" and self._sent:
            self._sent, self._again = ["".join(self._sent)], ""
        elif event.type.startswith(("leg.", "approval.")) and self._sent and self._again is None:
            self._sent, self._gap = [], "\n\n"
        elif event.type == "run.paused":
            return self._say_paused()
        return ""

    def finish(self, answer: str) -> str:
        """What is still to be sent, so that the text ends with this answer."""
        sent = "".join(self._sent)
        if sent.strip() == answer.strip():
            return ""
        return self._gap + (answer.removeprefix(sent) if answer.startswith(sent) else WITHDRAWN + answer)

    def _say_paused(self) -> str:
        """Whatever follows is a new paragraph, and so must be whole."""
        before = WITHDRAWN if self._again is not None else "\n\n" if self._sent else self._gap
        self._sent, self._again, self._gap = [], None, "\n\n"
        return before + PAUSED

    def _say(self, text: str) -> str:
        if self._again is None:
            self._sent.append(text)
            gap, self._gap = self._gap, ""
            return gap + text
        sent, again = self._sent[0], self._again + text
        if sent.startswith(again):
            self._again = again
            return ""
        self._sent, self._again = [again], None
        return again.removeprefix(sent) if again.startswith(sent) else WITHDRAWN + again
