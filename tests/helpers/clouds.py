"""A stand-in for each provider. It refuses what that provider's maker says is no request."""

import asyncio
import base64
import json
import struct
import zlib
from dataclasses import asdict, dataclass

from rondel import Model
from rondel.providers import Finish, ProviderError, Reasoning, ToolCall

from helpers import provider as plain
from helpers.cloud_types import problems
from helpers.provider import Raw, Request, Says, error, sse

SIGNATURE = "c2VhbGVkLTE="
# By kind: the model's name, and the format that it speaks.
KINDS = {
    "openai": ("openai:gpt-6.2-sol", "responses"),
    "openai-chat": ("openai-chat:qwen3", "chat"),
    "anthropic": ("anthropic:claude-sonnet-5-5", "anthropic"),
    "gemini": ("gemini:gemini-3.8-flash", "chat"),
    "openrouter": ("openrouter:deepseek/deepseek-v4-pro", "chat"),
    "ollama": ("ollama:qwen3", "chat"),
    "azure": ("azure:my-deployment", "responses"),
    "azure-mistral": ("azure:Mistral-Large-3", "chat"),
    "azure-claude": ("azure:claude-sonnet-5-5", "anthropic"),
    "bedrock-claude": ("bedrock:us.anthropic.claude-sonnet-5-5", "converse"),
    "bedrock-nova": ("bedrock:us.amazon.nova-pro-v1:0", "converse"),
    "bedrock-llama": ("bedrock:us.meta.llama4-maverick-17b-instruct-v1:0", "converse"),
    "vertex-gemini": ("vertex:gemini-3.8-flash", "gemini"),
    "vertex-claude": ("vertex:claude-sonnet-5-5", "vertex-claude"),
    "own": ("acme:large", "own"),
}
CLOUDS = [kind for kind in KINDS if kind.startswith(("azure", "bedrock", "vertex"))]
# What these servers add to Chat Completions, and so OpenAI's types lack.
_OWN_FIELDS = ("reasoning_content is unknown", "extra_content is unknown", "request.reasoning is unknown")


@dataclass
class Reply(Says):
    thinks: bool = False  # It opens with reasoning, sealed with SIGNATURE.
    cached: int = 0  # Of its input tokens.


class StandIn:
    def __init__(self, kind, server):
        self.kind, self.server = kind, server
        self.name, self.format = KINDS[kind]
        self.requests = server.requests
        self.refused = []

    def model(self, name=None, **settings):
        usual = {"price": {"input": 2, "output": 10, "cache_read": 1}}
        if self.kind == "own":
            usual["via"] = self
        else:
            address = self.server.url.removesuffix("/v1") if self.kind in CLOUDS else self.server.url
            usual |= {"base_url": address, "api_key": "stand-in-key-0001"}
            usual |= {"project": "shop"} if self.kind.startswith("vertex") else {}
        return Model(name or self.name, **usual | settings)

    def play(self, *replies):
        script = iter(replies)
        return self.answer(lambda request: next(script, None) or error(400, "The script has run out."))

    def answer(self, reply_to):
        def checked(request):
            if found := self._problems(request.json):
                self.refused += found
                return error(400, "; ".join(found))
            reply = reply_to(request)
            reply = Reply(reply) if isinstance(reply, str) else reply
            reply = Reply(**vars(reply)) if isinstance(reply, Says) else reply
            return self.raw(reply) if isinstance(reply, Reply) and self.kind != "own" else reply

        self.server.answer = checked
        return self

    def _problems(self, body):
        if self.kind == "own":
            return []
        found = [one for one in problems(self.format, body) if not one.endswith(_OWN_FIELDS)]
        if "mistral" in self.kind:
            roles = " ".join(message["role"] for message in body["messages"])
            found += ["Unexpected role 'user' after role 'tool'"] * ("tool user" in roles)
        return found

    def raw(self, reply):
        """Each event is a piece of its own."""
        events = _EVENTS[self.format](reply, len(self.requests))
        return Raw([frame(*one) if self.format == "converse" else sse(one) for one in events])

    async def stream(self, request):
        """As a provider of the user's own."""
        body = json.dumps(asdict(request), default=lambda data: base64.b64encode(data).decode())
        self.requests.append(seen := Request("", {}, body.encode(), 0))
        reply = self.server.answer(seen)
        if isinstance(reply, Raw):
            if reply.status != 200:
                raise ProviderError(json.loads(reply.body)["error"]["message"], status=reply.status)
            for piece in reply.body:
                yield piece if isinstance(piece, str) else await asyncio.sleep(piece)
            raise ConnectionError("It broke off.")
        if reply.thinks:
            yield Reasoning({"seal": SIGNATURE})
        for word in plain._words(reply.text):
            yield word
        for call in reply.calls:
            yield ToolCall(*call)
        yield Finish(
            *reply.usage or (), cached_tokens=reply.cached, stop="cut_off" if reply.cut_off else "end"
        )


