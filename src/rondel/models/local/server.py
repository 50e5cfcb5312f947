"""Start llama.cpp's server in a child process that ends when this one does.

llama.cpp aborts on some damaged files and when memory runs out, writes straight to the standard streams,
and waits for its work before it shuts down. In a process of its own, none of that reaches the agent.
"""

import atexit
import json
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rondel.common.errors import ConfigError
from rondel.models.local.cpus import usable_cores


@dataclass(frozen=True)
class LlamaServer:
    """A running Chat Completions server. `window` is the most tokens that one request can hold."""

    base_url: str
    api_key: str = field(repr=False)
    window: int
    process: subprocess.Popen[bytes] = field(repr=False)

    @property
    def alive(self) -> bool:
        return self.process.poll() is None


def launch(path: Path, window: int, template: str | None) -> LlamaServer:
    """Load a model and wait until it is served. With no `template`, the file's own is used."""
    api_key = secrets.token_urlsafe(32)
    settings = {
        "path": str(path),
        "window": window,
        "template": template,
        "threads": usable_cores(),
        "api_key": api_key,
    }
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            # -P keeps this folder's modules from hiding others of the same name.
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the agent, which may still want to finish a reply.
        )
        atexit.register(_stop, process)
        if answer := _exchange(process, json.dumps(settings)):
            ready = json.loads(answer)
            return LlamaServer(f"{ready['address']}/v1", api_key, ready["window"], process)
        _stop(process)
        log.seek(0)
        reason = _reason(log.read().decode(errors="replace"), process.returncode)
    raise ConfigError(
        f"llama.cpp cannot load {path}: {reason}. If the file is damaged, delete it and download it again. "
        "If memory is short, choose a smaller window or model."
    )


def _exchange(process: subprocess.Popen[bytes], settings: str) -> bytes:
    """Send the settings by pipe, where other users cannot see the key. No answer means that it failed."""
    assert process.stdin and process.stdout
    with process.stdout, suppress(BrokenPipeError):
        process.stdin.write(settings.encode() + b"\n")
        process.stdin.flush()
        return process.stdout.readline()
    return b""


def _stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.kill()
    process.wait()
    with suppress(BrokenPipeError):
        process.stdin.close()


def _reason(log: str, status: int) -> str:
    """The first error is the cause; those after it follow from it."""
    if first := log.strip().partition("\n")[0]:
        return re.sub(r"^[\d.]+ E ", "", first)[:300].rstrip(". ")
    return f"its process ended with status {status}"
