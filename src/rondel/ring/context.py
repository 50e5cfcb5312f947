"""Step 2: what the model is shown, built from the journal. Static parts first, and only ever added to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from rondel.common import heavy, jsontext
from rondel.common.secrets import Secrets
from rondel.core.budget import Cap
from rondel.core.entries import ContextShed
from rondel.core.history import History
from rondel.core.legs import Leg, Pass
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
from rondel.core.shown import GivenAnswer, Input, Steering
from rondel.core.state import RunState, replaced_turns, taken_back
from rondel.core.withheld import as_shown
from rondel.guard.outgoing import Guard
from rondel.models.draft import IMAGE_ALLOWANCE, Draft
from rondel.models.endpoint import Endpoint
from rondel.settings.agent import MEMORY_TOOLS
from rondel.tools.results import in_part
from rondel.turn.guard_out import given_answers, guard_for, saying_again
from rondel.turn.pack import about_file, attached, noted, summarised
from rondel.turn.session import answer_of, without_answer

_BYTES_PER_TOKEN = 3
_CHARS_DRAFTED_ON_THE_LOOP = 10_000
_CHARS_SEARCHED_ON_THE_LOOP = 200_000
_SHED_RESULT = "[This result was removed to make room.]"
_WITHHELD = "[This result was removed, because it seemed to hold orders for you.]"


class Context:
    def __init__(self, state: RunState, history: History) -> None:
        self.history = history
        self._state = state
        self._version = self._items = self._preamble_version = -1

    @property
    def preamble(self) -> Preamble:
        shown = self._state.shown
        if self._preamble_version != shown.version:
            static = self.history.preambles[shown.preamble or ""]
            self._preamble = static.followed_by(shown.personal, shown.personal_tools)
            self._preamble = self._state.terms.applied_to(self._preamble)
            self._preamble_version = shown.version
        return self._preamble

    async def guard(self, secrets: Secrets) -> Guard:
        guard = guard_for(self._state, self.preamble.static_instructions, secrets, self.history)
        if self._chars_sent_along() > _CHARS_SEARCHED_ON_THE_LOOP:
            await heavy.run(self._state.identity.person, guard.read_inputs)
        return guard

    def tools_off(self, last: Cap | None) -> bool:
        # With the tools off, more servers can hold a second try to the schema.
        passes = self._state.passes
        correcting = self.preamble.schema is not None and passes and passes[-1].problem
        return bool(self.preamble.tools and (last or correcting))

    def messages(self) -> list[Message]:
        shown, summary = self._state.shown, self.history.summary
        if is_new := self._version != shown.version:
            self._start_afresh()
        for item in shown.items[self._items :]:
            message = self._own(item)
            # Some providers refuse calls in a request that has no tools, as after a hand-off.
            if isinstance(message, Exchange) and self._passes <= shown.handed_at and not self.preamble.tools:
                self._messages += _in_words(message)
            elif isinstance(item, Steering) and isinstance(self._messages[-1], Said):
                self._join_last(message)
            else:
                self._messages.append(message)
        self._items = len(shown.items)
        # Some chat templates refuse two messages in a row from the user.
        if is_new and summary and not shown.summary_withheld and isinstance(first := self._messages[0], Said):
            text = summarised(summary.text, cites=self._state.cites)
            self._messages[0] = replace(first, text=f"{text}\n\n{first.text}")
        if is_new and shown.notes and isinstance(first := self._messages[0], Said):
            self._messages[0] = replace(
                first, text=f"{noted(shown.notes, cites=self._state.cites)}\n\n{first.text}"
            )
        return self._messages

    def is_long_to_draft(self, place: int) -> bool:
        """Whether the next draft starts afresh, with documents or messages that take long to prepare."""
        if self._version == self._state.shown.version and place in self._drafts:
            return False
        return self._chars_sent_along() > _CHARS_DRAFTED_ON_THE_LOOP

    def _chars_sent_along(self) -> int:
        """Of the documents in view, and of the history that came with the message."""
        turns = [*self.history.turns.values(), self._state]
        chars = sum(len(file.get("text", "")) for turn in turns for file in turn.files)
        return chars + sum(len(one["content"]) for one in self._state.given_history)

    def draft(self, place: int, endpoint: Endpoint) -> Draft:
        messages, sees = self.messages(), place not in self._state.refuse_images
        if place not in self._drafts or (self._drafts[place].sees and not sees):
            self._drafts[place] = endpoint.draft(self.preamble, sees=sees)
        draft = self._drafts[place]
        draft.extend(_for_place(message, place) for message in messages[len(draft.sizes) :])
        return draft

    def _start_afresh(self) -> None:
        shown, turns = self._state.shown, self.history.turns
        self._version = shown.version
        self._messages: list[Message] = []
        self._drafts: dict[int, Draft] = {}
        self._wire_ids: set[str] = set()
        self._calls = self._marked = self._items = self._passes = 0
        self._turn_starts: dict[int, int] = {}
        self._as_given = given_answers(self._state, self.preamble)
        replaced = replaced_turns([*turns.values(), self._state])
        undone = taken_back([*turns.values(), self._state])
        for turn, earlier in as_shown(turns, shown.withheld).items():
            if turn in shown.turns and turn not in replaced and earlier.input is not None:
                self._turn_starts[turn] = len(self._messages)
                kept = (
                    Said(one["content"]) if one["role"] == "user" else _answer(one["content"], {})
                    for one in earlier.kept_history
                )
                own = () if earlier.identity.id in undone else self._earlier_turn(earlier)
                self._messages += _alternating([*kept, *own])
        self._input_at = len(self._messages)

    def _join_last(self, message: Message) -> None:
        self._messages[-1:], self._drafts = _alternating([self._messages[-1], message]), {}

    def _own(self, item: Input | Said | GivenAnswer | Pass) -> Message:
        match item:
            case Pass():
                shown, number = self._state.shown, self._passes
                self._passes += 1
                reply = item.reply.bare() if number < shown.bare_passes else item.reply
                outdated = number < (shown.memories_from or 0)
                return self._exchange(reply, item.legs, shed=number < shown.shed_passes, outdated=outdated)
            case Input():
                return self._input(
                    item if self._state.shown.memories_from is None else replace(item, pack="")
                )
            case GivenAnswer():
                return _answer(self._as_given(item.text), {})
            case Said():
                return item

    def _input(self, given: Input) -> Said:
        documents = [about_file(file, cites=self._state.cites) for file in given.files]
        known = self.history.images
        images = tuple(known[file["id"]] for file in given.files if file["id"] in known)
        text = "\n\n".join(part for part in (given.pack, *documents, given.text) if part and part.strip())
        return Said(text or "(no text)", images)

    def _earlier_turn(self, earlier: RunState) -> Iterator[Message]:
        yield self._input(Input(earlier.prompt, earlier.first_files))
        again = saying_again(earlier)
        steering = list(earlier.steering)
        # Some providers refuse a history with calls in it from an agent that has no tools.
        for number, one in enumerate(earlier.passes if self.preamble.tools else ()):
            while steering and steering[0].after <= number:
                yield self._input(steering.pop(0))
            if one.legs:
                yield self._exchange(_reworded(one.reply.bare(), again), one.legs, own=False)
        yield from map(self._input, steering)
        answer = answer_of(earlier) or without_answer(earlier)
        final = earlier.passes[-1].reply.parts if earlier.answer and earlier.passes else ()
        phased = any(part.extra.get("phase") == "final_answer" for part in final)
        yield _answer(answer, {"phase": "final_answer"} if phased else {})

    def _exchange(
        self, reply: Reply, legs: list[Leg], *, shed: bool = False, own: bool = True, outdated: bool = False
    ) -> Exchange:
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
            if outdated and leg.call.name == "recall" and not failed:
                text = _SHED_RESULT
            if failed:
                text = f"Error: {text}"
            elif own and self._state.cites:
                self._marked += 1
                text = f"[T{self._marked}] {text}"
            if leg.edited is not None:
                text = f"[A person changed the arguments to {jsontext.dumps(leg.edited)}.]\n{text}"
            # Only a run's own images are loaded, so those of earlier turns are not paid for again.
            images = (
                ()
                if shed
                else tuple(self.history.images[id] for id in leg.images if id in self.history.images)
            )
            text = with_placeholders(text, len(leg.images) - len(images))
            # Nine letters and digits, as Mistral demands.
            results.append(Result(f"c{self._calls:08d}", text, failed, images))
        return Exchange(replace(reply, parts=parts), tuple(results))

    def _unique(self, call: Call) -> Call:
        if call.id in self._wire_ids:
            return replace(call, id="")
        self._wire_ids.add(call.id)
        return call

    def shedding(self, place: int, endpoint: Endpoint, *, overflowed: bool) -> ContextShed | None:
        """What to leave out, if the request nears the window: the oldest turns, then the oldest results.

        It goes down to half, so that the new prefix serves many passes before it must change again.
        """
        draft, state = self.draft(place, endpoint), self._state
        tokens = draft.size // _BYTES_PER_TOKEN
        if (anchor := state.anchor) and anchor.model == endpoint.name:
            tokens = anchor.tokens + (draft.size - anchor.size) // _BYTES_PER_TOKEN
        room = max(endpoint.window - endpoint.least_output, endpoint.window // 4) if endpoint.window else None
        if not overflowed and (room is None or tokens <= 0.9 * room):
            return None
        return self._down_to(draft, draft.size * min(1, (room or tokens) / max(1, tokens)) / 2)

    def smaller(self, place: int, endpoint: Endpoint) -> ContextShed | None:
        """For a refusal that may be about size: the model has never answered so large a request."""
        draft = self.draft(place, endpoint)
        anchors = [turn.anchor for turn in (*self.history.turns.values(), self._state)]
        answered = [one.size for one in anchors if one and one.model == endpoint.name]
        largest = max([endpoint.sizes.largest_request, *answered])
        if self._state.tried_smaller or draft.size <= largest:
            return None
        return self._down_to(draft, min(draft.size / 2, largest or draft.size))

    def _down_to(self, draft: Draft, size: float) -> ContextShed | None:
        state, excess = self._state, draft.size - size
        first_turn, passes = state.shown.turns.start, state.shown.shed_passes
        ends = [*self._turn_starts.values(), self._input_at][1:]
        for (turn, start), end in zip(self._turn_starts.items(), ends, strict=True):
            if excess > 0:
                first_turn, excess = turn + 1, excess - sum(draft.sizes[start:end])
        # The newest results are what the model is about to read.
        while excess > 0 and passes < len(state.passes) - 1:
            passes, excess = passes + 1, excess - _results_size(state.passes[passes])
        if (first_turn, passes) == (state.shown.turns.start, state.shown.shed_passes):
            return None
        return ContextShed(why="window", first_turn=first_turn, passes=passes, flags=["context_dropped"])

    def without_reasoning(self) -> ContextShed | None:
        """For a provider that no longer accepts the reasoning that it gave."""
        state = self._state
        if not any(one.reply.has_reasoning for one in state.passes[state.shown.bare_passes :]):
            return None
        return ContextShed(
            why="reasoning", first_turn=state.shown.turns.start, passes=state.shown.shed_passes
        )


def _alternating(messages: Iterable[Message]) -> list[Message]:
    """Some chat templates refuse two messages in a row from the user, so these become one."""
    joined: list[Message] = []
    for message in messages:
        if isinstance(message, Said) and joined and isinstance(before := joined[-1], Said):
            joined[-1] = Said(f"{before.text}\n\n{message.text}", (*before.images, *message.images))
        else:
            joined.append(message)
    return joined


def _answer(text: str, extra: dict[str, Any]) -> Exchange:
    return Exchange(Reply("", (Text(text, extra),)))


def _in_words(exchange: Exchange) -> list[Message]:
    if not exchange.results:
        return [exchange]
    calls, results = exchange.reply.calls, exchange.results
    said = [exchange.reply.text, *(f"[Called {call.name} with {call.arguments}]" for call in calls)]
    given = (
        attached(f"the result of {call.name}", result.text, cites=False)
        for call, result in zip(calls, results, strict=True)
    )
    images = tuple(image for result in results for image in result.images)
    return [_answer("\n".join(filter(None, said)), {}), Said("\n\n".join(given), images)]


def _reworded(reply: Reply, reword: Callable[[str], str]) -> Reply:
    parts = (replace(one, text=reword(one.text)) if isinstance(one, Text) else one for one in reply.parts)
    return replace(reply, parts=tuple(parts))


def _for_place(message: Message, place: int) -> Message:
    if isinstance(message, Exchange) and message.reply.place != place:
        return replace(message, reply=message.reply.bare())
    return message


def _results_size(one: Pass) -> int:
    texts = sum(max(0, (leg.shown or len(leg.text)) - len(_SHED_RESULT)) for leg in one.legs)
    return texts + IMAGE_ALLOWANCE * sum(len(leg.images) for leg in one.legs)
