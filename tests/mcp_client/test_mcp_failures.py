"""Servers that die, hang, come back or ask for too much."""

import asyncio
import json
import logging
import os
import signal

import pytest

from rondel import Agent, ConfigError, OutcomeUnknown, Runtime, ToolError
from rondel.mcp import MCP
from rondel.mcp.calls import ServerError
from rondel.testing import ScriptedModel, call

from .rig import SITE, opened, scripted
from helpers.running import alive, until

transports = pytest.mark.parametrize("over", ["stdio", "http"])
generations = pytest.mark.parametrize("modern", [False, True], ids=["2025", "2026"])


async def answers(server, **arguments):
    try:
        return await server.call("odd__echo", arguments)
    except ToolError:
        return False


@transports
@generations
async def test_fault_41_a_server_that_dies_in_a_call_gives_an_unknown_outcome(odd, over, modern):
    run, [(outcome, text)], _ = await scripted([odd.plan(modern=modern).mcp(over)], call("odd__die"))
    assert (run.status, outcome, list(run.flags)) == ("done", "unknown", ["outcome_unknown"])
    assert "the MCP server odd failed" in text and "cheese" not in text
    assert odd.seen("calls") == [["die", {}]]
    assert ("initialize" in odd.seen("methods")) is not modern


@transports
async def test_fault_41_a_call_has_a_deadline_and_the_server_is_told(odd, over):
    server = odd.mcp(over, effect="read", tools={"hang": {"timeout": 0.2}})
    _, legs, _ = await scripted([server], call("odd__hang"), call("odd__echo", n=1))
    assert [outcome for outcome, _ in legs] == ["interrupted", "ok"]
    await until(lambda: "notifications/cancelled" in odd.seen("methods"))
    assert len(odd.seen("pids")) == 1


@transports
@pytest.mark.parametrize("step", ["server/discover", "initialize", "tools/list"])
async def test_fault_41_connecting_and_listing_have_a_deadline(odd, over, step):
    with pytest.raises(ConfigError, match=r"did not answer within 0\.3 seconds"):
        await odd.plan(ignore=[step]).mcp(over, connect_timeout=0.3).check(SITE)


async def test_fault_42_one_task_opens_another_calls_and_a_third_closes(odd):
    before = asyncio.all_tasks()
    context = opened(odd.mcp())
    server = await asyncio.create_task(context.__aenter__())
    answers = await asyncio.gather(*(server.call("odd__echo", {"n": n}) for n in range(30)))
    await asyncio.create_task(context.__aexit__(None, None, None))
    assert [json.loads(answer.value) for answer in answers] == [{"n": n} for n in range(30)]
    assert asyncio.all_tasks() == before
    assert not any(map(alive, odd.seen("pids")))


async def test_fault_42_a_broken_server_takes_nothing_else_down(odd, caplog):
    broken = MCP("broken", command=["no-such-mcp-server"])
    run, legs, _ = await scripted([broken, odd.mcp()], call("odd__echo", n=1))
    assert (run.status, legs) == ("done", [("ok", '{"n": 1}')])
    assert caplog.text.count("broken is not available: there is no program 'no-such-mcp-server'") == 1


async def test_fault_42_closing_while_a_server_starts_leaves_nothing(odd):
    before = asyncio.all_tasks()
    async with odd.plan(ignore=["server/discover"]).mcp().open(SITE):
        await until(lambda: odd.seen("methods"))
    assert asyncio.all_tasks() == before
    assert not any(map(alive, odd.seen("pids")))


@generations
async def test_fault_43_a_child_is_started_again_and_the_call_is_not_resent(odd, modern, caplog):
    async with opened(odd.plan(modern=modern).mcp()) as server:
        first = await server.catalog()
        with pytest.raises(OutcomeUnknown):
            await server.call("odd__die")
        await asyncio.gather(*(server.call("odd__echo") for _ in range(5)))
        assert await server.catalog() is first
    assert [name for name, _ in odd.seen("calls")] == ["die", *["echo"] * 5]
    assert len(odd.seen("pids")) == 2
    assert "it exited with code 3. Its standard error ends: Out of cheese." in caplog.text


async def test_fault_43_a_child_that_died_while_idle_costs_no_call(odd):
    async with opened(odd.mcp()) as server:
        tasks = len(asyncio.all_tasks())
        os.kill(odd.seen("pids")[0], signal.SIGKILL)
        await until(lambda: len(asyncio.all_tasks()) < tasks)
        odd.plan(tools=["echo", "new"])
        assert (await server.call("odd__echo")).value == "{}"
        assert list(await server.tools()) == ["odd__echo", "odd__new"]


