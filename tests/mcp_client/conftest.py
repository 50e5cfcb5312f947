import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from .rig import Odd


@pytest.fixture
def odd(tmp_path):
    (folder := tmp_path / "odd").mkdir()
    server = Odd(folder)
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("rondel.mcp.server._FIRST_WAIT", 0.02)
    monkeypatch.setattr("rondel.mcp.transport.stdio._GRACE_SECONDS", 0.3)


@pytest.fixture
def listener():
    """A loopback server that nothing should contact: the requests that it got, and its address."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
async def crm(request, monkeypatch):
    """Its parameter is the newest protocol that it speaks."""
    from .crm import serving

    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    async with serving(getattr(request, "param", "2026-07-28")) as server:
        yield server
