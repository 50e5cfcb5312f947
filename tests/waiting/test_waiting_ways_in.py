"""Deferred results, questions and steering, over HTTP and on the command line."""

import asyncio
import logging
import threading
import time

import pytest

from rondel import Agent, Runtime
from rondel.builtin import Ask
from rondel.store.journals.waiting import deferred
from rondel.testing import call

from helpers.project import terminal
from helpers.provider import Raw, calls, chunk, sse
from helpers.running import sql, until
from helpers.server import events_in, live
from helpers.waits import Work, deferring, legs_of, said_to, scripted

TOOLS = """
    from rondel import Deferred

    def render(ctx: ToolContext) -> Deferred:
        did(ctx.handle)
        return Deferred(600, "Rendering the intro")

    @tool(effect="read")
    def work() -> str:
        while not (HERE / "go").exists():
            time.sleep(0.01)
        return "worked"
"""


async def test_a_job_reports_with_nothing_but_its_handle(caplog):
    caplog.set_level(logging.INFO, "rondel")
    handles = []
    render = deferring(handles)
    async with live([scripted([render], *[call("render"), "Done."] * 3)]) as server:
        job, rondel = server.using(), server.runtime
        run = await rondel.run("a", "Go")
        assert (await job.post(f"/callbacks/{run.waiting_for[0].id}", json={})).status_code == 404
        for body, status in ((b"x" * 1_000_001, 413), (b"\xff", 422)):
            assert (await job.post(f"/callbacks/{handles[0]}", content=body)).status_code == status
        posts = [job.post(f"/callbacks/{handles[0]}", json={"url": "é.mp4"}) for _ in range(20)]
        assert sorted(one.status_code for one in await asyncio.gather(*posts)) == [204] + [409] * 19
        assert await legs_of(rondel, run) == [("ok", '{"url":"é.mp4"}')]

        run = await rondel.run("a", "Go")
        await job.post(
            f"/callbacks/{handles[1]}", content="{cut", headers={"content-type": "application/json"}
        )
        assert await legs_of(rondel, run) == [("ok", "{cut")]
        run = await rondel.run("a", "Go")
        await job.post(f"/callbacks/{handles[2]}/error", content="No disk.")
        assert await legs_of(rondel, run) == [("error", "The work failed. No disk.")]
    ours = " ".join(str(vars(one)) for one in caplog.records if one.name.startswith("rondel"))
    assert "/callbacks/{handle}" in ours and "hdl_" not in ours


async def test_callers_with_no_key_get_one_connection_and_a_handle_holds_one_body(monkeypatch):
    handles, under_way, counts, real = [], set(), [], deferred.check

    def check(tx, handle):
        under_way.add(handle)
        try:
            time.sleep(0.01)
            counts.append(len(under_way))
            real(tx, handle)
        finally:
            under_way.remove(handle)

    async def slowly():
        yield b"The first"
        await may_end.wait()

    monkeypatch.setattr(deferred, "check", check)
    async with live([scripted([deferring(handles)], call("render"), "Done.")]) as server:
        job, may_end = server.using(), asyncio.Event()
        run = await server.runtime.run("a", "Go")
        wrong = [*(f"hdl_{n:032}{run.id}" for n in range(10)), "none", "hdl_", "x" * 5000]
        answers = await asyncio.gather(*(job.post(f"/callbacks/{one}", content="x") for one in wrong))
        assert ({one.status_code for one in answers}, counts) == ({404}, [1] * 10)

        first = asyncio.create_task(job.post(f"/callbacks/{handles[0]}", content=slowly()))
        await until(lambda: len(counts) == 11)
        second = asyncio.create_task(job.post(f"/callbacks/{handles[0]}", content="The second"))
        assert (await job.post(f"/callbacks/{wrong[0]}")).status_code == 404
        may_end.set()
        assert [(await one).status_code for one in (first, second)] == [204, 409]
        assert await legs_of(server.runtime, run) == [("ok", "The first")]


@pytest.mark.store
@pytest.mark.parametrize(
    "body", [b"", b"null", b"a\x00b", b'"\\ud800"', b"[" * 5000, b"[" * 60 + b"]" * 60, b"1e999"], ids=len
)
async def test_an_odd_body_is_still_a_result(db, body):
    handles = []
    async with live([scripted([deferring(handles)], call("render"), "Done.")], db=db) as server:
        run = await server.runtime.run("a", "Go")
        given = await server.using().post(
            f"/callbacks/{handles[0]}", content=body, headers={"content-type": "application/json"}
        )
        assert given.status_code == 204 and (await legs_of(server.runtime, run))[0][0] == "ok"


