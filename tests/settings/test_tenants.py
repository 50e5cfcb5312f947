import json
import shutil
from pathlib import Path

import pytest

from rondel import (
    Agent,
    Budget,
    Client,
    ConfigError,
    Embedder,
    Knowledge,
    Region,
    Runtime,
    Tenant,
    Trigger,
    tool,
)
from rondel.testing import ScriptedModel, call

from helpers.provider import calls, error
from helpers.running import outcomes, stored_bytes
from helpers.small import Small

look = tool(lambda: "It is 9.5%.", name="look", effect="read")


def payer(paid, **options):
    return tool(lambda: paid.append(1), name="pay", **options)


def offered(request):
    return [one["function"]["name"] for one in request.get("tools", [])]


async def test_an_allow_list_hides_tools_and_holds_at_the_gate_for_sub_agents_too():
    paid = []
    child = Agent("child", model=ScriptedModel([call("pay"), "No."]), tools=[payer(paid), look])
    model = ScriptedModel([[call("pay"), call("child", input="Pay")], "No.", call("pay"), "Paid."])
    agent = Agent("a", model=model, tools=[payer(paid), look, child])
    async with Runtime([agent], db=":memory:", tenants=[Tenant("bank", tools=["lo*", "child"])]) as rondel:
        run = await rondel.run(agent, "Pay", tenant="bank")
        assert (outcomes(await rondel.journal(run.id)), paid) == (["denied", "ok"], [])
        await rondel.run(agent, "Pay")
    assert (offered(model.requests[0]), offered(child.models[0].requests[0])) == (["look", "child"], ["look"])
    assert (offered(model.requests[2]), paid) == (["pay", "look", "child"], [1])


@pytest.mark.no_replay("The agent or its rules change in mid-run.")
async def test_new_rules_reach_a_run_that_was_already_waiting(db):
    paid = []
    agent = Agent(
        "a", model=ScriptedModel([call("pay"), "No."]), tools=[payer(paid, approval=True, approver="user")]
    )
    async with Runtime([agent], db=db, tenants=[Tenant("bank")]) as rondel:
        run = await rondel.run(agent, "Pay", tenant="bank", user="ana")
    async with Runtime([agent], db=db, tenants=[Tenant("bank", approval=["pay"])]) as rondel:
        await rondel.approve(run.approvals[0].id)
        run = await rondel.wait(run.id)
        assert [(one.approver, one.why) for one in run.approvals] == [("staff", "The tenant requires it.")]
    async with Runtime([agent], db=db, tenants=[Tenant("bank", tools=[])]) as rondel:
        await rondel.approve(run.approvals[0].id)
        assert ((await rondel.wait(run.id)).output, paid) == ("No.", [])


async def test_an_unknown_tenants_run_is_refused_or_left_queued(db):
    agent = Agent("a", model=ScriptedModel([]))
    async with Runtime([agent], db=db, tenants=[Tenant("bank")]) as rondel:
        with pytest.raises(ConfigError, match="no tenant 'Bank'"):
            await rondel.run(agent, "Hi", tenant="Bank")
        run = Client(db).submit("a", "Hi", tenant="Bank")
        await rondel.idle()
        run = await rondel.get(run.id)
    assert (run.status, "no tenant" in run.error, agent.models[0].requests) == ("queued", True, [])
    with pytest.raises(ConfigError, match="no tenant 'Bank'"):
        Runtime(
            [agent],
            tenants=[Tenant("bank")],
            triggers=[Trigger("t", agent="a", cron="0 3 * * *", input="Go", tenant="Bank")],
        )


@pytest.mark.parametrize(
    ("steps", "passes", "status", "output"),
    [
        ([call("look"), "It is 9%.", "It is 9.5% [T1]."], 9, "done", "It is 9.5% [T1]."),
        (["It is 9%.", "It is 9% [K1]."], 9, "refused", None),
        (["It is 9%."], 1, "refused", None),
    ],
)
async def test_an_answer_that_must_cite_is_held_back_until_it_does(steps, passes, status, output):
    agent = Agent("a", model=ScriptedModel(steps), tools=[look], budget=Budget(passes=passes))
    async with Runtime([agent], db=":memory:", tenants=[Tenant("bank", require_citations=True)]) as rondel:
        events = [event async for event in rondel.stream(agent, "What rate?", tenant="bank")]
    run = events[-1].run
    agent.models[0].assert_finished()
    assert (run.status, run.output, "".join(event.text for event in events)) == (status, output, output or "")
    assert "9%" not in json.dumps([event.to_json() for event in events])
    assert status == "done" or (run.reason, "No source supports" in run.error) == ("citation", True)


