"""YAML in which a value stays what was written: `no`, `1.10`, `007` and `12:30` are text."""

import itertools
import re
from typing import Any

import yaml

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_NO_COMMENT = re.compile(r" +#\d")
_MOST_CHARS = 2 * limits.SETTINGS_FILE_BYTES
_CHARS_PER_VALUE = 20
_HINTS = {
    "mapping values are not allowed": " Put quotes round text that holds a colon.",
    "'\\t'": " Indent with spaces, not tabs.",
    "escape": " Put text with a backslash in 'single quotes'.",
}


def parse(name: str, text: str) -> Any:
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        if root is not None and _size(root, {}) > _MOST_CHARS:
            raise ConfigError(
                f"{name} holds more than {_MOST_CHARS:,} characters once its aliases are written out."
            )
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for sign, hint in _HINTS.items() if sign in problem), "")
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{name}, line {line} is not valid YAML: {problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ConfigError(f"{name} is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise ConfigError(f"{name} is nested more than {limits.JSON_DEPTH} levels deep.") from None
    return None if root is None else _Builder(name, text).value(root, 0)


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """The size of a node with its aliases written out.

    Each alias is measured once, however often it is used.
    """
    if node not in known:
        known[node] = _MOST_CHARS  # So one that holds itself is too large.
        if isinstance(node, yaml.ScalarNode):
            inner = len(node.value)
        else:
            below = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            inner = sum(_size(one, known) for one in below)
        known[node] = _CHARS_PER_VALUE + inner
    return known[node]


class _Builder:
    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text

    def value(self, node: yaml.Node, depth: int) -> Any:
        if depth > limits.JSON_DEPTH:
            raise self._wrong(node, f"it is nested more than {limits.JSON_DEPTH} levels deep")
        if node.tag not in _PLAIN_TAGS:
            raise self._wrong(node, "tags are not read. Put quotes round text that starts with !")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._table(node, depth)
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node)

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        text = node.value
        if node.style:
            return text
        if node.end_mark and _NO_COMMENT.match(self._text, node.end_mark.index):
            raise self._wrong(node, "YAML would drop all from the # on. Put quotes round the text")
        if text.startswith(("\u201c", "\u2018")) and text.endswith(("\u201d", "\u2019")):
            raise self._wrong(node, "the text is in curly quotes. Use straight ones")
        if text in _WORDS:
            return _WORDS[text]
        # Only a number that reads back the same, so that nothing is lost where text is wanted.
        if _NUMBER.fullmatch(text) and jsontext.dumps(number := jsontext.parse(text)) == text:
            return number
        return text

    def _table(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._wrong(key, "a key must be text. Put quotes round text that starts with { or [")
            if key.value in own:
                raise self._wrong(key, f"{key.value[:100]!r} is given twice. Remove one, or use a list")
            value = self.value(item, depth + 1)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise self._wrong(key, "<< takes a table, or a list of tables")
                merged = other | merged
        return merged | own

    def _wrong(self, node: yaml.Node, why: str) -> ConfigError:
        return ConfigError(f"{self._name}, line {node.start_mark.line + 1}: {why}.")
