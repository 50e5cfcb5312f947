"""Refusals that are told by their structure, whatever their words."""

import json
import time
from decimal import Decimal

import pytest
from pydantic import create_model

from rondel import Agent, Budget, Runtime

from helpers.clock import LONG_LEASE, skip
from helpers.provider import WIRES, Raw, Says, chunk, error, hang, sse
from helpers.running import of_type, run_once, until
from helpers.small import Small, is_summary

pytestmark = pytest.mark.usefixtures("no_backoff")

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def limit(request):
    return request.json.get("max_tokens") or request.json["max_output_tokens"]


def has_schema(request):
    return bool(request.json.keys() & {"output_config", "response_format", "text"})


async def converse(agent, *messages):
    async with Runtime([agent], db=":memory:") as rondel:
        return [await rondel.run(agent, message, thread="t") for message in messages]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    "words",
    [
        "Too many parameters with union types (17), which causes exponential compilation cost (limit: 16).",
        "参数有误",
        "The field 'reasoning' is not supported in this context window",
    ],
)
async def test_a_refused_schema_is_left_out_whatever_the_words(provider, wire, words):
    form = create_model("Form", **{f"f{n}": (str | None, None) for n in range(17)})
    provider.answer = lambda request: error(400, words) if has_schema(request) else '{"f3": "x"}'
    run, _ = await run_once(Agent("a", model=provider.model(wire), output=form))
    assert (run.output.f3, [*map(has_schema, provider.requests)]) == ("x", [True, False])


@pytest.mark.parametrize("refusal", [error(400, code="content_filter"), error(400, "API key not valid")])
async def test_a_refusal_with_a_known_cause_is_not_sent_again(provider, refusal):
    provider.play(refusal, '{"n": 1}')
    run, _ = await run_once(Agent("a", model=provider.model(), output=SCHEMA))
    assert (run.status, len(provider.requests)) == ("failed", 1)


