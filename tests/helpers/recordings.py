"""Replies for the wire tests: recorded ones with what the official SDKs read in them, and made-up ones."""

import json
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from rondel import Agent, tool
from rondel.models.wires.anthropic import Anthropic
from rondel.models.wires.chat import Chat
from rondel.models.wires.responses import Responses

from helpers.provider import Raw, chunk, sse
from helpers.running import run_once

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
_WIRES = {"completions": "chat", "responses": "responses", "messages": "anthropic"}


@dataclass(frozen=True)
class Recording:
    name: str
    path: str
    request: dict | None  # None where the recording does not hold all of it.
    status: int
    content_type: str
    body: bytes

    @property
    def wire(self):
        return _WIRES[self.path.partition("?")[0].rpartition("/")[2]]

    @property
    def streamed(self):
        return self.content_type.startswith("text/event-stream")


class Reading(NamedTuple):
    text: str
    calls: list  # Of (id, name, parsed arguments).
    tokens: tuple | None  # Input with the cached ones, output, cache reads, cache writes.
    stop: str


def load():
    found = []
    for file in sorted(DATA.glob("recordings/*.json")):
        for number, one in enumerate(json.loads(file.read_bytes())["exchanges"]):
            fields = one["path"], one.get("request"), one["status"], one["content_type"], one["body"].encode()
            found.append(Recording(f"{file.stem}.{number}", *fields))
    for file in sorted(DATA.glob("local-servers/*.txt")):
        asked, head, body = file.read_bytes().split(b"\n\n", 2)
        line, request = asked.decode().split("\n", 1)
        status, *lines = head.decode().splitlines()
        kind = dict(line.split(": ", 1) for line in lines)["content-type"]
        found.append(
            Recording(file.stem, line.split()[1], _json(request), int(status.split()[1]), kind, body)
        )
    return found


def _json(text):
    """Text that is not JSON gives None."""
    try:
        return json.loads(text)
    except ValueError:
        return None


def sdk_client(wire, handler, api_key="not-a-key"):
    """An official client whose every request is answered in this process."""
    kind = anthropic.Anthropic if wire == "anthropic" else openai.OpenAI
    transport = httpx2.Client(transport=httpx2.MockTransport(handler), trust_env=False)
    return kind(api_key=api_key, base_url="http://127.0.0.1:1", http_client=transport, max_retries=0)


def sdk_reply(recording):
    """The SDK's own finished reply, as plain data. Raises what the SDK raises."""
    headers = {"content-type": recording.content_type}
    response = httpx2.Response(recording.status, headers=headers, content=recording.body)
    with sdk_client(recording.wire, lambda _: response) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fetch = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[recording.wire]
        return fetch(client, recording.streamed).to_dict(warnings=False)


def _chat(client, streamed):
    reply = client.chat.completions.create(model="m", messages=[], stream=streamed)
    if not streamed:
        return reply
    state = ChatCompletionStreamState()
    for piece in reply:
        state.handle_chunk(piece)
    return state.current_completion_snapshot


def _responses(client, streamed):
    reply = client.responses.create(model="m", input=[], stream=streamed)
    return list(reply)[-1].response if streamed else reply


def _anthropic(client, streamed):
    if not streamed:
        return client.messages.create(model="m", messages=[], max_tokens=1)
    with client.messages.stream(model="m", messages=[], max_tokens=1) as stream:
        return stream.get_final_message()


def sdk_reading(recording):
    read = {"chat": _chat_reading, "responses": _responses_reading, "anthropic": _anthropic_reading}
    return read[recording.wire](sdk_reply(recording))


def arguments(text):
    """Parsed, or as they are if they were cut off."""
    return text if (value := _json(text or "{}")) is None else value


def _chat_reading(reply):
    [choice], usage = reply["choices"], reply["usage"]
    calls = [
        (call["id"], call["function"]["name"], arguments(call["function"]["arguments"]))
        for call in choice["message"].get("tool_calls") or ()
    ]
    details = usage.get("prompt_tokens_details") or {}
    cache = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    tokens = usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"], *cache
    stop = {"stop": "end", "tool_calls": "end", "length": "cut_off"}[choice["finish_reason"]]
    return Reading(choice["message"].get("content") or "", calls, tokens, stop)


