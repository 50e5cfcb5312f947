"""A person's messages in a group chat, where they were given to other people's runs."""

from rondel.core.entries import Json
from rondel.core.journal import End
from rondel.guard.framing import REMOVED
from rondel.records import quotes
from rondel.records.blanking import among
from rondel.store.journals import commit
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.transaction import Transaction, pack, unpack

_THEIRS = 'chat_quotes.tenant = ? AND chat_quotes."user" = ?'


def exported(tx: Transaction, person: tuple[str, str]) -> list[Json]:
    """Each once, with nothing of whose run it was given to."""
    sql = f"SELECT quote, data FROM chat_quotes JOIN files ON files.id = file WHERE {_THEIRS} ORDER BY file"
    return [{"text": bytes(data).decode()} for data in dict(tx.execute(sql, person)).values()]


def erase(tx: Transaction, person: tuple[str, str], thread: str | None = None) -> int:
    """All of them, or those on threads of this name. Says how many runs held one."""
    sql = (
        f"SELECT run, file, thread, name FROM {WITH_THREADS} JOIN chat_quotes ON run = runs.n WHERE {_THEIRS}"
    )
    found = [row for row in tx.execute(sql, person) if thread in (None, row[3])]
    files, said = {row[1] for row in found}, set()
    threads = sorted({row[2] for row in found})
    for n in threads:
        tx.lock("SELECT 1 FROM threads WHERE n = ?", (n,))
    # A worker holds its thread's turns in memory, and would go on showing them to its model.
    running = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE thread IN ({{}}) AND status = 'running'"
    for row in among(tx, running, threads):
        commit.end(tx, ref(row), End("cancelled"))
    holders = sorted({row[0] for row in found})
    for run, stored in among(tx, "SELECT run, body FROM journal WHERE run IN ({}) AND seq = 1", holders):
        body = unpack(stored)
        for at, label in enumerate(body["files"]):
            if label["id"] in files:
                said.add(label["text"])
                blank = {"name": None, "digest": "", "text": REMOVED, "erased": True}
                body["files"][at] = {key: one for key, one in label.items() if key != "author"} | blank
        tx.execute("UPDATE journal SET body = ? WHERE run = ? AND seq = 1", (pack(body), run))
    among(tx, "DELETE FROM files WHERE id IN ({})", sorted(files))
    tx.execute_many("DELETE FROM chat_quotes WHERE run = ? AND file = ?", [row[:2] for row in found])
    for n in threads:
        runs = [run for (run,) in tx.execute("SELECT n FROM runs WHERE thread = ?", (n,))]
        below = among(tx, "SELECT n FROM runs WHERE root IN ({})", runs)
        quotes.unquote(tx, [*runs, *(run for (run,) in below)], said)
    return len(holders)
