"""`rondel run` asks a server's questions, and serves a sign-in, in place."""

import asyncio
import json
import os
import pty
import re
import select
import socket

import pytest

from .browser import sign_in
from helpers.provider import calls


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 200)[0], seen
        seen += os.read(terminal, 4096).decode(errors="replace")
    return found


@pytest.mark.slow
@pytest.mark.parametrize("crm", ["2025-11-25"], indirect=True)
async def test_a_sign_in_and_a_question_on_a_terminal(project, crm):
    project.provider.answer = lambda request: (
        json.dumps(request.results) if request.results else calls("crm__book")
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f"[server]\nport = {port}\n[mcp.crm]\nurl = '{crm.url}'\noauth = true\napproval = false"
    project.write("tools = ['mcp:crm']", top=server)
    ours, theirs = pty.openpty()
    process = project.start("run", "Book", "--user=ana", stdin=theirs, stderr=theirs)
    link = await asyncio.to_thread(read_until, ours, r"http://\S+/oauth/start/\w+/\w{32}")
    await sign_in(link[0], "Ana")
    for typed in ("many", "2"):
        await asyncio.to_thread(read_until, ours, r"\nseats: $|mseats: ")
        os.write(ours, f"{typed}\n".encode())
    assert await asyncio.to_thread(process.wait, 200) == 0
    assert "Ana booked 2" in process.stdout.read()
    os.close(ours)
    os.close(theirs)
