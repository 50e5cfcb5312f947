"""What the chart says happened, to each role."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from rondel import Agent, Knowledge, NotFound, Runtime, tool
from rondel.core.encoding import decode, encode
from rondel.testing import call
from rondel.trace import chart as charts
from rondel.trace.views import Viewer

from .runs import Recorded, find, lookup_order, record, recorded, scripted
from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.running import until
from helpers.small import Small, extracted

INTAKE, ASK = "trigger guard_in session", "context breaker model decide"
EXIT = "guard_out validate commit reply"
KEY = "sk-ant-api03-" + "aB3dE6gH9" * 10


def way(chart):
    return " ".join(visit["node"] for visit in chart["details"])


def visits(chart, node):
    return [
        visit | dict(visit.get("facts", ())) | dict(visit.get("texts", ()))
        for visit in chart["details"]
        if visit["node"] == node
    ]


def taken(chart):
    return {edge["id"] for edge in chart["edges"] if edge["taken"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one pass", f"{INTAKE} {ASK} {EXIT}"),
        ("two passes", f"{INTAKE} {ASK} gate leg-1 return {ASK} {EXIT}"),
        (
            "denied and revised",
            f"{INTAKE} {ASK} gate blocked leg-1 revise return {ASK} gate blocked leg-2 return {ASK} {EXIT}",
        ),
        ("waiting", f"{INTAKE} {ASK} gate blocked"),
        ("cancelled", f"{INTAKE} {ASK} gate blocked cancel commit reply"),
        ("malformed", f"{INTAKE} {ASK} guard_out validate {ASK} {EXIT}"),
        ("never valid", f"{INTAKE} {ASK} guard_out validate {ASK} {EXIT}"),
        ("stopped", f"{INTAKE} {ASK} gate leg-1 return {ASK} breaker commit reply"),
        ("failed", f"{INTAKE} {ASK} gate leg-1 return context breaker model retry breaker commit reply"),
        ("refused", "trigger guard_in commit reply"),
    ],
)
def test_the_way_that_a_run_took(shapes, name, expected):
    assert way(shapes[name].chart()) == expected


def test_every_node_that_was_reached_has_an_edge_that_led_there(shapes):
    for name, run in shapes.items():
        chart = run.chart()
        entered = {edge["to"] for edge in chart["edges"] if edge["taken"]}
        assert set(way(chart).split()) - entered <= {"trigger", "cancel"}, name
        assert entered and entered <= set(way(chart).split()), name


def test_two_passes_are_two_model_calls_and_one_dashed_return(shapes):
    run = shapes["two passes"]
    chart = run.chart()
    assert chart["run"]["model_calls"] == 2 and not chart["more"]
    assert [edge["id"] for edge in chart["edges"] if edge["taken"] and "kind" in edge] == ["return--context"]
    assert [step["pass"] for step in chart["steps"]] == [0] * 3 + [1] * 7 + [2] * 6 + [0] * 2
    [leg] = visits(chart, "leg-1")
    assert json.loads(leg["Arguments"]) == {"order": 1042} and "Teapot" in leg["Result"]
    reply = next(entry for entry in run.entries if entry.type == "model.replied")
    first = visits(chart, "model")[0]
    assert first["Tokens"] == "{} in, {} out".format(*reply.tokens)
    assert (first["Cost"], first["prompt"]) == (f"${encode(reply).data['usd']}", reply.seq - 1)

    usage, gauges = encode(run.entries[-1]).data["usage"], {one["label"]: one for one in chart["budget"]}
    # Nothing is used before the step of the first call, and nothing more before that of the second.
    assert gauges["Passes"]["left"] == ["10"] * 5 + ["9"] * 7 + ["8"] * 6
    assert gauges["Dollars"]["used"] == [0] * 5 + [float(reply.usd)] * 7 + [float(usage["usd"])] * 6
    assert gauges["Dollars"]["cap"] == 0.25
    assert gauges["Tokens"]["used"][-1] == usage["input_tokens"] + usage["output_tokens"]


def test_a_denial_takes_the_revise_path_with_its_reason(shapes):
    chart = shapes["denied and revised"].chart()
    denied, approved = visits(chart, "blocked")
    assert (denied["card"], denied["Reason"], approved["card"]) == ("denied", "Only half.", "approved")
    assert {"blocked--revise", "revise--return", "blocked--leg-2", "gate--leg-1"} <= taken(chart)
    assert not {"gate--leg-2", "gate--revise"} & taken(chart)


def test_parallel_legs_are_one_step_and_too_many_share_a_node(shapes):
    chart = shapes["twelve legs"].chart()
    [step] = [step for step in chart["steps"] if "gate--leg-1" in step["edges"]]
    assert (len(step["edges"]), step["say"]) == (12, "12 legs run side by side.")
    chart = shapes["forty legs"].chart()
    assert [node["title"] for node in chart["nodes"] if node["id"] == "leg-16"] == ["other legs"]
    assert len(visits(chart, "leg-16")) == 25


def test_a_sub_agent_links_to_its_run(shapes):
    run = shapes["sub-agent"]
    [child] = [entry.child for entry in run.entries if entry.type == "leg.started"]
    assert visits(run.chart(), "leg-1")[0]["run"] == child
    assert child not in json.dumps(run.chart("user"))


async def test_a_user_gets_no_chart_of_a_sub_agents_run():
    agent = scripted(call("clerk", input="Look."), "Yes.", tools=[scripted("Seen.", name="clerk")])
    async with Runtime([agent], db=":memory:") as rondel:
        parent = await recorded(rondel, (await rondel.run(agent, "Go.", user="ana")).id)
        child = await recorded(rondel, visits(parent.chart(), "leg-1")[0]["run"])
    assert visits(child.chart(), "trigger")[0]["run"] == parent.identity.id
    with pytest.raises(NotFound):
        child.chart("user")


async def test_a_hundred_passes_with_long_results_stay_small(shapes):
    run = shapes["hundred passes"]
    padded = [
        replace(one, text="word " * 20_000) if one.type == "leg.finished" else one for one in run.entries
    ]
    chart = Recorded(run.identity, padded).chart()
    assert chart["nodes"] == shapes["two passes"].chart()["nodes"]
    assert chart["run"]["model_calls"] == chart["budget"][0]["used"][-1] == 100
    assert len(json.dumps(chart)) < 500_000
    assert visits(chart, "leg-1")[0]["Result"].endswith(" more characters")


@pytest.mark.slow
def test_it_draws_at_every_entry_of_a_run_and_only_ever_adds_steps(shapes):
    for name, run in shapes.items():
        before = ""
        for upto in range(1, min(len(run.entries), 25) + 1):
            chart = run.chart(upto=upto)
            assert way(chart).startswith(before), (name, upto)
            assert chart["more"] == (run.entries[upto - 1].type != "run.ended")
            before = way(chart)
    assert visits(shapes["waiting"].chart(), "blocked")[0]["tone"] == "active"


def test_blanked_bodies_and_unknown_entries_change_no_step(shapes):
    for name in shapes.keys() - {"hundred passes"}:
        identity, entries = shapes[name]
        blanked = [decode(*encode(entry)._replace(body=None)) for entry in entries]
        blanked.insert(1, decode(2, "run.invented", entries[0].at, {"tool": 7}, {"text": "new"}))
        for role in ("admin", "user"):
            chart = Recorded(identity, blanked).chart(role)
            assert way(chart) == way(shapes[name].chart()), name
            assert "Teapot" not in json.dumps(chart)


async def test_each_role_sees_what_it_may():
    steps = [f"Checking {KEY}", call("lookup_order", order=1), call("echo", text=KEY)], f"It is {KEY}"
    run = await record(scripted(*steps), f"My key is {KEY}")
    admin, service, user = (json.dumps(run.chart(role)) for role in ("admin", "service", "user"))
    assert KEY in admin and "Checking" in admin and '"prompt"' in admin
    assert KEY[:20] not in service + user and "Checking" not in service + user
    assert '"prompt"' not in service + user
    assert "warehouse-only" in service and "warehouse-only" not in user


async def test_a_retry_and_a_fallback(provider, fallback, no_backoff):
    provider.play(error(503), error(503))
    fallback.play("Here.")
    models = [provider.model(retries=1), fallback.model(name="spare")]
    chart = (await record(Agent("a", model=models))).chart()
    again = "retry breaker model"
    assert way(chart) == f"{INTAKE} context breaker model {again} {again} decide {EXIT}"
    assert [visit["tone"] for visit in visits(chart, "model")] == ["failed", "failed", "ok"]
    assert [visit["card"] for visit in visits(chart, "retry")] == ["HTTP 503", "fell back"]
    assert chart["run"]["model_calls"] == sum("call" in visit for visit in visits(chart, "model")) == 1
    assert visits(chart, "model")[-1]["look"]["note"] == "2 failed · last spare"
    assert [bar["kind"] for bar in chart["waterfall"]["bars"]].count("failed") == 2


async def test_the_time_of_a_pass_with_a_failed_leg_is_marked():
    @tool(effect="read")
    async def weigh(parcel: int) -> int:
        await asyncio.sleep(0.05 * parcel)  # The one that fails ends first.
        return 1 // parcel

    both = [call("weigh", parcel=0), call("weigh", parcel=1)]
    chart = (await record(scripted(both, call("weigh", parcel=1), "Done.", tools=[weigh]))).chart()
    bars = [(bar["label"], bar["kind"]) for bar in chart["waterfall"]["bars"] if "Legs" in bar["label"]]
    assert bars == [("Legs, pass 1", "failed"), ("Legs, pass 2", "leg")]


async def test_a_take_over_runs_the_leg_again(provider, db):
    started = []

    @tool(effect="read")
    async def slow() -> str:
        """Hangs the first time."""
        started.append(1)
        await asyncio.sleep(600 * (len(started) == 1))
        return "Late."

    agent = Agent("a", model=provider.play(calls("slow"), "Done.").model(), tools=[slow])
    async with Runtime([agent], db=db, drain_seconds=0) as rondel:
        run = await rondel.submit(agent, "Go.")
        await until(lambda: started)
    async with Runtime([agent], db=db) as rondel:
        await rondel.wait(run.id)
        chart = (await recorded(rondel, run.id)).chart()
    assert way(chart) == f"{INTAKE} {ASK} gate leg-1 takeover leg-1 return {ASK} {EXIT}"
    assert [visit["tone"] for visit in visits(chart, "leg-1")] == ["warn", "ok"]
    assert visits(chart, "takeover")[0]["card"] == "resumed" and "takeover--context" in taken(chart)


async def test_a_whole_turn_from_its_rewrite_to_its_write_back(provider, db, tmp_path):
    small, gate = Small(provider), threading.Event()
    (policy := tmp_path / "refunds.md").write_text("A broken teapot is refunded in full within 30 days.")
    settings = {"memory": True, "memory_wait": 30, "knowledge": [Knowledge("help", paths=[policy])]}
    agent = Agent("a", model=provider.model(), tools=[lookup_order], **settings)
    async with Runtime([agent], db=db) as rondel:
        await rondel.run(agent, "I collect teapots.", user="ana", thread="earlier")
        await rondel.run(agent, "Hello", user="ana", thread="now")
        await rondel.idle()
        small.ring = Says("Yes [K1].", delay=0.05)
        small.extract = lambda asked: Raw([gate, sse(chunk("stop", content=extracted(asked)), "[DONE]")])
        run = await rondel.run(agent, "I got a broken teapot. Is it refunded?", user="ana", thread="now")
        ref = await find(rondel, run.id)
        assert (await charts.load(rondel._db, ref, Viewer()))["more"]
        gate.set()
        await rondel.idle()
        chart, for_user = [await charts.load(rondel._db, ref, Viewer(role=one)) for one in ("admin", "user")]
        stored = await recorded(rondel, run.id)

    assert way(chart).startswith(f"{INTAKE} rewrite memory knowledge pack {ASK} {EXIT} write_back")
    assert way(chart).endswith("learned") and not chart["more"]
    assert sum(one.type.endswith(".requested") for one in stored.entries) == 4
    assert chart["run"]["model_calls"] == 3  # The extraction's reply has no usage.
    assert chart["run"]["figures"][-2].startswith("no usage reported for 1 call")
    [packed] = [encode(entry).data for entry in stored.entries if entry.type == "turn.packed"]
    items = {item["marker"]: item for item in visits(chart, "pack")[0]["items"]}
    assert "collect teapots" in items["M1"]["text"] and items["K1"]["why"] == packed["items"]["K1"]["why"]
    assert "collect teapots" not in json.dumps(for_user) and "items" not in visits(for_user, "pack")[0]

    bars = {bar["label"]: bar for bar in chart["waterfall"]["bars"]}
    asked, replied = (one for one in stored.entries if one.type.startswith("model."))
    assert list(bars)[1:6] == ["Session", "Rewrite", "Memory", "Knowledge", "Pack"]
    assert bars["Memory"]["start"] == bars["Knowledge"]["start"] < bars["Pack"]["start"]
    first_token = asked.at + replied.first_token - stored.entries[0].at
    assert chart["waterfall"]["seconds"] == pytest.approx(first_token, abs=0.001)
