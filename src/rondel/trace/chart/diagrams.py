"""A chart for programs that lay it out themselves: Mermaid, and the stackmap viewer's workflow JSON."""

from rondel.common.wording import counted
from rondel.core.entries import Json
from rondel.trace.chart import words
from rondel.trace.chart.files import title_of
from rondel.trace.chart.nodes import LANES, PHASES, about
from rondel.trace.chart.scene import as_it_ends, tallies

_GROUPS = {
    "ring": ({"label": "The ring"}, ("context", "breaker", "model", "retry", "decide", "return")),
    "approval": ({"label": "Approval gate", "tone": "security"}, ("gate", "blocked", "revise")),
}
_MOST_NOTES = 12


def _cards(chart: Json) -> dict[str, Json]:
    latest = as_it_ends(chart)
    visits, calls = tallies(chart)
    called = "run" if chart["run"].get("workflow") else "model call"
    cards = {}
    for node in chart["nodes"]:
        id = node["id"]
        note = latest[id].get("note", latest[id].get("card", "")) if id in latest else "not taken"
        cards[id] = {"title": words.line(node["title"], 40), "subtitle": words.line(note, 40)}
        if calls[id] or visits[id] > 1:
            cards[id]["tag"] = counted(calls[id], called) if calls[id] else f"{visits[id]:,} times"
    return cards


def workflow(chart: Json) -> Json:
    """The format cannot make an edge faint, so it holds only what the run took."""
    cards, reached = _cards(chart), {visit["node"] for visit in chart["details"]}
    # The gate's view is never empty.
    nodes = [node for node in chart["nodes"] if node["id"] in reached or node["id"] == "gate"]
    ids = [node["id"] for node in nodes]
    grouped = {id: group for group, (_, members) in _GROUPS.items() for id in members if id in ids}
    phases = [
        {"id": id, "label": label, "nodes": [node["id"] for node in nodes if node["phase"] == id]}
        for id, label in PHASES.items()
    ]
    views = [view | {"nodes": [id for id in view["nodes"] if id in ids]} for view in chart["views"]]
    bars = [f"{bar['label']}: {bar['text']}" for bar in chart["waterfall"]["bars"]]
    troubles = dict.fromkeys(
        chart["steps"][visit["step"]]["say"]
        for visit in chart["details"]
        if visit["tone"] in ("warn", "failed")
    )
    notes = {
        "Origin": [origin] if (origin := chart["run"]["origin"]) else [],
        "Totals": chart["run"]["figures"],
        chart["waterfall"]["title"]: bars,
        "Off the usual path": list(troubles)[:_MOST_NOTES],
    }
    return {
        "kind": "workflow",
        "title": title_of(chart),
        "subtitle": chart["run"]["id"],
        "lanes": [
            {"id": id, "label": label} | ({"tone": "exception"} if id == "policy" else {})
            for id, label in LANES.items()
        ],
        "phases": [phase for phase in phases if phase["nodes"]],
        "groups": [{"id": id, **look} for id, (look, _) in _GROUPS.items() if id in grouped.values()],
        "nodes": [
            {"id": id, "type": about(id).type, "lane": node["lane"], "card": cards[id]}
            | ({"group": grouped[id]} if id in grouped else {})
            for id, node in zip(ids, nodes, strict=True)
        ],
        "edges": [
            {key: edge[key] for key in ("id", "from", "to", "tone", "kind") if key in edge}
            | ({"label": edge["label"]["text"]} if "label" in edge else {})
            for edge in chart["edges"]
            if edge["taken"]
        ],
        "views": [view for view in views if view["nodes"]],
        "notes": [{"title": title, "items": items} for title, items in notes.items() if items],
    }


def mermaid(chart: Json) -> str:
    """It has no lanes: as subgraphs, they make Mermaid tangle the edges."""
    cards, lines = _cards(chart), ["flowchart TD"]
    for node, card in cards.items():
        lines.append(f'  {_name(node)}("{"<br>".join(map(_as_text, card.values()))}")')
    for edge in chart["edges"]:
        label = f'|"{edge["label"]["text"]}"|' if "label" in edge else ""
        lines.append(
            f"  {_name(edge['from'])} {'-.->' if 'kind' in edge else '-->'}{label} {_name(edge['to'])}"
        )

    latest = as_it_ends(chart)
    looks = {
        "model": ("fill:#0d6b62,stroke:#0d6b62,color:#fff", [id for id in latest if latest[id].get("call")]),
        "failed": (
            "stroke:#b02f26,stroke-width:3px",
            [id for id in latest if latest[id]["tone"] == "failed"],
        ),
        "faint": ("opacity:0.4", [id for id in cards if id not in latest]),
    }
    for name, (style, nodes) in looks.items():
        if nodes:
            lines += [f"  classDef {name} {style}", f"  class {','.join(map(_name, nodes))} {name}"]
    if faint := [str(place) for place, edge in enumerate(chart["edges"]) if not edge["taken"]]:
        lines.append(f"  linkStyle {','.join(faint)} opacity:0.25")
    return "\n".join(lines) + "\n"


def _name(node: str) -> str:
    return f"n_{node.replace('-', '_')}"


def _as_text(text: str) -> str:
    """Every sign that could mean something to Mermaid, Markdown or HTML is written as its number."""
    return "".join(char if char.isalnum() or char in " ,·…" else f"#{ord(char)};" for char in text)
