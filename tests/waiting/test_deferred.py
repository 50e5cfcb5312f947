"""A tool whose result comes later."""

import asyncio
import contextlib
import json
import logging
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from rondel import (
    Client,
    ConfigError,
    Conflict,
    Deferred,
    File,
    Flow,
    NotFound,
    RondelError,
    Runtime,
    ToolContext,
    tool,
    workflow,
)
from rondel.common import limits
from rondel.common.secrets import REDACTED
from rondel.service.operating import charts
from rondel.testing import call, context

from helpers.running import of_type, sql, stored_bytes, until
from helpers.waits import deferring, legs_of, scripted

pytestmark = pytest.mark.store


async def test_twenty_racing_results_resume_a_run_once_after_a_restart(db):
    handles = []
    agent = scripted([deferring(handles)], call("render"), "Done.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
    [wait], [handle] = run.waiting_for, handles
    assert (run.status, wait.kind, wait.tool, wait.text) == ("waiting", "result", "render", "Rendering")
    assert 3590 < (wait.until - run.created_at).total_seconds() < 3630

    async with Runtime([agent], db=db) as rondel, Runtime([], db=db, worker=False) as other:
        ended = asyncio.create_task(other.wait(run.id, until="ended"))
        tries = [one.resolve(handle, f"take {n}") for n, one in enumerate([rondel, other] * 8)]
        tries += [asyncio.to_thread(Client(db).resolve, handle, f"take {n}") for n in range(16, 20)]
        errors = await asyncio.gather(*tries, return_exceptions=True)
        assert sum(isinstance(one, Conflict) for one in errors) == 19
        assert await legs_of(rondel, run) == [("ok", f"take {errors.index(None)}")]
        assert (await ended).output == "Done."
    assert len(handles) == 1
    agent.model.assert_finished()


async def test_a_result_that_comes_before_the_tool_returns_is_kept(db):
    async def render(ctx: ToolContext):
        await rondel.resolve(ctx.handle, Video(seconds=9))
        with pytest.raises(Conflict, match="already"):
            await rondel.resolve(ctx.handle, "again")
        return Deferred()

    async with Runtime([scripted([render], call("render"), "Done.")], db=db) as rondel:
        run = await rondel.run("a", "Go")
        assert (run.status, await legs_of(rondel, run)) == ("done", [("ok", '{"seconds":9}')])


@pytest.mark.parametrize("ending", ["raises", "times out", "returns"])
async def test_an_early_result_settles_a_call_that_fails_and_yields_to_the_tools_own(db, ending):
    @tool(timeout=3 if ending == "times out" else 60)
    async def render(ctx: ToolContext):
        ctx.attach(File(b"a,b", "text/csv", name="plan.csv"))
        await rondel.resolve(ctx.handle, "Made with the-shop-token.")
        if ending == "raises":
            raise ConnectionError
        return await asyncio.sleep(60 * (ending == "times out"), "Cached.")

    agent = scripted([render], call("render"), "Done.")
    async with Runtime([agent], db=db, secrets=["the-shop-token"]) as rondel:
        cached = "Cached.\n[The person is given the file plan.csv: text/csv, 3 bytes.]"
        expected = cached if ending == "returns" else "Made with [secret]."
        assert await legs_of(rondel, run := await rondel.run("a", "Go")) == [("ok", expected)]
    assert (len(run.outputs), run.flags) == ((1, []) if ending == "returns" else (0, ["files_dropped"]))
    assert sql(db, "SELECT resolution FROM waits") == [(None,)]


def planning(handles, count=1):
    @tool
    async def render(ctx: ToolContext):
        for _ in range(count):
            ctx.attach(File(f"a,{ctx.secret('hunter2-hunter2')}".encode(), "text/csv", name="plan.csv"))
        handles.append(ctx.handle)
        return Deferred()

    return render


@pytest.mark.parametrize("given", [{"result": "Rendered."}, {"error": "Out of disk."}], ids=["ok", "failed"])
@pytest.mark.parametrize("caller", ["a", "flow"])
async def test_a_file_that_was_attached_before_the_wait_comes_with_the_result(db, caller, given):
    render = planning(handles := [])

    @workflow(name="flow")
    async def in_steps(flow: Flow, input: str) -> str:
        with contextlib.suppress(RondelError):
            await flow.step(render)
        return "Done."

    agents = [scripted([render], call("render"), "Done."), in_steps]
    async with Runtime(agents, db=db) as rondel:
        run = await rondel.run(caller, "Go")
    assert (run.status, run.outputs) == ("waiting", [])
    async with Runtime(agents, db=db) as rondel:
        await rondel.resolve(handles[0], **given)
        run = await rondel.wait(run.id, until="ended")
        [output] = run.outputs
        assert (await rondel.file(run.id, output.id)).data == f"a,{REDACTED}".encode()
    assert (run.status, run.flags, output.name) == ("done", [], "plan.csv")


async def test_the_files_of_calls_that_wait_count_against_the_limit(db):
    render = planning(handles := [], limits.OUTPUTS_PER_RUN - 1)
    tools = [render, tool(render.function, name="again")]
    agent = scripted(tools, [call("render"), call("again")], "Done.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go")
        for handle in handles:
            await rondel.resolve(handle, "Rendered.")
        run = await rondel.wait(run.id, until="ended")
    assert (len(run.outputs), run.flags) == (limits.OUTPUTS_PER_RUN, ["files_dropped"])


@pytest.mark.parametrize("how", ["cancelled", "withheld"])
async def test_a_run_says_so_if_it_does_not_hand_over_the_file_of_a_call_that_waited(db, how):
    class Withholds:
        def after_leg(self, leg, result):
            return "Withheld."

    agent = scripted([planning(handles := [])], call("render"), "Done.", hooks=[Withholds()])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go")
        await (rondel.cancel(run.id) if how == "cancelled" else rondel.resolve(handles[0], "Rendered."))
        run = await rondel.wait(run.id, until="ended")
    assert run.outputs == [] and "files_dropped" in run.flags


@pytest.mark.parametrize(("effect", "outcome"), [("write", "unknown"), ("read", "error")])
async def test_a_missed_deadline_and_a_failure_are_data_for_the_model(db, effect, outcome):
    missed, failed = [], []
    tools = [deferring(missed, 0.05, effect=effect), deferring(failed, name="upload")]
    async with Runtime([scripted(tools, call("render"), call("upload"), "Sorry.")], db=db) as rondel:
        run = await rondel.submit("a", "Go")
        await until(lambda: failed)
        with pytest.raises(Conflict, match="deadline"):
            await rondel.resolve(missed[0], "late")
        await rondel.resolve(failed[0], error="Out of disk.")
        first, second = await legs_of(rondel, run)
    assert first[0] == outcome and "No result came in time." in first[1]
    assert second == ("error", "The work failed. Out of disk.")


async def test_only_an_open_calls_own_handle_resolves_it(db):
    handles, spent = [], []

    def quick(ctx: ToolContext) -> str:
        spent.append(ctx.handle)
        return "Cached."

    agent = scripted([quick, deferring(handles)], call("quick"), call("render"))
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
        [handle], [wait] = handles, run.waiting_for
        assert sql(db, "SELECT id FROM waits") == [(wait.id,)]
        for wrong in ("", wait.id, run.id, f"hdl_{'0' * 32}{run.id}", f"{handle}\x00", "%"):
            with pytest.raises(NotFound):
                await rondel.resolve(wrong, "x")
        with pytest.raises(NotFound):
            await rondel.decline(wait.id, user="ana")
        with pytest.raises(Conflict, match="it has ended"):
            await rondel.resolve(spent[0], "x")
        for result, more in (("x" * 1_000_001, {}), ("x", {"error": "y"}), (File(b"a", "text/csv"), {})):
            with pytest.raises(ConfigError):
                await rondel.resolve(handle, result, **more)
        assert "outcome_unknown" in (await rondel.cancel(run.id)).flags
        with pytest.raises(Conflict, match="it has ended"):
            await rondel.resolve(handle, "x")


async def test_a_handle_reaches_no_model_log_or_view_even_from_another_run(db, caplog):
    handles = []

    def render(ctx: ToolContext) -> Deferred:
        handles.append(ctx.handle)
        logging.getLogger("jobs").warning("POST /jobs?callback=%s", ctx.handle)
        return Deferred(text=f"Job {ctx.handle}")

    def jobs() -> list[str]:
        return [f"https://shop.example/callbacks/{one}" for one in handles]

    agent = scripted([render, jobs], call("render"), call("jobs"), "Listed.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
    async with Runtime([agent], db=db) as rondel:
        listing = await rondel.run("a", "List them", user="ana")
        assert await legs_of(rondel, listing) == [("ok", '["https://shop.example/callbacks/[secret]"]')]
        events = [one.to_json() for one in await rondel.journal(run.id, role="admin")]
        seen = json.dumps([run.to_json(), events, await rondel.records.export(user="ana")], default=str)
    assert "callback=[secret]" in caplog.text
    assert handles[0][4:36] not in seen + caplog.text + json.dumps(agent.model.requests)


async def test_a_result_is_redacted_reviewed_cut_and_marked_like_any_other(db):
    class Policy:
        def after_leg(self, leg, result):
            return result.replace("Lyon", "[city]")

    handles = []
    tools = [deferring(handles, untrusted=True), tool(lambda: "Sent.", name="send")]
    agent = scripted(tools, call("render"), call("send"), hooks=[Policy()], max_result_chars=200)
    async with Runtime([agent], db=db, secrets=["the-shop-token"]) as rondel:
        run = await rondel.run("a", "Go", user="ana")
        await rondel.resolve(handles[0], "Lyon, the-shop-token. " + "word " * 200)
        run = await rondel.wait(run.id)
        assert [one.tool for one in run.approvals] == ["send"] and "untrusted" in run.flags
        assert "word" not in json.dumps([one.to_json() for one in await rondel.journal(run.id, role="user")])
        await rondel.cancel(run.id)
    shown = agent.model.requests[1]["messages"][-1]["content"]
    assert shown.startswith("[city], [secret].") and "left out" in shown
    stored = sql(db, "SELECT body FROM journal UNION ALL SELECT resolution FROM waits")
    assert not any(b"Lyon" in (one or b"") or b"the-shop-token" in (one or b"") for [one] in stored)


@pytest.mark.parametrize("given", ["result", "error"])
@pytest.mark.parametrize(
    "quoted",
    [str, quote, lambda one: quote(quote(one)), lambda one: {"token": one}],
    ids=["text", "url", "url in url", "json"],
)
async def test_a_secret_of_the_tool_is_redacted_in_its_result_after_a_restart(db, given, quoted):
    handles, token = [], 'tok/"Zr7Lm4Xv9Bn3Tc6"'

    @tool
    def render(ctx: ToolContext):
        ctx.secret(token)
        ctx.secret("4821")
        handles.append(ctx.handle)
        return Deferred()

    agent = scripted([render], call("render"), "Done.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana")
    async with Runtime([agent], db=db) as rondel:
        value = quoted(token)
        await rondel.resolve(handles[0], **{given: value if given == "result" else json.dumps(value)})
        [(_, result)] = await legs_of(rondel, run)
    stored = b"".join(one or b"" for [one] in sql(db, "SELECT body FROM journal")).decode()
    assert REDACTED in result and "Zr7Lm4" not in stored + json.dumps(agent.model.requests)
    assert '"4:' not in stored  # A PIN could be guessed from its fingerprint.


async def test_results_come_in_any_order_inside_a_sub_agent(db):
    first, second = [], []
    tools = [deferring(first), deferring(second, name="upload")]
    child = scripted(tools, [call("render"), call("upload")], "Both.", name="child")
    async with Runtime([scripted([child], call("child", input="Do it"), "Done.")], db=db) as rondel:
        run = await rondel.run("a", "Go")
        assert sorted(one.tool for one in run.waiting_for) == ["render", "upload"]
        await rondel.resolve(second[0], "Uploaded.")
        assert [one.tool for one in (await rondel.wait(run.id)).waiting_for] == ["render"]
        await rondel.resolve(first[0], "Rendered.")
        assert await legs_of(rondel, run) == [("ok", "Both.")]
    assert [one["content"] for one in child.model.requests[1]["messages"][-2:]] == ["Rendered.", "Uploaded."]
    assert len(first + second) == 2


class Video(BaseModel):
    seconds: int


async def test_a_workflows_step_gets_the_value_and_the_next_message_answers_its_question(db):
    handles = []

    def measure(ctx: ToolContext) -> Deferred | Video:
        handles.append(ctx.handle)
        return Deferred()

    render = deferring(handles)

    @workflow
    async def film(flow: Flow, input: str) -> str:
        made, video = await flow.step(render), await flow.step(measure)
        return f"{made['url']} {video.seconds} {await flow.ask('Publish?')}"

    async with Runtime([film], db=db) as rondel:
        run = await rondel.run("film", "Go", thread="t")
        with pytest.raises(Conflict, match="no model to steer"):
            await asyncio.to_thread(Client(db).steer, run.id, "Faster.")
        for result in ({"url": "a.mp4"}, {"seconds": 9}):
            await rondel.resolve(handles[-1], result)
            await rondel.wait(run.id)
        with pytest.raises(ConfigError, match="no files"):
            await rondel.submit("film", "Yes", thread="t", files=[File(b"a", "text/plain")])
        assert (await rondel.run("film", "Yes", thread="t")).output == "a.mp4 9 Yes"
    assert len(handles) == 2


async def test_the_thread_goes_on_meanwhile_and_the_wait_is_charted_and_erased(db):
    handles = []
    agent = scripted([deferring(handles)], call("render"), "Not yet.", "Done.")
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana", thread="t")
        assert (await rondel.run("a", "Ready?", user="ana", thread="t")).output == "Not yet."
        assert "render, which waits for its result" in json.dumps(agent.model.requests[1])
        await rondel.resolve(handles[0], "marmalade.mp4")
        await legs_of(rondel, run)
        chart = await charts.load(rondel, await charts.find(rondel, run.id, None, None), "admin")
        assert "Rendering" in str(chart) and "marmalade.mp4" in str(chart)
        assert of_type(await rondel.journal(run.id), "leg.resumed")[0]["status"] == "answered"
        await rondel.records.erase(user="ana")
    assert b"marmalade" not in stored_bytes(db) and handles[0].encode() not in stored_bytes(db)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), True, "soon"])
def test_a_deferred_needs_a_real_deadline(seconds):
    with pytest.raises(ConfigError, match="seconds of a Deferred"):
        Deferred(seconds)


def test_a_deferring_tool_can_be_called_with_no_run():
    ctx = context()
    assert ctx.handle == ctx.handle != context().handle and ctx.handle not in repr(ctx)
