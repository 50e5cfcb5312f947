"""One file of one run, for whoever may see that run."""

from rondel.common.errors import NotFound
from rondel.core.files import File
from rondel.store.journals import files, runs
from rondel.store.journals.runs import Where
from rondel.store.transaction import Transaction


def file_of(tx: Transaction, where: Where, id: str, *, workings: bool = True) -> File:
    """A file of the run's messages or outputs. With `workings`, also an image that a tool showed it."""
    state = runs.get(tx, where)
    later = [*state.mid_run, *(one.to_json() for one in state.unread)]
    listed = [*state.files, *state.outputs, *(file for one in later for file in one.get("files", ()))]
    if any(one["id"] == id for one in listed):
        found = files.listed(tx, state.identity.tenant, [id])
    else:
        found = files.of_run(tx, runs.find(tx, where), id) if workings else {}
    if id not in found:
        raise NotFound(f"The run {where.id} has no file {id[:100]!r}.")
    return found[id]
