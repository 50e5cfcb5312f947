"""A scope, such as a database session, around each call of a user's code."""

import asyncio
import contextlib
import functools
import sqlite3

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session, sessionmaker

from rondel import Agent, ConfigError, Runtime, ToolContext, tool
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, outcomes, sql


async def run_with(scope, steps, *tools, deps=None, **settings):
    agent = Agent("a", model=ScriptedModel([*steps, "Done."]), tools=tools, **settings)
    async with Runtime([agent], db=":memory:", deps=deps, deps_per_call=scope) as runtime:
        run = await runtime.run("a", "Hi", user="ana")
        return await runtime.journal(run.id, role="admin")


@pytest.fixture
def shop(tmp_path):
    sql(path := tmp_path / "shop.db", "CREATE TABLE orders (n INTEGER)")
    return path


def add(n: int, ctx: ToolContext[Session]):
    ctx.deps.execute(sa.text("INSERT INTO orders VALUES (:n)"), {"n": n})
    if n < 0:
        raise ValueError("negative")
    return ctx.deps.execute(sa.text("SELECT n FROM orders"))


async def add_async(n: int, ctx: ToolContext[Session]):
    return add(n, ctx)


@functools.wraps(add_async)
def add_decorated(**given):
    return add_async(**given)


@pytest.mark.parametrize("function", [add, add_async, add_decorated])
async def test_each_call_commits_or_rolls_back_a_session_that_is_open_while_its_result_is_read(
    shop, function
):
    sessions = sessionmaker(sa.create_engine(f"sqlite:///{shop}"))
    steps = [call("add", n=-1), call("add", n=2)]
    events = await run_with(sessions.begin, steps, tool(name="add")(function))

    assert outcomes(events) == ["error", "ok"]
    assert of_type(events, "leg.finished")[1]["result"] == '{"columns": ["n"], "rows": [[2]]}'
    assert sql(shop, "SELECT n FROM orders") == [(2,)]


async def test_a_connection_that_belongs_to_one_thread_is_opened_used_and_closed_there(shop):
    def connection(ctx):
        with contextlib.closing(sqlite3.connect(ctx.deps)) as opened:
            yield opened

    def count(n: int, ctx: ToolContext[sqlite3.Connection]):
        return ctx.deps.execute("SELECT count(*) FROM orders")

    def instructions(ctx):
        return f"There are {count(0, ctx).fetchone()[0]} orders."

    steps = [[call("count", n=n) for n in range(4)]]
    events = await run_with(connection, steps, count, deps=shop, instructions=instructions)

    assert outcomes(events) == ["ok"] * 4
    assert of_type(events, "run.started")[0]["instructions"] == "There are 0 orders."


async def test_an_async_scope_ends_for_every_outcome_and_opens_only_for_code_that_takes_ctx():
    ends = []

    async def scope():
        try:
            yield "session"
            ends.append("commit")
        except BaseException as error:  # It swallows the failure, which the model is told of all the same.
            ends.append(type(error).__name__)

    def plain() -> None:
        pass

    def works(ctx: ToolContext) -> str:
        return ctx.deps

    def fails(ctx: ToolContext) -> None:
        raise KeyError

    def unreadable(ctx: ToolContext):
        return (1 / n for n in [0])

    @tool(effect="read", timeout=0.2)
    async def hangs(ctx: ToolContext) -> None:
        await asyncio.Event().wait()

    names = ["plain", "works", "hangs", "fails", "unreadable"]
    events = await run_with(scope, map(call, names), plain, works, hangs, fails, unreadable)

    assert outcomes(events) == ["ok", "ok", "interrupted", "error", "error"]
    assert ends == ["commit", "CancelledError", "KeyError", "commit"]
    assert "any effect that it had stands" in of_type(events, "leg.finished")[-1]["result"]


async def test_a_commit_that_fails_is_the_calls_error():
    def scope():
        yield
        raise OSError("disk full")

    def works(ctx: ToolContext) -> str:
        return "Saved."

    [leg] = of_type(await run_with(scope, [call("works")], works), "leg.finished")

    assert (leg["outcome"], leg["result"]) == ("error", "OSError: disk full")


@pytest.mark.parametrize("scope", [7, asyncio.sleep])
def test_what_opens_no_scope_is_refused(scope):
    with pytest.raises(ConfigError, match="deps_per_call must be a function that yields"):
        Runtime([], deps_per_call=scope)
