"""A run goes out on its own tenant's model and key, or stays queued."""

import asyncio
import logging
import threading

import pytest

from rondel import (
    Agent,
    Client,
    ConfigError,
    Embedder,
    Knowledge,
    RondelError,
    Runtime,
    Tenant,
    Trigger,
    tool,
)
from rondel.service.base import parts_of

from helpers.provider import Says, calls, error
from helpers.running import sql, stored_bytes, until
from helpers.small import Small, purpose

pytestmark = pytest.mark.no_replay("The tenants change while the runs are stored.")

pay = tool(lambda: "Paid.", name="pay", approval=True)


def keyed(provider, whose, **settings):
    return provider.model(api_key=f"key-of-{whose}-0001", **settings)


def payer(request):
    return request.headers["authorization"].removeprefix("Bearer key-of-").removesuffix("-0001")


def says_who_paid(provider):
    """It calls the tool that the message names, and then answers with whose key it was asked."""

    def answer(request):
        asked = request.messages[-1]
        if asked["role"] == "user" and "Call pay" in asked["content"]:
            return calls("pay")
        if asked["role"] == "user" and "Call helper" in asked["content"]:
            return calls("helper", input="Call pay")
        return Says(payer(request))

    provider.answer = answer


@pytest.fixture
def agent(provider):
    says_who_paid(provider)
    platforms = keyed(provider, "platform")
    return Agent("a", model=platforms, tools=[pay, Agent("helper", model=platforms, tools=[pay])])


async def left(rondel, run):
    """The run, once the worker has looked at it and left it."""
    async with asyncio.timeout(30):
        while (run := await rondel.get(run.id)).status in ("queued", "running") and not run.error:
            await asyncio.sleep(0.02)
    await rondel.idle()
    assert run.status == "queued"
    return run


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tenant_that_appears_changes_and_goes_is_noticed_at_once(agent, provider, db, is_async):
    keys = {}

    def find(name):
        return Tenant(name, model=keyed(provider, keys[name])) if name in keys else None

    async def find_later(name):
        return find(name)

    async with Runtime([agent], db=db, tenants=find_later if is_async else find) as rondel:
        with pytest.raises(ConfigError, match="no tenant 'new'"):
            await rondel.run(agent, "Hi", tenant="new")
        keys["new"] = "first"
        assert (await rondel.run(agent, "Hi", tenant="new")).output == "first"
        assert (await rondel.run(agent, "Hi")).output == "platform"
        run = await rondel.run(agent, "Call helper", tenant="new", user="ana")
        del keys["new"]
        await rondel.approve(run.approvals[0].id)
        assert "no tenant 'new'" in (await left(rondel, run)).explain()
        assert (await rondel.get(run.id, role="user")).error is None
        asked = len(provider.requests)
        keys["new"] = "second"
        run = await rondel.wait(run.id)
        assert (run.output, run.error) == ("second", None)
        assert {payer(request) for request in provider.requests[asked:]} == {"second"}
        del keys["new"]
        assert (await rondel.records.erase(user="ana", tenant="new"))["runs"]
    assert b"key-of-" not in stored_bytes(db)


@pytest.mark.parametrize("old_tenants", [[Tenant("old")], []], ids=["rolling restart", "none declared"])
async def test_a_worker_that_does_not_know_the_tenant_leaves_its_runs(
    agent, provider, db, old_tenants, caplog
):
    new = {"db": db, "tenants": [Tenant("new", model=keyed(provider, "new"))]}
    async with Runtime([agent], **new) as rondel:
        resumed = await rondel.run(agent, "Call helper", tenant="new")
    async with Runtime([agent], worker=False, **new) as rondel:
        await rondel.approve(resumed.approvals[0].id)
        runs = [resumed, await rondel.submit(agent, "Hi", tenant="new", delay=0.01)]
    runs.append(Client(db).submit("a", "Hi", tenant="new"))
    journal = sql(db, "SELECT count(*) FROM journal WHERE type <> 'wait.resolved'")
    async with Runtime([agent], db=db, tenants=old_tenants) as old:
        for run in runs:
            assert "until a worker has its settings" in (await left(old, run)).explain()
        assert "leaves work of the tenant 'new' queued" in caplog.text
        assert sql(db, "SELECT count(*) FROM journal WHERE type <> 'wait.resolved'") == journal
        assert (await old.run(agent, "Hi")).output == "platform"
        async with Runtime([agent], **new) as rondel:
            assert [(await rondel.wait(run.id)).output for run in runs] == ["new"] * 3
    assert [payer(request) for request in provider.requests].count("platform") == 1


