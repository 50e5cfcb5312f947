"""A project in a folder, used through the real `rondel` command."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

RONDEL = [sys.executable, "-m", "rondel"]


class Project:
    def __init__(self, folder, provider, db=None, fleet=""):
        self.folder = Path(folder)
        self.provider = provider
        self.db = db or self.folder / "rondel.db"
        self.config = self.folder / "rondel.toml"
        self._fleet = fleet
        self._started = []

    def write(self, agent="", *, top="", tools=None, model=""):
        """One agent, `a`, on the stand-in provider. `agent`, `top` and `model` are more lines of TOML."""
        if tools is not None:
            preamble = "import asyncio, os, pathlib, time\nfrom rondel import ToolContext, ToolError, tool\n"
            preamble += "HERE = pathlib.Path(__file__).parent\n"
            preamble += (
                "def did(what):\n    with (HERE / 'effects').open('a') as log: log.write(what + '\\n')\n"
            )
            (self.folder / "tools.py").write_text(preamble + textwrap.dedent(tools))
        self.config.write_text(
            f"{top}\n{self._fleet}\n"
            f"[models.main]\nname = 'openai-chat:stand-in'\nbase_url = '{self.provider.url}'\n"
            f"price = {{ input = 2, output = 10 }}\n{model}\n[agents.a]\nmodel = 'main'\n{agent}\n"
        )
        return self

    @property
    def effects(self):
        """What the tools recorded with `did`."""
        log = self.folder / "effects"
        return log.read_text().splitlines() if log.exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    def rondel(self, *arguments, code=0, command=RONDEL, **options):
        options = {"input": "", "encoding": "utf-8"} | options
        done = subprocess.run(
            [*command, *arguments], cwd=self.folder, capture_output=True, timeout=90, **options
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.rondel(*arguments, "--json", **options).stdout)

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        process = subprocess.Popen([*RONDEL, *arguments], cwd=self.folder, encoding="utf-8", **pipes)
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            with process:
                process.kill()


@contextlib.contextmanager
def terminal(project, *arguments):
    """Starts a command on a pseudo-terminal, and gives what it has shown so far and a way to type."""
    ours, theirs = os.openpty()
    process = project.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    os.set_blocking(ours, False)
    shown = bytearray()

    def screen():
        with contextlib.suppress(OSError):
            shown.extend(os.read(ours, 65536))
        return shown.decode(errors="replace")

    try:
        yield process, screen, lambda keys: os.write(ours, keys.encode())
    finally:
        os.close(ours)
