"""A run as a file, which replays with no database."""

import asyncio
import base64
import json
import os
from pathlib import Path
from typing import Any

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.common.secrets import without_named_secrets
from rondel.core.calls.messages import Preamble
from rondel.core.encoding import Stored, decode, encode
from rondel.core.entries import Entry, Identity, LegFinished, RunHandedOff, RunQueued, RunStarted, Unknown
from rondel.core.files import File
from rondel.core.history import Recording, Summary
from rondel.reading import read_text
from rondel.replay.replaying import ended
from rondel.service.runtime import Service
from rondel.workflows.results import without_secrets

FORMAT = "rondel-run"
VERSION = 1

# A replay reads none of these.
_LEFT_OUT = ("usage", "preview", "schema", "by", "traceback")


async def export(runtime: Service, id: str, *, user: str | None = None, tenant: str | None = None) -> str:
    """An ended run as the text of a fixture. It is unguarded, and holds all the text that the run saw."""
    return await asyncio.to_thread(text_of, await ended(runtime, id, user, tenant, "exported"))


def text_of(recording: Recording) -> str:
    text = json.dumps(
        {"format": FORMAT, "version": VERSION, **_to_json(recording)}, indent=2, ensure_ascii=False
    )
    # Half a surrogate pair becomes its JSON escape.
    return text.encode("utf-8", "backslashreplace").decode() + "\n"


def read(path: str | os.PathLike[str]) -> Recording:
    again = "Make it again with `rondel runs export`."
    try:
        fixture = json.loads(read_text(Path(path), limits.IMPORT_BYTES))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}. {again}") from None
    if not isinstance(fixture, dict) or fixture.get("format") != FORMAT:
        raise ConfigError(f"{path} is not a run's fixture. Make one with `rondel runs export`.")
    if fixture.get("version") != VERSION:
        raise ConfigError(
            f"{path} has the format version {fixture.get('version')!r}, and this release reads {VERSION}. "
            "Upgrade Rondel, or export the run again."
        )
    try:
        recording = from_json(fixture)
        gap = recording.gap() or next(filter(None, map(_lacks, recording.tree())), None)
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise ConfigError(f"{path} is damaged ({type(error).__name__}: {error}). {again}") from None
    if gap:
        raise ConfigError(f"{path} lacks {gap}. {again}")
    return recording


def _lacks(recording: Recording) -> str | None:
    state = recording.state
    if not state.ended or state.request or not isinstance(recording.entries[0], RunQueued):
        return "some of its entries"
    if any(leg.outcome is None for leg in state.legs.values()):
        return "the result of a call"
    return "its instructions and tools" if state.started and not recording.preamble else None


def _to_json(recording: Recording) -> dict[str, Any]:
    parts = {
        "run": recording.identity._asdict(),
        "pin": recording.preamble and recording.preamble.to_json(),
        "earlier_pins": [one.to_json() for one in recording.earlier_preambles],
        "summary": recording.summary and recording.summary._asdict(),
        "history": {turn: [*map(_entry, entries)] for turn, entries in recording.turn_entries.items()},
        "journal": [_entry(entry, with_context=_reads_context(recording)) for entry in recording.entries],
        "sub_agents": [*map(_to_json, recording.children.values())],
        "images": {
            id: {
                "name": one.name,
                "media_type": one.media_type,
                "base64": base64.b64encode(one.data).decode(),
            }
            for id, one in recording.images.items()
        },
    }
    return {name: part for name, part in parts.items() if part}


def _reads_context(recording: Recording) -> bool:
    """Whether its replay runs a user's code that is given the context."""
    return any(
        run.state.reason == "policy"
        or run.state.is_workflow
        or any(isinstance(entry, RunStarted | RunHandedOff) and entry.varies for entry in run.entries)
        for run in recording.tree()
    )


def _entry(entry: Entry, *, with_context: bool = False) -> dict[str, Any]:
    stored = encode(entry)
    body = stored.body and {name: value for name, value in stored.body.items() if name not in _LEFT_OUT}
    if body and isinstance(entry, LegFinished) and entry.value:
        body["value"] = without_secrets(entry.value)
    # The context is the application's own data, and may hold credentials.
    if body and (context := body.pop("context", None)) and with_context:
        body["context"] = without_named_secrets(context)
    return stored._replace(body=body)._asdict()


def from_json(fixture: dict[str, Any]) -> Recording:
    children = map(from_json, fixture.get("sub_agents", ()))
    return Recording(
        Identity(**fixture["run"]),
        _entries(fixture["journal"]),
        Preamble(**fixture["pin"]) if "pin" in fixture else None,
        {int(turn): _entries(entries) for turn, entries in fixture.get("history", {}).items()},
        Summary(**fixture["summary"]) if "summary" in fixture else None,
        {
            id: File(base64.b64decode(one["base64"]), one["media_type"], name=one["name"])
            for id, one in fixture.get("images", {}).items()
        },
        {child.identity.id: child for child in children},
        [Preamble(**one) for one in fixture.get("earlier_pins", ())],
    )


def _entries(listed: list[dict[str, Any]]) -> list[Entry]:
    entries = [decode(*Stored(**one)) for one in listed]
    if unknown := [
        one["type"] for one, entry in zip(listed, entries, strict=True) if isinstance(entry, Unknown)
    ]:
        raise ValueError(f"there is no entry type {unknown[0]!r}")
    return entries
