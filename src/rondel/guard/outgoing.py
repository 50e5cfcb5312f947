"""Stage 8, guard out: what a reply loses before anyone sees it."""

import re
from collections.abc import Container
from functools import cached_property
from typing import Any

from rondel.core.secrets import REDACTED, Secrets
from rondel.guard import framing
from rondel.guard.citations import Citations
from rondel.guard.credentials import CREDENTIALS
from rondel.guard.identifiers import IDENTIFIERS, bare, identifiers_in
from rondel.guard.links import Links, addresses_in
from rondel.guard.lookalikes import fold, without_hidden
from rondel.guard.recital import Instructions, Recital
from rondel.guard.sieve import Redactor, Shape, Shapes, Sieve

_FRAMING = Shapes(
    Shape(f"</?(?:{'|'.join(framing.TAGS)})>", starts_word=False),
    *(Shape(re.escape(sentence)) for sentence in framing.SENTENCES),
)


class Rules:
    """What one agent must not say. Build it once: its cost grows with the instructions and the secrets."""

    def __init__(self, secrets: Secrets, instructions: str) -> None:
        self.secrets = Shapes(*(Shape(re.escape(form), starts_word=False) for form in secrets.forms))
        self.bracketed = any("[" in form for form in secrets.forms)
        # A recital is looked for after redaction, so it is compared with redacted instructions.
        redacted = Redactor(CREDENTIALS, REDACTED, bool).close(secrets.redact(instructions))
        self.instructions = Instructions(redacted)


class Guard:
    """Guards one reply. `flags` and `cited` are complete after `close`."""

    def __init__(
        self, rules: Rules, *, markers: Container[str], flagged: bool = False, allowed: str = ""
    ) -> None:
        self.flags: list[str] = []
        self.cited: list[str] = []
        self._rules, self._markers, self._flagged, self._allowed = rules, markers, flagged, allowed
        self._stream: list[Sieve | Recital] = []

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

    def _passes(self) -> list[Sieve | Recital]:
        # Only this pass closes a gap, so the later ones see whatever that joins. They leave placeholders.
        passes: list[Sieve | Recital] = [Citations(self._known)]
        if self._rules.secrets.each:
            passes.append(Redactor(self._rules.secrets, REDACTED, self._leak))
        if self._rules.bracketed:  # a secret may hold what looks like a marker
            passes.insert(0, Redactor(self._rules.secrets, REDACTED, self._leak))
        passes.append(Redactor(CREDENTIALS, REDACTED, self._leak))
        passes.append(Redactor(_FRAMING, framing.REMOVED, self._leak))
        if self._rules.instructions.weights:
            passes.append(Recital(self._rules.instructions, self._leak))
        if self._flagged:
            passes += [Redactor(IDENTIFIERS, framing.REMOVED, self._identifier), Links(self._link)]
        # Markers are counted last, as the reader gets them.
        return [*passes, Citations(self._cite, framing.REMOVED)]

    def _flag(self, flag: str) -> None:
        if flag not in self.flags:
            self.flags = sorted([*self.flags, flag])  # the order of finding depends on the cuts

    def _leak(self, _: str) -> bool:
        self._flag("leak")
        return True

    def _known(self, marker: str) -> bool:
        if marker not in self._markers:
            self._flag("ungrounded_citation")
        return marker in self._markers

    def _cite(self, marker: str) -> bool:
        if (known := self._known(marker)) and marker not in self.cited:
            self.cited.append(marker)
        return known

    def _link(self, address: str) -> bool:
        return address not in self._addresses and self._leak(address)

    def _identifier(self, identifier: str) -> bool:
        return bare(identifier) not in self._identifiers and self._leak(identifier)

    @cached_property
    def _addresses(self) -> set[str]:
        return addresses_in(self._allowed)

    @cached_property
    def _identifiers(self) -> set[str]:
        """With any long number, because a reply may lay out what the person typed as plain digits."""
        text = fold(self._allowed)
        numbers = re.findall(r"[0-9](?:[ ().-]{0,2}[0-9]){6,}", text)
        return {*map(bare, numbers), *(bare(text[start:end]) for start, end in identifiers_in(text))}


def without_markers(text: str) -> str:
    """An earlier answer, for a later turn, in which its markers would mean something else."""
    if "[" not in text:
        return text
    return _through([Citations(lambda _: False), Citations(lambda _: False, framing.REMOVED)], text)


def _through(passes: list[Sieve | Recital], text: str) -> str:
    for each in passes:
        text = each.close(text)
    return text
