"""The Python API."""

import asyncio
import contextlib
import gc
import subprocess
import sys
import threading

import pytest

from rondel import Agent, Budget, ConfigError, Conflict, Model, NotFound, RondelError, Runtime, ToolContext
from rondel.common import collector
from rondel.common.collector import MANY_RUNS
from rondel.testing import ScriptedModel, call

from helpers.provider import Raw, Says, calls, chunk, sse
from helpers.running import shown_text, until


async def test_the_same_key_gives_the_same_run(provider, db):
    provider.answer = lambda request: "Hi."
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db) as one, Runtime([agent], db=db) as two:
        runs = await asyncio.gather(
            *(rondel.run(agent, "Hi", key="k", user="ana") for rondel in (one, two) * 10)
        )
        assert (len({run.id for run in runs}), len(provider.requests)) == (1, 1)
        assert (await one.submit(agent, "Hi", key="k", user="ana")).status == "done"
        with pytest.raises(Conflict, match="different input"):
            await one.run(agent, "Bye", key="k", user="ana")
        assert (await one.run(agent, "Bye", key="k", user="bob")).id != runs[0].id


@pytest.mark.parametrize(
    "stranger",
    [
        {"user": "bob", "tenant": "bank"},
        {"user": "ana"},
        {"tenant": "shop"},
        {"user": "ana", "tenant": "shop"},
    ],
)
async def test_someone_elses_run_is_not_found(stranger):
    agent = Agent("a")
    async with Runtime([agent], db=":memory:", worker=False) as rondel:
        run = await rondel.submit(agent, "Hi", user="ana", tenant="bank")
        for method in (rondel.get, rondel.wait, rondel.cancel, rondel.journal):
            with pytest.raises(NotFound):
                await method(run.id, **stranger)
        with pytest.raises(NotFound):
            await anext(rondel.events(run.id, **stranger))
        assert await rondel.runs(**stranger) == []
        assert await rondel.get(run.id, user="ana", tenant="bank") == run


async def test_runs_are_listed_newest_first_with_filters_and_pages():
    a, b = Agent("a"), Agent("b")
    async with Runtime([a, b], db=":memory:", worker=False) as rondel:
        made = [await rondel.submit((a, b)[n % 2], str(n), thread=f"t{n % 3}") for n in range(6)]
        await rondel.cancel(made[1].id)

        async def inputs(**where):
            return "".join(run.input for run in await rondel.runs(**where))

        assert await inputs() == "543210"
        assert await inputs(limit=2, before=made[4].id) == "32"
        assert (await inputs(agent=b), await inputs(thread="t0"), await inputs(status="cancelled")) == (
            "531",
            "30",
            "1",
        )


async def test_cancelling_an_ended_run_changes_nothing():
    agent = Agent("a", model=ScriptedModel(["Hi."]))
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Hi")
        assert await rondel.cancel(run.id) == run


async def test_leaving_a_stream_or_a_wait_cancels_nothing(provider):
    provider.answer = lambda request: Says("Hi.", delay=0.1)
    agent = Agent("a", model=provider.model())
    # With this lease, a run that was left to be taken over would never end.
    async with Runtime([agent], db=":memory:", lease_seconds=86_400) as rondel:
        async with contextlib.aclosing(rondel.stream(agent, "one")) as events:
            await anext(events)
        for turns_of_the_loop in range(1, 6):
            task = asyncio.create_task(rondel.run(agent, "two"))
            for _ in range(turns_of_the_loop):
                await asyncio.sleep(0)
            task.cancel()
        await until(lambda: len(provider.requests) == 6)
        async with asyncio.timeout(60):
            await rondel.idle()
        assert {run.status for run in await rondel.runs()} == {"done"}


async def test_a_client_that_rejoins_gets_a_reset_and_the_text_so_far(provider):
    go_on = threading.Event()
    first, rest = sse(chunk(content="Once"), chunk(content=" upon,")), sse(chunk("stop", content=" we met."))
    provider.play(Raw([first, go_on, rest]))
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        before = []
        async for event in rondel.stream(agent, "Tell"):
            before.append(event)
            if event.text.endswith(","):
                break
        after = []
        async for event in rondel.events(before[0].run_id, after=before[-1].id):
            after.append(event)
            go_on.set()

    assert [(event.type, event.text) for event in after[:3]] == [
        ("text.reset", ""),
        ("text.delta", "Once upon,"),
        ("text.delta", " we met."),
    ]
    assert [event.id for event in before + after if not event.type.startswith("text.")] == [1, 2, 3, 4, 5]


