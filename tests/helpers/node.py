"""Node, with the MCP conformance suite and the npm packages of tests/server/clients."""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / "tests" / "server" / "clients"


def program(packages=CLIENTS):
    node = shutil.which("node", path=f"{ROOT / '.tools' / 'node' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    version = node and subprocess.run([node, "-p", "process.versions.node"], capture_output=True).stdout
    if not (version and int(version.split(b".")[0]) >= 22 and (packages / "node_modules").exists()):
        lacks = pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip
        lacks(f"This needs Node 22 or later. Then run: npm ci --ignore-scripts --prefix {packages}")
    return node


def mcp_conformance(*arguments):
    suite = ROOT / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"
    return subprocess.run(
        [program(ROOT), suite, *arguments], cwd=ROOT / "tests", capture_output=True, text=True
    )


class Node:
    """`await node("chat.status")` gives the value of an expression, in which each `%s` is an argument."""

    def __init__(self):
        quiet = {"PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = subprocess.Popen([program(), CLIENTS / "drive.js"], env=quiet, **pipes)

    async def __call__(self, expression, *arguments):
        print(json.dumps(expression % tuple(map(json.dumps, arguments))), file=self.process.stdin, flush=True)
        try:
            said = json.loads(await asyncio.wait_for(asyncio.to_thread(self.process.stdout.readline), 60))
        except BaseException:
            self.process.kill()
            raise
        assert "error" not in said, said["error"]
        return said["value"]
