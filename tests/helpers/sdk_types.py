"""Checks a request against the official SDKs' own request types.

pydantic would let unknown keys through and put off checking an Iterable, so the types are walked here.
"""

import os
import types
from collections.abc import Iterable, Mapping
from functools import cache
from typing import IO, Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

REQUEST_TYPES = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}


def problems(wire, body):
    return _problems(body, REQUEST_TYPES[wire], "request")


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _is_required(hint):
    return get_origin(hint) is Required or (get_origin(hint) is Annotated and _is_required(get_args(hint)[0]))


def _problems(value, kind, path):
    origin, arguments = get_origin(kind), get_args(kind)
    wrong = [f"{path} cannot be {value!r:.60}"]
    if kind in (object, Any):
        return []
    if origin in (Required, NotRequired, Annotated):
        return _problems(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        attempts = [_problems(value, one, path) for one in arguments]
        # A branch that is wrong in one of its parts says more than one that is wrong as a whole.
        return min(attempts, key=lambda found: (found == wrong, len(found)))
    if origin is IO or os.PathLike in (origin, kind):
        return wrong  # The SDKs also read files, which JSON is not.
    if origin is Literal:
        return [] if any(type(value) is type(one) and value == one for one in arguments) else wrong
    if is_typeddict(kind):
        return _table_problems(value, _fields(kind), path) if isinstance(value, dict) else wrong
    if origin in (dict, Mapping):
        if not isinstance(value, dict):
            return wrong
        return [one for key in value for one in _problems(value[key], arguments[1], f"{path}.{key}")]
    if origin is not None and issubclass(origin, Iterable):
        if not isinstance(value, list):
            return wrong
        return [
            one for at, item in enumerate(value) for one in _problems(item, arguments[0], f"{path}[{at}]")
        ]
    if kind in (str, int, bool, float, types.NoneType):
        return [] if type(value) is kind or (kind, type(value)) == (float, int) else wrong
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return wrong  # The SDKs also take their own reply objects, which JSON is not.
    raise NotImplementedError(f"{path}: {kind}")


def _table_problems(value, fields, path):
    found = [f"{path}.{key} is unknown" for key in value if key not in fields]
    for key, hint in fields.items():
        if key in value:
            found += _problems(value[key], hint, f"{path}.{key}")
        elif _is_required(hint):
            found.append(f"{path}.{key} is missing")
    return found
