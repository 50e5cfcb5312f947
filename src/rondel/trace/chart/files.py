"""A chart as a file that stands alone: an SVG picture, or an HTML page with the player."""

import base64
import hashlib
import json
import re
from html import escape
from importlib import resources

from rondel.core.entries import Json
from rondel.trace.chart import words
from rondel.trace.chart.scene import Element, edge_shape, element

# Each imports only from those before it.
_MODULES = ("build", "route", "stage", "inspector", "meters", "player", "file")
_HEAD, _LINE, _FOOT = 52, 18, 44
_WORKFLOW_KEY = (
    ("rc-node is-call", "agent"),
    ("rc-node", "code"),
    ("rc-edge is-on", "next"),
    ("rc-edge is-on is-return", "round a loop"),
)
_KEY = (
    ("rc-node is-call", "model call"),
    ("rc-node", "code"),
    ("rc-edge is-on", "taken"),
    ("rc-edge is-on is-return", "back round the ring"),
    ("rc-edge is-on is-async", "after the answer"),
    ("rc-tracks", "not taken"),
)


def _static(name: str) -> str:
    return resources.files("rondel").joinpath("console", "static", "chart", name).read_text(encoding="utf-8")


def title_of(chart: Json) -> str:
    run = chart["run"]
    return f"{run['agent']}{' (fork)' * run['is_fork']}: {run['status']}"


def svg(chart: Json) -> str:
    """It has its own background, so it reads on any page, and it follows the reader's colour scheme."""
    width, inner = chart["frame"]["width"], chart["frame"]["height"]
    origin, figures = chart["run"]["origin"], " · ".join(chart["run"]["figures"])
    head = _HEAD + _LINE * bool(origin)
    height = head + inner + _FOOT
    heading = words.fitted(title_of(chart), width - 70 - words.width(figures, 13), 18, bold=True)
    outline = {"x": 0.5, "y": 0.5, "width": width - 1, "height": height - 1, "rx": 14}
    root = element(
        "svg",
        "rc-drawing",
        element("title", "", f"Flow chart of a run of {title_of(chart)}. {figures}"),
        element("style", "", _plain_style()),
        element("rect", "rc-paper", **outline),
        element("text", "rc-heading", heading, x=22, y=33),
        element("text", "rc-figures", figures, x=width - 22, y=32),
        *([element("text", "rc-key", words.fitted(origin, width - 44, 11.5), x=22, y=55)] if origin else []),
        element("path", "rc-rule", d=f"M0 {head}H{width}M0 {head + inner}H{width}"),
        element("g", "", *chart["scene"], transform=f"translate(0 {head})"),
        element("g", "", *_key(chart), transform=f"translate(22 {height - _FOOT // 2})"),
        element("rect", "rc-rule", fill="none", **outline),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
    )
    return _written(root) + "\n"


def _key(chart: Json) -> list[Element]:
    made, x = [], 0
    for look, label in _WORKFLOW_KEY if chart["run"].get("workflow") else _KEY:
        card = element("rect", "rc-card", x=x, y=-8, width=32, height=16, rx=5)
        line = edge_shape({"id": "key", "points": [(x, 0), (x + 34, 0)]}, look)
        made.append(element("g", look, card, data_tone="ok") if "rc-node" in look else line)
        made.append(element("text", "rc-key", label, x=x + 41, y=4))
        x += 62 + round(words.width(label, 11.5))
    return made


def _written(shape: Element | str) -> str:
    if isinstance(shape, str):
        return escape(shape, quote=False)
    tag: str = shape[0]
    _, attributes, *children = shape
    opening = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{opening}>{''.join(map(_written, children))}</{tag}>" + "\n" * (tag == "g")


def _plain_style() -> str:
    """Without variables, which few programs but browsers know."""
    tokens, _, rules = _static("drawing.css").partition("}")
    light, dark = {}, {}
    for name, value in re.findall(r"(--rc-\w+): var\(--\w+, (.*)\);", tokens):
        pair = re.fullmatch(r"light-dark\((.*), (.*)\)", value)
        light[name], dark[name] = pair.groups() if pair else (value, value)

    def with_values(values: dict[str, str]) -> str:
        return " ".join(re.sub(r"var\((--rc-\w+)\)", lambda found: values[found[1]], rules).split())

    return f"{with_values(light)}\n@media (prefers-color-scheme: dark) {{ {with_values(dark)} }}"


def html(chart: Json, prompts: list[Json] | None = None) -> str:
    """Its content security policy lets it run its own script, and load nothing."""
    script = "".join(re.sub(r"(?m)^import [^;]*;\n|^export ", "", _static(f"{name}.js")) for name in _MODULES)
    style = re.sub(
        r"@import .*", "", "".join(_static(f"{name}.css") for name in ("drawing", "chart", "file"))
    )
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; base-uri 'none'"
    data = json.dumps({"chart": chart, **_pooled(prompts)}, separators=(",", ":")).replace("<", "\\u003c")
    title = escape(title_of(chart))
    sight = "guarded text" if prompts is None else "unguarded text and exact prompts"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>{style}</style>
</head>
<body class="rc">
<main>
<header><h1>{title}</h1><span class="rc-small">{escape(chart["run"]["id"])}, with {sight}</span></header>
<div id="chart"><noscript>This chart needs JavaScript.</noscript></div>
</main>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _pooled(prompts: list[Json] | None) -> Json:
    """Each request is the one before it plus a tail, so each part is stored once."""
    places: dict[str, int] = {}
    by_seq = {}
    for prompt in prompts or ():
        preamble = {name: prompt[name] for name in ("instructions", "tools", "schema")}
        asked = {name: value for name, value in prompt.items() if name not in (*preamble, "messages")}
        parts = map(json.dumps, (preamble, asked, *prompt["messages"]))
        by_seq[prompt["seq"]] = [places.setdefault(part, len(places)) for part in parts]
    return {"parts": list(map(json.loads, places)), "prompts": None if prompts is None else by_seq}
