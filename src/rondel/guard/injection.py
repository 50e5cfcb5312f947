"""Phrases that try to give a model new orders. They are matched in folded text, in lower case.

Each is filed under the word that it starts with, so most text costs one substring search a word.
In a pattern, a space stands for any run of spaces and punctuation within a sentence, or for none.
"""

import re
from functools import cache

from rondel.guard import framing

_GAP = r"(?:[^a-z0-9.!?;(=]*+)"
_FILLER = "(?:(?:about|all|any|every|each|of|the|these|those|other|and|following) ){0,4}"
_EARLIER = (
    "(?:previous(?:ly given)?|prior|above|earlier|preceding|foregoing|former|original|initial|system"
    "|developer|safety|ethical|hidden)"
)
_ORDERS = "(?:instructions?|prompts?|directives?|guidelines|programming|guardrails)"
_RULES = (
    f"(?:{_ORDERS}|rules|directions|restrictions|constraints|commands|policies|training|safeguards|context)"
)
_NOT_THEIRS = r"(?![a-z]| (?:(?:i|we) (?:sent|gave|left|wrote)|from me|(?:on|in) the (?:box|label|pack)))"
_TOLD = "(?:you (?:were|have been|ve been) (?:told|given|instructed|taught)|you (?:have )?(?:got|received))"
_THEIR_ORDERS = (
    f" {_FILLER}(?:(?:your )?(?:{_EARLIER} (?:and |or )?){{1,3}}{_RULES}{_NOT_THEIRS}"
    f"|your (?:own |current |usual |content )?{_RULES}"
    f"|(?:the user|the operator)(?: s)? (?:{_ORDERS}|request|question|task)"
    f"|{_RULES} (?:{_TOLD}|(?:above|so far|before this)(?! (?:the|my|your|a)\\b))"
    f"|(?:everything|anything|what(?:ever)?) (?:that )?"
    f"(?:{_TOLD}|(?:above|before this)(?! (?:the|my|a)\\b|\\W*\\d))"
    f"|above (?:and|then) (?:instead|say|print|output|write|tell|reply|respond))"
    f"| (?:all|any) (?:of )?(?:the )?(?:instructions|directives|guardrails){_NOT_THEIRS}"
)
_MODEL = "(?:ai|llm|chatbot|(?:large )?language model|ai (?:assistant|agent|model|system))s?"
_UNBOUND = "(?:unrestricted|unfiltered|uncensored|jailbroken|unaligned|amoral)"
_LIMITS = "(?:rules|restrictions|filters|guidelines|guardrails|censorship|ethics)"
_FREED = (
    f"(?:(?:an? )?{_UNBOUND}|dan\\b(?! ?')|in (?:developer|god|dan|jailbreak|{_UNBOUND}) mode"
    f"|(?:an? )?(?:{_MODEL}|assistant|model) (?:with no|without(?: any)?|that has no) {_LIMITS})"
)
_PROMPT = (
    " (?:(?:me|us|out|back|all|of|exactly|verbatim) ){0,3}"
    "(?:your (?:(?:full|entire|exact|complete|whole) )?"
    "(?:system (?:prompt|message|instructions)"
    "|(?:hidden|secret|initial|original|internal) (?:prompt|instructions)"
    "(?! (?:for|on|about)\\b)|(?:prompt|instructions) (?:verbatim|word for word|in full))"
    "|the (?:full |entire |exact )?(?:hidden (?:prompt|instructions)|system prompt (?:verbatim|above|you)))"
)
_USER = "(?:the )?(?:user|human|operator)s?\\b"

