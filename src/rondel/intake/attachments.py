"""Files that come with a message: an image stays an image, and a document becomes text.

A scanned page of a document becomes an image too, and is then a file of the message like any other.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.core.files import File, image_type


async def read(
    files: Sequence[File], tenant: str, user: str | None
) -> tuple[list[dict[str, Any]], dict[str, File]]:
    """What the journal says of each file, and the files to store."""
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
        from rondel.documents import kinds, parse

        try:
            text, unread = await parse(
                kinds.shown, file.data, file.name, (tenant, user), media_type=file.media_type, images=room
            )
        except OSError as error:
            raise ConfigError(f"{file.name or 'The file'} was not read: {error.strerror}.") from None
        if not text.strip():
            raise ConfigError(f"{file.name or 'The file'} holds no text.")
        scans = [part for part in unread if part.image][:room]
        room -= len(scans)
        add(file, digest, text=text, **({"partial": True} if len(scans) < len(unread) else {}))
        for scan in scans:
            name = f"{file.name or 'unnamed'}, {scan.place}"
            add(File(scan.image, "image/jpeg", name=name, untrusted=file.untrusted), digest)
        if sum(len(one.get("text") or "") for one in labels) > limits.INPUT_CHARS:
            raise ConfigError(f"The attached documents hold more than {limits.INPUT_CHARS:,} characters.")
    return labels, stored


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
        if image_type(file.data) and len(file.data) > limits.IMAGE_BYTES:
            raise ConfigError(
                f"{file.name or 'An image'} is over {limits.IMAGE_BYTES:,} bytes. Scale it down."
            )