def takes_at_most(size, words="Prompt exceeds max length"):
    return lambda request: (
        error(400, words) if len(request.raw) > size else Says("Fine.", usage=(len(request.raw) // 4, 2))
    )


@pytest.mark.parametrize("words", ["Prompt exceeds max length", "输入过长", "Input is over 8,000 units", ""])
async def test_a_thread_that_outgrows_its_model_goes_on(provider, words):
    provider.answer = takes_at_most(5000, words)
    runs = await converse(Agent("a", model=provider.model()), *["word " * 300] * 6)
    assert [run.status for run in runs] == ["done"] * 6
    assert not any(run.flags for run in runs) and any(
        b"rondel:summary" in one.raw for one in provider.requests
    )
    assert {limit(request) for request in provider.requests if not is_summary(request)} == {16_384}


async def test_messages_that_were_too_long_do_not_spoil_the_thread_after_a_restart(provider, db):
    provider.answer = takes_at_most(5000)
    agent, ended = Agent("a", model=provider.model()), []
    for message in ("Hi", *["word " * 2000] * 3, "Hi again"):
        ended.append((await run_once(agent, message, db=db, thread="t"))[0].status)
    assert ended == ["done", "failed", "failed", "failed", "done"]


async def test_an_unexplained_refusal_is_tried_smaller_only_once(provider):
    provider.play(*["Fine."] * 6, *[error(400, "Bad")] * 9)
    runs = await converse(Agent("a", model=provider.model()), *["word " * 300] * 7)
    whole, smaller = (one for one in provider.requests[6:] if not is_summary(one))
    assert len(smaller.raw) <= len(whole.raw) / 2
    assert "It said: Bad." in runs[-1].error


async def test_a_request_no_larger_than_one_that_was_answered_is_not_tried_smaller(provider):
    provider.play("Fine.", "Fine.", error(400), "Too late.")
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        await rondel.run(agent, "word " * 1000)
        runs = [await rondel.run(agent, "word " * 100, thread="t") for _ in range(2)]
    assert (runs[1].status, runs[1].flags, len(provider.requests)) == ("failed", [], 3)


async def test_a_fallback_is_shown_the_whole_thread_before_any_is_dropped_on_a_guess(provider, fallback):
    provider.play("Fine.", error(400))
    fallback.play("Also fine.")
    runs = await converse(Agent("a", model=[provider.model(), fallback.model()]), "word " * 300, "More")
    assert (runs[1].output, runs[1].flags, len(fallback.requests[0].messages)) == ("Also fine.", [], 3)


def google(quota, value, **more):
    details = [{"violations": [{"quotaId": quota, "quotaValue": value}]}, more]
    return Raw(json.dumps([{"error": {"code": 429, "message": "Quota exceeded", "details": details}}]), 429)


SPENT, TOO_LARGE = "out of credit", "larger than the account's limit for a minute"
INCURABLE = [
    (error(429, code="project_spend_limit_exceeded"), SPENT),
    (error(429, code="credit_balance_exhausted", headers={"x-should-retry": "true"}), SPENT),
    (error(429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}), SPENT),
    (error(429, code=1113), SPENT),
    (error(429, "Your project has exceeded its monthly spending cap."), SPENT),
    (error(429, "Your team has used all available credits.", {"retry-after": "1"}), SPENT),
    (error(429, "You have reached your specified API usage limits.", type="rate_limit_error"), SPENT),
    (error(429, "Rate limit exceeded: free-models-per-day"), SPENT),
    (error(429, code="insufficient_balance"), SPENT),
    (error(429, "Request too large for this model."), TOO_LARGE),
    (error(429, "This would exceed your limit of 1,000 input tokens per minute."), TOO_LARGE),
    (error(429, type="exceeded_current_quota_error"), SPENT),
    (google("GenerateRequestsPerDayPerProjectPerModel", "20"), SPENT),
    (google("GenerateRequestsPerMinutePerProjectPerModel", "0"), SPENT),
    (google("GenerateContentInputTokensPerModelPerMinute", "1000"), TOO_LARGE),
    (error(429, "On tokens per min (TPM): Limit 30000, Requested 90000."), TOO_LARGE),
    (error(429, headers={"x-ratelimit-limit-tokens": "1000", "retry-after": "1"}), TOO_LARGE),
    (error(429, headers={"anthropic-ratelimit-input-tokens-limit": "1000"}), TOO_LARGE),
]


@pytest.mark.parametrize(("refusal", "why"), INCURABLE, ids=range(len(INCURABLE)))
async def test_a_429_that_waiting_cannot_cure_is_not_waited_for(provider, fallback, refusal, why):
    provider.answer = lambda request: refusal if len(provider.requests) < 20 else "Too late."
    fallback.play("Hi.")
    alone, _ = await run_once(Agent("a", model=provider.model()), "word " * 3000)
    helped, _ = await run_once(Agent("a", model=[provider.model(), fallback.model()]), "word " * 3000)
    assert why in alone.error
    assert (helped.output, len(provider.requests)) == ("Hi.", 2)


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "Limit 30000, Used 29000, Requested 2000."),
        error(429, "You may send 3 requests per minute. Add credits to raise that."),
        error(429, "The load balancer is busy. Please check your plan and billing details."),
        error(429, "The daily window is full.", {"retry-after": "0.01"}),
        error(429, "This would exceed your limit of 80,000 input tokens per minute."),
        error(429, headers={"x-ratelimit-limit-tokens": "90000"}),
        error(429, headers={"x-ratelimit-limit-tokens": "1000", "x-ratelimit-remaining-tokens": "0"}),
        google("GenerateRequestsPerMinutePerProjectPerModel", "15", retryDelay="0.01s"),
    ],
)
async def test_a_rate_limit_is_still_waited_for(provider, refusal):
    provider.play(*[refusal] * 4, "Hi.")
    run, _ = await run_once(Agent("a", model=provider.model()), "word " * 3000)
    assert run.output == "Hi."


async def test_an_unknown_429_that_lets_nothing_through_for_a_minute_is_given_up(provider, monkeypatch):
    provider.answer = lambda request: error(429, "No.")
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:", lease_seconds=LONG_LEASE) as rondel:
        run = await rondel.submit(agent, "Hello")
        await until(lambda: len(provider.requests) > 1)
        skip(monkeypatch, 70)
        run = await rondel.wait(run.id)
    assert run.status == "failed"
    assert "let nothing through for over a minute" in run.error


