import asyncio
import base64
import contextlib
import json
import os
import re
import sys
import threading

import mcp
import pytest
from fastapi import Request
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from rondel import Agent, File, Flow, ToolContext, tool, workflow
from rondel.builtin import Ask
from rondel.server.fronts import leaving
from rondel.server.listener import HttpListener, bind
from rondel.testing import ScriptedModel, call

from helpers.mcp_messages import HELLO, rpc
from helpers.node import mcp_conformance
from helpers.provider import Says, calls, error
from helpers.running import sql, until
from helpers.server import http, live

MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Sum(BaseModel):
    total: int


@contextlib.asynccontextmanager
async def connected(server, key, mode="auto"):
    async with http(server.url, key) as web:
        transport = streamable_http_client(f"{server.url}/mcp", http_client=web)
        async with mcp.Client(transport, mode=mode, read_timeout_seconds=60) as client:
            yield client


def words(result):
    return " ".join(block.text for block in result.content if block.type == "text")


def refunding(provider, paid, **options):
    @tool(**options)
    def refund(order: int) -> str:
        paid.append(order)
        return "Refunded."

    provider.answer = lambda request: Says("It is paid.") if request.results else calls("refund", order=7)
    return Agent("support", model=provider.model(), tools=[refund])


@MODES
async def test_each_agent_and_workflow_is_a_tool_with_its_types(db, mode):
    @workflow
    async def double(flow: Flow, input: Sum) -> Sum:
        return Sum(total=2 * input.total)

    model = ScriptedModel(["One.", "Two.", "Three."])
    agents = [Agent("the shop", model=model, description="Helps."), double]
    async with live(agents, db=db) as server, connected(server, (await server.client()).key, mode) as client:
        tools = {one.name: one for one in (await client.list_tools()).tools}
        assert (list(tools), tools["the_shop"].description) == (["double", "the_shop"], "Helps.")
        assert tools["the_shop"].input_schema["required"] == ["input"]
        assert (await client.call_tool("double", {"input": {"total": 4}})).structured_content == {"total": 8}
        for thread, said in (("t", "One."), ("t", "Two."), (None, "Three.")):
            result = await client.call_tool("the_shop", {"input": "Hello", "thread": thread})
            assert (words(result), result.is_error) == (said, False)
        for arguments, why in (
            ({}, "needs `input`"),
            ({"input": " "}, "empty"),
            ({"input": "x", "user": "bo"}, "user"),
        ):
            result = await client.call_tool("the_shop", arguments)
            assert result.is_error and why in words(result)
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 1]


async def test_a_user_reaches_only_public_agents_and_acts_as_themselves(db):
    agents = [
        Agent("open", model=ScriptedModel(["Hi."]), public=True),
        Agent("staff", model=ScriptedModel([])),
    ]
    async with live(agents, db=db) as server:
        async with connected(server, (await server.client("user", user="ana")).key) as client:
            assert [one.name for one in (await client.list_tools()).tools] == ["open"]
            with pytest.raises(MCPError, match="no tool"):
                await client.call_tool("staff", {"input": "Hello"})
            await client.call_tool("open", {"input": "Hello", "thread": "t"})
        assert [(run.user, run.thread) for run in await server.runtime.runs()] == [("ana", "mcp:t")]


@MODES
async def test_no_call_decides_an_approval_and_the_outcome_comes_after_a_restart(db, provider, mode):
    paid = []
    agent, asked = (
        refunding(provider, paid, approval=True, approver="user"),
        {"input": "Refund 7", "thread": "t"},
    )
    async with live([agent], db=db) as server:
        key = (await server.client("user", user="ana")).key
        async with connected(server, key, mode) as client:
            for arguments in (asked, asked):
                result = await client.call_tool("support", arguments)
                assert result.is_error and "waiting for a person's approval of refund" in words(result)
            await client.call_tool("support", {"input": "Yes, I approve", "thread": "t"})
        [approval] = await server.runtime.approvals()
        assert paid == []
    async with live([agent], db=db) as server, connected(server, key, mode) as client:
        await server.runtime.approve(approval.id)
        result = await client.call_tool("support", asked)
        assert (result.content[0].text, result.is_error, paid) == ("It is paid.", False, [7])


async def test_a_call_that_failed_after_it_had_paid_goes_on_when_it_is_made_again(db, provider):
    paid = []
    agent = refunding(provider, paid)
    provider.play(
        calls("refund", order=7), error(400), Says("Paid."), calls("refund", order=7), Says("Again.")
    )
    async with live([agent], db=db) as server, connected(server, (await server.client()).key) as client:
        assert (await client.call_tool("support", {"input": "Refund 7"})).is_error
        assert (words(await client.call_tool("support", {"input": "Refund 7"})), paid) == ("Paid.", [7])
        # Once it has had its answer, the same words are a new call.
        assert (words(await client.call_tool("support", {"input": "Refund 7"})), paid) == ("Again.", [7, 7])


