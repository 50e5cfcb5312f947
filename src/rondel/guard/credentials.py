"""What credentials look like."""

import re

from rondel.guard.scanner import Shape, Shapes, run_of

SEEN_WHOLE = 80  # A match this long may be only the beginning of a key.

_KEY = "[A-Za-z0-9_-]"
_PLAIN = "[A-Za-z0-9]"
_TOKEN = "[A-Za-z0-9_~+/=-]"
_BASE64 = "[A-Za-z0-9+/=]"
_REST_OF_KEY = run_of(_KEY)
_REST_OF_TOKEN = Shapes(Shape(rf"\.?{_TOKEN}{{1,256}}+", starts_word=False))

_GAP = r"""(?:\\[nr]|[\s>"',]){0,24}"""
_KEY_LABEL = "[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_KEY_LINE = (
    rf"{_GAP}(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{{1,80}}+|{_BASE64}{{16,256}}+"
    rf"|(?:{_BASE64}{{1,15}}+{_GAP}){{0,2}}-----END {_KEY_LABEL})|{_BASE64}{{1,15}}+"
)

_STAND_IN = re.compile(
    r"(?i:(?:my|your|db)?[_-]?(?:pass(?:word|wd)?|pwd?|secret)|[*x.]+)"
    r"|[$#]?\{.*\}|<.*>|\[.*\]|\$\(.*\)|%(?:\(\w+\))?s|%[A-Z_]+%|\$[A-Z_]+|\$[a-z_]{1,15}"
)


def _random(text: str) -> bool:
    """Not words, such as YOUR_ACCESS_TOKEN_HERE or sk-learn-compatible-models."""
    return any(len(part) > 15 or not part.isalpha() for part in re.split("[_/-]", text) if part)


def is_placeholder(password: str) -> bool:
    return bool(_STAND_IN.fullmatch(password))


def _key(pattern: str) -> Shape:
    return Shape(f"(?:{pattern}){_KEY}{{0,{SEEN_WHOLE}}}+", tail=_REST_OF_KEY)


# These two are known only by where they stand. The others have a format of their own.
TOKENS = [
    Shape(rf"{word} ({_TOKEN}{{16,80}}+|{_TOKEN}{{1,15}}+\.{_TOKEN}{{16,80}}+)", _random, _REST_OF_TOKEN)
    for word in ("Bearer", "bearer", "BEARER", "Authorization: Basic")
]
URL_PASSWORD = Shape(
    r"""://[^\s:/@"]{0,128}+:([^\s/?"]{1,256})@(?:\[::1\]|[\w.-]{0,253}+)""",
    lambda text: not is_placeholder(text),
    starts_word=False,
)
PRIVATE_KEY = Shape(
    f"-----BEGIN {_KEY_LABEL}(?:{_KEY_LINE})",
    tail=Shapes(Shape(_KEY_LINE, starts_word=False)),
    starts_word=False,
)
CREDENTIALS = Shapes(
    Shape(f"sk-{_KEY}{{20,80}}+", _random, _REST_OF_KEY),  # OpenAI, Anthropic, OpenRouter, DeepSeek
    _key(f"sk_(?:live|test)_{_PLAIN}{{16}}|rk_(?:live|test)_{_PLAIN}{{16}}|whsec_{_BASE64}{{24,90}}+"),
    Shape("A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])"),  # AWS
    _key(f"AIza{_KEY}{{30}}|GOCSPX-{_KEY}{{20}}"),  # Google
    _key(f"gh[pousr]_{_PLAIN}{{30}}|github_pat_{_KEY}{{22}}|glpat-{_KEY}{{20}}"),
    _key(f"xox[abeprs]-{_KEY}{{10}}|xapp-[0-9]-{_KEY}{{10}}"),  # Slack
    _key(f"gsk_{_PLAIN}{{30}}|xai-{_PLAIN}{{30}}|hf_{_PLAIN}{{30}}|pplx-{_PLAIN}{{30}}"),
    _key(f"npm_{_PLAIN}{{30}}|pypi-AgE{_KEY}{{30}}|shp(?:at|ss|ca)_{_PLAIN}{{30}}|dop_v1_{_PLAIN}{{30}}"),
    Shape(rf"ya29\.{_KEY}{{20}}|SG\.{_KEY}{{20,30}}+\.{_KEY}{{20}}", tail=_REST_OF_TOKEN),  # Google, SendGrid
    Shape(rf"eyJ{_KEY}{{8,400}}+\.{_KEY}{{2}}|eyJ{_KEY}{{401}}", tail=_REST_OF_TOKEN),  # JWT
    *TOKENS,
    *(
        Shape(rf"""{name}["']? ?[=:] ?["']?({_BASE64}{{40}})""", tail=run_of(_BASE64))
        for name in ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey", "AccountKey")
    ),
    URL_PASSWORD,
    PRIVATE_KEY,
)
