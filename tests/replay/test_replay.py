"""A replay is identical until something in the agent changes, and then it says what and where."""

import json

import pytest
from pydantic import BaseModel, field_validator

from rondel import Agent, Budget, ConfigError, Conflict, File, NotFound, Runtime, Tenant, ToolContext, tool
from rondel.builtin import Files
from rondel.replay import export, replay
from rondel.testing import ScriptedModel, assert_replays, call

from helpers.provider import calls, error
from helpers.running import sql, tables

pytestmark = pytest.mark.no_replay("These change the agent, to see it noticed.")

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
REFUNDING = [call("find", order=1), call("refund", order=1, amount=80), "Refunded, as agreed with Lisbon."]


async def recorded(db, agent, *messages, **options):
    """The last of the messages' runs, with every approval given."""
    async with Runtime([agent], db=db) as rondel:
        for message in messages or ["Refund order 1"]:
            run = await rondel.run(agent, message, user="ana", thread="t", **options)
            while run.status == "waiting":
                await rondel.approve(run.approvals[0].id)
                run = await rondel.wait(run.id)
        await rondel.idle()
    return run


async def replayed(db, run, agent, **options):
    async with Runtime([agent], db=db, worker=False, **options) as rondel:
        return await replay(rondel, run.id)


def rows(db):
    return {table: sorted(map(repr, sql(db, f"SELECT * FROM {table}"))) for table in tables(db)}


@pytest.mark.store
async def test_it_needs_no_key_and_calls_and_writes_nothing(db, shop, provider, no_backoff):
    provider.play("Hello.", calls("find", order=1), error(500), calls("refund", order=1, amount=80), "Done.")
    run = await recorded(db, shop.agent(provider.model()), "Hi", "Refund order 1")
    before = rows(db), list(shop.made), len(provider.requests)

    found = await replayed(db, run, shop.agent("anthropic:claude-sonnet-5-5"))
    assert (found.identical, found.status, found.output, found.requests) == (True, "done", "Done.", 4)
    assert (rows(db), shop.made, len(provider.requests)) == before


def picky(shop):
    class Picky(int):
        @classmethod
        def __get_pydantic_core_schema__(cls, _, handler):
            from pydantic_core import core_schema

            def check(value):
                raise ValueError("no such order")

            return core_schema.no_info_after_validator_function(check, handler(int))

    def find(order: Picky) -> str:
        """Look an order up."""

    return {"tools": [tool(find, effect="read"), shop.refund]}


