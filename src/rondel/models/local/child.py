"""The program that runs llama.cpp, in a process of its own. `server.py` starts it.

It reads one line of settings, answers with one line, and lives until its standard input closes.
It imports nothing from Rondel, to start quickly.
"""

import json
import os
import sys
import threading
from http.client import HTTPConnection
from typing import Any


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    # Whatever llama.cpp prints must not be taken for the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["GGML_NO_BACKTRACE"] = "1"  # Otherwise an abort first runs a debugger.
    threading.Thread(target=_exit_with_parent).start()
    try:
        import xllamacpp

        server = xllamacpp.Server(_parameters(xllamacpp.CommonParams(), settings))
        address = server.listening_address
        window = _window(address, settings["api_key"])
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    print(json.dumps({"address": address, "window": window}), file=answer, flush=True)
    threading.Event().wait()


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)  # There is nothing to save, and llama.cpp's own shutdown waits for work in progress.


def _parameters(params: Any, settings: dict[str, Any]) -> Any:
    params.model.path = settings["path"]
    params.chat_template = settings["template"] or ""
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["api_key"]]
    params.ui = False
    params.offline = True
    params.verbosity = 1  # Errors only.
    params.n_ctx = settings["window"]
    params.n_parallel = 1  # Slots would divide the window. Other requests wait their turn.
    params.cache_ram_mib = 1024  # For the prompts of other conversations; the default is 8 GB.
    params.n_batch = params.n_ubatch = 128  # A client that has left is noticed only between batches.
    params.prefill_assistant = False  # As with hosted models, a last assistant message is not continued.
    if settings["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    return params


def _window(address: str, api_key: str) -> int:
    """Asks the server, because llama.cpp rounds the window that it was given."""
    connection = HTTPConnection(address.removeprefix("http://"), timeout=60)
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {api_key}"})
    window: int = json.load(connection.getresponse())["default_generation_settings"]["n_ctx"]
    connection.close()
    return window


if __name__ == "__main__":
    main()
