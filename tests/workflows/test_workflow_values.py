"""A step's value is the same on the first go and after a restart, and the type checker knows it."""

import enum
import json
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, HttpUrl, SecretStr, field_validator

from rondel import File, Runtime, ToolContext, workflow
from rondel.config import code
from rondel.replay import fixtures
from rondel.testing import assert_replays
from rondel.workflows import values

from helpers.flows import finish


class Colour(enum.Enum):
    RED = (1, 0)


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True, slots=True)
class Box:
    corner: Point
    tags: frozenset = field(default_factory=frozenset)


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    count: int
    anything: object = None
    page: HttpUrl | None = None

    @field_validator("count")
    @classmethod
    def doubled(cls, count):
        return 2 * count


VALUES = [
    *(None, True, 1, 1.0, -0.0, float("inf"), 10**200, "", "half \ud800 and \0", "x" * 300_000),
    *((1, (2, [3])), {1: "a", (2, 3): None}, {"$": "tuple", "is": []}, {3, 1}, b"\xff\0", bytearray(b"a")),
    *(Decimal("1.10"), UUID(int=7), Path("a/b"), IPv4Address("10.0.0.1"), Colour.RED),
    *(datetime(2026, 1, 2, 3, 4, 5, 6), datetime(2026, 1, 2, tzinfo=UTC), date(2026, 1, 2), time(3, 4)),
    *(datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), timedelta(days=-1, seconds=1)),
    *(Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1]), File(b"%PDF", "a/b", name="c")),
    *(
        Box(Point(1, Decimal(2))),
        Order(count=1, anything=(1, b""), page="https://example.com/a", more=date.min),
    ),
]


@pytest.mark.store
async def test_every_kind_of_value_comes_back_as_it_was(db):
    goes, calls = [], []

    def give(number: int):
        calls.append(number)
        return VALUES[number]

    @workflow
    async def job(flow, input):
        goes.append([await flow.step(give, number) for number in range(len(VALUES))])
        await flow.ask("Again?")

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
    async with Runtime([job], db=db) as runtime:
        assert (await finish(runtime, run)).status == "done"
    assert len(goes) > 1 and len(calls) == len(VALUES)
    for go in goes:
        assert go == VALUES and [*map(repr, go)] == [*map(repr, VALUES)]


async def test_neither_a_tool_nor_the_function_can_change_what_the_other_holds(db):
    class Local(BaseModel):
        items: list

    kept = Local(items=[])

    def grow(items: list) -> Local:
        items.append("tool")
        return kept

    @workflow
    async def job(flow, input):
        items = []
        (got := await flow.step(grow, items=items)).items.append("function")
        await flow.sleep(0.01)
        return [items, got.items, type(got) is Local]

    async with Runtime([job], db=db) as runtime:
        assert (await finish(runtime, await runtime.run(job, "go"))).output == [[], ["function"], True]
    assert kept.items == []


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (object, "a object cannot be stored"),
        (lambda: iter([1]), "Return a list"),
        (lambda: dataclass(type("Hidden", (), {}))(), "Name it in the tool's return type"),
    ],
)
async def test_a_value_that_is_no_data_fails_its_step_and_says_that_the_tool_ran(db, make, words):
    def give():
        return make()

    @workflow
    async def job(flow, input):
        await flow.step(give)

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
    assert words in run.error and "The tool ran" in run.error


def test_a_stored_class_is_the_tools_own_when_another_project_has_a_file_of_the_same_name(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    tools = []
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        (folder / "twin_billing.py").write_text("class Bill: ...\ndef bill() -> Bill: ...\n")
        tools.append(code.load("twin_billing.py:bill", folder))

    found = [values.Classes(one).find("twin_billing:Bill") for one in tools]
    assert found == [one.__annotations__["return"] for one in tools] and found[0] is not found[1]


def test_a_model_may_gain_a_field_that_has_a_default():
    def stored_and_read(later):
        def tool() -> later: ...

        return values.read(stored, values.Classes(tool))

    class Thing(BaseModel):
        a: int

    stored = json.loads(json.dumps(values.write(Thing(a=1), lambda kind: f"gone:{kind.__qualname__}")))

    class Thing(BaseModel):
        a: int
        b: list = []

    assert stored_and_read(Thing) == Thing(a=1)

    class Thing(BaseModel):
        a: int
        b: list

    with pytest.raises(values.Unreadable, match="no longer fits the class Thing"):
        stored_and_read(Thing)


async def test_a_fixture_and_an_export_hold_no_secret_and_the_fixture_replays(db, tmp_path):
    def log_in(ctx: ToolContext) -> dict:
        return {
            "a": ctx.secret("declared-" + "one"),
            "b": "configured-" + "one",
            "c": SecretStr("typed-" + "one"),
        }

    def use(a: str, b: str, c: str):
        return len(a + b + c)

    def versions(more):
        @workflow
        async def job(flow, input):
            login = await flow.step(log_in)
            return await flow.step(use, a=login["a"], b=login["b"], c=login["c"].get_secret_value() + more)

        return job

    async with Runtime([versions("")], db=db, secrets=["configured-one"]) as runtime:
        run = await runtime.run("job", "go", user="ana")
        (path := tmp_path / "run.json").write_text(await fixtures.export(runtime, run.id))
        exported = json.dumps(await runtime.records.export(user="ana"))
    assert run.output == 35 and "step.asked" in exported
    assert "-one" not in path.read_text() + exported
    assert assert_replays(path, versions("")).output == 35
    with pytest.raises(AssertionError, match="calls use with other arguments"):
        assert_replays(path, versions("!"))


TYPED = """
from decimal import Decimal
from typing import assert_type

from pydantic import BaseModel

from rondel import Agent, Budget, Flow, Runtime, ToolContext, tool, workflow

class Invoice(BaseModel):
    total: Decimal

@tool(effect="read")
async def fetch(url: str, ctx: ToolContext) -> bytes:
    return b""

def count(text: str) -> int:
    return 1

extractor = Agent("extractor", output=Invoice)

@workflow(budget=Budget(usd=1))
async def inner(flow: Flow, input: Invoice) -> list[int]:
    return assert_type(await flow.gather(*(flow.step(count, text=one) for one in "ab")), list[int])

@workflow
async def outer(flow: Flow, input: str) -> Invoice:
    data, number = await flow.gather(flow.step(fetch, url=input), flow.step(count, text=input))
    assert_type(data, bytes)
    assert_type(number, int)
    assert_type((await flow.run(inner, Invoice(total=Decimal(1)))).output, list[int])
    assert_type((await flow.run(extractor, input)).output.total, Decimal)
    return await flow.step(count, text=input)  # type: ignore[arg-type]

async def main(runtime: Runtime) -> None:
    assert_type((await runtime.run(outer, "go")).result(), Invoice)
"""


@pytest.mark.slow
def test_strict_mypy_knows_a_steps_value_and_an_agents_output(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "typed.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout
