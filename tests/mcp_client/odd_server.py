"""An MCP server that misbehaves on request. It uses no SDK, so it starts at once and can break any rule.

It follows plan.json in the folder that it is given, and records there what it is asked.
"""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
COUNTED = []
WRITING = threading.Lock()
ANYTHING = {"type": "object"}
TOOLS = ["echo", "answer", "fail", "die", "hang", "freeze", "env", "shout", "spawn", "ask", "notify", "big"]


def plan():
    return json.loads((FOLDER / "plan.json").read_text())


def record(name, value):
    with (FOLDER / name).open("a") as file:
        file.write(json.dumps(value) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def page(cursor):
    tools = [{"name": one} if isinstance(one, str) else one for one in plan().get("tools", TOOLS)]
    start, size = int(cursor or 0), plan().get("page_size", 1000)
    following = str(start + size) if start + size < len(tools) or plan().get("endless") else None
    following = plan().get("cursor", following)
    listed = [{"inputSchema": ANYTHING} | tool for tool in tools[start : start + size]]
    return {"tools": listed} | ({"nextCursor": following} if following else {})


def flood(kind):
    """A piece of each kind of thing that a server can send without end."""
    note = {
        "jsonrpc": "2.0",
        "method": "notifications/message",
        "params": {"level": "info", "data": "x" * 80},
    }
    message = {
        "log": note,
        "long_log": note | {"params": {"level": "info", "data": "x" * 500_000}},
        "changed": {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"},
        "ping": {"jsonrpc": "2.0", "id": "p", "method": "ping"},
        "stray": {"jsonrpc": "2.0", "id": 10**6, "result": {}},
    }.get(kind)
    line = json.dumps(message) if message else {"blank": "", "broken": '{"jsonrpc": no'}.get(kind, "noise")
    line = f"data: {line}\n\n" if sys.argv[2:] else f"{line}\n"
    return line.encode() * (1 + 60_000 // len(line))


def pour(out, kind):
    piece, sent = flood(kind), 0
    while True:
        with WRITING:
            out.write(piece)
            out.flush()
        sent += len(piece)
        record("poured", sent)
        time.sleep(0.0001)  # An answer gets its turn.


def ask(params):
    form = {"type": "object", "properties": {"account": {"type": "string", "enum": ["home", "work"]}}}
    question = {
        "method": "elicitation/create",
        "params": {"message": "Which account?", "requestedSchema": form},
    }
    requests = plan().get("requests", {"account": question})
    if not plan().get("modern"):
        replies = []
        for key, request in requests.items():
            write({"jsonrpc": "2.0", "id": key} | request)
            replies.append(json.loads(sys.stdin.readline()))
        record("effects", "asked")
        return text([one.get("result", "refused") for one in replies])
    if "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": requests, "requestState": "half-way"}
    assert params["requestState"] == "half-way"
    record("effects", "asked")
    return text([params["inputResponses"][key] for key in requests])


def call(name, arguments, params):
    record("calls", [name, arguments])
    match name:
        case "answer":
            return plan()["answer"]
        case "fail":
            return text("The card was declined.") | {"isError": True}
        case "die":
            print("Out of cheese.", file=sys.stderr, flush=True)
            os._exit(3)
        case "hang":
            return None
        case "freeze":
            time.sleep(100)
        case "env":
            return text({"env": dict(os.environ), "cwd": str(Path.cwd())})
        case "shout":
            sys.stderr.write("noise\n" * 2_000_000)
            sys.stdout.write('A banner\n{"level": "info"}\n{"jsonrpc": broken\n')
        case "spawn":
            record("pids", subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"]).pid)
        case "flood":
            out = sys.stderr if arguments["kind"] == "stderr" else sys.stdout
            pouring = threading.Timer(0.05, pour, [out.buffer, arguments["kind"]])  # After the answer.
            pouring.daemon = True
            pouring.start()
        case "later":
            if len(state := params.get("requestState", "")) < arguments["rounds"]:
                return {"resultType": "input_required", "requestState": state + "x"}
            return text(state)
        case "big":
            return text("x" * arguments["size"])
        case "notify":
            write({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        case "ask":
            return ask(params)
        case "count":
            COUNTED.append(name)
            return text(len(COUNTED))
    return text(arguments)


def respond(message):
    method, params, modern = message.get("method"), message.get("params", {}), plan().get("modern")
    record("methods", method)
    if "id" not in message or method in plan().get("ignore", []):
        return None
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if method == "server/discover" and modern:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    elif method == "initialize" and not modern:
        about = {"name": "odd", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        result = page(params.get("cursor"))
    elif method == "tools/call" and (error := plan().get("error")):
        return reply | {"error": error}
    elif method == "tools/call":
        result = call(params["name"], params.get("arguments", {}), params)
    else:
        return reply | {"error": {"code": -32601, "message": "Method not found"}}
    if result is not None and modern:
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | result
    return None if result is None else reply | {"result": result}


def write(message):
    with WRITING:
        print(json.dumps(message), flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "method" not in message:
            return threading.Event().wait()  # It never takes our replies.
        if self.headers.get("Mcp-Session-Id") not in (None, str(os.getpid())):
            return self.send(404)
        if message["method"] == "tools/call" and "status" in plan():
            record("calls", [message["params"]["name"], {}])
            return self.send(plan()["status"], b"<html>")
        if reply := respond(message):
            return self.send(200, json.dumps(reply).encode())
        return threading.Event().wait() if "id" in message else self.send(202)

    def do_GET(self):
        if "flood" not in plan():
            return self.send(405)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32_000)
        return pour(self.wfile, plan()["flood"])

    def do_DELETE(self):
        self.send(405)

    def send(self, status, body=b""):
        self.send_response(status)
        if plan().get("gzip"):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if not plan().get("modern"):
            self.send_header("Mcp-Session-Id", str(os.getpid()))
        self.send_header("Set-Cookie", "seen=yes")
        record("cookies", self.headers.get("Cookie"))
        self.end_headers()
        self.wfile.write(body)


record("pids", os.getpid())
if plan().get("crash"):
    sys.exit(plan()["crash"])
if plan().get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if sys.argv[2:]:
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if reply := respond(json.loads(line)):
        write(reply)
if plan().get("stubborn"):
    time.sleep(100)
