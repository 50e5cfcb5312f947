"""A scripted Chat Completions server: one tool call, then a five-token answer. It prints its address."""

import asyncio
import json
import sys

from aiohttp import web

ANSWER = ["It", " is", " sunny", " in", " Lima."]
CALL = {
    "index": 0,
    "id": "call_1",
    "type": "function",
    "function": {"name": "weather", "arguments": '{"city": "Lima"}'},
}


def stream(deltas: list[dict], finish_reason: str) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    chunks = [{"choices": [choice]} for choice in choices]
    chunks.append({"choices": [], "usage": {"prompt_tokens": 60, "completion_tokens": 5}})
    return "".join(f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"]).encode()


ASKS = stream([{"role": "assistant", "tool_calls": [CALL]}], "tool_calls")
ANSWERS = stream([{"content": token} for token in ANSWER], "stop")


async def complete(request: web.Request) -> web.Response:
    last = (await request.json())["messages"][-1]
    has_result = last["role"] == "tool" and last["content"] == "Sunny in Lima"
    return web.Response(body=ANSWERS if has_result else ASKS, content_type="text/event-stream")


async def main() -> None:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with the benchmark.


asyncio.run(main())
