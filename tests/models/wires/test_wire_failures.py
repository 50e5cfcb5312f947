"""Retries, fallback, what a failure costs, and what it says."""

import asyncio
import json
import socket
import threading
import time
from decimal import Decimal
from email.utils import formatdate

import aiohttp
import pytest

from rondel import Agent, Budget, Model, Runtime
from rondel.models import failure
from rondel.models.endpoint import Endpoint

from helpers.clock import skip
from helpers.provider import WIRES, Raw, Says, calls, chunk, error, hang, sse
from helpers.recordings import CHAT_USAGE, REASONING, anthropic_events, drive, ending, item_event
from helpers.running import of_type, run_once, stored_bytes

pytestmark = pytest.mark.usefixtures("no_backoff")

KEY = "stand-in-key-0001"
PAGE = "<html><head><style>p { color: red }</style><script>go()</script></head><p>Please\n sign in</p></html>"


async def ask(model, **settings):
    return await run_once(Agent("a", model=model, **settings))


def assert_free(run):
    usage = run.usage
    assert (usage.input_tokens, usage.output_tokens, usage.usd, usage.estimated) == (0, 0, 0, False)


def assert_charged_its_reservations(run, events):
    requests = of_type(events, "model.requested")
    assert run.usage.usd == sum(Decimal(one["usd"]) for one in requests) > 0
    assert run.usage.output_tokens == 16_384 * len(requests)
    assert run.usage.estimated


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 529])
async def test_a_passing_error_is_retried_with_the_same_bytes_and_costs_nothing(provider, status):
    provider.play(error(status), error(status), "Hi.")
    run, _ = await ask(provider.model())

    assert (run.output, run.usage.usd, run.usage.estimated) == ("Hi.", Decimal("0.00009"), False)
    assert [request.raw for request in provider.requests] == [provider.requests[0].raw] * 3


