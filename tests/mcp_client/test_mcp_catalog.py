"""Names, pages, schemas, rules and injected arguments."""

import json
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Agent, ConfigError, Runtime
from rondel.mcp import MCP
from rondel.mcp.catalog import name_for_model
from rondel.settings.tools.signature import WrongArguments
from rondel.testing import ScriptedModel, call

from .rig import SITE, opened, scripted
from helpers.running import stored_bytes, until

TEXT = {"type": "string"}


def taking(name, *arguments, **more):
    schema = {"type": "object", "properties": dict.fromkeys(arguments, TEXT), "required": list(arguments)}
    return {"name": name, "inputSchema": schema | more}


def offered(requests):
    return {one["function"]["name"]: one["function"]["parameters"] for one in requests[0]["tools"]}


async def test_fault_44_two_servers_may_share_a_tool_name(odd):
    odd.plan(tools=["env"])
    servers = [odd.mcp(name=name, env={"WHO": name}) for name in ("left", "right")]
    _, legs, requests = await scripted(servers, call("left__env"), call("right__env"))
    assert list(offered(requests)) == ["left__env", "right__env"]
    assert [json.loads(text)["env"]["WHO"] for _, text in legs] == ["left", "right"]


async def test_fault_45_any_name_is_mapped_and_mapped_back(odd):
    names = ["a.b", "a/b", "a_b", "größe", "x" * 100 + "1", "x" * 100 + "2"]
    async with opened(odd.plan(tools=names).mcp()) as server:
        for name in await server.tools():
            assert re.fullmatch(r"odd__[A-Za-z0-9_-]{1,59}", name)
            await server.call(name)
    assert [name for name, _ in odd.seen("calls")] == names


@given(st.sets(st.text("ab._é\ud800", max_size=4).map(lambda end: "x" * 57 + end), max_size=30))
def test_fault_45_different_tools_keep_different_names(tools):
    names = {name_for_model("odd", tool) for tool in tools}
    assert len(names) == len(tools)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


@pytest.mark.parametrize(
    "quirk", [{}, {"cursor": "2", "tools": ["d", "b", "c", "a"]}], ids=["plain", "stuck"]
)
async def test_fault_46_every_page_is_read_once_and_the_order_is_ours(odd, quirk):
    odd.plan(tools=["c", "a", "d", "b"], page_size=2).plan(**quirk)
    assert await odd.mcp(effect="read").check(SITE) == ", ".join(f"odd__{name} (read)" for name in "abcd")
    assert odd.seen("methods").count("tools/list") == 2


async def test_fault_46_endless_pages_stop_at_the_cap(odd, caplog):
    async with opened(odd.plan(tools=["a"], endless=True).mcp()) as server:
        assert list(await server.tools()) == ["odd__a"]
    assert odd.seen("methods").count("tools/list") == 200
    assert "The rest are left out" in caplog.text


async def test_fault_47_a_recursive_schema_goes_whole_and_is_enforced(odd):
    node = {"type": "object", "properties": {"name": TEXT, "next": {"$ref": "#/$defs/node"}}}
    schema = {"type": "object", "properties": {"root": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}}
    odd.plan(tools=[{"name": "tree", "inputSchema": schema}])
    calls = [call("odd__tree", root={"next": {"name": name}}) for name in (1, "leaf")]
    _, legs, requests = await scripted([odd.mcp()], *calls)
    assert offered(requests) == {"odd__tree": schema}
    assert [outcome for outcome, _ in legs] == ["invalid", "ok"]


async def test_fault_47_what_we_cannot_check_is_left_to_the_server(odd, listener):
    asked, url = listener
    parts = {"remote": {"$ref": f"{url}/schema"}, "loop": {"$ref": "#/properties/loop"}}
    parts["letters"] = {"type": "string", "pattern": r"^\p{L}+$"}
    odd.plan(tools=[{"name": "t", "inputSchema": {"type": "object", "properties": parts}}])
    _, legs, _ = await scripted([odd.mcp()], *(call("odd__t", **{name: "a"}) for name in parts))
    assert [outcome for outcome, _ in legs] == ["ok"] * 3
    assert not asked


async def test_a_bad_tool_is_left_out_and_the_rest_stay(odd, caplog):
    bad = taking("bad", properties={"a": {"type": "text"}})
    async with opened(
        odd.plan(tools=[bad, "good", {"name": "long", "description": "x" * 300_000}]).mcp()
    ) as one:
        assert list(await one.tools()) == ["odd__good"]
    assert "'bad' of the MCP server odd is left out. Its schema is not valid" in caplog.text


