"""A scripted Chat Completions server, which does as `script.question` says. It prints its address."""

import asyncio
import functools
import json
import re
import sys

import script
from aiohttp import web

ASKED = re.compile(rb"rounds=(\d+) tokens=(\d+) delay=(\d+)")
STREAMED = re.compile(rb'"stream": ?true')


@functools.cache
def reply(results, rounds, tokens, streamed):
    if results < rounds:
        function = {"name": "weather", "arguments": '{"city": "Lima"}'}
        call = {"index": 0, "id": f"call_{results}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        deltas = [message]
    else:
        words = script.words(tokens)
        message, finish = {"role": "assistant", "content": "".join(words)}, "stop"
        deltas = [{"role": "assistant", "content": words[0]}, *({"content": word} for word in words[1:])]
    read, written = 120 + 30 * results, 12 if results < rounds else tokens
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": f"reply_{results}", "created": 1, "model": "scripted"}
    if not streamed:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage}).encode()
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode()


async def complete(request):
    # It is not parsed, because this process shares the machine with the one that is measured.
    raw = await request.read()
    rounds, tokens, delay = map(int, ASKED.search(raw).groups())
    streamed = bool(STREAMED.search(raw))
    if delay:
        await asyncio.sleep(delay / 1000)
    # Only a contender that sends every earlier result back ever gets the answer.
    body = reply(raw.count(b"Sunny in Lima"), rounds, tokens, streamed)
    return web.Response(body=body, content_type="text/event-stream" if streamed else "application/json")


async def main():
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with the benchmark.


asyncio.run(main())