async def test_from_any_event_on_each_later_one_comes_once_and_the_text_adds_up(provider, db):
    def look() -> str:
        return "seen"

    broken = Raw(sse(chunk(content="Half a")), drop=True)
    provider.play(Says("Looking.", [("look", {})]), broken, "The answer.")
    agent = Agent("a", model=provider.model(), tools=[look])
    async with Runtime([agent], db=db) as worker, Runtime([agent], db=db, worker=False) as client:
        run = await client.submit(agent, "Go")

        async def collect(rondel, after=0):
            return [event async for event in rondel.events(run.id, after=after)]

        live, elsewhere = await asyncio.gather(collect(worker), collect(client))
        journal = await client.journal(run.id)
        for events in (live, elsewhere):
            assert [event for event in events if not event.type.startswith("text.")] == journal
            assert shown_text(events) == "The answer."
        for seen, event in enumerate(live[:-1], 1):
            rest = await collect(client, event.id)
            assert [one for one in live[:seen] + rest if not one.type.startswith("text.")] == journal
            assert shown_text(live[:seen] + rest) == "The answer."
        assert await collect(client, live[-1].id) == []


async def test_a_run_with_no_answer_takes_its_text_back(provider):
    provider.play(Raw([sse(chunk(content="Once")), 600]))
    agent = Agent("a", model=provider.model())
    events = []
    async with Runtime([agent], db=":memory:") as rondel:
        async for event in rondel.stream(agent, "Tell"):
            events.append(event)
            if event.text:
                await rondel.cancel(event.run_id)
    assert (events[-1].run.status, shown_text(events)) == ("cancelled", "")


@pytest.mark.slow
async def test_concurrency_is_a_limit_and_the_queue_keeps_its_order():
    running, most, order = set(), [], []

    async def work(ctx: ToolContext) -> str:
        running.add(ctx.run_id)
        most.append(len(running))
        order.append(ctx.context["n"])
        await asyncio.sleep(0.01)
        running.remove(ctx.run_id)
        return "ok"

    agent = Agent("a", model=ScriptedModel([call("work"), "Done."] * 12), tools=[work])
    async with Runtime([agent], db=":memory:", concurrency=1) as rondel:
        for n in range(12):
            await rondel.submit(agent, "Go", context={"n": n})
            await asyncio.sleep(0.004)
        await rondel.idle()
    assert (max(most), order) == (1, list(range(12)))


@pytest.mark.parametrize(("own", "while_busy"), [(700, 10_000), (0, 0), (90_000, 90_000)])
async def test_a_busy_worker_collects_less_often_until_it_is_idle(
    provider, request, monkeypatch, own, while_busy
):
    monkeypatch.setattr(collector, "run_in_flight", type(collector.run_in_flight)())
    before = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*before))
    gc.set_threshold(own)
    usual, seen, all_here = gc.get_threshold(), set(), asyncio.Barrier(MANY_RUNS)

    async def meet() -> str:
        await all_here.wait()
        seen.add(gc.get_threshold()[0])
        return "ok"

    provider.answer = lambda request: "Done." if request.results else calls("meet")
    agent = Agent("a", model=provider.model(), tools=[meet])
    async with Runtime([agent], db=":memory:") as rondel:
        await asyncio.gather(*(rondel.run(agent, "Go") for _ in range(MANY_RUNS)))
    assert (seen, gc.get_threshold()) == ({while_busy}, usual)


async def test_the_runtimes_model_overrides_every_agents(provider):
    provider.play(calls("nothing"))
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:", model=ScriptedModel(["Scripted."])) as rondel:
        assert (await rondel.run("a", "Hi")).output == "Scripted."
    assert provider.requests == []


async def test_deps_from_a_context_manager_function_are_opened_and_closed():
    steps = []

    @contextlib.asynccontextmanager
    async def open_pool():
        steps.append("opened")
        yield "the pool"
        steps.append("closed")

    def use(ctx: ToolContext) -> None:
        steps.append(ctx.deps)

    agent = Agent("a", model=ScriptedModel([call("use"), "Done."]), tools=[use])
    async with Runtime([agent], db=":memory:", deps=open_pool) as rondel:
        await rondel.run(agent, "Go")
    assert steps == ["opened", "the pool", "closed"]


