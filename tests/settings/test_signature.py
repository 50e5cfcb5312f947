"""A tool's schema comes from its signature and docstring."""

from __future__ import annotations

import datetime
import enum
import functools
import inspect
import sqlite3
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from rondel import Agent, ConfigError, ToolContext, tool

if TYPE_CHECKING:
    from decimal import Decimal as OnlyForTheChecker


def invoke(made, **arguments):
    return made.signature.bind(made.function, made.signature.validate(arguments), "the ctx")()


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    order_id: The order's number.",
        ":param order_id: The order's number.",
        "Parameters\n----------\norder_id : str\n    The order's number.",
    ],
)
def test_the_definition(parameters):
    def find(order_id: str, ctx: ToolContext[OnlyForTheChecker], limit: int = 3) -> OnlyForTheChecker: ...

    find.__doc__ = f"Look up an order.\n\nOnly this customer's.\n\n{parameters}"
    assert tool(find).definition() == {
        "name": "find",
        "description": "Look up an order.\n\nOnly this customer's.",
        "parameters": {
            "type": "object",
            "properties": {
                "order_id": {"type": "string", "description": "The order's number."},
                "limit": {"type": "integer", "default": 3},
            },
            "required": ["order_id"],
            "additionalProperties": False,
        },
    }


@tool
def ship(
    to: Address,
    speed: Speed,
    on: datetime.date,
    count: Annotated[int, Field(gt=0, description="Boxes.")],
    wrap: Literal["none", "gift"] = Field(default="none", description="Paper."),
):
    return to, speed, on, count, wrap


class Address(BaseModel):
    city: str


class Speed(enum.Enum):
    FAST = "fast"


def test_arguments_arrive_as_the_functions_own_types():
    given = {"to": {"city": "Lima"}, "speed": "fast", "on": "2027-01-02", "count": "2"}
    assert invoke(ship, **given) == (Address(city="Lima"), Speed.FAST, datetime.date(2027, 1, 2), 2, "none")
    properties = ship.signature.schema["properties"]
    assert properties["count"] == {"type": "integer", "exclusiveMinimum": 0, "description": "Boxes."}
    assert properties["wrap"]["description"] == "Paper."
    with pytest.raises(ValueError, match="greater than 0"):
        invoke(ship, **given | {"count": 0})


def test_any_parameter_name_and_kind_works():
    def odd(json: str, /, _id: int, ctx, *, schema, model_config: bool = True, f0: int = 0):
        return json, _id, ctx, schema, model_config, f0

    assert invoke(tool(odd), json=1042, _id=1, schema=[]) == ("1042", 1, "the ctx", [], True, 0)


def test_the_context_is_found_by_its_type():
    def who(run: ToolContext | None = None):
        return run

    assert (invoke(tool(who)), tool(who).signature.schema["properties"]) == ("the ctx", {})


def test_a_tool_stays_callable():
    @tool(effect="read")
    def double(n: int) -> int:
        """Twice."""
        return 2 * n

    assert (double(4), double.__name__, double.__doc__) == (8, "double", "Twice.")
    assert list(inspect.signature(double).parameters) == ["n"]


def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        stock = 7

        @tool(effect="read")
        def count(self, extra: int) -> int:
            return self.stock + extra

        def __call__(self, extra: int) -> int:
            return self.stock - extra

    def query(account: str, extra: int) -> str:
        return f"{account} {extra}"

    agent = Agent("a", tools=[Shop().count, Shop(), functools.partial(query, account="ours")])
    assert [invoke(one, extra=1) for one in agent.tools.values()] == [8, 6, "ours 1"]
    assert agent.tools["count"].effect == "read"
    # What a partial has fixed is not the model's to choose.
    assert list(agent.tools["query"].signature.schema["properties"]) == ["extra"]


def test_a_tool_can_be_given_other_options_and_keeps_the_rest():
    @tool(approval=True, timeout=5)
    def refund(): ...

    renamed = tool(refund, name="give_back")
    assert (renamed.name, renamed.approval, renamed.timeout) == ("give_back", True, 5)
    assert refund.name == "refund"


def takes_a_connection(db: sqlite3.Connection): ...
def takes_anything(**options): ...
def takes_the_unknown(amount: OnlyForTheChecker): ...
def takes_an_amount(amount: int): ...
def yields():
    yield


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: [takes_a_connection], "cannot send as JSON"),
        (lambda: [takes_anything], "Name each of its parameters"),
        (lambda: [takes_the_unknown], "type of amount .* cannot be read"),
        (lambda: [yields], "must return its result"),
        (lambda: [lambda: 1], "cannot name a tool"),
        (lambda: ["refund"], "must be a function"),
        (lambda: [takes_an_amount, takes_an_amount], "Two tools are named"),
        (lambda: [tool(takes_an_amount, effect="raed")], "Did you mean 'read'"),
        (lambda: [tool(takes_an_amount, timout=1)], "Did you mean 'timeout'"),
        (lambda: [tool(takes_an_amount, timeout=0)], "above 0"),
        (lambda: [tool(takes_an_amount, approval="no")], "true, false or a function"),
        (lambda: [tool(takes_an_amount, approval=lambda amout: True)], "Did you mean 'amount'"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_when_the_agent_is_made(make, words):
    with pytest.raises(ConfigError, match=words):
        Agent("a", tools=make())