@pytest.mark.parametrize("retries", [0, 1, 4])
async def test_retries_end(provider, retries):
    provider.answer = lambda _: error(503, "Overloaded")
    run, _ = await ask(provider.model(retries=retries))
    assert (run.status, len(provider.requests)) == ("failed", retries + 1)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            error(400, "Bad"),
            "request was rejected (HTTP 400). Check the model's name and options. It said: Bad.",
        ),
        (error(401, f"Bad key {KEY}"), "API key was rejected (HTTP 401). Check api_key."),
        (Raw(json.dumps([{"error": {"message": "API key not valid."}}]), 400), "API key was rejected"),
        (
            error(403, "Not in your region"),
            "Access was refused (HTTP 403). Check api_key, and that it may use",
        ),
        (error(404), "No such model or address (HTTP 404). Check the model's name and base_url."),
        (Raw("", 405), "No such model or address (HTTP 405). Check the model's name and base_url."),
        (error(402), "out of credit (HTTP 402). Check its billing."),
        (error(429, code="insufficient_quota"), "out of credit"),
        (error(400, "Your credit balance is too low to access the API."), "out of credit"),
        (error(400, "prompt is too long"), "too long for the model (HTTP 400). Send less"),
        (error(503, headers={"x-should-retry": "false"}), "busy or failing (HTTP 503). Try again later"),
        (Raw(PAGE, 404), "base_url. It said: Please sign in."),
        (Raw('{"error": "Bad Request", "message": "top_k is wrong"}', 422), "It said: top_k is wrong."),
        (Raw("[" * 5000, 400), "request was rejected"),
        (Raw('{"error": {"mess', 400, drop=True), "request was rejected"),
        (Raw(sse({"error": {"code": "insufficient_quota"}})), "out of credit (an error inside its reply)"),
        (Raw(sse({"error": {"code": "401", "message": "No"}})), "API key was rejected"),
        (Raw(sse({"error": {"code": "context_length_exceeded"}})), "too long for the model"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_a_rejection_is_not_retried_costs_nothing_and_names_its_fix(provider, reply, words):
    provider.play(reply, "Too late.")
    run, _ = await ask(provider.model())

    assert (run.status, len(provider.requests)) == ("failed", 1)
    assert run.error.startswith("openai-chat:stand-in: ")
    assert words in run.error
    assert not any(noise in run.error for noise in (KEY, "\n", "{'message'"))
    assert_free(run)


@pytest.mark.parametrize(
    ("wire", "event"),
    [
        ("responses", {"type": "error", "code": "context_length_exceeded", "message": "No"}),
        ("responses", ending("failed", usage=None, error={"code": "bio_policy", "message": "No"})),
        ("anthropic", {"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}),
    ],
)
@pytest.mark.parametrize("begun", [False, True])
async def test_a_rejection_inside_a_stream_is_free_only_before_the_model_has_begun(
    provider, wire, event, begun
):
    work = [item_event("added", REASONING)] if wire == "responses" else anthropic_events()[:1]
    provider.play(Raw(sse(*work[:begun], event)), "Too late.")
    run, events = await ask(provider.model(wire))

    assert (run.status, len(provider.requests)) == ("failed", 1)
    if begun:
        assert_charged_its_reservations(run, events)
    else:
        assert_free(run)


@pytest.mark.parametrize(
    ("advice", "status", "sent"), [("true", 400, 2), ("false", 429, 1), ("maybe", 500, 2)]
)
async def test_x_should_retry_is_obeyed(provider, advice, status, sent):
    provider.play(error(status, headers={"x-should-retry": advice}), "Hi.")
    await ask(provider.model("anthropic"))
    assert len(provider.requests) == sent


@pytest.mark.parametrize("headers", [{"Retry-After": "0.3"}, {"retry-after-ms": "300", "retry-after": "0"}])
async def test_retry_after_is_waited_for(provider, headers):
    provider.play(error(429, headers=headers), "Hi.")
    run, _ = await ask(provider.model())
    assert run.output == "Hi."
    assert provider.requests[1].at - provider.requests[0].at >= 0.29


@pytest.mark.slow
async def test_retry_after_as_a_date_is_waited_for(provider):
    date = int(time.time()) + 2
    provider.play(error(429, headers={"retry-after": formatdate(date, usegmt=True)}), "Hi.")
    run, _ = await ask(provider.model())
    assert run.output == "Hi."
    assert time.time() >= date - 0.01


@pytest.mark.parametrize(
    ("value", "wait"),
    [
        ("7", 7),
        ("-1", 0),
        ("Thu, 01 Jan 1970 00:17:10 GMT", 30),
        ("Thu Jan  1 00:17:10 1970", 30),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        *((value, None) for value in ("soon", "nan", "inf", "")),
    ],
)
def test_retry_after_is_read_the_same_in_any_time_zone(monkeypatch, value, wait):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        patch.setattr(time, "time", lambda: 1000)
        time.tzset()
        found = failure.from_response(429, {"retry-after": value}, b"").retry_after
    time.tzset()
    assert found == wait


async def test_a_wait_past_the_deadline_ends_the_run_at_once_and_says_so(provider):
    provider.play(error(429, headers={"retry-after": "900"}))
    run, _ = await ask(provider.model())
    assert run.status == "failed"
    assert "wait of 900 seconds" in run.error


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8192 tokens.",
        "input length and `max_tokens` exceed context limit: 199000 + 4096 > 200000",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "Your request exceeded model token limit: 262144",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ],
)
def test_an_overflow_is_known_in_each_providers_words(words):
    assert failure.from_response(400, {}, error(400, words).body.encode()).fault == "overflow"


@pytest.mark.parametrize("reply", [hang(), Raw([sse(chunk(content="Hal")), 600])])
async def test_silence_times_out_and_is_charged_its_reservation(provider, reply):
    provider.play(reply, reply)
    run, events = await ask(provider.model(idle_timeout=0.15, retries=1))

    assert "sent nothing for 0.15 seconds" in run.error
    assert "raise its idle_timeout" in run.error
    assert len(of_type(events, "model.requested")) == 2
    assert_charged_its_reservations(run, events)


def after_each_piece(monkeypatch, act):
    """Calls `act` whenever the client has read a piece of a response."""
    real = aiohttp.StreamReader.readany

    async def read(stream):
        if piece := await real(stream):
            asyncio.get_running_loop().call_soon(act)
        return piece

    monkeypatch.setattr(aiohttp.StreamReader, "readany", read)


async def test_the_idle_time_out_counts_from_the_latest_byte(provider, monkeypatch):
    gates = [threading.Event() for _ in range(5)]
    pings = [piece for gate in gates for piece in (": ping\n\n", gate)]
    provider.play(Raw([*pings, sse(chunk("stop", content="Hi."), "[DONE]")]))
    after_each_piece(monkeypatch, lambda: gates and (skip(monkeypatch, 10), gates.pop(0).set()))
    run, _ = await ask(provider.model(idle_timeout=30, retries=0))
    assert not gates
    assert run.output == "Hi."


@pytest.mark.parametrize(
    "reply",
    [
        Raw([sse(chunk("stop", content="Hi."), CHAT_USAGE, "[DONE]"), 600]),
        Raw([sse(chunk("stop", content="Hi."), CHAT_USAGE), 600]),
        Raw([sse(chunk("stop", content="Hi."), CHAT_USAGE), 0.2], drop=True),
    ],
)
async def test_a_whole_reply_stands_though_its_connection_hangs_or_breaks(provider, reply, monkeypatch):
    provider.play(reply)
    after_each_piece(monkeypatch, lambda: reply.drop or skip(monkeypatch, 30))
    run, _ = await ask(provider.model(idle_timeout=30, retries=0))
    assert (run.output, run.usage.estimated) == ("Hi.", False)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Raw(PAGE, 504), "busy or failing (HTTP 504). Try again later"),
        (Raw(sse(chunk(content="Hal")), drop=True), "broke ("),
        (Raw(sse(chunk(content="Hal"))), "stopped before its end. Try again"),
        (Raw(""), "stopped before its end"),
        (Raw('{"choices": [{"mess'), "stopped before its end"),
        (Raw(sse("not JSON")), "Check that the server at base_url speaks the API"),
        (Raw(sse({"error": "Down"})), "busy or failing (an error inside its reply)"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_an_attempt_that_may_have_been_billed_is_charged_its_reservation(provider, reply, words):
    provider.play(reply, reply, reply)
    run, events = await ask(provider.model())

    assert (run.status, len(provider.requests)) == ("failed", 3)
    assert words in run.error
    assert_charged_its_reservations(run, events)


@pytest.mark.parametrize("usage", [None, (0, 0), (20, -1), ("20", 5)])
@pytest.mark.parametrize("wire", WIRES)
async def test_a_reply_without_believable_usage_is_charged_its_reservation(provider, wire, usage):
    provider.play(Says("Hi.", usage=usage))
    run, events = await ask(provider.model(wire))
    assert run.output == "Hi."
    assert_charged_its_reservations(run, events)


async def test_a_failed_reply_that_reports_its_usage_is_charged_that(provider):
    provider.play(Raw(sse(ending("failed", error={"code": "invalid_prompt"}))))
    run, _ = await ask(provider.model("responses"))
    assert (run.status, run.usage.usd, run.usage.estimated) == ("failed", Decimal("0.00009"), False)


async def test_retries_stay_under_a_dollar_cap(provider):
    provider.answer = lambda _: Raw(sse(chunk(content="Hal")))
    run, _ = await ask(provider.model(retries=50), budget=Budget(usd="0.1"))
    assert (run.status, run.reason) == ("stopped", "usd")
    assert 0 < run.usage.usd <= Decimal("0.1")


@pytest.mark.parametrize(
    ("body", "quoted"), [(PAGE, "Please sign in"), ('{"status": "ok"}', '"ok"'), ("OK", "OK")]
)
@pytest.mark.parametrize("wire", WIRES)
async def test_a_200_that_is_not_the_api_says_so_once(provider, wire, body, quoted):
    provider.play(Raw(body), "Too late.")
    run, events = await ask(provider.model(wire))

    assert "not from a model's API (HTTP 200). Check the model's name and base_url." in run.error
    assert quoted in run.error
    assert len(provider.requests) == 1
    assert_charged_its_reservations(run, events)


@pytest.mark.parametrize("status", [301, 307])
async def test_a_redirect_is_not_followed(provider, fallback, status):
    provider.play(Raw("", status, {"location": f"{fallback.url}/chat/completions"}))
    run, _ = await ask(provider.model())

    assert run.error.endswith(
        f"redirected the request (HTTP {status}). Set base_url to the API's own address."
    )
    assert (len(provider.requests), fallback.requests) == (1, [])
    assert_free(run)


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


async def test_an_unreachable_provider_is_retried_for_nothing_and_named_without_its_query(closed_port):
    model = Model("openai-chat:m", base_url=f"{closed_port}/v1?key={KEY}", price={"input": 1, "output": 1})
    run, events = await ask(model)

    assert run.error == (
        f"openai-chat:m: Cannot reach {closed_port} (connection refused). "
        "Check the model's base_url, the network, and that the server is running."
    )
    assert len(of_type(events, "model.failed")) == 3
    assert_free(run)


async def test_a_server_that_wants_a_key_says_how_to_give_one(provider):
    provider.play(error(401))
    run, _ = await ask(provider.model(api_key=None))
    assert "wants an API key (HTTP 401). Give the model an api_key." in run.error


async def test_a_rejected_key_is_named_by_its_variable(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    provider.play(error(401))
    run, _ = await ask(provider.model("anthropic", api_key=None))
    assert "Check ANTHROPIC_API_KEY." in run.error


@pytest.mark.parametrize("code", [None, "tool_use_failed"])
@pytest.mark.parametrize("place", ["api_key", "headers", "base_url"])
async def test_a_key_that_the_server_repeats_is_neither_shown_nor_stored(provider, db, place, code):
    given = {"api_key": KEY, "headers": {"api-key": KEY}, "base_url": f"{provider.url}?key={KEY}"}
    model = Model("openai-chat:m", **{"base_url": provider.url, place: given[place]})
    provider.models_reply = error(401, f"{KEY} is wrong")
    provider.play(error(401, f"{KEY} is wrong", code=code), provider.models_reply)
    run, _ = await run_once(Agent("a", model=model), db=db)

    endpoint = Endpoint(model, {})
    endpoint.connect()
    probed = await endpoint.probe()
    await endpoint.close()
    for message in (run.error, probed):
        assert "The API key was rejected" in message
        assert "[secret] is wrong" in message
    assert KEY.encode() not in stored_bytes(db)


async def test_a_fallback_comes_after_the_retries_and_keeps_the_run(provider, fallback):
    provider.play(*[error(503)] * 3, "Back again.")
    fallback.play(calls("clock"), "Noon.")
    run, events, _ = await drive(
        [provider.model(), fallback.model("anthropic", price={"input": 1, "output": 1})]
    )

    order = [one["model"].partition(":")[0] for one in of_type(events, "model.requested")]
    assert order == ["openai-chat"] * 3 + ["anthropic"] * 2
    assert (run.output, run.usage.usd) == ("Noon.", Decimal("0.00005"))


@pytest.mark.parametrize("reply", [error(401), error(429, headers={"retry-after": "60"})])
async def test_a_rejection_or_a_long_wait_goes_straight_to_the_fallback(provider, fallback, reply):
    provider.play(reply)
    fallback.play("Hi.")
    run, _ = await ask([provider.model(), fallback.model()])
    assert (run.output, len(provider.requests)) == ("Hi.", 1)


async def test_the_first_model_is_tried_again_when_the_fallback_fails(provider, fallback):
    provider.play(error(400), "Noon.")
    fallback.play(calls("clock"), error(400))
    run, _, ran = await drive([provider.model(), fallback.model(name="other")])
    assert (run.output, ran) == ("Noon.", ["clock"])


async def test_each_run_starts_from_the_first_model(provider, fallback):
    provider.play(error(400), "First.")
    fallback.play("Second.", "Second.")
    agent = Agent("a", model=[provider.model(), fallback.model()])
    async with Runtime([agent], db=":memory:") as rondel:
        outputs = [(await rondel.run(agent, "Hello", thread="t")).output for _ in range(2)]
    assert outputs == ["Second.", "First."]


async def test_when_all_fail_each_has_one_line(provider, fallback):
    provider.play(error(401, "One\ntwo"))
    fallback.play(error(404))
    run, _ = await ask([provider.model(), fallback.model("anthropic")])

    first, second = run.error.splitlines()
    assert first.startswith("openai-chat:stand-in: The API key was rejected")
    assert second.startswith("anthropic:stand-in: No such model")
