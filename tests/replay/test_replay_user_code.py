"""A replay runs instruction functions, `when`, hooks and validators afresh."""

from types import SimpleNamespace

import pytest

from rondel import Agent, Refuse, Retry, Runtime, tool
from rondel.replay import export, replay
from rondel.testing import ScriptedModel, assert_replays, call

pytestmark = pytest.mark.no_replay("These change the agent, to see it noticed.")

CONTEXT = {"plan": "pro", "crm": {"api_token": "tok-Zircon-77"}}


def refund(amount: int) -> str:
    return f"Refunded {amount} to card 4000-1234"


class Policy:
    def __init__(self, *, banned="poem", most=50, card="4000-1234", mask="****"):
        self.banned, self.most, self.card, self.mask = banned, most, card, mask

    def before_run(self, input):
        if self.banned in input:
            raise Refuse("Not here.")

    def before_leg(self, leg):
        if leg.arguments.get("amount", 0) > self.most:
            raise Refuse("Too much.")

    def after_leg(self, leg, result):
        return f"{result.replace(self.card, self.mask)} [masked]" if self.card in result else None


class OnlyBefore(Policy):
    after_leg = None


def shop(*, hook=None, plan="pro", word="promise", greeting="Plan", listed=True):
    def says_no(output):
        if word in output:
            raise Retry("Promise nothing.")

    billing = Agent(
        "billing",
        instructions=lambda ctx: f"{greeting}: {ctx.context['plan']}",
        tools=[tool(when=lambda ctx: ctx.context["plan"] == plan)(refund)],
        validate=[says_no],
        hooks=[hook or Policy()],
    )
    return Agent("support", handoffs=[billing] * listed)


async def fixture_of(agent, folder, message="Refund me", **options):
    steps = [
        call("transfer_to_billing"),
        call("refund", amount=80),
        call("refund", amount=20),
        "I promise.",
        "Done.",
    ]
    async with Runtime([agent], db=":memory:", model=ScriptedModel(steps), **options) as runtime:
        run = await runtime.run(agent, message, context=CONTEXT)
        assert (await replay(runtime, run.id)).identical
        (file := folder / "run.json").write_text(await export(runtime, run.id))
    return file


async def test_an_unchanged_agent_replays_from_a_fixture_that_holds_no_token(tmp_path):
    file = await fixture_of(shop(), tmp_path)

    assert assert_replays(file, shop()).output == "Done."
    assert "Zircon" not in file.read_text() and "4000-1234" not in file.read_text()


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"greeting": "Tier"}, "differs in the instructions"),
        ({"plan": "gold"}, "differs in the tools"),
        ({"listed": False}, "differs in the tools"),
        ({"word": "never"}, "ends otherwise"),
        ({"word": "."}, "ends otherwise"),
        ({"hook": Policy(banned="Refund")}, "ends otherwise"),
        ({"hook": Policy(most=100)}, "treats a call of refund otherwise"),
        ({"hook": Policy(most=10)}, "treats a call of refund otherwise"),
        ({"hook": Policy(mask="####")}, "changed the after_leg hook"),
        ({"hook": Policy(card="billing")}, "differs in the messages|changed the after_leg hook"),
        ({"hook": OnlyBefore()}, "changed the after_leg hook"),
    ],
)
async def test_a_change_is_reported(tmp_path, change, report):
    file = await fixture_of(shop(), tmp_path)
    with pytest.raises(AssertionError, match=report):
        assert_replays(file, shop(**change))


async def test_a_refusal_that_would_no_longer_be_made_is_reported(tmp_path):
    file = await fixture_of(Agent("a", hooks=[Policy()]), tmp_path, "A poem")

    assert assert_replays(file, Agent("a", hooks=[Policy()])).status == "refused"
    with pytest.raises(AssertionError, match="goes on"):
        assert_replays(file, Agent("a", hooks=[Policy(banned="song")]))


@pytest.mark.parametrize("message", ["Refund me", "A poem"])
async def test_code_that_needs_deps_answers_as_it_did(tmp_path, message):
    class Asks:
        def before_run(self, input, ctx):
            ctx.deps.before_run(input)

        def before_leg(self, leg, ctx):
            ctx.deps.before_leg(leg)

        def after_leg(self, leg, result, ctx):
            return ctx.deps.after_leg(leg, result)

    def validator(output, ctx):
        if ctx.deps.most and "promise" in output:
            raise Retry("Promise nothing.")

    billing = Agent(
        "billing",
        instructions=lambda ctx: f"At most {ctx.deps.most}.",
        tools=[tool(when=lambda ctx: ctx.deps.most > 0)(refund)],
        validate=[validator],
        hooks=[Asks()],
    )
    agent = Agent("support", handoffs=[billing])
    file = await fixture_of(agent, tmp_path, message, deps=Policy())

    assert assert_replays(file, agent).output == ("Done." if message == "Refund me" else None)


@pytest.mark.parametrize("setting", ["validate", "hooks"])
async def test_changed_code_that_needs_deps_is_reported(tmp_path, setting):
    def then(value, ctx):
        assert ctx.deps.most == 50

    def today(value, ctx):
        assert ctx.deps.most == 5

    def agent(check):
        given = check if setting == "validate" else SimpleNamespace(before_leg=check)
        return Agent("support", handoffs=[Agent("billing", tools=[refund], **{setting: [given]})])

    file = await fixture_of(agent(then), tmp_path, deps=Policy())
    assert_replays(file, agent(then))
    with pytest.raises(AssertionError, match="billing has changed today"):
        assert_replays(file, agent(today))
