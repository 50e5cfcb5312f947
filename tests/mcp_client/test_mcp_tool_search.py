import pytest

from rondel import Agent, Budget

from helpers.provider import calls
from helpers.server import events_in, live
from helpers.window import Works


@pytest.mark.slow
async def test_a_budget_that_a_servers_tools_would_spend_is_enough_with_the_search(odd, provider):
    about = "Query the warehouse's database table." + " Column." * 70
    tables = [{"name": f"table_{number}", "description": about} for number in range(149)]
    odd.plan(tools=[*tables, {"name": "echo", "description": "Repeat what was said."}])
    Works(provider, [calls("find_tools", query="say it back to me"), calls("odd__echo", text="hi")])
    model = provider.model(price={"input": 3, "output": 15})
    async with live([Agent("a", model=model, tools=[odd.mcp()], budget=Budget(usd=0.25))]) as server:
        run = await server.runtime.run("a", "Go")
        events = events_in(await (await server.client("admin")).get(f"/v1/runs/{run.id}/events"))

    loaded = [one["tools"] for one in events if one["type"] == "tools.loaded"]
    assert (run.output, run.reason, loaded[0], loaded[1][0]) == ("Done.", None, [], "odd__echo")
    assert len(provider.requests[0].raw) < 5_000 and "hi" in provider.requests[-1].results[-1]
