"""A trail's visits as the chart's JSON has them, with what each leaves on its card."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rondel.core.entries import Json
from rondel.trace.chart import words
from rondel.trace.chart.nodes import kind_of
from rondel.trace.chart.scene import note_on_card
from rondel.trace.chart.trail import Tone, Trail, Visit

# The texts of a chart share this many characters, so that a long run's chart stays small.
_ALL_TEXT = 200_000
_LEAST_TEXT, _MOST_TEXT = 120, 20_000
# Each visit of such a card is a call of its own, which a later one does not make good.
_CALLS = ("leg", "step", "agent")


def trouble_of(node: str, note: str, tone: Tone) -> str | None:
    """A word for what went wrong at a visit, if its card must go on showing that."""
    if tone == "failed":
        return "failed"
    return note.partition(" · ")[0] if tone == "warn" and kind_of(node) in _CALLS else None


def details(trail: Trail, nodes: Mapping[str, Json]) -> list[Json]:
    most = _share([len(text) for visit in trail.visits for _, text in visit.texts])
    made, troubles = [], defaultdict[str, Counter[str]](Counter)
    for visit in trail.visits:
        node, note, so_far = nodes[visit.node], words.line(visit.note), troubles[visit.node]
        so_far.update(visit.untold)
        hides_one, own = bool(so_far), trouble_of(visit.node, note, visit.tone)
        so_far.update([own] if own else [])
        card = note_on_card(note, node)
        always = {"node": visit.node, "step": visit.step, "tone": visit.tone, "card": card}
        rest = {
            "note": note != card and note,
            "trouble": own,
            "look": hides_one and _look(visit, so_far, node),
            "facts": list(map(list, visit.facts.items())),
            "texts": [[label, _cut(text, most)] for label, text in visit.texts],
        }
        made.append(always | {name: value for name, value in (rest | visit.more).items() if value})
    return made


def _look(visit: Visit, troubles: Counter[str], node: Json) -> Json:
    """Many visits share a card, and one that went well must not hide an earlier one that did not."""
    worst_first = sorted(troubles.items(), key=lambda one: one[0] != "failed")
    counted = ", ".join(f"{number:,} {what}" for what, number in worst_first)
    note = words.line(f"{counted} · {'now' if visit.tone == 'active' else 'last'} {visit.note}")
    tone = visit.tone
    if tone not in ("active", "failed"):
        tone = "failed" if "failed" in troubles and kind_of(visit.node) in _CALLS else "warn"
    return {"tone": tone, "note": note, "card": note_on_card(note, node)}


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n… {len(text) - most:,} more characters"


def _share(sizes: list[int]) -> int:
    """The most that one text may take. Short ones stay whole."""
    most = _MOST_TEXT
    while most > _LEAST_TEXT and sum(min(size, most) for size in sizes) > _ALL_TEXT:
        most = max(_LEAST_TEXT, most * 3 // 4)
    return most
