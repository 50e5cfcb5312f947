"""Documents are parsed in child processes, within limits, and scans go to the model as images."""

import asyncio
import functools
import os
import subprocess
import sys
import time

import pytest

from rondel import Agent, Budget, ConfigError, File, Runtime
from rondel.common import limits
from rondel.common.sharing import processes
from rondel.documents import kinds, parse

from helpers.documents import drawn, heavy_pdf, pdf, scanned
from helpers.running import until


def call(function, *arguments, user="ann", memory=10**9):
    return processes.call(functools.partial(function, *arguments), ("t", user), seconds=30, memory=memory)


def is_running(pid):
    return os.path.exists(f"/proc/{pid}")  # noqa: PTH110


async def test_a_child_is_used_again_and_has_none_of_the_environments_secrets(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "secret")
    processes._pool().close()
    assert await call(os.getpid) == await call(os.getpid) != os.getpid()
    assert await call(os.getenv, "SHOP_KEY") is None


@pytest.mark.slow
async def test_a_file_that_takes_too_long_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(limits, "PARSE_SECONDS", 1)
    monkeypatch.setattr(processes, "_WAITING_FACTOR", 200)  # On a busy machine a second of CPU takes long.
    with pytest.raises(ConfigError, match=r"a\.pdf takes more than 1 seconds to read"):
        await parse(kinds.shown, heavy_pdf(), "a.pdf", ("t", "ann"))
    monkeypatch.undo()
    assert await parse(kinds.shown, pdf("Hi"), "b.pdf", ("t", "ann")) == ("[page 1]\nHi", [])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a process choose its cores.")
async def test_children_leave_a_core_free():
    cores = os.sched_getaffinity(0)
    assert len(await call(os.sched_getaffinity, 0)) == max(1, len(cores) - 1)


async def test_memory_is_limited():
    with pytest.raises(processes.OverLimit, match="more than 200 MB of memory"):
        await call(bytearray, 300_000_000, memory=200_000_000)


async def test_a_child_that_is_lost_is_not_the_files_fault():
    with pytest.raises(OSError, match="status 3"):
        await call(os._exit, 3)


async def test_one_callers_work_holds_up_nobody_else_and_ends_when_it_is_cancelled():
    pid = await call(os.getpid)
    stuck = [asyncio.create_task(call(time.sleep, 999)) for _ in range(30)]
    await until(lambda: all(child._process.pid != pid for child in list(processes._pool()._idle)))
    assert await call(abs, -1, user="bob") == 1
    for task in stuck:
        task.cancel()
    await until(lambda: not is_running(pid))
    assert await call(abs, -2) == 2


SCRIPT = """import sys
from rondel import Agent, File
from rondel.testing import ScriptedModel
agent = Agent("a", model=ScriptedModel(["Read."]))
print(agent.run_sync("Hi").output, "rondel.documents" in sys.modules)
agent = Agent("a", model=ScriptedModel(["Read."]))
print(agent.run_sync("Hi", files=[File(sys.stdin.buffer.read(), "")]).output, "pdfplumber" in sys.modules)
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_loads_no_reader_itself(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], input=pdf("x"), cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.stderr) == (b"Read. False\nRead. False\n", b"")


async def test_a_scanned_page_goes_to_the_model_as_an_image_within_the_budget(provider, db, monkeypatch):
    monkeypatch.setattr(limits, "SCANS_PER_MESSAGE", 2)
    mixed = File(drawn(lambda page: page.drawString(50, 700, "Cover"), scanned), "", name="a.pdf")
    agents = [
        Agent("sees", model=provider.model()),
        Agent("blind", model=provider.model(images=False)),
        Agent("poor", model=provider.model(), budget=Budget(tokens=5_000)),
    ]
    provider.play("One.", "Two.", "Three.")
    async with Runtime(agents, db=db) as runtime:
        run = await runtime.run("sees", "Read it", files=[mixed])
        assert [file["name"] for file in run.files] == ["a.pdf", "a.pdf, page 2"]
        assert b"Cover" in provider.requests[0].raw and provider.requests[0].raw.count(b"image/jpeg") == 1
        assert "context_dropped" not in run.flags
        assert "images_dropped" in (await runtime.run("blind", "Read it", files=[mixed])).flags
        run = await runtime.run("sees", "Read it", files=[File(drawn(*[scanned] * 3), "")])
        assert provider.requests[2].raw.count(b"image/jpeg") == 2 and "context_dropped" in run.flags
        assert (await runtime.run("poor", "Read it", files=[mixed])).status == "stopped"
