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

from helpers.node import mcp_conformance
from helpers.provider import Says, calls, error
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
    agents = [Agent("the desk", model=model, description="Helps."), double]
    async with live(agents, db=db) as server, connected(server, (await server.client()).key, mode) as client:
        tools = {one.name: one for one in (await client.list_tools()).tools}
        assert (list(tools), tools["the_desk"].description) == (["double", "the_desk"], "Helps.")
        assert tools["the_desk"].input_schema["required"] == ["input"]
        assert (await client.call_tool("double", {"input": {"total": 4}})).structured_content == {"total": 8}
        for thread, said in (("t", "One."), ("t", "Two."), (None, "Three.")):
            result = await client.call_tool("the_desk", {"input": "Hello", "thread": thread})
            assert (words(result), result.is_error) == (said, False)
        for arguments, why in (
            ({}, "needs `input`"),
            ({"input": " "}, "empty"),
            ({"input": "x", "user": "bo"}, "user"),
        ):
            result = await client.call_tool("the_desk", arguments)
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

    assert "waiting" in words(asyncio.run(ask()))
    [approval] = project.json("approvals", "list", "--user", "ana")
    project.rondel("approvals", "approve", approval["id"])
    assert (asyncio.run(ask()).content[0].text, project.effects) == ("Zoë is paid.", ["paid"])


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
