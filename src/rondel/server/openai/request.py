"""A Chat Completions request, read as one turn."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator

from rondel.common import limits
from rondel.server.answers import Problem
from rondel.server.shapes import Attachment

_LEFT_OUT = "(A file was attached here.)"
# Each is checked on the event loop.
_MESSAGES_AND_PARTS = 5_000


class ChatImage(BaseModel):
    url: str


class ChatFile(BaseModel):
    file_data: str | None = None
    filename: str | None = None


class ChatPart(BaseModel):
    type: str
    text: str | None = None
    image_url: ChatImage | str | None = None
    file: ChatFile | None = None


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text" and part.text)
        return self.content or ""

    @property
    def attached(self) -> list[ChatPart]:
        parts = self.content if isinstance(self.content, list) else []
        return [part for part in parts if part.type not in ("text", "refusal")]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: those are the agent's to choose."""

    model: str = Field(description="An agent's name.")
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = Field(None, description="Whom a service key acts for.")

    @field_validator("messages", mode="before")
    @classmethod
    def _few_enough(cls, messages: Any) -> Any:
        if isinstance(messages, list):
            contents = (one.get("content") for one in messages if isinstance(one, dict))
            parts = sum(len(content) for content in contents if isinstance(content, list))
            if len(messages) + parts > _MESSAGES_AND_PARTS:
                raise ValueError(f"there are more than {_MESSAGES_AND_PARTS:,} messages and parts")
        return messages


class Turn(NamedTuple):
    input: str
    history: list[dict[str, str]]
    files: list[Attachment]


def turn_of(request: ChatRequest) -> Turn:
    # The client's system messages are dropped, so that the agent's instructions are the only ones.
    spoken = [one for one in request.messages if one.role not in ("system", "developer")]
    if not spoken or spoken[-1].role != "user":
        raise Problem(422, "The last message must be the user's.")
    *earlier, last = spoken
    if len(last.attached) > limits.FILES_PER_MESSAGE:
        raise Problem(422, f"A message can have at most {limits.FILES_PER_MESSAGE} files.")
    history = [
        {"role": one.role, "content": one.text if one.text.strip() else _LEFT_OUT}
        for one in earlier
        if one.role in ("user", "assistant") and (one.text.strip() or one.attached)
    ]
    return Turn(last.text, history, [_attachment(part) for part in last.attached])


def _attachment(part: ChatPart) -> Attachment:
    if part.type == "image_url" and part.image_url:
        url, name = part.image_url if isinstance(part.image_url, str) else part.image_url.url, None
    elif part.type == "file" and part.file and part.file.file_data:
        url, name = part.file.file_data, part.file.filename
        if not url.startswith("data:"):
            return Attachment(data=url, name=name)
    else:
        raise Problem(422, "A message's parts can be `text`, `image_url`, and `file` with `file_data`.")
    label, _, data = url.partition(",")
    # Fetching an address would let any caller send this server's requests where they like.
    if not (label.startswith("data:") and label.endswith(";base64")):
        raise Problem(422, "Send an image or a file as data:TYPE;base64,DATA. No address is fetched.")
    return Attachment(data=data, media_type=label.removeprefix("data:").partition(";")[0], name=name)
