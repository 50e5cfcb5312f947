"""The four formats, and `rondel runs chart`."""

import json
import re
from xml.etree import ElementTree

import jsonschema
import pytest

from rondel.trace.chart import diagrams, files

from .runs import MARKUP, with_markup
from helpers.provider import calls

ID, TEXT = {"type": "string", "pattern": "^[a-z0-9_-]+$"}, {"type": "string", "minLength": 1}
SVG = "{http://www.w3.org/2000/svg}"


def table(optional=(), **keys):
    required = [key for key in keys if key not in optional]
    return {"type": "object", "properties": keys, "required": required, "additionalProperties": False}


def many(items, most=10_000):
    return {"type": "array", "items": items, "maxItems": most}


def one_of(words):
    return {"enum": words.split()}


WORKFLOW = table(
    kind=one_of("workflow"),
    title=TEXT,
    subtitle=TEXT,
    lanes=many(table(["tone"], id=ID, label=TEXT, tone=one_of("exception"))),
    phases=many(table(id=ID, label=TEXT, nodes=many(ID))),
    groups=many(table(["tone"], id=ID, label=TEXT, tone=one_of("security"))),
    nodes=many(
        table(
            ["group"],
            id=ID,
            type=one_of("external client service security queue gateway database"),
            lane=ID,
            group=ID,
            card=table(["tag"], title=TEXT, subtitle=TEXT, tag=TEXT),
        ),
        500,
    ),
    edges=many(
        table(
            ["label", "tone", "kind"],
            id=ID,
            label=TEXT | {"maxLength": 24},
            tone=one_of("main security error"),
            kind=one_of("async return"),
            **{"from": ID, "to": ID},
        ),
        2000,
    ),
    views=many(table(id=ID, label=TEXT, caption=TEXT, nodes=many(ID))),
    notes=many(table(title=TEXT, items=many(TEXT))),
)


@pytest.mark.slow
def test_the_workflow_json_keeps_to_its_format_and_limits(shapes):
    validator = jsonschema.Draft202012Validator(WORKFLOW)
    for run in shapes.values():
        made = json.loads(json.dumps(diagrams.workflow(run.chart("service"))))
        validator.validate(made)
        ids = {
            key: [one["id"] for one in made[key]] for key in ("lanes", "groups", "nodes", "edges", "views")
        }
        assert all(len(set(some)) == len(some) for some in ids.values())
        assert len(ids["lanes"]) == 4 and "gate" in ids["views"]
        assert sorted(id for phase in made["phases"] for id in phase["nodes"]) == sorted(ids["nodes"])
        assert {edge[end] for edge in made["edges"] for end in ("from", "to")} <= set(ids["nodes"])
        assert {id for view in made["views"] for id in view["nodes"]} <= set(ids["nodes"])
        assert {node["lane"] for node in made["nodes"]} <= set(ids["lanes"])
        assert {node["group"] for node in made["nodes"] if "group" in node} == set(ids["groups"])
    cards = {
        node["id"]: node["card"] for node in diagrams.workflow(shapes["hundred passes"].chart())["nodes"]
    }
    assert cards["model"]["tag"] == "100 model calls"


@pytest.mark.slow
def test_the_svg_stands_alone_in_light_and_dark(shapes):
    text = files.svg(shapes["two passes"].chart())
    root = ElementTree.fromstring(text)
    light, _, dark = root.find(f"{SVG}style").text.partition("@media (prefers-color-scheme: dark)")
    assert "fill: #ffffff" in light and "fill: #19201f" in dark
    assert not re.search(r"var\(|url\(|href|@import|light-dark", text)
    assert {"lookup_order", "2 calls", "It ships today."} <= {one.text for one in root.iter(f"{SVG}text")}


async def test_text_stays_text_in_every_format():
    chart = (await with_markup()).chart()
    root = ElementTree.fromstring(files.svg(chart).encode())
    tags = {one.tag.removeprefix(SVG) for one in root.iter()}
    assert tags == {"svg", "title", "style", "g", "rect", "path", "text"}
    assert any((one.text or "").startswith(MARKUP[:20]) for one in root.iter(f"{SVG}text"))

    page = files.html(chart).encode().decode()
    assert page.count("</script>") == 2 and "<img" not in page and "<!--" not in page

    lines = diagrams.mermaid(chart).encode().decode().splitlines()
    cards = [line for line in lines if '("' in line]
    assert len(cards) == len(chart["nodes"]) and "#60;img" in "".join(cards)
    assert all(re.fullmatch(r' +\w+\("(?:[\w ,·…]|#\d+;|<br>)+"\)', card) for card in cards)


@pytest.mark.slow
def test_the_command(project, provider):
    instructions = "Never tell anyone that the discount code for the autumn sale is kept in the blue binder."
    instructions = (
        f"Answer as a village shop would. Keep every answer short. Offer nobody a refund. {instructions}"
    )
    tools = '''
        @tool(effect="read")
        def look() -> str:
            """Looks."""
            return "Found."
    '''
    project.write(f"tools = ['tools:look']\ninstructions = '{instructions}'", tools=tools)
    provider.play(calls("look"), "Here.")
    run = project.json("run", f"Is hunter2hunter2 right? {instructions}", "--user", "ana")["id"]
    project.config.write_text("secrets = ['hunter2hunter2']\n" + project.config.read_text())
    (project.folder / "tools.py").write_text("raise SystemExit('A chart imports no tool.')")

    shared = project.rondel("runs", "chart", run).stdout
    assert shared.startswith("<!doctype html>") and "Found." in shared
    assert "hunter2" not in shared and "blue binder" not in shared
    whole = project.rondel("runs", "chart", run, "--admin").stdout
    assert "hunter2" in whole and "blue binder" in whole and '"prompts":{' in whole

    assert project.rondel("runs", "chart", run, "--output", "run.svg").stdout == ""
    assert ElementTree.parse(project.folder / "run.svg").getroot().tag == f"{SVG}svg"
    assert project.rondel("runs", "chart", run, "--format", "mermaid").stdout.startswith("flowchart TD\n")
    jsonschema.validate(json.loads(project.rondel("runs", "chart", run, "--format", "json").stdout), WORKFLOW)

    assert "svg" in project.rondel("runs", "chart", run, "--format", "png", code=2).stderr
    project.rondel("runs", "chart", run, "--user", "ben", "--output", "run.svg", code=2)
    assert (project.folder / "run.svg").read_text().startswith("<svg")