@pytest.mark.slow
@generations
async def test_fault_43_an_http_server_that_restarts_is_used_again(odd, modern):
    async with opened(odd.plan(modern=modern).mcp("http")) as server:
        odd.stop()
        odd.serve()
        await server.call("odd__echo", {"n": 1})
        odd.stop()
        with pytest.raises(ToolError, match="not available: no connection could be made"):
            await server.call("odd__echo", {"n": 2})
        odd.serve()
        await until(lambda: answers(server, n=3))
    assert odd.seen("calls") == [["echo", {"n": 1}], ["echo", {"n": 3}]]


@pytest.mark.slow
async def test_fault_43_a_frozen_child_is_replaced(odd):
    async with opened(odd.mcp(connect_timeout=2, tools={"freeze": {"timeout": 0.2}})) as server:
        await until(server.tools)
        frozen = odd.seen("pids")[-1]
        with pytest.raises(OutcomeUnknown):
            await server.call("odd__freeze")
        await until(lambda: odd.seen("pids")[-1] != frozen)
        await until(lambda: answers(server))
        assert not alive(frozen)


async def test_a_wait_for_a_connection_is_not_an_unknown_outcome(odd):
    server = odd.mcp(tools={"echo": {"timeout": 0.3}})
    async with opened(server) as tools:
        odd.plan(ignore=["server/discover"])
        with pytest.raises(OutcomeUnknown):
            await tools.call("odd__die")
        with pytest.raises(ToolError, match="Not run"):
            await tools.call("odd__echo")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, ToolError),
        (429, ToolError),
        (400, ServerError),
        *((s, OutcomeUnknown) for s in (200, 202, 500, 504)),
    ],
)
async def test_only_a_refusal_counts_as_nothing_having_happened(odd, status, error, caplog):
    async with opened(odd.plan(status=status).mcp("http")) as server:
        with pytest.raises(error):
            await server.call("odd__echo")
    assert len(odd.seen("calls")) == 1
    assert all(record.name == "rondel" for record in caplog.records)


async def test_a_servers_own_error_may_have_had_an_effect(odd):
    run, legs, _ = await scripted([odd.mcp()], call("odd__fail"))
    assert (legs, list(run.flags)) == ([("error", "Error: ServerError: The card was declined.")], [])


async def test_an_answer_that_breaks_the_protocol_is_an_unknown_outcome(odd):
    async with opened(odd.plan(answer={"content": "text"}).mcp()) as server:
        with pytest.raises(OutcomeUnknown, match="does not follow the protocol"):
            await server.call("odd__answer")


@pytest.mark.slow
@pytest.mark.no_replay("The agent gains a tool after its first run.")
async def test_a_server_that_is_down_at_first_gets_its_tools_later(odd, caplog):
    caplog.set_level(logging.INFO, "rondel")
    model = ScriptedModel(["No tools.", call("odd__echo", n=1), "Done."])
    toolset = odd.plan(crash="No licence.").mcp()
    with pytest.raises(ConfigError, match=r"exited with code 1\. Its standard error ends: No licence"):
        await toolset.check(SITE)
    assert not caplog.text

    async with Runtime([Agent("a", model=model, tools=[toolset])], db=":memory:") as rondel:
        await rondel.run("a", "Hello")
        await until(lambda: len(odd.seen("pids")) > 3)
        odd.plan(crash=None, tools=["echo"])
        await until(lambda: "is available again" in caplog.text)
        await rondel.run("a", "Hello")
    assert "tools" not in model.requests[0]
    assert odd.seen("calls") == [["echo", {"n": 1}]]
    assert caplog.text.count("odd is not available") == 1


async def test_noise_on_either_stream_neither_blocks_nor_floods(odd, caplog, capfd):
    caplog.set_level(logging.INFO)
    async with opened(odd.mcp()) as server:
        assert (await server.call("odd__shout")).value == "{}"
        with pytest.raises(OutcomeUnknown):
            await server.call("odd__die")
        await server.call("odd__echo")
    assert "noise Out of cheese." in caplog.text and len(caplog.text) < 3000
    assert capfd.readouterr() == ("", "")


@transports
async def test_a_message_over_the_limit_is_dropped(odd, over, monkeypatch):
    monkeypatch.setattr("rondel.mcp.limits.MESSAGE_BYTES", 100_000)
    async with opened(odd.mcp(over)) as server:
        with pytest.raises(OutcomeUnknown, match="more than 100,000 bytes"):
            await server.call("odd__big", {"size": 200_000})
        assert len((await server.call("odd__big", {"size": 90_000})).value) == 90_000


async def test_closing_ends_a_stubborn_child_and_what_it_started(odd):
    async with opened(odd.plan(stubborn=True).mcp()) as server:
        await server.call("odd__spawn")
        assert [alive(pid) for pid in odd.seen("pids")] == [True, True]
    await until(lambda: not any(map(alive, odd.seen("pids"))))


async def test_a_death_is_noticed_while_a_grandchild_holds_the_pipes(odd):
    async with opened(odd.mcp()) as server:
        await server.call("odd__spawn")
        with pytest.raises(OutcomeUnknown, match="it exited"):
            await server.call("odd__die")
