"""What holds for every declared setting."""

import dataclasses
import traceback
from decimal import Decimal
from types import MappingProxyType

import pytest

from rondel import Agent, Budget, ConfigError, Embedder, Knowledge, Model, Price, Server, Spend, Tenant
from rondel.builtin import Http
from rondel.mcp import MCP

SECRET = "sk-a-long-secret-value-0123456789abcdef"
JWT = {"issuer": "i", "audience": "a", "secret": SECRET}
URL = "https://example.com"
WITH_HEADERS = {
    "model": lambda headers: Model("ollama:x", headers=headers),
    "mcp": lambda headers: MCP("m", url=URL, headers=headers),
    "http": lambda headers: Http(hosts=["example.com"], credentials={"example.com": {"headers": headers}}),
}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Agent("a", memory_slots=True), "memory_slots must be a whole number, 0 or more, not True"),
        (lambda: Agent("a", pack_tokens="500"), "pack_tokens must be a whole number, 100 or more, not '500'"),
        (lambda: Agent("a", memory=1), "memory must be true or false, not 1"),
        (lambda: Agent("a", memory_wait=float("nan")), "memory_wait must be a number of seconds"),
        (lambda: Budget(passes=10.0), "budget.passes must be a whole number"),
        (lambda: Budget(seconds=True), "budget.seconds must be a number of seconds, above 0"),
        (lambda: Budget(usd=True), "budget.usd must be an amount of dollars"),
        (lambda: Spend(usd_per_day="NaN"), "spend.usd_per_day must be an amount of dollars"),
        (lambda: Spend(usd_per_day="\ud800"), "spend.usd_per_day must be an amount of dollars"),
        (lambda: Model("a:b", price={"input": 1}), "price needs both input and output"),
        (lambda: Model("a:b", api_key=SECRET.encode()), "api_key must be text, not bytes"),
        (lambda: Model("a:b", headers=[SECRET]), "headers must be a table of names and values, not list"),
        (lambda: Model("a:b", options={1: 2}), "A name in options must be text"),
        (lambda: Tenant("t", approval=["a", 1]), "Each of approval must be text, not int"),
        (lambda: Tenant("t", retention={"run": "1d"}), "retention has no setting 'run'. Did you mean 'runs'"),
        (lambda: Agent("a", tools="agent:b"), "tools must be a list, in square brackets, not str"),
        (lambda: Agent("a", deliver=URL), "deliver must be a list, in square brackets, not str"),
        (lambda: Server(jwt=JWT | {"tenant": None}), "jwt.tenant must be text"),
        (lambda: MCP("m", url=URL, effect="reed"), "effect cannot be 'reed'. Did you mean 'read'"),
        (lambda: MCP("m", url=URL, effect="\ud800"), "effect "),
        (lambda: MCP("m", url=URL, tools={"log": {"timeout": 0}}), "tools.log.timeout must be a number"),
        (lambda: MCP("m", url=URL, tools={"log": {"efect": 0}}), "tools.log has no setting 'efect'. Did"),
        (lambda: Agent("a", deliver=[{"url": URL, "secret": None}]), "secret is missing"),
    ],
)
def test_a_wrong_value_is_named_and_no_secret_is_shown(make, words):
    with pytest.raises(ConfigError, match=words) as caught:
        make()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_values_are_kept_in_one_form():
    assert Budget(usd=0.1, seconds=5).to_json() == {"passes": 10, "tokens": None, "usd": "0.1", "seconds": 5}
    assert dataclasses.astuple(Price(input="2", output=8)) == (2, 8, 2, Decimal("2.5"))
    assert Model("a:b", headers=MappingProxyType({"X-Key": "k\n"})).headers == {"x-key": "k"}
    assert (Tenant("t", tools=("a",)).tools, Tenant("t").approval, Knowledge("k").paths) == (["a"], [], [])


@pytest.mark.parametrize("text", ["half \ud83d", "a\x00b"], ids=ascii)
def test_any_text_passes_as_text(text):
    assert Agent("a", instructions=text).instructions == text
    assert Tenant(text, tones={text: text}, approval=[text]).tones == {text: text}


def test_no_repr_shows_a_secret():
    hook = Agent("a", deliver=[{"url": f"{URL}/{SECRET}", "secret": SECRET}]).deliver
    holders = [Model("a:b", api_key=SECRET), Embedder("openai:e", api_key=SECRET), Server(jwt=JWT).jwt, hook]
    assert SECRET not in repr([*holders, *(make({"Key": SECRET}) for make in WITH_HEADERS.values())])


@pytest.mark.parametrize("holder", WITH_HEADERS)
def test_header_names_follow_http_everywhere(holder):
    WITH_HEADERS[holder]({"x.Y_z-1!#$%&'*+^`|~": "a\tb"})
    for name in ("", "a b", "é", "a\n", f"Authorization: {SECRET}"):
        with pytest.raises(ConfigError, match="HTTP forbids") as caught:
            WITH_HEADERS[holder]({name: "value"})
        assert SECRET not in str(caught.value)
