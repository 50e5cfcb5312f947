"""A rebuilt prompt is what the provider really got."""

import pytest

from rondel import Agent, NotFound, Runtime
from rondel.trace import requests

from .runs import echo, find, lookup_order, refund
from helpers.provider import Says, calls, error
from helpers.running import of_type, sql
from helpers.small import Small


def as_sent(request):
    body = request.json
    messages = [
        (
            one["role"],
            one["content"] or "",
            [tuple(c["function"].values()) for c in one.get("tool_calls", ())],
        )
        for one in body["messages"]
    ]
    tools = [(one["function"]["name"], one["function"]["description"]) for one in body.get("tools", ())]
    return messages, tools, body["max_tokens"], body.get("tool_choice") == "none"


def as_rebuilt(prompt):
    messages = [("system", prompt["instructions"], [])] + [
        (one["role"], one["text"], [tuple(call.values()) for call in one.get("calls", ())])
        for one in prompt["messages"]
    ]
    tools = [(one["name"], one["description"]) for one in prompt["tools"]]
    return messages, tools, prompt["max_output_tokens"], prompt["tools_off"]


async def rebuilt(rondel, runs):
    return [
        as_rebuilt(await requests.prompt(rondel._db, await find(rondel, run.id), event.id))
        for run in runs
        for event in await rondel.journal(run.id)
        if event.type == "model.requested"
    ]


@pytest.mark.slow
async def test_history_pack_edits_and_retries_even_after_a_deploy(provider, db, no_backoff):
    script = iter(
        [
            Says("Looking.", [("lookup_order", {"order": 1}), ("lookup_order", {"order": -1})]),
            "A teapot [T1].",
            error(503),
            calls("refund", order=1, amount=80),
            "Refunded.",
        ]
    )
    small = Small(provider, ring=lambda _: next(script))
    settings = {"model": provider.model(), "memory": True, "memory_wait": 30}
    agent = Agent("a", instructions="Help.", tools=[lookup_order, refund], **settings)
    async with Runtime([agent], db=db) as rondel:
        first = await rondel.run(agent, "I live near Austin. What is order 1?", user="ana", thread="t")
        second = await rondel.run(agent, "Refund it.", user="ana", thread="t")
        await rondel.approve(second.approvals[0].id, by="lead", arguments={"order": 1, "amount": 40})
        await rondel.idle()
    async with Runtime([Agent("a", instructions="Changed.", **settings)], db=db) as rondel:
        prompts = await rebuilt(rondel, [first, second])
    assert len(prompts) == 5 and prompts == [as_sent(request) for request in small.asked()]
    assert "city: Austin" in str(prompts[-1]) and "A person changed the arguments" in str(prompts[-1])


async def test_a_context_that_was_compacted_and_a_last_pass(provider, db):
    steps = (Says(calls=[("echo", {"text": f"{n} word" * 150})], usage=None) for n in range(9))
    small = Small(provider, ring=lambda _: next(steps, "Done."))
    model = provider.model(context_window=6000, max_output_tokens=200)
    agent = Agent("a", model=model, instructions="Help.", tools=[echo])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go.")
        assert of_type(await rondel.journal(run.id), "context.compacted")
        prompts = await rebuilt(rondel, [run])
        every = await requests.prompts(rondel._db, await find(rondel, run.id))
    assert prompts == [as_sent(request) for request in small.asked()] == list(map(as_rebuilt, every))
    assert prompts[-1][-1] and "Notes on what came before." in str(prompts[-1])


async def test_erased_text_is_owned_up_to_and_another_entry_is_not_found(provider, db):
    agent = Agent("a", model=provider.play("One.", "Two.").model())
    async with Runtime([agent], db=db) as rondel:
        await rondel.run(agent, "A private matter.", thread="t")
        run = await find(rondel, (await rondel.run(agent, "And then?", thread="t")).id)
        [before] = await requests.prompts(rondel._db, run)
        sql(db, "UPDATE journal SET body = NULL WHERE run <> ?", run.n)
        [after] = await requests.prompts(rondel._db, run)
        for seq in (-1, 1, 999):
            with pytest.raises(NotFound, match="no model request"):
                await requests.prompt(rondel._db, run, seq)
    assert before["exact"] and "private" in str(before)
    assert not after["exact"] and "private" not in str(after)
