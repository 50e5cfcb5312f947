"""Which models a fork can reach, and who can see it."""

import pytest

from rondel import Budget, ConfigError, Region, Runtime, Tenant
from rondel.replay import fork
from rondel.testing import ScriptedModel, call

from helpers.provider import calls
from helpers.running import sql
from helpers.server import live


@pytest.mark.slow
def test_any_worker_finds_the_model_by_its_name(project, provider, fallback):
    provider.play("No.")
    fallback.play(calls("refund", amount=5), "Yes.")
    other = f"[models.other]\nname = 'anthropic:other'\nbase_url = '{fallback.url}'\napi_key = 'its-own-key'"
    project.write("tools = ['tools.py:refund']", model=other, tools="def refund(amount: int): did('refund')")
    id = project.json("run", "Refund me")["id"]
    made = project.json("runs", "fork", id, "--at", "1", "--model", "other", code=3)
    assert made["fork"] == {"of": id, "at": 1}
    project.rondel("approvals", "approve", made["approvals"][0]["id"])
    project.rondel("worker", "--until-idle")
    assert project.json("runs", "replay", made["id"])["output"] == "Yes."
    assert (len(provider.requests), len(fallback.requests), project.effects) == (1, 2, ["refund"])


async def test_a_model_that_breaks_a_rule_is_refused(db, shop, provider, fallback):
    provider.answer = lambda request: "Hello."
    own = provider.model()
    models = {"own": own, "other": fallback.model(), "unpriced": fallback.model(price=None)}
    agent = shop.agent(own, budget=Budget(usd=1))
    tenants = [Tenant("shop"), Tenant("bank", model=own), Tenant("clinic", region="eu")]
    settings = {"db": db, "models": models, "tenants": tenants, "regions": [Region("eu", db=db, models=own)]}
    for tenant, region, model, message in [
        ("shop", None, "unpriced", "the price of .* is not known"),
        ("shop", None, "nothing", "does not name a model"),
        ("bank", None, "other", "has models of its own"),
        ("clinic", "eu", "other", "not among the models of the region eu"),
    ]:
        async with Runtime([agent], region=region, **settings) as rondel:
            run = await rondel.run(agent, "Hi", tenant=tenant)
            with pytest.raises(ConfigError, match=message):
                await fork(rondel, run.id, at=1, model=model)
            assert (await rondel.wait((await fork(rondel, run.id, at=1, model="own")).id)).status == "done"

    # Where it is made with no worker, the worker holds it to the same rule.
    async with Runtime([agent], region="eu", worker=False, **settings) as client:
        made = await fork(client, run.id, at=1, model="other")
    async with Runtime([agent], region="eu", **settings) as rondel:
        assert "not among the models of the region" in (await rondel.wait(made.id)).error
    assert fallback.requests == []


async def test_kept_passes_are_no_calls_and_a_fork_that_never_starts_is_not_delivered(db, shop):
    model = ScriptedModel([call("find", order=1), "Done.", "Again."])
    agent = shop.agent(model, deliver=[lambda run, ctx: shop.made.append(run.id)])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Hi")
        await rondel.wait((await fork(rondel, run.id, at=2)).id)
        await rondel.idle()
        assert (await rondel.spend())[0]["calls"] == 3
    async with Runtime([agent], db=db, worker=False) as client:
        await client.cancel((await fork(client, run.id, at=1)).id)
    assert (sql(db, "SELECT kind FROM jobs"), shop.made) == ([], ["find 1", run.id])


@pytest.mark.store
async def test_an_admin_forks_over_http_and_the_user_sees_nothing_of_it(db, shop):
    async with live([shop.agent(ScriptedModel(["No.", call("refund", order=1, amount=5)]))], db=db) as server:
        run = await server.runtime.run("a", "Refund me", user="ana")
        admin, ana = await server.client("admin"), await server.client("user", tenant="default", user="ana")
        url = f"/v1/runs/{run.id}/fork"
        for wrong in (
            {"at": 2},
            {"at": 1, "model": "local:weights.gguf"},
            {"at": 1, "results": {"1.1": "x"}},
        ):
            assert (await admin.post(url, json=wrong)).status_code == 422
        made = (await admin.post(url, json={"at": 1, "instructions": "Say yes.", "wait": True})).json()
        assert (made["status"], made["user"]) == ("waiting", "ana")

        own = f"/v1/runs/{made['id']}"
        for path in (own, f"{own}/journal", f"/v1/approvals/{made['approvals'][0]['id']}"):
            assert [(await one.get(path)).status_code for one in (admin, ana)] == [200, 404]
        assert (await ana.post(f"{own}/cancel")).status_code == 404
        for path in ("/v1/runs", "/v1/approvals"):
            assert [made["id"] in (await one.get(path)).text for one in (admin, ana)] == [True, False]
        assert [made["id"] in (await one.get("/v1/threads")).text for one in (admin, ana)] == [False, False]
        assert [one.id for one in await server.runtime.runs(user="ana", role="user")] == [run.id]
