"""Files that come with a message: an image stays an image, and a document becomes text."""

import hashlib
from collections.abc import Sequence
from typing import Any

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.core.files import File, image_type


def read(files: Sequence[File]) -> tuple[list[dict[str, Any]], dict[str, File]]:
    """What the journal says of each file, and the files to store. It blocks."""
    if len(checks.listed("files", files)) > limits.FILES_PER_MESSAGE:
        raise ConfigError(f"A message may have at most {limits.FILES_PER_MESSAGE} files.")
    labels, stored = [], {}
    for file in files:
        if not isinstance(file, File):
            raise ConfigError(f"files must be a list of File objects, not of {type(file).__name__}.")
        if max(len(file.name or ""), len(file.media_type)) > limits.NAME_CHARS:
            raise ConfigError(
                f"A file's name and media type may have at most {limits.NAME_CHARS:,} characters."
            )
        kind = image_type(file.data)
        label: dict[str, Any] = {
            "id": new_id("file"),
            "name": file.name,
            "media_type": kind or file.media_type,
        }
        label["digest"] = hashlib.sha256(file.data).hexdigest()[:32]
        if file.untrusted:
            label["untrusted"] = True
        if kind is None:
            from rondel.documents import text_of

            label["text"] = text_of(file.data, name=file.name, media_type=file.media_type)
        elif len(file.data) > limits.IMAGE_BYTES:
            raise ConfigError(
                f"{file.name or 'An image'} is over {limits.IMAGE_BYTES:,} bytes. Scale it down."
            )
        labels.append(label)
        stored[str(label["id"])] = File(file.data, kind or file.media_type, name=file.name)
        if sum(len(one.get("text") or "") for one in labels) > limits.INPUT_CHARS:
            raise ConfigError(f"The attached documents hold more than {limits.INPUT_CHARS:,} characters.")
    return labels, stored
