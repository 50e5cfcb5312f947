"""What an approver is shown of the conversation behind a request, and of what the call then did."""

import pytest

from rondel import Agent, tool

from helpers.provider import Says, calls, error
from helpers.server import live

ANA = {"user": "ana", "tenant": "acme"}
INSTRUCTIONS = " ".join(f"Rule {number} is to ask staff about order {number}." for number in range(40))


@tool(approval=True)
def refund(amount: float) -> str:
    """Send money back."""
    if amount > 100:
        raise RuntimeError("The bank said no.")
    return f"Refunded {amount:g}. {INSTRUCTIONS}"


@pytest.fixture
async def server(provider, db):
    agents = [
        Agent("a", model=provider.model(), instructions=INSTRUCTIONS, tools=[refund], public=True),
        Agent("boss", model=provider.model(), tools=["agent:a"], public=True),
    ]
    async with live(agents, db=db) as started:
        yield started


async def context(client, approval, **query):
    answer = await client.get(f"/v1/approvals/{approval.id}/context", params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def texts(found):
    return [(one["role"], one["text"]) for one in found["messages"]]


async def test_it_has_only_the_earlier_messages_of_the_same_persons_thread(server, provider):
    runtime, approver = server.runtime, await server.client("approver", tenant="acme")
    provider.play("No.", "No.", "No.", "Shall I?", error(400), calls("refund", amount=8), "Later.")
    for other in ({"user": "bob", "tenant": "acme"}, {"tenant": "acme"}, {"user": "ana"}):
        await runtime.run("a", "Somebody else's", thread="t", **other)
    await runtime.run("a", "It broke", thread="t", **ANA)
    failed = await runtime.run("a", "yes please", thread="t", **ANA)
    [approval] = (await runtime.retry(failed.id)).approvals
    await runtime.run("a", "Afterwards", thread="t", **ANA)

    whole, newest = await context(approver, approval), await context(approver, approval, limit=2)
    assert texts(whole) == [("user", "It broke"), ("assistant", "Shall I?"), ("user", "yes please")]
    assert (whole["has_earlier"], newest["has_earlier"], texts(newest)) == (False, True, texts(whole)[1:])


async def test_a_history_that_came_with_the_message_is_for_staff(server, provider):
    provider.play(calls("refund", amount=8))
    history = [{"role": "assistant", "content": "Shall I refund it?"}]
    [approval] = (await server.runtime.run("a", "yes", history=history, **ANA)).approvals
    staffs = await context(await server.client("approver", tenant="acme"), approval)
    assert [(one["text"], one["origin"]) for one in staffs["messages"]] == [
        ("Shall I refund it?", "history"),
        ("yes", None),
    ]
    assert texts(await context(await server.client("user", **ANA), approval)) == [("user", "yes")]


@pytest.mark.parametrize("agent", ["a", "boss"])
async def test_each_request_has_its_own_calls_outcome_and_each_role_its_share_of_the_result(
    server, provider, agent
):
    runtime = server.runtime
    asks = Says(calls=[("refund", {"amount": amount}) for amount in (8, 900, 9)])
    provider.play(*[calls("a", input="Refund")] * (agent == "boss"), asks, "Done.", "Done.")
    run = await runtime.run(agent, "Refund them", **ANA)
    good, bad, denied = run.approvals
    assert (await runtime.approve(good.id)).outcome is None
    await runtime.approve(bad.id)
    await runtime.deny(denied.id)
    await runtime.wait(run.id, until="ended")
    outcomes = {one.id: one.outcome for one in await runtime.approvals(status=None)}
    assert outcomes == {good.id: "ok", bad.id: "error", denied.id: None}

    admin, approver = await server.client("admin"), await server.client("approver", tenant="acme")
    assert (await context(admin, good))["result"] == f"Refunded 8. {INSTRUCTIONS}"
    assert "The bank said no." in (await context(admin, bad))["result"]
    guarded = (await context(approver, good))["result"]
    assert guarded.startswith("Refunded 8.") and INSTRUCTIONS not in guarded
    assert (await context(await server.client("user", **ANA), good))["result"] is None
