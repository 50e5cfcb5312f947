"""A person's messages in a group chat, where they were given to other people's runs."""

from collections.abc import Sequence
from typing import Any

from rondel.core.entries import Json
from rondel.core.journal import End
from rondel.guard.framing import REMOVED
from rondel.records import recalled
from rondel.records.blanking import among
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.writing import commit, queue
from rondel.store.transaction import Transaction, pack, unescape, unpack

_THEIRS = 'chat_quotes.tenant = ? AND chat_quotes."user" = ?'
_BLANK = {"name": None, "digest": "", "text": REMOVED, "erased": True}


def exported(tx: Transaction, person: tuple[str, str]) -> list[Json]:
    """The person's messages that others' runs were given, each once, and without saying whose runs."""
    sql = f"SELECT quote, data FROM chat_quotes JOIN files ON files.id = file WHERE {_THEIRS} ORDER BY file"
    return [{"text": bytes(data).decode()} for data in dict(tx.execute(sql, person)).values()]


def erase(tx: Transaction, person: tuple[str, str], thread: str | None = None) -> int:
    """Removes the person's messages from others' runs, on all threads or on those of one name.

    Says from how many.
    """
    if not (threads := sorted({row[2] for row in _held(tx, person, thread)})):
        return 0
    for n in threads:
        queue.lock_thread(tx, n)
    # A worker holds its thread's turns in memory, and would go on showing them to its model.
    running = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE thread IN ({{}}) AND status = 'running'"
    for row in among(tx, running, threads):
        commit.end(tx, ref(row), End("cancelled"))
    found = _held(tx, person, thread)  # A message that such a run had not read is now a run too.
    among(tx, "DELETE FROM files WHERE id IN ({})", [row[1] for row in found])
    tx.execute_many("DELETE FROM chat_quotes WHERE run = ? AND file = ?", [row[:2] for row in found])
    for n in threads:
        runs = [run for (run,) in tx.execute("SELECT n FROM runs WHERE thread = ?", (n,))]
        runs += [run for (run,) in among(tx, "SELECT n FROM runs WHERE root IN ({})", runs)]
        recalled.unquote(tx, runs, _blank(tx, runs, unescape(person[1])))
    return len({row[0] for row in found})


def _held(tx: Transaction, person: tuple[str, str], thread: str | None) -> list[Any]:
    sql = f"SELECT run, file, thread, name FROM {WITH_THREADS} JOIN chat_quotes ON run = runs.n"
    return [row for row in tx.execute(f"{sql} WHERE {_THEIRS}", person) if thread in (None, row[3])]


def _blank(tx: Transaction, runs: Sequence[int], author: str) -> set[str]:
    """Blanks their files' labels, wherever these runs have one, and gives the texts that those held."""
    said = set()

    def without(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(without, value)]
        if not isinstance(value, dict):
            return value
        if value.get("author") == author and value.keys() >= {"id", "digest", "text"}:
            said.add(value["text"])
            return {key: one for key, one in value.items() if key != "author"} | _BLANK
        return {key: without(one) for key, one in value.items()}

    for table, key in (("journal", "seq"), ("mailbox", "id")):
        rows = among(
            tx, f"SELECT body, run, {key} FROM {table} WHERE run IN ({{}}) AND body IS NOT NULL", runs
        )
        tx.execute_many(
            f"UPDATE {table} SET body = ? WHERE run = ? AND {key} = ?",
            [(pack(without(unpack(body))), *place) for body, *place in rows if pack(author) in bytes(body)],
        )
    return said
