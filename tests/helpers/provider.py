"""A stand-in for a hosted model: a real HTTP server on loopback that speaks all three wire formats."""

import json
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rondel import Model

PREFIXES = {"chat": "openai-chat", "responses": "openai", "anthropic": "anthropic"}
WIRES = list(PREFIXES)


@dataclass
class Says:
    """A reply, put into whichever format was asked for. `calls` are (name, arguments) pairs."""

    text: str = ""
    calls: list = field(default_factory=list)
    usage: tuple | None = (20, 5)
    cut_off: bool = False
    delay: float = 0


@dataclass
class Raw:
    """Exactly these bytes. A list is sent piece by piece; a number in it pauses, and an Event is awaited."""

    body: bytes | str | list = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: bool = False  # Break the connection in place of ending the response.


def calls(name, /, **arguments):
    return Says(calls=[(name, arguments)])


def error(status, message="No.", headers=None, **fields):
    return Raw(json.dumps({"error": {"message": message, **fields}}), status, headers or {})


def hang():
    return Raw([600])


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def messages(self):
        return self.json.get("messages") or self.json["input"]

    @property
    def results(self):
        """The texts of the tool results in a Chat Completions request."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]


class Provider:
    """Give it a script of replies with `play`, or set `answer` to a function of the request."""

    def __init__(self):
        self.requests = []
        self.answer = lambda request: error(400, "The script has run out.")
        self.models_reply = Raw('{"data": []}')
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *replies):
        script = iter(replies)
        self.answer = lambda request: next(script, None) or error(400, "The script has run out.")
        return self

    def model(self, wire="chat", name="stand-in", **settings):
        settings = {"price": {"input": 2, "output": 10}, "api_key": "stand-in-key-0001"} | settings
        return Model(f"{PREFIXES[wire]}:{name}", base_url=self.url, **settings)

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self._send(self.server.provider.models_reply)

    def do_POST(self):
        provider = self.server.provider
        size = int(self.headers["content-length"])
        if len(raw := self.rfile.read(size)) < size:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, raw, time.monotonic())
        with provider._lock:
            provider.requests.append(request)
            number = len(provider.requests)
            reply = provider.answer(request)
        if isinstance(reply, str):
            reply = Says(reply)
        if isinstance(reply, Says):
            wire = {"completions": _chat, "responses": _responses, "messages": _anthropic}
            events = wire[self.path.partition("?")[0].rpartition("/")[2]](reply, number)
            reply = Raw([reply.delay, sse(*events)])
        self._send(reply)

    def _send(self, reply):
        self.send_response(reply.status)
        kind = "text/event-stream" if reply.status == 200 else "application/json"
        for name, value in ({"content-type": kind, "transfer-encoding": "chunked"} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in reply.body if isinstance(reply.body, list) else [reply.body]:
            if isinstance(piece, int | float | threading.Event):
                self._wait(piece)
            elif piece:
                data = piece.encode() if isinstance(piece, str) else piece
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.drop:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _wait(self, until):
        is_event = isinstance(until, threading.Event)
        deadline = time.monotonic() + (600 if is_event else until)
        while time.monotonic() < deadline and not (is_event and until.is_set()):
            if select.select([self.connection], [], [], 0.005)[0] or self.server.provider.closing.is_set():
                raise ConnectionError


def _words(text):
    return [f" {word}" if place else word for place, word in enumerate(text.split(" "))] if text else []


def _calls(says, number):
    return [
        (f"call_{number}_{place}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for place, (name, arguments) in enumerate(says.calls)
    ]


def _chat(says, number):
    yield from (chunk(content=word) for word in _words(says.text))
    for index, (id, name, arguments) in enumerate(_calls(says, number)):
        function = {"name": name, "arguments": arguments}
        yield chunk(tool_calls=[{"index": index, "id": id, "type": "function", "function": function}])
    yield chunk("length" if says.cut_off else "tool_calls" if says.calls else "stop")
    if says.usage:
        yield {"choices": [], "usage": {"prompt_tokens": says.usage[0], "completion_tokens": says.usage[1]}}
    yield "[DONE]"


def _responses(says, number):
    items = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in _calls(says, number)
    ]
    if says.text:
        content = [{"type": "output_text", "text": says.text, "annotations": []}]
        items.insert(0, {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
    yield from ({"type": "response.output_text.delta", "delta": word} for word in _words(says.text))
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    status = "incomplete" if says.cut_off else "completed"
    usage = says.usage and {"input_tokens": says.usage[0], "output_tokens": says.usage[1]}
    details = {"reason": "max_output_tokens"} if says.cut_off else None
    response = {"status": status, "output": items, "usage": usage, "incomplete_details": details}
    yield {"type": f"response.{status}", "response": response}


def _anthropic(says, number):
    usage = says.usage and {"input_tokens": says.usage[0], "output_tokens": 1}
    yield {"type": "message_start", "message": {"usage": usage}}
    blocks = [
        (
            {"type": "tool_use", "id": id, "name": name, "input": {}},
            [{"type": "input_json_delta", "partial_json": arguments}],
        )
        for id, name, arguments in _calls(says, number)
    ]
    if says.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(says.text)]
        blocks.insert(0, ({"type": "text", "text": ""}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if says.cut_off else "tool_use" if says.calls else "end_turn"
    usage = says.usage and {"output_tokens": says.usage[1]}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
