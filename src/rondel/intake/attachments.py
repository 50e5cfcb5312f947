"""Files that come with a message: an image stays an image, and a document becomes text.

A scanned page of a document becomes an image too, and is then a file of the message like any other.
"""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.core.attachments import EXCERPT_CHARS, excerpt
from rondel.core.files import File, image_type
from rondel.settings.agent import AgentSettings, under

if TYPE_CHECKING:
    from rondel.documents.blocks import Block


_START_BYTES = 4 * EXCERPT_CHARS


def whole_bytes_for(agent: AgentSettings | None, agents: Mapping[str, AgentSettings]) -> int | None:
    """The size past which only the start of a text is read. None if the agent reaches no workspace."""
    if agent is None:  # It may have one. If it has none, its worker refuses the run.
        return limits.INPUT_CHARS
    if agent.takes_attachments:
        return 4 * limits.PASTED_CHARS
    # A workflow's code is given the bytes, and may pass them to any agent.
    can_use = agent.is_workflow or any(one.takes_attachments for one in under(agent, agents))
    return limits.INPUT_CHARS if can_use else None


async def read(
    files: Sequence[File], tenant: str, user: str | None, whole_bytes: int | None = None
) -> tuple[list[dict[str, Any]], dict[str, File]]:
    """What the journal says of each file, and the files to store.

    Given `whole_bytes`, a file that cannot be shown to a model is accepted too, to be put in a workspace.
    """
    _check(files)
    labels: list[dict[str, Any]] = []
    stored: dict[str, File] = {}

    def add(file: File, digest: str, **more: Any) -> None:
        media_type = image_type(file.data) or file.media_type
        label = {"id": new_id("file"), "name": file.name, "media_type": media_type, "digest": digest}
        labels.append(label | ({"untrusted": True} if file.untrusted else {}) | more)
        stored[str(label["id"])] = File(file.data, media_type, name=file.name)

    room = limits.SCANS_PER_MESSAGE
    for file in files:
        digest = (await asyncio.to_thread(hashlib.sha256, file.data)).hexdigest()[:32]
        if image_type(file.data):
            add(file, digest)
            continue
        chars_left = limits.INPUT_CHARS - sum(len(one.get("text") or "") for one in labels)
        facts, unread = await _document(file, (tenant, user), room, chars_left, whole_bytes)
        scans = [part for part in unread if part.image][:room]
        room -= len(scans)
        add(file, digest, **facts, **({"partial": True} if len(scans) < len(unread) else {}))
        for scan in scans:
            name = f"{file.name or 'unnamed'}, {scan.place}"
            add(File(scan.image, "image/jpeg", name=name, untrusted=file.untrusted), digest)
    return labels, stored


async def _document(
    file: File, caller: tuple[str, str | None], images: int, chars_left: int, whole_bytes: int | None
) -> tuple[dict[str, Any], list["Block"]]:
    """Its `text` with what else the journal says of it, and the parts that were passed over."""
    from rondel.documents import kinds, parse

    name, is_converted = file.name or "The file", bool(kinds.binary_kind(file.data))
    is_start = whole_bytes is not None and not is_converted and len(file.data) > whole_bytes
    data = _start_of(file.data) if is_start else file.data
    try:
        text, unread = await parse(
            kinds.shown, data, file.name, caller, media_type=file.media_type, images=images
        )
        if not text.strip():
            raise ConfigError(f"{name} holds no text.")
    except OSError as error:
        raise ConfigError(f"{name} was not read: {error.strerror}.") from None
    except ConfigError as error:
        if whole_bytes is None:
            raise
        return {"text": "", "unread": True, "needs_workspace": str(error)}, []
    if not is_start and len(text) <= chars_left:
        return {"text": text} | ({"converted": True} if is_converted and whole_bytes else {}), unread
    too_long = f"The attached documents hold more than {limits.INPUT_CHARS:,} characters."
    if whole_bytes is None:
        raise ConfigError(too_long)
    why = f"{name} is too long to be shown to a model."
    return {"text": excerpt(text), "excerpt": True, "needs_workspace": why}, []


def _start_of(data: bytes) -> bytes:
    """Half a character at the end would make UTF-8 look like another encoding."""
    end = _START_BYTES
    while end > _START_BYTES - 3 and data[end] & 0xC0 == 0x80 and b"\x00" not in data[:end]:
        end -= 1
    return data[:end]


def _check(files: Sequence[File]) -> None:
    if len(checks.listed("files", files)) > limits.FILES_PER_MESSAGE:
        raise ConfigError(f"A message may have at most {limits.FILES_PER_MESSAGE} files.")
    for file in files:
        if not isinstance(file, File):
            raise ConfigError(f"files must be a list of File objects, not of {type(file).__name__}.")
        if max(len(file.name or ""), len(file.media_type)) > limits.NAME_CHARS:
            raise ConfigError(
                f"A file's name and media type may have at most {limits.NAME_CHARS:,} characters."
            )
        if len(file.data) > limits.DOCUMENT_BYTES:
            raise ConfigError(
                f"{file.name or 'The file'} is larger than {limits.DOCUMENT_BYTES:,} bytes. Split it up."
            )
        if image_type(file.data) and len(file.data) > limits.IMAGE_BYTES:
            raise ConfigError(
                f"{file.name or 'An image'} is over {limits.IMAGE_BYTES:,} bytes. Scale it down."
            )
