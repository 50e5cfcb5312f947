"""The `local` model: llama.cpp on this machine, behind a Chat Completions address on loopback.

Importing this package is cheap. The `local` extra's libraries are imported where they are first needed.
"""

import threading
from importlib.util import find_spec
from pathlib import Path

from rondel.common.errors import ConfigError, missing_extra
from rondel.models.local import fetch
from rondel.models.local.header import trained_window
from rondel.models.local.server import LlamaServer, launch

__all__ = ["LlamaServer", "check", "require", "start"]

# The default model takes 192 KB of memory for each token of window, so this is 0.8 GB.
DEFAULT_WINDOW = 4096

_EXTRA = ("xllamacpp", "gguf", "numpy", "huggingface_hub", "filelock")
_servers: dict[tuple[Path, int], LlamaServer] = {}
_starting = threading.Lock()


def require() -> None:
    """Raise `ConfigError` unless the `local` extra is installed."""
    if not all(map(find_spec, _EXTRA)):
        raise missing_extra("The local model", "local")


def check(path: Path | None) -> str:
    """Say whether a GGUF file, or the default model, is ready. Nothing is downloaded or loaded."""
    file = _locate(path)
    if path is None and not fetch.is_ready():
        return fetch.plan()
    trained_window(file)
    return f"ready at {file}"


def start(path: Path | None, window: int | None) -> LlamaServer:
    """The server for a GGUF file, or for the default model. Blocks until it can answer.

    Calls with the same arguments share one server. If that one has died, a new one takes its place.
    """
    require()
    if window is not None and window < 1:
        raise ConfigError(f"The local model's window must be at least 1 token, not {window}.")
    file = _locate(path)
    key = (file, window or DEFAULT_WINDOW)
    if (server := _servers.get(key)) and server.alive:
        return server
    if path is None:
        fetch.prepare()
    with _starting:
        if not ((server := _servers.get(key)) and server.alive):
            # The template inside the default model's file is that of the release that converted it.
            template = fetch.chat_template() if path is None else None
            server = _servers[key] = launch(file, min(key[1], trained_window(file) or key[1]), template)
        return server


def _locate(path: Path | None) -> Path:
    return fetch.model_file() if path is None else path.expanduser().absolute()
