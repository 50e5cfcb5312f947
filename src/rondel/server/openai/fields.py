"""The fields of OpenAI's two requests. Each is honoured, refused by name, or named as a hint not taken."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field

from rondel.common import jsontext
from rondel.common.errors import ConfigError, nearest
from rondel.server.answers import Problem
from rondel.settings.tools.schema import output_schema

TokenLimit = Annotated[int, Field(ge=1)]

# These tune or label a call of a model, which is the agent's to do. Many clients cannot leave them out.
_HINTS = frozenset(
    [
        "temperature",
        "top_p",
        "frequency_penalty",
        "presence_penalty",
        "logit_bias",
        "seed",
        "reasoning",
        "reasoning_effort",
        "verbosity",
        "prediction",
        "parallel_tool_calls",
        "service_tier",
        "store",
        "metadata",
        "safety_identifier",
        "include",
        "truncation",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "context_management",
    ]
)
_OWN_TOOLS = "The agent calls its own tools, and none of the client's."
# These would change what comes back. Each has its reason, and the values that ask for nothing.
_REFUSED: dict[str, tuple[str, tuple[Any, ...]]] = {
    "tools": (_OWN_TOOLS, ([],)),
    "functions": (_OWN_TOOLS, ([],)),
    "web_search_options": (_OWN_TOOLS, ()),
    "function_call": ("Use `tool_choice`.", ("auto",)),
    "max_tool_calls": ("The agent's budget bounds its calls.", ()),
    "stop": ("An answer is checked and stored whole.", ([], "")),
    "logprobs": ("An answer is not one call's tokens.", (False,)),
    "top_logprobs": ("An answer is not one call's tokens.", (0,)),
    "modalities": ("An agent answers in text.", (["text"],)),
    "audio": ("An agent answers in text.", ()),
    "moderation": ("The agent has its own guards.", ()),
    "prompt": ("There are no stored prompts. Use `instructions`.", ()),
    "background": ("Use POST /v1/runs, whose run outlives its connection.", (False,)),
}
_SCHEMA_CHARS = 50_000
_SCHEMA_NODES = 10_000


class JsonSchema(BaseModel):
    shape: dict[str, Any] | None = Field(None, alias="schema")
    description: str | None = None


class CommonRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str = Field(description="An agent's name.")
    stream: bool | None = None
    tool_choice: Any = Field(None, description="`auto`, or `none` for a run with no tools.")
    n: int | None = Field(None, description="Only 1.")
    user: str | None = Field(None, description="Whom a service key acts for.")

    def hints(self) -> list[str]:
        """The names of the hints that it sets.

        Raises a Problem for any field that is neither a hint nor honoured.
        """
        if self.tool_choice not in (None, "auto", "none"):
            refuse("tool_choice", "It can be `auto` or `none`.")
        if self.n not in (None, 1):
            refuse("n", "A run has one answer.")
        given = {name: value for name, value in (self.model_extra or {}).items() if value is not None}
        for name, value in given.items():
            if name in _REFUSED:
                why, harmless = _REFUSED[name]
                if value not in harmless and not (why == _OWN_TOOLS and self.tool_choice == "none"):
                    refuse(name, why)
            elif name not in _HINTS:
                refuse(name[:100], nearest(name[:100], [*type(self).model_fields]))
        return sorted(given.keys() & _HINTS)


def refuse(field: str, why: str) -> NoReturn:
    raise Problem(422, f"`{field}` is not supported here. {why}", field=field)


def schema_of(
    field: str,
    type: Literal["text", "json_object", "json_schema"],
    given: JsonSchema | None,
    *,
    by_user: bool,
) -> dict[str, Any] | None:
    if type != "json_schema":
        return {"type": "object"} if type == "json_object" else None
    if given is None or not given.shape:
        raise Problem(422, f"`{field}` has the type json_schema, and no schema.", field=field)
    schema = ({"description": given.description} if given.description else {}) | given.shape
    if len(jsontext.dumps(schema)) > _SCHEMA_CHARS:
        refuse(field, f"Its schema is longer than {_SCHEMA_CHARS:,} characters.")
    if by_user and not _is_quick_to_check(schema):
        refuse(
            field, "With a user's key, a schema may have no patterns, and only plain references with no loop."
        )
    try:
        return output_schema(schema)
    except (ConfigError, RecursionError) as error:
        raise Problem(422, f"The schema in `{field}` cannot be used: {error}", field=field) from None


def _is_quick_to_check(schema: dict[str, Any]) -> bool:
    """Whether a schema has no pattern and no loop of references.

    Either would let one person hold a worker up.
    """
    named = {f"#/{at}/{name}": one for at in ("$defs", "definitions") for name, one in _items(schema.get(at))}
    left: list[Any] = [schema]
    for _ in range(_SCHEMA_NODES):
        if not left:
            return True
        node = left.pop()
        left += node if isinstance(node, list) else []
        for key, value in _items(node):
            is_keyword = isinstance(value, str)  # A property of the same name has a schema.
            if key == "patternProperties" or (
                is_keyword and key in ("pattern", "$id", "$dynamicRef", "$recursiveRef")
            ):
                return False
            if (
                key == "$ref"
                and is_keyword
                and (value not in named or value.count("/") != 2 or "%" in value or "~" in value)
            ):
                return False
            left.append(named[value] if key == "$ref" and is_keyword else value)
    return False


def _items(node: Any) -> Iterator[tuple[str, Any]]:
    return iter(node.items() if isinstance(node, Mapping) else ())
