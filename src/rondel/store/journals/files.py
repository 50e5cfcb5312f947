"""The bytes of attached files and of images from tools. Each belongs to one run."""

from collections.abc import Mapping, Sequence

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


def read(tx: Transaction, run: RunRef, ids: Sequence[str]) -> dict[str, File]:
    """Only those of the run's own thread. One that was erased is left out."""
    rows = tx.execute(
        "SELECT files.id, label, data FROM files JOIN runs ON runs.n = files.run "
        f"WHERE thread = ? AND files.id IN ({marks(ids)})",
        (run.thread, *map(escape, ids)),
    )
    return {id: File(data, unpack(label)[0], name=unpack(label)[1]) for id, label, data in rows}


def copies(tx: Transaction, run: RunRef, labels: Sequence[Json]) -> tuple[list[Json], dict[str, File]]:
    """A message's files under new ids, for another run to have."""
    new_ids = {label["id"]: new_id("file") for label in labels}
    found = read(tx, run, list(new_ids)) if new_ids else {}
    relabelled = [label | {"id": new_ids[label["id"]]} for label in labels]
    return relabelled, {new_ids[old]: file for old, file in found.items()}
