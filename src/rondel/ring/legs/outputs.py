"""The files that a leg hands to the person: without secrets, and within the limits."""

import codecs
from collections.abc import Sequence

from rondel.common import limits
from rondel.common.ids import new_id
from rondel.common.secrets import Secrets
from rondel.core.ending import Finished
from rondel.core.entries import Json, LegFinished, LegPaused
from rondel.core.files import File, image_type
from rondel.core.outputs import UNKNOWN_TYPE, OutputFile, plain_type, safe_name, why_no_room
from rondel.core.state import RunState

_MOST_REFUSALS_TOLD = 5


def admit(result: Finished, state: RunState, secrets: Secrets) -> dict[str, File]:
    """Gives the result's files that are to be stored."""
    if result.entry.child and result.entry.outputs:
        _pass_up(result.entry, _so_far(state))
    return {**result.outputs, **admit_new(result.entry, result.attached, state, secrets)}


def admit_new(
    entry: LegFinished | LegPaused, attached: Sequence[File], state: RunState, secrets: Secrets
) -> dict[str, File]:
    """Lists the files in the entry, with what the model is told of them. Gives those to store."""
    if not attached:
        return {}
    so_far, stored, labels = _so_far(state), dict[str, File](), list[Json]()
    notes, refusals = [], []
    for file in attached:
        media_type = image_type(file.data) or _claimed_type(secrets.redact(file.media_type))
        name = safe_name(secrets.redact(file.name or ""), media_type)
        why = why_no_room(len(file.data), [*so_far, *labels])
        if why or (data := _without_secrets(file.data, secrets)) is None:
            refusals.append(f"[{name} was not given to the person: {why or 'it holds a secret'}.]")
            continue
        stored[id := new_id("file")] = File(data, media_type, name=name)
        labels.append(OutputFile(id=id, name=name, media_type=media_type, size=len(data)).to_json())
        notes.append(f"[The person is given the file {name}: {media_type}, {len(data):,} bytes.]")
    if (untold := len(refusals) - _MOST_REFUSALS_TOLD) > 0:
        refusals[_MOST_REFUSALS_TOLD:] = [f"[Nor were {untold:,} more files.]"]
    entry.outputs, entry.about_outputs = labels, "\n".join([*notes, *refusals])
    entry.flags = [*entry.flags, *["files_dropped"] * bool(refusals)]
    return stored


def _so_far(state: RunState) -> list[Json]:
    """The files of the legs that wait count too, since their place is promised."""
    return [*state.outputs, *(one for leg in state.open_legs if leg.pause for one in leg.pause.outputs)]


def _claimed_type(label: str) -> str:
    """A front end shows these four in the page, so only the bytes may say that a file is one."""
    claimed = plain_type(label)
    return UNKNOWN_TYPE if claimed in ("image/png", "image/jpeg", "image/gif", "image/webp") else claimed


def _pass_up(entry: LegFinished, so_far: Sequence[Json]) -> None:
    """A sub-agent's files stay stored with its run. Their names are free text, so its parent gets a count."""
    kept: list[Json] = []
    for label in entry.outputs:
        kept += [] if why_no_room(label["size"], [*so_far, *kept]) else [label]
    notes = [f"[The person is given {len(kept)} of this agent's files.]"]
    if len(kept) < len(entry.outputs):
        entry.flags = [*entry.flags, "files_dropped"]
        notes.append(
            f"[The rest are past the limit of {limits.OUTPUTS_PER_RUN} files or "
            f"{limits.OUTPUT_BYTES_PER_RUN:,} bytes for a run.]"
        )
    entry.outputs, entry.about_outputs = kept, "\n".join(notes)


def _without_secrets(data: bytes, secrets: Secrets) -> bytes | None:
    """None for a binary file that holds one, since an edit would break it."""
    if not secrets.forms:
        return data
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2])
    if encoding and len(data) % 2 == 0:
        return secrets.redact(data.decode(encoding, "surrogatepass")).encode(encoding, "surrogatepass")
    # Bytes that are not UTF-8 come back as they were, so text in an older encoding keeps it.
    text = data.decode(errors="surrogateescape")
    if b"\x00" not in data and not data.startswith(b"%PDF-"):
        return secrets.redact(text).encode(errors="surrogateescape")
    wide = (form.encode(one, "surrogatepass") for form in secrets.forms for one in ("utf-16-le", "utf-16-be"))
    return None if secrets.redact(text) != text or any(form in data for form in wide) else data
