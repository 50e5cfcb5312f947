"""Servers that send without end, and servers whose tools or answers are a little off."""

import asyncio

import pytest

from rondel import OutcomeUnknown
from rondel.mcp.transport import floods
from rondel.testing import call

from .rig import opened, scripted
from helpers.running import until

KINDS = ["log", "long_log", "changed", "ping", "stray", "broken", "blank", "noise"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("over", "kind"), [*((over, kind) for over in ("stdio", "http") for kind in KINDS), ("stdio", "stderr")]
)
async def test_a_flood_is_left_unread_once_its_allowance_is_spent(odd, over, kind, monkeypatch):
    monkeypatch.setattr(floods, "_SHARE", 1e-9)
    monkeypatch.setattr(floods, "_LONGEST_REST", 1)
    monkeypatch.setattr(floods, "_BURST_SECONDS", 0.05)
    odd.plan(tools=["flood"], flood=kind)
    async with opened(odd.mcp(over)) as server:
        if over == "stdio":
            await server.call("odd__flood", {"kind": kind})
        poured = []

        async def held_up():
            await asyncio.sleep(0.1)
            poured.append(odd.seen("poured")[-1:])
            return floods._resting and poured[-1] and poured[-3:] == [poured[-1]] * 3

        await until(held_up, 10)
        assert poured[-1][0] < 60_000_000
        assert len(asyncio.all_tasks()) < 100


@pytest.mark.parametrize("over", ["stdio", "http"])
async def test_a_server_in_a_logging_loop_still_answers(odd, over, monkeypatch):
    monkeypatch.setattr(floods, "_SHARE", 0.005)
    monkeypatch.setattr(floods, "_BURST_SECONDS", 0.05)
    async with opened(odd.plan(tools=["flood", "echo"], flood="log").mcp(over)) as server:
        if over == "stdio":
            await server.call("odd__flood", {"kind": "log"})
        await until(lambda: floods._resting)
        assert (await server.call("odd__echo", {"n": 1})).value == '{"n": 1}'


def test_floods_share_one_allowance(monkeypatch):
    monkeypatch.setattr(floods.time, "monotonic", lambda: 0)
    paces = [floods.ReadAllowance() for _ in range(10)]
    rests = [pace.spend(floods._BURST_SECONDS + 0.01) for pace in paces]
    assert rests[0] == pytest.approx(0.1) and paces[0].spend(0) == pytest.approx(1)
    for pace in paces:
        pace.close()


async def test_a_packed_answer_is_counted_as_it_is_unpacked(odd, monkeypatch):
    monkeypatch.setattr("rondel.mcp.limits.MESSAGE_BYTES", 100_000)
    async with opened(odd.plan(gzip=True).mcp("http")) as server:
        assert len((await server.call("odd__big", {"size": 90_000})).value) == 90_000
        with pytest.raises(OutcomeUnknown, match="more than 100,000 bytes"):
            await server.call("odd__big", {"size": 5_000_000})


@pytest.mark.parametrize("modern", [False, True])
async def test_a_tool_that_breaks_the_protocol_costs_only_itself(odd, modern, caplog):
    schemas = [{}, {"properties": {}}, {"type": "string"}, None, [], {"type": "object", "required": "a"}]
    schemas += [{"type": "object", "properties": given} for given in ([], {"a": 1}, None)]
    tools = [{"name": f"bad{n}", "inputSchema": schema} for n, schema in enumerate(schemas)]
    unused = {"name": "odd", "outputSchema": 1, "annotations": {"readOnlyHint": []}, "description": 5}
    anything = {"name": "open", "inputSchema": {"type": "object", "properties": {"a": True}}}
    async with opened(odd.plan(modern=modern, tools=[*tools, {"name": 5}, unused, anything]).mcp()) as server:
        assert list(await server.tools()) == ["odd__odd", "odd__open"]
    assert "'bad1' of the MCP server odd is left out. Its inputSchema lacks" in caplog.text


@pytest.mark.parametrize("format", ["uuid", "date", "email", "ipv4", "regex"])
async def test_a_format_is_only_an_annotation(odd, format):
    schema = {"type": "object", "properties": {"id": {"type": "string", "format": format}}}
    odd.plan(tools=[{"name": "echo", "inputSchema": schema}])
    _, legs, _ = await scripted(
        [odd.mcp()], call("odd__echo", id="(0123456789abcdef"), call("odd__echo", id=[])
    )
    assert [outcome for outcome, _ in legs] == ["ok", "invalid"]


@pytest.mark.parametrize("over", ["stdio", "http"])
async def test_a_server_that_is_not_ready_is_called_again_with_its_state(odd, over):
    odd.plan(modern=True, tools=["later"])
    _, legs, _ = await scripted([odd.mcp(over)], call("odd__later", rounds=3))
    assert legs == [("ok", "xxx")]
    _, [(outcome, _)], _ = await scripted([odd.mcp(over, timeout=0.3)], call("odd__later", rounds=10**6))
    assert outcome == "unknown"
