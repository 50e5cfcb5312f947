"""The bytes of attached files, of images from tools and of outputs. Each belongs to one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from rondel.common.ids import new_id
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, marks, pack, unpack


def save(tx: Transaction, run: RunRef, files: Mapping[str, File]) -> None:
    tenant = escape(run.identity.tenant)
    tx.execute_many(
        "INSERT INTO files (id, tenant, run, label, data) VALUES (?, ?, ?, ?, ?)",
        [(id, tenant, run.n, pack([file.media_type, file.name]), file.data) for id, file in files.items()],
    )


def save_attached(tx: Transaction, run: RunRef, files: Mapping[str, File], labels: Sequence[Json]) -> None:
    """A message's files. Some quote other messages of a chat, and erasing their authors must find them."""
    save(tx, run, files)
    for label in (one for one in labels if "author" in one):
        tx.execute(
            'INSERT INTO chat_quotes (run, file, tenant, "user", quote) VALUES (?, ?, ?, ?, ?)',
            (run.n, label["id"], escape(run.identity.tenant), escape(label["author"]), label["digest"]),
        )


def read(tx: Transaction, run: RunRef, ids: Sequence[str]) -> dict[str, File]:
    """Only those of the run's own thread. One that was erased is left out."""
    rows = tx.execute(
        "SELECT files.id, label, data FROM files JOIN runs ON runs.n = files.run "
        f"WHERE thread = ? AND files.id IN ({marks(ids)})",
        (run.thread, *map(escape, ids)),
    )
    return _by_id(rows)


def listed(tx: Transaction, tenant: str, ids: Sequence[str]) -> dict[str, File]:
    """For ids that were read from a run's own journal. Such a file may be stored with its sub-agent's run."""
    sql = f"SELECT id, label, data FROM files WHERE tenant = ? AND id IN ({marks(ids)})"
    return _by_id(tx.execute(sql, (escape(tenant), *map(escape, ids))) if ids else [])


def of_run(tx: Transaction, run: RunRef, id: str) -> dict[str, File]:
    return _by_id(
        tx.execute("SELECT id, label, data FROM files WHERE id = ? AND run = ?", (escape(id), run.n))
    )


def _by_id(rows: Sequence[Any]) -> dict[str, File]:
    return {id: File(data, unpack(label)[0], name=unpack(label)[1]) for id, label, data in rows}


def copies(tx: Transaction, run: RunRef, labels: Sequence[Json]) -> tuple[list[Json], dict[str, File]]:
    """A message's files under new ids, for another run to have."""
    new_ids = {label["id"]: new_id("file") for label in labels}
    found = read(tx, run, list(new_ids)) if new_ids else {}
    relabelled = [label | {"id": new_ids[label["id"]]} for label in labels]
    return relabelled, {new_ids[old]: file for old, file in found.items()}
