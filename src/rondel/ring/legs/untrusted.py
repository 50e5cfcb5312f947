"""What a marked run has read, and from whom. Text is untrusted by where it came from, whatever it says."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from rondel.common import jsontext
from rondel.core.attachments import SAVED_SOURCE
from rondel.core.entries import Json
from rondel.core.state import RunState
from rondel.guard.given import RunInputs
from rondel.guard.incoming import unescaped
from rondel.ring.context import Context
from rondel.ring.starting.workspace import NOTES_SOURCE
from rondel.tools.results import in_part
from rondel.turn.session import answer_of

_MOST_VALUES = 200
_MOST_SHOWN = 20
_VALUE_CHARS = 300
_LEAST_CHARS = 3
# Inside a longer text, these are what say where something goes: an address, a link or an account number.
_DESTINATION = re.compile(
    r"""https?://[^\s<>"']+|[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|www\.[^\s<>"']+|\b[A-Za-z]{0,4}\d[\dA-Za-z-]{5,}"""
)
_UNNAMED = {
    "reminder": "a reminder that was set after such text",
    "file": "an attached file",
    SAVED_SOURCE: "a file that was saved after such text",
    "history": "earlier answers that came with the message",
}
_WORD = re.compile(r"""[^\s<>"',;()]+""")
_SPACING = re.compile(r"[\s-]")


def in_words(sources: Iterable[str]) -> str:
    named = (source.partition(":") for source in sources)
    return ", ".join(f"the {kind} {name}" if name else _UNNAMED[kind] for kind, _, name in named)


def says_only_choices(output: Any, schema: Json) -> bool:
    """Whether all the text in a typed output is its schema's own: property names, enums and constants."""
    known = set(_schema_words(schema))
    return all(word in known for word in jsontext.texts_in(output))


def _schema_words(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from jsontext.texts_in(
            [schema.get("enum"), schema.get("const"), list(schema.get("properties", ()))]
        )
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _schema_words(part)


class Provenance:
    """For one question about one call. Each part is gathered only if it is needed."""

    def __init__(self, state: RunState, context: Context) -> None:
        self._state, self._context = state, context
        self._turns = [*context.history.turns.values(), state]

    def was_given(self, url: str) -> bool:
        """An address that the run was given whole can hold nothing that its model has put there."""
        if self._given.has_exactly(url):
            return True
        # A result that repeats what the model wrote, however escaped, does not make that a given address.
        legs = (
            leg for turn in self._turns for leg in turn.legs.values() if leg.effect or leg.outcome == "ok"
        )
        return any(
            _inputs(leg.text).has_exactly(url) and not _inputs(leg.call.arguments).has_link(url)
            for leg in legs
            if not leg.rereads  # It may repeat what the model wrote in an earlier call.
        )

    def from_sources(self, arguments: Json) -> list[Json]:
        """The values in a call that came from untrusted text, and that the person did not write."""
        leaves = ((name, leaf) for name, value in arguments.items() for leaf in jsontext.leaves(value))
        found: list[Json] = []
        for name, leaf in islice(leaves, _MOST_VALUES):
            whole = leaf if isinstance(leaf, str) else jsontext.dumps(leaf).removesuffix(".0")
            parts = [whole] if self._source_of(whole) else _destinations(whole)
            for part in parts:
                if source := self._source_of(part):
                    found.append({"argument": name, "value": part[:_VALUE_CHARS], "source": source})
        return found[:_MOST_SHOWN]

    def to_hand_down(self, task: str) -> Json:
        """A sub-agent sees only its task, so its parent says which parts of that came from where."""
        words = defaultdict(list)
        for word in islice(dict.fromkeys([*_destinations(task), *_WORD.findall(task)]), _MOST_VALUES):
            if source := self._source_of(word.rstrip(".:!?")):
                words[source].append(word)
        return {
            "links": [link for link in _destinations(task) if self.was_given(link)],
            "words": {source: " ".join(found) for source, found in words.items()},
        }

    def _source_of(self, value: str) -> str | None:
        if len(value := value.strip().casefold()) < _LEAST_CHARS or _holds(self._persons_words, value):
            return None
        return next((source for source, text in self._strangers_texts if _holds(text, value)), None)

    @cached_property
    def _given(self) -> RunInputs:
        def texts() -> Iterator[str]:
            history = self._context.history
            yield self._context.preamble.instructions
            yield self._state.shown.notes
            yield from (answer_of(turn) for turn in history.turns.values() if not turn.untrusted)
            for turn in self._turns:
                # A marked parent's model wrote the task, and may have made up an address in it.
                is_handed_down = turn.parent and turn.input_sources
                yield from turn.handed_down.get("links", ()) if is_handed_down else [turn.said]
                yield from (one["content"] for one in turn.given_history if one["role"] == "user")
                yield from (file.get("text", "") for file in turn.files)
                yield from (item["text"] for item in turn.packed.sources.values()) if turn.packed else ()

        return RunInputs(texts)

    @cached_property
    def _persons_words(self) -> str:
        own = [turn for turn in self._turns if not (turn.parent or _payload_sources(turn))]
        earlier = (one["content"] for turn in own for one in turn.given_history if one["role"] == "user")
        said = [self._context.preamble.instructions, *(turn.input or "" for turn in own), *earlier]
        said += (text for turn in self._turns for text in turn.follow_ups)
        return "\n".join(said).casefold()

    @cached_property
    def _strangers_texts(self) -> list[tuple[str, str]]:
        found: list[tuple[str, str]] = []
        for turn in self._turns:
            found += turn.handed_down.get("words", {}).items()
            found += ((source, turn.input or "") for source in _payload_sources(turn))
            found += (("file", file.get("text", "")) for file in turn.files if file.get("untrusted"))
            found += [(NOTES_SOURCE, turn.shown.notes)] * (NOTES_SOURCE in turn.untrusted)
            if "history" in turn.untrusted:
                found += (("history", one["content"]) for one in turn.given_history if one["role"] != "user")
            if turn.packed:
                items = turn.packed.sources.values()
                found += ((item["untrusted"], item["text"]) for item in items if "untrusted" in item)
            found += (
                (leg.sources[-1], in_part(leg.text, leg.shown)) for leg in turn.legs.values() if leg.sources
            )
        return [(source, unescaped(text).casefold()) for source, text in found]


def _inputs(text: str) -> RunInputs:
    return RunInputs(lambda: [text])


def _payload_sources(turn: RunState) -> Sequence[str]:
    """Those of a message that is itself a stranger's text."""
    if turn.fork and not turn.parent:  # A fork has its original's message, and no trigger.
        return [one for one in turn.input_sources if one.startswith("webhook:")]
    return [one for one in turn.input_sources if one == turn.trigger]


def _destinations(text: str) -> list[str]:
    found = (match[0].rstrip(".,;:!?)") for match in _DESTINATION.finditer(text))
    return list(dict.fromkeys(islice(found, _MOST_VALUES)))


def _holds(text: str, value: str) -> bool:
    """A value counts as a whole word. A long number counts however it is spaced."""
    if value in text and re.search(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", text):
        return True
    is_long_number = len(value) <= _VALUE_CHARS and sum(map(str.isdigit, value)) >= 8
    return is_long_number and _SPACING.sub("", value) in _SPACING.sub("", text)
