"""Step 2: what the model is shown, built from the journal. Static parts first, and only ever added to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rondel.core import jsontext
from rondel.core.files import File
from rondel.core.messages import Call, Exchange, Message, Pin, Reply, Result, Said, Text, with_placeholders
from rondel.core.state import Leg, Pass, RunState
from rondel.models.draft import IMAGE_ALLOWANCE, Draft
from rondel.models.endpoint import Endpoint
from rondel.tools.results import in_part

_BYTES_PER_TOKEN = 3
_SHED_RESULT = "[This result was removed to make room.]"


class Context:
    def __init__(
        self, pin: Pin, state: RunState, history: dict[int, RunState], images: dict[str, File]
    ) -> None:
        self.pin = pin
        self.images = images
        self._state = state
        self._history = history
        self.rebuild()

    def rebuild(self) -> None:
        """Starts afresh, which only shedding calls for."""
        self._messages: list[Message] = []
        self._drafts: dict[int, Draft] = {}
        self._wire_ids: set[str] = set()
        self._calls = 0
        self._turn_starts: dict[int, int] = {}
        self._passes = 0
        for turn, earlier in self._history.items():
            if turn in self._state.turns and earlier.input is not None:
                self._turn_starts[turn] = len(self._messages)
                self._messages += self._earlier_turn(earlier)
        self._input_at = len(self._messages)
        self._messages.append(Said(self._state.input or ""))

    def draft(self, place: int, endpoint: Endpoint) -> Draft:
        for number in range(self._passes, len(self._state.passes)):
            self._messages += self._own_pass(number)
        self._passes = len(self._state.passes)
        sees = place not in self._state.refuse_images
        if place not in self._drafts or (self._drafts[place].sees and not sees):
            self._drafts[place] = endpoint.draft(self.pin, sees=sees)
        draft = self._drafts[place]
        draft.extend(_for_place(message, place) for message in self._messages[len(draft.sizes) :])
        return draft

    def _earlier_turn(self, earlier: RunState) -> Iterator[Message]:
        yield Said(earlier.input or "")
        # Some providers refuse a history with calls in it from an agent that has no tools.
        for one in earlier.passes if self.pin.tools else ():
            if one.legs:
                yield self._exchange(one.reply.bare(), one.legs)
        answer = earlier.answer or f"[This turn ended without an answer: {earlier.status}.]"
        final = earlier.passes[-1].reply.parts if earlier.answer and earlier.passes else ()
        phased = any(part.extra.get("phase") == "final_answer" for part in final)
        yield Exchange(Reply("", (Text(answer, {"phase": "final_answer"} if phased else {}),)))

    def _own_pass(self, number: int) -> Iterator[Message]:
        one = self._state.passes[number]
        reply = one.reply.bare() if number < self._state.bare_passes else one.reply
        yield self._exchange(reply, one.legs, shed=number < self._state.shed_passes)
        if one.problem is not None:
            yield Said(f"{one.problem} Answer again.")

    def _exchange(self, reply: Reply, legs: list[Leg], *, shed: bool = False) -> Exchange:
        parts = tuple(self._unique(part) if isinstance(part, Call) else part for part in reply.parts)
        results = []
        for leg in legs:
            self._calls += 1
            text, failed = in_part(leg.text, leg.shown), leg.outcome != "ok"
            text = min(text, _SHED_RESULT, key=len) if shed else text
            text = f"Error: {text}" if failed else text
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
        return {"why": "window", "first_turn": first_turn, "passes": passes}

    def without_reasoning(self) -> dict[str, Any] | None:
        """For a provider that no longer accepts the reasoning that it gave."""
        state = self._state
        if not any(one.reply.has_reasoning for one in state.passes[state.bare_passes :]):
            return None
        return {"why": "reasoning", "first_turn": state.turns.start, "passes": state.shed_passes}


def _for_place(message: Message, place: int) -> Message:
    if isinstance(message, Exchange) and message.reply.place != place:
        return replace(message, reply=message.reply.bare())
    return message


def _results_size(one: Pass) -> int:
    texts = sum(max(0, (leg.shown or len(leg.text)) - len(_SHED_RESULT)) for leg in one.legs)
    return texts + IMAGE_ALLOWANCE * sum(len(leg.images) for leg in one.legs)