# What changes in the agent, and then the kind of difference, its pass, and a line of the diff.
CHANGES = {
    "instructions": (lambda _: {"instructions": "Help.\nBe kind."}, "request", 1, "+  Be kind."),
    "a description": (
        lambda shop: {"tools": [tool(shop.find, description="Find it."), shop.refund]},
        *("request", 1, '+    "description": "Find it.",'),
    ),
    "a tool less": (lambda shop: {"tools": [shop.find]}, "request", 1, "-tool refund:"),
    "a schema": (lambda _: {"output": {"type": "object"}}, "request", 1, '+    "type": "object"'),
    "memory": (lambda _: {"memory": True}, "request", 1, "+tool recall:"),
    "truncation": (lambda _: {"max_result_chars": 100}, "request", 2, "characters are left out here"),
    "passes": (lambda _: {"budget": Budget(passes=2)}, "request", 2, "+The model must answer now."),
    "a validator": (picky, "call", 1, "+is not run: Wrong arguments"),
    "an approval": (
        lambda shop: {"tools": [shop.find, tool(shop.refund, approval=lambda amount: amount > 50)]},
        *("call", 2, "+waits for approval by staff"),
    ),
    "the input limit": (lambda _: {"max_input_chars": 5}, "ending", 0, "+The run ends: refused (input)"),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_change_shows_at_the_first_place_that_it_reaches(db, shop, change):
    settings, kind, at, line = CHANGES[change]
    run = await recorded(db, shop.agent(ScriptedModel(REFUNDING)))
    found = (await replayed(db, run, shop.agent(**settings(shop)))).difference
    assert (found.kind, found.at, found.run_id) == (kind, at, run.id)
    assert line in found.diff


async def test_the_guard_and_the_tenants_rules_are_todays(db, shop):
    run = await recorded(db, shop.agent(ScriptedModel(REFUNDING)))
    guarded = await replayed(db, run, shop.agent(), secrets=["with Lisbon"])
    assert (guarded.difference.kind, guarded.requests) == ("ending", 3)
    assert "Lisbon" not in str(guarded.difference)
    stricter = await replayed(db, run, shop.agent(), tenants=[Tenant("default", approval=["refund"])])
    assert "The tenant requires it." in stricter.difference.diff


async def test_an_approval_that_is_no_longer_asked_for_is_a_difference(db, shop):
    careful = [shop.find, tool(shop.refund, approval=True)]
    run = await recorded(db, shop.agent(ScriptedModel(REFUNDING), tools=careful))
    assert (await replayed(db, run, shop.agent(tools=careful))).identical
    assert (await replayed(db, run, shop.agent())).difference.diff.endswith("+runs")


async def test_rules_that_could_reach_outside_are_not_run(db, shop):
    def rule(ctx: ToolContext):
        shop.made.append("rule")
        return True

    def preview():
        shop.made.append("preview")
        return "80 goes back."

    tools = [shop.find, tool(shop.refund, approval=rule, preview=preview)]
    run = await recorded(db, shop.agent(ScriptedModel(REFUNDING), tools=tools))
    shop.made.clear()
    assert (await replayed(db, run, shop.agent(tools=tools))).identical
    assert shop.made == []


def ticket(most):
    class Ticket(BaseModel):
        priority: int

        @field_validator("priority")
        @classmethod
        def _within(cls, value):
            if value > most:
                raise ValueError("too high")
            return value

    return Ticket


@pytest.mark.parametrize(
    ("most", "line"), [(1, "+The run ends: failed"), (9, "-The model is asked for another")]
)
async def test_the_answer_meets_todays_validators(db, most, line):
    model = ScriptedModel([{"priority": 7}, {"priority": 3}])
    run = await recorded(db, Agent("a", model=model, output=ticket(5)))
    assert (await replayed(db, run, Agent("a", output=ticket(5)))).output == {"priority": 3}
    assert line in (await replayed(db, run, Agent("a", output=ticket(most)))).difference.diff


async def test_a_change_in_a_sub_agent_is_found_in_its_run(db, shop):
    def team(child_model=None, model=None, instructions="Refund."):
        tools = [shop.find, tool(shop.refund, approval=True)]
        clerk = Agent("clerk", model=child_model, instructions=instructions, tools=tools)
        return Agent("a", model=model, tools=[clerk])

    run = await recorded(
        db, team(ScriptedModel(REFUNDING), ScriptedModel([call("clerk", input="Go"), "Ok."]))
    )
    assert (await replayed(db, run, team())).requests == 5
    found = (await replayed(db, run, team(instructions="Refuse."))).difference
    assert (found.agent, found.at) == ("clerk", 1)
    assert found.run_id != run.id
    assert found.summary.startswith("The sub-agent clerk has a request that differs in the instructions")


async def test_the_pack_and_the_history_are_those_that_the_run_saw(db):
    agent = Agent("a", model=ScriptedModel(["Hello.", "In Lima [M1].", "Bye."]), memory=True)
    async with Runtime([agent], db=db) as rondel:
        [id] = await rondel.memory.add([{"text": "Lives in Lima"}], user="ana")
        await rondel.run(agent, "Hi", user="ana", thread="t")
        run = await rondel.run(agent, "Do I live in Lima?", user="ana", thread="t")
        await rondel.run(agent, "Bye", user="ana", thread="t")
        await rondel.memory.forget(id, user="ana")
        found = await replay(rondel, run.id)
    assert (found.identical, found.output) == (True, "In Lima [M1].")


async def test_a_result_that_the_window_cut_is_cut_alike(db, shop, provider):
    provider.play(calls("big"), "Long.")

    def big():
        """Much."""
        return "word " * 2000

    run = await recorded(db, Agent("a", model=provider.model(context_window=8000), tools=[big]))
    assert "left out" in provider.requests[1].results[0]
    assert (await replayed(db, run, Agent("a", tools=[big]))).identical


async def test_a_difference_deep_in_a_long_line_is_in_view(db):
    def says(word):
        return f"{'Be good. ' * 300}Be {word}.{' Be good.' * 300}"

    run = await recorded(db, Agent("a", model=ScriptedModel(["Yes."]), instructions=says("brief")))
    diff = (await replayed(db, run, Agent("a", instructions=says("kind")))).difference.diff
    assert "Be brief." in diff
    assert "Be kind." in diff
    assert len(diff) < 1000


@pytest.mark.store
async def test_what_cannot_be_replayed_is_refused_with_the_reason(db, shop):
    model = ScriptedModel(["One.", "Two.", "Three.", call("refund", order=1, amount=8)])
    agent = shop.agent(model, tools=[tool(shop.refund, approval=True)])
    async with Runtime([agent], db=db) as rondel:
        first, second = [await rondel.run(agent, "Hi", user="ana", thread="t") for _ in range(2)]
        sql(db, "UPDATE journal SET body = NULL WHERE run = (SELECT n FROM runs WHERE id = ?)", first.id)
        third, waiting = [await rondel.run(agent, "Hi", user="ana", thread="t") for _ in range(2)]
        with pytest.raises(Conflict, match="because its text has been removed"):
            await replay(rondel, first.id)
        with pytest.raises(Conflict, match="exported, because an earlier turn"):
            await export(rondel, second.id)
        assert (await replay(rondel, third.id)).identical  # It never saw the first.
        with pytest.raises(Conflict, match="It is waiting"):
            await replay(rondel, waiting.id)
        with pytest.raises(NotFound):
            await replay(rondel, third.id, user="bob")
    with pytest.raises(ConfigError, match="the agent 'a', which is not here"):
        await replayed(db, third, Agent("b"))


@pytest.fixture
async def fixture(db, shop, tmp_path):
    model = ScriptedModel(["Nice.", *REFUNDING])
    options = {"files": [File(PNG, "image/png")], "context": {"token": "hunter2"}}
    run = await recorded(db, shop.agent(model), "Grüße \x00 \ud83d", "Refund order 1", **options)
    async with Runtime([], db=db, worker=False) as rondel:
        (path := tmp_path / "refund.json").write_text(await export(rondel, run.id), "utf-8")
    return path


async def test_a_fixture_stands_alone_and_can_be_read(fixture, shop):
    assert assert_replays(fixture, shop.agent()).output == REFUNDING[-1]
    text = fixture.read_text("utf-8")
    assert text.startswith('{\n  "format": "rondel-run",\n  "version": 1,')
    assert "Grüße" in text
    assert "hunter2" not in text
    fixture.write_text(text.replace("\n", "\r\n"), "utf-16")  # As PowerShell's > saves it.
    assert assert_replays(fixture, Runtime([shop.agent()], worker=False)).requests == 3


def test_a_failed_assertion_names_the_file_and_shows_the_diff(fixture, shop):
    with pytest.raises(AssertionError) as raised:
        assert_replays(fixture, shop.agent(instructions="Help.\nBe kind."))
    assert str(raised.value).startswith(
        f"{fixture} no longer replays. The agent a has a request that differs"
    )
    assert "--- recorded\n+++ today\n instructions:\n   Help.\n-  Be brief.\n+  Be kind.\n" in str(
        raised.value
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda one: "{", "not valid JSON"),
        (lambda one: [], "not a run's fixture"),
        (lambda one: one | {"version": 2}, "format version 2"),
        (lambda one: one | {"journal": one["journal"][:-1]}, "lacks some of its entries"),
        (lambda one: one | {"journal": [{"seq": 1}]}, "is damaged"),
        (lambda one: one | {"images": {}}, "lacks an image"),
        (lambda one: one | {"history": {}}, "lacks an earlier turn"),
    ],
)
def test_a_bad_fixture_is_refused_with_the_cause(fixture, shop, spoil, message):
    spoilt = spoil(json.loads(fixture.read_text("utf-8")))
    fixture.write_text(spoilt if isinstance(spoilt, str) else json.dumps(spoilt))
    with pytest.raises(ConfigError, match=message):
        assert_replays(fixture, shop.agent())


async def test_a_toolset_is_opened_to_be_listed_and_is_not_used(db, tmp_path):
    (folder := tmp_path / "work").mkdir()
    model = ScriptedModel([call("write_file", path="a.txt", content="Hi"), "Written."])
    run = await recorded(db, Agent("a", model=model, tools=[Files(workspace=folder, shared=True)]))
    (folder / "a.txt").unlink()
    assert (
        await replayed(db, run, Agent("a", tools=[Files(workspace=folder, shared=True)]))
    ).output == "Written."
    assert list(folder.iterdir()) == []
