"""What a model, a caller and an admin are told of a tool's exception."""

import json

import pytest
import sqlalchemy as sa

from rondel import Agent, Runtime, ToolError
from rondel.testing import ScriptedModel, call

from helpers.running import connect, of_type, run_once


async def test_a_traceback_is_for_admins_only():
    def total() -> int:
        return {}["cents"]

    def declines() -> int:
        raise ToolError("No such order.")

    model = ScriptedModel([call("total"), call("declines"), "Sorry."])
    async with Runtime([Agent("a", model=model, tools=[total, declines])], db=":memory:") as runtime:
        run = await runtime.run("a", "Hi")
        seen = {role: await runtime.journal(run.id, role=role) for role in ("admin", "service", "user")}

    failed, declined = of_type(seen.pop("admin"), "leg.finished")
    assert 'return {}["cents"]' in failed["traceback"] and "traceback" not in declined
    others = [[event.to_json() for event in events] for events in seen.values()]
    assert "test_errors.py" not in json.dumps([others, model.requests])


def engine_for(db):
    dialect = "postgresql+psycopg://" if "://" in str(db) else "sqlite://"
    return sa.create_engine(dialect, creator=lambda: connect(db), poolclass=sa.NullPool)


def wrapped(work):
    try:
        work()
    except Exception as error:
        raise RuntimeError(f"It went wrong: {error}") from error


@pytest.mark.parametrize("way", ["sqlalchemy", "wrapped", "driver"])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO cards VALUES ('4242-ana'), ('4242-ana')",
        "SELECT 1 FROM cards LIMIT '4242-ana'",
        "SELECT 1 '4242-ana' '4242-ana'",
    ],
)
async def test_a_database_error_shows_a_model_no_sql_and_no_values(db, way, statement):
    def work():
        with engine_for(db).connect() as connection:
            connection.exec_driver_sql("CREATE TEMPORARY TABLE cards (number TEXT UNIQUE)")
            if way == "driver":
                connection.connection.cursor().execute(statement)
            connection.execute(sa.text(statement.replace("'4242-ana'", ":card")), {"card": "4242-ana"})

    def save() -> None:
        return wrapped(work) if way == "wrapped" else work()

    model = ScriptedModel([call("save"), "Sorry."])
    await run_once(Agent("a", model=model, tools=[save]))

    told = model.requests[1]["messages"][-1]["content"]
    assert told.startswith("Error: ") and len(told.split()) > 3
    assert not any(part in told for part in ("4242", "INSERT", "SELECT"))


async def test_a_model_is_still_told_what_is_wrong_with_sql_that_it_wrote(db):
    def query(sql: str) -> list:
        with engine_for(db).connect() as connection:
            return connection.exec_driver_sql(sql).all()

    model = ScriptedModel([call("query", sql="SELECT colour"), "Sorry."])
    await run_once(Agent("a", model=model, tools=[query]))

    assert "colour" in model.requests[1]["messages"][-1]["content"]
