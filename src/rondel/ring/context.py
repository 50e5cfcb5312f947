"""Step 2: what the model is shown, built from the journal. Static parts first, and only ever added to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rondel.common import heavy, jsontext
from rondel.common.secrets import Secrets
from rondel.core.calls.messages import (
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
from rondel.core.costs.budget import Cap
from rondel.core.entries import ContextShed
from rondel.core.history import History
from rondel.core.legs import Leg, Pass
from rondel.core.shown import NOTHING_COMPACTED, GivenAnswer, Input, Steering
from rondel.core.state import RunState, taken_back
from rondel.guard.outgoing import Guard
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.ring.window import notes, own_tools
from rondel.ring.window.ledger import Ledger
from rondel.settings.agent import MEMORY_TOOLS
from rondel.tools.results import in_part
from rondel.turn.guard_out import given_answers, guard_for, saying_again
from rondel.turn.pack import about_file, attached, noted, summarised
from rondel.turn.session import answer_of, without_answer

_CHARS_DRAFTED_ON_THE_LOOP = 10_000
_CHARS_SEARCHED_ON_THE_LOOP = 200_000
_SHED_RESULT = "[This result was removed to make room.]"
_WITHHELD = "[This result was removed, because it seemed to hold orders for you.]"


Kind = Literal["first_turn", "given", "passes"]


class Block(NamedTuple):
    """Messages that leave the window together: a turn, a message with its answer, or a pass."""

    kind: Kind  # The field of `ContextCompacted` that counts such blocks.
    reach: int  # That field's value once this block has left.
    messages: range


class Context:
    def __init__(self, state: RunState, history: History) -> None:
        self.history = history
        self._state = state
        self._version = self._items = self._preamble_version = -1
        earlier = sum(_chars_of_documents(turn) for turn in history.turns.values())
        self._chars_before = earlier + sum(len(one["content"]) for one in state.given_history)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger()

    @property
    def catalog(self) -> Preamble:
        """The preamble with every tool that the run may use, loaded or not."""
        shown = self._state.shown
        static = self.history.preambles[shown.preamble or ""]
        return self._state.terms.applied_to(static.followed_by(shown.personal, shown.personal_tools))

    @property
    def preamble(self) -> Preamble:
        shown = self._state.shown
        if self._preamble_version != shown.version:
            self._preamble = own_tools.shown(self.catalog, shown.loaded)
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
        shown = self._state.shown
        if self._version != shown.version:
            self._start_afresh()
        for item in shown.items[self._items :]:
            if isinstance(item, Pass):
                self._begin_block("passes", self._passes + 1)
            message = self._own(item)
            # Some providers refuse calls in a request that has no tools, as after a hand-off.
            if isinstance(message, Exchange) and self._passes <= shown.handed_at and not self.preamble.tools:
                self._messages += _in_words(message)
            elif isinstance(item, Steering) and isinstance(self._messages[-1], Said):
                self._join_last(message)
            else:
                self._messages.append(message)
        self._items = len(shown.items)
        return self._messages

    def is_long_to_draft(self, place: int) -> bool:
        """Whether the next draft starts afresh, with documents or messages that take long to prepare."""
        if self._version == self._state.shown.version and place in self._drafts:
            return False
        return self._chars_sent_along() > _CHARS_DRAFTED_ON_THE_LOOP

    def _chars_sent_along(self) -> int:
        """Of the documents in view, and of the history that came with the message."""
        return self._chars_before + _chars_of_documents(self._state)

    def draft(self, place: int, endpoint: Endpoint) -> Draft:
        messages, sees = self.messages(), place not in self._state.refuse_images
        if place not in self._drafts or (self._drafts[place].sees and not sees):
            self._drafts[place] = endpoint.draft(self.preamble, sees=sees)
        draft = self._drafts[place]
        for message in messages[len(draft.sizes) :]:
            draft.extend([_for_place(message, place)])
        return draft

    def _start_afresh(self) -> None:
        """Builds the messages up to the input. A note joins its neighbour, since some chat templates refuse
        two messages in a row from the user."""
        state, shown, gone = self._state, self._state.shown, self._state.shown.compacted
        self._version = shown.version
        self._messages: list[Message] = []
        self._drafts: dict[int, Draft] = {}
        self._wire_ids: set[str] = set()
        self._blocks: list[Block] = []
        self._calls, self._marked, self._passes = 0, shown.results_gone, gone.passes
        self._as_given = given_answers(state, self.preamble)
        undone = taken_back([*self.history.turns.values(), state])
        for turn, earlier in self.history.shown_to(state).items():
            if turn >= gone.first_turn:
                self._begin_block("first_turn", turn + 1)
                kept = (
                    Said(one["content"]) if one["role"] == "user" else _answer(one["content"], {})
                    for one in earlier.kept_history
                )
                its_own = () if earlier.identity.id in undone else self._earlier_turn(earlier)
                self._messages += _alternating([*kept, *its_own])
        given = len(state.given_history)
        for at in range(gone.given, given):
            # A message leaves with its answer, so that the first one that stays is the user's.
            if at > gone.given and isinstance(shown.items[at], GivenAnswer):
                self._blocks[-1] = self._blocks[-1]._replace(reach=at + 1)
            else:
                self._begin_block("given", at + 1)
            self._messages.append(self._own(shown.items[at]))
        self._input_at, self._items = len(self._messages), max(given + 1, shown.first_item)
        own = notes.of_passes(gone, shown.loaded.reader, cites=state.cites)
        self._messages.append(_with_notes(self._own(shown.items[given]), after=own))
        self._first, summary = self._messages[0], None if shown.summary_withheld else self.history.summary
        before = [noted(shown.notes, cites=state.cites)] if shown.notes else []
        before += [summarised(summary.text, cites=state.cites)] if summary else []
        self._messages[0] = _with_notes(self._first, *before, notes.of_earlier_turns(gone, cites=state.cites))

    def _begin_block(self, kind: Kind, reach: int) -> None:
        self._blocks.append(Block(kind, reach, range(len(self._messages), 0)))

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
        gone = earlier.shown.compacted if earlier.passes else NOTHING_COMPACTED  # A withheld turn has none.
        note = notes.of_passes(
            gone,
            self._state.shown.loaded.reader,
            cites=self._state.cites,
            with_summary="injection" not in earlier.flags,
        )
        yield _with_notes(self._input(Input(earlier.prompt, earlier.first_files)), after=note)
        again = saying_again(earlier)
        in_the_note = {one.message for one in earlier.shown.steering_gone if gone.passes}
        steering = [one for one in earlier.steering if one.message not in in_the_note]
        # Some providers refuse a history with calls in it from an agent that has no tools.
        for number, one in enumerate(
            earlier.passes[gone.passes :] if self.preamble.tools else (), gone.passes
        ):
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
            text, failed = self._result_of(leg), leg.outcome != "ok"
            text = min(text, _SHED_RESULT, key=len) if shed else text
            # A later turn is not flagged, so it must not be shown what flagged this one.
            text = _WITHHELD if leg.flagged and not own else text
            # What memory said belongs to its turn, as a pack does. It may have been forgotten since.
            if (
                not own
                and self._state.cites
                and (leg.call.name in MEMORY_TOOLS or leg.rereads)
                and not failed
            ):
                text = _SHED_RESULT
            if outdated and (leg.call.name == "recall" or leg.rereads) and not failed:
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
        return Exchange(reply if parts == reply.parts else replace(reply, parts=parts), tuple(results))

    def _result_of(self, leg: Leg) -> str:
        if not (leg.shown and (reader := self._state.shown.loaded.reader)):
            return in_part(leg.text, leg.shown)
        return in_part(leg.text, leg.shown, lambda at: f' Use {reader}(id="{leg.result_id}", offset={at}).')

    def _unique(self, call: Call) -> Call:
        if call.id in self._wire_ids:
            return replace(call, id="")
        self._wire_ids.add(call.id)
        return call

    def blocks(self) -> list[Block]:
        """What may leave the window, oldest first. The input stays."""
        count = len(self.messages())
        ends = [*(one.messages.start for one in self._blocks), count][1:]
        return [
            one._replace(
                messages=range(one.messages.start, end if one.kind == "passes" else min(end, self._input_at))
            )
            for one, end in zip(self._blocks, ends, strict=True)
        ]

    def messages_of(self, blocks: Iterable[Block]) -> list[Message]:
        """Without the notes that the first message carries."""
        messages = self.messages()
        return [messages[at] if at else self._first for block in blocks for at in block.messages]

    def without_reasoning(self) -> ContextShed | None:
        """For a provider that no longer accepts the reasoning that it gave."""
        state = self._state
        if not any(one.reply.has_reasoning for one in state.passes[state.shown.bare_passes :]):
            return None
        return ContextShed(
            why="reasoning", first_turn=state.shown.turns.start, passes=state.shown.shed_passes
        )


def _chars_of_documents(turn: RunState) -> int:
    return sum(len(file.get("text", "")) for file in turn.files) if turn.files else 0


def _alternating(messages: Iterable[Message]) -> list[Message]:
    """Some chat templates refuse two messages in a row from the user, so these become one."""
    joined: list[Message] = []
    for message in messages:
        if isinstance(message, Said) and joined and isinstance(before := joined[-1], Said):
            joined[-1] = Said(f"{before.text}\n\n{message.text}", (*before.images, *message.images))
        else:
            joined.append(message)
    return joined


def _with_notes(message: Message, *before: str, after: str = "") -> Message:
    if not isinstance(message, Said):
        return message
    return Said("\n\n".join(filter(None, [*before, message.text, after])), message.images)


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
