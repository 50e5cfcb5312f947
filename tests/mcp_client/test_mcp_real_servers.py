"""The reference servers, and the SDK's own HTTP server behind a token."""

import json
import logging
import socket
import subprocess
import threading

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from rondel import ConfigError, Runtime
from rondel.mcp import MCP
from rondel.testing import ScriptedModel, call

from .rig import SITE, opened, scripted
from helpers.running import until

TOKEN = "shop-token-12345"


@pytest.fixture(params=["2025-11-25", "2026-07-28"])
async def shop(request, monkeypatch):
    """Its address, and the protocol versions that calls must and did use."""
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    server, used = MCPServer("shop"), set()

    @server.tool()
    def orders(customer: str, size: int = 0) -> str:
        return f"Orders of {customer}" + "." * size

    @server.tool()
    async def grow(ctx: Context) -> None:
        server.add_tool(lambda: "new", name="added")
        await (ctx.notify_tools_changed() if "2026-07-28" in used else ctx.session.send_tool_list_changed())

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            if f"Bearer {TOKEN}" != headers.get("authorization") and headers.get("x-api-key") != TOKEN:
                return await Response(status_code=401)(scope, receive, send)
            if (version := headers.get("mcp-protocol-version", "")) > request.param:
                return await Response(status_code=400)(scope, receive, send)
            used.add(version)
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        running = uvicorn.Server(
            uvicorn.Config(guarded, log_config=None, ws="none", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=running.run, args=[[listening]])
        thread.start()
        await until(lambda: running.started)
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp", request.param, used
        running.should_exit = True
        thread.join()


@pytest.mark.slow
@pytest.mark.parametrize(
    "auth", [{"token": TOKEN}, {"headers": {"X-Api-Key": TOKEN}}], ids=["bearer", "header"]
)
async def test_an_http_server_with_auth(shop, auth, listener, monkeypatch):
    url, version, used = shop
    asked, proxy = listener
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    server = MCP("shop", url=url, effect="read", inject={"customer": "user"}, **auth)
    _, legs, _ = await scripted(
        [server], call("shop__orders"), call("shop__orders", size=2_000_000), user="ana"
    )
    assert (legs[0], legs[1][0]) == (("ok", "Orders of ana"), "ok")
    assert (used - {""}, asked) == ({version}, [])


async def test_a_wrong_token_is_named_as_the_cause_and_not_shown(shop):
    with pytest.raises(ConfigError, match="HTTP 401; check its token") as raised:
        await MCP("shop", url=shop[0], token="wrong-token-123").check(SITE)
    assert "wrong-token-123" not in str(raised.value)


async def test_a_new_tool_is_announced(shop):
    async with opened(MCP("shop", url=shop[0], token=TOKEN)) as server:

        async def announced():
            if "shop__added" in await server.tools():
                return True
            await server.call("shop__grow")

        await until(announced)


@pytest.mark.slow
async def test_the_time_server_is_found_beside_python(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    _, legs, _ = await scripted(
        [MCP("time", command=["mcp-server-time"], effect="read")],
        call("time__convert_time", time="12:00", **zones),
        call("time__get_current_time", timezone="Nowhere/Land"),
    )
    assert "T21:00:00+09:00" in json.loads(legs[0][1])["target"]["datetime"]
    assert legs[1][0] == "error" and "Nowhere/Land" in legs[1][1]


@pytest.mark.slow
@pytest.mark.needs("git")
async def test_the_git_server_through_the_settings_file(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    (tmp_path / "repo" / "notes.txt").write_text("Hello")
    (tmp_path / "rondel.toml").write_text("""
        [mcp.git]
        command = ["mcp-server-git", "--repository", "repo"]
        allow = ["git_status", "git_add"]
        tools.git_status.effect = "read"
        tools.git_add.approval = false

        [agents.a]
        tools = ["mcp:git"]
    """)
    add = call("git__git_add", repo_path="repo", files=["notes.txt"])
    model = ScriptedModel([add, call("git__git_status", repo_path="repo"), "Done."])
    async with Runtime.from_config(tmp_path / "rondel.toml", model=model) as rondel:
        assert (await rondel.run("a", "Stage my notes")).status == "done"
    assert [one["function"]["name"] for one in model.requests[0]["tools"]] == [
        "git__git_add",
        "git__git_status",
    ]
    assert "new file:   notes.txt" in model.requests[-1]["messages"][-1]["content"]
