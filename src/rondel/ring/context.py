"""Step 2: what the model is shown, built from the journal. Static parts first, and only ever added to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rondel.common import jsontext
from rondel.core.ending import answer_for_history
from rondel.core.messages import (
    Call,
    Exchange,
    Message,
    Preamble,
    Reply,
    Result,
    Said,
    Text,
    with_placeholders,
)
from rondel.core.state import Leg, Pass, RunState, replaced_turns
from rondel.models.draft import IMAGE_ALLOWANCE, Draft
from rondel.models.endpoint import Endpoint
from rondel.settings.agent import MEMORY_TOOLS
from rondel.tools.results import in_part
from rondel.turn.guard_out import given_answer, said_in
from rondel.turn.pack import attached, summarised
from rondel.turn.session import History, answer_of

_BYTES_PER_TOKEN = 3
_SHED_RESULT = "[This result was removed to make room.]"
_WITHHELD = "[This result was removed, because it seemed to hold orders for you.]"


class Context:
    def __init__(self, pin: Preamble, state: RunState, session: History) -> None:
        self.pin = pin
        self.session = session
        self.images = session.images
        self._state = state
        self._history = session.turns
        self._summary = session.summary
        self.rebuild()

    def rebuild(self) -> None:
        """Starts afresh, which only shedding calls for."""
        self._messages: list[Message] = []
        self._drafts: dict[int, Draft] = {}
        self._wire_ids: set[str] = set()
        self._calls = self._marked = 0
        self._turn_starts: dict[int, int] = {}
        self._passes = 0
        replaced = replaced_turns([*self._history.values(), self._state])
        for turn, earlier in self._history.items():
            if turn in self._state.turns and turn not in replaced and earlier.input is not None:
                self._turn_starts[turn] = len(self._messages)
                self._messages += self._earlier_turn(earlier)
        self._input_at = len(self._messages)
        for given in self._state.given_history:
            text = given["content"]
            self._messages.append(
                Said(text)
                if given["role"] == "user"
                else _answer(given_answer(self._state, self.pin, text), {})
            )
        self._messages.append(self._message(self._state, self._state.pack_text))
        # Some chat templates refuse two messages in a row from the user.
        if self._summary and isinstance(first := self._messages[0], Said):
            summary = summarised(self._summary.text, cites=self._state.cites)
            self._messages[0] = replace(first, text=f"{summary}\n\n{first.text}")

    def _message(self, turn: RunState, pack: str = "") -> Said:
        documents = [
            attached(file["name"] or "unnamed", file["text"], cites=self._state.cites)
            for file in turn.files
            if "text" in file
        ]
        images = tuple(self.images[file["id"]] for file in turn.files if file["id"] in self.images)
        text = "\n\n".join(part for part in (pack, *documents, turn.input) if part and part.strip())
        return Said(text or "(no text)", images)

    def messages(self) -> list[Message]:
        for number in range(self._passes, len(self._state.passes)):
            self._messages += self._own_pass(number)
        self._passes = len(self._state.passes)
        return self._messages

    def draft(self, place: int, endpoint: Endpoint) -> Draft:
        sees = place not in self._state.refuse_images
        if place not in self._drafts or (self._drafts[place].sees and not sees):
            self._drafts[place] = endpoint.draft(self.pin, sees=sees)
        draft = self._drafts[place]
        draft.extend(_for_place(message, place) for message in self.messages()[len(draft.sizes) :])
        return draft

    def _earlier_turn(self, earlier: RunState) -> Iterator[Message]:
        yield self._message(earlier)
        # Some providers refuse a history with calls in it from an agent that has no tools.
        for one in earlier.passes if self.pin.tools else ():
            if one.legs:
                yield self._exchange(_without_markers(one.reply.bare(), earlier), one.legs, own=False)
        answer = answer_of(earlier) or answer_for_history(earlier)
        final = earlier.passes[-1].reply.parts if earlier.answer and earlier.passes else ()
        phased = any(part.extra.get("phase") == "final_answer" for part in final)
        yield _answer(answer, {"phase": "final_answer"} if phased else {})

    def _own_pass(self, number: int) -> Iterator[Message]:
        one = self._state.passes[number]
        reply = one.reply.bare() if number < self._state.bare_passes else one.reply
        yield self._exchange(reply, one.legs, shed=number < self._state.shed_passes)
        if one.problem is not None:
            yield Said(f"{one.problem} Answer again.")

    def _exchange(self, reply: Reply, legs: list[Leg], *, shed: bool = False, own: bool = True) -> Exchange:
        parts = tuple(self._unique(part) if isinstance(part, Call) else part for part in reply.parts)
        results = []
        for leg in legs:
            self._calls += 1
            text, failed = in_part(leg.text, leg.shown), leg.outcome != "ok"
            text = min(text, _SHED_RESULT, key=len) if shed else text
            # A later turn is not flagged, so it must not be shown what flagged this one.
            text = _WITHHELD if leg.flagged and not own else text
            # What memory said belongs to its turn, as a pack does. It may have been forgotten since.
            if not own and self._state.cites and leg.call.name in MEMORY_TOOLS and not failed:
                text = _SHED_RESULT
            if failed:
                text = f"Error: {text}"
            elif own and self._state.cites:
                self._marked += 1
                text = f"[T{self._marked}] {text}"
            if leg.edited is not None:
                text = f"[A person changed the arguments to {jsontext.dumps(leg.edited)}.]\n{text}"
            # Only a run's own images are loaded, so those of earlier turns are not paid for again.
            images = () if shed else tuple(self.images[id] for id in leg.images if id in self.images)
            text = with_placeholders(text, len(leg.images) - len(images))
            # Nine letters and digits, as Mistral demands.
            results.append(Result(f"c{self._calls:08d}", text, failed, images))
        return Exchange(replace(reply, parts=parts), tuple(results))

    def _unique(self, call: Call) -> Call:
        if call.id in self._wire_ids:
            return replace(call, id="")
        self._wire_ids.add(call.id)
        return call

    def shedding(self, place: int, endpoint: Endpoint, *, overflowed: bool) -> dict[str, Any] | None:
        """What to leave out, if the request nears the window: the oldest turns, then the oldest results.

        It goes down to half, so that the new prefix serves many passes before it must change again.
        """
        draft, state = self.draft(place, endpoint), self._state
        tokens = draft.size // _BYTES_PER_TOKEN
        if (anchor := state.anchor) and anchor.model == endpoint.name:
            tokens = anchor.tokens + (draft.size - anchor.size) // _BYTES_PER_TOKEN
        room = max(endpoint.window - endpoint.max_output, endpoint.window // 4) if endpoint.window else None
        if not overflowed and (room is None or tokens <= 0.9 * room):
            return None
        excess = draft.size * (1 - min(1, (room or tokens) / max(1, tokens)) / 2)

        first_turn, passes = state.turns.start, state.shed_passes
        ends = [*self._turn_starts.values(), self._input_at][1:]
        for (turn, start), end in zip(self._turn_starts.items(), ends, strict=True):
            if excess > 0:
                first_turn, excess = turn + 1, excess - sum(draft.sizes[start:end])
        # The newest results are what the model is about to read.
        while excess > 0 and passes < len(state.passes) - 1:
            passes, excess = passes + 1, excess - _results_size(state.passes[passes])
        if (first_turn, passes) == (state.turns.start, state.shed_passes):
            return None
        return {"why": "window", "first_turn": first_turn, "passes": passes, "flags": ["context_dropped"]}

    def without_reasoning(self) -> dict[str, Any] | None:
        """For a provider that no longer accepts the reasoning that it gave."""
        state = self._state
        if not any(one.reply.has_reasoning for one in state.passes[state.bare_passes :]):
            return None
        return {"why": "reasoning", "first_turn": state.turns.start, "passes": state.shed_passes}


def _answer(text: str, extra: dict[str, Any]) -> Exchange:
    return Exchange(Reply("", (Text(text, extra),)))


def _without_markers(reply: Reply, turn: RunState) -> Reply:
    parts = (
        replace(one, text=said_in(turn, one.text)) if isinstance(one, Text) else one for one in reply.parts
    )
    return replace(reply, parts=tuple(parts))


def _for_place(message: Message, place: int) -> Message:
    if isinstance(message, Exchange) and message.reply.place != place:
        return replace(message, reply=message.reply.bare())
    return message


def _results_size(one: Pass) -> int:
    texts = sum(max(0, (leg.shown or len(leg.text)) - len(_SHED_RESULT)) for leg in one.legs)
    return texts + IMAGE_ALLOWANCE * sum(len(leg.images) for leg in one.legs)
