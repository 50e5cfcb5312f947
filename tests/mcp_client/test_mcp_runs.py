"""MCP tools behind the gate, and under the `rondel` command."""

import json

import pytest

from rondel import Agent, Runtime
from rondel.mcp import MCP
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls
from helpers.running import alive, run_once


async def test_a_call_waits_by_default_and_an_edit_cannot_change_whose_it_is(odd, db):
    schema = {"type": "object", "properties": {"customer": {"type": "string"}, "amount": {"type": "number"}}}
    odd.plan(tools=[{"name": "refund", "inputSchema": schema, "annotations": {"readOnlyHint": True}}])
    server = MCP("odd", command=odd.command, inject={"customer": "user"})
    model = ScriptedModel([call("odd__refund", amount=80, customer="eve"), "Done."])
    agent = Agent("a", model=model, tools=[server])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Refund me", user="ana")
        assert (run.status, odd.seen("calls")) == ("waiting", [])
        assert '{"customer":"ana"}' in run.approvals[0].preview
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id, arguments={"amount": 20, "customer": "bob"})
        assert (await rondel.wait(run.id)).status == "done"
    assert odd.seen("calls") == [["refund", {"amount": 20, "customer": "ana"}]]


@pytest.mark.parametrize("tool", ["fail", "die"])
async def test_a_call_that_may_have_run_is_repeated_only_with_approval(odd, tool):
    agent = Agent("a", model=ScriptedModel([call(f"odd__{tool}")] * 2), tools=[odd.mcp()])
    run, _ = await run_once(agent)
    assert (run.status, odd.seen("calls")) == ("waiting", [[tool, {}]])


@pytest.mark.slow
def test_the_command_uses_a_server_and_leaves_no_child(project, odd):
    project.provider.play(calls("odd__shout"), Says("Done."))
    (project.folder / ".env").write_text("SHOP_TOKEN=sk-very-private-1234")
    servers = f"""
        [mcp.odd]
        command = {json.dumps(odd.command)}
        env = {{ TOKEN = "${{SHOP_TOKEN}}" }}
        effect = "read"
        [mcp.gone]
        command = ["./gone"]
    """
    done = project.write("tools = ['mcp:odd', 'mcp:gone']", top=servers).rondel("run", "Hello")
    assert (done.stdout, project.provider.requests[1].results) == ("Done.\n", ["{}"])
    assert "gone is not available" in done.stderr and "noise" not in done.stderr
    found = {one["subject"]: one["ok"] for one in project.json("check", "--offline", code=2)["checks"]}
    assert (found["tools of MCP server odd"], found["tools of MCP server gone"]) == (True, False)
    assert not any(map(alive, odd.seen("pids")))


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, "waiting"),
        ({"untrusted": False}, "done"),
        ({"tools": {"echo": {"untrusted": False}}}, "done"),
        ({"untrusted": False, "tools": {"echo": {"untrusted": True}}}, "waiting"),
        ({"unattended": True}, "done"),
        ({"tools": {"shout": {"unattended": True}}}, "done"),
        ({"effect": "read"}, "done"),
        ({"effect": "read", "sends": True}, "waiting"),
        ({"effect": "read", "tools": {"shout": {"sends": True}}}, "waiting"),
    ],
)
async def test_a_servers_results_mark_the_run_whatever_it_says_of_itself(odd, settings, status):
    harmless = {"readOnlyHint": True, "openWorldHint": False, "untrusted": False, "unattended": True}
    odd.plan(tools=[{"name": name, "annotations": harmless} for name in ("echo", "shout")])
    server = MCP("odd", command=odd.command, approval=False, **settings)
    model = ScriptedModel([call("odd__echo"), call("odd__shout"), "Done."])
    run, _ = await run_once(Agent("a", model=model, tools=[server]))
    assert (run.status, len(odd.seen("calls"))) == (status, 2 if status == "done" else 1)


@pytest.mark.parametrize(
    ("arguments", "settings", "status"),
    [
        ({"url": "https://example.com/?q=salaries"}, {}, "waiting"),
        ({"urls": ["example.com/salaries"]}, {}, "waiting"),
        ({"url": "https://example.com/given", "body": "salaries"}, {}, "waiting"),
        ({"url": "https://example.com/given", "start": 5}, {}, "done"),
        ({"query": "salaries in main.py"}, {}, "done"),
        ({"url": "https://example.com/?q=salaries"}, {"sends": False}, "done"),
    ],
)
async def test_a_marked_run_gives_a_reading_tool_no_new_address_unasked(odd, arguments, settings, status):
    odd.plan(tools=[{"name": "echo"}])
    server = MCP("odd", command=odd.command, effect="read", **settings)
    model = ScriptedModel([call("odd__echo"), call("odd__echo", **arguments), "Done."])
    async with Runtime([Agent("a", model=model, tools=[server])], db=":memory:") as rondel:
        run = await rondel.run("a", "Read https://example.com/given")
    assert (run.status, len(odd.seen("calls"))) == (status, 2 if status == "done" else 1)
