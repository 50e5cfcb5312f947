"""Valkey between processes. Each runtime has its own connections, as a process does."""

import asyncio
import contextlib
import functools
import logging
import re
import signal
import subprocess
import sys
import threading

import pytest
import valkey

from rondel import Agent, Client, ConfigError, Fleet, Runtime, tool
from rondel.live.valkey import connection, places
from rondel.service.base import database_of
from rondel.store import signals

from helpers import postgres, services
from helpers.provider import Raw, calls, chunk, error, sse
from helpers.running import shown_text, sql, until
from helpers.server import live

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture
def only_signals(monkeypatch):
    monkeypatch.setattr("rondel.service.valkey._LOOK_SECONDS", 600)
    monkeypatch.setattr("rondel.scheduler.worker._LONGEST_SLEEP", 600)


@pytest.fixture
async def start(db, valkey_server):
    async with contextlib.AsyncExitStack() as stack:

        async def start(agent, *, server=valkey_server, db=db, **options):
            runtime = Runtime([agent], db=db, fleet=Fleet(valkey=server.url), drain_seconds=0, **options)
            await stack.enter_async_context(runtime)
            if options.get("worker", True):
                await until(lambda: is_listening(runtime) and runtime._work.scheduler._announced)
            return runtime

        yield start


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def is_listening(runtime):
    return runtime._feed._relay._link._joined and runtime._valkey.server.is_up


def in_parts(*parts):
    pieces = [sse(chunk(content=part)) if isinstance(part, str) else part for part in parts]
    return Raw([*pieces, sse(chunk("stop"), "[DONE]")])


def following(runtime, run):
    events = []

    async def follow():
        async for event in runtime.events(run.id):
            events.append(event)

    return events, asyncio.create_task(follow())


@tool(approval=True)
def refund() -> str:
    return "Refunded."


async def test_behind_pgbouncer_text_and_wake_ups_cross_processes(
    new_pgbouncer, start, provider, db, valkey_server, gate, only_signals
):
    provider.play(calls("refund"), in_parts("Ünï \x00 🦉 first. ", gate, "Last."))
    agent, pooled = Agent("a", model=provider.model(), tools=[refund]), new_pgbouncer().to(db)
    await start(agent, db=pooled)
    api = await start(agent, db=pooled, worker=False)
    client = Client(pooled, fleet=Fleet(valkey=valkey_server.url))
    run = await api.wait((await asyncio.to_thread(client.submit, agent, "Hi")).id)
    events, follower = following(api, run)
    await api.approve(run.approvals[0].id)
    await until(lambda: "🦉 first." in shown_text(events))
    gate.set()
    await follower
    assert shown_text(events) == (await api.get(run.id)).output


@pytest.mark.slow
@pytest.mark.parametrize("with_temporal", [False, True], ids=["alone", "with temporal"])
async def test_postgresql_is_sent_no_listen_and_no_notify(provider, valkey_server, with_temporal, request):
    temporal = request.getfixturevalue("temporal_server").address if with_temporal else None
    provider.answer = lambda request: "Done." if request.results else calls("refund")
    agent = Agent("a", model=provider.model(), tools=[refund])
    with contextlib.closing(postgres.Server(log_statement="all")) as server:
        db, fleet = server.new_url(), Fleet(temporal=temporal, valkey=valkey_server.url)
        async with (
            Runtime([agent], db=db, fleet=fleet),
            Runtime([agent], db=db, fleet=fleet, worker=False) as api,
        ):
            made = len((server.folder / "log").read_text())  # The migrations define the inbox's trigger.
            run = await api.run(agent, "Hi")
            await api.approve(run.approvals[0].id)
            assert [event async for event in api.events(run.id)][-1].type == "run.ended"
            run = await asyncio.to_thread(Client(db, fleet=fleet).submit, "a", "Hi")
            await api.cancel((await api.wait(run.id)).id)
            sent = (server.folder / "log").read_text()
            assert "INSERT INTO journal" in sent[made:] and "notify" not in sent[made:].lower()
            assert not re.search("LISTEN", sent)

            with postgres.connect(db) as spy:
                [(word,)] = spy.execute("SELECT name FROM channel")
                for suffix in ("", signals.WORKERS, signals.EVERYONE):
                    spy.execute(f'LISTEN "{word}{suffix}"')
                sql(db, "INSERT INTO inbox (agent, input) VALUES ('a', 'Hi')")
                await asyncio.to_thread(Client(db).submit, "a", "Hi")
                if not with_temporal:  # Workers find both by looking.
                    await until(lambda: len(sql(db, "SELECT 1 FROM runs WHERE status = 'waiting'")) == 2)
                spy.execute(f'''NOTIFY "{word}", 'the first' ''')
                assert [one.payload for one in spy.notifies(stop_after=1)] == ["the first"]


