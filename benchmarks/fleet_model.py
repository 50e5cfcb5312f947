"""A stand-in provider for the fleet's benchmarks. It prints its address.

fleet_model.py SECONDS_PER_REPLY [BILL_FILE]

A message that ends in "TOOL REF" gets a call of that tool, and its result gets an answer. The bill has a
line for each reply: the time, the REF, and the tokens in and out.
"""

import asyncio
import json
import os
import random
import re
import sys
import time

from aiohttp import web

DELAY = float(sys.argv[1])
BILL = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND) if sys.argv[2:] else None
REQUEST = re.compile(r"(\w+) (u\d+-\w+-\d+)")  # The chaos benchmark's may be amid other text.
ANSWER = ["That", " is", " all", " done", " now."]


def small_model(system, said):
    if system.startswith("Rewrite the"):
        return said.rpartition(": ")[2]
    if system.startswith("Split the"):
        facts = [{"text": text, "kind": "fact", "value": ""} for text in re.findall(r"\bI [^.]+", said)]
        return json.dumps({"facts": facts})
    return '{"verdicts": []}' if system.startswith("Compare two") else None


async def complete(request):
    raw = await request.read()
    body = json.loads(raw)
    messages = body["messages"]
    said = next(one["content"] for one in reversed(messages) if one["role"] == "user")
    tool, ref = (REQUEST.findall(said) or [["", "", *said.split()][-2:]])[-1]
    deltas, finish = [{"content": token} for token in ANSWER], "stop"
    if aside := small_model(messages[0]["content"], said):
        deltas = [{"content": aside}]
    elif messages[-1]["role"] == "user" and body.get("tools") and body.get("tool_choice") != "none":
        function = {"name": tool, "arguments": json.dumps({"question" if tool == "ask_user" else "ref": ref})}
        call = {"index": 0, "id": f"call_{len(messages)}", "type": "function", "function": function}
        deltas, finish = [{"tool_calls": [call]}], "tool_calls"
    usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 5, "total_tokens": len(raw) // 4 + 5}
    if BILL:
        os.write(BILL, f"{time.time()} {ref} {usage['prompt_tokens']} 5\n".encode())
    await asyncio.sleep(DELAY)

    if not body.get("stream"):
        message = {"role": "assistant", **(deltas[0] if finish != "stop" else {"content": "".join(ANSWER)})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        head = {"id": "reply", "object": "chat.completion", "created": 1, "model": "stand-in"}
        return web.json_response(head | {"choices": [choice], "usage": usage})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}]
    lines = "".join(f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"])
    return web.Response(text=lines, content_type="text/event-stream")


async def embed(request):
    """Vectors that mean nothing, of the usual size."""
    sources = map(random.Random, (await request.json())["input"])
    vectors = [[round(source.uniform(-1, 1), 3) for _ in range(384)] for source in sources]
    return web.json_response({"data": [{"index": n, "embedding": one} for n, one in enumerate(vectors)]})


async def main():
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.post("/v1/embeddings", embed)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with the benchmark.


asyncio.run(main())
