"""No session, child or token is shared between people."""

import asyncio
import logging

import pytest

from rondel import ConfigError, Runtime, ToolError
from rondel.mcp import MCP
from rondel.replay import fork, replay

from .rig import obeying, opened
from helpers.running import alive, stored_bytes, until

generations = pytest.mark.parametrize("crm", ["2025-11-25", "2026-07-28"], indirect=True)


async def count(server, user, tenant="shop"):
    return int((await server.call("odd__count", user=user, tenant=tenant)).value)


@pytest.mark.parametrize(("shared", "counts"), [(False, [1, 2, 1, 1, 1, 3]), (True, [1, 2, 3, 4, 5, 6])])
async def test_a_child_remembers_only_for_its_own_person_unless_it_is_shared(odd, shared, counts):
    async with opened(odd.plan(tools=["count"]).mcp(shared=shared)) as server:
        people = [("ana",), ("ana",), ("bob",), ("ana", "bank"), (None,), ("ana",)]
        assert [await count(server, *person) for person in people] == counts
    assert len(odd.seen("pids")) == counts.count(1)
    assert not any(map(alive, odd.seen("pids")))


@pytest.mark.parametrize(("modern", "connections"), [(False, 3), (True, 1)])
async def test_an_http_server_gets_a_session_for_each_person_only_if_it_keeps_them(odd, modern, connections):
    async with opened(odd.plan(tools=["count"], modern=modern).mcp("http")) as server:
        await asyncio.gather(*(count(server, user) for user in ["ana", "bob", "eve"] * 3))
    assert odd.seen("methods").count("tools/list") == connections
    assert any(odd.seen("cookies")) is not modern


@pytest.mark.slow
async def test_children_are_bounded_and_the_longest_unused_goes_first(odd):
    async with opened(odd.plan(tools=["count"]).mcp(max_sessions=2)) as server:
        assert [await count(server, user) for user in ("ana", "bob", "ana", "eve", "ana", "bob")] == [
            1,
            1,
            2,
            1,
            3,
            1,
        ]
        assert await asyncio.gather(*(count(server, f"user {n}") for n in range(5))) == [1] * 5
        assert sum(map(alive, odd.seen("pids"))) == 2


async def test_a_busy_session_is_never_taken_away(odd):
    toolset = odd.plan(tools=["count", "hang"]).mcp(max_sessions=1, tools={"count": {"timeout": 0.3}})
    async with opened(toolset) as server:
        hanging = asyncio.create_task(server.call("odd__hang"))
        await until(lambda: odd.seen("calls"))
        with pytest.raises(ToolError, match=r"Not run\. All 1 sessions .* are busy"):
            await count(server, "bob")
        assert not hanging.done()
        hanging.cancel()


async def test_an_idle_child_is_closed(odd):
    async with opened(odd.plan(tools=["count"]).mcp(idle_seconds=0.05)) as server:
        assert await count(server, "ana") == 1
        await until(lambda: not any(map(alive, odd.seen("pids"))))
        assert await count(server, "ana") == 1


async def test_what_a_child_remembers_goes_with_its_person(odd, db):
    async with Runtime([obeying(odd.plan(tools=["count"]).mcp())], db=db) as rondel:
        assert [(await rondel.run("a", "odd__count", user="ana")).output for _ in range(2)] == ["1", "2"]
        await rondel.records.erase(user="ana")
        assert (await rondel.run("a", "odd__count", user="ana")).output == "1"


@generations
async def test_a_token_function_gives_each_person_their_own_account(crm, caplog):
    caplog.set_level(logging.DEBUG, "rondel")
    crm.tokens = {"token-of-ana": "Ana", "token-of-bob": "Bob", "rotated-token": "Ana again"}
    tokens = {
        "ana": "token-of-ana",
        "bob": "token-of-bob",
        "eve": "wrong-token",
        "kim": "two\nlines",
        "joe": None,
    }

    async def token_for(ctx):
        return tokens[ctx.user]

    agent = obeying(MCP("crm", url=crm.url, token=token_for, effect="read"))
    async with Runtime([agent], db=":memory:") as rondel:

        async def said(user, tool="crm__whoami"):
            return (await rondel.run("a", tool, user=user)).output

        assert await asyncio.gather(*map(said, ["ana", "bob"] * 3)) == ["Ana", "Bob"] * 3
        assert await said("ana", "crm__leak") == "You sent [secret]"
        tokens["ana"] = "rotated-token"
        assert await said("ana") == "Ana again"
        for nobody in ("eve", "kim", "joe", "unknown"):
            assert "There is no tool" in await said(nobody)
    assert "token-of" not in caplog.text and "wrong-token" not in caplog.text


async def test_the_settings_file_names_a_token_function(crm, tmp_path):
    crm.tokens = {"token-of-ana": "Ana"}
    (tmp_path / "crm_auth.py").write_text("def token_for(ctx):\n    return f'token-of-{ctx.user}'\n")
    (tmp_path / "rondel.toml").write_text(
        f"[mcp.crm]\nurl = '{crm.url}'\ntoken = {{ function = 'crm_auth.py:token_for' }}\neffect = 'read'\n"
        "[agents.a]\ntools = ['mcp:crm']\n"
    )
    async with Runtime.from_config(tmp_path / "rondel.toml", model=obeying().model) as rondel:
        assert (await rondel.run("a", "crm__whoami", user="ana")).output == "Ana"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"oauth": True, "token": "x"}, "only one of"),
        ({"oauth": True, "shared": True}, "cannot be shared"),
        ({"token": lambda ctx: "x", "shared": True}, "cannot be shared"),
        ({"token": lambda: "x"}, "one argument"),
        ({"oauth": True, "url": "http://crm.example/mcp"}, "must start with https"),
        ({"oauth": True, "url": None, "command": ["x"]}, "only for an MCP server with a url"),
        ({"oauth": {"client_id": "x"}}, "needs an issuer"),
        ({"oauth": {"scope": ["x"]}}, "Did you mean 'scopes'"),
        ({"max_sessions": 0}, "1 or more"),
    ],
)
def test_a_wrong_setting_is_an_error_at_once(settings, problem):
    with pytest.raises(ConfigError, match=problem):
        MCP("crm", **{"url": "https://crm.example/mcp"} | settings)


async def test_the_tools_that_are_listed_for_one_person_are_erased_with_them(crm, db):
    crm.tokens = {"token-of-ana": "Ana"}
    agent = obeying(MCP("crm", url=crm.url, token=lambda ctx: "token-of-ana"))
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "crm__whoami", user="ana")
    assert b"crm__leak" in stored_bytes(db)
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        assert (await rondel.wait(run.id)).output == "Ana"
        assert (await replay(rondel, run.id)).identical
        await rondel.wait((await fork(rondel, run.id, at=2, instructions="Be brief.")).id)
        await rondel.records.erase(user="ana")
    assert b"crm__leak" not in stored_bytes(db)
