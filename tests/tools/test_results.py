"""What a model is shown of the values that tools return, with the real libraries that make them."""

import collections
import dataclasses
import datetime
import decimal
import email
import enum
import itertools
import json
import pathlib
import socket
import sqlite3
import threading
import types
import uuid
from contextlib import closing

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from rondel import Agent, tool
from rondel.common import limits
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, run_once


async def finished(function, **options):
    agent = Agent(
        "a", model=ScriptedModel([call("get"), "Done."]), tools=[tool(function, name="get", **options)]
    )
    [leg] = of_type((await run_once(agent))[1], "leg.finished")
    return leg


async def shown(function):
    leg = await finished(function)
    assert leg["outcome"] == "ok", leg["result"]
    return json.loads(leg["result"], parse_constant=pytest.fail)


def table(columns, *rows):
    return {"columns": columns, "rows": list(rows)}


Pair = collections.namedtuple("Pair", "low high")


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Box:
    inside: object
    _token: str = "private"


@attrs.define
class Slotted:
    size: int
    _token: str = "private"


class Bare:
    def __init__(self):
        self.name, self._token = "ana", "private"


class Login:
    def __init__(self):
        self.user, self.password = "ana", "private"

    def __repr__(self):
        return "Login(ana, ***)"


class ExportedLogin(Login):
    def __iter__(self):
        return iter(vars(self).items())

    def to_dict(self):
        return vars(self)


@attrs.define(repr=False)
class DeclaredLogin(Login):
    password: str = "private"


@attrs.define
class Masked:
    pin: str = attrs.field(default="private", repr=lambda _: "***")
    password: str = attrs.field(default="private", repr=False)


class Page:
    def __init__(self):
        self.total, self.next, self.client, self._rows = 70, "abc", Bare(), [1, 2]

    def __iter__(self):
        return iter(self._rows)


class TitledPage(Page):
    def __len__(self):
        return 2

    def __repr__(self):
        return "2 of 70"


class Report(pydantic.BaseModel, arbitrary_types_allowed=True):
    span: Pair
    box: Box
    frame: pd.DataFrame
    key: pydantic.SecretStr = pydantic.SecretStr("private")
    hidden: str = pydantic.Field("private", exclude=True)


SALES = {"city": ["Lima", "Oslo"], "sold": [3, 4]}
SALES_SHOWN = table(["city", "sold"], ["Lima", 3], ["Oslo", 4])
DAY = datetime.date(2027, 1, 2)