@pytest.mark.parametrize("names", [{"a": None, "b": None}, {"a": "a", "b": "b"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("key", [str, lambda key: lambda: key], ids=["text", "function"])
async def test_a_runtime_for_each_customer_uses_only_its_own_key(agent, provider, db, names, key):
    def runtime(whose):
        return Runtime([agent], db=db, model=provider.model(api_key=key(f"key-of-{whose}-0001")))

    async with runtime("a") as a, Runtime([agent], db=db) as platform:
        async with runtime("b") as b:
            asked = [("a", a), ("b", b), ("platform", platform)] * 4
            runs = [
                await one.submit(agent, "Hi", tenant=names.get(whose), delay=0.05) for whose, one in asked
            ]
            assert [(await a.wait(run.id)).output for run in runs] == [whose for whose, _ in asked]
            waiting = await b.run(agent, "Call helper", tenant=names["b"])
        await a.approve(waiting.approvals[0].id)
        assert "none with those is running" in (await left(a, waiting)).explain()
        async with runtime("b") as b:
            assert (await b.wait(waiting.id)).output == "b"


async def test_write_backs_and_summaries_wait_for_their_own_key(provider, db):
    small = Small(provider, extract=error(503))
    agent = Agent("a", model=keyed(provider, "platform"), memory=True)
    theirs = {"db": db, "tenants": lambda name: Tenant(name, model=keyed(provider, name, retries=0))}
    async with Runtime([agent], **theirs) as rondel:
        await rondel.run(agent, "I keep marmots.", tenant="shop", user="ana")
        await until(lambda: small.asked("extract"))
    sql(db, "INSERT INTO jobs (tenant, run, kind, subject, status, due_at, created_at) "
        "SELECT tenant, run, 'summary', '', 'queued', 0, 0 FROM jobs")  # fmt: skip
    sql(db, "UPDATE jobs SET due_at = 0")
    small, asked = Small(provider), len(provider.requests)
    async with Runtime([agent], db=db) as rondel:
        await rondel.idle()
    assert (len(provider.requests), sql(db, "SELECT status FROM jobs")) == (asked, [("queued",)] * 2)
    async with Runtime([agent], **theirs) as rondel:
        await rondel.idle()
    assert "extract" in map(purpose, provider.requests[asked:]) and sql(db, "SELECT 1 FROM jobs") == []
    assert set(map(payer, provider.requests)) == {"shop"}


@pytest.mark.parametrize("where", ["agent", "tenant", "runtime", "runtime that lists its customer"])
async def test_a_deploy_with_a_new_model_and_key_takes_the_waiting_runs_on(agent, provider, db, where):
    tenant = "shop" if where.endswith(("tenant", "customer")) else None

    def version(name):
        model = keyed(provider, name, name=name)
        tenants = [Tenant("shop", model=model if where == "tenant" else None)] * bool(tenant)
        own = Agent("a", model=model, tools=[pay]) if where == "agent" else agent
        return Runtime([own], db=db, tenants=tenants, model=model if where.startswith("runtime") else None)

    async with version("old") as rondel:
        run = await rondel.run("a", "Call pay", tenant=tenant)
    async with version("new") as rondel:
        await rondel.approve(run.approvals[0].id)
        assert (await asyncio.wait_for(rondel.wait(run.id), 30)).output == "new"


async def test_after_a_rolling_change_of_key_the_old_runs_go_on_in_a_while(agent, provider, db, monkeypatch):
    old, new = (Runtime([agent], db=db, model=keyed(provider, name)) for name in ("old", "new"))
    await old.__aenter__()
    run = await old.run(agent, "Call pay")
    async with new:
        await old.__aexit__()
        await new.approve(run.approvals[0].id)
        await left(new, run)
        monkeypatch.setattr("rondel.deployment.ownership.GRACE_SECONDS", 0)
        assert (await new.wait(run.id)).output == "new"


async def test_a_customers_runs_pass_only_to_a_runtime_for_that_customer(agent, provider, db, monkeypatch):
    monkeypatch.setattr("rondel.deployment.ownership.GRACE_SECONDS", 0)
    async with Runtime([agent], db=db, model=keyed(provider, "a")) as rondel:
        run = await rondel.run(agent, "Call pay", tenant="a")
    async with Runtime([agent], db=db, model=keyed(provider, "b")) as rondel:
        await rondel.run(agent, "Hi", tenant="b")
        await rondel.approve(run.approvals[0].id)
        await left(rondel, run)
        unstamped = await left(rondel, Client(db).submit("a", "Hi", tenant="a"))
    async with Runtime([agent], db=db, model=keyed(provider, "rotated")) as rondel:
        await rondel.run(agent, "Hi", tenant="a")
        assert [(await rondel.wait(one.id)).output for one in (run, unstamped)] == ["rotated"] * 2


@pytest.mark.parametrize("fault", ["raises", "hangs", "gives text", "has no price"])
async def test_a_lookup_that_goes_wrong_fails_no_accepted_run(provider, db, fault, monkeypatch, caplog):
    monkeypatch.setattr("rondel.settings.tenancy._PATIENCE_SECONDS", 1)
    caplog.set_level(logging.DEBUG)
    says_who_paid(provider)
    agent = Agent("a", model=keyed(provider, "platform"), tools=[pay], spend={"usd_per_month": 5})
    (mended := threading.Event()).set()

    def find(name):
        if name == "shop" and not mended.is_set():
            if fault == "raises":
                raise OSError("No way in with key-of-shop-0001")
            if fault == "hangs":
                mended.wait(60)
            else:
                return (
                    "shop" if fault == "gives text" else Tenant(name, model=keyed(provider, name, price=None))
                )
        return Tenant(name, model=keyed(provider, name))

    async with Runtime([agent], db=db, tenants=find) as rondel:
        run = await rondel.run(agent, "Call pay", tenant="shop")
        mended.clear()
        await rondel.approve(run.approvals[0].id)
        with pytest.raises(RondelError, match=r"function for tenants|price") as refused:
            await rondel.submit(agent, "Hi", tenant="shop")
        why = (await left(rondel, run)).explain()
        assert (await rondel.run(agent, "Hi", tenant="other")).output == "other"
        mended.set()
        assert (await rondel.wait(run.id)).output == "shop"
    assert "key-of-" not in caplog.text + why + str(refused.value)


async def test_connections_are_shared_bounded_and_never_closed_under_a_run(agent, provider, monkeypatch):
    monkeypatch.setattr("rondel.deployment.models._MOST_IDLE", 2)
    go_on = asyncio.Event()
    slow = Agent("slow", model=agent.models, tools=[tool(go_on.wait, name="pay", effect="read")])
    find = lambda name: Tenant(name, model=keyed(provider, name))  # noqa: E731
    async with Runtime([agent, slow], db=":memory:", tenants=find) as rondel:
        pool = parts_of(rondel).work._models
        held = await rondel.submit(slow, "Call pay", tenant="first")
        await until(lambda: provider.requests)
        for name in [*"abcdef", "f", "f"]:
            assert (await rondel.run(agent, "Hi", tenant=name)).output == name
        await until(lambda: len(pool.every()) == len(pool._connected) == 1 + 1 + 2)
        go_on.set()
        assert (await rondel.wait(held.id)).output == "first"


async def test_a_key_that_was_looked_up_reaches_no_result_and_no_error(provider, db):
    provider.play(calls("leak"), error(401, "key-of-shop-0001 is wrong"))
    agent = Agent("a", model=provider.model(), tools=[tool(lambda: "key-of-shop-0001", name="leak")])
    async with Runtime(
        [agent], db=db, tenants=lambda name: Tenant(name, model=keyed(provider, name))
    ) as rondel:
        assert (await rondel.run(agent, "Hi", tenant="shop")).status == "failed"
    assert provider.requests[1].results == ["[secret]"] and b"key-of-" not in stored_bytes(db)


async def test_a_tenant_that_was_looked_up_has_all_its_rules(agent, provider, db, tmp_path):
    (tmp_path / "fees.md").write_text("An overdraft costs 9.5% a year.")
    tenants = {
        "bank": Tenant(
            "bank", tools=[], knowledge=["fees"], retention={"runs": "1s"}, tones={"default": "Stiff."}
        ),
        "broke": Tenant("broke", spend={"usd_per_month": "0.00001"}),
        "files": Tenant("files", knowledge=[Knowledge("fees", paths=[tmp_path])]),
        "abroad": Tenant("abroad", region="eu"),
    }
    async with Runtime([agent], db=db, tenants=[Tenant("listed"), tenants.get]) as rondel:
        await rondel.knowledge.sync(Knowledge("fees", paths=[tmp_path / "fees.md"]))
        for name in ("bank", "listed"):
            await rondel.run(agent, "What does an overdraft cost?", tenant=name)
        seen = [[word in one.raw for word in (b"9.5%", b"Stiff.", b'"pay"')] for one in provider.requests]
        assert seen == [[True, True, False], [False, False, True]]
        assert (await rondel.run(agent, "Hi", tenant="broke")).reason == "spend_cap"
        for name, says in (("files", "takes names and no paths"), ("abroad", "not served here")):
            with pytest.raises(ConfigError, match=says):
                await rondel.memory.profile(user="ana", tenant=name)
        async with asyncio.timeout(30):
            while any(run.input for run in await rondel.runs(tenant="bank")):
                assert [one["tenant"] for one in await rondel.records.sweep()] == ["bank"]
                await asyncio.sleep(0.2)


async def test_the_settings_file_names_the_function(agent, provider, project):
    model = f"Model('openai-chat:x', base_url='{provider.url}', api_key=f'key-of-{{name}}-0001')"
    source = f"from rondel import Model, Tenant\ndef find(name): return Tenant(name, model={model})"
    (project.config.parent / "customers.py").write_text(source)
    project.write("", top="find_tenant = 'customers.py:find'")
    async with Runtime.from_config(project.config) as rondel:
        assert (await rondel.run("a", "Hi", tenant="shop")).output == "shop"


async def test_a_triggers_runs_stay_with_its_customers_runtime(agent, provider, db):
    nightly = Trigger("nightly", agent="a", cron="0 3 1 1 *", input="Go", tenant="a")
    async with Runtime([agent], db=db, model=keyed(provider, "a"), triggers=[nightly]):
        pass
    async with Runtime([agent], db=db, model=keyed(provider, "b")) as rondel:
        await left(rondel, Client(db).submit("a", "Go", tenant="a"))
    assert provider.requests == []


async def test_a_cap_that_was_looked_up_needs_the_embedders_price(provider):
    agent = Agent("a", model=provider.model(), memory=True)
    embedder = Embedder("openai:unheard-of", api_key="stand-in-key-0001")
    rondel = Runtime(
        [agent], embedder=embedder, tenants=lambda name: Tenant(name, spend={"usd_per_month": 1})
    )
    with pytest.raises(ConfigError, match="price of the embedder"):
        await parts_of(rondel).tenancy.find("shop")
