"""Judges a chaos run from the tables, the tools' effects and the provider's bill. It uses none of Rondel."""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

KINDS = ("lost", "repeated", "unapproved", "second commit", "out of order", "over a cap", "miscounted")
AT_A_CAP = "spend_cap"  # The reason that a postponed write-back stores.

_WITH_EFFECTS = ("pay", "refund", "render", "lapse")
_CHARGED = ("model.replied", "model.failed", "aside.replied", "aside.failed")
_OF_JOBS = ("aside.", "write_back.", "thread.")
_OWNER = """(tenant, "user", agent) = (total.tenant, total."user", total.agent)"""
# Those of a day, for a user or a whole tenant. An empty name stands for all.
_WRONG_TOTALS = (
    """SELECT tenant || ' ' || "user" FROM spend_totals AS total WHERE day > 0 AND pico + """
    f"(SELECT coalesce(sum(spent), 0) FROM spend_slices WHERE day = total.day AND {_OWNER}) <> "
    "(SELECT coalesce(sum(pico), 0) FROM spend WHERE (day, tenant) = (total.day, total.tenant) "
    """AND total."user" IN ('', "user"))"""
)
_LEFT_RESERVED = (
    "SELECT id FROM reservations JOIN runs ON runs.n = run WHERE job = '' AND ended_at IS NOT NULL"
)
_COUNTED = {
    "approvals": lambda type, data: type == "approval.decided",
    "questions": lambda type, data: type == "leg.paused" and data["kind"] == "question",
    "deferred results": lambda type, data: type == "leg.paused" and data["kind"] == "result",
    "expired waits": lambda type, data: type == "leg.resumed" and data["status"] == "expired",
    "workflows": lambda type, data: type == "run.started" and bool(data.get("workflow")),
    "write-backs": lambda type, data: type == "write_back.applied",
    "takeovers": lambda type, data: type == "run.released" and "last_seen" in data,
    "unknown outcomes": lambda type, data: type == "leg.finished" and data["outcome"] == "unknown",
}


@dataclass
class Seen:
    """What the people know, by REF. A REF is USER-THREAD-PLACE, where PLACE is the order of submission."""

    accepted: dict = field(default_factory=dict)  # The run's id, or None for a reminder.
    not_before: dict = field(default_factory=dict)
    answered: set = field(default_factory=set)  # A result or an answer was accepted.
    followed: dict = field(default_factory=dict)  # Whether the stream ended, with the run's answer.


class Limits(NamedTuple):
    user_cap: Decimal
    tenant_caps: dict
    price: dict
    passes: int
    delivering: set  # The agents whose results are delivered.


class Run(NamedTuple):
    id: str
    agent: str
    tenant: str
    is_root: bool
    status: str
    turn: int | None
    entries: list

    @property
    def ref(self):
        return self.entries[0][3]["input"].split()[-1]

    def of_type(self, *types):
        return [(at, data) for _, type, at, data in self.entries if type in types]


def check(connection, seen, effects, deliveries, bill, limits):
    """Gives what is wrong, by kind, and some counts."""
    journals = defaultdict(list)
    for id, seq, type, at, data, body in connection.execute(
        "SELECT id, seq, type, at, data, body FROM journal JOIN runs ON runs.n = run ORDER BY run, seq"
    ):
        journals[id].append((seq, type, at, json.loads(data) | json.loads(body or "{}")))
    rows = connection.execute("SELECT id, agent, tenant, root IS NULL, status, turn FROM runs")
    every = [Run(*row, journals[row[0]]) for row in rows]
    runs = [run for run in every if run.is_root]

    wrong = {kind: [] for kind in KINDS}
    of_users, of_tenants = _billed(every, bill, limits.price)
    for kind, what in itertools.chain(
        _of_messages(every, seen),
        _of_runs(runs, seen, effects, limits.passes),
        _of_threads(connection, runs),
        _of_jobs(connection, runs, deliveries, limits.delivering),
        _of_money(connection, every, of_users, of_tenants, limits),
    ):
        wrong[kind].append(what)

    counts = Counter(run.status for run in runs)
    counts.update(effects=len(effects), deliveries=len(set(deliveries)), streams=len(seen.followed))
    counts["deliveries sent again"] = len(deliveries) - len(set(deliveries))
    counts["reminders"] = sum(id is None for id in seen.accepted.values())
    counts["delays"] = len(seen.not_before) - counts["reminders"]
    for name, is_one in _COUNTED.items():
        counts[name] = sum(is_one(type, data) for run in runs for _, type, _, data in run.entries)
    counts.update(
        f"ended by {data['reason']}" for run in runs for _, data in run.of_type("run.ended") if data["reason"]
    )
    for tenant, cap in limits.tenant_caps.items():
        counts[f"% of the cap of {tenant} billed"] = int(100 * of_tenants[tenant] / cap)
    return wrong, counts


def _of_messages(runs, seen):
    """Each is one run, and a workflow's is one sub-agent's too."""
    found = Counter((run.ref, run.is_root) for run in runs)
    yield from (("repeated", f"{ref} is {count} runs") for (ref, _), count in found.items() if count > 1)
    ids = {run.ref: run.id for run in runs if run.is_root}
    yield from (("repeated", f"{ref} was never accepted") for ref in ids.keys() - seen.accepted.keys())
    yield from (
        ("lost", ref) for ref, id in seen.accepted.items() if ref not in ids or id not in (None, ids[ref])
    )
    yield from (("lost", f"the stream of {ref}") for ref, is_whole in seen.followed.items() if not is_whole)


