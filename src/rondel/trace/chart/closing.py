"""What the chart says of a turn after the ring: its commit, its reply and the jobs that follow."""

from typing import Any

from rondel.common.wording import counted
from rondel.core import entries as e
from rondel.core.entries import Json
from rondel.core.run import Run
from rondel.trace import bills
from rondel.trace.chart import words
from rondel.trace.chart.trail import Tone, Trail, Visit
from rondel.trace.views import Viewer

OfJobs = e.WriteBackApplied | e.WriteBackFailed | e.ThreadSummarised


def _tone(run: Run[Any]) -> Tone:
    return "ok" if run.status == "done" else "failed" if run.status == "failed" else "warn"


def ended(trail: Trail, source: str, run: Run[Any], data: Json, viewer: Viewer) -> None:
    """`source` is the last node before the commit, and `data` is that of the event `run.ended`."""
    trail.number = 0
    commit = trail.go("commit", f"One transaction commits the run: {run.status}.", source)
    commit.mark(run.status, _tone(run)).know(
        {
            "Status": run.status,
            "Answered by": data.get("answered_by"),
            "Reason": words.cap(run.reason),
            "Flags": ", ".join(run.flags),
            "Time at work": words.duration(data["seconds"]),
        }
    )
    changes = viewer.guarded("\n".join(f"{one.kind} {one.path}" for one in run.changes))
    commit.know(bills.facts(run.bill)).show("Changes", changes).show("Traceback", data.get("traceback"))
    if run.status != "done":
        say = "There is no answer."
    else:
        say = "The answer is stored. A fork sends it to nobody." if run.fork else "The answer goes out."
    show_answer(trail.go("reply", say, "commit"), run, viewer, lacking="no answer")


def show_answer(reply: Visit, run: Run[Any], viewer: Viewer, *, lacking: str) -> None:
    """`lacking` is the card's note if the run is not done."""
    shown, done = run.to_json(), run.status == "done"
    output = viewer.guarded(shown["output"])
    said = run.status if output in (None, "") else words.line(output)
    reply.mark(said if done else lacking, _tone(run))
    reply.show("Output", output).show("Why", None if done else viewer.guarded(run.explain()))
    cited = (f"[{one.marker}] {one.source or one.kind}: {one.text}" for one in run.citations)
    reply.show("Files", words.files(shown["outputs"])).show("Citations", viewer.guarded("\n".join(cited)))


def job_done(trail: Trail, entry: OfJobs, data: Json, viewer: Viewer) -> None:
    """A job that called the small model is on the trail already."""
    if isinstance(entry, e.ThreadSummarised):
        visit = trail.latest.get("summary") or trail.go("summary", "The oldest turns are folded.", "commit")
        visit.mark("turns folded").show("Summary", data.get("summary"))
        return
    if "write_back" not in trail.latest:
        trail.go("write_back", "The turn is learned from.", "commit").mark("no model")
    if isinstance(entry, e.WriteBackFailed):
        trail.latest["write_back"].mark("failed", "failed").show("Error", data.get("error"))
        return
    note = "skipped" if entry.skipped else counted(len(entry.added), "new fact")
    learned = trail.go("learned", f"The person's memory is updated: {note}.", "write_back").mark(note)
    learned.show("Error", data.get("error")).know(
        {
            "Added": str(len(entry.added)),
            "Known already": len(entry.dropped),
            "Replaced": len(entry.replaced),
            "Profile": viewer.guarded(", ".join(entry.profile)),
            "Episode": entry.episode and "kept",
            "Skipped": entry.skipped,
        }
    )
