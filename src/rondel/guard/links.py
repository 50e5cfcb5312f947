"""Links in a stream. A link that a client fetches, or a person follows, can carry data away."""

import re
from collections.abc import Callable

from rondel.guard.framing import REMOVED
from rondel.guard.sieve import Shape, Shapes, Sieve, run_of

_LONGEST = 2000
_INSIDE = r'[^\s<>"]'
_REST = f"{_INSIDE}{{0,{_LONGEST}}}+"
_LETTER = "A-Za-z\u00c0-\u052f"
_TAIL = run_of(_INSIDE)
_BARE_SCHEMES = "https?|ftp|wss?|mailto|tel|sms|data|javascript|vbscript|file|blob|magnet|intent|bitcoin|geo"
# Endings that are no top-level domain.
_FILE = re.compile(
    r"[\w.-]+\.(?:pdf|txt|csv|json|toml|ya?ml|html?|docx?|xlsx?|pptx?|png|jpe?g|gif|js|ts|log)"
)

_TARGET = Shape(rf"\]\(\s{{0,40}}+<?({_REST})", tail=_TAIL, starts_word=False)
_LINKS = Shapes(
    _TARGET,
    Shape(rf"[A-Za-z][A-Za-z0-9+.-]{{1,30}}+:[/\\]{_REST}", tail=_TAIL),
    Shape(rf"(?i:{_BARE_SCHEMES}):[^\s<>\"*`]{_REST}", tail=_TAIL),
    Shape(rf"""(?i:href|src|srcset|action|poster) ?= ?["']?({_REST})""", tail=_TAIL),
    Shape(rf"<([A-Za-z][A-Za-z0-9+.-]{{1,30}}+:{_REST})", tail=_TAIL, starts_word=False),
    Shape(rf"//[\w\[%]{_REST}", tail=_TAIL),
    Shape(rf"[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}{_REST}", tail=_TAIL),
    Shape(rf"(?:[{_LETTER}0-9_-]{{1,63}}+[.\uff0e]){{1,8}}[{_LETTER}]{{2}}{_REST}", tail=_TAIL),
    # The target of a Markdown reference, spelt with escapes. Its label may be a placeholder.
    Shape(rf"(?<![^\]]): ?<?([^\s<>\"&\\]{{0,40}}+[&\\]{_REST})", tail=_TAIL, starts_word=False),
)


def _trimmed(link: str) -> str:
    """Without the punctuation and Markdown that follow it."""
    link = link.partition("](")[0]
    spare = {")": link.count(")") - link.count("("), "]": link.count("]") - link.count("[")}
    end = len(link)
    while end and ((last := link[end - 1]) in ".,;:!?'*_`" or spare.get(last, 0) > 0):
        if last in spare:
            spare[last] -= 1
        end -= 1
    return link[:end]


def _address(link: str) -> str:
    host, slash, path = re.sub(r"(?i)^(?:https?://|mailto:|tel:)", "", link).partition("/")
    return (host.lower().removeprefix("www.") + slash + path).removesuffix("/")


def addresses_in(text: str) -> set[str]:
    """Those of the links in `text`, and their hosts."""
    found: set[str] = set()

    def note(address: str) -> bool:
        found.update((address, address.partition("/")[0], address.rpartition("@")[2]))
        return False

    Links(note).close(text)
    return found


class Links(Sieve):
    def __init__(self, found: Callable[[str], bool]) -> None:
        super().__init__(_LINKS)
        self._found = found  # told of each address; False keeps it

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        text, group = match.string, match.lastindex or 0
        whole = match[group]
        link = whole
        if len(whole) < _LONGEST:  # otherwise its end has not been seen
            link = _trimmed(whole)
            if not re.search(r"[.\uff0e:/\\&]", link) or _FILE.fullmatch(link):
                return None
        start = match.start(group)
        end = start + len(link)
        if not self._found(_address(link)):
            return text[match.start() : end], end
        if shape is _TARGET:
            return "] " + REMOVED, end + text.startswith(")", end, match.end())
        return text[match.start() : start] + REMOVED, end
