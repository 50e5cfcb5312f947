"""Finds the runs that hold something forgotten or corrected, and marks how much of each no model may see."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from rondel.core import entries as e
from rondel.core.calls.messages import Call, Text
from rondel.core.entries import UNFINISHED
from rondel.core.withheld import ANSWER, MESSAGE, NOTHING, PACK
from rondel.memory.removing.subject import Subject, sentences
from rondel.memory.rows import THEIRS, PersonKey
from rondel.store.journals import journal
from rondel.store.transaction import Transaction, marks

_READ = "'run.queued', 'turn.packed', 'model.replied', 'leg.finished', 'run.steered'"
_RUNS_AT_ONCE = 200


@dataclass
class Traces:
    """What to know a memory by in a journal."""

    ids: Collection[str] = ()
    stated_in: Collection[str] = ()  # Runs.
    said: Subject = field(default_factory=Subject)  # Looked for everywhere,
    repeated: Subject = field(default_factory=Subject)  # in the answers of the threads that stated it,
    unlearned: Subject = field(default_factory=Subject)  # and in the messages whose write-back is due.
    asked_in: str | None = None  # The run that asked to forget it.
    unrelated: Collection[str] = ()  # Runs whose message has one of its words, but another meaning.


class Withheld(NamedTuple):
    """The mark that forgetting leaves on a run."""

    extent: int
    learnable: list[int]  # The places of the sentences that may still be learned from.
    at: float


class _Run(NamedTuple):
    n: int
    id: str
    thread: int
    status: str
    has_write_back: bool

    @property
    def is_under_way(self) -> bool:
        return self.status in UNFINISHED


def mark_of(tx: Transaction, who: PersonKey, run_id: str) -> Withheld | None:
    sql = f"SELECT extent, learnable, at FROM withheld WHERE {THEIRS} AND run_id = ?"
    found = tx.execute(sql, (*who, run_id))
    return Withheld(found[0][0], json.loads(found[0][1]), found[0][2]) if found else None


def learnable(tx: Transaction, who: PersonKey, run_id: str, message: str, said_at: float) -> str:
    """What a model may read of a message whose write-back is due."""
    # Version 0.1.0 marked no runs, so any message from before one of its forgets may hold the thing.
    if tx.execute(f"SELECT 1 FROM people WHERE {THEIRS} AND unmarked_until >= ?", (*who, said_at)):
        return ""
    mark = mark_of(tx, who, run_id)
    if mark is None or mark.extent < MESSAGE:
        return message
    return " ".join(one for place, one in enumerate(sentences(message)) if place in mark.learnable)


def withhold(tx: Transaction, who: PersonKey, traces: Traces, now: float) -> set[str]:
    """Gives the runs that were still to be learned from, and whose messages `traces.unlearned` found.

    A run that is still to be learned from gets a mark even if it is clean, which lets it be learned.
    """
    runs = [
        _Run(*row)
        for row in tx.execute(
            "SELECT runs.n, id, thread, status, "
            "EXISTS (SELECT 1 FROM jobs WHERE run = runs.n AND kind = 'write_back') "
            f"FROM threads JOIN runs ON thread = threads.n WHERE threads.{THEIRS} AND root IS NULL "
            "ORDER BY runs.n",
            who,
        )
    ]
    stating = {run.thread for run in runs if run.id in traces.stated_in}
    touched: set[int] = set()
    ids, caught = set(traces.ids), set[str]()
    for run, entries in _journals(tx, runs):
        is_due = run.is_under_way or run.has_write_back
        if run.id == traces.asked_in and not ids:
            continue  # Nothing was found, and the person may need this turn to say what they meant.
        subjects = [*[traces.said] * (run.id not in traces.unrelated), *[traces.unlearned] * is_due]
        message = said_in(entries)
        if run.id in traces.stated_in or run.id == traces.asked_in or _any_in(subjects, message):
            extent = MESSAGE
            ids.add(run.id)  # Until it was learned, later turns were given the message under this id.
            if is_due and run.id != traces.asked_in and traces.unlearned.is_in(message):
                caught.add(run.id)
        else:
            subjects = [traces.said, *[traces.repeated] * (run.thread in stating)]
            subjects += [traces.unlearned] * bool(caught and run.thread in touched)
            extent = _extent(entries, ids, subjects, run.thread in touched)
        # An answer that is being written may yet repeat what its run was shown.
        if run.is_under_way and run.status != "queued" and (extent or run.thread in touched):
            extent = max(extent, ANSWER)
        if extent >= ANSWER:
            touched.add(run.thread)
        if extent or is_due:
            clean = _clean(message, [traces.said, traces.unlearned]) if is_due else []
            _store(tx, who, run.id, Withheld(extent, clean, now))
    return caught


def said_in(entries: Iterable[e.Entry]) -> str:
    """As `RunState.said`, from only the entries that hold the person's words."""
    texts: list[str | None] = []
    for one in entries:
        if isinstance(one, e.RunQueued | e.RunSteered):
            texts.append(one.input if isinstance(one, e.RunQueued) else one.text)
        elif isinstance(one, e.LegFinished):
            texts += (answer["text"] for answer in one.answers)
    return "\n\n".join(filter(None, texts))


