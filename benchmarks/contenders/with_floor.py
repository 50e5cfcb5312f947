"""The least that a durable run can do: aiohttp, and one SQLite row for each step.

A two-pass run has four: the message, the first reply, the tool's result and the answer. They are written with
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
import script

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


async def deltas(session, url, messages):
    tools = [{"type": "function", "function": TOOL}]
    body = {"model": "scripted", "stream": True, "messages": messages, "tools": tools}
    async with session.post(f"{url}/chat/completions", json=body) as response:
        lines = (await response.read()).splitlines()
    chunks = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
    return [chunk["choices"][0]["delta"] for chunk in chunks if chunk["choices"]]


@contextlib.asynccontextmanager
async def contender(url, path):
    loop, jobs, numbers = asyncio.get_running_loop(), queue.SimpleQueue(), itertools.count()
    writer = threading.Thread(target=write_batches, args=(path, jobs, loop))
    writer.start()

    async def stream(question):
        number, messages = next(numbers), [{"role": "system", "content": script.INSTRUCTIONS}]

        async def step(message):
            messages.append(message)
            jobs.put(((number, json.dumps(message)), written := loop.create_future()))
            await written

        await step({"role": "user", "content": question})
        while True:
            text, calls = [], []
            for delta in await deltas(session, url, messages):
                calls += delta.get("tool_calls", [])
                if delta.get("content"):
                    text.append(delta["content"])
                    yield text[-1]
            await step({"role": "assistant", "content": "".join(text), "tool_calls": calls})
            if not calls:
                return
            for call in calls:
                result = await script.weather(**json.loads(call["function"]["arguments"]))
                await step({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def run(question):
        return "".join([piece async for piece in stream(question)])

    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield run, stream
    finally:
        jobs.put(None)
        writer.join()