def thinks_for(tokens, answer='{"n": 1}'):
    def reply(request):
        if limit(request) <= tokens:
            return Says(usage=(20, limit(request)), cut_off=True)
        return Says(answer, usage=(20, tokens + 5))

    return reply


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("tokens", "limits"), [(6000, [16_384]), (20_000, [16_384, 32_768])])
async def test_there_is_room_to_reason_and_more_on_a_retry(provider, wire, tokens, limits):
    provider.answer = thinks_for(tokens)
    run, _ = await run_once(Agent("a", model=provider.model(wire), output=SCHEMA))
    assert (run.output, [*map(limit, provider.requests)]) == ({"n": 1}, limits)


async def test_a_limit_that_the_user_set_is_neither_raised_nor_lowered(provider):
    provider.play(Says(cut_off=True), error(400, "max_tokens is too large"), "Too late.")
    run, _ = await run_once(Agent("a", model=provider.model(max_output_tokens=9000)))
    assert (run.status, [*map(limit, provider.requests)]) == ("failed", [9000, 9000])


async def test_room_to_reason_stays_within_the_budget_and_leaves_some_for_a_retry(provider):
    provider.play(Raw(sse(chunk(content="Hal"))), "Hi.")
    run, _ = await run_once(Agent("a", model=provider.model(), budget=Budget(usd="0.1")))
    assert limit(provider.requests[0]) > 6000
    assert (run.output, run.usage.usd <= Decimal("0.1")) == ("Hi.", True)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        error(400, "Out of range", param="max_completion_tokens"),
        error(422, "参数不能超过 8192"),
        error(429, headers={"x-ratelimit-limit-tokens": "10000"}),
        error(402, "You requested up to 16384, but can only afford 9000"),
        error(413, "On tokens per minute (TPM): Limit 12000, Requested 16500", code="rate_limit_exceeded"),
    ],
)
async def test_a_model_that_refuses_the_default_limit_gets_a_lower_one_from_then_on(provider, refusal):
    provider.answer = lambda request: refusal if limit(request) > 8192 else "Hi."
    runs = await converse(Agent("a", model=provider.model()), "One", "Two")
    assert [(run.output, run.flags) for run in runs] == [("Hi.", [])] * 2
    assert [*map(limit, provider.requests)] == [16_384, 8192, 8192]


@pytest.mark.parametrize("trouble", [error(400, "max_tokens is over 8192"), Says(cut_off=True)])
async def test_what_one_model_did_with_its_limit_does_not_pass_to_another_in_a_hand_off(provider, trouble):
    provider.play(trouble, Says(calls=[("transfer_to_b", {})]), "Hi.", "Hi again.")
    other = Agent("b", model=provider.model(name="other"))
    runs = await converse(Agent("a", model=provider.model(), handoffs=[other]), "One", "Two")
    assert [run.output for run in runs] == ["Hi.", "Hi again."]
    assert [*map(limit, provider.requests[2:])] == [16_384, 16_384]


@pytest.mark.parametrize("tools", [False, True])
async def test_two_calls_that_break_off_leave_a_small_budget_room_for_an_answer(provider, tools):
    def clock() -> str:
        return "noon"

    provider.play(*[Raw(sse(chunk(content="Hal")))] * 2, "Hi.")
    agent = Agent("a", model=provider.model(), tools=[clock] if tools else [], budget=Budget(usd="0.25"))
    run, _ = await run_once(agent)
    assert (run.output, run.reason, limit(provider.requests[1])) == ("Hi.", None, 4096)


async def test_cancelled_calls_do_not_use_up_a_small_spend_cap(provider):
    provider.play(*[hang()] * 3, "Hi.")
    agent = Agent("a", model=provider.model(), spend={"usd_per_day": "0.2"})
    async with Runtime([agent], db=":memory:") as rondel:
        for sent in range(3):
            run = await rondel.submit(agent, "Hello")
            await until(lambda sent=sent: len(provider.requests) > sent)
            await rondel.cancel(run.id)
            assert (await rondel.wait(run.id)).usage.usd <= Decimal("0.051")
        assert (await rondel.run(agent, "Hello")).output == "Hi."
    assert limit(provider.requests[-1]) == 4096


async def test_a_reply_that_was_cut_off_to_spare_a_cap_is_tried_with_all_that_is_left(provider):
    provider.answer = thinks_for(6000, "Hi.")
    run, _ = await run_once(Agent("a", model=provider.model(), spend={"usd_per_day": "0.15"}))
    assert (run.output, len(provider.requests)) == ("Hi.", 2)


