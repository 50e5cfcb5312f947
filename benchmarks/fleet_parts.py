"""What the fleet's benchmarks share: a throw-away PostgreSQL, child processes and a stand-in provider."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from helpers import pgbouncer, postgres, services  # noqa: E402

PRICE = {"input": 2, "output": 10}


@contextlib.contextmanager
def database(**settings):
    if not postgres.programs():
        sys.exit(postgres.MISSING)
    with contextlib.closing(postgres.Server(**settings)) as server:
        yield server


def pooled(server, **settings):
    if not pgbouncer.program():
        sys.exit(pgbouncer.MISSING)
    return contextlib.closing(pgbouncer.PgBouncer(server, **settings))


def service(kind):
    if not services.program(kind.name):
        sys.exit(f"{kind.name} is missing. Run: {services.INSTALL}")
    return contextlib.closing(kind())


@contextlib.asynccontextmanager
async def child(*command, **options):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*map(str, command), **pipes, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def line_from(process):
    if not (line := await process.stdout.readline()):
        raise RuntimeError("A child process has ended.")
    return line.decode().strip()


@contextlib.asynccontextmanager
async def provider(*arguments):
    async with child(sys.executable, HERE / "fleet_model.py", *arguments) as process:
        yield await line_from(process)


def load():
    return f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
