"""Numbers and text as a chart shows them."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from rondel.common.jsontext import well_formed
from rondel.common.wording import counted

# XML cannot hold most of these, and the rest could reorder what a line seems to say.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
# In ems, for the widest of the usual system fonts.
_WIDTHS = {
    **dict.fromkeys(" .,:;'|!·ijlI", 0.33),
    **dict.fromkeys("frt()[]/-", 0.42),
    **dict.fromkeys("mwMW@%…—", 1.0),
}
_CAPS = {
    "usd": "dollars",
    "repeated_failure": "repeated failure",
    "spend_cap": "spend cap",
    "batch": "batch budget",
}


def cap(name: str | None) -> str | None:
    return _CAPS.get(name or "", name)


def duration(seconds: float) -> str:
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 100:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def plain(value: Any) -> str:
    """Any value as text that every format can hold."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], well_formed(text).replace("\r\n", "\n"))


def line(value: Any, most: int = 80) -> str:
    text = " ".join(plain(value[: 20 * most] if isinstance(value, str) else value).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def width(text: str, size: float, *, bold: bool = False, mono: bool = False) -> float:
    """An upper estimate in pixels, since the reader's font is not known."""

    def ems(char: str) -> float:
        if unicodedata.east_asian_width(char) in "WF" or (char >= "\u0400" and char != "…"):
            return 1.25
        return 0.61 if mono else _WIDTHS.get(char, 0.78 if char.isupper() else 0.64)

    return sum(map(ems, text)) * size * (1.12 if bold and not mono else 1)


def fitted(text: str, most_width: float, size: float, *, bold: bool = False, mono: bool = False) -> str:
    shown = kept = line(text, int(most_width / size * 4))
    while kept and width(shown, size, bold=bold, mono=mono) > most_width:
        kept = kept[:-1].rstrip()
        shown = f"{kept}…"
    return shown


def files(outputs: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(
        f"{one['name']} ({one['media_type']}, {counted(one['size'], 'byte')})" for one in outputs
    )