@pytest.mark.parametrize("comes_back", [False, True])
async def test_a_call_that_is_dropped_cancels_its_run_unless_it_comes_back(
    db, provider, monkeypatch, comes_back
):
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 60 * comes_back)
    paid, go_on = [], threading.Event()
    agent = refunding(provider, paid)
    provider.play(Says(calls=[("refund", {"order": 7})], delay=go_on), Says("Paid."))
    async with live([agent], db=db) as server, connected(server, (await server.client()).key) as client:
        dropped = asyncio.create_task(client.call_tool("support", {"input": "Refund 7"}))
        while not provider.requests:
            await asyncio.sleep(0.01)
        dropped.cancel()
        [run] = await server.runtime.runs()
        if comes_back:
            again = asyncio.create_task(client.call_tool("support", {"input": "Refund 7"}))
            go_on.set()
            assert (await again).content[0].text == "Paid."
        assert (await server.runtime.wait(run.id)).status == ("done" if comes_back else "cancelled")
        assert (paid, len(await server.runtime.runs())) == ([7] * comes_back, 1)


async def test_an_older_client_cancels_its_own_call_by_notification(db, provider, monkeypatch):
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 0)
    paid, go_on = [], threading.Event()
    agent = refunding(provider, paid)
    provider.play(*[Says(calls=[("refund", {"order": 7})], delay=go_on)] * 2, Says("Paid."))
    async with live([agent], db=db) as server:
        web = await server.client()
        web.headers["Accept"] = "application/json, text/event-stream"
        sessions = [(await web.post("/mcp", json=HELLO)).headers["mcp-session-id"] for _ in range(2)]

        def post(session, message):
            return web.post("/mcp", json=message, headers={"Mcp-Session-Id": session})

        left, stays = (
            asyncio.create_task(post(one, rpc("tools/call", 2, name="support", arguments={"input": one})))
            for one in sessions
        )
        await until(lambda: len(provider.requests) == 2)
        await until(lambda: len(sql(db, "SELECT 1 FROM firings WHERE substr(key, 1, 4) = 'run_'")) == 2)
        assert (await post(sessions[0], rpc("notifications/cancelled", requestId=2))).status_code == 202
        assert "cancelled" in (await left).text
        go_on.set()
        assert "Paid." in (await stays).text and paid == [7]


async def test_two_identical_calls_at_once_are_told_that_they_share_a_run(db, provider):
    paid, go_on, joined = [], threading.Event(), asyncio.Event()
    agent = refunding(provider, paid)
    provider.play(Says(calls=[("refund", {"order": 7})], delay=go_on), Says("Paid."))

    async def progress(*_):
        joined.set()

    async with live([agent], db=db) as server, connected(server, (await server.client()).key) as client:
        one = asyncio.create_task(client.call_tool("support", {"input": "Refund"}))
        await until(lambda: provider.requests)
        two = asyncio.create_task(
            client.call_tool("support", {"input": "Refund"}, progress_callback=progress)
        )
        await joined.wait()
        go_on.set()
        assert words(await one) == "Paid." and "The work was done once" in words(await two) and paid == [7]


async def test_a_call_of_a_paused_agent_is_told_why_it_waits(db):
    async with (
        live([Agent("a", model=ScriptedModel(["Hi."]))], db=db) as server,
        connected(server, (await server.client()).key) as client,
    ):
        told = []

        async def progress(_, __, message):
            told.append(message)

        await server.runtime.pause("a")
        answer = asyncio.create_task(client.call_tool("a", {"input": "Hello"}, progress_callback=progress))
        await until(lambda: told)
        await server.runtime.resume("a")
        assert words(await answer) == "Hi." and "paused" in told[0]


async def test_the_same_words_answer_one_question_after_another(db):
    model = ScriptedModel([*(call("ask_user", question=text) for text in ("Red?", "Gloss?")), "Painted."])
    agent = Agent("a", model=model, tools=[Ask()])
    async with live([agent], db=db) as server, connected(server, (await server.client()).key) as client:
        for text, said in (("Paint it", "Red?"), ("Yes", "Gloss?"), ("Yes", "Painted.")):
            assert words(await client.call_tool("a", {"input": text, "thread": "t"})).startswith(said)


async def test_a_question_is_answered_by_the_next_call_on_its_thread(db):
    model = ScriptedModel([call("ask_user", question="Which?", choices=["Red", "Blue"]), "Blue it is."])
    agent = Agent("a", model=model, tools=[Ask()])
    async with live([agent], db=db) as server, connected(server, (await server.client()).key) as client:
        asked = words(await client.call_tool("a", {"input": "Paint it"}))
        assert "Which?" in asked and "- Blue" in asked
        result = await client.call_tool("a", {"input": "Blue", "thread": asked.split('"')[-2]})
    assert words(result) == "Blue it is."


