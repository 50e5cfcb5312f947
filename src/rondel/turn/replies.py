"""The JSON that the small model is asked for, and what it really sends."""

from typing import Any

from rondel.common import jsontext

_REPLY_CHARS = 20_000


def closed(**properties: dict[str, Any]) -> dict[str, Any]:
    """An object's schema, in the form that providers can enforce."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def whole_items(cut_off: str) -> str:
    """Closes a reply that is one list of objects after the last of them that is complete."""
    return cut_off[: cut_off.rfind("}", 0, _REPLY_CHARS - 2) + 1] + "]}"


def field(reply: str, name: str) -> Any:
    """A field of the reply's object, which may have a fence or words around it. None if it is malformed."""
    if len(reply) > _REPLY_CHARS:
        return None
    try:
        return jsontext.parse(reply[reply.index("{") : reply.rindex("}") + 1]).get(name)
    except ValueError:
        return None
