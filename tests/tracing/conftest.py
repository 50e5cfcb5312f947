import gzip
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Receiver:
    """OTLP over HTTP, on loopback. It keeps what it is sent, and answers with `statuses` and then 200."""

    def __init__(self):
        self.requests, self.statuses = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def spans(self):
        return [span for request in self.requests if request.status == 200 for span in request.spans]

    @property
    def bytes(self):
        return b"".join(request.body for request in self.requests)

    def named(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span

    def tree(self, parent=""):
        """The names, nested by parent and in the order of their start."""
        below = sorted((span for span in self.spans if span.parent == parent), key=lambda span: span.start)
        return [(span.name, under) if (under := self.tree(span.id)) else span.name for span in below]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        receiver, body = self.server.receiver, self.rfile.read(int(self.headers["content-length"]))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        status = receiver.statuses.pop(0) if receiver.statuses else 200
        spans = [
            _span(span, resource)
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        receiver.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status, spans=spans)
        )
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()


def _span(span, resource):
    return SimpleNamespace(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        is_client=span.kind == span.SPAN_KIND_CLIENT,
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        message=span.status.message,
        events=[event.name for event in span.events],
        attributes={pair.key: _value(pair.value) for pair in span.attributes},
        resource={pair.key: _value(pair.value) for pair in resource.resource.attributes},
    )


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(one) for one in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


@pytest.fixture(autouse=True)
def no_real_receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    made = Receiver()
    yield made
    made.close()
