"""Judges a chaos run from the tables, the tools' effects and the provider's bill. It uses none of Rondel."""

import itertools
import json
from collections import Counter, defaultdict
from decimal import Decimal
from typing import NamedTuple

KINDS = ("lost", "repeated", "unapproved", "second commit", "out of order", "over a cap")


class Run(NamedTuple):
    ref: str  # USER-THREAD-PLACE, where PLACE is its place in the order of submission.
    status: str
    turn: int | None
    entries: list

    def of_type(self, *types):
        return [(at, data) for _, type, at, data in self.entries if type in types]


def check(connection, accepted, effects, bill, *, cap, price, passes):
    """`accepted` has the id that each REF was given. Gives what is wrong, by kind, and some counts."""
    wrong = {kind: [] for kind in KINDS}
    journals = defaultdict(list)
    for id, seq, type, at, data in connection.execute(
        "SELECT id, seq, type, at, data FROM journal JOIN runs ON runs.n = run ORDER BY run, seq"
    ):
        journals[id].append((seq, type, at, json.loads(data)))
    rows = {id: rest for id, *rest in connection.execute("SELECT id, status, turn FROM runs")}
    wrong["lost"] += [ref for ref, id in accepted.items() if id not in rows]
    wrong["repeated"] += [f"{id} was never accepted" for id in rows.keys() - set(accepted.values())]
    runs = [Run(ref, *rows[id], journals[id]) for ref, id in accepted.items() if id in rows]

    done = Counter(line.split()[1] for line in effects)
    refunded = {line.split()[1] for line in effects if line.startswith("refund")}
    threads = defaultdict(list)
    for run in runs:
        threads[run.ref.rpartition("-")[0]].append(run)
        for kind in _faults_of(run, done[run.ref], run.ref in refunded, passes):
            wrong[kind].append(run.ref)
    wrong["out of order"] += [name for name, theirs in threads.items() if not _in_order(theirs)]
    for name, unfinished, turns in connection.execute("SELECT name, unfinished, next_turn FROM threads"):
        theirs = threads[name]
        still_open = sum(not run.of_type("run.ended") for run in theirs)
        if unfinished < still_open or turns > sum(run.turn is not None for run in theirs):
            wrong["second commit"].append(f"thread {name}")

    billed = Counter()
    for at, ref, tokens_in, tokens_out in map(str.split, bill):
        usd = Decimal(int(tokens_in) * price["input"] + int(tokens_out) * price["output"]) / 10**6
        billed[ref.partition("-")[0], float(at) // 86_400] += usd
    wrong["over a cap"] += [f"{user} was billed ${usd}" for (user, _), usd in billed.items() if usd > cap]

    counts = Counter(run.status for run in runs)
    counts["effects"] = len(effects)
    for run in runs:
        counts["approvals"] += len(run.of_type("approval.decided"))
        counts["takeovers"] += sum("last_seen" in data for _, data in run.of_type("run.released"))
        counts["unknown outcomes"] += sum(
            data["outcome"] == "unknown" for _, data in run.of_type("leg.finished")
        )
        counts["stopped by a cap"] += any(
            data["reason"] == "spend_cap" for _, data in run.of_type("run.ended")
        )
    return wrong, counts


def _faults_of(run, effects, refunded, passes):
    ends, starts = run.of_type("run.ended"), run.of_type("leg.started")
    worked = any(data["outcome"] == "ok" for _, data in run.of_type("leg.finished"))
    whole = [entry[0] for entry in run.entries] == list(range(1, len(run.entries) + 1))
    if not ends or not whole or ends[0][1]["status"] != run.status or (worked and not effects):
        yield "lost"
    if effects > len(starts) or len(starts) > 1:
        yield "repeated"
    if refunded and [data["decision"] for _, data in run.of_type("approval.decided")] != ["approved"]:
        yield "unapproved"
    if len(ends) > 1 or (ends and run.entries[-1][1] != "run.ended"):
        yield "second commit"
    if len(run.of_type("model.replied")) > passes:
        yield "over a cap"


def _in_order(runs):
    """They start as submitted, one works at a time, and they join the history as they end."""
    runs = sorted(runs, key=lambda run: int(run.ref.rpartition("-")[2]))
    starts = [at for run in runs for at, _ in run.of_type("run.started")]
    turns = sorted(
        (run.turn, at) for run in runs for at, _ in run.of_type("run.ended") if run.turn is not None
    )
    spells = []
    for run in runs:
        since = None
        for _, type, at, _ in run.entries:
            if type in ("run.started", "run.resumed"):
                since = since or at
            elif type in ("run.waiting", "run.ended") and since:
                spells.append((since, at))
                since = None
    return (
        starts == sorted(starts)
        and all(one[1] <= other[0] for one, other in itertools.pairwise(sorted(spells)))
        and all(one[0] < other[0] and one[1] <= other[1] for one, other in itertools.pairwise(turns))
    )
