"""Keeps configured secrets out of the journal and the logs."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

# Shorter values are placeholders such as "ollama", and would match ordinary words.
_SHORTEST = 8
REDACTED = "[secret]"
_SECRET_NAME = re.compile(r"(^|[_-])(API)?(KEY|SECRET|TOKEN|PASSWORD|AUTHORIZATION|COOKIE)($|[_-])", re.I)


def named_as_secret(values: Mapping[str, str]) -> list[str]:
    """The values of variables or headers with names such as STRIPE_KEY."""
    return [value.removeprefix("Bearer ") for name, value in values.items() if _SECRET_NAME.search(name)]


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        forms = {
            form
            for value in values
            if len(value) >= _SHORTEST
            for form in (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
        }
        # Longest first, so that a secret that holds another goes whole.
        self.forms = sorted(forms, key=lambda form: (-len(form), form))

    def redact(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, REDACTED)
        return text
