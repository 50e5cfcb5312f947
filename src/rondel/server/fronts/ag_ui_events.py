"""A reply's steps as AG-UI's events."""

from collections.abc import Iterator
from typing import Any

from rondel.common import jsontext
from rondel.common.clock import iso
from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question
from rondel.server.fronts import decisions, notices
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.fronts.following import (
    Call,
    NewPass,
    Paused,
    Rested,
    Result,
    Step,
    Text,
    Unpaused,
    Waiting,
    Withdrawn,
)

Json = dict[str, Any]


class EventWriter:
    """Turns steps into events.

    It keeps the client's messages too, since only a snapshot can take text back.
    """

    def __init__(self, talk: Conversation, reply: Reply, messages: list[Json]) -> None:
        self.interrupts: list[Json] = []
        self._talk, self._reply, self._messages = talk, reply, [*messages]
        self._has_result = {str(one.get("toolCallId")) for one in messages if one.get("role") == "tool"}
        self._pass, self._withdrawals = reply.after, 0
        self._current: Json | None = None  # The assistant's message of this pass.
        self._text: list[str] | None = None  # While it is being written.

    def write(self, step: Step) -> Iterator[Json]:
        match step:
            case NewPass(number):
                self._pass, self._current = number, None
            case Text(text):
                yield from self._say(text)
            case Withdrawn():
                yield from self._end_text()
                self._messages = [one for one in self._messages if one is not self._current]
                self._current, self._withdrawals = None, self._withdrawals + 1
                yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
            case Paused():  # The note is not among the messages, so the next snapshot takes it back.
                yield from self._end_text()
                id = f"{self._reply.run.id}:paused"
                note = {"id": id, "role": "assistant", "content": notices.PAUSED}
                yield {"type": "MESSAGES_SNAPSHOT", "messages": [*self._messages, note]}
            case Unpaused():
                yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
            case Call():
                yield from self._call(step)
            case Result(id, outcome, text) if id not in self._has_result:
                content = jsontext.dumps({"outcome": outcome}) if text is None else text
                self._messages.append(
                    {"id": f"{id}:result", "role": "tool", "toolCallId": id, "content": content}
                )
                yield {
                    "type": "TOOL_CALL_RESULT",
                    "messageId": f"{id}:result",
                    "toolCallId": id,
                    "content": content,
                }
            case Rested(run, waits, is_news):
                yield from self._end_text()
                yield from self._rest(run, waits, is_news)

    def _rest(self, run: Run[Any], waits: list[Waiting], is_news: bool) -> Iterator[Json]:
        for one in waits:
            yield from self._call(one.call) if one.call and not one.is_shown else ()
            if one.asked and decisions.is_theirs(self._talk, one.asked):
                self.interrupts.append(_interrupt(one.asked, one.call))
            else:
                yield custom("wait", one.wait.to_json())
        yield from (custom("source", vars(citation)) for citation in run.citations)
        if run.status == "waiting":
            note = notices.waiting(self._talk, run, [one["id"] for one in self.interrupts])
        elif run.status in ("done", "failed"):
            note = ""
        else:
            note = notices.text_of(self._talk, run)
        if note and is_news:
            self._current = self._new_message(f"{self._reply.run.id}:note:{len(self._messages)}")
            yield from self._say(note)
            yield from self._end_text()

    def _new_message(self, id: str) -> Json:
        self._messages.append(message := {"id": id, "role": "assistant"})
        return message

    def _message(self) -> Json:
        id = f"{self._reply.run.id}:{self._pass}:{self._withdrawals}"
        self._current = self._current or self._new_message(id)
        return self._current

    def _say(self, text: str) -> Iterator[Json]:
        id = self._message()["id"]
        if self._text is None:
            self._text = []
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
        self._text.append(text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}

    def _end_text(self) -> Iterator[Json]:
        if self._text is not None:
            self._message()["content"], self._text = "".join(self._text), None
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._message()["id"]}

    def _call(self, call: Call) -> Iterator[Json]:
        yield from self._end_text()
        message, arguments, named = self._message(), jsontext.dumps(call.arguments), {"toolCallId": call.id}
        function = {"name": call.tool, "arguments": arguments}
        message.setdefault("toolCalls", []).append({"id": call.id, "type": "function", "function": function})
        yield {"type": "TOOL_CALL_START", "toolCallName": call.tool, "parentMessageId": message["id"]} | named
        yield {"type": "TOOL_CALL_ARGS", "delta": arguments} | named
        yield {"type": "TOOL_CALL_END"} | named


def custom(name: str, value: Json) -> Json:
    return {"type": "CUSTOM", "name": f"rondel.{name}", "value": value}


def _interrupt(asked: Approval | Question, call: Call | None) -> Json:
    interrupt: Json = {
        "id": asked.id,
        "expiresAt": iso(asked.expires_at),
        "metadata": {"rondel": asked.to_json()},
    }
    interrupt |= {"toolCallId": call.id} if call else {}
    if isinstance(asked, Question):
        schema = asked.schema or {"type": "string", "examples": asked.choices}
        return interrupt | {"reason": "input_required", "message": asked.text, "responseSchema": schema}
    fields = {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": ["approved"]}
    return interrupt | {"reason": "tool_call", "message": asked.why, "responseSchema": schema}
