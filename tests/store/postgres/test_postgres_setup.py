"""Addresses, migrations, and what a person is told when the database is not right."""

import asyncio
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rondel import Agent, ConfigError, Knowledge, Runtime, StoreError
from rondel.client import Client
from rondel.store import address, versions
from rondel.store.database import Database
from rondel.store.postgres import schema
from rondel.testing import ScriptedModel, call

from helpers import postgres
from helpers.running import run_once, sql, stored_bytes, tables, until

on_postgres = pytest.mark.only_on("postgres")


@pytest.fixture
def db(postgres_server):
    """These tests make or spoil their schemas, so they borrow none."""
    return postgres_server.new_url()


@pytest.fixture
def limited(postgres_server, request):
    """A user with no special rights, and a database that it does not own."""
    name = f"u{postgres_server.new_url()[-12:]}"
    sql(postgres_server.url, f"CREATE USER {name} PASSWORD 'p@ss/w%rd?#'")
    sql(postgres_server.url, f"CREATE DATABASE {name}")
    theirs = f"postgresql://{name}:p%40ss%2Fw%25rd?#@127.0.0.1:{postgres_server.port}/{name}"
    return name, theirs, postgres_server.url.removesuffix("postgres") + name


def test_an_address_is_read_as_libpq_reads_it(monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    db = "postgres://me:a%40b?c@one:1,two:2/shop?sslmode=require&schema=agents&sslpassword=d"
    assert address.url(db) == (
        "postgres://me:a%40b?c@one:1,two:2/shop?sslmode=require&sslpassword=d",
        "agents",
        "postgresql://one:1,two:2/shop?schema=agents",
    )
    assert address.secrets_in(db) == ["a%40b?c", "a@b?c", "d"]
    assert address.url("postgresql:///shop") == ("postgresql:///shop", "rondel", "postgresql:///shop")


@pytest.mark.parametrize(
    "db",
    [
        "postgresql://me:hun@ter2@db/shop",
        "postgresql://me:hun/ter2@db/shop",
        "postgresql://me:hunter2@db/shop\n",
        "postgresql://me:hunter2@db/shop?schema=a;b",
        "postgresql+psycopg://me:hunter2@db/shop",
        "host=db password=hunter2",
        Path("postgresql://me:hunter2@db/shop"),
    ],
)
def test_a_wrong_address_is_refused_without_quoting_it(db):
    with pytest.raises(ConfigError) as raised:
        address.checked(db)
    assert "ter2" not in str(raised.value)


@pytest.mark.slow
@on_postgres
def test_each_kind_of_wrong_server_gives_one_message_without_the_password(project, postgres_server):
    url, password, port = postgres_server.url, postgres_server.password, postgres_server.port
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {
            "cannot be reached": url.replace(f":{port}/", f":{closed.getsockname()[1]}/"),
            "refused the user or the password": url.replace(password, f"{password}x"),
            "There is no database": f"{url}s",
            "names of its options": f"{url}?sslmod=require",
            "%25": url.replace(password, f"{password}%zz"),
        }
        for words, db in wrong.items():
            with pytest.raises((StoreError, ConfigError), match=words) as raised:
                Client(db)
            assert password not in str(raised.value) and raised.value.__suppress_context__
    project.write(top=f"db = '{wrong['There is no database']}'")
    for command, code in ((["runs", "list"], 1), (["check", "--offline"], 2)):
        done = project.rondel(*command, code=code, env={"PYTHONPATH": ":".join(sys.path)})
        assert "Make it with createdb" in done.stdout + done.stderr
        assert password not in done.stdout + done.stderr


@pytest.mark.slow
@on_postgres
def test_a_workers_log_names_the_database_without_its_user_or_password(project):
    log = project.write().rondel("worker", "--until-idle").stderr
    assert f"on {address.shown(project.db)}." in log and "@" not in log


@pytest.mark.slow
@on_postgres
def test_a_missing_extra_is_named(project):
    without = "import sys; sys.modules['psycopg'] = None; from rondel.cli import main; main()"
    done = project.write().rondel("runs", "list", command=[sys.executable, "-c", without], code=2)
    assert "pip install 'rondel[postgres]'" in done.stderr


@on_postgres
async def test_the_password_is_a_secret_like_any_other(db, postgres_server):
    def settings() -> str:
        return f"The password is {postgres_server.password}."

    model = ScriptedModel([call("settings"), "Done."])
    await run_once(Agent("a", model=model, tools=[settings]), db=db)
    assert b"The password is" in stored_bytes(db)
    assert postgres_server.password.encode() not in stored_bytes(db)


@pytest.mark.slow
@on_postgres
def test_check_makes_nothing_and_says_what_it_found(project, db):
    def found():
        return project.json("check", "--offline")["checks"][-1]["message"]

    project.write()
    assert "on first use" in found() and not tables(db)
    Client(db)
    assert re.search(r"PostgreSQL \d+.*, pgvector 0.*up to date", found())


@on_postgres
async def test_a_user_with_few_rights_is_told_what_to_ask_for(limited, tmp_path):
    name, theirs, admins = limited
    with pytest.raises(StoreError, match="owner of the schema rondel"):
        Client(theirs)
    sql(admins, f"CREATE SCHEMA rondel AUTHORIZATION {name}")
    (tmp_path / "returns.md").write_text("Returns are free for thirty days.")
    shop = Knowledge("shop", paths=[tmp_path / "returns.md"])
    async with Runtime([], db=theirs) as rondel:
        with pytest.raises(StoreError, match="CREATE EXTENSION vector"):
            await rondel.knowledge.sync(shop)
        sql(admins, "CREATE SCHEMA extensions; GRANT USAGE ON SCHEMA extensions TO PUBLIC")
        sql(admins, "CREATE EXTENSION vector SCHEMA extensions")
        [found] = await rondel.knowledge.search("Can I send it back?")
    assert found.why["meaning"] > 0.1


@on_postgres
async def test_it_shares_a_database_and_a_transaction_with_the_application(limited):
    name, _, url = limited
    sql(url, "CREATE TABLE public.runs (miles int)")
    sql(url, f"GRANT INSERT ON public.runs TO {name}")
    async with Runtime([Agent("a", model=ScriptedModel(["Well done."]))], db=url) as rondel:
        sql(url, f"GRANT USAGE ON SCHEMA rondel TO {name}; GRANT INSERT ON rondel.inbox TO {name}")
        with postgres.connect(url, autocommit=False) as application:
            application.execute(f"SET ROLE {name}; SET search_path = public; INSERT INTO runs VALUES (5)")
            application.execute("INSERT INTO rondel.inbox (agent, input) VALUES ('a', 'I ran.')")
        await until(lambda: rondel.runs(status="done"))
    with pytest.raises(StoreError, match="another program's tables"):
        Client(f"{url}?schema=public")
    assert sql(url, "SELECT * FROM public.runs") == [(5,)]


@on_postgres
def test_many_starting_at_once_migrate_once(db):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: Database(db).close(), range(6)))
    assert sql(db, "SELECT count(*) FROM migrations") == [(len(versions.scripts_after(0, "", "sqlite")),)]


