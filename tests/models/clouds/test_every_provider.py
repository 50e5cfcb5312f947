"""One suite of behaviours, against every provider's stand-in."""

import base64
import json
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel

from rondel import Agent, Budget, File, Runtime, tool
from rondel.models.providers import PROVIDERS

from helpers.clouds import KINDS, SIGNATURE, Reply
from helpers.provider import Raw, calls, error, hang
from helpers.recordings import drive
from helpers.running import outcomes, run_once, shown_text

PNG = b"\x89PNG\r\n\x1a\n" + b"a picture"


class Forecast(BaseModel):
    city: str
    note: str | None = None


@pytest.fixture(params=KINDS)
def served(request, stand_in):
    return stand_in(request.param)


def test_no_provider_is_left_out():
    assert {name.partition(":")[0] for name, _ in KINDS.values()} >= PROVIDERS.keys() - {"local"}


async def test_an_answer_is_streamed_counted_and_priced(served):
    served.play(Reply("It is ☀ in Lima.", usage=(1000, 50), cached=600))
    agent = Agent("a", model=served.model(reasoning="low", temperature=0.2), instructions="Be brief.")
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Weather?")]
    run = events[-1].run

    assert shown_text(events) == run.output == "It is ☀ in Lima."
    assert (run.usage.input_tokens, run.usage.cached_tokens, run.usage.output_tokens) == (1000, 600, 50)
    assert (run.usage.usd, run.usage.estimated) == (Decimal("0.0019"), False)
    assert b"Be brief." in served.requests[0].raw and b'"low"' in served.requests[0].raw.lower()


async def test_calls_run_together_and_their_results_go_back_with_the_reasoning(served):
    three = [("weather", {"city": "Lima"}), ("weather", {"city": "Atlantis"}), ("clock", {})]
    served.play(Reply("Looking.", three, thinks=True), "Done.")
    run, events, ran = await drive(served.model())
    second = served.requests[1].raw.decode()

    assert (run.output, sorted(ran)) == ("Done.", ["Atlantis", "Lima", "clock"])
    assert outcomes(events) == ["ok", "error", "ok"]
    assert (
        second.index(SIGNATURE)
        < second.index("Sunny in Lima")
        < second.index("No such")
        < second.index("Noon")
    )


async def test_the_last_pass_gets_an_answer_from_a_model_that_calls_tools_whenever_it_can(served):
    def eager(request):
        body = json.dumps(request.json).lower()
        is_off = any(sign in body for sign in ('"none"', '"may_call_tools": false'))
        can_call = "today's weather" in body and not is_off
        return Reply(calls=[("clock", {})], thinks=True) if can_call else "It is noon."

    served.answer(eager)
    run, _, ran = await drive(served.model(), budget=Budget(passes=3))

    assert (run.status, run.reason, run.output, ran) == ("done", "passes", "It is noon.", ["clock"] * 2)
    assert served.requests[2].raw.count(b"Noon") == 2


async def test_images_from_a_person_and_from_a_tool_are_sent(served):
    @tool(effect="read")
    def camera() -> File:
        return File(PNG + b"!!!", "image/png")

    served.play(calls("camera"), "A cat.")
    run, _ = await run_once(Agent("a", model=served.model(), tools=[camera]), files=[File(PNG, "image/png")])

    assert (run.output, "images_dropped" in run.flags) == ("A cat.", False)
    assert all(base64.b64encode(data) in served.requests[1].raw for data in (PNG, PNG + b"!!!"))


async def test_a_schema_is_sent_and_a_wrong_answer_is_put_right(served):
    served.play('{"town": "Lima"}', Reply(""), '{"city": "Lima"}')
    run, _ = await run_once(Agent("a", model=served.model(), output=Forecast, output_retries=2))

    assert run.output == Forecast(city="Lima")
    # Once in the instructions, and once for the provider to enforce.
    assert served.requests[0].raw.count(b"properties") == 2


async def test_a_schema_that_is_refused_in_any_words_is_left_out(served):
    served.answer(
        lambda seen: error(400, "Nope.") if seen.raw.count(b"properties") > 1 else '{"city": "Lima"}'
    )
    run, _ = await run_once(Agent("a", model=served.model(), output=Forecast))
    assert (run.output, len(served.requests)) == (Forecast(city="Lima"), 2)


