"""Stage 8, guard out: what prose loses before anyone sees it, and why typed output is sent back."""

import re
from collections.abc import Callable, Container, Iterator
from typing import Any

from rondel.common.secrets import REDACTED, Secrets
from rondel.guard import framing
from rondel.guard.citations import Citations
from rondel.guard.given import RunInputs
from rondel.guard.incoming import smuggles
from rondel.guard.links import Links
from rondel.guard.lookalikes import without_hidden
from rondel.guard.recital import Instructions, Recital
from rondel.guard.scanner import Redactor, Scanner, Shape, Shapes
from rondel.guard.stand_ins import CredentialRedactor

_FRAMING = Shapes(
    Shape(f"</?(?:{'|'.join(framing.TAGS)})>", starts_word=False),
    *(Shape(re.escape(sentence)) for sentence in framing.SENTENCES),
)
_NOTHING = RunInputs()

# What the model is told that its typed output holds. None of them repeats what was found.
_SECRET = "a secret or a credential"
_NOTES = "the tags or headings of your notes"
_DUMP = "a long passage of your instructions"
_LINK = "a link that you were not given"
_INVISIBLE = "invisible characters"


class OutputRules:
    """What one agent must not say. Build it once: its cost grows with the instructions and the secrets."""

    def __init__(self, secrets: Secrets, instructions: str) -> None:
        self.secrets = Shapes(*(Shape(re.escape(form), starts_word=False) for form in secrets.forms))
        self.bracketed = any("[" in form for form in secrets.forms)
        # A recital is looked for after redaction, so it is compared with redacted instructions.
        redacted = CredentialRedactor(_NOTHING, bool).close(secrets.redact(instructions))
        self.instructions = Instructions(redacted)


class Guard:
    """Guards one reply. `flags` and `cited` are complete after `close`.

    `markers` are those that the run issued, or None where it has no citations, so that brackets mean nothing.
    """

    def __init__(
        self,
        rules: OutputRules,
        *,
        markers: Container[str] | None = None,
        flagged: bool = False,
        given: RunInputs = _NOTHING,
    ) -> None:
        self.flags: list[str] = []
        self.cited: list[str] = []
        self._rules, self._markers, self._flagged, self._given = rules, markers, flagged, given
        self._stream: list[Scanner | Recital] = []
        self._found: set[str] = set()

    def read_inputs(self) -> None:
        """Blocks for as long as the run's inputs take to prepare, so that no later call does."""
        self._given.prepare(links=self._flagged, markers=self._markers is not None)

    def feed(self, chunk: str) -> str:
        """The text that is now safe to show."""
        if not self._stream:
            self._stream = self._passes()
        if self._flagged:
            chunk = without_hidden(chunk)
        for each in self._stream:
            if not chunk:
                break
            chunk = each.feed(chunk)
        return chunk

    def close(self) -> str:
        """What was still held back. A later `feed` starts a new text."""
        passes, self._stream = self._stream, []
        return _through(passes, "")

    def text(self, text: str) -> str:
        return _through(self._passes(), without_hidden(text) if self._flagged else text)

    def json(self, value: Any) -> Any:
        """A redacted copy, for display only."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if not isinstance(value, dict):
            return value
        guarded: dict[Any, Any] = {}
        for key, item in value.items():
            name = self.json(key)
            if name != key and (name in guarded or name in value):  # two keys must not become one
                name = f"{name} {len(guarded) + 1}"
            guarded[name] = self.json(item)
        return guarded

    def objections(self, value: Any) -> Iterator[tuple[list[str | int], str]]:
        """Where typed output holds what prose would lose, and what that is. The value is not changed."""
        texts, dumped = [], False
        for path, text in _texts_in(value, []):
            self._found.clear()
            self.text(text)
            if self._flagged and smuggles(text):
                self._leak(_INVISIBLE)(text)
            found, dumped = sorted(self._found), dumped or _DUMP in self._found
            yield from ((self.json(path), f"Leave out {what}") for what in found)
            texts.append(text)
        # A dump may be spread over many fields.
        if self._rules.instructions.weights and not dumped:
            self._found.clear()
            Recital(self._rules.instructions, self._leak(_DUMP)).close("\n".join(texts))
            yield from (([], f"Leave out {what}") for what in self._found)

    def _passes(self) -> list[Scanner | Recital]:
        rules, secret = self._rules, self._leak(_SECRET)
        passes: list[Scanner | Recital] = []
        if self._markers is not None:
            if rules.bracketed:  # a secret may hold what looks like a marker
                passes.append(Redactor(rules.secrets, REDACTED, secret))
            # Removing a marker joins the text around it, so it comes before the passes that redact.
            passes.append(Citations(self._known))
        if rules.secrets.each:
            passes.append(Redactor(rules.secrets, REDACTED, secret))
        passes.append(CredentialRedactor(self._given, secret))
        passes.append(Redactor(_FRAMING, framing.REMOVED, self._leak(_NOTES)))
        if rules.instructions.weights:
            passes.append(Recital(rules.instructions, self._leak(_DUMP)))
        if self._flagged:
            passes.append(Links(self._leak(_LINK), self._given))
        if self._markers is not None:  # Markers are counted last, as the reader gets them.
            passes.append(Citations(self._cite, framing.REMOVED, self._cite_loosely))
        return passes

    def _flag(self, flag: str, what: str) -> None:
        self._found.add(what)
        if flag not in self.flags:
            self.flags = sorted([*self.flags, flag])  # the order of finding varies with the chunks

    def _leak(self, what: str) -> Callable[[str], bool]:
        def found(_: str) -> bool:
            self._flag("leak", what)
            return True

        return found

    def _issued(self, marker: str) -> bool:
        return self._markers is not None and marker in self._markers

    def _known(self, marker: str) -> bool:
        if self._issued(marker) or marker in self._given.markers:
            return True
        self._flag("ungrounded_citation", f"the marker [{marker}], which names no source that you were shown")
        return False

    def _cite(self, marker: str) -> bool:
        if self._issued(marker) and marker not in self.cited:
            self.cited.append(marker)
        return self._known(marker)

    def _cite_loosely(self, marker: str) -> None:
        if self._issued(marker) and marker not in self._given.loose_markers:
            self._cite(marker)


def without_markers(text: str, goes: Callable[[str], bool]) -> str:
    """An answer, for a reader to whom the markers that `goes` accepts would mean something else."""

    def stays(marker: str) -> bool:
        return not goes(marker)

    return _through([Citations(stays), Citations(stays, framing.REMOVED)], text)


def _texts_in(value: Any, path: list[str | int]) -> Iterator[tuple[list[str | int], str]]:
    """Keys and numbers too, since either may be a secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield path, key
            yield from _texts_in(item, [*path, key])
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _texts_in(item, [*path, place])
    elif value is not None:
        yield path, str(value)


def _through(passes: list[Scanner | Recital], text: str) -> str:
    for each in passes:
        text = each.close(text)
    return text
