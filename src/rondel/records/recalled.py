"""Takes a deleted thread's messages out of the person's other threads, which recalled them as episodes."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from rondel.common import jsontext
from rondel.core.journal import End
from rondel.guard.framing import REMOVED, SENTENCE_OPENS
from rondel.records.blanking import among, pages
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.writing import commit
from rondel.store.transaction import Transaction, marks, pack, unpack

# Shorter words, such as "Thank you", are in an answer by chance.
_LEAST_QUOTE_BYTES = 20
# As much of a message as tells it from others in the report of the `forget` tool, which gives no ids.
_OPENING_CHARS = 200
_BODIES = "SELECT run, seq, type, data, body FROM journal WHERE run IN ({}) AND body IS NOT NULL"
_REWRITE = "UPDATE journal SET body = ? WHERE run = ? AND seq = ?"


class Said(NamedTuple):
    # The ids of the memories that go, with episodes that have been forgotten or have expired since. A message
    # that was not yet learned was given to other turns under its run's id.
    gone: set[str]
    messages: set[str]
    facts: set[str]  # By id. Even those that stay were shown with the sentences that stated them.


def said_in(tx: Transaction, threads: Sequence[int]) -> Said:
    """What the person said on these threads, and what was remembered of it.

    Read it before they are blanked.
    """
    sql = (
        "SELECT runs.id, type, data, body FROM runs JOIN journal ON journal.run = runs.n "
        "WHERE thread IN ({}) AND type IN ('run.queued', 'run.ended', 'write_back.applied')"
    )
    episodes, messages, facts = set(), set[str](), set[str]()
    for id, type, data, body in among(tx, sql, threads):
        if type == "write_back.applied":
            report = json.loads(data)
            episodes.add(report.get("episode"))
            facts.update(report.get("added", ()), report.get("dropped", ()))
        elif body:
            episodes.add(id)
            said = unpack(body)
            texts = [said.get("input") or "", *(one["text"] for one in said.get("mid_run", ()))]
            messages.update(text.strip() for text in texts)
    # One whose facts are still to be found has no entry that names it.
    sql = (
        "SELECT memories.id FROM threads JOIN runs ON runs.thread = threads.n "
        "JOIN memories ON run_id = runs.id "
        'AND memories.tenant = threads.tenant AND memories."user" = threads."user" '
        "WHERE threads.n IN ({}) AND kind = 'episode'"
    )
    episodes.update(id for (id,) in among(tx, sql, threads))
    return Said(set(filter(None, episodes)), set(filter(None, messages)), facts)


def remove(tx: Transaction, threads: Sequence[int], said: Said) -> int:
    """Takes what was `said` out of these threads, which the caller has locked.

    Says how many runs it cancelled.
    """
    if not said.gone:
        return 0
    sql = "SELECT n, coalesce(root, n), thread FROM runs WHERE thread IN ({})"
    runs = {n: (top, thread) for n, top, thread in among(tx, sql, threads)}
    shown = {run for some in pages(list(runs)) for _, run, _ in _without_recalls(tx, some, said)}
    tops = {runs[n][0] for n in shown}
    # A worker holds its run's entries in memory, and would store them again as citations.
    sql = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE runs.n IN ({{}}) AND status = 'running'"
    for row in (running := among(tx, sql, sorted(tops))):
        commit.end(tx, ref(row), End("cancelled"))
    for some in pages(sorted(shown)):
        tx.execute_many(_REWRITE, _without_recalls(tx, some, said))
    for home in {runs[top][1] for top in tops}:
        unquote(tx, [n for n, (top, _) in runs.items() if runs[top][1] == home], said.messages)
    return len(running)


def remove_judged(tx: Transaction, threads: Sequence[int], facts: Collection[str]) -> None:
    """Takes these texts out of the write-backs that compared a new fact with them."""
    if not facts:
        return
    quotes = sorted({" ".join(text.split()) for text in facts}, key=len, reverse=True)
    sql = f"{_BODIES} AND type IN ('aside.requested', 'aside.replied')"
    for some in pages([n for (n,) in among(tx, "SELECT n FROM runs WHERE thread IN ({})", threads)]):
        calls = [row for row in among(tx, sql, some) if json.loads(row[3])["purpose"] == "judge"]
        bodies = [(unpack(body), run, seq) for run, seq, _, _, body in calls]
        _rewrite_without(tx, bodies, quotes)


def _rewrite_without(tx: Transaction, bodies: Iterable[tuple[Any, int, int]], quotes: Sequence[str]) -> None:
    changed = [(pack(new), run, seq) for old, run, seq in bodies if (new := _without(old, quotes)) != old]
    tx.execute_many(_REWRITE, changed)


def _without_recalls(tx: Transaction, runs: Sequence[int], said: Said) -> list[tuple[bytes, int, int]]:
    """The new body of each pack, result and list of citations that holds one of the episodes."""
    signs = [*said.gone, *(f'said: "{_opening(message)}' for message in said.messages)]
    sign = re.compile("|".join(map(re.escape, signs)))
    sql = f"{_BODIES.format(marks(runs))} AND type IN ('turn.packed', 'leg.finished', 'run.ended')"
    legs, changed = set[tuple[int, str]](), []
    for run, seq, type, stored_data, stored in tx.execute(f"{sql} ORDER BY run, seq", runs):
        data, body = json.loads(stored_data), unpack(stored)
        if type == "turn.packed":
            for marker, item in data["items"].items():
                if item["id"] in said.gone:
                    body["items"][marker]["text"], kept = REMOVED, ""
                elif item["id"] in said.facts:
                    body["items"][marker]["text"] = _without_sentence(body["items"][marker]["text"])
                    kept = f".*?(?:\\n> .*?)*?{re.escape(SENTENCE_OPENS)}"
                else:
                    continue
                body["text"] = re.sub(
                    rf"(?m)^(\[{marker}\] {kept}).*(?:\n> .*)*", rf"\1{REMOVED}", body["text"]
                )
        elif type == "leg.finished" and sign.search(body["text"]):
            lines = body["text"].split("\n")
            body["text"] = "\n".join(REMOVED if sign.search(line) else line for line in lines)
            legs.add((run, data["leg"]))
        elif type == "run.ended":
            for citation in body.get("citations", ()):
                if citation["id"] in said.gone or (run, citation["id"]) in legs:
                    citation["text"] = REMOVED
                elif citation["id"] in said.facts:
                    citation["text"] = _without_sentence(citation["text"])
        if body != unpack(stored):
            changed.append((pack(body), run, seq))
    return changed


def _without_sentence(shown: str) -> str:
    fact, opens, _ = shown.partition(SENTENCE_OPENS)
    return fact + opens + REMOVED if opens else fact


def _opening(message: str) -> str:
    line = " ".join(message.split())
    return f'{line}"' if len(line) <= _OPENING_CHARS else line[:_OPENING_CHARS]


def unquote(tx: Transaction, runs: Sequence[int], messages: Collection[str]) -> None:
    """Removes the messages where one thread's answers and summaries repeat them word for word."""
    sql = f"{_BODIES} AND type = 'run.queued' AND (SELECT root FROM runs WHERE n = run) IS NULL"
    own = [unpack(row[-1]).get("input") or "" for row in among(tx, sql, runs)]
    forms = {form for one in messages for form in (one, " ".join(one.split()))}
    quotes = [
        quote
        for quote in sorted(forms, key=len, reverse=True)
        if len(pack(quote)) >= _LEAST_QUOTE_BYTES and not any(quote in one for one in own)
    ]
    # A run that waits must go on with the very calls that it asked about.
    ended = [n for (n,) in among(tx, "SELECT n FROM runs WHERE n IN ({}) AND ended_at IS NOT NULL", runs)]
    for some in pages(ended):
        bodies = [(unpack(body), run, seq) for run, seq, _, _, body in among(tx, _BODIES, some)]
        _rewrite_without(tx, bodies, quotes)
    _unquote_deliveries(tx, ended, quotes)


def _unquote_deliveries(tx: Transaction, runs: Sequence[int], quotes: Sequence[str]) -> None:
    """A webhook that is still to be sent holds a copy of the run's answer and citations."""
    sql = "SELECT id, run, body FROM deliveries WHERE run IN ({}) AND approval = '' AND body IS NOT NULL"
    for id, run, body in among(tx, sql, runs):
        ends = among(tx, f"{_BODIES} AND type = 'run.ended'", [run])
        cited = [one for end in ends for one in unpack(end[-1]).get("citations", ())]
        gone = {one["marker"]: one["text"] for one in cited if one["text"].endswith(REMOVED)}
        sent = _without(json.loads(bytes(body)), quotes)
        for citation in sent["citations"]:
            if citation["marker"] in gone:
                citation["text"] = gone[citation["marker"]]
        if sent != json.loads(bytes(body)):
            tx.execute("UPDATE deliveries SET body = ? WHERE id = ?", (jsontext.wire(sent), id))


def _without(value: Any, quotes: Iterable[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(one, quotes) for name, one in value.items()}
    if isinstance(value, list):
        return [_without(one, quotes) for one in value]
    if isinstance(value, str):
        for quote in quotes:
            value = value.replace(quote, REMOVED)
    return value
