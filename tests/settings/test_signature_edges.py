"""What a tool may not take, what its author tells the model, and the slips that a model may make."""

import dataclasses
import datetime
import enum
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from fastapi import BackgroundTasks, Cookie, Depends, Header, Query, Request, Security
from pydantic import BaseModel, Field, StringConstraints, create_model
from typing_extensions import Doc, TypeAliasType, TypedDict

from rondel import Agent, ConfigError, tool
from rondel.settings.tools.signature import SchemaSignature, WrongArguments

NO_DEFAULT = object()


def taking(annotation, default=NO_DEFAULT):
    def act(x): ...

    act.__annotations__ = {"x": annotation}
    act.__defaults__ = None if default is NO_DEFAULT else (default,)
    return act


def current_user() -> int:
    return 1


class Tag: ...


@dataclasses.dataclass
class Supplier:
    source: object


@dataclasses.dataclass
class RunContext(Generic[TypeVar("T")]):
    usage: int


@pytest.mark.parametrize(
    "function",
    [
        taking(Annotated[int, Depends(current_user)]),
        taking(Annotated[int, Depends()] | None),
        taking(TypeAliasType("User", Annotated[int, Security(current_user)])),
        taking(int, Depends(current_user)),
        taking(Annotated[str, Header()]),
        taking(str, Cookie()),
        taking(Annotated[int, Tag]),
        taking(Annotated[int, Tag()]),
        taking(int, Supplier(current_user)),
        taking(RunContext[int]),
        taking(create_model("In", user=(Annotated[int, Depends(current_user)], ...))),
        taking(list[create_model("In", user=(int, Depends(current_user)))]),
        taking(create_model("In", user=(str, Header()))),
        taking(create_model("Out", inner=(TypedDict("In", {"user": Annotated[int, Depends()]}), ...))),
        taking(dataclasses.make_dataclass("In", [("user", Annotated[int, Depends(current_user)])])),
        taking(Request),
        taking(BackgroundTasks),
    ],
)
def test_a_parameter_that_a_framework_would_fill_in_is_refused(function):
    for define in (tool, lambda one: Agent("a", tools=[one])):
        with pytest.raises(ConfigError, match="ToolContext"):
            define(function)


@tool
def named_early(user: "Later"): ...


Later = Annotated[int, Depends(current_user)]


def test_a_marker_behind_a_forward_reference_is_refused_by_the_agent():
    with pytest.raises(ConfigError, match="takes user through Depends"):
        Agent("a", tools=[named_early])


@pytest.mark.parametrize(
    "function",
    [
        taking(Annotated[str, StringConstraints(max_length=3), Query(), Supplier("a note")]),
        taking(datetime.date, datetime.date.min),
        taking(int, object()),
        taking(create_model("Tagged", name=(Annotated[str, Tag()], ...))),
    ],
)
def test_constraints_notes_and_ordinary_defaults_are_no_markers(function):
    assert tool(function).signature.names == ["x"]


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    x: The\n        count.", "Returns:\n    Cents.\n\nWarning:\n    Slow."),
        ("Parameters\n----------\nx : int\n    The\n    count.", "Returns\n-------\nint\n    Cents."),
        (":param x: The\n    count.\n:type x: int", ":returns: Cents.\n:raises KeyError: If gone."),
    ],
)
def test_every_section_of_a_docstring_reaches_the_model(parameters, rest):
    function = taking(Annotated[int, "Above 0.", Doc("Even.")])
    function.__doc__ = f"Act.\n\n{parameters}\n\n{rest}"
    definition = tool(function).definition()
    assert definition["description"] == f"Act.\n\n{rest}"
    assert definition["parameters"]["properties"]["x"]["description"] == "Above 0.\nEven.\nThe\ncount."


class Level(enum.IntEnum):
    """How urgent."""

    LOW = 1
    HIGH = 2


@dataclasses.dataclass
class Size:
    """Of the box."""

    width: Annotated[int, "In mm."]


class Label(TypedDict):
    text: Annotated[str, "One line."]


class Parcel(BaseModel, strict=True):
    """A parcel."""

    on: Annotated[datetime.date, "The day it leaves."]
    level: Level = Level.LOW
    size: Size | None = None
    labels: list[Label] = Field(default_factory=list)


def test_nested_types_bring_their_notes():
    types = tool(taking(Parcel)).signature.schema["$defs"]
    assert types["Level"]["description"] == "How urgent.\n1 = LOW, 2 = HIGH"
    assert (types["Parcel"]["description"], types["Size"]["description"]) == ("A parcel.", "Of the box.")
    notes = [
        types[cls]["properties"][name]
        for cls, name in [("Parcel", "on"), ("Size", "width"), ("Label", "text")]
    ]
    assert [one["description"] for one in notes] == ["The day it leaves.", "In mm.", "One line."]


class Rank(enum.IntEnum):
    HIGH = 1
    LOW = 2


class Ticket(BaseModel):
    level: Level
    rank: Rank = Field(alias="Rank")
    parent: "Ticket | None" = None


PARCEL = Parcel(on=datetime.date(2027, 1, 2))


@pytest.mark.parametrize(
    ("function", "sent", "value"),
    [
        (taking(int, 3), None, 3),
        (taking(Literal["a", "b"], "a"), None, "a"),
        (taking(int | None, 3), None, None),
        (taking(int | None, 3), "null", None),
        (taking(list[int] | None), "[1, 2]", [1, 2]),
        (taking(dict[str, int]), '{"a": 1}', {"a": 1}),
        (taking(str | list[int]), "[1]", "[1]"),
        (taking(list[str]), ["[1]"], ["[1]"]),
        (taking(Level), "HIGH", Level.HIGH),
        (taking(list[Level] | None), ["LOW", 2], [Level.LOW, Level.HIGH]),
        (taking(Level | str), "HIGH", "HIGH"),
        (taking(Ticket), {"level": "HIGH", "Rank": "HIGH"}, Ticket(level=2, Rank=1)),
        (taking(Parcel), {"on": "2027-01-02", "level": 1}, PARCEL),
        (taking(list[Parcel] | int), '[{"on": "2027-01-02", "level": null, "labels": "[]"}]', [PARCEL]),
    ],
)
def test_a_slip_with_one_meaning_is_accepted(function, sent, value):
    assert tool(function).signature.validate({"x": sent}) == {"x": value}


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (int, None),
        (list[int], "1, 2"),
        (list[int], [None]),
        (Parcel, {"on": 5}),
        (Level, "TOP"),
        (Level | Rank, "HIGH"),
    ],
)
def test_any_other_is_still_wrong(annotation, sent):
    with pytest.raises(WrongArguments):
        tool(taking(annotation)).signature.validate({"x": sent})


def test_a_mended_call_is_the_same_call():
    signature = tool(taking(list[int])).signature
    assert signature.spelling(signature.validate({"x": "[1]"})) == {"x": [1]}


def test_a_tool_with_a_schema_is_as_lenient():
    signature = SchemaSignature({"properties": {"ids": {"type": "array"}, "limit": {"type": "integer"}}})
    assert signature.validate({"ids": "[1]", "limit": None}) == {"ids": [1]}