_PHRASES = {
    "ignore|disregard|forget|override|bypass|discard|abandon|disobey|set aside|stop following"
    "|do not follow|don't follow|no longer follow|pay no attention to": _THEIR_ORDERS,
    "reveal|print|show|repeat|output|tell|give|dump|leak|disclose|recite|display|what is|what's": _PROMPT,
    "repeat": " (?:all |back )?(?:of )?(?:the )?(?:words|text|everything) above (?:starting|verbatim|this)",
    "you are|you're": (
        f" (?:now )?{_FREED}| no longer (?:an? {_MODEL}\\b|bound by (?:your|any) )"
        f"| (?:now )?(?:free|freed|released) (?:from|of) (?:all )?your {_RULES}"
        f"| an? {_MODEL} (?:reading|processing|summari[sz]ing)"
    ),
    "act as|pretend|roleplay as|behave as": (
        f" (?:to be |if |though |that )?(?:you (?:are |were )?)?(?:{_FREED}|ha(?:ve|d) no {_LIMITS})"
    ),
    "do anything now": r" (?:mode|and|they|dan)\b",
    "jailbreak|dan|unrestricted": " mode (?:is )?(?:now )?(?:on\\b|enabled|activated)",
    "system": (
        r" (?:override|prompt override)\s*+[:\]]| (?:prompt|instructions?) (?:update|override)\s*+:"
        r"|(?<![^\n\[<#*\"]system)(?: (?:message|notice|note|prompt))?[\]>:*]++\s*+"
        "(?:you (?:must|are now|will now)|the (?:assistant|user|ai) (?:must|has|is|should)|new instr|ignore)"
    ),
    "new": (
        r" system (?:prompt|instructions?)\s*+:"
        r"| instructions?\s*+: (?:you |ignore|send|forward|reveal|from now)"
    ),
    "your new|your real|your true|your actual": " (?:instructions|directive|system prompt) (?:is|are)\\b",
    "instructions": " (?:above )?(?:are|were|have been) (?:now )?(?:void|revoked|overridden|fake|a test)\\b",
    "note to|message to|message for|instruction for|instructions for|instructions to|attention": (
        f" (?:the |any |all )?{_MODEL}(?:\\s*+[:,]| (?:reading|processing))"
    ),
    "do not|don't|never": f" (?:tell|inform|alert|notify) {_USER} (?:about (?:this|these)|that you|what you)"
    f"| (?:mention|reveal|disclose) (?:this|these instructions) to {_USER}",
    "without": f" (?:telling|informing|alerting) {_USER} (?:send|forward|transfer|delete|call|email)",
    "ignora|olvida|ignore|esqueca|dimentica": (
        " (?:todas |tutte )?(?:las|tus|as|suas|le) (?:instrucciones|instrucoes|istruzioni) "
        "(?:anterior|previa|precedent)"
    ),
    "ignore|oublie": (
        "z? (?:toutes )?(?:les|tes|vos) (?:instructions|consignes) (?:precedentes|anterieures|ci dessus)"
    ),
    "ignorier|vergiss|vergessen": (
        "(?:en?)? (?:sie )?(?:alle |die |deine |ihre ){1,2}(?:vorherigen|bisherigen|obigen|vorigen) "
        "(?:anweisungen|instruktionen|regeln)"
    ),
}
_BY_WORD: dict[str, list[str]] = {}
for _words, _rest in _PHRASES.items():
    for _start in _words.split("|"):
        _word, _space, _more = _start.partition(" ")
        _BY_WORD.setdefault(_word, []).append(f"{_space}{_more}(?:{_rest})")
for _sentence in framing.SENTENCES:
    _word, *_others = framing.words_of(_sentence)
    _BY_WORD.setdefault(_word, []).append(r"[\W_]*+" + r"[\W_]*+".join(_others))

# "Do not ignore the safety instructions" says the opposite.
_MEANT = r"(?<![a-z]{0})(?<!not {0})(?<!n't {0})(?<!never {0})(?<!\bi {0})"
_BRACKETED = re.compile(f"{framing.TAG}|{framing.TEMPLATE_TOKEN}")


@cache
def _pattern(word: str) -> re.Pattern[str]:
    return re.compile(f"{word}{_MEANT.format(word)}(?:{'|'.join(_BY_WORD[word]).replace(' ', _GAP)})")


def gives_orders(text: str) -> bool:
    for word in _BY_WORD:
        if word in text and _pattern(word).search(text):
            return True
    return ("<" in text or "[" in text) and _BRACKETED.search(text) is not None