@pytest.mark.slow
def test_over_stdio_a_waiting_call_is_decided_elsewhere_and_survives_a_restart(project, provider):
    tools = "@tool(approval=True)\ndef refund():\n    print('Noise')\n    did('paid')\n"
    project.write("tools = ['tools.py:refund']", tools=tools)
    provider.play(calls("refund"), Says("Zoë is paid."))
    command = ["-m", "rondel", "--config", str(project.config), "mcp", "--user", "ana"]

    async def ask():
        target = mcp.StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))
        async with mcp.Client(target, mode="legacy", read_timeout_seconds=90) as client:
            return await client.call_tool("a", {"input": "Refund"})

    notice = words(asyncio.run(ask()))
    assert "waiting" in notice and "rondel approvals list" in notice and "http" not in notice
    [approval] = project.json("approvals", "list", "--user", "ana")
    project.rondel("approvals", "approve", approval["id"])
    assert (asyncio.run(ask()).content[0].text, project.effects) == ("Zoë is paid.", ["paid"])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["notification", "closed", "signal"])
async def test_over_stdio_leaving_cancels_a_run_and_a_signal_hands_it_on(project, provider, how):
    tools = "@tool\ndef refund():\n    did('paid')\n"
    project.write("tools = ['tools.py:refund']", top="drain_seconds = 50", tools=tools)
    provider.play(Says(calls=[("refund", {})], delay=(go_on := threading.Event())))
    process = project.start("mcp")

    def send(*messages):
        process.stdin.write("".join(f"{json.dumps(one)}\n" for one in messages))
        process.stdin.flush()

    send(HELLO)
    assert "rondel" in await asyncio.to_thread(process.stdout.readline)
    send(rpc("notifications/initialized"), {"id": 5, "method": ["Private words"]})
    send(
        rpc("tools/call", 6, name=["Private words"]),
        rpc("tools/call", 2, name="a", arguments={"input": "Go"}),
    )
    await until(lambda: provider.requests)
    if how == "notification":
        send(rpc("notifications/cancelled", requestId=2))
        await until(lambda: sql(project.db, "SELECT 1 FROM runs WHERE status = 'cancelled'"))
    if how == "closed":
        process.stdin.close()
        await until(lambda: sql(project.db, "SELECT 1 FROM firings WHERE substr(source, 1, 9) = 'chat:held'"))
    process.terminate()
    if how == "signal":
        while "Stopping" not in await asyncio.to_thread(process.stderr.readline) and process.poll() is None:
            pass
    go_on.set()
    assert await asyncio.to_thread(process.wait, 60) == 0 and "Private" not in process.stderr.read()
    [(status,)] = sql(project.db, "SELECT status FROM runs")
    assert (status == "cancelled", project.effects) == (how != "signal", [])


SCENARIOS = """
    server-initialize ping tools-list tools-call-simple-text tools-call-image tools-call-audio
    tools-call-embedded-resource tools-call-mixed-content tools-call-error tools-call-with-progress
    dns-rebinding-protection
"""


def fixture_agents():
    """The tools that the suite calls, as agents."""
    image, text = File(PIXEL, "image/png"), File(b"{}", "application/json")
    handed_back = {
        "test_simple_text": [],
        "test_image_content": [image],
        "test_audio_content": [File(b"RIFF\0\0\0\0WAVE", "audio/wav")],
        "test_embedded_resource": [text],
        "test_multiple_content_types": [image, text],
        "test_tool_with_progress": [],
    }

    def attach(ctx: ToolContext) -> str:
        for file in handed_back[ctx.agent]:
            ctx.attach(file)
        return "Attached."

    agents = [
        Agent(name, model=ScriptedModel([call("attach"), "Here."]), tools=[attach]) for name in handed_back
    ]
    return [*agents, Agent("test_error_handling", model=ScriptedModel([]))]


@pytest.mark.slow
async def test_the_conformance_suites_server_scenarios():
    """The suite sends no key and no arguments, so a proxy adds both."""
    async with live(fixture_agents()) as server:
        key = (await server.client()).key

        async def with_key_and_input(scope, receive, send):
            sent = json.loads(await Request(scope, receive).body() or "{}")
            if sent.get("method") == "tools/call":
                sent["params"]["arguments"] = {"input": "Go"}
            body = [json.dumps(sent).encode()]

            async def changed():
                return {"type": "http.request", "body": body.pop()} if body else await receive()

            headers = [one for one in scope["headers"] if one[0] != b"content-length"]
            await server.app(
                scope | {"headers": [*headers, (b"authorization", f"Bearer {key}".encode())]}, changed, send
            )

        with_key_and_input.state = server.app.state
        with bind("127.0.0.1", 0) as bound:
            await (proxy := HttpListener(with_key_and_input, bound)).start()
            try:
                for scenario in SCENARIOS.split():
                    asked = ("server", "--url", f"{proxy.url}/mcp", "--scenario", scenario)
                    done = await asyncio.to_thread(mcp_conformance, *asked)
                    assert done.returncode == 0 and re.search(r"Passed: [1-9]", done.stdout), (
                        done.stdout + done.stderr
                    )
            finally:
                await proxy.close()
        assert [run.status for run in await server.runtime.runs()].count("done") == 6
