"""From a model's name to its address, key, price and window. Only stand-ins are ever connected to."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from rondel import Agent, Budget, ConfigError, Model, Runtime
from rondel.core.costs.money import Tokens
from rondel.models.endpoint import Endpoint
from rondel.models.providers import default_model, locate

from helpers.running import run_once

VARIABLES = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENROUTER_API_KEY"]
ENV = {name: f"key-in-{name}" for name in VARIABLES}
NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
MILLION = 10**6


def tariff(name, **settings):
    return Endpoint(Model(name, **settings), ENV).tariff


def per_million(rates):
    return [rate * MILLION for rate in rates]


@pytest.mark.parametrize(
    ("first", "chosen"), list(enumerate(["anthropic", "openai", "gemini", "gemini", "openrouter"]))
)
def test_the_default_model_follows_the_first_key_that_is_set(first, chosen):
    env = ENV | dict.fromkeys(VARIABLES[:first], " ")
    model, why = default_model(env)
    endpoint = Endpoint(model, env)

    assert (model.provider, endpoint.target.api_key) == (chosen, ENV[VARIABLES[first]])
    assert f"{model.name}, because {VARIABLES[first]} is set" in why
    assert endpoint.window and endpoint.tariff.dearest(0, NOON.timestamp())


def test_without_a_key_the_default_is_the_local_model():
    model, why = default_model({})
    assert model.name == "local"
    assert "no API key is set" in why


async def test_an_agent_that_names_no_model_runs_on_the_default(provider, caplog):
    provider.play("Hi.")
    agent = Agent("a")
    env = {"OPENAI_API_KEY": "key-0001\n", "OPENAI_BASE_URL": provider.url}
    async with Runtime([agent], db=":memory:", env=env) as rondel:
        run = await rondel.run(agent, "Hello")

    assert (run.output, provider.requests[0].headers["authorization"]) == ("Hi.", "Bearer key-0001")
    assert "because OPENAI_API_KEY is set" in caplog.text


@pytest.mark.parametrize("headers", [{}, {"x-title": "Shop"}])
@pytest.mark.parametrize("name", ["anthropic", "openai", "openai-chat", "gemini", "openrouter"])
def test_a_missing_key_is_an_error_before_any_run(name, headers):
    variable = f"{name.removesuffix('-chat').upper()}_API_KEY"
    with pytest.raises(ConfigError, match=f"needs an API key. Set {variable}"):
        Runtime([Agent("a", model=Model(f"{name}:m", headers=headers))], env={})


def test_a_key_may_be_given_as_a_header():
    assert locate(Model("anthropic:m", headers={"x-api-key": "key-0001"}), {}).api_key is None


def test_a_key_with_a_line_break_is_refused_without_being_shown():
    with pytest.raises(ConfigError, match="OPENAI_API_KEY holds a line break") as raised:
        locate(Model("openai:m"), {"OPENAI_API_KEY": "key-0001\nmore"})
    assert "key-0001" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Model("antropic:m"), "Did you mean 'anthropic'"),
        (Model("gpt-6-luna"), "PROVIDER:MODEL"),
        (Model("openai:"), "PROVIDER:MODEL"),
        (Model("ollama:m", base_url="http://a..invalid/v1"), "not a host's name"),
    ],
)
def test_a_wrong_name_or_address_says_what_is_wrong(model, words):
    with pytest.raises(ConfigError, match=words):
        locate(model, ENV)


@pytest.mark.parametrize("name", ["openai-chat:m", "ollama:m"])
async def test_no_key_from_the_environment_goes_to_someone_elses_server(provider, monkeypatch, name):
    for variable, key in ENV.items():
        monkeypatch.setenv(variable, key)
    provider.play("Hi.")
    await run_once(Agent("a", model=Model(name, base_url=provider.url)))
    assert "key-in" not in repr(provider.requests[0])


@pytest.mark.parametrize(
    ("url", "key"),
    [
        (None, ENV["OPENAI_API_KEY"]),
        ("https://api.openai.com/v1", ENV["OPENAI_API_KEY"]),
        ("https://api.openai.com.invalid/v1", None),
        ("https://other.invalid/api.openai.com", None),
    ],
)
def test_openai_chat_takes_the_environments_key_only_for_openais_own_host(url, key):
    assert locate(Model("openai-chat:m", base_url=url), ENV).api_key == key


def test_anthropic_itself_gets_the_key_once():
    assert Endpoint(Model("anthropic:m"), ENV).wire.headers().keys() == {"anthropic-version", "authorization"}


def test_a_price_and_a_window_come_from_the_table():
    endpoint = Endpoint(Model("anthropic:claude-sonnet-4-5"), ENV)
    rates = per_million(endpoint.tariff.rates(1000, NOON.timestamp()))
    assert rates == [3, 15, Decimal("0.3"), Decimal("3.75"), 6]
    assert (endpoint.window, endpoint.max_output) == (200_000, 16_384)


def test_a_long_prompt_is_priced_at_its_tier():
    sonnet, at = tariff("anthropic:claude-sonnet-4-5"), NOON.timestamp()
    assert [sonnet.rates(size, at).input * MILLION for size in (200_000, 200_001)] == [3, 6]
    assert per_million(sonnet.dearest(200_001, at)) == [Decimal("7.5"), Decimal("22.5")]


def test_a_timed_price_is_reserved_for_before_it_begins():
    deepseek = tariff("openai-chat:deepseek-v4-pro", base_url="https://api.deepseek.com")
    before, during = (NOON.replace(hour=hour, minute=50).timestamp() for hour in (5, 6))
    assert deepseek.rates(1, during).output == 2 * deepseek.rates(1, before).output
    assert deepseek.dearest(1, before)[1] == deepseek.rates(1, during).output


def test_the_users_price_wins_and_the_tables_window_stays():
    endpoint = Endpoint(Model("anthropic:claude-sonnet-4-5", price={"input": 4, "output": 8}), ENV)
    assert per_million(endpoint.tariff.rates(500_000, 0)) == [4, 8, 4, 5, 8]
    assert per_million(endpoint.tariff.dearest(500_000, 0)) == [5, 8]
    assert endpoint.window == 200_000


@pytest.mark.parametrize("name", ["anthropic:claude-sonnet-5-5", "openrouter:anthropic/claude-sonnet-5.5"])
def test_a_cache_that_is_kept_for_an_hour_is_reserved_and_charged_at_its_own_rate(name):
    at = NOON.timestamp()
    hour = tariff(name, options={"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    assert hour.cost(Tokens(1000, cache_write=1000), at) * 1000 == 4
    assert hour.dearest(1, at)[0] * MILLION == 4
    assert tariff(name).dearest(1, at)[0] * MILLION == Decimal("2.5")


@pytest.mark.parametrize("price", [None, {"input": 2, "output": 10}])
@pytest.mark.parametrize(("ttl", "usd"), [("30m", "2.5"), ("12h", "5")])
def test_openais_cache_is_reserved_and_charged_by_its_lifetime(price, ttl, usd):
    cached = tariff("openai:gpt-6.2-sol", price=price, options={"prompt_cache_options": {"ttl": ttl}})
    assert cached.cost(Tokens(1000, cache_write=1000), NOON.timestamp()) * 1000 == Decimal(usd)
    assert cached.dearest(1, NOON.timestamp())[0] * MILLION == Decimal(usd)


@pytest.mark.parametrize(
    "model",
    [
        Model("anthropic:not-in-the-table"),
        Model("ollama:gpt-4o"),
        Model("openai:gpt-6.2-sol", options={"prompt_cache_options": {"ttl": "7d"}}),
        Model("openai:gpt-6.2-sol", options={"service_tier": "priority"}),
    ],
)
def test_an_unknown_price_is_not_zero_and_rules_out_a_dollar_cap(model):
    assert Endpoint(model, ENV).tariff.rates(1, NOON.timestamp()) is None
    with pytest.raises(ConfigError, match=r"price of .* is not known"):
        Runtime([Agent("a", model=model, budget=Budget(usd=1))], env=ENV)


def test_the_local_model_is_free():
    assert tariff("local").dearest(1000, 0) == (0, 0)


@pytest.mark.parametrize(
    ("prefix", "listed_as"),
    [("anthropic", "anthropic"), ("openai", "openai"), ("gemini", "google"), ("openrouter", "openrouter")],
)
def test_every_listed_price_agrees_with_genai_prices_and_is_within_the_reservation(prefix, listed_as):
    table = get_snapshot().find_provider(None, listed_as, None)
    compared = 0
    # OpenRouter lists hundreds, and finding each is slow.
    for listed in table.models[:: 1 + len(table.models) // 150]:
        ours = tariff(f"{prefix}:{listed.id}")
        for tokens in (Tokens(1000, 50, 700, 200), Tokens(200_000, 9), Tokens(600_000, 50, 300_000, 1000)):
            if (rates := ours.rates(tokens.input, NOON.timestamp())) is None:
                continue
            names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
            usage = Usage(**dict(zip(names, tokens[:4], strict=True)))
            theirs = calc_price(usage, listed.id, provider_id=listed_as, genai_request_timestamp=NOON)
            per_input, per_output = ours.dearest(tokens.input, NOON.timestamp())
            assert rates.cost(tokens) == theirs.total_price, listed.id
            assert rates.cost(tokens) <= tokens.input * per_input + tokens.output * per_output
            compared += 1
    assert compared > 30
