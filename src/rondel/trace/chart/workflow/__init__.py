"""A workflow's chart. It has the JSON of an agent's, so every format and the player draw it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from rondel.common.wording import counted
from rondel.core import entries as e
from rondel.core.entries import Json
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.trace.chart import meters, words
from rondel.trace.chart.details import trouble_of
from rondel.trace.chart.legs import has_failed, outcome_of
from rondel.trace.chart.nodes import about, described
from rondel.trace.chart.trail import Trail
from rondel.trace.chart.workflow import visits
from rondel.trace.chart.workflow.layout import WorkflowLayout
from rondel.trace.chart.workflow.shape import Card, Cards, Stop, stops_of
from rondel.trace.views import Viewer

_MOST_VISITS, _LEAST_OF_A_CARD = 400, 6


def parts(state: RunState, entries: Sequence[e.Entry], viewer: Viewer) -> tuple[Json, Trail]:
    """`state` is the fold of all the entries."""
    of_leg: dict[str, list[e.Entry]] = defaultdict(list)
    for entry in entries:
        of_leg[getattr(entry, "leg", "")].append(entry)
    asked = {one.leg for one in entries if isinstance(one, e.ApprovalRequested) and not one.via}
    cards = Cards()
    column, [last] = cards.lay([(stops_of(state.legs.values(), asked), "trigger")])
    ends = [Card("trigger", ""), Card("reply", "", [(Stop("reply", ""), [last])])]
    layout, trail = WorkflowLayout([ends[0], *column, ends[1]]), Trail()
    tell = visits.StepStory(trail, state, of_leg, viewer, entries[-1].at)

    tell.trigger(entries)
    most = max(_LEAST_OF_A_CARD, _MOST_VISITS // max(1, len(cards.all)))
    shown = [(card, *one) for card in cards.all for one in _sample(card, most)]
    for card, stop, sources, untold in sorted(shown, key=lambda one: tell.order(one[1])):
        if (visit := tell.stop(card.id, stop, sources)) and untold:
            visit.more["times"] = len(untold) + 1
            outcomes = (one.leg.outcome for one in untold if one.leg and one.kind != "approval")
            troubles = (trouble_of(card.id, *outcome_of(one)) for one in outcomes if one)
            visit.untold = list(filter(None, troubles))
    tell.reply(last, entries)

    taken = dict.fromkeys(edge for step in trail.steps for edge in step.edges)
    nodes = [_node(card, layout) for card in (ends[0], *cards.all, ends[1])]
    return {
        "frame": {"width": layout.width, "height": layout.height},
        "nodes": sorted(nodes, key=lambda node: (node["y"], node["x"])),
        "edges": [layout.edge(*edge) for edge in taken],
        "views": [],
        "waterfall": _waterfall(cards.all, tell, state),
        "budget": _budget(state, entries, trail),
    }, trail


def _sample(card: Card, most: int) -> list[tuple[Stop, list[str], list[Stop]]]:
    """The visits that are told: the odd ones, the first and the last. Each has the untold ones before it."""
    stops, ways = card.stops, dict[tuple[str, ...], int]()
    for number, (_, sources) in enumerate(stops):
        ways.setdefault(tuple(sources), number)
    odd = [n for n, (stop, _) in enumerate(stops) if stop.leg and stop.leg.outcome != "ok"]
    every = range(len(stops))
    kept = sorted({*ways.values(), *odd[: most // 2], *odd[-1:], *every[: most // 2], *every[-most // 2 :]})
    return [(*stops[n], [one for one, _ in stops[before + 1 : n]]) for before, n in pairwise([-1, *kept])]


def _node(card: Card, layout: WorkflowLayout) -> Json:
    title = words.line(card.title) if card.id.startswith(("step", "agent")) else None
    phase = {"trigger": "intake", "reply": "report"}.get(card.id, "plan")
    return described(card.id, title, phase) | layout.boxes[card.id]._asdict()


def figures(state: RunState) -> list[str]:
    kinds = [leg.step.kind for leg in state.legs.values() if leg.step]
    return [
        counted(kinds.count("tool"), "step"),
        counted(kinds.count("run"), "agent run"),
        counted(sum(map(_has_waited, state.legs.values())), "wait"),
    ]


def _has_waited(leg: Leg) -> bool:
    return bool(leg.pause or leg.requests or (leg.outcome is None and leg.effect is None))


def _waterfall(cards: Sequence[Card], tell: visits.StepStory, state: RunState) -> Json:
    """A bar for each card, from its first visit's start to its last one's end."""
    bars = []
    for card in cards:
        if spans := [tell.span(stop) for stop, _ in card.stops if _has_taken_time(stop)]:
            kind = {"step": "leg", "agent": "model"}.get(card.stops[0][0].kind, "wait")
            label = about(card.id).title if kind == "wait" else words.line(card.title, 30)
            if kind != "wait" and any(stop.leg and has_failed(stop.leg.outcome) for stop, _ in card.stops):
                kind = "failed"
            bars.append(meters.Bar(label, kind, min(one for one, _ in spans), max(one for _, one in spans)))
    longest = sorted(bars, key=lambda bar: bar.start - bar.end)[: meters.MOST_BARS]
    return meters.as_json("Where the time went", sorted(longest, key=lambda bar: bar.start), state.created_at)


def _has_taken_time(stop: Stop) -> bool:
    """A step that waits for approval, or was refused, has not run."""
    if not (stop.leg and stop.leg.step):
        return False
    is_wait = stop.kind == "approval" or stop.leg.step.kind not in ("tool", "run")
    return is_wait or stop.leg.effect is not None


def _budget(state: RunState, entries: Sequence[e.Entry], trail: Trail) -> list[Json]:
    """A reading for each of the chart's steps, as things stood when the next began."""
    then, readings, unread = RunState(state.identity), [], iter(entries)
    for until in [*(step.at for step in trail.steps[1:]), float("inf")]:
        while then.worked_until < until and (entry := next(unread, None)):
            then.apply(entry)
        readings.append(meters.reading(then, then.worked_until))
    return [gauge for gauge in meters.budget(state.budget, readings) if gauge["label"] != "Passes"]
