"""What is sent next when one model of several refuses part of a request."""

from rondel import Agent, Runtime

from helpers.provider import Raw, calls, error, sse
from helpers.running import of_type, run_once

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def clock() -> str:
    return "noon"


def responses(*items):
    response = {"output": items, "usage": {"input_tokens": 9, "output_tokens": 9}}
    return Raw(sse({"type": "response.completed", "response": response}))


def message(text, phase):
    return {
        "type": "message",
        "id": "msg_1",
        "phase": phase,
        "content": [{"type": "output_text", "text": text}],
    }


CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "clock", "arguments": "{}"}


async def test_one_models_refusal_of_the_schema_does_not_take_it_from_the_fallback(provider, fallback):
    provider.answer = lambda request: error(400, "response_format is unavailable")
    fallback.play('{"n": 1}')
    run, _ = await run_once(Agent("a", model=[provider.model(), fallback.model()], output=SCHEMA))

    assert run.output == {"n": 1}
    assert ["response_format" in one.json for one in provider.requests + fallback.requests] == [
        True,
        False,
        True,
    ]


async def test_a_request_is_not_sent_again_when_there_is_nothing_to_leave_out(provider):
    provider.play(error(400, "Failed to parse grammar"))
    run, _ = await run_once(Agent("a", model=provider.model()))
    assert ("grammar" in run.error, len(provider.requests)) == (True, 1)

    provider.play(calls("clock"), error(400, "Unsupported reasoning effort"))
    run, events = await run_once(Agent("a", model=provider.model("responses"), tools=[clock]))
    assert ("reasoning effort" in run.error, of_type(events, "context.shed")) == (True, [])


async def test_reasoning_does_not_go_to_another_server_whose_model_has_the_same_name(provider, fallback):
    sealed = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    provider.play(responses(sealed, CALL), error(400))
    fallback.play("Noon.")
    models = [provider.model("responses"), fallback.model("responses")]
    run, _ = await run_once(Agent("a", model=models, tools=[clock]))

    assert run.output == "Noon."
    assert (b"sealed" in provider.requests[1].raw, b"sealed" in fallback.requests[0].raw) == (True, False)


async def test_earlier_turns_keep_their_phases(provider):
    provider.play(
        responses(message("Looking.", "commentary"), CALL),
        responses(message("Noon.", "final_answer")),
        "Bye.",
    )
    agent = Agent("a", model=provider.model("responses"), tools=[clock])
    async with Runtime([agent], db=":memory:") as rondel:
        for text in ("Time?", "Thanks"):
            await rondel.run(agent, text, thread="t")
    said = [one for one in provider.requests[2].messages if one.get("role") == "assistant"]
    assert [(one["content"], one["phase"]) for one in said] == [
        ("Looking.", "commentary"),
        ("Noon.", "final_answer"),
    ]