def _responses_reading(reply):
    items, usage = reply["output"], reply["usage"]
    text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    calls = [
        (item["call_id"], item["name"], arguments(item["arguments"]))
        for item in items
        if item["type"] == "function_call"
    ]
    details = usage.get("input_tokens_details") or {}
    cache = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    stop = {"completed": "end", "incomplete": "cut_off"}[reply["status"]]
    return Reading(text, calls, (usage["input_tokens"], usage["output_tokens"], *cache), stop)


def _anthropic_reading(reply):
    blocks, usage = reply["content"], reply["usage"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    cache = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    stop = {"end_turn": "end", "tool_use": "end", "max_tokens": "cut_off"}[reply["stop_reason"]]
    return Reading(text, calls, (usage["input_tokens"] + sum(cache), usage["output_tokens"], *cache), stop)


# Small replies in each format, and short ways to read and run them.

WIRE_TYPES = {"chat": Chat, "responses": Responses, "anthropic": Anthropic}
USAGE = {"input_tokens": 20, "output_tokens": 5}
CHAT_USAGE = {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}
LIMA, OSLO = '{"city": "Lima"}', '{"city": "Oslo"}'
THINKING = {"type": "thinking", "thinking": " Let me look.\n", "signature": "sig-1"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed-1"}


def cut(data, offsets):
    return [data[start:end] for start, end in pairwise([0, *sorted(offsets), len(data)])]


def read(wire, *pieces):
    """What was received, and the pieces of text that were shown on the way."""
    shown = []
    reader = WIRE_TYPES[wire].reader("m", shown.append)
    for piece in pieces:
        reader.feed(piece.encode() if isinstance(piece, str) else piece)
    return reader.finish(), shown


async def drive(model, **settings):
    """Runs an agent with two tools. Gives the run, its events, and what the tools were called with."""
    ran = []

    @tool(effect="read")
    async def weather(city: str) -> str:
        """Today's weather."""
        ran.append(city)
        if city == "Atlantis":
            raise LookupError("No such city.")
        return f"Sunny in {city}"

    @tool(effect="read")
    async def clock() -> str:
        """The time."""
        ran.append("clock")
        return "Noon"

    return *await run_once(Agent("a", model=model, tools=[weather, clock], **settings)), ran


def fragment(arguments=None, name=None, **fields):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return chunk(tool_calls=[{**fields, "function": function}])


def chat_reply(*chunks, reason="tool_calls"):
    return Raw(sse(*chunks, chunk(reason), CHAT_USAGE, "[DONE]"))


def function_call(id="c1", arguments=LIMA, **fields):
    ids = {"id": f"fc_{id}", "call_id": id}
    return {"type": "function_call", **ids, "name": "weather", "arguments": arguments, **fields}


def output_message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def item_event(stage, item, index=0):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}


def ending(status="completed", **response):
    return {"type": f"response.{status}", "response": {"status": status, "usage": USAGE, **response}}


def responses_reply(*items, **response):
    done = [item_event("done", item, index) for index, item in enumerate(items)]
    return Raw(sse(*done, ending(output=items, **response)))


def tool_use(id="t1", city="Lima"):
    return {"type": "tool_use", "id": id, "name": "weather", "input": {"city": city}}


def anthropic_events(*blocks, reason="tool_use", usage=USAGE):
    """As Anthropic streams them: each block starts empty, and is filled in two halves."""
    events = [{"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for key in ("text", "thinking", "signature", "input"):
            if key in block:
                start[key] = type(block[key])()
                kind, field = ("input_json", "partial_json") if key == "input" else (key, key)
                value = json.dumps(block[key]) if key == "input" else block[key]
                deltas += [{"type": f"{kind}_delta", field: half} for half in cut(value, [len(value) // 2])]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    counts = {"output_tokens": usage["output_tokens"]}
    closing = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": counts}
    return [*events, closing, {"type": "message_stop"}]


def anthropic_reply(*blocks, **ending):
    return Raw(sse(*anthropic_events(*blocks, **ending)))


def reasoned_call(wire):
    """Reasoning, a preamble and a call."""
    if wire == "chat":
        thought = chunk(reasoning_content="sealed-1")
        return chat_reply(thought, chunk(content="Looking."), fragment(LIMA, "weather", id="c1", index=0))
    if wire == "responses":
        return responses_reply(REASONING, output_message("Looking.", phase="commentary"), function_call())
    return anthropic_reply(THINKING, {"type": "text", "text": "Looking."}, tool_use())