def test_run_sync_keeps_nothing_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = Agent("a", model=ScriptedModel(["One.", "Two."]))
    assert [agent.run_sync("Hi").output for _ in range(2)] == ["One.", "Two."]
    assert list(tmp_path.iterdir()) == []


async def test_run_sync_works_inside_a_running_loop():
    assert Agent("a", model=ScriptedModel(["Hi."])).run_sync("Hi").result() == "Hi."


async def test_a_runtime_must_be_open_and_can_be_opened_again(provider, db):
    provider.answer = lambda request: "Hi."
    rondel = Runtime([Agent("a", model=provider.model())], db=db)
    for _ in range(2):
        with pytest.raises(RondelError, match="not open"):
            await rondel.run("a", "Hi")
        async with rondel:
            assert (await rondel.run("a", "Hi")).output == "Hi."
    await until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("rondel")])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"agent": "suport"}, "Did you mean 'support'"),
        ({"agent": Agent("support", instructions="Other.")}, "different agent"),
        ({"input": " \n"}, "empty"),
        ({"input": {"text": "Hi"}}, "must be text, not dict"),
        ({"input": "x" * 10_000_001}, "longer than 10,000,000"),
        ({"user": ""}, "user must be 1 to"),
        ({"user": 42}, "user must be text, not int"),
        ({"thread": "t" * 1001}, "thread must be 1 to"),
        ({"context": {"pool": object()}}, "Pass objects through deps"),
        ({"context": {"n": float("nan")}}, "cannot be stored as JSON"),
        ({"usr": "ana"}, "Did you mean 'user'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_wrong_submission_is_refused_and_nothing_is_stored(arguments, words):
    async with Runtime([Agent("support")], db=":memory:", worker=False) as rondel:
        with pytest.raises(ConfigError, match=words):
            await rondel.submit(**{"agent": "support", "input": "Hi"} | arguments)
        assert await rondel.runs() == []


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Budget(passes=0), "budget.passes must be a whole number"),
        (lambda: Budget(tokens=True), "budget.tokens"),
        (lambda: Budget(usd=float("nan")), "budget.usd"),
        (lambda: Budget(seconds=float("inf")), "budget.seconds"),
        (lambda: Agent(""), "cannot name an agent"),
        (lambda: Agent("a", model=[]), "model must be a name"),
        (lambda: Agent("a", tools=print), "tools must be a list"),
        (lambda: Model("openai:x", base_url="localhost:8000"), "must be an address"),
        (lambda: Model("openai:x", base_url="http://me:pw@127.0.0.1"), "must not hold a user name"),
        (lambda: Model("openai:x", api_key="a\nb"), "line break"),
        (lambda: Model("openai:x", options={"max_tokens": 9}), "max_output_tokens instead"),
        (lambda: Model("openai:x", price={"input": 1}), "both input and output"),
        (lambda: Runtime([Agent("a"), Agent("a")]), "Two agents"),
        (lambda: Runtime([Agent("a", model="antropic:x")]), "Did you mean 'anthropic'"),
        (lambda: Runtime([Agent("a", model="anthropic:x")]), "Set ANTHROPIC_API_KEY"),
        (
            lambda: Runtime([], db="mysql://me:pw@127.0.0.1/x"),
            "^db cannot be a mysql:// address. Give",
        ),
    ],
)
def test_a_wrong_setting_names_itself(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


@pytest.mark.slow
def test_importing_rondel_has_no_side_effects_and_loads_nothing_heavy(tmp_path):
    program = (
        "import os, sys, threading; before = dict(os.environ); import rondel, rondel.testing;"
        "heavy = {'aiohttp', 'genai_prices', 'jsonschema', 'rich', 'typer', 'numpy', 'xllamacpp'};"
        "print(heavy & set(sys.modules), threading.active_count(), before == dict(os.environ), os.listdir())"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set() 1 True []\n", "")


def test_a_scripted_model_is_strict():
    model = ScriptedModel(["One."])
    agent = Agent("a", model=model)
    with pytest.raises(AssertionError, match="1 steps, and got 0"):
        model.assert_finished()
    agent.run_sync("Hi")
    model.assert_finished()
    assert model.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]
    assert "script has only 1 steps" in agent.run_sync("Hi").error
