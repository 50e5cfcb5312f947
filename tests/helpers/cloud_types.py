"""Checks a request against its maker's own request model, and against the rules that no such model holds."""

import base64
import hashlib
import hmac
import json
import re
from functools import cache
from urllib.parse import quote

from pydantic import ValidationError

from helpers import sdk_types


def problems(format, body):
    if format == "converse":
        return _shape_problems(body | {"modelId": "a.b"}, _converse_input(), "request") or _converse_rules(
            body
        )
    if format == "gemini":
        return _gemini_problems(body)
    if format == "vertex-claude":
        found = [f"request.{key} is refused" for key in ("model", "cache_control") if key in body]
        found += ["request.anthropic_version is missing"] * ("anthropic_version" not in body)
        rest = {key: value for key, value in body.items() if key != "anthropic_version"}
        return found + sdk_types.problems("anthropic", rest | {"model": "claude"})
    return sdk_types.problems(format, body)


@cache
def _converse_input():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("ConverseStream").input_shape


_KINDS = {"string": str, "blob": str, "list": list, "map": dict, "structure": dict, "boolean": bool}
_KINDS |= {"integer": int, "long": int, "float": int | float}


def _shape_problems(value, shape, path):
    """botocore's own validator passes a wrong enum, pattern or greatest length, so its model is walked."""
    rules, kind = shape.metadata, shape.type_name
    if rules.get("document"):
        return []
    if not isinstance(value, _KINDS[kind]):
        return [f"{path} is no {kind}"]
    if kind == "blob":
        value = base64.b64decode(value, validate=True)
    size = value if isinstance(value, int | float) else len(value)
    broken = {
        "is out of bounds": not rules.get("min", size) <= size <= rules.get("max", size),
        "is not among its choices": "enum" in rules and value not in rules["enum"],
        "does not match its pattern": "pattern" in rules and not re.fullmatch(rules["pattern"], value),
        "must have one member": rules.get("union") and len(value) != 1,
    }
    found = [f"{path} {how}" for how, is_so in broken.items() if is_so]
    if kind == "structure":
        found += [f"{path}.{key} is missing" for key in shape.required_members if key not in value]
        for key, inner in value.items():
            known = shape.members.get(key)
            found += _shape_problems(inner, known, f"{path}.{key}") if known else [f"{path}.{key} is unknown"]
    for at, item in enumerate(value) if kind == "list" else ():
        found += _shape_problems(item, shape.member, f"{path}[{at}]")
    for key, item in value.items() if kind == "map" else ():
        found += _shape_problems(key, shape.key, path) + _shape_problems(item, shape.value, f"{path}.{key}")
    return found


def _converse_rules(body):
    messages = body["messages"]
    blocks = [block for message in messages for block in message["content"]]

    def ids(message, kind):
        return [block[kind]["toolUseId"] for block in message["content"] if kind in block]

    broken = {
        "turns must alternate from the user's": any(
            message["role"] != ("user", "assistant")[at % 2] for at, message in enumerate(messages)
        ),
        "a turn is empty": not all(message["content"] for message in messages),
        "a text is blank": any(not block.get("text", "x").strip() for block in blocks),
        "toolConfig must be defined": "toolConfig" not in body and any("toolUse" in one for one in blocks),
        "calls and results differ": [[], *(ids(one, "toolUse") for one in messages)]
        != [*(ids(one, "toolResult") for one in messages), []],
        "a turn of results holds something else": any(
            ids(one, "toolResult")
            and any(block.keys() - {"toolResult", "cachePoint"} for block in one["content"])
            for one in messages
        ),
        "there are over four cache points": json.dumps(body).count('"cachePoint"') > 4,
    }
    return [how for how, is_so in broken.items() if is_so]


def _gemini_problems(body):
    from google.genai import types

    kinds = {"contents": types.Content, "systemInstruction": types.Content, "tools": types.Tool}
    kinds |= {"toolConfig": types.ToolConfig, "generationConfig": types.GenerationConfig}
    found = [f"request.{key} is unknown" for key in body if key not in kinds]
    for key in body.keys() & kinds.keys():
        for one in body[key] if isinstance(body[key], list) else [body[key]]:
            try:
                # For a value that an enum lacks it only warns, which the tests' settings make an error.
                kinds[key].model_validate_json(json.dumps(one))
            except (ValidationError, UserWarning) as error:
                found.append(f"request.{key}: {error}")
    for turn, after in zip(body["contents"], [*body["contents"][1:], {"parts": []}], strict=True):
        if calls := [part for part in turn["parts"] if "functionCall" in part]:
            answered = [part.get("functionResponse", {}).get("name") for part in after["parts"]]
            found += ["calls and results differ"] * (
                answered != [one["functionCall"]["name"] for one in calls]
            )
            found += ["a call has no thought_signature"] * ("thoughtSignature" not in calls[0])
    return found


def is_signed(request, secret, region):
    """Signature Version 4, worked out from the bytes that arrived and without botocore."""
    fields = dict(re.findall(r"(\w+)=([^,]+)", request.headers.get("authorization", "")))
    names = fields.get("SignedHeaders", "").split(";")
    if not {"host", *(name for name in request.headers if name.startswith("x-amz"))} <= set(names):
        return False
    moment = request.headers["x-amz-date"]
    scope = [moment[:8], region, "bedrock", "aws4_request"]
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names)
    lines = ["POST", quote(path), query, headers, ";".join(names), hashlib.sha256(request.raw).hexdigest()]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in [*scope, "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), digest])]:
        key = hmac.digest(key, step.encode(), "sha256")
    return fields["Signature"] == key.hex()
