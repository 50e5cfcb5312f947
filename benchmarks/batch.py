"""The peak memory of `rondel batch`, for few inputs and for many.

scripts/uv run benchmarks/batch.py [--inputs 10000]

Each is a new process and database, with a model that is stood in for on loopback.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web

SETTINGS = """
[models.main]
name = "openai-chat:stand-in"
base_url = "http://127.0.0.1:{port}/v1"
price = {{ input = 2, output = 10 }}
[agents.a]
model = "main"
"""
REPLY = {
    "choices": [{"index": 0, "delta": {"content": "An answer. " * 100}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 60, "completion_tokens": 250},
}


async def reply(request):
    await request.read()
    return web.Response(
        text=f"data: {json.dumps(REPLY)}\n\ndata: [DONE]\n\n", content_type="text/event-stream"
    )


def measure(port, inputs):
    """The peak in MB, and the seconds of CPU."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rondel.toml").write_text(SETTINGS.format(port=port))
        (folder / "in.jsonl").write_text("".join(f'"{n} {"A question. " * 15}"\n' for n in range(inputs)))
        command = ["batch", "in.jsonl", "--output", "out.jsonl", "--budget", "usd=1000"]
        process = subprocess.Popen([sys.executable, "-m", "rondel", *command], cwd=folder)
        _, status, used = os.wait4(process.pid, 0)
        with (folder / "out.jsonl").open() as results:
            if status or sum(json.loads(line)["status"] == "done" for line in results) != inputs:
                sys.exit("The batch did not finish.")
    return used.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime


async def main(inputs):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    peaks = []
    for count in (inputs // 10, inputs):
        peak, seconds = await asyncio.to_thread(measure, runner.addresses[0][1], count)
        peaks.append(peak)
        print(f"{count:>7,} inputs: a peak of {peak:.0f} MB, and {seconds:.1f} s of CPU")
    print(f"Ten times the inputs take {peaks[1] / peaks[0]:.2f} times the memory.")
    await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=10_000)
    asyncio.run(main(parser.parse_args().inputs))
