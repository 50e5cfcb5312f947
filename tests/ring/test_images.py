import base64

import pytest

from rondel import Agent, Budget, File, Runtime, tool
from rondel.core.files import Change, Output
from rondel.testing import ScriptedModel, call

from helpers import sdk_types
from helpers.provider import WIRES, Says, calls, error
from helpers.running import of_type, run_once

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2000
ENCODED = base64.b64encode(PNG)


@tool(effect="read")
def photo():
    return ["A cat.", File(PNG, "image/jpeg")]


@pytest.mark.parametrize("wire", WIRES)
async def test_an_image_in_a_result_is_sent_as_an_image_and_priced_as_one(provider, wire):
    provider.play(calls("photo"), "A cat.")
    run, events = await run_once(
        Agent("a", model=provider.model(wire), tools=[photo], budget=Budget(tokens=50_000))
    )
    raw = provider.requests[1].raw
    assert (run.output, raw.count(ENCODED), b"image/png" in raw) == ("A cat.", 1, True)
    assert of_type(events, "leg.finished")[0]["result"] == "A cat."
    assert not list(sdk_types.problems(wire, provider.requests[1].json))


async def test_a_model_that_refuses_images_gets_a_placeholder(provider):
    provider.play(calls("photo"), error(400, "This model does not support image input."), "I cannot see it.")
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[photo]))
    assert (run.status, provider.requests[2].results) == ("done", ["A cat.\n[An image is left out here.]"])
    provider.play(calls("photo"), "I cannot see it.")
    blind, _ = await run_once(Agent("a", model=provider.model(images=False), tools=[photo]))
    assert run.flags == blind.flags == ["images_dropped"]
    assert len(provider.requests[-1].raw) < 2000


async def test_an_image_survives_a_restart_and_is_not_sent_again_in_later_turns(provider, db):
    provider.play(Says(calls=[("photo", {}), ("post", {})]), "Posted.", "Bye.")
    agent = Agent("a", model=provider.model(), tools=[photo, tool(lambda: "ok", name="post", approval=True)])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Post it", thread="t")
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        await rondel.run(agent, "Thanks", thread="t")
    assert [request.raw.count(ENCODED) for request in provider.requests] == [0, 1, 0]


@pytest.mark.parametrize("value", [File(b"%PDF" * 9999, "image/png"), {"inner": File(b"a,b", "text/csv")}])
async def test_the_model_is_told_of_any_other_file_in_a_few_words(value):
    model = ScriptedModel([call("get"), "Done."])
    await run_once(Agent("a", model=model, tools=[tool(lambda: value, name="get")]))
    assert "bytes" in (told := model.requests[1]["messages"][-1]["content"]) and len(told) < 100


async def test_a_run_lists_the_net_change_to_each_file():
    steps = [
        ("a", "created"),
        ("a", "modified"),
        ("b", "created"),
        ("b", "deleted"),
        ("c", "deleted"),
        ("c", "created"),
    ]
    change = tool(lambda path, kind: Output("ok", changes=[Change(path, kind)]), name="change")
    model = ScriptedModel([*(call("change", path=path, kind=kind) for path, kind in steps), "Done."])
    async with Runtime([Agent("a", model=model, tools=[change])], db=":memory:") as rondel:
        run = await rondel.get((await rondel.run("a", "Go")).id)
    assert run.to_json()["changes"] == [{"path": "a", "kind": "created"}, {"path": "c", "kind": "modified"}]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, "Too many requests for your Provisioned Throughput."),
        (429, "Rate limit reached for input images per minute."),
        (503, "The vision service is overloaded."),
    ],
)
async def test_a_passing_failure_never_costs_the_images(provider, no_backoff, status, message):
    provider.play(error(status, message), "A cat.")
    run, _ = await run_once(
        Agent("a", model=provider.model()), files=[File(PNG, "image/png", untrusted=False)]
    )
    assert (run.output, run.flags, provider.requests[1].raw.count(ENCODED)) == ("A cat.", [], 1)


@pytest.mark.parametrize("refusal", [error(400, "Unknown revision."), error(403, "No access to vision.")])
async def test_a_refusal_of_something_else_fails_the_run(provider, refusal):
    provider.play(refusal, "A guess.")
    run, _ = await run_once(Agent("a", model=provider.model()), files=[File(PNG, "image/png")])
    assert (run.status, len(provider.requests)) == ("failed", 1)


async def test_a_fallback_that_sees_goes_before_an_answer_given_blind(provider, fallback):
    provider.play(error(400, "image_url is not supported."), "A guess.")
    fallback.play("A cat.")
    agent = Agent("a", model=[provider.model(), fallback.model()])
    run, _ = await run_once(agent, files=[File(PNG, "image/png", untrusted=False)])
    assert (run.output, run.flags, fallback.requests[0].raw.count(ENCODED)) == ("A cat.", [], 1)