VALUES = {
    "70 rows": (pd.DataFrame({"n": range(70)}), table(["n"], *([n] for n in range(70)))),
    "an index": (pd.DataFrame(SALES).set_index("city"), SALES_SHOWN),
    "a filter": (pd.DataFrame(SALES)[1:], table(["index", "city", "sold"], [1, "Oslo", 4])),
    "two indexes": (
        pd.DataFrame(SALES).set_index(["city", "sold"]).assign(n=0),
        table(["city", "sold", "n"], ["Lima", 3, 0], ["Oslo", 4, 0]),
    ),
    "two headers": (pd.DataFrame({("sold", "sum"): [7]}), table([["sold", "sum"]], [7])),
    "a series": (pd.DataFrame(SALES).groupby("city")["sold"].sum(), SALES_SHOWN),
    "gaps": (
        pd.DataFrame(
            {"a": [np.nan], "b": pd.array([None], "Int64"), "c": [pd.NaT], "d": [pd.Timestamp(DAY)]}
        ),
        table(list("abcd"), [None, None, None, "2027-01-02T00:00:00"]),
    ),
    "periods": (
        pd.Series([1], pd.PeriodIndex(["2027-01"], freq="M")),
        table(["index", "value"], ["2027-01", 1]),
    ),
    "polars": (pl.DataFrame(SALES), SALES_SHOWN),
    "lazy polars": (pl.LazyFrame(SALES), SALES_SHOWN),
    "a polars series": (pl.Series("n", [1]), table(["n"], [1])),
    "arrow": (pa.table(SALES), SALES_SHOWN),
    "an arrow column": (pa.table(SALES)["sold"], [3, 4]),
    "structured": (np.array([("Lima", 3), ("Oslo", 4)], [("city", "U4"), ("sold", "i4")]), SALES_SHOWN),
    "numpy": ([np.float32(0.1), np.eye(1), np.array(2), np.bool_(1)], [0.1, [[1.0]], 2, True]),
    "numpy times": (np.array(["2027-01-02", "NaT"], "M8[ns]"), ["2027-01-02T00:00:00.000000000", None]),
    "masked": (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    "records": ([Pair(1, 2), Slotted(1), Bare()], [{"low": 1, "high": 2}, {"size": 1}, {"name": "ana"}]),
    "a mix": ({"a": Box([pl.DataFrame(SALES)])}, {"a": {"inside": [SALES_SHOWN]}}),
    "pydantic": (
        Report(span=Pair(1, 2), box=Box(1), frame=pd.DataFrame(SALES)),
        {"span": {"low": 1, "high": 2}, "box": {"inside": 1}, "frame": SALES_SHOWN, "key": "**********"},
    ),
    "lazy": ([(n for n in (1, 2)), {10, 9}, range(2), {"a": 1}.values()], [[1, 2], [9, 10], [0, 1], [1]]),
    "single": (
        [decimal.Decimal("1.10"), DAY, Level.HIGH, uuid.UUID(int=0), pathlib.PurePosixPath("a/b")],
        ["1.10", "2027-01-02", {"name": "HIGH", "value": 3}, str(uuid.UUID(int=0)), "a/b"],
    ),
    "not finite": ([float("nan"), float("-inf")], [None, "-Infinity"]),
    "keys": (
        {1: "a", "1": "b", (1, "x"): "c", Level.HIGH: "d"},
        {"1": "a", "1 (2)": "b", '[1, "x"]': "c", "HIGH": "d"},
    ),
    "own text": ([Login(), ExportedLogin(), DeclaredLogin()], ["Login(ana, ***)"] * 3),
    "masked fields": (Masked(), {"pin": "***"}),
    "an email": (email.message_from_string("Subject: Hi\n\nBody"), "Subject: Hi\n\nBody"),
    "a page": (Page(), {"total": 70, "next": "abc", "items": [1, 2]}),
    "a page with text": (TitledPage(), {"text": "2 of 70", "items": [1, 2]}),
    "a document's key": (types.SimpleNamespace(_id=1, _token="private"), {"_id": 1}),
    "containers": ([collections.deque([1]), collections.UserList([1]), pl.Series([1])], [[1]] * 3),
    "twice": ([types.SimpleNamespace(a=1)] * 2, [{"a": 1}, {"a": 1}]),
}


@pytest.mark.only_on("sqlite")  # Some of the values can be read only once.
@pytest.mark.parametrize("name", VALUES)
async def test_rows_and_labels_are_kept(name):
    value, expected = VALUES[name]
    assert await shown(lambda: value) == expected


@dataclasses.dataclass(frozen=True)
class Account:
    name: str = "ana"
    password: str = dataclasses.field(default="private", repr=False)


class Member(pydantic.BaseModel, frozen=True):
    name: str = "ana"
    password: str = pydantic.Field("private", repr=False, serialization_alias="pw")

    @pydantic.computed_field(repr=False)
    def hint(self) -> str:
        return "private"


@pytest.mark.parametrize("one", [Account(), Member()], ids=["dataclass", "pydantic"])
async def test_a_field_that_its_repr_hides_is_hidden_at_any_depth(one):
    class Team(pydantic.BaseModel):
        lead: type(one) = pydantic.Field(serialization_alias="boss")
        by_number: dict[int, type(one)]
        apart: frozenset[type(one)]
        rooted: pydantic.RootModel[list[type(one)]]

    ana = {"name": "ana"}
    assert await shown(lambda: one) == ana
    team = Team(lead=one, by_number={7: one}, apart={one}, rooted=[one])
    assert await shown(lambda: team) == {
        "boss": ana,
        "by_number": {"7": ana},
        "apart": [ana],
        "rooted": [ana],
    }


async def test_a_pydantic_model_may_hold_itself_or_binary_data():
    class Node(pydantic.BaseModel):
        held: object = None
        hidden: str = pydantic.Field("private", exclude=True)

    node = Node()
    node.held = node
    assert await shown(lambda: node) == {"held": "<the enclosing Node>"}
    assert await shown(lambda: Node(held=b"\xff")) == {"held": "<1 bytes of binary data>"}


QUERY = "SELECT 'Lima' AS city, 3 AS sold UNION ALL SELECT 'Oslo', 4"


async def test_a_sqlite_cursor_is_read_on_the_thread_that_owns_it():
    def blocking():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row

        def parts():
            with closing(connection):
                yield connection.execute(QUERY)
                yield connection.execute(QUERY).fetchone()

        return parts()

    assert await shown(blocking) == [SALES_SHOWN, {"city": "Lima", "sold": 3}]
    with closing(sqlite3.connect(":memory:")) as connection:

        async def awaiting():
            return connection.execute(QUERY)

        assert await shown(awaiting) == SALES_SHOWN


class Base(orm.DeclarativeBase): ...


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    _token: orm.Mapped[str] = orm.mapped_column(default="private")
    lines: orm.Mapped[list["Line"]] = orm.relationship(back_populates="order")


class Line(Base):
    __tablename__ = "lines"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    order_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("orders.id"))
    order: orm.Mapped[Order] = orm.relationship(back_populates="lines")


