"""`steps.py NAME COUNT...` runs loops of that many trivial steps on SQLite, and prints the CPU of each."""

import asyncio
import json
import sys
import time

_WARM_UP = 30


async def with_rondel(measure, effect):
    from rondel import Runtime, tool, workflow

    @tool(effect=effect)
    async def add(n: int) -> int:
        return n + 1

    @workflow
    async def count(flow, input: int) -> int:
        n = 0
        while n < input:
            n = await flow.step(add, n=n)
        return n

    async def run(steps):
        return (await runtime.run(count, steps)).result()

    async with Runtime([count], db="bench.db") as runtime:
        await measure(run)


async def with_dbos(measure, style):
    from dbos import DBOS

    url = "sqlite:///bench.db"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "enable_otlp": False})

    @DBOS.step()
    def add(n):
        return n + 1

    @DBOS.step()
    async def add_async(n):
        return n + 1

    @DBOS.workflow()
    def count(steps):
        n = 0
        while n < steps:
            n = add(n)
        return n

    @DBOS.workflow()
    async def count_async(steps):
        n = 0
        while n < steps:
            n = await add_async(n)
        return n

    DBOS.launch()
    await measure(count_async if style == "async" else lambda steps: asyncio.to_thread(count, steps))
    await asyncio.to_thread(DBOS.destroy)


async def with_langgraph(measure, style):
    from typing import TypedDict
    from uuid import uuid4

    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        n: int
        steps: int

    def add(state):
        return {"n": state["n"] + 1}

    def go_on(state):
        return "add" if state["n"] < state["steps"] else END

    def as_async(function):
        async def node(state):
            return function(state)

        return node

    nodes = [as_async(add), as_async(go_on)] if style == "async" else [add, go_on]
    graph = StateGraph(State).add_node("add", nodes[0]).add_edge(START, "add")
    graph.add_conditional_edges("add", nodes[1])

    async def run(steps):
        # Only with this durability is each node stored before the next one starts, as the others' steps are.
        given = (
            {"n": 0, "steps": steps},
            {"recursion_limit": steps + 9, "configurable": {"thread_id": uuid4().hex}},
        )
        if style == "async":
            return (await compiled.ainvoke(*given, durability="sync"))["n"]
        return compiled.invoke(*given, durability="sync")["n"]

    if style == "async":
        async with AsyncSqliteSaver.from_conn_string("bench.db") as saver:
            compiled = graph.compile(checkpointer=saver)
            return await measure(run)
    with SqliteSaver.from_conn_string("bench.db") as saver:
        compiled = graph.compile(checkpointer=saver)
        await measure(run)


async def measure(run):
    await run(_WARM_UP)
    for steps in map(int, sys.argv[2:]):
        began = time.process_time()
        assert await run(steps) == steps
        print(json.dumps({steps: time.process_time() - began}), flush=True)


name, style = sys.argv[1].split("-")
asyncio.run({"rondel": with_rondel, "dbos": with_dbos, "langgraph": with_langgraph}[name](measure, style))