async def test_a_wake_up_is_published_only_after_its_commit(start, gate, valkey_server):
    api = await start(Agent("a"), worker=False)
    store, server, begun = database_of(api), api._valkey.server, threading.Event()

    def slow(tx):
        signals.due(tx, "slow")
        begun.set()
        gate.wait()

    def failing(tx):
        signals.due(tx, "failing")
        raise ValueError

    async with server.client.pubsub() as listener:
        await listener.subscribe(server.name(signals.WORKERS))
        await listener.get_message(timeout=30)
        writing = store.write(slow)
        await until(begun.is_set)
        with pytest.raises(ValueError):
            await store.write(failing)
        await store.write(signals.due, "quick")
        gate.set()
        await writing
        heard = [(await listener.get_message(timeout=30))["data"] for _ in range(2)]
    assert heard == [b'[["due", "quick"]]', b'[["due", "slow"]]']


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_runs_and_followers_outlast_an_outage_and_text_flows_again(
    start, provider, new_service, fault, caplog
):
    server, gates = new_service(services.Valkey), [threading.Event(), threading.Event()]
    provider.play(in_parts("One. ", gates[0], "Two."), "Meanwhile.", in_parts("Again. ", gates[1], "Done."))
    agent = Agent("a", model=provider.model(concurrency=1))
    worker, api = await start(agent, server=server), await start(agent, server=server, worker=False)
    events, follower = following(api, await api.submit(agent, "Hi"))
    await until(lambda: shown_text(events))
    server.kill() if fault == "killed" else server.process.send_signal(signal.SIGSTOP)
    gates[0].set()
    await follower
    assert (shown_text(events), (await api.run(agent, "Hi")).output) == ("One. Two.", "Meanwhile.")

    server.start() if fault == "killed" else server.process.send_signal(signal.SIGCONT)
    await until(lambda: is_listening(worker) and is_listening(api))
    events, follower = following(api, await api.submit(agent, "Hi"))
    await until(lambda: shown_text(events))
    gates[1].set()
    await follower
    assert shown_text(events) == "Again. Done." and "Valkey cannot be used" in caplog.text


async def test_a_models_concurrency_holds_for_the_fleet_and_workers_take_turns(start, provider):
    gates = [threading.Event() for _ in range(6)]
    provider.play(*(in_parts(gate, "Done.") for gate in gates))
    workers = [await start(Agent("a", model=provider.model(concurrency=2)), worker="own") for _ in range(2)]
    throttles = [one._work._models.every()[0].throttle for one in workers]
    runs = [asyncio.create_task(workers[0].run("a", "Busy")) for _ in range(4)]
    await until(lambda: len(provider.requests) == 2)
    runs += [asyncio.create_task(workers[1].run("a", "Late")) for _ in range(2)]
    await until(lambda: throttles[1].wanted and throttles[0].share == throttles[1].share == 1)
    for ended, gate in enumerate(gates):
        await until(lambda: len(provider.requests) >= min(6, ended + 2))  # noqa: B023
        assert len(provider.requests) == min(6, ended + 2) and sum(one.taken for one in throttles) <= 2
        gate.set()
    assert {run.status for run in await asyncio.gather(*runs)} == {"done"}
    assert any(b"Late" in request.raw for request in provider.requests[2:4])


@pytest.mark.parametrize(
    "given",
    [str, lambda key: lambda: key, lambda key: functools.partial(str, key)],
    ids=["key", "closure", "partial"],
)
async def test_one_workers_429_pauses_and_slows_the_others_but_not_another_account(
    start, provider, new_service, given
):
    server = new_service(services.Valkey)  # It has learned nothing from another test.
    provider.answer = lambda request: (
        error(429, headers={"retry-after": "50"}) if b"First" in request.raw else "Done."
    )
    models = [
        provider.model(api_key=given(key), concurrency=8) for key in ("sk-ours", "sk-ours", "sk-theirs")
    ]
    first, second, stranger = [
        await start(Agent("a", model=model), worker="own", server=server) for model in models
    ]
    await first.submit("a", "First")
    await until(lambda: first._valkey.server.client.keys("*:learned"))
    await second.submit("a", "Second")
    await until(lambda: second._work._models.every()[0].throttle.paused_for)
    assert (await stranger.run("a", "Third")).status == "done"
    assert not any(b"Second" in request.raw for request in provider.requests)


@pytest.mark.slow
async def test_a_dead_workers_places_come_back(project, provider, valkey_server, start, monkeypatch, gate):
    monkeypatch.setattr(places, "_LEASE_SECONDS", 3)
    provider.play(in_parts(gate, "Never."), "Mine.")
    project.write(top=f"fleet = {{ valkey = '{valkey_server.url}' }}", model="concurrency = 1")
    async with Runtime.from_config(project.config, worker=False) as api:
        await api.submit("a", "Hi")
    doomed = project.start("worker")
    await until(lambda: provider.requests, 90)
    async with Runtime.from_config(project.config, worker="own") as other:
        [throttle] = [one.throttle for one in other._work._models.every()]
        assert not await throttle.take(("", None))
        doomed.kill()
        assert (await other.run("a", "Hi")).output == "Mine."


