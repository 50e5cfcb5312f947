"""examples/shop, served by Uvicorn and used over HTTP."""

import asyncio
import contextlib
import importlib
import sys
from pathlib import Path

import httpx2
import pytest
import uvicorn

from helpers.provider import Says, calls
from helpers.running import sql, until

pytestmark = pytest.mark.no_replay("Its rules read the shop's database, which the tests change.")


def offered(request):
    return [one["function"]["name"] for one in request.json.get("tools", [])]


@pytest.fixture
async def sign_up(provider, tmp_path, monkeypatch):
    """Gives a new customer's browser."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "shop")
    app = importlib.import_module("app").create_app(
        provider.model(), f"sqlite:///{tmp_path}/shop.db", str(tmp_path / "rondel.db")
    )
    for name in ("app", "assistant", "tables"):
        del sys.modules[name]
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    async with contextlib.AsyncExitStack() as stack:

        async def signed_up(name, **form):
            browser = await stack.enter_async_context(httpx2.AsyncClient(base_url=url, timeout=60))
            (
                await browser.post("/signup", json={"name": name, "password": "a long one", **form})
            ).raise_for_status()
            return browser

        yield signed_up
    server.should_exit = True
    await serving


async def ask(browser, input, **more):
    body = {"agent": "support", "input": input, "wait": True, **more}
    return (await browser.post("/assistant/v1/runs", json=body)).raise_for_status().json()


async def consent(browser, run):
    decided = await browser.post(
        f"/assistant/v1/approvals/{run['approvals'][0]['id']}", json={"decision": "approve"}
    )
    decided.raise_for_status()

    async def read():
        return (await browser.get(f"/assistant/v1/runs/{run['id']}")).json()

    async def has_ended():
        return (await read())["status"] not in ("waiting", "queued", "running")

    await until(has_ended)
    return await read()


@pytest.mark.slow
async def test_billing_refunds_a_pro_customers_own_order_with_their_consent(sign_up, provider, tmp_path):
    ana, bo = await sign_up("ana", plan="pro"), await sign_up("bo")
    own, others = [(await one.post("/orders", json={"item": "sencha"})).json()["id"] for one in (ana, bo)]
    provider.play(calls("transfer_to_billing"), calls("refund", order_id=own), "Refunded.")
    run = await ask(ana, "Refund my tea", thread="t")
    assert (run["status"], sql(tmp_path / "shop.db", "SELECT sum(refunded) FROM orders")) == (
        "waiting",
        [(0,)],
    )
    assert (await bo.get(f"/assistant/v1/runs/{run['id']}")).status_code == 404
    run = await consent(ana, run)
    assert (run["agent"], run["answered_by"], run["output"]) == ("support", "billing", "Refunded.")

    provider.play(calls("refund", order_id=others), "That is not yours.")
    await consent(ana, await ask(ana, "And the other one", thread="t"))
    assert "has no order" in provider.requests[-1].results[-1]
    assert sql(tmp_path / "shop.db", "SELECT id FROM orders WHERE refunded") == [(own,)]


async def test_the_free_plan_has_no_refunds_until_it_is_changed(sign_up, provider):
    bo = await sign_up("bo")
    provider.play(calls("transfer_to_billing"), calls("refund", order_id=1), "You need the pro plan.", "Yes.")
    assert (await ask(bo, "Refund me", thread="t"))["status"] == "done"
    assert "refund" not in offered(provider.requests[1]) and b"free plan" in provider.requests[1].raw
    await bo.put("/plan", json={"plan": "pro"})
    await ask(bo, "And now?", thread="t")
    assert "refund" in offered(provider.requests[-1]) and b"on the pro plan" in provider.requests[-1].raw


async def test_each_plan_has_its_monthly_cap(sign_up, provider):
    bo = await sign_up("bo")
    provider.answer = lambda request: Says("Hello.", usage=(500_000, 5))
    assert [(await ask(bo, "Hi"))["status"] for _ in range(2)] == ["done", "stopped"]
    await bo.put("/plan", json={"plan": "pro"})
    assert (await ask(bo, "Hi"))["status"] == "done"


@pytest.mark.slow
async def test_a_customer_who_signs_up_while_it_runs_is_served_on_their_own_key(sign_up, provider):
    provider.answer = lambda request: "Hello."
    await ask(ana := await sign_up("ana"), "Hi")
    await ask(await sign_up("cy", model_key="key-of-cy-0001"), "Hi")
    await ask(ana, "Hi")
    keys = [request.headers["authorization"].split()[1] for request in provider.requests]
    assert keys == ["stand-in-key-0001", "key-of-cy-0001", "stand-in-key-0001"]


async def test_only_the_shops_login_opens_the_assistant(sign_up):
    ana = await sign_up("ana")
    await ana.post("/logout")
    for password, status in (("a wrong one", 401), ("a long one", 200)):
        await ana.post("/login", json={"name": "ana", "password": password})
        assert (await ana.get("/assistant/v1/runs")).status_code == status


async def test_no_customer_becomes_the_shops_own_tenant(sign_up):
    with pytest.raises(httpx2.HTTPStatusError, match="409"):
        await sign_up("default", model_key="their-key-0001")