def _of_runs(runs, seen, effects, passes):
    done = Counter(line.split()[1] for line in effects)
    refunded = {line.split()[1] for line in effects if line.startswith("refund")}
    for run in runs:
        faults = _faults_of(run, done[run.ref], run.ref in refunded, passes)
        yield from ((kind, f"{run.ref} ({run.status} after {run.entries[-1][1]})") for kind in faults)
        results = [data.get("text") or "" for _, data in run.of_type("leg.finished")]
        if run.ref in seen.answered and not any(f"The answer for {run.ref}." in text for text in results):
            yield "lost", f"the answer for {run.ref}"
        if any(at < seen.not_before.get(run.ref, 0) for at, _ in run.of_type("run.started")):
            yield "out of order", f"{run.ref} was early"


def _faults_of(run, effects, refunded, passes):
    ends = run.of_type("run.ended")
    legs = [data["leg"] for _, data in run.of_type("leg.started") if data["tool"] in _WITH_EFFECTS]
    worked = sum(data["outcome"] == "ok" and data["leg"] in legs for _, data in run.of_type("leg.finished"))
    whole = [entry[0] for entry in run.entries] == list(range(1, len(run.entries) + 1))
    allowed = 2 if run.agent == "payroll" else 1
    if not ends or not whole or ends[0][1]["status"] != run.status or worked > effects:
        yield "lost"
    if run.status == "failed" or (run.agent == "payroll" and run.status == "done" and len(legs) < allowed):
        yield "lost"
    if effects > len(legs) or len(legs) > min(allowed, len(set(legs))):
        yield "repeated"
    if len(resumed := [data["wait"] for _, data in run.of_type("leg.resumed")]) > len(set(resumed)):
        yield "repeated"
    if refunded and [data["decision"] for _, data in run.of_type("approval.decided")] != ["approved"]:
        yield "unapproved"
    own = [type for _, type, _, _ in run.entries if not type.startswith(_OF_JOBS)]
    if len(ends) > 1 or (ends and own[-1] != "run.ended"):
        yield "second commit"
    if len(run.of_type("model.replied")) > passes:
        yield "over a cap"


def _of_threads(connection, runs):
    threads = defaultdict(list)
    for run in runs:
        threads[run.ref.rpartition("-")[0]].append(run)
    yield from (("out of order", name) for name, theirs in threads.items() if not _in_order(theirs))
    for name, unfinished, turns in connection.execute("SELECT name, unfinished, next_turn FROM threads"):
        if theirs := threads.get(name):
            still_open = sum(not run.of_type("run.ended") for run in theirs)
            if unfinished < still_open or turns > sum(run.turn is not None for run in theirs):
                yield "second commit", f"thread {name}"


def _of_jobs(connection, runs, deliveries, delivering):
    """A delivery may come again, but only under the same key. A write-back may wait for a cap's next day."""
    put_off = set()
    for id, kind, status, error in connection.execute(
        "SELECT id, kind, jobs.status, error FROM jobs JOIN runs ON runs.n = run"
    ):
        if (kind, status) == ("write_back", "queued") and AT_A_CAP.encode() in bytes(error or b""):
            put_off.add(id)
        else:
            yield "lost", f"a {status} {kind}"
    keys = Counter(line.split()[0] for line in set(deliveries))
    episodes = Counter(
        id for (id,) in connection.execute("SELECT run_id FROM memories WHERE kind = 'episode'")
    )
    for run in runs:
        learns = any("write_back" in data.get("follows", ()) for _, data in run.of_type("run.started"))
        for what, wanted, times in (
            ("delivery", run.agent in delivering, keys[run.id]),
            ("write-back", learns, len(run.of_type("write_back.applied")) + (run.id in put_off)),
            ("episode", learns, episodes[run.id]),
        ):
            if times != wanted:
                yield "lost" if times < wanted else "repeated", f"the {what} of {run.ref}"


def _billed(runs, bill, price):
    """Dollars for each user and day, and for each tenant."""
    tenants = {run.ref.partition("-")[0]: run.tenant for run in runs}
    of_users, of_tenants = Counter(), Counter()
    for at, ref, tokens_in, tokens_out in map(str.split, bill):
        usd = Decimal(int(tokens_in) * price["input"] + int(tokens_out) * price["output"]) / 10**6
        of_users[user := ref.partition("-")[0], float(at) // 86_400] += usd
        of_tenants[tenants.get(user)] += usd
    return of_users, of_tenants


def _of_money(connection, runs, of_users, of_tenants, limits):
    over = [(user, usd) for (user, _), usd in of_users.items() if usd > limits.user_cap]
    over += [(name, of_tenants[name]) for name, cap in limits.tenant_caps.items() if of_tenants[name] > cap]
    yield from (("over a cap", f"{who} was billed ${usd}") for who, usd in over)

    journaled = Counter()
    for run in runs:
        journaled[run.tenant] += sum(Decimal(data["usd"]) for _, data in run.of_type(*_CHARGED))
    reported = dict(connection.execute("SELECT tenant, sum(pico) FROM spend GROUP BY tenant"))
    for tenant, billed in of_tenants.items():
        if not billed <= (usd := Decimal(reported.get(tenant, 0)) / 10**12) == journaled[tenant]:
            yield "miscounted", f"{tenant}: ${billed} billed, ${usd} reported, ${journaled[tenant]} journaled"
    for (name,) in connection.execute(_WRONG_TOTALS):
        yield "miscounted", f"the total that the cap of {name} is kept by"
    for (ref,) in connection.execute(_LEFT_RESERVED):
        yield "miscounted", f"a reservation outlived {ref}"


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
