"""The memory of `rondel serve` with 1,000 open streams, and what clients that stop reading cost others.

scripts/uv run benchmarks/streams.py

Each stream follows a run of its own, in the middle of its answer. Memory is read from Linux's /proc.
"""

import argparse
import asyncio
import contextlib
import json
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

RONDEL = [sys.executable, "-m", "rondel"]
TARGET_MB = 300
STUCK = 20
SETTINGS = """
concurrency = {slots}
[server]
stall_seconds = 3600
[models.main]
name = "openai-chat:scripted"
base_url = "http://127.0.0.1:{port}/v1"
price = {{ input = 2, output = 10 }}
[agents.a]
model = "main"
budget = {{ seconds = 3600 }}
"""


def chunk(text, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def model(release):
    """Asked to hold, it stops in mid-answer until it is released. Asked for much, it says 2 MB."""

    async def complete(request):
        asked = (await request.json())["messages"][-1]["content"]
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(200 if asked == "much" else 1):
            await response.write(chunk("some words " * (1_000 if asked == "much" else 20)))
        if asked == "hold":
            await release.wait()
        await response.write(chunk("The end.", "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    return web.AppRunner(app, access_log=None)


def megabytes(process, field="VmRSS"):
    return (
        int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )


async def follow(session, input, speaking=None):
    async with session.post("/v1/runs", json={"input": input, "stream": True}) as response:
        response.raise_for_status()
        async for line in response.content:
            if line.startswith(b"data: "):
                event = json.loads(line[6:])
                if speaking and event["type"] == "text.delta" and not speaking.done():
                    speaking.set_result(None)
    assert event["run"]["output"].endswith("The end."), event


async def median_ms(session):
    times = []
    for _ in range(200):
        began = time.perf_counter()
        await follow(session, "short")
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


async def open_streams(session, server, release, count):
    speaking = [asyncio.get_running_loop().create_future() for _ in range(count)]
    async with asyncio.TaskGroup() as group:
        for one in speaking:
            group.create_task(follow(session, "hold", one))
        await asyncio.gather(*speaking)
        await asyncio.sleep(5)
        print(f"{count:,} streams in mid-answer: {megabytes(server):.0f} MB")
        release.set()
    peak = megabytes(server, "VmHWM")
    print(f"All got their whole answer. Peak: {peak:.0f} MB (target: under {TARGET_MB})")
    return peak


async def stuck_clients(session, server, port, key):
    alone = await median_ms(session)
    async with session.post("/v1/runs", json={"input": "much", "wait": True}) as response:
        id = (await response.json())["id"]
    before = megabytes(server)
    with contextlib.ExitStack() as stack:
        for _ in range(STUCK):
            stuck = stack.enter_context(socket.socket())
            stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stuck.connect(("127.0.0.1", port))
            head = f"GET /v1/runs/{id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n\r\n"
            stuck.sendall(head.encode())
        await asyncio.sleep(3)
        beside = await median_ms(session)
        async with session.get("/metrics") as response:
            held = re.search(r"^rondel_http_open_streams (\d+)", await response.text(), re.MULTILINE)[1]
        print(f"A streamed run takes {alone:.1f} ms alone, and {beside:.1f} ms beside {held} stuck clients.")
        print(f"Each is stuck in a 2 MB answer. Together they added {megabytes(server) - before:.0f} MB.")


async def main(count):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    async with contextlib.AsyncExitStack() as stack:
        runner = model(release := asyncio.Event())
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2_048).start()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = Path(folder, "rondel.toml")
        config.write_text(SETTINGS.format(slots=count, port=runner.addresses[0][1]))
        made = subprocess.check_output([*RONDEL, "keys", "create", "--role=admin", "--json"], cwd=folder)
        key = json.loads(made)["key"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        server = stack.enter_context(subprocess.Popen([*RONDEL, "serve", "--port=0"], cwd=folder, **pipes))
        stack.callback(server.terminate)
        url = server.stdout.readline().split()[-1]
        session = await stack.enter_async_context(
            aiohttp.ClientSession(
                url, headers={"Authorization": f"Bearer {key}"}, connector=aiohttp.TCPConnector(limit=0)
            )
        )
        await follow(session, "short")
        print(f"After one run: {megabytes(server):.0f} MB")
        peak = await open_streams(session, server, release, count)
        await stuck_clients(session, server, int(url.rpartition(":")[2]), key)
    return peak < TARGET_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1_000)
    sys.exit(0 if asyncio.run(main(parser.parse_args().streams)) else 1)