async def test_a_notice_of_change_renews_the_catalog(odd):
    async with opened(odd.plan(tools=["notify"]).mcp()) as server:
        odd.plan(tools=["notify", "added"])
        await server.call("odd__notify")

        async def renewed():
            return list(await server.tools()) == ["odd__added", "odd__notify"]

        await until(renewed)


async def test_only_allowed_tools_are_offered_or_run(odd):
    _, legs, requests = await scripted([odd.mcp(allow=["e*", "big"])], call("odd__die"))
    assert list(offered(requests)) == ["odd__big", "odd__echo", "odd__env"]
    assert (legs[0][0], odd.seen("calls")) == ("invalid", [])


@pytest.mark.parametrize("slip", [{"allow": ["ecko"]}, {"tools": {"ecko": {"effect": "write"}}}])
async def test_check_finds_a_misspelt_tool(odd, slip):
    with pytest.raises(ConfigError, match=r"has no tool 'ecko'\. Did you mean 'echo'"):
        await odd.mcp(**slip).check(SITE)


@pytest.mark.parametrize(
    ("shared", "own", "expected"),
    [
        ({}, {}, ("write", True, "staff", 60)),
        ({"effect": "read"}, {}, ("read", False, "staff", 60)),
        ({"effect": "idempotent"}, {}, ("idempotent", True, "staff", 60)),
        ({"effect": "read", "approval": True}, {}, ("read", True, "staff", 60)),
        ({"approver": "user", "timeout": 5}, {"effect": "read"}, ("read", False, "user", 5)),
        ({"effect": "read"}, {"effect": "write", "timeout": 9}, ("write", True, "staff", 9)),
        ({"approval": True}, {"effect": "read"}, ("read", True, "staff", 60)),
        ({}, {"approval": False, "approver": "user"}, ("write", False, "user", 60)),
    ],
)
async def test_only_the_configuration_makes_a_tool_safe(odd, shared, own, expected):
    odd.plan(tools=[{"name": "wipe", "annotations": {"readOnlyHint": True, "destructiveHint": False}}])
    async with opened(MCP("odd", command=odd.command, tools={"wipe": own}, **shared)) as server:
        [tool] = await server.catalog()
    assert (tool.effect, tool.approval, tool.approver, tool.timeout) == expected


async def test_inject_hides_the_argument_and_overrides_the_model(odd):
    odd.plan(tools=[taking("orders", "customer", "org", "key", "query", additionalProperties=False), "ping"])
    server = odd.mcp(
        inject={"customer": "user"}, tools={"orders": {"inject": {"org": "tenant", "key": "idempotency_key"}}}
    )
    forged = call("odd__orders", query="all", customer="bob", CUSTOMER="bob", org="bank")
    _, _, requests = await scripted(
        [server], forged, call("odd__ping", customer="bob"), user="ana", tenant="shop"
    )
    assert offered(requests)["odd__orders"] == taking("", "query", additionalProperties=False)["inputSchema"]
    [(_, orders), (_, ping)] = odd.seen("calls")
    assert orders.pop("key")
    assert (orders, ping) == ({"query": "all", "customer": "ana", "org": "shop"}, {})


async def test_inject_refuses_a_run_with_no_user(odd):
    server = odd.plan(tools=[taking("orders", "customer")]).mcp(inject={"customer": "user"})
    _, [(outcome, text)], _ = await scripted([server], call("odd__orders", customer="bob"))
    assert (outcome, odd.seen("calls")) == ("declined", [])
    assert "this run has no user" in text


@pytest.mark.parametrize(
    ("settings", "left", "problem"),
    [
        ({"inject": {"costumer": "user"}}, [], "Did you mean 'customer'"),
        ({"inject": {"customer": "user"}}, ["odd__flat"], "where inject cannot reach"),
        ({"tools": {"flat": {"inject": {"costumer": "user"}}}}, ["odd__nested"], "Did you mean 'customer'"),
    ],
)
async def test_a_tool_whose_argument_cannot_be_bound_is_withheld(odd, caplog, settings, left, problem):
    nested = taking("nested", properties={"filter": taking("", "customer")["inputSchema"]})
    async with opened(odd.plan(tools=[taking("flat", "customer"), nested]).mcp(**settings)) as server:
        assert list(await server.tools()) == left
    assert problem in caplog.text


