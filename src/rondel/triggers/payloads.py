"""Reads a field of another service's JSON, which may have any shape."""

from typing import Any


def at(value: Any, *path: str) -> Any:
    """None where the payload has another shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *path: str) -> str:
    """A whole number counts as text, since services write ids either way."""
    return str(found) if type(found := at(value, *path)) in (str, int) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := at(value, *path), list) else []
