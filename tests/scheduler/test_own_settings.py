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


@pytest.mark.slow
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
        assert "none with that is running" in (await left(a, waiting)).explain()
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


@pytest.mark.parametrize("where", ["agent", "tenant", "runtime that lists its customer"])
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


async def test_a_closed_customers_runs_pass_to_no_other_key_until_they_are_adopted(agent, provider, db):
    async with Runtime([agent], db=db, model=keyed(provider, "a")) as rondel:
        runs = [await rondel.run(agent, "Call pay"), await rondel.run(agent, "Call helper")]
    async with Runtime([agent], db=db) as rondel:
        platforms = await rondel.run(agent, "Call pay")
        for run in runs:
            await rondel.approve(run.approvals[0].id)
        await left(rondel, runs[0])
    asked = len(provider.requests)
    async with Runtime([agent], db=db, model=keyed(provider, "b")) as rondel:
        await rondel.approve(platforms.approvals[0].id)
        for run in (*runs, platforms):
            assert "runtime.adopt" in (await left(rondel, run)).explain()
        assert len(provider.requests) == asked
        await rondel.adopt(runs[0].id)
        assert [(await rondel.wait(run.id)).output for run in runs] == ["b", "b"]
        await left(rondel, platforms)


async def test_a_platform_that_lists_a_customer_does_not_pay_for_its_runs(agent, provider, db):
    async with Runtime([agent], db=db, model=keyed(provider, "a")) as rondel:
        run = await rondel.run(agent, "Call pay", tenant="a")
    async with Runtime([agent], db=db, tenants=[Tenant("a")]) as rondel:
        await rondel.approve(run.approvals[0].id)
        await left(rondel, run)


async def test_a_new_model_and_fallback_on_the_same_key_take_the_runs_on(agent, provider, db):
    async with Runtime([agent], db=db, model=keyed(provider, "a", name="old")) as rondel:
        run = await rondel.run(agent, "Call pay")
    models = [keyed(provider, "a", name="new"), keyed(provider, "spare")]
    async with Runtime([agent], db=db, model=models) as rondel:
        await rondel.approve(run.approvals[0].id)
        assert (await asyncio.wait_for(rondel.wait(run.id), 30)).output == "a"


@pytest.mark.parametrize("where", ["agent", "env"])
async def test_runtimes_whose_agents_have_different_keys_keep_their_own_runs(provider, db, where):
    says_who_paid(provider)

    def runtime(whose):
        if where == "agent":
            return Runtime([Agent("a", model=keyed(provider, whose))], db=db)
        env = {"OPENAI_API_KEY": f"key-of-{whose}-0001", "OPENAI_BASE_URL": provider.url}
        return Runtime([Agent("a", model="openai-chat:x")], db=db, env=env)

    async with runtime("a") as a, runtime("b") as b:
        await a.idle(), await b.idle()
        runs = [await one.submit("a", "Hi", delay=0.05) for one in (a, b) * 6]
        assert [(await a.wait(run.id)).output for run in runs] == ["a", "b"] * 6


@pytest.mark.parametrize("where", ["agent", "env"])
async def test_a_short_lived_runtime_does_not_take_on_another_customers_runs(provider, db, where):
    says_who_paid(provider)

    def runtime(whose):
        if where == "agent":
            return Runtime([Agent("a", model=keyed(provider, whose), tools=[pay])], db=db)
        env = {"OPENAI_API_KEY": f"key-of-{whose}-0001", "OPENAI_BASE_URL": provider.url}
        return Runtime([Agent("a", model="openai-chat:x", tools=[pay])], db=db, env=env)

    async with runtime("a") as a:
        run = await a.run("a", "Call pay", tenant="a")
    async with runtime("b") as b:
        await b.approve(run.approvals[0].id)
        assert "another key" in (await left(b, run)).explain()
        assert (await b.run("a", "Hi", tenant="b")).output == "b"
    async with runtime("rotated") as a:
        await a.run("a", "Hi", tenant="a")
        assert (await asyncio.wait_for(a.wait(run.id), 30)).output == "rotated"


