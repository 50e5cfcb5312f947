"""What an author wrote for the model, in docstrings and annotations."""

import enum
import re
from collections.abc import Iterable
from typing import Any

import docstring_parser

from rondel.common import jsontext
from rondel.settings.tools.foreign_parameters import metadata_in

# The list of parameters in Google's, NumPy's, Sphinx's and Epydoc's styles.
_PARAMETERS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):[ ]*(?:\n+[ ].*)+\n*"
    r"|^(?:Args|Arguments|Parameters|Params)[ ]*\n-+[ ]*(?:\n(?!.+\n-{3,}).*)*\n*"
    r"|^[:@](?:param|parameter|arg|argument|type)[ ].*(?:\n+[ ].*)*\n*",
    re.MULTILINE,
)


def read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """Its text without the list of parameters, and what that list says of each."""
    # The parser also lists attributes, which come later and may share a parameter's name.
    notes = {note.arg_name: note.description for note in reversed(docstring_parser.parse(text).params)}
    return (_PARAMETERS.sub("", text) if notes else text).strip(), notes


def texts_in(annotation: Any) -> list[str]:
    """From `Annotated[int, "text"]` and `Annotated[int, Doc("text")]`."""
    found = (getattr(one, "documentation", one) for one in metadata_in(annotation))
    return [one for one in found if isinstance(one, str)]


def names_in(members: Iterable[enum.Enum]) -> str:
    """Such as "1 = LOW, 2 = HIGH". A schema lists only an enum's values, which may tell a model nothing."""
    telling = [one for one in members if _letters(one.name) != _letters(str(one.value))]
    return ", ".join(f"{jsontext.dumps(one.value)} = {one.name}" for one in telling if _is_plain(one.value))


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def describe(schema: dict[str, Any], texts: Iterable[str | None]) -> None:
    """Adds to a schema's description whatever it does not say yet."""
    for text in texts:
        said = schema.get("description", "")
        if text and f"\n{text}\n" not in f"\n{said}\n":
            schema["description"] = f"{said}\n{text}" if said else text
