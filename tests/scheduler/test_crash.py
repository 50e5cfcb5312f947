"""A real process is killed at every journal write, and another finishes its run."""

import itertools
import json
import signal
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from rondel import Runtime

from helpers.provider import Says, calls
from helpers.running import is_sound, of_type, sql

pytestmark = pytest.mark.slow

DIES = [sys.executable, str(Path(__file__).parents[1] / "helpers" / "dies.py")]
TOOLS = """
    import contextlib, sqlite3

    def connect():
        if url := os.environ.get("RONDEL_DB"):
            import psycopg
            server, schema = url.split("?schema=")
            return psycopg.connect(server, options=f"-c search_path={schema}", autocommit=True)
        return sqlite3.connect(HERE / "rondel.db")

    def after(results):
        # Each leg waits for the one before it to be journaled, so that each result is a write of its own.
        with contextlib.closing(connect()) as db:
            while len(db.execute("SELECT 1 FROM journal WHERE type = 'leg.finished'").fetchall()) < results:
                time.sleep(0.005)

    def refund(order: int) -> str:
        did(f"refund {order}")
        return "refunded"

    @tool(effect="read")
    def look() -> str:
        did("look")
        after(1)
        return "looked"

    @tool(effect="idempotent")
    def label(ctx: ToolContext) -> str:
        did(f"label {ctx.idempotency_key}")
        after(2)
        return "labelled"

    async def email() -> str:
        did("email")
        await asyncio.to_thread(after, 3)
        return "sent"

    def close_ticket() -> str:
        did("close_ticket")
        return "closed"
"""
WRITE_EFFECTS = {"refund": "refund 7", "email": "email", "close_ticket": "close_ticket"}
# The submission, the first request, the first reply, four results, a reply, its result, and the commit.
WRITES = 10


def the_pass(request):
    return sum(message["role"] == "assistant" for message in request.messages) + 1


def answer(request):
    parallel = Says(calls=[("refund", {"order": 7}), ("look", {}), ("label", {}), ("email", {})])
    return [parallel, calls("close_ticket"), "All done."][the_pass(request) - 1]


def set_up(project):
    project.provider.requests.clear()
    project.provider.answer = answer
    names = ("refund", "look", "label", "email", "close_ticket")
    tools = f"tools = {json.dumps([f'tools.py:{name}' for name in names])}"
    return project.write(tools, top="lease_seconds = 0.3", tools=TOOLS)


def replies_journaled(project):
    return sql(project.db, "SELECT count(*) FROM journal WHERE type = 'model.replied'")[0][0]


async def check_the_outcome(project):
    async with Runtime([], db=project.db, worker=False) as rondel:
        [run] = await rondel.runs()
        events = await rondel.journal(run.id)
    effects, requests = Counter(project.effects), project.provider.requests
    legs = {leg["tool"]: leg["outcome"] for leg in of_type(events, "leg.finished")}

    assert (run.status, run.output, run.usage.passes) == ("done", "All done.", 3)
    assert len(of_type(events, "run.ended")) == 1
    assert len(of_type(events, "leg.finished")) == 5
    for tool, effect in WRITE_EFFECTS.items():
        assert (legs[tool], effects[effect]) in {("ok", 1), ("unknown", 1), ("unknown", 0)}
    assert ("outcome_unknown" in run.flags) == ("unknown" in legs.values())
    assert (legs["look"], legs["label"]) == ("ok", "ok")
    assert len({effect for effect in effects if effect.startswith("label")}) == 1

    # Every request that was sent is on the bill, and one that was sent again is the same bytes.
    assert len(of_type(events, "model.requested")) >= len(requests)
    assert run.usage.usd >= len(requests) * Decimal("0.00009")
    assert len({request.raw for request in requests}) == 3
    assert is_sound(project.db)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("write", range(1, WRITES + 1))
async def test_a_kill_at_any_write_repeats_no_write_leg_and_no_paid_reply(project, write, moment):
    set_up(project).rondel(str(write), moment, "run", "Go", "--key=k", command=DIES, code=-signal.SIGKILL)
    paid, sent = replies_journaled(project), len(project.provider.requests)

    async with Runtime.from_config(project.config) as rondel:
        if (write, moment) == (1, "before"):
            assert await rondel.runs() == []  # It was never accepted, so its sender tries again.
            await rondel.submit("a", "Go", key="k")
        await rondel.idle()

    assert all(the_pass(request) > paid for request in project.provider.requests[sent:])
    await check_the_outcome(project)


async def test_those_are_all_the_writes(project):
    set_up(project).rondel(str(WRITES + 1), "before", "run", "Go", command=DIES)
    assert project.effects.count("refund 7") == 1
    await check_the_outcome(project)


async def test_a_run_finishes_though_every_worker_that_takes_it_over_is_killed_too(project):
    set_up(project)
    project.rondel("3", "after", "run", "Go", command=DIES, code=-signal.SIGKILL)
    for kills in itertools.count(1):
        # A worker's first write takes the run back from the dead one.
        if project.rondel("3", "after", "worker", "--until-idle", command=DIES, code=None).returncode == 0:
            break
        assert kills < 10
    assert kills > 2
    await check_the_outcome(project)


def test_a_run_that_kills_every_worker_is_given_up(project):
    tools = """
        @tool(effect="read")
        def poison() -> str:
            did("poison")
            os._exit(9)
    """
    project.provider.play(calls("poison"))
    project.write("tools = ['tools.py:poison']", top="lease_seconds = 0.2", tools=tools)
    project.rondel("run", "Go", code=9)
    for _ in range(4):
        project.rondel("worker", "--until-idle", code=9)
    project.rondel("worker", "--until-idle")

    [run] = project.json("runs", "list")
    assert (run["status"], len(project.effects)) == ("failed", 5)
    assert "died 5 times" in run["error"]
