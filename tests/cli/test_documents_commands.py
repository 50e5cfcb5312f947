"""Documents, through the commands: a sync's exit code, clearing, and stopping a server that is parsing."""

import asyncio
import base64
import signal
from pathlib import Path

import pytest

from helpers.documents import drawn, heavy_pdf, scanned
from helpers.running import until
from helpers.server import http, serve

pytestmark = [pytest.mark.slow, pytest.mark.only_on("sqlite")]


def test_a_sync_that_skips_anything_fails_and_clearing_is_a_command(project):
    project.write(top="[knowledge.shop]\npaths = ['docs']")
    (project.folder / "docs").mkdir()
    (project.folder / "docs/scan.pdf").write_bytes(drawn(scanned))
    assert "page 1" in project.rondel("knowledge", "sync", code=1).stderr
    assert project.json("knowledge", "clear", "shop")["removed"] == ["scan.pdf"]


async def test_a_server_that_is_parsing_stops_at_sigterm_and_leaves_no_child(project):
    project.write()
    key = project.json("keys", "create", "--role", "service")["key"]
    process, url = await serve(project)
    files = [{"data": base64.b64encode(heavy_pdf()).decode()}]

    def children():
        return [
            pid for f in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in f.read_text().split()
        ]

    async with http(url, key) as client:
        messages = (
            {"agent": "a", "input": "Read it", "user": user, "files": files} for user in ("ann", "bob")
        )
        posts = asyncio.gather(
            *(client.post("/v1/runs", json=one) for one in messages), return_exceptions=True
        )
        await until(lambda: len(children()) == 3)  # Two parse, and one watches for a stop that hangs.
        parsing = children()
        process.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(process.wait, 60) == 0
        await posts
    await until(lambda: not any(_is_running(pid) for pid in parsing))


def _is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
