"""MCP tools behind the gate, and under the `rondel` command."""

import json

from helpers.provider import Says, calls

from .rig import alive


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
    assert not any(map(alive, odd.seen("pids")))