@on_postgres
async def test_a_failed_migration_changes_nothing_and_a_newer_format_is_refused(db, tmp_path, monkeypatch):
    run, _ = await run_once(Agent("a", model=ScriptedModel(["Hi."])), db=db)
    version = len(versions.scripts_after(0, "", "sqlite"))
    migrations = shutil.copytree(versions._MIGRATIONS, tmp_path / "migrations")
    (migrations / f"postgres/{version + 1:04}_a.sql").write_text("CREATE TABLE more (tenant TEXT);\n")
    (migrations / f"postgres/{version + 2:04}_b.sql").write_text("INSERT INTO missing VALUES ('x');\n")
    with monkeypatch.context() as newer:
        newer.setattr(versions, "_MIGRATIONS", migrations)
        with pytest.raises(StoreError, match="does not exist"):
            Client(db)
        assert "more" not in tables(db)
        (migrations / f"postgres/{version + 2:04}_b.sql").write_text("INSERT INTO more VALUES ('x');\n")
        assert Client(db).get(run.id) == run
        assert sql(db, "SELECT * FROM more") == [("x",)]
    with pytest.raises(StoreError, match="newer release"):
        await asyncio.to_thread(Database, db)


def test_both_databases_have_the_same_migrations():
    ours, theirs = ([one.name for one in versions.scripts_after(0, "", db)] for db in ("postgres", "sqlite"))
    assert ours == theirs and [int(name[:4]) for name in ours] == list(range(1, len(ours) + 1))


@on_postgres
def test_both_databases_have_the_same_tables(db, tmp_path):
    file = tmp_path / "rondel.db"
    for one in (db, file):
        Client(one)
    types = {"bigint": "INTEGER", "integer": "INTEGER", "double precision": "REAL"}
    types |= {"text": "TEXT", "bytea": "BLOB"}
    shared = sorted(set(tables(db)) - set(schema.OWN_TABLES))
    assert sorted(tables(file)) == shared
    named = sql(file, "SELECT name FROM sqlite_master WHERE type IN ('index', 'view') AND sql IS NOT NULL")
    ours = (
        "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(current_schema()) "
        "AND relkind IN ('i', 'v') AND oid NOT IN (SELECT conindid FROM pg_constraint WHERE contype <> 'f')"
    )
    assert sorted(sql(db, ours)) == sorted(named)
    # Text must sort as it does in SQLite, whatever the server's language.
    assert set(schema.OWN_TABLES) >= {
        table
        for (table,) in sql(
            db,
            "SELECT table_name FROM information_schema.columns WHERE table_schema = current_schema() "
            "AND data_type = 'text' AND collation_name IS DISTINCT FROM 'C'",
        )
    }
    for table in tables(file):
        ours = sql(
            db,
            "SELECT column_name, data_type, is_nullable = 'NO' FROM information_schema.columns "
            "WHERE table_schema = current_schema() AND table_name = ? ORDER BY ordinal_position",
            table,
        )
        theirs = sql(file, 'SELECT name, type, "notnull" OR pk FROM pragma_table_info(?)', table)
        assert [(name, types[type], required) for name, type, required in ours] == theirs

        ours = sql(
            db,
            "SELECT indisunique, indpred IS NOT NULL, (SELECT string_agg(attname, ',' ORDER BY place) "
            "FROM unnest(indkey) WITH ORDINALITY AS keys (number, place) "
            "JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number)) "
            "FROM pg_index WHERE indrelid = CAST(? AS regclass)",
            table,
        )
        columns = "SELECT group_concat(name) FROM pragma_index_info(list.name)"
        theirs = sql(file, f'SELECT "unique", partial, ({columns}) FROM pragma_index_list(?) AS list', table)
        # SQLite lists no index for a key of one integer.
        key = sql(file, "SELECT name, type FROM pragma_table_info(?) WHERE pk", table)
        theirs += [(1, 0, key[0][0])] if [type for _, type in key] == ["INTEGER"] else []
        assert set(ours) == set(theirs), table

        ours = "SELECT count(*) FROM pg_constraint WHERE conrelid = CAST(? AS regclass) AND contype = 'f'"
        assert sql(db, ours, table) == sql(
            file, "SELECT count(DISTINCT id) FROM pragma_foreign_key_list(?)", table
        )