async def test_sqlalchemy(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=sa.NullPool)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(order := Order(id=7, lines=[Line(id=1)]))
        session.commit()
        assert await shown(lambda: order) == {"id": 7}
        assert await shown(lambda: session.query(Order)) == [{"id": 7}]
        assert await shown(lambda: session.scalars(sa.select(Order))) == [{"id": 7}]
        assert await shown(lambda: session.execute(sa.text(QUERY))) == SALES_SHOWN
        assert await shown(lambda: session.execute(sa.text(QUERY)).first()) == {"city": "Lima", "sold": 3}
        assert (await shown(lambda: session.execute(sa.text(QUERY)).mappings()))[1]["city"] == "Oslo"
        assert await shown(lambda: session.execute(sa.text("UPDATE lines SET id = 1"))) == {"rowcount": 1}
        assert order.lines[0].order is order
        line = {"id": 1, "order_id": 7, "order": "<the enclosing Order>"}
        assert await shown(lambda: order) == {"id": 7, "lines": [line]}
        session.commit()
    assert "DetachedInstanceError" in (await finished(lambda: order))["result"]


@pytest.mark.only_on("sqlite")  # A process can set Django up only once.
async def test_django_even_from_an_async_tool(tmp_path):
    import django
    from django.conf import settings
    from django.db import connection, models

    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "d.db"}}
    )
    django.setup(set_prefix=False)

    class Sale(models.Model):
        city = models.TextField()

        class Meta:
            app_label = "shop"

    def create():
        with closing(connection), connection.schema_editor() as editor:
            editor.create_model(Sale)
            return Sale.objects.create(city="Lima")

    def queries():
        with closing(connection):
            yield Sale.objects.annotate(n=models.Count("id"))
            yield Sale.objects.values_list("city", "id")

    async def lazily():
        return queries()

    assert await shown(create) == {"id": 1, "city": "Lima"}
    assert await shown(lazily) == [[{"id": 1, "city": "Lima", "n": 1}], [{"city": "Lima", "id": 1}]]


async def test_an_async_tools_lazy_result_is_read_off_the_loop():
    async def lazy():
        return (threading.get_ident() for _ in range(1))

    async def numbers():
        yield 1

    assert await shown(lazy) != [threading.get_ident()]
    assert await shown(lambda: numbers()) == [1]


async def test_an_endless_result_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr(limits, "RESULT_VALUES", 3)
    leg = await finished(lambda: itertools.count())
    assert leg["result"] == "[0, 1, 2]\n[The result is too large to read whole. The rest is left out.]"


async def test_a_result_that_is_too_slow_to_read_is_no_unknown_outcome():
    release = threading.Event()
    leg = await finished(lambda: iter(lambda: release.wait(30), True), timeout=1)
    release.set()
    assert leg["outcome"] == "error" and leg["result"].startswith("The tool ran")


@pytest.mark.parametrize("value", [object(), {"a": [threading.Lock()]}, socket, len])
async def test_what_cannot_be_shown_is_an_error_and_the_write_is_not_repeated(value, caplog):
    made = []

    def pay():
        made.append(1)
        return value

    model = ScriptedModel([call("pay"), call("pay")])
    run, _ = await run_once(Agent("a", model=model, tools=[pay]))
    assert (run.status, made) == ("waiting", [1])
    assert "The tool ran" in model.requests[1]["messages"][-1]["content"]
    assert "The result of the tool pay cannot be shown" in caplog.text
