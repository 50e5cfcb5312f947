"""A run that uses every way in which an agent can vary is killed at each journal write."""

import json
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from rondel import Runtime

from helpers.provider import calls
from helpers.running import is_sound, of_type, sql, stored_bytes

pytestmark = pytest.mark.slow

DIES = [sys.executable, str(Path(__file__).parents[1] / "helpers" / "dies.py")]
RUN = ["run", "Refund me", "--user=ana", "--key=k", "--budget=passes=8", "--model=other"]
CODE = """
    from rondel import Refuse, Retry

    def session(ctx):
        yield f"session of {ctx.user}"

    def plan(ctx):
        did(f"instructions {ctx.agent}")
        return f"{ctx.agent} speaks with {ctx.user}, who has the Heliotrope plan."

    @tool(when=lambda ctx: ctx.user == "ana")
    def refund(amount: int, ctx: ToolContext) -> str:
        did(f"refund {amount}")
        return f"Card 4000-1234, in the {ctx.deps}, by {ctx.secret('tok-Zircon-77')}"

    @tool(when=lambda: False)
    def close_account() -> None:
        did("close_account")

    class Policy:
        def before_run(self, input, ctx):
            did(f"before_run {ctx.agent}")

        def before_leg(self, leg):
            if leg.arguments.get("amount", 0) > 50:
                raise Refuse("Too much.")

        def after_leg(self, leg, result):
            return result.replace("4000-1234", "****")

    def no_promises(output):
        if "promise" in output:
            raise Retry("Promise nothing.")
"""
SHARED = 'instructions = ["Be brief.", { function = "tools.py:plan" }]\nhooks = ["tools.py:Policy"]'
REPLIES = [
    calls("transfer_to_billing"),
    calls("refund", amount=500),
    calls("refund", amount=20),
    "I promise.",
    "Refunded.",
]
WRITES = 15


def set_up(project):
    project.provider.answer = lambda request: REPLIES[the_pass(request) - 1]
    billing = (
        f"[agents.billing]\nmodel = 'main'\n{SHARED}\nhandoffs = ['a']\nvalidate = ['tools.py:no_promises']\n"
        "tools = ['tools.py:refund', 'tools.py:close_account']"
    )
    return project.write(
        f"{SHARED}\nhandoffs = ['billing']\n{billing}",
        top="lease_seconds = 0.3\ndeps_per_call = 'tools.py:session'",
        model=f"[models.other]\nname = 'openai-chat:other'\nbase_url = '{project.provider.url}'",
        tools=CODE,
    )


def the_pass(request):
    return sum(message["role"] == "assistant" for message in request.messages) + 1


def journaled(project, type):
    return sql(project.db, "SELECT count(*) FROM journal WHERE type = ?", type)[0][0]


async def check_the_outcome(project):
    async with Runtime.from_config(project.config, worker=False) as rondel:
        [run] = await rondel.runs()
        events = await rondel.journal(run.id)
    requests, effects = project.provider.requests, Counter(project.effects)
    _, denied, refund = of_type(events, "leg.finished")

    assert (run.status, run.output, run.answered_by, run.usage.passes) == ("done", "Refunded.", "billing", 5)
    assert of_type(events, "run.started")[0]["budget"]["passes"] == 8
    assert [len(of_type(events, type)) for type in ("run.handed_off", "answer.rejected")] == [1, 1]
    assert (denied["result"], effects["refund 500"]) == ("Not run. Too much.", 0)
    assert (refund["outcome"], effects["refund 20"]) in {("ok", 1), ("unknown", 1), ("unknown", 0)}
    assert refund["outcome"] != "ok" or refund["result"] == "Card ****, in the session of ana, by [secret]"
    assert len({request.raw for request in requests}) == 5  # One that was sent again is the same bytes.
    assert {json.loads(request.raw)["model"] for request in requests} == {"other"}
    assert not any(b"close_account" in request.raw for request in requests)
    assert not any(part in stored_bytes(project.db) for part in (b"Zircon", b"4000-1234"))
    assert is_sound(project.db)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("write", range(2, WRITES + 1))
async def test_a_kill_at_any_write_gives_the_same_outcome(project, write, moment):
    set_up(project).rondel(str(write), moment, *RUN, "--agent=a", command=DIES, code=-signal.SIGKILL)
    paid, sent, done = journaled(project, "model.replied"), len(project.provider.requests), project.effects
    settled = ["a"] * journaled(project, "run.started") + ["billing"] * journaled(project, "run.handed_off")

    async with Runtime.from_config(project.config) as rondel:
        await rondel.idle()
        since = project.effects[len(done) :]  # Closing replays the run, which calls the code afresh.

    assert all(the_pass(request) > paid for request in project.provider.requests[sent:])
    again = {f"{code} {agent}" for code in ("before_run", "instructions") for agent in settled}
    assert again.isdisjoint(since)
    await check_the_outcome(project)


async def test_those_are_all_the_writes_and_erasure_leaves_nothing_of_the_person(project):
    set_up(project).rondel(str(WRITES + 1), "before", *RUN, "--agent=a", command=DIES)
    await check_the_outcome(project)
    assert project.effects.count("refund 20") == 1
    [run] = project.json("runs", "list")
    assert "hand-off  billing takes the run over" in project.rondel("runs", "show", run["id"]).stdout
    assert project.json("runs", "replay", run["id"])["identical"]
    assert b"Heliotrope" in stored_bytes(project.db)

    async with Runtime.from_config(project.config, worker=False) as rondel:
        await rondel.records.erase(user="ana")
    assert b"Heliotrope" not in stored_bytes(project.db)
