"""What the chart says of a turn before the ring: its trigger, its guard and session, and its pack."""

from typing import Any

from rondel.common.wording import counted
from rondel.core import entries as e
from rondel.core.entries import Json
from rondel.core.run import Run
from rondel.ring.starting.workspace import NOTES_SOURCE
from rondel.trace.chart import words
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.events import SEARCHES
from rondel.trace.sentences import pack_items
from rondel.trace.views import Viewer


def trigger(trail: Trail, run: Run[Any], data: Json, viewer: Viewer) -> Visit:
    """`data` is that of the event `run.queued`."""
    earlier = run.parent or run.retry_of or (run.fork and run.fork["of"])
    kind = "parent run" if run.parent else "retry" if run.retry_of else "fork" if run.fork else run.trigger
    said = viewer.guarded(run.input)
    files = viewer.guarded("\n".join(file["name"] or file["media_type"] for file in run.files))
    visit = trail.go("trigger", f"The run is stored, from {words.line(kind or 'message')}.")
    if run.parent or not kind:
        visit.mark(words.line(said or files or kind or "message"))
    else:
        visit.mark(f"{kind} · {words.line(said)}" if earlier and said else kind)
    visit.know({"Trigger": kind or "message", "Agent": run.agent})
    visit.know({"At": f"{run.created_at:%Y-%m-%d %H:%M:%S} UTC"}).show("Input", said).show("Files", files)
    visit.show("The fork's instructions", data.get("other_instructions")).more["run"] = earlier
    way = "The parent run" if run.parent else "The earlier run" if earlier else "The message"
    trail.distrust(visit, data.get("untrusted", ()), way)
    return visit


def started(trail: Trail, entry: e.RunStarted) -> None:
    trigger = trail.latest["trigger"]
    trigger.know({"Queued": words.duration(trail.now - trigger.at)})
    flagged = ", ".join(entry.flags) or "nothing"
    trail.go("guard_in", f"Rules check the input: {flagged} flagged.", "trigger").flag(entry.flags)
    turns = len(entry.turns)
    session = trail.go("session", "The thread's history is read.", "guard_in")
    session.mark(counted(turns, "earlier turn") if turns else "first turn")
    session.know({"Earlier turns": str(turns), "Summary": bool(entry.summary) and "of older turns"})
    way = "The workspace" if list(entry.untrusted) == [NOTES_SOURCE] else "An earlier turn"
    trail.distrust(session, entry.untrusted, way)


def packed(trail: Trail, entry: e.TurnPacked, data: Json) -> None:
    # A fork keeps the original's pack, and searches nothing.
    took = {} if entry.copied else {stage: words.duration(one) for stage, one in entry.seconds.items()}
    session = trail.latest["session"].know({"Time": took.get("session")})
    if "stale_memory" in entry.flags or "profile" in entry.failed:
        session.mark("no profile" if "profile" in entry.failed else "stale memory", "warn")
        session.show("Error", data.get("errors", {}).get("profile"))
    if "rewrite" not in trail.latest:
        say = "Nothing is searched for." if entry.copied else "The message is searched for as it is."
        trail.go("rewrite", say, "session").mark("skipped", "skipped")
    trail.latest["rewrite"].show("Query", data.get("query"))

    items = [_item(one) for one in pack_items(data)] if "sources" in data else []  # They are inner workings.
    searched = _searches(trail, entry, data, took, items)
    chosen = counted(len(entry.items), "item")
    say = f"The {'original run has made the pack' if entry.copied else 'pack is made'}, with {chosen}."
    pack = trail.go("pack", say, *searched or ["rewrite"])
    if entry.copied:
        pack.mark(f"kept · {chosen}", "skipped")
    else:
        pack.mark(f"{chosen}, {len(entry.left_out)} left out" if entry.left_out else chosen)
    pack.know({"Time": took.get("pack"), "Model tier": entry.tier, "Flags": ", ".join(entry.flags)})
    pack.show("Pack", data.get("pack")).more["items"] = items
    trail.distrust(pack, entry.untrusted, "It")


def _searches(
    trail: Trail, entry: e.TurnPacked, data: Json, took: dict[str, str], items: list[Json]
) -> list[str]:
    """Gives the nodes of those that were made. They run side by side, so they are one step."""
    stages = {stage: kind for stage, kind in SEARCHES.items() if stage in took}
    say = f"A search of {' and '.join(stages.values())}."
    for place, (stage, kind) in enumerate(stages.items()):
        visit = trail.also(kind, ["rewrite"]) if place else trail.go(kind, say, "rewrite")
        found = sum(item["kind"] == kind for item in (*entry.items.values(), *entry.left_out))
        visit.mark(*(("failed", "failed") if stage in entry.failed else (f"{found} found", "ok")))
        visit.know({"Time": took[stage]}).show("Query", data.get("query"))
        visit.show("Error", data.get("errors", {}).get(stage))
        visit.more["items"] = [item for item in items if item["kind"] == kind]
    return list(stages.values())


def _item(item: Json) -> Json:
    texts = {
        "text": words.line(item.get("text", ""), 600),
        "source": words.line(item.get("source") or "", 200),
    }
    return {name: item[name] for name in ("marker", "kind", "fate", "score", "why")} | texts