async def test_a_user_answers_and_steers_and_gets_each_reply(provider):
    work, gate = Work(), threading.Event()
    slow = Raw([gate, sse(chunk("stop", content="Built."), "[DONE]")])
    provider.play(calls("ask_user", question="Which?"), calls("work"), slow, "Tested.")
    async with live([Agent("a", model=provider.model(), tools=[Ask(), work.tool])]) as server:
        ana = await server.client("user", user="ana")
        asked = (await ana.post("/v1/threads/t/messages", json={"input": "Build it", "wait": True})).json()
        assert asked["questions"][0]["text"] == "Which?"
        answering = asyncio.create_task(
            ana.post("/v1/threads/t/messages", json={"input": "SQLite", "stream": True})
        )
        await work.begun.acquire()
        steer, once = f"/v1/runs/{asked['id']}/steer", {"Idempotency-Key": "k"}
        for _ in range(2):
            steered = await ana.post(steer, json={"input": "In Go."}, headers=once)
            assert (steered.status_code, steered.json()["joined"]["kind"]) == (202, "steering")
        work.may_end.release()
        await until(lambda: len(provider.requests) == 3)
        late = asyncio.create_task(ana.post(steer, json={"input": "Test it.", "wait": True}))

        async def is_unread():
            return (await ana.get(f"/v1/runs/{asked['id']}")).json()["follow_ups"][-1].get("unread")

        await until(is_unread)
        gate.set()
        events = events_in(await answering)
        assert "run.waiting" not in [one["type"] for one in events]
        assert [one["input"] for one in events if one["type"] == "run.steered"] == ["In Go."]
        assert (events[-1]["run"]["output"], (await late).json()["output"]) == ("Built.", "Tested.")
        turns = (await ana.get("/v1/threads/t/turns")).json()["items"]
        assert turns[1]["follow_ups"] == [{"question": "Which?", "text": "SQLite"}, {"text": "In Go."}]


@pytest.mark.slow
async def test_the_commands_resolve_and_steer(project):
    project.provider.play(calls("render"), "It is ready.")
    waiting = project.write("tools = ['tools.py:render']", tools=TOOLS).rondel("run", "Go", code=3).stderr
    assert "It waits for the result of render." in waiting and "Rendering the intro, until" in waiting
    id, [handle] = waiting.split()[-1], project.effects
    assert "once its wait is over" in project.rondel("runs", "steer", id, "In colour.").stdout
    project.rondel("runs", "resolve", handle, "-", input="intro.mp4")
    async with Runtime.from_config(project.config) as rondel:
        assert (await rondel.wait(id)).output == "It is ready."
    shown = project.rondel("runs", "show", id).stdout
    assert "intro.mp4" in shown and "In colour." in shown and handle not in shown + waiting


@pytest.mark.slow
async def test_on_a_terminal_a_line_answers_steers_or_is_the_next_turn(project):
    gate = threading.Event()
    slow = Raw([gate, sse(chunk("stop", content="Built."), "[DONE]")])
    project.provider.play(
        calls("ask_user", question="Which?", choices=["A", "B"]), calls("work"), slow, "Tested."
    )
    project.write("tools = ['builtin:ask', 'tools.py:work']\nbusy = 'steer'", tools=TOOLS)
    with terminal(project, "chat") as (process, screen, type_in):
        type_in("Build it\n")
        await until(lambda: "Your answer:" in screen())
        type_in("B\n")
        await until(lambda: "→ work" in screen())
        type_in("In Go.\n")
        await until(lambda: sql(project.db, "SELECT 1 FROM mailbox"))
        project.touch("go")
        await until(lambda: "read: In Go." in screen())
        type_in("Test it.\n/exit\n")
        await until(lambda: sql(project.db, "SELECT 1 FROM mailbox WHERE unread = 1"))
        gate.set()
        await until(lambda: "Tested." in screen())
        assert process.wait(timeout=30) == 0
    assert said_to(project.provider.requests[-1].json) == ["Build it", "In Go.", "Test it."]


@pytest.mark.slow
def test_in_a_piped_chat_the_next_line_is_the_answer(project):
    project.provider.play(calls("ask_user", question="Which?"), "Built.")
    [run] = project.write("tools = ['builtin:ask']").json("chat", input="Build it\nSQLite\n")
    assert (run["output"], project.provider.requests[1].results) == ("Built.", ["SQLite"])
