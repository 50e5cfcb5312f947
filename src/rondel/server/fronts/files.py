"""Files in chat protocols, which carry them as `data:` URLs."""

import base64
from collections.abc import AsyncIterator
from typing import Any

from rondel.common import limits
from rondel.core.files import image_type
from rondel.core.outputs import UNKNOWN_TYPE, OutputFile
from rondel.core.run import Run
from rondel.server.answers import Problem
from rondel.server.fronts.conversation import Conversation
from rondel.server.shapes import Attachment

# A browser's <img> or link sends no key, so files are put in the stream itself, up to this size in all.
_BYTES_IN_A_STREAM = 4_000_000


def from_url(url: str, name: str | None = None) -> Attachment:
    label, _, data = url.partition(",")
    # Fetching an address would let any caller send this server's requests where they like.
    if not (label.startswith("data:") and label.endswith(";base64")):
        raise Problem(422, "Send an image or a file as data:TYPE;base64,DATA. No address is fetched.")
    return attachment(data, label.removeprefix("data:").partition(";")[0], name)


def attachment(data: str, media_type: str | None, name: str | None) -> Attachment:
    if max(len(name or ""), len(media_type or "")) > limits.NAME_CHARS:
        raise Problem(422, f"A file's name and media type may have at most {limits.NAME_CHARS:,} characters.")
    return Attachment(data=data, media_type=media_type or UNKNOWN_TYPE, name=name or None)


def link(talk: Conversation, run: Run[Any], output: OutputFile) -> str:
    return f"{talk.base_url}/v1/runs/{run.id}/files/{output.id}"


async def inlined(talk: Conversation, run: Run[Any]) -> AsyncIterator[tuple[OutputFile, bytes | None]]:
    """Each of its outputs, with the bytes of those that fit in a stream."""
    bytes_left = _BYTES_IN_A_STREAM
    for output in run.outputs:
        if output.size > bytes_left:
            yield output, None
            continue
        bytes_left -= output.size
        yield output, (await talk.api.runtime.file(run.id, output.id, **talk.caller.view)).data


async def outputs(talk: Conversation, run: Run[Any]) -> AsyncIterator[tuple[OutputFile, str]]:
    """Each with its URL. As in the API, only an image has a type that a browser would open."""
    async for output, data in inlined(talk, run):
        if data is None:
            yield output, link(talk, run, output)
        else:
            yield output, f"data:{image_type(data) or UNKNOWN_TYPE};base64,{base64.b64encode(data).decode()}"
