"""A database with one person's rows copied for many, and a meter of what each statement reads."""

import ast
import importlib
import inspect
import re
from collections import defaultdict
from pathlib import Path

import rondel
from rondel.store.postgres.pipeline import PostgresConnection
from rondel.store.sqlite.connection import SqliteConnection

from helpers.running import sql

SOURCE = Path(rondel.__file__).parent
PEOPLE = 2_000
# Well above what a statement needs for one person, and well below one row for each of the others.
MOST = {"postgres": PEOPLE // 4, "sqlite": 2 * PEOPLE}  # Rows, and steps of SQLite's virtual machine.

_APART = 1_000  # Between one copy's numbers and the next one's.
_NUMBERS = {"n", "id", "thread", "root", "run", "job", "on_thread", "summary_run"}
_NAMES = {"id", "user", "name", "run_id", "key", "key_hash", "hash", "name_hash", "approval", "lock"}
_NAMES |= {"pseudonym", "subject", "actor", "key_id", "fact", "salt"}
# In the order in which they refer to each other.
_COPIED = """
    threads runs journal waits mailbox files jobs deliveries standing_approvals withheld people memories
    memory_sources memory_receipts profiles spend spend_totals firings inbox api_keys console_sessions
    audit pseudonyms
"""


def grow(db):
    copies = f"WITH RECURSIVE copies (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM copies WHERE i < {PEOPLE})"
    for table in _COPIED.split():
        assert sql(db, f"SELECT 1 FROM {table}"), f"There is no row of {table} to copy."
        columns = _columns(db, table)
        names = ", ".join(f'"{name}"' for name, _ in columns)
        values = ", ".join(_copied(name, type) for name, type in columns)
        rows = f"""{table} WHERE "user" <> ''""" if table.startswith("spend") else table
        sql(db, f"INSERT INTO {table} ({names}) {copies} SELECT {values} FROM copies, {rows}")
    if "://" in str(db):
        numbered = "SELECT sequencename FROM pg_sequences WHERE schemaname = current_schema()"
        for (sequence,) in sql(db, numbered):
            sql(db, f"SELECT setval('{sequence}', {(PEOPLE + 1) * _APART})")


def _columns(db, table):
    if "://" not in str(db):
        return sql(db, "SELECT name, type FROM pragma_table_info(?)", table)
    mine = "table_schema = current_schema() AND table_name = ?"
    return sql(
        db, f"SELECT column_name, upper(data_type) FROM information_schema.columns WHERE {mine}", table
    )


def _copied(name, type):
    if "INT" in type and name in _NUMBERS:
        return f'"{name}" + i * {_APART}'
    if type == "TEXT" and name in _NAMES:
        return f"""CASE WHEN "{name}" = '' THEN '' ELSE "{name}" || '-' || i END"""
    return f'"{name}"'


class Meter:
    """Counts what each statement reads as it really runs, with its own values and its prepared plan."""

    def __init__(self, monkeypatch):
        self.most = defaultdict(int)  # By the function that sent it and its text.
        self._relations = None
        self._read_so_far = PostgresConnection.execute
        for kind, count in ((SqliteConnection, self._steps), (PostgresConnection, self._rows)):
            monkeypatch.setattr(kind, "execute", self._metered(kind.execute, count))
            monkeypatch.setattr(
                kind, "execute_many", lambda tx, text, rows: [tx.execute(text, row) for row in rows]
            )

    def scans(self, dialect):
        return {key: read for key, read in self.most.items() if read > MOST[dialect]}

    def _metered(self, execute, count):
        def metered(tx, text, values=()):
            if not re.match("SELECT|WITH|INSERT|UPDATE|DELETE", text):
                return execute(tx, text, values)
            rows, read = count(tx, lambda: execute(tx, text, values))
            key = _sender(), text
            self.most[key] = max(self.most[key], read)
            return rows

        return metered

    def _steps(self, tx, run):
        hundreds = []
        tx._sqlite.set_progress_handler(lambda: hundreds.append(1), 100)
        return run(), 100 * len(hundreds)

    def _rows(self, tx, run):
        if not self._relations:
            ours = (
                "SELECT array_agg(oid) FROM pg_class WHERE relnamespace = to_regnamespace(current_schema())"
            )
            [(self._relations,)] = self._read_so_far(tx, f"SELECT CAST(({ours}) AS TEXT)")
        every = f"unnest(CAST('{self._relations}' AS oid[])) AS one"
        ask = f"SELECT sum(pg_stat_get_xact_tuples_returned(one)) FROM {every}"
        [(before,)] = self._read_so_far(tx, ask)
        rows = run()
        return rows, self._read_so_far(tx, ask)[0][0] - before


def _sender():
    frame = inspect.currentframe()
    while frame := frame.f_back:
        path, name = Path(frame.f_code.co_filename), frame.f_code.co_qualname.partition(".<")[0]
        if path.is_relative_to(SOURCE) and not re.match(r"among|Query\.|\w+Connection\.", name):
            return f"{path.relative_to(SOURCE).as_posix()}: {name}"
    return "the test"


def fixed_statements():
    """Each statement in the source whose text does not depend on its caller, with its function."""
    for path in sorted(SOURCE.rglob("*.py")):
        if not re.search(r"\btx\.(execute|lock)|among\(tx", source := path.read_text()):
            continue
        place = path.relative_to(SOURCE)
        module = importlib.import_module(".".join(["rondel", *place.with_suffix("").parts]))
        for function in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)):
            # A text that is put into another one is only a part of a statement.
            parts = {
                ast.unparse(one.value) for one in ast.walk(function) if isinstance(one, ast.FormattedValue)
            }
            for node in ast.walk(function):
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in parts:
                    continue
                text = _text(node, vars(module))
                if text and re.match("SELECT |UPDATE |DELETE ", text):
                    yield f"{place.as_posix()}: {function.name}", text.replace("({})", "(?)")


def _text(node, constants):
    """Of an argument or an assigned value. A list of parameters is taken to have one."""
    if isinstance(node, ast.Call):
        given = [one for one in node.args if isinstance(one, ast.Constant | ast.JoinedStr)]
        return _text(ast.Assign(value=given[0]), constants) if given else None
    if not isinstance(node, ast.Assign) or not isinstance(node.value, ast.Constant | ast.JoinedStr):
        return None
    written = re.sub(r"\{marks\(\w+\)\}", "?", ast.unparse(node.value))
    try:
        return str(eval(written, dict(constants)))
    except NameError:
        return None
