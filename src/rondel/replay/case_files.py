"""Writes a case into an eval file's YAML, and leaves the rest of the file as its author wrote it."""

import textwrap
from typing import Any

import yaml

from rondel.common import jsontext
from rondel.common.errors import ConfigError, Conflict

_HEAD = (
    "# Run it with `rondel eval FILE`. Say under `expect` what a right answer holds, as with `contains`.\n"
    "# It has a person's words, and erasure cannot reach it. Read it before you commit or share it.\n"
)
_NO_FOLDING = 10**9


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Double quotes carry any text unchanged. The other styles are for text that is simple enough.
        is_simple = data.replace("\n", "").isprintable() and not data.startswith(("\u201c", "\u2018"))
        style = ("|" if "\n" in data else None) if is_simple and not data.endswith("\n") else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def parsed(text: str) -> Any:
    """The value that the text is the JSON of, or else the text."""
    try:
        return jsontext.parse(text)
    except ValueError:
        return text


def with_case(text: str, settings: dict[str, str], case: dict[str, Any]) -> str:
    """`settings` are the agent and the tenant that the case is for."""
    if not text.strip():
        return f"{_HEAD}{_dumped(settings)}cases:\n{textwrap.indent(_dumped([case]), '  ')}"
    top, cases = _top_and_cases(text)
    for key, wanted in settings.items():
        if key in top and top[key].value != wanted:
            raise Conflict(
                f"The file's {key} is {top[key].value}, and the run's is {wanted}. Name another file."
            )
    named = (value.value for one in cases.value if one.id == "mapping" for _, value in one.value)
    if case["name"] in named:
        raise Conflict("The file has this run's case already.")
    end, added = cases.end_mark, textwrap.indent(_dumped([case]), " " * cases.start_mark.column)
    # The list ends where the file does, or where its next key starts.
    before, rest = text[: end.index].rstrip(" ").removesuffix("\n"), text[end.index :]
    return f"{before}\n{added}{' ' * end.column if rest else ''}{rest}"


def _top_and_cases(text: str) -> tuple[dict[str, Any], Any]:
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise ConfigError("The file is not valid YAML. `rondel eval` says where.") from None
    top = {str(key.value): value for key, value in root.value} if isinstance(root, yaml.MappingNode) else {}
    cases = top.get("cases", root)
    if not isinstance(cases, yaml.SequenceNode) or text[cases.start_mark.index] != "-":
        raise ConfigError("The file has no list of `cases`, each after a dash, to add to. Name another file.")
    return top, cases


def _dumped(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NO_FOLDING)
