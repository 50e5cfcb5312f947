"""The files of a message, as an agent with a workspace has them: on its disk, and in the prompt if short."""

from collections.abc import Sequence

from rondel.common.ids import digest
from rondel.core.entries import Json
from rondel.core.outputs import safe_name

FOLDER = "rondel-attachments"  # At the top of a workspace.
SAVED_SOURCE = "workspace"  # The mark from a workspace's file that a marked run wrote.
EXCERPT_CHARS = 4_000
_OWNER_CHARS = 8


def owner_prefix(tenant: str, user: str | None) -> str:
    """Starts the name of each of a person's folders, so that erasure finds them in a shared workspace."""
    return digest(tenant, user)[:_OWNER_CHARS]


def folder_for(tenant: str, user: str | None, file: Json) -> str:
    """It depends on no disk and no run, so every worker, retry and fork gives a file the same path."""
    return owner_prefix(tenant, user) + digest(tenant, user, file["digest"], file["name"])[:8]


def path_of(folder: str, name: str | None, media_type: str) -> str:
    return f"{FOLDER}/{folder}/{safe_name(name, media_type)}"


def excerpt(text: str) -> str:
    """Whole lines, unless the first is too long."""
    start = text[:EXCERPT_CHARS]
    return start if start == text else start.rpartition("\n")[0] or start


def as_placed(files: Sequence[Json], attachments: Sequence[Json]) -> list[Json]:
    """A message's files, each with its `path`. One that is too long for the prompt keeps only its start."""
    places = {one["id"]: one for one in attachments}
    return [_placed(file, places[file["id"]]) if file["id"] in places else file for file in files]


def _placed(file: Json, place: Json) -> Json:
    cut = {"text": excerpt(file["text"]), "excerpt": True} if place.get("cut") else {}
    return file | cut | {"path": path_of(place["folder"], file["name"], file["media_type"])}


def whereabouts(file: Json) -> str:
    """What the model is told of a file that has a path."""
    if "unread" in file:
        return f"[Attached, and in the workspace at {file['path']} (it cannot be shown here)]"
    if "excerpt" in file:
        return f"[Only its start is shown. Work on the whole file, in the workspace at {file['path']}]"
    return f"[Attached, and also in the workspace at {file['path']}]"
