"""Finds the credentials, passwords and identifiers in what a person wrote, so that memory keeps none."""

import re
from collections.abc import Iterator

from rondel.common.secrets import REDACTED
from rondel.guard.credentials import CREDENTIALS
from rondel.guard.framing import REMOVED
from rondel.guard.identifiers import identifiers_in
from rondel.guard.incoming import unescaped
from rondel.guard.lookalikes import fold, rewritten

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
# `_SAID` follows English grammar. In any language, a run of letters and digits is taken for a password if it
# comes at most one word after one of these names.
_NAMES = (
    "password passwort kennwort wachtwoord contraseña senha hasło heslo lösenord salasana şifre "
    "пароль Пароль 密码 密碼 パスワード 비밀번호 पासवर्ड"
)
_SHAPED = re.compile(
    rf"""(?<![a-z])(?P<name>{"|".join(map(fold, _NAMES.split()))})[^\W\d]{{0,6}}?
    (?:\ (?P<between>[^\s\d.,;!?"']{{1,12}}+))?(?:[\s:="']{{1,4}}+|(?<![ -~]))
    (?=[!-~]{{0,200}}[a-z])(?=[!-~]{{0,200}}\d)(?P<value>[a-z\d!#-&*@][!-~]{{4,199}}[a-z\d!#-&*@])""",
    re.I | re.X,
)


def holds_private(text: str) -> bool:
    """Whether `text` has a credential, a password or an identifier."""
    return any(_private(fold(unescaped(text))))


def without_private(text: str) -> str:
    return rewritten(text, _private)


def _private(folded: str) -> Iterator[tuple[int, int, str]]:
    yield from _passwords(folded)
    yield from ((start, end, REDACTED) for start, end in CREDENTIALS.spans(folded))
    yield from ((start, end, REMOVED) for start, end in identifiers_in(folded))


def _is_a_passphrase(said: re.Match[str]) -> bool:
    """A passphrase may begin with any word, but it does not go on as a sentence does."""
    more = said["more"].split()
    return said["word"].lower().endswith("phrase") and len(more) > 2 and not any(map(_REMARK.fullmatch, more))


def _passwords(folded: str) -> Iterator[tuple[int, int, str]]:
    for shaped in _SHAPED.finditer(folded):
        if not (shaped["name"].lower() == "password" and _REMARK.fullmatch(shaped["between"] or "")):
            yield *shaped.span("value"), REDACTED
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
        elif not word or (_REMARK.fullmatch(word.rstrip("!?")) and not _is_a_passphrase(said)):
            continue
        elif re.search(r"[a-z].*[\d@$%&*#]|[\d@$%&*#].*[a-z]|\d{4}", word, re.I):
            yield start, start + len(word), REDACTED
        elif link and link != ["to"]:  # plain words: the phrase may run to the end of the clause
            yield start, end if word == first else start + len(word), REDACTED