async def test_a_tenant_has_a_model_knowledge_and_tones_of_its_own(tmp_path):
    (tmp_path / "fees.md").write_text("An overdraft costs 9.5% a year.")
    ours, theirs = ScriptedModel(["Ours."]), ScriptedModel(["Theirs."])
    bank = Tenant(
        "bank", model=theirs, knowledge=[Knowledge("fees", paths=[tmp_path])], tones={"default": "Formal."}
    )
    async with Runtime(
        [Agent("a", model=ours)], db=":memory:", tenants=[bank], tones={"default": "Warm."}
    ) as rondel:
        for tenant in ("bank", None):
            await rondel.run("a", "What does an overdraft cost?", tenant=tenant)
    seen = [
        [word in json.dumps(model.requests) for word in ("9.5%", "Formal.", "Warm.")]
        for model in (theirs, ours)
    ]
    assert seen == [[True, True, False], [False, False, True]]


async def test_a_pinned_tenants_text_stays_in_its_regions_database_and_models(provider, fallback, tmp_path):
    small, inside, outside = Small(provider), provider.model(retries=0), fallback.model(name="abroad")
    agent = Agent("a", model=[outside, inside], small_model=outside, memory=True)
    main, eu = tmp_path / "main.db", tmp_path / "eu.db"
    settings = {
        "db": main,
        "tenants": [Tenant("bank", region="eu"), Tenant("shop")],
        "regions": [Region("eu", db=eu, models=[inside])],
        "embedder": Embedder("openai:e", base_url=fallback.url),
    }
    async with Runtime([agent], **settings) as home, Runtime([agent], region="eu", **settings) as pinned:
        for rondel, tenant in ((home, "bank"), (pinned, "shop"), (pinned, None)):
            with pytest.raises(ConfigError, match="not served here"):
                await rondel.run(agent, "I keep marmots.", tenant=tenant, user="ana")
            with pytest.raises(ConfigError, match="not served here"):
                await rondel.memory.add([{"text": "Keeps marmots."}], tenant=tenant, user="ana")
        assert (await pinned.run(agent, "I keep marmots.", tenant="bank", user="ana")).status == "done"
        small.ring = error(500)
        assert (await pinned.run(agent, "Marmots?", tenant="bank", user="ana")).status == "failed"
    assert (b"marmots" in stored_bytes(eu), b"marmots" in stored_bytes(main)) == (True, False)
    assert (len(small.asked("extract")), fallback.requests) == (1, [])
    with pytest.raises(ConfigError, match="not among the models of the region eu"):
        Runtime([agent], region="eu", model=outside, **settings)


async def test_the_banks_advisor_runs_with_every_rule_on(provider, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples" / "bank", tmp_path / "bank")
    config = folder / "rondel.toml"
    model = f"name = 'openai-chat:x'\nbase_url = '{provider.url}'\nprice = {{ input = 1, output = 1 }}\n#"
    config.write_text(config.read_text().replace('name = "local"', model))
    small = Small(provider, ring="It costs 9.5% a year [K1].")
    async with Runtime.from_config(config, region="eu") as rondel:
        run = await rondel.run("advisor", "What does an overdraft cost?", tenant="bank", user="ana")
        assert (run.status, run.citations[0].source) == ("done", "fees.md, Fees > Overdraft")
        small.ring = calls("block_card")
        assert (await rondel.run("advisor", "Block my card", tenant="bank", user="ana")).status == "waiting"
    assert offered(small.asked()[0].json) == ["balance", "block_card", "forget"]
    assert [file.name for file in folder.glob("*.db")] == ["eu.db"]


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_a_command_opens_its_tenants_region_and_check_finds_a_misspelt_tool(project, provider):
    provider.play("Hello.")
    rules = "[regions.eu]\ndb = 'eu.db'\nmodels = ['main']\n[tenants.bank]\nregion = 'eu'\napproval = ['%s']"
    project.write("tools = ['tools.py:refund']", top=rules % "refnud", tools="def refund(): ...")
    assert "Did you mean 'refund'?" in project.rondel("check", "--offline", code=2).stdout
    project.write("tools = ['tools.py:refund']", top=rules % "refund")
    assert "database of eu" in project.rondel("check", "--offline").stdout

    run = project.json("run", "I keep marmots.", "--tenant", "bank", "--user", "ana")
    project.rondel("profile", "set", "pet=marmots", "--tenant", "bank", "--user", "ana")
    assert [one["id"] for one in project.json("runs", "list", "--tenant", "bank")] == [run["id"]]
    assert "Did you mean 'bank'?" in project.rondel("runs", "list", "--tenant", "Bank", code=2).stderr
    assert [file.name for file in project.folder.glob("*.db")] == ["eu.db"]
    project.rondel("erase", "--tenant", "bank", "--user", "ana", "--yes")
    assert b"marmots" not in stored_bytes(project.folder / "eu.db")