async def test_a_later_turn_and_another_models_calls_are_taken(served, fallback):
    fallback.play(Reply(calls=[("pair", {"both": [1, 2]})]), error(400), error(400))
    served.play("Three.", "Still three.")

    @tool(effect="read")
    def pair(both: tuple[int, int]) -> int:
        return sum(both)

    agent = Agent("a", model=[fallback.model(name="first"), served.model()], tools=[pair])
    async with Runtime([agent], db=":memory:") as rondel:
        first = await rondel.run(agent, "Add.", thread="t")
        second = await rondel.run(agent, "Again?", thread="t")

    assert (first.output, second.output) == ("Three.", "Still three.")
    assert b"Three." in served.requests[1].raw
    assert served.kind == "own" or b'"prefixItems"' not in served.requests[0].raw


async def test_a_busy_provider_and_a_reply_that_breaks_off_are_tried_again(served):
    cut = ["Half "] if served.kind == "own" else served.raw(Reply("Half of it")).body[:2]
    served.play(error(503), Raw(cut, drop=True), "Whole.")
    agent = Agent("a", model=served.model())
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Hello")]
    assert (shown_text(events), events[-1].run.usage.estimated) == ("Whole.", True)


async def test_a_refused_key_is_free_and_is_explained(served):
    served.play(error(401, "Not you."))
    run, _ = await run_once(Agent("a", model=served.model()))
    assert (run.status, run.usage.usd, len(served.requests)) == ("failed", 0, 1)
    assert run.error.startswith(served.name) and "Check" in run.error and "Not you" in run.error


async def test_a_call_that_was_cut_off_does_not_run(served):
    served.play(Reply(calls=[("weather", {"city": "Li"})], cut_off=True), "Sorry.")
    run, _, ran = await drive(served.model())
    assert (run.output, ran) == ("Sorry.", [])


async def test_a_budget_lowers_the_output_limit_and_a_reply_without_usage_is_charged_it(served):
    served.play(Reply("Hi.", usage=None))
    run, _ = await run_once(Agent("a", model=served.model(), budget=Budget(tokens=1500)))
    assert (run.usage.input_tokens + run.usage.output_tokens, run.usage.estimated) == (1500, True)
    assert f'okens":{run.usage.output_tokens},' in served.requests[0].raw.decode().replace(" ", "").replace(
        "}", ""
    )


async def test_reasoning_in_tags_is_no_part_of_the_answer(served):
    served.play("<think>Hm, a city.</think> Lima.")
    run, _ = await run_once(Agent("a", model=served.model()))
    assert run.output == "Lima."


async def test_silence_gives_way_to_a_fallback(served, fallback):
    served.play(hang())
    fallback.play("Here.")
    silent = served.model(idle_timeout=0.05, retries=0)
    run, _ = await run_once(Agent("a", model=[silent, fallback.model()]))
    assert run.output == "Here."


def limit(request):
    return int(re.search(rb'(?i)"max_?(?:output|completion)?_?tokens": ?(\d+)', request.raw)[1])


async def turns(served, *messages):
    async with Runtime([agent := Agent("a", model=served.model())], db=":memory:") as rondel:
        return [await rondel.run(agent, message, thread="t") for message in messages]


async def test_a_thread_that_outgrows_its_model_goes_on(served):
    served.answer(lambda seen: error(400, "Prompt exceeds max length") if len(seen.raw) > 5000 else "Fine.")
    runs = await turns(served, *["word " * 400] * 4)
    assert [run.output for run in runs] == ["Fine."] * 4
    assert "context_dropped" in runs[-1].flags


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("You have reached your spend limit.", "out of credit"),
        ("The limit is 500 tokens per minute.", "larger than the account's limit"),
    ],
)
async def test_a_429_that_waiting_cannot_cure_fails_at_once(served, words, why):
    served.play(error(429, words), "Too late.")
    [run] = await turns(served, "word " * 1000)
    assert (run.status, why in run.error, run.usage.usd, len(served.requests)) == ("failed", True, 0, 1)


async def test_the_output_limit_is_halved_if_refused_and_doubled_if_reached(served):
    too_high = error(400, "The maximum tokens you requested exceeds the model limit of 10000.")
    served.play(Reply(cut_off=True), "Hi.", too_high, "Hi.", "Hi.")
    runs = [*await turns(served, "One"), *await turns(served, "Two", "Three")]
    assert [run.output for run in runs] == ["Hi."] * 3
    assert [*map(limit, served.requests)] == [16_384, 32_768, 16_384, 8192, 8192]


async def test_a_reply_that_does_not_stop_gives_way_to_a_fallback(served, fallback):
    served.play(Reply(" ".join(["a" * 5000] * 300)))
    run, _ = await run_once(Agent("a", model=[served.model(), fallback.play("Here.").model()]))
    assert (run.output, len(served.requests)) == ("Here.", 1)