async def test_room_to_reason_gives_way_to_a_thread_that_fits_the_window(provider):
    def answer(request):
        tokens = len(request.raw) // 4
        return error(400) if tokens + limit(request) > 64_000 else Says("Fine.", usage=(tokens, 2))

    provider.answer = answer
    runs = await converse(Agent("a", model=provider.model(context_window=64_000)), *["word " * 10_000] * 3)
    assert [(run.output, run.flags) for run in runs] == [("Fine.", [])] * 3
    assert provider.requests[-1].raw.count(b"word") == 30_000
    assert 4096 < limit(provider.requests[-1]) < limit(provider.requests[0])


@pytest.mark.parametrize("options", [{}, {"prompt_cache_options": {"ttl": "12h"}}])
async def test_cache_writes_are_charged_by_the_lifetimes_that_openai_reports(provider, options):
    lifetimes = {"ttl_30m_tokens": 400, "ttl_12h_tokens": 600}
    details = {"cache_write_tokens": 1000, "cache_write_tokens_details": lifetimes}
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}
    response = {"status": "completed", "output": [said], "usage": usage}
    provider.play(Raw(sse({"type": "response.completed", "response": response})))
    run, _ = await run_once(Agent("a", model=provider.model("responses", options=options)))
    assert run.usage.usd * 10**6 == 2 * (400 * Decimal("1.25") + 600 * Decimal("2.5"))


FACT = '{"facts": [{"text": "I live in Oslo", "kind": "city", "value": "Oslo"}]}'


@pytest.mark.parametrize(
    "extract",
    [
        thinks_for(6000, FACT),
        thinks_for(20_000, FACT),
        f"<think>The person says {{where}} they live.</think>\n\n{FACT}",
        lambda request: error(400, "Unsupported") if has_schema(request) else FACT,
        lambda request: error(400, "max_tokens is over 8192") if limit(request) > 8192 else FACT,
    ],
)
async def test_a_write_back_gets_the_same_cures(provider, extract):
    Small(provider, extract=extract)
    agent = Agent("a", model=provider.model(), memory=True)
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "I live in Oslo.", user="ann")

        async def written():
            return [one for one in await rondel.journal(run.id) if one.type.startswith("write_back.")]

        await until(written)
        assert [one.type for one in await written()] == ["write_back.applied"]
        assert "Oslo" in str(await rondel.memory.profile(user="ann"))


async def with_time_passing(monkeypatch, agent, provider):
    """Time goes by quickly for as long as only `provider` is being waited for."""
    async with Runtime([agent], db=":memory:", lease_seconds=LONG_LEASE) as rondel:
        run = await rondel.submit(agent, "Hello")

        async def has_ended():
            events = await rondel.journal(run.id)
            sent = [one for one in of_type(events, "model.requested") if not one.get("place")]
            if len(provider.requests) == len(sent) > len(of_type(events, "model.failed")):
                skip(monkeypatch, agent.budget.seconds / 30)
            return of_type(events, "run.ended") or (await rondel.get(run.id)).status not in (
                "queued",
                "running",
            )

        await until(has_ended)
        return await rondel.get(run.id)


@pytest.mark.parametrize("seconds", [60, 300])
@pytest.mark.parametrize(
    "silence", [hang(), Raw([sse(chunk(content="Hal")), 600]), Raw([": ping\n\n", 0.005] * 9000)]
)
async def test_a_silent_provider_leaves_time_for_a_fallback(
    provider, fallback, monkeypatch, seconds, silence
):
    provider.answer, fallback.answer = lambda request: silence, lambda request: "Hi."
    agent = Agent("a", model=[provider.model(), fallback.model()], budget=Budget(seconds=seconds))
    run = await with_time_passing(monkeypatch, agent, provider)
    assert (run.output, len(provider.requests)) == ("Hi.", 1)


@pytest.mark.parametrize("seconds", [60, 300])
async def test_a_run_that_a_silent_provider_stopped_names_it(provider, monkeypatch, seconds):
    provider.answer, started = lambda request: hang(), time.time()
    agent = Agent("a", model=provider.model(), budget=Budget(seconds=seconds))
    run = await with_time_passing(monkeypatch, agent, provider)
    assert (run.status, run.reason, time.time() - started >= seconds) == ("stopped", "seconds", True)
    assert run.error.startswith("openai-chat:stand-in: ")
    assert ("sent nothing for 120 seconds" in run.error) == (seconds == 300)
