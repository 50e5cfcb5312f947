"""What one noisy caller of `rondel serve` costs a quiet user of the same tenant.

scripts/uv run benchmarks/neighbours.py [--scale 1] [--only NAME ...]

Each case has a new server. It prints the quiet user's 95th percentile for a whole turn, alone and beside the
noise, the longest wait of a request that needs only the event loop, and the server's CPU time and peak
memory, from Linux's /proc. The aim is within 3 times or within 250 ms, and under 1 GB.
"""

import argparse
import asyncio
import base64
import contextlib
import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from rondel import Runtime
from rondel.service.operating import keys

MODEL_SECONDS = {"quick": 0.02, "scarce": 0.3}
SETTINGS = """
drain_seconds = 0
embedder = {{ name = "openai:stand-in", base_url = "http://127.0.0.1:{port}/v1" }}
[server]
requests_per_minute = {{ user = 0 }}  # The quiet user is sampled more often than the default allows.
[models.quick]
name = "openai-chat:stand-in"
base_url = "http://127.0.0.1:{port}/quick"
price = {{ input = 0, output = 0 }}
[models.scarce]
name = "openai-chat:stand-in"
base_url = "http://127.0.0.1:{port}/scarce"
price = {{ input = 0, output = 0 }}
concurrency = 5
[agents.plain]
model = "quick"
public = true
budget = {{ tokens = 100_000_000 }}
[agents.remembering]
model = "quick"
public = true
memory = true
[agents.scarce]
model = "scarce"
public = true
"""
JSON = {"content-type": "application/json"}
SEEDS = 250