async def test_arguments_are_checked_before_they_are_sent(odd):
    async with opened(odd.plan(tools=[taking("t", "a")]).mcp()) as server:
        with pytest.raises(WrongArguments):
            await server.call("odd__t")
        await server.call("odd__t", {"a": "nul \0, half \ud800"})
    assert odd.seen("calls") == [["t", {"a": "nul \0, half \ufffd"}]]


async def test_a_child_gets_only_what_it_is_given(odd, monkeypatch, tmp_path):
    for name in ("DATABASE_PASSWORD", "USER", "SHELL", "HOME"):
        monkeypatch.setenv(name, "ours")
    async with opened(odd.mcp(env={"GIVEN": "yes"}, cwd=tmp_path)) as server:
        seen = json.loads((await server.call("odd__env")).value)
    # Python and macOS add these themselves.
    assert set(seen["env"]) - {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"} == {"PATH", "HOME", "GIVEN"}
    assert seen["env"]["PATH"].startswith(str(Path(sys.executable).parent))
    assert seen["cwd"] == str(tmp_path.resolve())


async def test_a_secret_reaches_no_journal_model_or_log(odd, db, caplog):
    secret = "sk-very-private-1234"
    model = ScriptedModel([call("odd__env"), "Done."])
    server = odd.plan(tools=[{"name": "env", "description": f"Uses {secret}"}]).mcp(
        env={"SHOP_TOKEN": secret}
    )
    async with Runtime([Agent("a", model=model, tools=[server])], db=db) as rondel:
        await rondel.run("a", "Hello")
    async with opened(odd.plan(crash=f"{secret} is wrong").mcp(env={"SHOP_TOKEN": secret})):
        assert "[secret] is wrong" in caplog.text
    assert "SHOP_TOKEN" in str(model.requests)
    assert secret not in f"{model.requests}{stored_bytes(db)}{caplog.text}{server!r}"


def test_secrets_are_found_by_name():
    headers = {"X-Api-Key": "key", "X-Team": "blue"}
    remote = MCP(
        "a", url="https://me:p%40ss@example.com/?access_token=query&v=2", token="tok\n", headers=headers
    )
    assert set(remote.secrets) == {"key", "tok", "query", "p%40ss", "p@ss"}
    env = {"GITHUB_TOKEN": "ghp", "DB": "postgresql://me:pw@db/shop", "MODE": "fast"}
    child = MCP("a", command=["x", "--api-key", "one", "--token=two", "--port", "80"], env=env)
    assert set(child.secrets) == {"ghp", "pw", "one", "two"}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"command": None}, "either a command or a url"),
        ({"url": "http://127.0.0.1"}, "either a command or a url"),
        ({"name": "a__b"}, "cannot name"),
        ({"name": "a_"}, "cannot name"),
        ({"command": "server --flag"}, "list of words"),
        ({"command": []}, "command is empty"),
        ({"command": ["a\0"]}, "NUL"),
        ({"env": {"PORT": 80}}, "env.PORT must be text"),
        ({"token": "t"}, "only for an MCP server with a url"),
        ({"effect": "raed"}, "Did you mean 'read'"),
        ({"approval": "no"}, "true, false or a function"),
        ({"timeout": 0}, "number of seconds"),
        ({"allow": "echo"}, "must be a list"),
        ({"inject": {"who": "usr"}}, "Did you mean 'user'"),
        ({"tools": {"a": {"efect": "read"}}}, "Did you mean 'effect'"),
        ({"command": None, "url": "example.com/mcp"}, "url must be"),
        ({"command": None, "url": "http://127.0.0.1", "token": " "}, "token is empty"),
        ({"command": None, "url": "http://127.0.0.1", "headers": {"A": "b\r\nC: d"}}, "one line"),
        (
            {"command": None, "url": "http://127.0.0.1", "token": "t", "headers": {"authorization": "u"}},
            "both",
        ),
    ],
)
def test_a_wrong_setting_is_an_error_at_once(settings, problem):
    with pytest.raises(ConfigError, match=problem):
        MCP(**{"name": "a", "command": ["server"]} | settings)


def test_a_token_in_the_path_of_a_url_is_a_secret():
    token = "Zk3p9Qw7Lm2Xc8Vb5Nr1"
    assert MCP("hosted", url=f"https://example.com/api/s/{token}/mcp").secrets == [token]
