"""Stage 1, guard in: flags for messages, documents and tool results. They block nothing."""

import re
from collections.abc import Iterator

from rondel.common.secrets import REDACTED
from rondel.guard.credentials import CREDENTIALS
from rondel.guard.framing import REMOVED
from rondel.guard.identifiers import identifiers_in
from rondel.guard.injection import gives_orders
from rondel.guard.lookalikes import TAG_CHARACTERS, fold, rewritten

_ESCAPE = re.compile(
    r"\\++(?:u(d[89ab][0-9a-f]{2})\\++u(d[c-f][0-9a-f]{2})|u([0-9a-f]{4})|([nrt])|)", re.I | re.A
)
_SMUGGLED = re.compile(f"[{TAG_CHARACTERS}]")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0030-\U000e007a]{3,7}\U000e007f")
_MOST_SMUGGLED = 8
# One search holds the interpreter's lock to its end, even in a thread, so a long text is searched in pieces.
_PIECE_CHARS = 30_000
_OVERLAP_CHARS = 1_000
_SENTENCE_END = re.compile(r"[.!?]\s(?![0-9])|\n")
_SPACE = re.compile(r"\s")

_SAID = re.compile(
    r"""(?<![a-z])(?:(?P<word>pass(?:word|phrase|code|wd)|pwd|passwort|contrasena|mot\ de\ passe|api[ _-]?key
        |(?:secret|access|auth|private)[ _-](?:key|token)|client[ _]secret|(?:seed|recovery)\ phrase)
      |pin(?:\ code|\ number)?|cvv|cvc|otp|(?:security|verification|recovery|access|door|alarm)\ code)
    (?P<whose>\ (?:for|to|on|of|at)(?:\ [\w.'@-]{1,40}+){1,4}?)?
    (?P<link>(?:\ (?:is|was|ist|es|est|to|will\ be)\b|'s)(?:\ (?:now|still|just))?:?\s++
      |["']?\s*+[:=]\s*+|(?(whose)(?!)|\ ))
    (?=(?P<value>"[^"\n]{1,200}+"|'[^'\n]{1,200}+'
      |(?P<first>\S{1,200}+)(?P<more>(?:\ [^\s.,;!?]{1,40}+){0,24}+)))""",
    re.I | re.X,
)
# What people say of a password, as opposed to the password.
_REMARK = re.compile(
    r"(?:a|an|the|not|no|too|very|so|in|on|at|my|your|his|her|their|our|it|that|this|what|about|also|always"
    r"|never|only|being|be|something|long|short|weak|strong|wrong|right|(?:in)?correct|(?:in)?valid|safe"
    r"|secure|old|new|reset|lost|stolen|forgotten|hard|easy|same|different|fine|ok|good|bad|empty|blank|set"
    r"|case-sensitive|none|null|true|false|str|string|due|out|gone|kept|log|sign|get|use|[a-z]+(?:ed|ing|ly)"
    r"|to|and|but|of|for|i|is|\[(?:secret|removed)\].*)",
    re.I,
)


def flags_of(text: str) -> list[str]:
    text = unescaped(text)
    folded = fold(text)
    found = {"injection": smuggles(text) or gives_orders(folded.lower()), "identifier": _identifies(folded)}
    return [flag for flag, raised in found.items() if raised]


def suspicious(text: str) -> bool:
    """Whether `text` seems to hold orders for the model."""
    pieces = map(unescaped, in_pieces(text))
    return any(smuggles(piece) or gives_orders(fold(piece).lower()) for piece in pieces)


def in_pieces(text: str) -> Iterator[str]:
    """They overlap, so that a phrase or a number is whole in one of them."""
    start = 0
    while len(text) - start > _PIECE_CHARS + 3 * _OVERLAP_CHARS:
        following = _cut_after(text, start + _PIECE_CHARS)
        yield text[start : _cut_after(text, following + _OVERLAP_CHARS)]
        start = following
    yield text[start:]


def _cut_after(text: str, at: int) -> int:
    """Between sentences if it can be, since half of a sentence or of a number may read as something else."""
    end = at + _OVERLAP_CHARS
    found = _SENTENCE_END.search(text, at, end) or _SPACE.search(text, at, end)
    return found.end() if found else at


def holds_private(text: str) -> bool:
    """Whether `text` has a credential, a password or an identifier."""
    return any(_private(fold(unescaped(text))))


def without_private(text: str) -> str:
    return rewritten(text, _private)


def _private(folded: str) -> Iterator[tuple[int, int, str]]:
    yield from _passwords(folded)
    yield from ((start, end, REDACTED) for start, end in CREDENTIALS.spans(folded))
    yield from ((start, end, REMOVED) for start, end in identifiers_in(folded))


def unescaped(text: str) -> str:
    """With JSON's escapes undone, however many times it was encoded."""
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    high, low, single, space = escape.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return (
        chr(int(single, 16))
        if single
        else "\n"
        if space in ("n", "r")
        else " "
        if space == "t"
        else space or ""
    )


def smuggles(text: str) -> bool:
    """Tag characters spell ASCII that a model reads and a person cannot see. Only flag emoji need them."""
    if text.isascii() or not _SMUGGLED.search(text):
        return False
    return _SMUGGLED.subn("", _FLAG_EMOJI.sub("", text), _MOST_SMUGGLED)[1] == _MOST_SMUGGLED


def _identifies(folded: str) -> bool:
    return any(identifiers_in(folded))


def _word_list(said: re.Match[str]) -> bool:
    """A passphrase may begin with any word, but it does not go on as a sentence does."""
    more = said["more"].split()
    return said["word"].lower().endswith("phrase") and len(more) > 2 and not any(map(_REMARK.fullmatch, more))


def _passwords(folded: str) -> Iterator[tuple[int, int, str]]:
    for said in _SAID.finditer(folded):
        start, end = said.span("value")
        if not (first := said["first"]):  # in quotes
            yield start, end, REDACTED
            continue
        word = first.rstrip(".,;")
        link = said["link"].split()
        if not said["word"]:
            if digits := re.match(r"\d(?:[ -]?\d){2,}", said["value"]):
                yield start, start + digits.end(), REDACTED
        elif not word or (_REMARK.fullmatch(word.rstrip("!?")) and not _word_list(said)):
            continue
        elif re.search(r"[a-z].*[\d@$%&*#]|[\d@$%&*#].*[a-z]|\d{4}", word, re.I):
            yield start, start + len(word), REDACTED
        elif link and link != ["to"]:  # plain words: the phrase may run to the end of the clause
            yield start, end if word == first else start + len(word), REDACTED
