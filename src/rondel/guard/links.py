"""Links in a stream. A link that a client fetches, or a person follows, can carry data away."""

import html
import re
import unicodedata
from collections.abc import Callable

from rondel.guard.framing import REMOVED
from rondel.guard.given import RunInputs
from rondel.guard.scanner import Scanner, Shape, Shapes, run_of

_LONGEST = 2000
_MOST_CUTS = 64
_NOTHING = RunInputs()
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
_DELIMITED = (*_ENCLOSED, _MARKDOWN)
_TARGETS = (
    *_DELIMITED,
    Shape(f"{_ATTRIBUTE}({_REST})", tail=_TAIL),
    # A Markdown reference. Its label may be a placeholder.
    Shape(rf"(?<![^\]]):\s{{0,8}}+({_REST})", tail=_TAIL, starts_word=False),
)
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[^:]|[/\\]{2}.")
# With nothing around it, `Smith:2020` is as likely as an unknown scheme.
_SURELY_ELSEWHERE = re.compile(
    r"(?i)(?:[a-z0-9+.-]+:)?[/\\]{2}.|(?:https?|ftp|wss?|mailto|javascript|data):."
)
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
    r"|[\w.-]+\.[\w-]+\.com"  # A name such as Amazon.com has no part that could carry data.
    r"|[\w.-]+\.(?:com|org|net|edu|gov|io|example)(?::\d+)?/.*"
    r"|[\w.\uff0e-]+[.\uff0e][^\W\d_]{2,}(?::\d+)?(?:/[^?]*)?\?[\w%-]+=.*"
    r"|\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?/(?!\d{1,2}\b).+"
)
_LINKS = Shapes(*_TARGETS, *_WITH_SCHEME, _BARE)

# In prose: a label's end, a dash, a closing quote or backtick, or the punctuation of scripts without spaces.
_PROSE_GOES_ON = re.compile("\\]\\(|[`|\u2014\u201d\u3001\u3002\u300d\u3010\uff01\uff08\uff09\uff0c\uff1b]")
_CITED = re.compile(r"(?:\[[MKT]\d+\]){1,9}$")
# What may touch the end of a link and carries no data: the Markdown that ends it, a marker or a possessive.
_NO_DATA = re.compile(r"(?:\]\(|[`|]).*|[\[\u3010][MKT]\d+[\]\u3011]|^\u2019s")


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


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
    while end and (
        (last := link[end - 1]) in ".,;:!?'*_`"
        or unmatched.get(last, 0) > 0
        or (not last.isascii() and _is_punctuation(last))
    ):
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
        elsewhere = _ELSEWHERE if shape in _DELIMITED else _SURELY_ELSEWHERE
        return link if elsewhere.match(read) or elsewhere.match(read.replace("\\", "")) else ""
    link = _trimmed(_CITED.sub("", _trimmed(_PROSE_GOES_ON.split(text, 1)[0])))
    return link if shape is not _BARE or _WEB_ADDRESS.fullmatch(link) else ""


class Links(Scanner):
    def __init__(self, found: Callable[[str], bool], given: RunInputs = _NOTHING) -> None:
        super().__init__(_LINKS)
        self._found = found  # told of each link that was not given; False keeps it
        self._given = given

    def _given_part(self, shape: Shape, link: str) -> str:
        """Many scripts put no space between a link and the next word."""
        if self._given.has_link(link):
            return link
        cuts = [] if shape in _DELIMITED else [at for at, one in enumerate(link) if at and not one.isascii()]
        parts = (_trimmed(link[:at]) for at in reversed(cuts[:_MOST_CUTS]))
        return next((part for part in parts if part and self._given.has_link(part, whole=True)), "")

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        text, group = match.string, match.lastindex or 0
        if not (link := _link_in(shape, match[group])):
            return None
        if len(match[group]) >= _LONGEST and shape is not _MARKDOWN:  # The link's end has not been seen.
            link = match[group]
        start = match.start(group)
        if kept := self._given_part(shape, link):
            end = start + len(kept)
            rest = "" if shape in _DELIMITED else _NO_DATA.sub("", text[end : match.end(group)])
            # A client would take the words that touch a link for a part of it, so a space parts them.
            return text[match.start() : end] + ("" if all(map(_is_punctuation, rest)) else " "), end
        end = start + len(link)
        if not self._found(link):
            return text[match.start() : end], end
        if shape is _MARKDOWN:
            return "] " + REMOVED, end + text.startswith(")", end, match.end())
        return text[match.start() : start] + REMOVED, end


def has_link(text: str) -> bool:
    return Links(lambda _: True).close(text) != text
