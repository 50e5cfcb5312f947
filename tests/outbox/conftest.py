import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from standardwebhooks import Webhook

from rondel.service.work import JOB_KINDS


class Got(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self, secret=None):
        return Webhook(secret or Receiver.secret).verify(self.body, self.headers)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        got = Got(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.got.append(got)
        status = self.server.answer(got)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            if self.server.retry_after:
                self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
            self.wfile.write(b"" if status == 204 else self.path.encode())
            while self.server.endless:
                self.wfile.write(b"x" * 4096)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """An application's webhook, on loopback. `answer` gives the status for each request."""

    secret = "whsec_c2lnbnMgdGhlIG91dGJveCdzIHRlc3RzIG9ubHkh"
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.got, self.endless, self.released = [], False, threading.Event()
        self.answer, self.retry_after = lambda got: 200, None

    def hang(self, got):
        self.released.wait(100)
        return 200

    def target(self, path="/results", **more):
        return {"url": self.url + path, "secret": self.secret, **more}

    def at(self, path):
        return [got for got in self.got if got.path == path]


@pytest.fixture
def receiver():
    with Receiver() as made:
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.released.set()
        made.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """Sets the back-off."""
    return lambda *seconds: monkeypatch.setitem(
        JOB_KINDS, "delivery", JOB_KINDS["delivery"]._replace(waits=seconds)
    )
