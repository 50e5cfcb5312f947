"""A request of either of OpenAI's APIs, read as one turn and the messages before it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rondel.core.calls.terms import Terms
from rondel.server.answers import Problem
from rondel.server.fronts import files
from rondel.server.openai.fields import CommonRequest, JsonSchema, TokenLimit, refuse, schema_of
from rondel.server.shapes import Attachment

# Each is checked on the event loop.
_MESSAGES_AND_PARTS = 5_000
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_NO_CALLS = "The agent calls its own tools, so a conversation holds no calls or results of the client's."

FormatType = Literal["text", "json_object", "json_schema"]


class Spoken(NamedTuple):
    role: str
    text: str
    files: Sequence[Attachment] = ()
    reply: str | None = None  # The id that this server gave an answer, where the client sends that back.


class RequestedTurn(NamedTuple):
    messages: list[Spoken]  # The last is the user's.
    terms: Terms
    hints: list[str]
    previous: str | None = None  # The id of the reply that the messages follow,
    thread: str | None = None  # or the thread that they are added to.


class ChatImage(BaseModel):
    url: str


class ChatFile(BaseModel):
    file_data: str | None = None
    filename: str | None = None


class ChatPart(ChatFile):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ChatImage | str | None = None
    file: ChatFile | None = None

    def attachment(self) -> Attachment:
        if self.type in ("image_url", "input_image") and (image := self.image_url):
            return files.from_url(image if isinstance(image, str) else image.url)
        file = self.file or self
        if self.type not in ("file", "input_file") or not (data := file.file_data):
            why = "A message's parts can be text, images with `image_url`, and files with `file_data`."
            raise Problem(
                422, f"A part of the type {self.type[:50]!r} cannot be read. {why} No address is fetched."
            )
        if data.startswith("data:"):
            return files.from_url(data, file.filename)
        return files.attachment(data, None, file.filename)


class ChatMessage(BaseModel):
    """Also an item of a response's input."""

    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant", "tool", "function"] | None = None
    content: str | list[ChatPart] | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None
    audio: Any = None

    def spoken(self, field: str) -> Spoken:
        reply = self.id.removeprefix("msg_") if self.id and self.id.startswith("msg_run_") else None
        if self.type == "item_reference" or (self.type, self.role) == (None, None):
            if not reply:
                raise Problem(422, f"An item of `{field}` has no role, and names no answer of this server's.")
            return Spoken("assistant", "", reply=reply)
        if self.type not in (None, "message") or self.role is None:
            refuse(f"{field}.type={(self.type or '')[:50]}", "Only messages are read.")
        if self.role in ("tool", "function") or self.tool_calls or self.function_call:
            refuse(
                f"{field}.tool_calls" if self.role == "assistant" else f"{field}.role={self.role}", _NO_CALLS
            )
        if self.audio:
            refuse(f"{field}.audio", "An agent answers in text.")
        parts = (
            self.content
            if isinstance(self.content, list)
            else [ChatPart(type="text", text=self.content or self.refusal)]
        )
        text = "\n".join(
            filter(None, (part.text or part.refusal for part in parts if part.type in _TEXT_PARTS))
        )
        attached = [part.attachment() for part in parts if part.type not in _TEXT_PARTS]
        if attached and self.role != "user":
            raise Problem(422, "Only the user's messages can have images and files.", field=field)
        return Spoken(self.role, text, attached, reply if self.role == "assistant" else None)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatFormat(BaseModel):
    type: FormatType
    json_schema: JsonSchema | None = None


class ChatRequest(CommonRequest):
    messages: list[ChatMessage] = Field(min_length=1)
    stream_options: StreamOptions | None = None
    response_format: ChatFormat | None = None
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None

    _few_enough = field_validator("messages", mode="before")(lambda messages: _few_enough(messages))

    def turn(self, *, by_user: bool) -> RequestedTurn:
        hints, format = self.hints(), self.response_format
        terms = Terms(
            schema=schema_of("response_format", format.type, format.json_schema, by_user=by_user)
            if format
            else None,
            no_tools=self.tool_choice == "none",
            max_output=self.max_completion_tokens or self.max_tokens,
        )
        return _turn("messages", self.messages, terms, hints)


class ResponseFormat(JsonSchema):
    type: FormatType


class ResponseText(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: ResponseFormat | None = None
    verbosity: str | None = None


class ConversationId(BaseModel):
    id: str


class ResponseRequest(CommonRequest):
    input: str | list[ChatMessage]
    instructions: str | None = None
    text: ResponseText | None = None
    max_output_tokens: TokenLimit | None = None
    previous_response_id: str | None = None
    conversation: str | ConversationId | None = Field(None, description="A thread's name.")
    stream_options: StreamOptions | None = None

    _few_enough = field_validator("input", mode="before")(lambda items: _few_enough(items))

    def turn(self, *, by_user: bool) -> RequestedTurn:
        if self.conversation is not None and self.previous_response_id is not None:
            raise Problem(
                422, "Give `conversation` or `previous_response_id`, not both.", field="conversation"
            )
        hints, format = self.hints(), self.text.format if self.text else None
        terms = Terms(
            instructions=self.instructions or "",
            schema=schema_of("text.format", format.type, format, by_user=by_user) if format else None,
            no_tools=self.tool_choice == "none",
            max_output=self.max_output_tokens,
        )
        items = [ChatMessage(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        turn = _turn(
            "input", items, terms, hints + ["text.verbosity"] * bool(self.text and self.text.verbosity)
        )
        thread = self.conversation.id if isinstance(self.conversation, ConversationId) else self.conversation
        return turn._replace(previous=self.previous_response_id, thread=thread)


def _turn(field: str, given: list[ChatMessage], terms: Terms, hints: list[str]) -> RequestedTurn:
    spoken = [one.spoken(field) for one in given]
    added = [terms.instructions, *(one.text for one in spoken if one.role in ("system", "developer"))]
    messages = [one for one in spoken if one.role in ("user", "assistant")]
    if not messages or messages[-1].role != "user":
        raise Problem(422, "The last message must be the user's.", field=field)
    return RequestedTurn(
        messages,
        terms._replace(instructions="\n\n".join(text for text in added if text.strip())),
        hints + [f"{field}.name"] * any(one.name for one in given),
    )


def _few_enough(messages: Any) -> Any:
    if isinstance(messages, list):
        contents = (one.get("content") for one in messages if isinstance(one, dict))
        parts = sum(len(content) for content in contents if isinstance(content, list))
        if len(messages) + parts > _MESSAGES_AND_PARTS:
            raise ValueError(f"there are more than {_MESSAGES_AND_PARTS:,} messages and parts")
    return messages