def stand_in():
    async def complete(request):
        async for _ in request.content.iter_any():
            pass
        await asyncio.sleep(MODEL_SECONDS[request.match_info["model"]])
        choice = {"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}
        text = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")

    async def embed(request):
        draws = [random.Random(text[:100]) for text in (await request.json())["input"]]
        vectors = [[round(draw.gauss(), 3) for _ in range(384)] for draw in draws]
        return web.json_response({"data": [{"index": n, "embedding": one} for n, one in enumerate(vectors)]})

    app = web.Application(client_max_size=10**8)
    app.router.add_post("/{model}/chat/completions", complete)
    app.router.add_post("/v1/embeddings", embed)
    return web.AppRunner(app, access_log=None)


async def fill(folder, scale):
    """Stores 50,000 memories of the user `hoarder`, and 210,000 rows of spend. Gives each caller's key."""
    async with Runtime.from_config(folder / "rondel.toml", worker=False) as runtime:
        notes = [{"text": f"Note {n} is about trail {n % 17} and friend {n % 29}."} for n in range(SEEDS)]
        await runtime.memory.add(notes, user="hoarder")
        made = {
            user: (await keys.create(runtime, "user", tenant="default", user=user))[1]
            for user in ("quiet", "noisy", "hoarder")
        }
        made["service"] = (await keys.create(runtime, "service", tenant="default"))[1]
    with contextlib.closing(sqlite3.connect(folder / "rondel.db")) as db, db:
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('memories')")]
        changed = {"n": f"n + ?1 * {SEEDS}", "id": "id || ?1", "digest": "digest || ?1", "at": "at - ?1"}
        values = ", ".join(changed.get(name, f'"{name}"') for name in columns)
        copies = [(copy,) for copy in range(1, round(50_000 * scale / SEEDS))]
        db.executemany(f"INSERT INTO memories SELECT {values} FROM memories WHERE n < {SEEDS}", copies)
        db.execute("UPDATE people SET next_n = (SELECT max(n) + 1 FROM memories)")
        today = int(time.time() // 86_400)
        db.executemany(
            "INSERT INTO spend VALUES (?, 'default', ?, 'plain', 1, 0, 100, 10, 0, ?, 0, 0, 0, 0, 0, 0)",
            [(today - day, f"user {n}", n) for day in range(30) for n in range(round(7_000 * scale))],
        )
    return made


class Callers:
    def __init__(self, session, keys, scale):
        self._session, self._keys, self._scale = session, keys, scale

    def times(self, count):
        return range(max(1, round(count * self._scale)))

    async def send(self, who, path, body=None, *, method=None, keep=False, **query):
        headers = JSON | {"Authorization": f"Bearer {self._keys[who]}"}
        data = body and aiohttp.BytesPayload(body)
        method = method or ("POST" if body else "GET")
        async with self._session.request(method, path, data=data, params=query, headers=headers) as response:
            assert response.ok, await response.text()
            if keep:
                return await response.json()
            async for _ in response.content.iter_any():
                pass

    async def at_once(self, count, *request, **query):
        await asyncio.gather(*(self.send(*request, **query) for _ in self.times(count)))

    async def flood(self, count, who="noisy", **message):
        """Until all of them are answered."""
        await self.at_once(count, who, "/v1/runs", json.dumps({"agent": "plain"} | message).encode())
        for status in ("queued", "running"):
            while (await self.send(who, "/v1/runs", keep=True, status=status, limit=1))["items"]:
                await asyncio.sleep(0.2)

    async def turn(self, agent):
        began, message = time.perf_counter(), {"agent": agent, "input": "Where is my order?", "wait": True}
        run = await self.send("quiet", "/v1/runs", json.dumps(message).encode(), keep=True)
        assert run["status"] == "done", run
        return time.perf_counter() - began

    async def ping(self):
        began = time.perf_counter()
        async with self._session.get("/nothing") as response:
            await response.read()
        return time.perf_counter() - began


async def numbers(callers):
    await callers.flood(90, input="4111 " * 4_000)


async def remembered(callers):
    await callers.flood(10, agent="remembering", input="my pin 4111 sk-" * 6_500)


async def history(callers):
    for count, words in ((4_900, 4), (100, 20_000)):  # The second is past `max_input_chars`.
        messages = [{"role": "user", "content": "4111 " * words}] * count
        body = json.dumps({"model": "plain", "messages": messages}).encode()
        await callers.at_once(5, "noisy", "/v1/chat/completions", body)


async def documents(callers):
    text = ("The parcel left the caf\u00e9 on Monday. " * 20 + "4111 " * 8) * 10_000
    file = {"data": base64.b64encode(text.encode()).decode(), "name": "a.txt", "media_type": "text/plain"}
    await callers.flood(2, input="Read this.", files=[file])
    await callers.at_once(4, "noisy", "/v1/export")


async def refused(callers):
    await callers.flood(10, input="word " * 1_999_000)
    await callers.at_once(4, "noisy", "/v1/export")


async def searches(callers):
    await callers.at_once(12, "hoarder", "/v1/memory/search", q="Which trail?")


async def remembering(callers):
    await callers.flood(12, "hoarder", agent="remembering", input="Which trail?")


async def late_pages(callers):
    query = {"limit": 200}
    while (page := await callers.send("hoarder", "/v1/memory", keep=True, **query))["next"]:
        query["cursor"] = page["next"]
    await callers.at_once(12, "hoarder", "/v1/memory", **query)


async def exports(callers):
    await callers.at_once(2, "hoarder", "/v1/memory/export")
    await callers.at_once(2, "hoarder", "/v1/export")


async def forgetting(callers):
    [newest] = (await callers.send("hoarder", "/v1/memory", keep=True, limit=1))["items"]
    await callers.send("hoarder", f"/v1/memory/{newest['id']}", method="DELETE")


async def spend(callers):
    for query in ({}, {"by": "user"}, {"by": "user", "dearest_first": "true"}):
        await callers.at_once(6, "service", "/v1/spend", **query)


async def crowded_model(callers):
    await callers.flood(100, agent="scarce", input="Hello.")


CASES = {
    numbers: "90 messages of 20 KB of `4111 `",
    remembered: "10 messages of 100 KB, to be remembered",
    history: "5 chats of 4,900 messages, and 5 of 10 MB",
    documents: "2 documents of 8 MB, then 4 exports",
    refused: "10 refused messages of 10 MB, then 4 exports",
    searches: "12 searches of 50,000 uncached memories",
    remembering: "12 turns with 50,000 uncached memories",
    late_pages: "Every page of them, then the last 12 times",
    exports: "4 exports of them",
    forgetting: "One of them is forgotten",
    spend: "18 reports over 210,000 rows of spend",
    crowded_model: "100 runs where the model has `concurrency = 5`",
}


def p95(times):
    return sorted(times)[min(len(times) - 1, int(len(times) * 0.95))] * 1000


async def while_running(noise, measure):
    times = [await measure()]
    while not noise.done():
        await asyncio.sleep(0.02)
        times.append(await measure())
    return times


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def measure(case, folder, keys, scale):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    async with contextlib.AsyncExitStack() as stack:
        command = [sys.executable, "-m", "rondel", "serve", "--port=0"]
        server = stack.enter_context(subprocess.Popen(command, cwd=folder, **pipes))
        stack.callback(server.kill)
        url = (await asyncio.to_thread(server.stdout.readline)).split()[-1]
        session = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))
        callers = Callers(await stack.enter_async_context(session), keys, scale)
        agent, samples = ("scarce", 3) if case is crowded_model else ("plain", 20)
        await callers.turn(agent)
        await callers.ping()  # The first request for an unknown path makes FastAPI prepare every route.
        alone = p95([await callers.turn(agent) for _ in range(samples)])
        cpu, noise = cpu_seconds(server), asyncio.create_task(case(callers))
        turns, pings = await asyncio.gather(
            while_running(noise, lambda: callers.turn(agent)), while_running(noise, callers.ping)
        )
        await noise
        cpu, status = cpu_seconds(server) - cpu, Path(f"/proc/{server.pid}/status").read_text()
    peak, beside = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6, p95(turns)
    is_met = beside <= max(3 * alone, 250) and peak < 1_000
    figures = f"{alone:.0f} | {beside:.0f} | {len(turns)} | {max(pings) * 1000:.0f} | {cpu:.1f} | {peak:.0f}"
    print(f"| {CASES[case]} | {figures} | {'met' if is_met else 'MISSED'} |", flush=True)
    return is_met


async def main(cases, scale):
    async with contextlib.AsyncExitStack() as stack:
        await (runner := stand_in()).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        filled = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (filled / "rondel.toml").write_text(SETTINGS.format(port=runner.addresses[0][1]))
        keys = await fill(filled, scale)
        print("| Noise | Alone, ms | Beside, ms | Turns | Longest block, ms | CPU, s | Peak, MB | Aim |")
        print("|---" * 8 + "|")
        met = []
        for case in cases:
            with tempfile.TemporaryDirectory() as folder:
                shutil.copytree(filled, folder, dirs_exist_ok=True)
                met.append(await measure(case, folder, keys, scale))
    return all(met)


if __name__ == "__main__":
    by_name = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the counts of requests and rows.")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    options = parser.parse_args()
    sys.exit(0 if asyncio.run(main([by_name[name] for name in options.only], options.scale)) else 1)
