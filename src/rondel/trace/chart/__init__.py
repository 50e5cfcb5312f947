"""A run's flow chart, drawn from its journal. console/static/chart/types.js describes the JSON."""

import asyncio
from collections.abc import Sequence

from rondel.common.errors import NotFound
from rondel.common.wording import counted
from rondel.core.costs.bill import Bill
from rondel.core.entries import Entry, Identity, Json, LegFinished, Settled, Unknown
from rondel.core.state import RunState
from rondel.ring.starting.copies import last_pass_to_fork_at
from rondel.store.database import Database
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.trace import bills
from rondel.trace.chart import meters, scene, words, workflow
from rondel.trace.chart.details import details
from rondel.trace.chart.layout import RingLayout, edge_id
from rondel.trace.chart.nodes import VIEWS, kind_of
from rondel.trace.chart.story import Story
from rondel.trace.chart.trail import Trail
from rondel.trace.chart.window import is_compaction
from rondel.trace.events import event_of
from rondel.trace.sentences import fork_in_words
from rondel.trace.views import Viewer

__all__ = ["draw", "load"]


async def load(db: Database, run: RunRef, viewer: Viewer) -> Json:
    """The player's JSON. Every other format is made from it."""
    jobs_left, entries, bill = await db.read(_read, run)
    return await asyncio.to_thread(draw, run.identity, entries, viewer, jobs_left=jobs_left, bill=bill)


def _read(tx: Transaction, run: RunRef) -> tuple[bool, list[Entry], Bill]:
    """A job may end without a word in the journal, so only its table can say that none is left."""
    if not (entries := journal.read(tx, run)):
        raise NotFound(f"There is no run {run.identity.id!r}.")
    jobs = tx.execute(
        "SELECT 1 FROM jobs WHERE run = ? AND kind IN ('write_back', 'summary') AND status <> 'failed'",
        (run.n,),
    )
    # Only the store knows what a sub-agent that is still at work has spent.
    bill = runs.get(tx, runs.Where(run.identity.id)).bill
    return bool(jobs) or journal.last_seq(tx, run) > entries[-1].seq, entries, bill


def draw(
    identity: Identity,
    entries: Sequence[Entry],
    viewer: Viewer,
    *,
    jobs_left: bool = False,
    bill: Bill | None = None,
) -> Json:
    known = [entry for entry in entries if not isinstance(entry, Unknown)]
    state = RunState.fold(identity, known)
    if viewer.is_kept_from(state):
        raise NotFound(f"There is no run {identity.id!r}.")
    is_workflow = state.is_workflow if state.started else bool(viewer.agent and viewer.agent.is_workflow)
    parts, trail = workflow.parts(state, known, viewer) if is_workflow else _ring(identity, known, viewer)
    for visit in trail.visits if viewer.role == "user" else ():
        visit.more.pop("run", None)
    if not state.started:
        parts["budget"] = []  # It is fixed at the start.
    drawn = {edge["id"] for edge in parts["edges"]}
    summary = _summary(state, bill or state.bill, entries[-1].at) | _origin(known[0], state, viewer)
    if is_workflow:
        summary |= {"workflow": True, "figures": workflow.figures(state) + summary["figures"][3:]}
    chart = parts | {
        "run": summary,
        "seq": entries[-1].seq,
        "more": jobs_left or not state.ended,
        "steps": [
            {
                "time": words.duration(max(0, step.at - state.created_at)),
                "pass": step.number,
                "say": step.say,
                "edges": [id for edge in step.edges if (id := edge_id(*edge)) in drawn],
            }
            for step in trail.steps
        ],
        "details": details(trail, {node["id"]: node for node in parts["nodes"]}),
    }
    return chart | {"scene": scene.scene(chart)}


def _ring(identity: Identity, entries: Sequence[Entry], viewer: Viewer) -> tuple[Json, Trail]:
    state, story = RunState(identity), Story(viewer)
    trail, readings = story.trail, list[meters.Reading]()
    for entry in entries:
        state.apply(entry)
        story.tell(entry, state)
        now = meters.reading(state, entry.at)
        # A call or a leg is one step, which shows how it ended. A compaction is shown on the next context.
        if isinstance(entry, Settled | LegFinished) and not is_compaction(entry):
            readings[-1] = now
        readings += [now] * (len(trail.steps) - len(readings))

    taken = {edge for step in trail.steps for edge in step.edges}
    # Until its first pass, a run that may cite is expected to search and pack.
    has_pack = "rewrite" in trail.latest or (state.cites and "context" not in trail.latest)
    layout = RingLayout(trail.legs, trail.latest, taken, has_pack)
    nodes = layout.nodes()
    return {
        "frame": layout.frame(),
        "nodes": nodes,
        "edges": layout.edges,
        "views": [
            {
                "id": id,
                "label": label,
                "caption": caption,
                "nodes": [node["id"] for node in nodes if kind_of(node["id"]) in kinds.split()],
            }
            for id, (label, caption, kinds) in VIEWS.items()
        ],
        "waterfall": meters.waterfall(entries),
        "budget": meters.budget(state.budget, readings),
    }, trail


def _origin(first: Entry, state: RunState, viewer: Viewer) -> Json:
    said = fork_in_words(event_of(first, state, viewer).data) if state.fork else None
    if state.retry:
        said = f"A retry, which goes on from {state.retry.of}."
    return {
        "origin": said and words.line(said, 300),
        "is_fork": bool(state.fork),
        "last_pass_to_fork_at": last_pass_to_fork_at(state),
    }


def _summary(state: RunState, bill: Bill, now: float) -> Json:
    calls = bill.reported.calls
    figures = [
        counted(len(state.passes), "pass", "passes"),
        counted(calls, "model call"),
        counted(len(state.legs), "leg"),
        *bills.figures(bill),
        words.duration(state.seconds_used(now)),
    ]
    return {
        "id": state.identity.id,
        "agent": words.line(state.identity.agent),
        "status": state.status,
        "passes": len(state.passes),
        "model_calls": calls,
        "figures": figures,
    }
