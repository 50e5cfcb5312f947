"""Brings Rondel's tables on PostgreSQL up to date, with the scripts in migrations/postgres."""

from pathlib import Path
from typing import TYPE_CHECKING

from rondel.common.errors import StoreError
from rondel.store.transaction import Transaction
from rondel.store.versions import scripts_after

if TYPE_CHECKING:
    from rondel.store.postgres.pipeline import PostgresConnection

_FIRST_TABLES = ("migrations", "receipts")
OWN_TABLES = (*_FIRST_TABLES, "channel", "dispatch", "handovers")  # They have no counterpart in SQLite.
# For a transaction that takes as long as its tables are large.
UNHURRIED = (
    "SELECT set_config(name, '0', true) FROM pg_settings "
    "WHERE name IN ('lock_timeout', 'statement_timeout', 'transaction_timeout')"
)


def due(tx: Transaction, schema: str, shown: str) -> list[Path]:
    found = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(?) AND relkind = 'r'"
    tables = {name for (name,) in tx.execute(found, [f'"{schema}"'])}
    if tables and not tables.issuperset(_FIRST_TABLES):
        raise StoreError(
            f"The schema {schema} of {shown} holds another program's tables, and was left alone. "
            "Name a new one by ending db with ?schema=NAME."
        )
    version = tx.execute("SELECT count(*) FROM migrations")[0][0] if tables else 0
    return scripts_after(version, shown, "postgres")


def migrate(connection: "PostgresConnection", shown: str) -> None:
    name = connection.schema
    with connection.transaction(write=True):
        connection.execute(UNHURRIED)
        connection.lock_name("migrations")
        # Another process may have got there first.
        for script in due(connection, name, shown):
            number = int(script.name[:4])
            # IF NOT EXISTS would need the right to make schemas even where there is one.
            if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", [name]):
                connection.define(f'CREATE SCHEMA "{name}"')
            # A pipeline takes one statement at a time, and EXECUTE makes a whole script into one.
            text = script.read_text(encoding="utf-8")
            connection.define(f"DO $do$ BEGIN EXECUTE $script${text}$script$; END $do$")
            connection.execute(
                "INSERT INTO migrations (number, at) VALUES (?, ?)", (number, connection.now())
            )