async def test_a_users_rate_holds_across_servers_and_each_keeps_it_in_an_outage(db, new_service):
    server = new_service(services.Valkey)
    options = {"db": db, "worker": False, "fleet": Fleet(valkey=server.url)}
    options["server"] = {"requests_per_minute": {"user": 3}}
    async with live([Agent("a")], **options) as one, live([Agent("a")], **options) as other:
        ana, bo = [await one.client("user", user=name) for name in ("ana", "bo")]
        answers = [await client.get("/v1/me") for client in (*[ana, other.using(ana.key)] * 2, bo)]
        assert [answer.status_code for answer in answers] == [200, 200, 200, 429, 200]
        assert 0 < int(answers[3].headers["retry-after"]) <= 60
        server.kill()
        assert [(await ana.get("/v1/me")).status_code for _ in range(4)] == [200, 200, 200, 429]


async def test_valkey_stores_no_name_and_no_text_and_all_of_it_expires(db, provider, new_service, gate):
    server, secret = new_service(services.Valkey), "sk-a-secret-of-the-shop"
    provider.play(in_parts(f"Marmalade {secret} and more words. ", gate, "Done."))
    agents = [Agent("tillkeeper", model=provider.model(), public=True)]
    options = {"db": db, "fleet": Fleet(valkey=server.url), "server": {"requests_per_minute": {"user": 9}}}
    options["secrets"] = [secret]
    with valkey.from_url(server.url) as client, client.pubsub() as spy:
        spy.psubscribe("*")
        async with live(agents, **options), live(agents, worker=False, **options) as api:
            await (await api.client("user", user="anastasia", tenant="acme")).get("/v1/me")
            run = await api.runtime.submit("tillkeeper", "Quince", user="anastasia", tenant="acme")
            events, follower = following(api.runtime, run)
            await until(lambda: "more" in shown_text(events))
            assert len(keys := client.keys()) == 2 and all(client.pttl(key) > 0 for key in keys)
            client.config_set("rdbcompression", "no")
            client.save()
            gate.set()
            await follower
        passed = b"".join(one["data"] for one in iter(spy.get_message, None) if one["type"] == "pmessage")
    stored = (server.folder / "dump.rdb").read_bytes()
    assert not re.search(b"anastasia|acme|Quince|Marmalade|tillkeeper|sk-a", stored)
    assert b"Marmalade" in passed and not re.search(b"anastasia|acme|Quince|sk-a", passed)


async def test_two_deployments_on_one_valkey_share_nothing(start, provider, db, new_postgres_db, gate):
    provider.play(in_parts(gate, "Done."), "Done.")
    ours, copy = await start(Agent("a", model=provider.model(concurrency=1))), new_postgres_db()
    async with Runtime([], db=copy, worker=False):  # Even the random word is the same, as after a restore.
        [(own,)] = sql(copy, "SELECT name FROM channel")
        sql(copy, "UPDATE channel SET name = ?", *sql(db, "SELECT name FROM channel")[0])
    theirs = await start(Agent("a", model=provider.model(concurrency=1)), db=copy)
    sql(copy, "UPDATE channel SET name = ?", own)
    await ours.submit("a", "Hi")
    await until(lambda: provider.requests)
    assert (await theirs.run("a", "Hi")).status == "done"
    names = [one._valkey.server.name(signals.WORKERS) for one in (ours, theirs)]
    assert [count for _, count in await ours._valkey.server.client.pubsub_numsub(*names)] == [1, 1]


async def test_a_wrong_password_is_named_and_reaches_no_log(db, provider, new_service, caplog):
    caplog.set_level(logging.DEBUG)
    server = new_service(services.Valkey)
    with valkey.from_url(server.url) as client:
        client.config_set("requirepass", "right/one")
    right, wrong = (
        Fleet(valkey=server.url.replace("//", f"//:{word}%2Fone@")) for word in ("right", "wrong")
    )
    assert "answers" in await connection.verify(right)
    with pytest.raises(ConfigError, match="password") as raised:
        await connection.verify(wrong)
    provider.play("Done.")
    async with Runtime([Agent("a", model=provider.model())], db=db, fleet=wrong) as rondel:
        assert (await rondel.run("a", "Hi")).status == "done"
    assert caplog.text.count("Valkey cannot be used") == 1
    assert not re.search("wrong(/|%2F)one", f"{caplog.text} {raised.value}")
    with pytest.raises(ConfigError, match="option"):
        await connection.verify(Fleet(valkey=f"{server.url}?colour=red"))


@pytest.mark.slow
def test_check_tries_valkey_and_nothing_imports_it_unasked(project, new_service, db):
    server = new_service(services.Valkey)
    project.write(top=f"fleet = {{ valkey = '{server.url}' }}")
    assert f"valkey: {server.url} answers" in project.rondel("check", "--offline").stdout
    server.kill()
    assert "Valkey cannot be used" in project.rondel("check", "--offline", code=2).stdout
    program = (
        "import asyncio, sys, rondel\n"
        "async def main():\n"
        "    async with rondel.Runtime([], db=sys.argv[1]) as runtime: runtime.asgi()\n"
        "asyncio.run(main()); assert not {'valkey', 'limits'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, db], check=True)
