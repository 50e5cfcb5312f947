"""Brings the store up to date with the files.

Text goes in first, each file whole, and vectors follow in batches. So a sync that is killed loses one
batch at most, and what it stored can already be found by its words.
"""

import asyncio
import random

from rondel.embedding.vectors import Vectors
from rondel.knowledge import folders, pgvector, tables
from rondel.knowledge.progress import Progress
from rondel.knowledge.results import Report
from rondel.knowledge.tables import Edit, FileRow
from rondel.settings.knowledge import Knowledge
from rondel.store.database import Database

_ROUNDS = 3
_FILES_PER_WRITE = 50
_PASSAGES_PER_WRITE = 2_000
_VECTORS_PER_WRITE = 64


async def sync(db: Database, vectors: Vectors, knowledge: Knowledge, progress: Progress) -> Report:
    report = Report(knowledge.name)
    # Where another sync got to a file first, it may have read an older one, so look again.
    for _ in range(_ROUNDS if knowledge.paths else 0):
        if await _Files(db, knowledge, report, progress).update():
            break
    stored = await db.read(tables.files, knowledge.name)
    report.skipped |= {source: row.problem for source, row in stored.items() if row.problem}
    report.unchanged = len(stored.keys() - {*report.added, *report.changed, *report.skipped})
    report.passages = sum(row.passages for row in stored.values())

    model = await db.read(tables.embedded_by, knowledge.name)
    if model != vectors.name:
        available = await asyncio.to_thread(lambda: vectors.available)
        if available:
            report.embedded = await embed(db, vectors, knowledge.name, progress)
        elif model is None or report.changed or report.removed:
            await db.write(tables.settle, knowledge.name, vectors.name)
    return report


async def clear(db: Database, vectors: Vectors, name: str) -> Report:
    report = Report(name)
    while stored := await db.read(tables.files, name):
        made = await db.write(tables.apply, name, [Edit(source, row, None) for source, row in stored.items()])
        report.removed += [edit.source for edit in made]
    await db.write(tables.settle, name, vectors.name)
    return report


async def embed(db: Database, vectors: Vectors, name: str, progress: Progress) -> int:
    """Gives a vector to each passage that has none from this model. Returns how many it made."""
    wanted = await db.read(tables.unembedded, name, vectors.name)
    # Processes that sync at once each take their own order, and so share the work.
    random.shuffle(wanted)
    made = 0
    for start in range(0, len(wanted), _VECTORS_PER_WRITE):
        batch = wanted[start : start + _VECTORS_PER_WRITE]
        if texts := await db.read(tables.to_embed, name, vectors.name, batch):
            rows = (await vectors.embed(list(texts.values()))).astype("<f4")
            packed = {meaning: row.tobytes() for meaning, row in zip(texts, rows, strict=True)}
            await db.write(tables.add_vectors, name, vectors.name, packed)
            made += len(texts)
        progress("embedding", start + len(batch), len(wanted))
    await db.write(tables.settle, name, vectors.name)
    await pgvector.refresh(db, name, vectors.name)
    return made


class _Files:
    def __init__(self, db: Database, knowledge: Knowledge, report: Report, progress: Progress) -> None:
        self._db, self._knowledge, self._report, self._progress = db, knowledge, report, progress
        self._edits: list[Edit] = []
        self._overtaken = False

    async def update(self) -> bool:
        """False if another sync changed a file's rows first."""
        stored = await self._db.read(tables.files, self._knowledge.name)
        scan = await asyncio.to_thread(folders.scan, self._knowledge)
        self._report.skipped, self._report.ignored = scan.skipped, scan.ignored
        due = [
            (source, found)
            for source, found in scan.files.items()
            if not found.settled or source not in stored or stored[source].stamp != found.stamp
        ]
        for done, (source, found) in enumerate(due, 1):
            await self._read(source, found, stored.get(source))
            self._progress("reading", done, len(due))
        for source, row in stored.items():
            if scan.lacks(source) and (folder := scan.emptied(source, row)):
                self._report.skipped[str(folder)] = (
                    f"{folder} holds no documents, and may not be mounted, so its passages are kept. "
                    f"To drop them, run `rondel knowledge clear {self._knowledge.name}` and sync again"
                    f"{', or delete the folder' * (folder not in self._knowledge.paths)}."
                )
            elif scan.lacks(source):
                self._edits.append(Edit(source, row, None))
        await self._write()
        return not self._overtaken

    async def _read(self, source: str, found: folders.SourceFile, before: FileRow | None) -> None:
        try:
            after, passages = await folders.read(self._knowledge.name, source, found, before)
        except OSError as error:
            # An unreadable file may be unchanged, so its stored passages stay.
            self._report.skipped[source] = f"{source} cannot be read: {error.strerror}."
            return
        if after != before:
            self._edits.append(Edit(source, before, after, passages))
        held = sum(len(edit.passages or ()) for edit in self._edits)
        if len(self._edits) >= _FILES_PER_WRITE or held >= _PASSAGES_PER_WRITE:
            await self._write()

    async def _write(self) -> None:
        edits, self._edits = self._edits, []
        made = await self._db.write(tables.apply, self._knowledge.name, edits) if edits else []
        self._overtaken |= len(made) < len(edits)
        for source, before, after, passages in made:
            if after is None:
                self._report.removed.append(source)
            elif passages is not None:
                is_new = before is None or (before.problem and not before.passages)
                (self._report.added if is_new else self._report.changed).append(source)