def frame(name, payload, kind="event"):
    """One message of AWS's event stream."""
    headers = b"".join(
        struct.pack(f"!B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in ((":message-type", kind), (f":{kind}-type", name))
    )
    body = headers + json.dumps(payload).encode()
    prelude = struct.pack("!II", len(body) + 16, len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + body
    return message + struct.pack("!I", zlib.crc32(message))


def delta(index, **fields):
    return "contentBlockDelta", {"contentBlockIndex": index, "delta": fields, "p": "abcdefgh"}


def _converse(reply, number):
    yield "messageStart", {"role": "assistant"}
    if reply.thinks:
        yield delta(0, reasoningContent={"text": "Let me see."})
        yield delta(0, reasoningContent={"signature": SIGNATURE})
    yield from (delta(1, text=word) for word in plain._words(reply.text))
    for index, (id, name, arguments) in enumerate(plain._calls(reply, number), 2):
        start = {"toolUse": {"toolUseId": id, "name": name}}
        yield "contentBlockStart", {"contentBlockIndex": index, "start": start}
        yield from (delta(index, toolUse={"input": half}) for half in (arguments[:3], arguments[3:]))
        yield "contentBlockStop", {"contentBlockIndex": index}
    yield (
        "messageStop",
        {"stopReason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"},
    )
    if reply.usage:
        usage = {"inputTokens": reply.usage[0] - reply.cached, "outputTokens": reply.usage[1]}
        usage |= {"totalTokens": sum(reply.usage), "cacheReadInputTokens": reply.cached}
        yield "metadata", {"usage": usage, "metrics": {"latencyMs": 1}}


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


def _gemini(reply, number):
    yield from (candidate({"text": word}) for word in plain._words(reply.text))
    for place, (name, arguments) in enumerate(reply.calls):
        signed = {"thoughtSignature": SIGNATURE} if reply.thinks and not place else {}
        yield candidate({"functionCall": {"name": name, "args": arguments}, **signed})
    last = candidate({"text": ""}, finishReason="MAX_TOKENS" if reply.cut_off else "STOP")
    if reply.usage:
        usage = {"promptTokenCount": reply.usage[0], "cachedContentTokenCount": reply.cached}
        last["usageMetadata"] = usage | {"candidatesTokenCount": reply.usage[1] - 2, "thoughtsTokenCount": 2}
    yield last


def _chat(reply, number):
    if reply.thinks:
        yield plain.chunk(reasoning_content=SIGNATURE)
    for event in plain._chat(reply, number):
        if "usage" in event:
            event["usage"]["prompt_tokens_details"] = {"cached_tokens": reply.cached}
        yield event


def _responses(reply, number):
    *events, last = plain._responses(reply, number)
    if reply.thinks:
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
        last["response"]["output"].insert(0, thought)
    if reply.usage:
        last["response"]["usage"]["input_tokens_details"] = {"cached_tokens": reply.cached}
    return [*events, last]


def _anthropic(reply, number):
    start, *events = plain._anthropic(reply, number)
    if reply.usage:
        counts = {"input_tokens": reply.usage[0] - reply.cached, "cache_read_input_tokens": reply.cached}
        start["message"]["usage"] |= counts
    thought = {"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}
    return [
        start,
        *[{"type": "content_block_start", "index": 0, "content_block": thought}] * reply.thinks,
        *events,
    ]


_EVENTS = {"converse": _converse, "gemini": _gemini, "chat": _chat, "responses": _responses}
_EVENTS |= {"anthropic": _anthropic, "vertex-claude": _anthropic}
