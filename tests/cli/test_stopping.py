"""SIGTERM ends a server or a worker, whatever the database or a tool is doing.

How soon is a line of benchmarks/fleet_faults.py. Here, whatever holds the process up never lets go.
"""

import asyncio
import contextlib
import signal

import pytest

from rondel import Agent, Runtime, StoreError
from rondel.testing import ScriptedModel

from helpers.provider import calls
from helpers.relay import Relay
from helpers.running import sql, stalled, until
from helpers.server import http, serve

pytestmark = pytest.mark.no_replay("The runs do not end.")

TOOLS = """
    import ctypes, multiprocessing, sqlite3, threading

    async def wait() -> str:
        did("began")
        await asyncio.sleep(600)

    async def block_the_loop() -> str:
        holder, waiter = (sqlite3.connect(HERE / "own.db", timeout=600) for _ in "ab")
        holder.execute("BEGIN IMMEDIATE")
        did("began")
        waiter.execute("BEGIN IMMEDIATE")  # No signal interrupts this.

    def keep_the_interpreter() -> str:
        did("began")
        while True:
            ctypes.PyDLL(None).sleep(600)  # Unlike CDLL, it does not let other threads run.

    async def refuse_to_stop() -> str:
        did("began")
        while True:
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                pass

    async def leave_a_thread() -> str:
        threading.Thread(target=time.sleep, args=[600], daemon=False).start()
        return await wait()

    def end_a_child() -> str:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.2])
        child.start()
        child.terminate()
        child.join()
        time.sleep(5)
        did("began")
        time.sleep(600)
"""


async def busy_with(project, name):
    project.write(f"tools = ['tools:{name}']", top="drain_seconds = 0.2", tools=TOOLS)
    project.provider.answer = lambda request: calls(name)
    process, url = await serve(project)
    sql(project.db, "INSERT INTO inbox (agent, input) VALUES ('a', 'Hi')")
    await until(lambda: project.effects)
    return process, url


async def stop(project, process):
    """Its exit code and its log. It is given less time than any wait for a database would take."""
    process.terminate()
    return await asyncio.to_thread(process.wait, 25), (project.folder / "serve.log").read_text()


@pytest.mark.slow
@pytest.mark.store
async def test_a_server_stops_in_good_order_while_another_process_holds_the_lock(project):
    process, _ = await busy_with(project, "wait")
    with stalled(project.db):
        code, log = await stop(project, process)
    assert code == 0 and "Traceback" not in log, log


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.parametrize("new_ones_too", [False, True])
async def test_a_server_with_silent_connections_answers_and_stops(
    project, postgres_server, monkeypatch, new_ones_too
):
    with contextlib.closing(Relay(postgres_server)) as relay:
        monkeypatch.setenv("RONDEL_DB", relay.to(project.db))
        process, url = await busy_with(project, "wait")
        relay.go_silent(new_ones_too=new_ones_too)
        async with http(url) as client:
            status = (await client.get("/healthz")).status_code
            if new_ones_too:
                assert status == 503
            else:
                while status != 200:
                    status = (await client.get("/healthz")).status_code
        relay.go_silent(new_ones_too=new_ones_too)
        code, log = await stop(project, process)
    assert code in (0, 143) and "Traceback" not in log, log


@pytest.mark.slow
@pytest.mark.parametrize("name", ["block_the_loop", "refuse_to_stop", "leave_a_thread"])
async def test_a_stop_that_a_tool_holds_up_is_cut_short(project, name):
    process, _ = await busy_with(project, name)
    code, log = await stop(project, process)
    assert code == 143 and "was cut short" in log, log


@pytest.mark.slow
async def test_a_server_whose_interpreter_is_stuck_in_c_is_killed(project):
    process, _ = await busy_with(project, "keep_the_interpreter")
    await asyncio.sleep(0.5)  # The tool gets from its mark to its call.
    assert (await stop(project, process))[0] == -signal.SIGKILL


@pytest.mark.slow
async def test_a_signal_for_a_tools_child_does_not_end_the_server(project):
    process, _ = await busy_with(project, "end_a_child")
    assert process.poll() is None


@pytest.mark.store
async def test_leaving_a_runtime_does_not_wait_out_a_lock(db):
    with contextlib.ExitStack() as locked:
        async with Runtime([Agent("a", model=ScriptedModel([]))], db=db, drain_seconds=0) as rondel:
            await rondel.idle()
            locked.enter_context(stalled(db))
            submitting = asyncio.create_task(rondel.submit("a", "Hi"))
            await asyncio.sleep(0)
        with pytest.raises(StoreError, match="the runtime is closing"):
            await submitting