def _journals(tx: Transaction, runs: list[_Run]) -> Iterator[tuple[_Run, list[e.Entry]]]:
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        some = {run.n: run for run in runs[start : start + _RUNS_AT_ONCE]}
        found = tx.execute(
            f"SELECT run, {journal.COLUMNS} FROM journal WHERE run IN ({marks(list(some))}) "
            f"AND type IN ({_READ}) AND body IS NOT NULL ORDER BY run, seq",
            list(some),
        )
        for n, theirs in groupby(found, key=lambda row: row[0]):
            yield some[n], [journal.entry(*row[1:]) for row in theirs]


def _any_in(subjects: list[Subject], text: str, *, surely: bool = False) -> bool:
    return any(subject.is_in(text, surely=surely) for subject in subjects)


def _extent(entries: list[e.Entry], ids: Collection[str], subjects: list[Subject], saw_it: bool) -> int:
    """An answer may put a memory in other words, so it goes if the search gave its run that memory.

    Where the run never saw it, in its thread or in its pack, one shared word is taken for chance.
    """
    extent, was_given = NOTHING, False
    for entry in entries:
        match entry:
            case e.RunQueued():
                came_with = [one.get("text", "") for one in entry.files]
                if _any_in(subjects[:1], "\n".join(came_with)):
                    return MESSAGE
                if _any_in(subjects, "\n".join(one["content"] for one in entry.history)):
                    extent = ANSWER
            case e.RunSteered():
                if _any_in(subjects[:1], "\n".join(one.get("text", "") for one in entry.files)):
                    return MESSAGE
            case e.TurnPacked():
                was_given = _gave(entry, ids, subjects[0])
                if was_given or _any_in(subjects, entry.text):
                    extent = max(extent, PACK)
            case e.ModelReplied():
                written = "\n".join(map(_written, entry.parts))
                if was_given or _any_in(subjects, written, surely=not (saw_it or extent)):
                    return ANSWER
            case e.LegFinished():
                if any(f"id {id})" in entry.text for id in ids) or _any_in(subjects, entry.text):
                    return ANSWER
    return extent


def _gave(pack: e.TurnPacked, ids: Collection[str], subject: Subject) -> bool:
    """Another fact from the same sentence was shown with that sentence."""
    return any(
        one["id"] in ids or subject.is_in(pack.sources.get(marker, {}).get("text", ""), surely=True)
        for marker, one in pack.items.items()
        if one["kind"] == "memory"
    )


def _written(part: Any) -> str:
    written = part.arguments if isinstance(part, Call) else part.text if isinstance(part, Text) else ""
    try:  # Arguments and typed answers are JSON, which may spell any letter as an escape.
        return json.dumps(json.loads(written), ensure_ascii=False).replace("\\n", " ")
    except (ValueError, RecursionError):
        return written


def _clean(message: str, subjects: list[Subject]) -> list[int]:
    """The places of the sentences on other matters. If none can be told from the rest, there are none."""
    every = sentences(message)
    clean = [place for place, one in enumerate(every) if not _any_in(subjects, one)]
    return clean if len(clean) < len(every) else []


def _store(tx: Transaction, who: PersonKey, run_id: str, mark: Withheld) -> None:
    if (was := mark_of(tx, who, run_id)) and was.extent == MESSAGE:
        still = [one for one in was.learnable if mark.extent < MESSAGE or one in mark.learnable]
        mark = mark._replace(learnable=still)
    tx.execute(
        'INSERT INTO withheld VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, "user", run_id) '
        "DO UPDATE SET extent = excluded.extent, learnable = excluded.learnable, at = excluded.at",
        (*who, run_id, max(mark.extent, was.extent if was else NOTHING), json.dumps(mark.learnable), mark.at),
    )
