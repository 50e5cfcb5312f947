"""A throw-away Temporal and Valkey. Both listen on loopback only, and can be killed and started again."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

_TOOLS = Path(__file__).parents[2] / ".tools/fleet/bin"
INSTALL = "micromamba create -y -p .tools/fleet -c conda-forge temporalio-cli valkey-server"


def program(name):
    return shutil.which(name, path=f"{_TOOLS}{os.pathsep}{os.environ['PATH']}")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class _Service:
    def __init__(self):
        self.port = _free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"rondel-{self.name}-"))
        self.log = self.folder / "log"
        self.start()

    def start(self):
        # The Temporal server asks its makers for the newest version unless it is told not to.
        env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(self.folder)}
        env["GOGC"] = "400"  # It spends less CPU on collecting garbage, and takes more memory.
        with self.log.open("a") as log:
            command = [program(self.name), *map(str, self._arguments())]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=self.folder)
        while not self._answers():
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.02)

    def _answers(self):
        """An open port proves nothing, since a server that is starting may open it and close it again."""
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)) as wire:
            wire.sendall(b"PING\r\n")  # Valkey answers this, and gRPC greets whoever connects.
            return bool(wire.recv(1))
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)


class Temporal(_Service):
    """Its history is kept in `folder`, and outlives `kill`."""

    name = "temporal"

    def __init__(self, fair=True):
        self._fair = fair
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"

    def _arguments(self):
        yield from ("server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port)
        yield from ("--db-filename", self.folder / "temporal.db", "--log-level", "error")
        # A killed process loses nothing by this. Only a power cut would.
        yield from ("--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off")
        for side in ("Read", "Write"):  # A small machine takes long to make four partitions of each queue.
            yield from ("--dynamic-config-value", f"matching.numTaskqueue{side}Partitions=1")
        for name in ("enableFairness", "useNewMatcher") if self._fair else ():
            yield from ("--dynamic-config-value", f"matching.{name}=true")


class Valkey(_Service):
    """It keeps nothing on disk, so `kill` loses all that it held."""

    name = "valkey-server"

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def _arguments(self):
        return "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--appendonly", "no"
