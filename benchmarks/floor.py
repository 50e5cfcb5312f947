"""The least that a durable two-pass run can do: aiohttp, and one SQLite row for each step.

The four steps are the message, the first reply, the tool's result and the answer. They are written with
`synchronous=FULL` and group commit. There is no budget, lease, thread, validation or event.
"""

import asyncio
import contextlib
import itertools
import json
import queue
import sqlite3
import threading

import aiohttp

TOOL = {
    "name": "weather",
    "description": "Today's weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def write_batches(path, jobs, loop):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("CREATE TABLE steps (run INTEGER, body TEXT)")
        while job := jobs.get():
            batch = [job, *(jobs.get() for _ in range(jobs.qsize()))]
            db.execute("BEGIN")
            db.executemany("INSERT INTO steps VALUES (?, ?)", [row for row, _ in batch])
            db.execute("COMMIT")
            loop.call_soon_threadsafe(resolve, batch)


def resolve(batch):
    for _, written in batch:
        written.set_result(None)


async def ask(session, url, messages):
    tools = [{"type": "function", "function": TOOL}]
    body = {"model": "scripted", "stream": True, "messages": messages, "tools": tools}
    text, calls = [], []
    async with session.post(f"{url}/chat/completions", json=body) as response:
        for line in (await response.read()).splitlines():
            if line.startswith(b"data: {") and (choices := json.loads(line[6:])["choices"]):
                text.append(choices[0]["delta"].get("content", ""))
                calls += choices[0]["delta"].get("tool_calls", [])
    return {"role": "assistant", "content": "".join(text), "tool_calls": calls}


@contextlib.asynccontextmanager
async def contender(url, path, weather, instructions):
    loop, jobs, numbers = asyncio.get_running_loop(), queue.SimpleQueue(), itertools.count()
    writer = threading.Thread(target=write_batches, args=(path, jobs, loop))
    writer.start()

    async def run(question):
        number, messages = next(numbers), [{"role": "system", "content": instructions}]

        async def step(message):
            messages.append(message)
            jobs.put(((number, json.dumps(message)), written := loop.create_future()))
            await written

        await step({"role": "user", "content": question})
        while True:
            await step(reply := await ask(session, url, messages))
            if not reply["tool_calls"]:
                return reply["content"]
            for call in reply["tool_calls"]:
                result = await weather(**json.loads(call["function"]["arguments"]))
                await step({"role": "tool", "tool_call_id": call["id"], "content": result})

    try:
        async with aiohttp.ClientSession() as session:
            yield run
    finally:
        jobs.put(None)
        writer.join()
