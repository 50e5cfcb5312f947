"""What personal identifiers look like. Checksums and layouts keep order numbers and dates out."""

import re
from collections.abc import Iterator

from rondel.guard.scanner import Shape, Shapes

_END = "(?![A-Za-z0-9])"
_ALONE = "(?<![#/_-])"
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|6\d|35)\d{14}(?:\d{3})?|3[47]\d{13}|3[0689]\d{12}"
)
_NO_GAPS = str.maketrans("", "", " .-")
_DOUBLED = str.maketrans("0123456789", "0246813579")  # The sum of the digits of twice each digit.


def bare(identifier: str) -> str:
    """One spelling, however it is spaced."""
    return identifier.lower() if "@" in identifier else re.sub(r"[\W_]", "", identifier).lower()


def _card(text: str) -> bool:
    if not _ISSUED.fullmatch(digits := text.translate(_NO_GAPS)):
        return False
    # Luhn's rule doubles every second digit from the right, and adds up the digits of the results.
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def _iban(text: str) -> bool:
    code = bare(text)
    return (
        15 <= len(code) <= 34 and int("".join(str(int(sign, 36)) for sign in code[4:] + code[:4])) % 97 == 1
    )


def _chinese(text: str) -> bool:
    values = (10 if sign in "Xx" else int(sign) for sign in reversed(text))
    return sum(value << place for place, value in enumerate(values)) % 11 == 1


def _spanish(text: str) -> bool:
    # A foreigner's number starts with X, Y or Z, which count as 0, 1 and 2.
    number = int(text[:8].translate(str.maketrans("XYZ", "012")))
    return text[-1] == "TRWAGMYFPDXBNJZSQVHLCKE"[number % 23]


def _brazilian(text: str) -> bool:
    digits = [int(digit) for digit in bare(text)]
    return any(digits) and all(
        sum(digit * (count + 1 - place) for place, digit in enumerate(digits[:count])) * 10 % 11 % 10
        == digits[count]
        for count in (9, 10)
    )


def _social_security(text: str) -> bool:
    area, group, serial = re.split("[ -]", text)
    return "001" <= area < "900" and area != "666" and group != "00" and serial != "0000"


def _phone(text: str) -> bool:
    return 9 <= len(bare(text)) <= 15


def _mailbox(text: str) -> bool:
    return not re.search(r"^git@|@\dx\.", text)  # a repository, or an image such as logo@2x.png


_EMAIL = Shape(r"[A-Za-z0-9][A-Za-z0-9._%+-]{0,63}+@(?:[A-Za-z0-9-]{1,63}+\.){1,6}[A-Za-z]{2,24}+", _mailbox)
_NUMBERS = (
    Shape(rf"(?<![#/_.-])[2-6][0-9]{{12,18}}+{_END}", _card),
    Shape(rf"{_ALONE}[2-6][0-9]{{3}}(?:[ .-][0-9]{{4}}){{3}}{_END}", _card),
    Shape(rf"{_ALONE}[2-6][0-9]{{3}}(?:[ .-][0-9]{{4}}){{3}}[ .-][0-9]{{3}}{_END}", _card),
    Shape(rf"{_ALONE}3[0-9]{{3}}[ .-][0-9]{{6}}[ .-][0-9]{{4,5}}{_END}", _card),
    Shape(rf"[A-Za-z]{{2}}[0-9]{{2}}[A-Za-z0-9]{{11,30}}+{_END}", _iban),
    # A word after an IBAN can look like one more group, so each length is tried.
    *(
        Shape(rf"[A-Za-z]{{2}}[0-9]{{2}}(?: [A-Za-z0-9]{{4}}){{{n}}} [A-Za-z0-9]{{1,4}}+{_END}", _iban)
        for n in range(7, 1, -1)
    ),
    Shape(rf"{_ALONE}[0-9]{{3}}-[0-9]{{2}}-[0-9]{{4}}(?![A-Za-z0-9-])", _social_security),
    Shape(rf"{_ALONE}[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z](?: ?[0-9]{{2}}){{3}} ?[A-D]{_END}"),  # British
    Shape(rf"{_ALONE}[0-9XYZ][0-9]{{7}}-?[A-Z]{_END}", _spanish),
    Shape(rf"[0-9]{{3}}\.[0-9]{{3}}\.[0-9]{{3}}-[0-9]{{2}}{_END}", _brazilian),
    Shape(rf"{_ALONE}[1-8][0-9]{{5}}(?:19|20)[0-9]{{2}}[01][0-9][0-3][0-9]{{4}}[0-9Xx]{_END}", _chinese),
    Shape(rf"[A-Z]{{6}}[0-9]{{2}}[A-EHLMPRST][0-9]{{2}}[A-Z][0-9]{{3}}[A-Z]{_END}"),  # Italian
    Shape(rf"\+[1-9](?:[ ()-]{{0,2}}[0-9]){{8,14}}{_END}", _phone),
    Shape(
        rf"{_ALONE}(?:\([2-9][0-9]{{2}}\) ?|1-[2-9][0-9]{{2}}-|[2-9][0-9]{{2}}[ .-])"
        rf"[0-9]{{3}}[.-][0-9]{{4}}(?![A-Za-z0-9-])"
    ),
    Shape(rf"\([2-9][0-9]{{2}}\) ?[0-9]{{3}} ?[0-9]{{4}}{_END}"),
    Shape(rf"{_ALONE}0[1-9][0-9]{{1,3}} (?:[0-9]{{3,4}} [0-9]{{3,4}}|[0-9]{{6,8}}){_END}", _phone),
    Shape(rf"{_ALONE}0[1-9](?:[ .][0-9]{{2}}){{4}}{_END}"),
)
# Any number is an identifier when its name says so.
_NAMED = Shape(
    r"(?i:ssn|social security|passport|national id|national insurance|tax id|driver'?s licen[cs]e|aadhaar"
    r"|bank account|routing|phone|mobile|(?:credit|debit) card)(?i: number| no\.?)?(?: is)?[\":# ]{1,4}+"
    rf"([A-Z]{{0,3}}[0-9](?:[ -]?[0-9]){{6,18}}[A-Z]?){_END}",
    lambda text: not re.fullmatch(r"\d{4}-\d\d-\d\d.*", text),
)
IDENTIFIERS = Shapes(_EMAIL, *_NUMBERS, _NAMED)

# Every identifier has one of these near its start.
_HINT = re.compile(r"[@0-9](?:(?<=@)|(?:[ ().-]{0,2}+[0-9]){5}|[0-9][A-Z][0-9]{2}[A-Z])")
_NEAR = 70


def identifiers_in(text: str) -> Iterator[tuple[int, int]]:
    """Where they are in a whole text. Prose is skipped at the speed of one simple search."""
    done = 0
    while hint := _HINT.search(text, max(0, done - 20)):
        start, done = max(done, hint.start() - _NEAR), hint.end() + _NEAR
        for span in IDENTIFIERS.spans(text, start, done):
            yield span
            done = max(done, span[1])