async def test_a_new_key_in_the_settings_file_takes_on_the_runs_of_its_one_tenant(provider, project):
    says_who_paid(provider)

    def version(key):
        tools = "@tool(approval=True)\ndef pay(): return 'Paid.'"
        project.write("tools = ['tools.py:pay']", tools=tools, model=f"api_key = 'key-of-{key}-0001'")
        return Runtime.from_config(project.config)

    async with version("old") as rondel:
        run = await rondel.run("a", "Call pay", tenant="shop")
    async with version("new") as rondel:
        await rondel.approve(run.approvals[0].id)
        assert (await asyncio.wait_for(rondel.wait(run.id), 30)).output == "new"


async def test_a_run_that_names_nobody_is_the_platforms_and_no_customers(agent, provider, db):
    a, b = (Runtime([agent], db=db, model=keyed(provider, name)) for name in "ab")
    async with a, b:
        await a.idle(), await b.idle()
        runs = [await left(a, Client(db).submit("a", "Hi"))]
        async with Runtime([agent], db=db) as platform:
            runs += [Client(db).submit("a", "Hi") for _ in range(4)]
            assert {(await platform.wait(run.id)).output for run in runs} == {"platform"}


async def test_a_tick_goes_out_on_the_key_of_the_runtime_that_has_the_trigger(agent, provider, db):
    nightly = Trigger("nightly", agent="a", cron="0 3 * * *", input="Go", missed="latest")
    customer = {"db": db, "model": keyed(provider, "a"), "triggers": [nightly]}
    async with Runtime([agent], worker=False, **customer) as rondel:
        await rondel.triggers.catch_up()
        sql(db, "UPDATE schedules SET settled = settled - 200000")
        assert await rondel.triggers.catch_up() == 1
        [run] = await rondel.runs()
    async with Runtime([agent], db=db) as platform:
        await left(platform, run)
    async with Runtime([agent], **customer) as rondel:
        assert (await rondel.wait(run.id)).output == "a"


async def test_a_worker_leaves_a_run_whose_model_or_agent_it_does_not_know(provider, db, caplog):
    provider.play(calls("transfer_to_billing"), calls("pay"))
    old = Agent("a", model=keyed(provider, "platform"))
    new = Agent("a", model=old.models, handoffs=[Agent("billing", model=old.models, tools=[pay])])
    models = {"fast": keyed(provider, "fast")}
    async with Runtime([new], db=db) as rondel:
        handed = await rondel.run("a", "Refund me")
    says_who_paid(provider)
    async with Runtime([new], db=db, models=models, worker=False) as rondel:
        await rondel.approve(handed.approvals[0].id)
        chosen = await rondel.submit("a", "Hi", model="fast")
    async with Runtime([old], db=db) as rondel:
        assert "'billing'" in (await left(rondel, handed)).explain()
        assert "'fast'" in (await left(rondel, chosen)).explain()
        assert caplog.text.count(f"leaves {chosen.id} queued") == 1
        assert (await rondel.wait(Client(db).submit("a", "Hi").id)).output == "platform"
        async with Runtime([new], db=db, models=models) as newer:
            assert [(await newer.wait(run.id)).output for run in (handed, chosen)] == ["platform", "fast"]


async def test_a_worker_that_lacks_a_runs_model_does_not_keep_it_from_one_that_has(provider, db):
    says_who_paid(provider)
    shared = {"db": db, "tenants": [Tenant("shop")]}
    old, new = (Agent("a", model=keyed(provider, name)) for name in ("old", "new"))
    async with Runtime([old], **shared) as rondel:
        run = await left(rondel, Client(db).submit("a", "Hi", tenant="shop", model="fast"))
        async with Runtime([new], models={"fast": keyed(provider, "fast")}, **shared) as newer:
            assert (await asyncio.wait_for(newer.wait(run.id), 30)).output == "fast"


async def test_a_customers_runs_pass_only_to_a_runtime_for_that_customer(agent, provider, db):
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
