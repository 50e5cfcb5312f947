"""`reasoning` and `temperature` in each API's words, and models that refuse a part of their API."""

import json

import pytest

from rondel import Agent, Budget, Model, Runtime
from rondel.core.calls.messages import Preamble, Said
from rondel.models.endpoint import Endpoint

from helpers.clouds import KINDS
from helpers.provider import Raw, error
from helpers.running import run_once

ADAPTIVE = {"thinking": {"type": "adaptive"}}
EXTRA = "additionalModelRequestFields"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("openai", {"reasoning": {"effort": "high"}, "temperature": 0}),
        ("openai-chat", {"reasoning_effort": "high", "temperature": 0}),
        ("openrouter", {"reasoning": {"effort": "high"}, "temperature": 0}),
        ("anthropic", {**ADAPTIVE, "output_config": {"effort": "high"}, "temperature": None}),
        ("bedrock-claude", {EXTRA: ADAPTIVE, "outputConfig": {"effort": "high"}}),
        ("bedrock-nova", {EXTRA: {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}}),
        ("bedrock-llama", {"inferenceConfig": {"temperature": 0, "maxTokens": 99}}),
        (
            "vertex-gemini",
            {
                "generationConfig": {
                    "thinkingConfig": {"thinkingLevel": "HIGH"},
                    "temperature": 0,
                    "maxOutputTokens": 99,
                }
            },
        ),
        ("own", {"reasoning": "high", "temperature": 0}),
    ],
)
async def test_one_wording_is_put_into_each_apis(stand_in, kind, expected, caplog):
    served = stand_in(kind).play("Hi.")
    await run_once(Agent("a", model=served.model(reasoning="high", temperature=0, max_output_tokens=99)))
    assert {key: served.requests[0].json.get(key) for key in expected} == expected
    assert ("takes no temperature" in caplog.text) == (kind == "anthropic")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "own"])
def test_every_level_fits_every_makers_model(stand_in, kind):
    served = stand_in(kind)
    for level in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
        draft = Endpoint(served.model(reasoning=level), {}).draft(Preamble("", [], None))
        draft.extend([Said("Hello")])
        assert served._problems(json.loads(draft.body(100))) == []


async def test_options_win_over_the_shared_wording(stand_in):
    served = stand_in("openai").play("Hi.")
    model = served.model(reasoning="low", options={"reasoning": {"effort": "high", "summary": "auto"}})
    await run_once(Agent("a", model=model))
    assert served.requests[0].json["reasoning"] == {"effort": "high", "summary": "auto"}


def not_permitted(field):
    detail = [{"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}]
    return Raw(json.dumps({"object": "error", "message": {"detail": detail}}), 422)


@pytest.mark.parametrize(
    ("kind", "name", "settings", "field", "refusal", "instead"),
    [
        (
            "azure-mistral",
            "azure:gpt-6-ish",
            {},
            b"max_completion_tokens",
            not_permitted("max_completion_tokens"),
            b'"max_tokens":',
        ),
        ("azure-mistral", None, {}, b"stream_options", not_permitted("stream_options"), b""),
        ("openai", None, {"temperature": 0.2}, b"temperature", error(400, param="temperature"), b""),
        (
            "bedrock-claude",
            None,
            {"temperature": 0.2},
            b"temperature",
            error(400, "`temperature` is deprecated."),
            b"",
        ),
        (
            "bedrock-claude",
            None,
            {},
            b"cachePoint",
            error(403, "Your request did not allow prompt caching."),
            b"",
        ),
        (
            "bedrock-claude",
            None,
            {"reasoning": "low"},
            b"effort",
            error(400, "No outputConfig.effort here."),
            b'"budget_tokens":2048',
        ),
        (
            "vertex-claude",
            None,
            {"reasoning": "low"},
            b"adaptive",
            error(400, "adaptive thinking is not supported"),
            b'"budget_tokens":2048',
        ),
        (
            "vertex-gemini",
            None,
            {"reasoning": "none"},
            b"thinkingLevel",
            error(400, "thinking_level is not supported"),
            b'"thinkingBudget":0',
        ),
    ],
)
async def test_a_field_that_a_model_refuses_is_changed_once_and_for_all(
    stand_in, kind, name, settings, field, refusal, instead, caplog
):
    served = stand_in(kind).answer(lambda request: refusal if field in request.raw else "Hi.")
    if name:
        settings = settings | {"base_url": f"{served.server.url}/chat/completions"}
    agent = Agent("a", model=served.model(name, retries=0, **settings))
    async with Runtime([agent], db=":memory:") as rondel:
        runs = [await rondel.run(agent, "Hello") for _ in range(2)]

    assert [run.output for run in runs] == ["Hi."] * 2 and len(served.requests) == 3
    assert instead in served.requests[2].raw
    assert caplog.text.count("takes no temperature") == (field == b"temperature")


async def test_a_budget_for_thinking_stays_under_a_lowered_output_limit(stand_in):
    served = stand_in("anthropic").answer(
        lambda seen: error(400, "No adaptive.") if b"adaptive" in seen.raw else "Hi."
    )
    await run_once(Agent("a", model=served.model(reasoning="high"), budget=Budget(tokens=4000)))
    body = served.requests[1].json
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] < 4000


async def test_a_change_that_did_not_help_is_not_kept_and_the_users_options_are_never_changed(stand_in):
    served = stand_in("openai").play(*[error(400, "Your temperature is a secret.")] * 2, "Hi.")
    agent = Agent("a", model=served.model(temperature=0.2))
    async with Runtime([agent], db=":memory:") as rondel:
        runs = [await rondel.run(agent, "Hello") for _ in range(2)]
    assert [run.status for run in runs] == ["failed", "done"] and "temperature" in served.requests[2].json

    served.play(error(400, param="temperature"), "Hi.")
    run, _ = await run_once(Agent("a", model=served.model(options={"temperature": 0.2})))
    assert run.status == "failed"


@pytest.mark.parametrize("provider_name", ["azure", "openai-chat"])
@pytest.mark.parametrize(
    ("name", "key"), [("Mistral-Large-3", "max_tokens"), ("prod", "max_completion_tokens")]
)
def test_mistral_on_azure_is_sent_the_limit_under_its_older_name(provider_name, name, key):
    address = "https://shop.services.ai.azure.com/models"
    assert (
        Endpoint(Model(f"{provider_name}:{name}", base_url=address, api_key="made-up"), {}).wire.limit_key
        == key
    )
