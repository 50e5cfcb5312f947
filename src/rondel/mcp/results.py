"""From a server's result to text, images and files. No picture is left in the text, wherever it was put."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote

from mcp import types

from rondel.common import jsontext
from rondel.common.limits import IMAGE_BYTES, IMAGES_PER_RESULT
from rondel.common.secrets import Secrets
from rondel.core.files import File, Output, image_type
from rondel.core.outputs import UNKNOWN_TYPE
from rondel.mcp import limits
from rondel.tools.results import in_part

# Base64 in either alphabet, in one piece or in lines, as it stands or inside a JSON string.
_DIGIT = r"(?:[A-Za-z0-9+/_-]|\\/)"
_BREAK = r"(?:\r?\n|(?:\\r)?\\n)"
_LINES = rf"(?:{_DIGIT}{{76}}{_BREAK})++|(?:{_DIGIT}{{64}}{_BREAK})*+"
_BASE64 = rf"(?={_DIGIT}{{32}})(?:{_LINES})(?:[A-Za-z0-9+/_-]++|\\/)*+={{0,2}}"
_IMAGE_START = r"iVBORw0KGg|\\?/9j\\?/|_9j_|R0lGOD[dl]h|UklGR.{7,14}RUJQ"
_HIDDEN = re.compile(
    rf"(?=[diRU/_\\])(?:data:(?P<type>[\w.+/\\-]{{1,100}})(?:;[\w=-]{{1,40}})?;base64,"
    rf"|(?:(?<![A-Za-z0-9+/\\_-])|(?<=\\n))(?={_IMAGE_START}))(?P<data>{_BASE64})"
)
_SAMPLE = 50


def output_of(result: types.CallToolResult, secrets: Secrets) -> Output:
    media = _Media()
    texts = [media.text_of(part) for part in result.content]
    text = media.lift("\n".join(texts))
    if (structured := result.structured_content) is not None:
        data = media.lift(jsontext.as_text(structured))
        if not text or not (data == text or _repeats(structured, texts, text, media)):
            text = f"{text}\n{data}" if text else data
    # Redacted here too, because a cut could leave half of a secret that nothing later would know.
    return Output(in_part(secrets.redact(text), limits.RESULT_CHARS), images=media.images, files=media.files)


class _Media:
    def __init__(self) -> None:
        self.images: list[File] = []
        self.files: list[File] = []
        self._notes: dict[str, str] = {}

    def text_of(self, part: types.ContentBlock) -> str:
        match part:
            case types.TextContent():
                return part.text
            case types.ImageContent() | types.AudioContent():
                return self._part(part.data, part.mime_type, None, _audience(part))
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                if "user" in _audience(part):
                    data = jsontext.well_formed(resource.text).encode()
                    self.files.append(
                        File(data, resource.mime_type or "text/plain", name=_name(resource.uri))
                    )
                return f"{resource.uri}:\n{resource.text}"
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                note = self._part(resource.blob, resource.mime_type, _name(resource.uri), _audience(part))
                return f"{resource.uri}:\n{note}"
            case types.ResourceLink():
                return " ".join(filter(None, [f"{part.name}: {part.uri}", part.description]))
        return f"[Left out: {part.type}.]"

    def lift(self, text: str) -> str:
        """Replaces each base64 picture in the text, and each copy of a binary part, with a short note."""
        text = _HIDDEN.sub(lambda found: self._note(found["data"], found["type"]), text)
        for encoded, note in self._notes.items():
            text = text.replace(encoded, note)
        return text

    def _part(self, encoded: str, label: str | None, name: str | None, audience: Sequence[str]) -> str:
        """Unless the server says whom it is for, an image is for the model and the rest for the person."""
        bare = encoded.rpartition(",")[2]
        note = self._note(bare, label)
        if (data := _decoded(bare)) and ("user" in audience or not (audience or image_type(data))):
            self.files.append(File(data, label or UNKNOWN_TYPE, name=name))
            note = note if image_type(data) else f"[A file of {len(data):,} bytes.]"
        if len(encoded) > 100 and len(self._notes) < _SAMPLE:
            self._notes[encoded] = note
        return note

    def _note(self, encoded: str, label: str | None) -> str:
        label = re.sub(r"[^\w.+/-]", "", label or "")[:100] or "binary data"
        if (data := _decoded(encoded)) is None:
            return f"[Left out: {label} that is not valid base64.]"
        if not (media_type := image_type(data)):
            return f"[Left out: {len(data):,} bytes of {label}.]"
        if len(data) > IMAGE_BYTES:
            return f"[Left out: an image of {len(data):,} bytes. The limit is {IMAGE_BYTES:,}.]"
        if (image := File(data, media_type)) not in self.images:
            if len(self.images) == IMAGES_PER_RESULT:
                return f"[Left out: an image after the first {IMAGES_PER_RESULT}.]"
            self.images.append(image)
        return f"[Image {self.images.index(image) + 1}]"


def _decoded(encoded: str) -> bytes | None:
    try:
        return base64.urlsafe_b64decode(encoded.replace("\\r", "").replace("\\n", "") + "==")
    except ValueError:
        return None


def _audience(part: types.ContentBlock) -> Sequence[str]:
    return (part.annotations and part.annotations.audience) or ()


def _name(uri: object) -> str:
    return unquote(re.split("[?#]", str(uri))[0].rpartition("/")[2])


def _repeats(structured: Any, parts: list[str], text: str, media: _Media) -> bool:
    """Whether the text already says all that the structured result does.

    Some servers put only a summary in it.
    """
    for part in parts:
        with contextlib.suppress(ValueError):
            if jsontext.parse(part) == structured:
                return True
    values = (media.lift(value) for value in islice(_values(structured), _SAMPLE))
    return all(
        value in text or any(json.dumps(value, ensure_ascii=ascii)[1:-1] in text for ascii in (True, False))
        for value in values
    )


def _values(node: Any) -> Iterator[str]:
    if isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _values(inner)
    elif node is not None:
        yield node if isinstance(node, str) else json.dumps(node)
