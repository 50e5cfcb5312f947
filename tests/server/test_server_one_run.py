"""A budget and a model for one run, and hand-offs, by each way in."""

import pytest

from rondel import Agent, Budget, Client, ConfigError, Model, Runtime, Tenant, tool
from rondel.server.auth.public import public_agents
from rondel.testing import ScriptedModel, call

from helpers.running import of_type
from helpers.server import live

OWN = {"passes": 40, "tokens": 90_000, "usd": None, "seconds": 900}


async def budget_of(runtime, id):
    return of_type(await runtime.journal(id), "run.started")[0]["budget"]


@pytest.mark.parametrize(
    ("given", "lowered"),
    [
        (Budget(), {}),
        (Budget(usd="0.5"), {"usd": "0.5"}),
        (Budget(passes=10, seconds=300), {"passes": 10, "seconds": 300}),
        (Budget(passes=99, tokens=10**6, seconds=9999), {}),
        ({"tokens": 50_000}, {"tokens": 50_000}),
    ],
)
async def test_a_runs_budget_lowers_the_caps_that_it_sets_and_raises_none(given, lowered):
    agent = Agent("a", model=ScriptedModel(["Hi."]), budget=Budget(**OWN))
    async with Runtime([agent], db=":memory:") as runtime:
        run = await runtime.run("a", "Hi", budget=given)
        assert await budget_of(runtime, run.id) == OWN | lowered


async def test_a_clients_choices_hold_for_its_run_and_its_retry_and_for_no_other(db):
    agent, models = Agent("a", model=ScriptedModel(["Own."])), {"fast": ScriptedModel(["", "", "Fast."])}
    queued = Client(db).submit("a", "Hi", budget=Budget(passes=3), model="fast")
    unknown = Client(db).submit("a", "Hi", model="openai:gpt-6-astra")
    async with Runtime([agent], db=db, models=models) as runtime:
        again = await runtime.retry((await runtime.wait(queued.id)).id)

        assert (again.output, (await budget_of(runtime, again.id))["passes"]) == ("Fast.", 3)
        await runtime.idle()
        left = await runtime.get(unknown.id)
        assert left.status == "queued" and "a name from the runtime's models" in left.error
        assert (await runtime.run("a", "Hi")).output == "Own."
        with pytest.raises(ConfigError, match="a name from the runtime's models"):
            await runtime.retry((await runtime.cancel(unknown.id)).id)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "fsat"}, "Did you mean 'fast'"),
        ({"model": "openai:gpt-6-astra"}, "a name from the runtime's models"),
        ({"model": "fast", "tenant": "acme"}, "has models of its own"),
        ({"budget": Budget(usd=1), "model": "unpriced"}, "This run has a dollar cap, but the price"),
        ({"budget": 5}, "budget must be a table"),
        ({"budget": {"pases": 1}}, "Did you mean 'passes'"),
        ({"role": "root"}, "role cannot be 'root'"),
    ],
)
async def test_a_wrong_choice_stores_nothing(options, message, provider):
    models = {"fast": ScriptedModel([]), "unpriced": Model("openai-chat:new", base_url=provider.url)}
    settings = {"models": models, "tenants": [Tenant("acme", model=provider.model())]}
    async with Runtime([Agent("a", model=ScriptedModel([]))], db=":memory:", **settings) as runtime:
        with pytest.raises(ConfigError, match=message):
            await runtime.submit("a", "Hi", **options)
        assert await runtime.runs() == []


async def test_a_stream_for_a_user_has_no_inner_workings():
    def cost() -> str:
        return "Bought in at 4 euros"

    agent = Agent(
        "a", model=ScriptedModel([call("cost"), "Nine."]), tools=[cost], instructions=lambda: "A debtor."
    )
    async with Runtime([agent], db=":memory:") as runtime:
        seen = str([event.to_json() async for event in runtime.stream("a", "Hi", user="ana", role="user")])

    assert "Nine." in seen and "4 euros" not in seen and "debtor" not in seen


async def test_over_http_a_user_may_lower_the_budget_and_only_a_service_chooses_the_model():
    agent = Agent("a", model=ScriptedModel(["Own."]))
    async with live([agent], models={"fast": ScriptedModel(["Fast."])}) as server:
        ana, app = await server.client("user", user="ana"), await server.client()

        async def send(client, **fields):
            return await client.post("/v1/runs", json={"input": "Hi", "wait": True, **fields})

        own = (await send(ana, budget={"passes": 500, "usd": 0.25})).json()
        assert await budget_of(server.runtime, own["id"]) == Budget(usd="0.25").to_json()
        assert (await send(ana, model="fast")).status_code == 403
        assert (await send(app, model="fast")).json()["output"] == "Fast."
        for wrong in ({"model": "local"}, {"budget": {"passes": 0}}, {"budget": {"usd": "much"}}):
            assert (await send(app, **wrong)).status_code == 422


async def test_a_user_reaches_a_closed_agent_by_a_hand_off_and_in_no_other_way():
    @tool(approval=True, approver="user")
    def pay() -> str:
        return "Paid."

    steps = [call("transfer_to_billing"), call("transfer_to_ledger"), call("pay"), "Paid."]
    billing = Agent("billing", tools=[pay], handoffs=["support", Agent("ledger")])
    agents = [Agent("support", handoffs=[billing], public=True), billing]
    async with live(agents, model=ScriptedModel(steps)) as server:
        ana = await server.client("user", user="ana")
        run = (await ana.post("/v1/runs", json={"input": "Hi", "wait": True})).json()
        [approval] = (await ana.get("/v1/approvals")).json()["items"]
        assert (await ana.post(f"/v1/approvals/{approval['id']}", json={"decision": "approve"})).is_success
        await server.runtime.wait(run["id"])
        run = (await ana.get(f"/v1/runs/{run['id']}")).json()

        assert (run["agent"], run["answered_by"], run["output"]) == ("support", "billing", "Paid.")
        assert (await ana.post("/v1/runs", json={"agent": "billing", "input": "Hi"})).status_code == 422


def test_an_agent_that_is_handed_to_is_not_public_by_default():
    billing = Agent("billing", handoffs=["support"])
    support, one_way = Agent("support", handoffs=[billing]), Agent("support", handoffs=["billing"])
    lists = [support], [support, billing], [one_way, Agent("billing")]

    assert [public_agents(Runtime(agents, worker=False)) for agents in lists] == [
        ("support",),
        (),
        ("support",),
    ]
