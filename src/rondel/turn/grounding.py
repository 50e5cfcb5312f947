"""Checks an extracted fact against what the person really said. These rules only ever reject."""

import re

from rondel.turn.words import content, holds, listed, negated, share, specifics, words

_QUOTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*|[\"“«][^\"“”«»\n]{25,}[\"”»]", re.DOTALL | re.MULTILINE
)
_SENTENCE = re.compile(r"(?<=[.!?؟])\s+|(?<=[。\uff01\uff1f])|\n|(?=¿)")
_CLAUSE = re.compile(
    r"[,;:]\s|[\uff0c、—]|\s[-\u2013]\s|\s(?:but|because|since|so|though|although|pero|mais|aber)\s"
    r"|\s(?:and|y|et|und|e)\s(?=(?:i|my|we|our|yo|mi|je|j|mon|ma|ich|mein|meine|io|eu)\b)",
    re.IGNORECASE,
)
_QUESTION_MARKS = ("?", "\uff1f", "؟")
_ASKING = re.compile(
    r"(?:what|which|who|where|why|how|any|if|suppose|imagine|pretend)\b"
    r"|(?:when|is|are|am|was|do|does|did|can|could|should|would|will) (?:i|you|we|it|there|is|are|do|does)\b"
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
    "visit visiting visited trip travel traveling travelling flying fly flight staying hotel holiday "
    "vacation conference going heading weekend tomorrow next will might may maybe if wish hope plan planning "
    "thinking used lived was were born grew left leaving former "
    "viaje viajo vacaciones visitando voyage vacances visite reise urlaub besuche viaggio vacanza "
    "viagem férias"
)
# Words that a faithful fact may have though the message does not, each with those that imply it.
_IMPLIED = {
    "live": "moved based relocated settled home",
    "name": "call called am m",
    "prefer want like answers replies": "answer reply respond keep prefer rather",
    "work": "job am m",
}


def statements(message: str) -> list[str]:
    """The clauses in which the person tells something: not questions, suppositions, quotations or code."""
    told = []
    for sentence in _SENTENCE.split(_QUOTED.sub("\n", message)):
        clauses = [clause.strip() for clause in _CLAUSE.split(sentence) if words(clause)]
        is_question = sentence.rstrip(" !").endswith(_QUESTION_MARKS)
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


def source(fact: str, told: list[str]) -> str | None:
    """The clause that a fact comes from, if it is faithful to it."""
    claimed = content(fact)
    everything = " ".join(told)
    if not told or share(claimed, _supported(everything)) < 0.75 or specifics(fact) - content(everything):
        return None
    clause = max(told, key=lambda clause: (len(claimed & content(clause)), negated(clause) == negated(fact)))
    if not claimed & content(clause) or negated(clause) != negated(fact):
        return None
    # "My sister is a vet" must not become "I am a vet".
    return None if _about_another(clause.split(" and ")[0]) and not _about_another(fact) else clause


def is_own(value: str, fact: str, told: list[str]) -> bool:
    """Whether an attribute's value is the person's own and holds now, as far as the words can show."""
    return holds(fact, value) and any(
        holds(clause, value)
        and not (negated(clause) or _about_another(clause) or holds(clause, f"from {value}"))
        and _NOT_NOW.isdisjoint(set(words(clause)) - set(words(value)))
        for clause in told
    )


def _supported(text: str) -> set[str]:
    said = set(words(text))
    implied = (word for word, cues in _IMPLIED.items() if said & listed(cues))
    return content(text) | content(" ".join(implied))


def _about_another(text: str) -> bool:
    said = _COMPANY.sub("", " ".join(words(text))).split()
    return bool(said) and said[0] != "i" and not _OTHERS.isdisjoint(said)
