"""Checks an extracted fact against what the person really said. These rules only ever reject."""

import re

from rondel.turn.words import QUESTION_MARKS, content, holds, listed, negated, share, specifics, words

_QUOTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*|[\"“«][^\"“”«»\n]{25,}[\"”»]", re.DOTALL | re.MULTILINE
)
_SENTENCE = re.compile(r"(?<=[.!?؟])(?<!\b(?:St|Ft|Mt|Dr|Mr|Ms)\.)\s+|(?<=[。\uff01\uff1f])|\n|(?=¿)")
_CLAUSE = re.compile(
    r"[,;](?=\s)|[\uff0c、—]|\s[-\u2013]\s|^no (?=i\b)"
    r"|\s(?:but|because|since|so|though|although|pero|mais|aber)\s"
    r"|\sand\s(?=(?:want|wonder|need|would)\b)"
    r"|\s(?:and|y|et|und|e)\s(?=(?:i|my|we|our|yo|mi|je|j|mon|ma|ich|mein|meine|io|eu)\b)",
    re.IGNORECASE,
)
# "i live in Oslo any good parks?" has no comma, but tells something.
_RUN_ON = re.compile(r"^((?:i|my|we)\b\S* \S+ .+?) (?:and )?(?=(?:what|where|how|any)\b.*\?)", re.IGNORECASE)
_ASKING = re.compile(
    r"(?:what|which|who|where|why|how|any|if|suppose|imagine|pretend)\b"
    r"|when (?:is|are|do|does|did|can|should|will)\b"
    r"|(?:is|are|am|was|do|does|did|can|could|should|would|will) (?:i|you|we|it|there)\b"
)
# "Could you keep your answers short?" asks for nothing but that.
_POLITE_WISH = re.compile(
    r"(?:can|could|would|will) you .*\b(?:answers?|repl(?:y|ies)|respon\w+|call me|always)\b"
)
_OWN = listed("i my we our")

_OTHERS = listed(
    "he she they his her their wife husband partner girlfriend boyfriend mother mom mum father dad parents "
    "sister brother son daughter kid kids child children baby aunt uncle cousin grandma grandmother grandpa "
    "grandfather friend friends boss colleague coworker neighbour neighbor roommate client dog cat "
    "hermano hermana madre padre hijo hija amigo amiga esposa esposo frère sœur soeur mère père fils fille "
    "ami amie mari femme bruder schwester mutter vater sohn tochter freund freundin fratello sorella figlio "
    "figlia amico moglie marito irmão irmã mãe pai filho filha"
)
_COMPANY = re.compile(r"\b(?:with|con|avec|mit|com) \w+ \w+")
_NOT_NOW = listed(
    "visiting trip travelling traveling hotel holiday vacation tomorrow will ll might maybe wish hope want "
    "plan planning thinking used would d "
    "viaje viajo vacaciones visitando voyage vacances visite reise urlaub besuche viaggio vacanza "
    "viagem férias"
)
# In English, "I ..." gives an attribute only with one of these. "I love Paris" names no home.
_CUES = {
    "name": listed("name named call called am m go"),
    "city": listed("live living moved relocated settled based located reside home house flat apartment city"),
    "language": listed("answer answers reply replies respond responses prefer want like language"),
}
# Words that a faithful fact may have though the message does not, each with those that imply it.
_IMPLIED = {
    "live": _CUES["city"],
    "name": _CUES["name"],
    "prefer want answers": listed("answer answers reply replies respond keep rather"),
}


def statements(message: str) -> list[str]:
    """The clauses in which the person tells something: not questions, suppositions, quotations or code."""
    told = []
    for sentence in _SENTENCE.split(_QUOTED.sub("\n", message)):
        clauses = [
            clause.strip() for clause in _CLAUSE.split(_RUN_ON.sub(r"\1, ", sentence)) if words(clause)
        ]
        is_question = sentence.rstrip(" !").endswith(QUESTION_MARKS)
        asked = False
        for place, clause in enumerate(clauses, 1):
            said = words(clause)
            if _POLITE_WISH.match(" ".join(said)):
                told.append(clause)
            elif _ASKING.match(" ".join(said)) or (is_question and not asked and place == len(clauses)):
                asked = True
            elif not asked or said[0] in _OWN:
                told.append(clause)
    return told


def is_faithful(fact: str, told: list[str]) -> bool:
    """Whether it has the person's words, and has kept their denial and whom they spoke of."""
    claimed, everything = content(fact), " ".join(told)
    if share(claimed, _supported(everything)) < 0.75 or specifics(fact) - content(everything):
        return False
    clause = max(told, key=lambda clause: len(claimed & content(clause)))
    if not claimed & content(clause) or negated(clause) != negated(fact):
        return False
    # "My sister is a vet" must not become "I am a vet".
    return bool(others_in(fact)) or not others_in(_part(clause, claimed))


def is_own(attribute: str, value: str, fact: str, told: list[str]) -> bool:
    """Whether an attribute's value is the person's own and holds now, as far as the words can show."""
    parts = (_part(clause, content(value)) for clause in told if holds(clause, value))
    return holds(fact, value) and any(_gives(part, attribute, value) for part in parts)


def _gives(part: str, attribute: str, value: str) -> bool:
    said = set(words(part)) - set(words(value))
    if negated(part) or others_in(part) or holds(part, f"from {value}"):
        return False
    if attribute == "city" and said & _NOT_NOW:
        return False
    return _OWN.isdisjoint(words(part)[:1]) or attribute not in _CUES or bool(said & _CUES[attribute])


def _part(clause: str, stems: set[str]) -> str:
    """The side of an "and" that has these stems, with the subject that both sides share."""
    first, *rest = clause.split(" and ")
    best = max([first, *rest], key=lambda part: len(stems & content(part)))
    if best is first:
        return first
    return f"I {best}" if words(first)[:1] == ["i"] else f"{first} and {best}"


def _supported(text: str) -> set[str]:
    said = set(words(text))
    return content(text) | content(" ".join(implied for implied, cues in _IMPLIED.items() if said & cues))


def others_in(text: str) -> frozenset[str]:
    """The words for other people that it speaks of. Mere company, as in "with my wife", does not count."""
    return _OTHERS.intersection(_COMPANY.sub("", " ".join(words(text))).split())
