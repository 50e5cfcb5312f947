"""One request of either of OpenAI's APIs, from its turn to its text. Closing its stream cancels the run."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from fastapi import Request

from rondel.core.calls.terms import NO_TERMS
from rondel.core.run import Run
from rondel.server import intake, streams
from rondel.server.answers import Problem
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.server.fronts import files, following, leaving, notices
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.openai import threads
from rondel.server.openai.append_only import AppendOnlyText
from rondel.server.openai.fields import refuse
from rondel.server.openai.request import ChatRequest, RequestedTurn, ResponseRequest
from rondel.service.chat import chats


@dataclass
class Answer:
    talk: Conversation
    reply: Reply
    hints: Sequence[str] = ()
    is_json: bool = False  # Anything beside such an answer would keep it from parsing.
    wants_json: bool = False  # The client asked for it, and so will parse whatever is no refusal.
    mentioned: Sequence[str] = ()
    _joins: set[str] = field(default_factory=set)  # The requests that had joined the run when this one came.
    _has_rested: bool = False

    @classmethod
    async def start(
        cls, request: Request, api: Api, caller: Caller, body: ChatRequest | ResponseRequest, key: str | None
    ) -> Self:
        # Chat clients fill `user` with ids of their own, which must not lock a person out.
        named = caller.user or body.user or None
        talk = Conversation.of(request, api, caller, body.model, named, is_streamed=bool(body.stream))
        turn = body.turn(by_user=caller.role == "user")
        if api.runtime.agents[talk.agent].is_workflow:
            turn = _for_a_workflow(turn)
        is_own_key, key = key is not None, await intake.key_of(request, caller, talk.agent, talk.user, key)
        streams.make_room(request, api, caller)
        turn = turn._replace(terms=turn.terms._replace(may_be_held=bool(body.stream and key)))
        reply, is_joined, mentioned = await threads.take(talk, turn, key, is_own_key=is_own_key)
        request.scope["rondel.run"] = reply.run.id
        is_json = bool(turn.terms.schema) or api.runtime.agents[talk.agent].preamble.schema is not None
        answer = cls(talk, reply, turn.hints, is_json, bool(turn.terms.schema), mentioned)
        if is_joined:
            answer._joins = await leaving.join(talk, reply.run.id)
        # Whoever only looks in on a run that a person has approved does not take that back by leaving.
        looks_in = is_joined and (await chats.conduct(api.runtime, reply.run.id)).asked
        # A client that has timed out on a whole answer may come back for it at any time.
        if not looks_in and (body.stream or key is None):
            request.scope["rondel.until_end"].push_async_callback(answer._cancel_if_left, key is not None)
        return answer

    @property
    def run(self) -> Run[Any]:
        return self.reply.run

    @property
    def headers(self) -> dict[str, str]:
        return {"x-rondel-run": self.run.id} | (
            {"x-rondel-ignored": ", ".join(self.hints)} if self.hints else {}
        )

    @property
    def was_cut_off(self) -> bool:
        return self.run.status == "stopped" or "cut_off" in self.run.flags

    @property
    def is_refusal(self) -> bool:
        return self.wants_json and self.run.status != "done"

    def outcome(self) -> dict[str, Any]:
        """What OpenAI's forms have no field for."""
        whole = self.run.to_json()
        names = ("status", "reason", "thread", "flags", "citations", "approvals", "questions", "outputs")
        return {name: whole.get(name, []) for name in names} | {
            "repeated": self.reply.is_stored,
            "ignored": list(self.hints),
        }

    async def whole(self) -> str:
        """The text, once the run has ended or waits."""
        if (rested := await intake.at_rest(self.talk.request, self.talk.caller, self.run)) is None:
            raise Problem(503, notices.cut_short(self.run))
        self._rest(rested)
        if rested.status == "failed":
            raise Problem(502, self.text)
        return self.text + await self.notes()

    async def pieces(self) -> AsyncGenerator[str]:
        """The text as it comes. Afterwards `run` has ended or waits, and a failure is yet to be told."""
        told = AppendOnlyText()
        async with contextlib.aclosing(following.events(self.talk, self.run)) as events:
            async for event in events:
                if event.run:
                    self._rest(event.run)
                elif not self.is_json and event.id > self.reply.after and (text := told.tell(event)):
                    yield text
        if self.run.status != "failed" and (text := told.finish(self.text) + await self.notes()):
            yield text

    @property
    def text(self) -> str:
        return notices.text_of(self.talk, self.run)

    async def notes(self) -> str:
        talk, run = self.talk, self.run
        if self.is_json or run.status != "done":
            return ""
        notes = [f"[{one.name}]({files.link(talk, run, one)})" for one in run.outputs]
        waiting = await talk.pending(run.thread, self.mentioned)
        notes += [notices.still_waiting(talk, one.run) for one in waiting if one.run.approvals]
        return "".join(f"\n\n{note}" for note in notes + [notices.NOT_DONE_AGAIN] * self.reply.is_stored)

    def _rest(self, run: Run[Any]) -> None:
        self.reply, self._has_rested = self.reply._replace(run=run), True

    async def _cancel_if_left(self, may_repeat: bool) -> None:
        if self.talk.has_left and not self._has_rested:
            await leaving.cancel(self.talk, self.run.id, self._joins, may_repeat=may_repeat)


def _for_a_workflow(turn: RequestedTurn) -> RequestedTurn:
    """Refuses or drops the settings that are for a model, since a workflow has code in its place."""
    terms = turn.terms
    if terms.schema or terms.no_tools:
        refuse("tool_choice" if terms.no_tools else "response_format", "This model is a workflow.")
    hints = ["instructions"] * bool(terms.instructions) + ["max_tokens"] * bool(terms.max_output)
    return turn._replace(terms=NO_TERMS, hints=[*turn.hints, *hints])
