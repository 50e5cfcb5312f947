"""Links in a stream. A link that a client fetches, or a person follows, can carry data away."""

import html
import re
from collections.abc import Callable

from rondel.guard.framing import REMOVED
from rondel.guard.scanner import Scanner, Shape, Shapes, run_of

_LONGEST = 2000
_INSIDE = r'[^\s<>"]'
_REST = f"{_INSIDE}{{0,{_LONGEST}}}+"
_LETTER = "A-Za-z\u00c0-\u052f"
_HOST = rf"(?:[{_LETTER}0-9_-]{{1,63}}+[.\uff0e]){{1,8}}"
_TAIL = run_of(_INSIDE)

# Markup says that these are targets. One is a link if it leads to another site.
_MARKDOWN = Shape(rf"\]\(\s{{0,40}}+({_REST})", tail=_TAIL, starts_word=False)
_ATTRIBUTE = "(?i:href|src|srcset|action|poster) ?= ?"
# Between quotes or angle brackets a target may hold spaces, so words after a given link are part of it.
_ENCLOSED = (
    *(Shape(f"{_ATTRIBUTE}{quote}([^{quote}]{{0,{_LONGEST}}}+){quote}?", tail=_TAIL) for quote in "\"'"),
    Shape(rf"(?:\]\(|(?<![^\]]):)\s{{0,40}}+<([^>\n]{{0,{_LONGEST}}}+)", tail=_TAIL, starts_word=False),
)
_TARGETS = (
    *_ENCLOSED,
    _MARKDOWN,
    Shape(f"{_ATTRIBUTE}({_REST})", tail=_TAIL),
    # A Markdown reference. Its label may be a placeholder.
    Shape(rf"(?<![^\]]):\s{{0,8}}+({_REST})", tail=_TAIL, starts_word=False),
)
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[^:]|[/\\]{2}.")
_COULD_LEAD_ELSEWHERE = re.compile(r"[\0- A-Za-z0-9+.-]*+(?:[&/\\]|(?<=.):)", re.S)

_WITH_SCHEME = (
    Shape(rf"[A-Za-z][A-Za-z0-9+.-]{{1,30}}+://[\w\[%/:]{_REST}", tail=_TAIL),
    Shape(rf"(?i:https?|ftp|wss?|mailto):[/\\]{{0,4}}+[\w\[%]{_REST}", tail=_TAIL),
    Shape(rf"(?:javascript:[a-z]|(?:tel|sms):[+0-9]|data:[a-z]{{4,11}}+/){_REST}", tail=_TAIL),
    Shape(rf"//{_HOST}\w{_REST}", tail=_TAIL),
)

# A dotted name is as often code or a file, so it is a link only where it could hardly be anything else.
# The endings are those of RFC 1591 and RFC 2606 that are no common attribute's name, and `io`.
_BARE = Shape(rf"(?<![@._{_LETTER}-]){_HOST}[{_LETTER}0-9]{_REST}", tail=_TAIL)
_WEB_ADDRESS = re.compile(
    r"(?i:www)\.[\w-]+\.\w.*"
    r"|[\w.-]+\.com"
    r"|[\w.-]+\.(?:com|org|net|edu|gov|io|example)(?::\d+)?/.*"
    r"|[\w.\uff0e-]+[.\uff0e][^\W\d_]{2,}(?::\d+)?(?:/[^?]*)?\?[\w%-]+=.*"
    r"|\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?/(?!\d{1,2}\b).+"
)
_LINKS = Shapes(*_TARGETS, *_WITH_SCHEME, _BARE)

# In prose: a label's end, a dash, a closing quote or backtick, or the punctuation of scripts without spaces.
_PROSE_GOES_ON = re.compile("\\]\\(|[`|\u2014\u201d\u3001\u3002\u300d\u3010\uff01\uff08\uff09\uff0c\uff1b]")
_CITED = re.compile(r"(?:\[[MKT]\d+\]){1,9}$")


def _to_closing_bracket(target: str) -> str:
    depth = 0
    for bracket in re.finditer(r"\\.|[()]", target):
        depth += {"(": 1, ")": -1}.get(bracket[0], 0)
        if depth < 0:
            return target[: bracket.start()]
    return target


def _trimmed(link: str) -> str:
    """Without the punctuation and Markdown that follow it."""
    unmatched = {")": link.count(")") - link.count("("), "]": link.count("]") - link.count("[")}
    end = len(link)
    while end and ((last := link[end - 1]) in ".,;:!?'*_`" or unmatched.get(last, 0) > 0):
        if last in unmatched:
            unmatched[last] -= 1
        end -= 1
    return link[:end]


def _link_in(shape: Shape, text: str) -> str:
    """The beginning of `text` that is a link, or nothing."""
    if shape in _TARGETS:
        if not _COULD_LEAD_ELSEWHERE.match(text):  # A quick test rules out most brackets and colons.
            return ""
        link = (
            _to_closing_bracket(text)
            if shape is _MARKDOWN
            else text
            if shape in _ENCLOSED
            else _trimmed(text)
        )
        read = re.sub(r"[\0- ]", "", html.unescape(link))
        return link if _ELSEWHERE.match(read) or _ELSEWHERE.match(read.replace("\\", "")) else ""
    link = _trimmed(_CITED.sub("", _trimmed(_PROSE_GOES_ON.split(text, 1)[0])))
    return link if shape is not _BARE or _WEB_ADDRESS.fullmatch(link) else ""


class Links(Scanner):
    def __init__(self, found: Callable[[str], bool]) -> None:
        super().__init__(_LINKS)
        self._found = found  # told of each link; False keeps it

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        text, group = match.string, match.lastindex or 0
        if not (link := _link_in(shape, match[group])):
            return None
        if len(match[group]) >= _LONGEST and shape is not _MARKDOWN:  # The link's end has not been seen.
            link = match[group]
        start = match.start(group)
        end = start + len(link)
        if not self._found(link):
            return text[match.start() : end], end
        if shape is _MARKDOWN:
            return "] " + REMOVED, end + text.startswith(")", end, match.end())
        return text[match.start() : start] + REMOVED, end
