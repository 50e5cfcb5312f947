"""What is particular to Temporal. helpers/behaviours.py lists what it shares with the other schedulers."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowExecutionStatus

from rondel import Agent, Client, ConfigError, Fleet, RondelError, Runtime, Trigger, tool
from rondel.scheduler.temporal import check, dead_fleet, executor, worker
from rondel.scheduler.temporal.connection import Connection
from rondel.store.postgres.pipeline import PostgresConnection

from helpers import services
from helpers.provider import calls
from helpers.running import of_type, sql, until

pytestmark = [pytest.mark.only_on("postgres"), pytest.mark.slow]


@pytest.fixture
def fleet(temporal_server):
    return Fleet(temporal=temporal_server.address)


def paying(provider, function=lambda: "Paid.", **settings):
    """It answers, unless it is told to pay. That needs approval."""
    provider.answer = lambda request: calls("pay") if request.messages[-1]["content"] == "pay" else "Done."
    return Agent("a", model=provider.model(), tools=[tool(function, name="pay", approval=True)], **settings)


async def confirmed(db):
    await until(lambda: not sql(db, "SELECT 1 FROM handovers"))


async def test_a_runs_id_finds_it_and_temporal_holds_no_text(provider, db, new_service, monkeypatch):
    server, sent = new_service(services.Temporal), []

    @tool(approval=True)
    def pay(whom: str) -> str:
        raise RuntimeError("xyzzy-error")

    def send(run, ctx):
        sent.append(run.id)
        if len(sent) == 1:
            raise RuntimeError("xyzzy-delivery")

    async def faulty(*_):
        monkeypatch.undo()
        raise RuntimeError("xyzzy-fault")

    provider.answer = lambda request: (
        "xyzzy-answer" if request.results else calls("pay", whom="xyzzy-argument")
    )
    agent = Agent("a", model=provider.model(), tools=[pay], deliver=[send])
    daily = Trigger("xyzzy-trigger", agent="a", cron="0 0 1 1 *", input="xyzzy-tick", tenant="xyzzy-tenant")
    who = {"user": "xyzzy-user", "tenant": "xyzzy-tenant", "thread": "xyzzy-thread"}
    async with Runtime([agent], db=db, fleet=Fleet(temporal=server.address), triggers=[daily]) as rondel:
        monkeypatch.setattr(executor.HandoverExecutor, "_run", faulty)
        run = await rondel.run(agent, "xyzzy-message", key="xyzzy-key", **who)
        await rondel.approve(run.approvals[0].id, by="xyzzy-approver")
        await rondel.schedule(agent, "xyzzy-reminder", cron="0 0 1 1 *", key="xyzzy-key", **who)
        sql(db, "INSERT INTO inbox (agent, input) VALUES ('xyzzy-agent', 'xyzzy-row')")
        await until(lambda: len(sent) == 2 and sql(db, "SELECT 1 FROM inbox WHERE error IS NOT NULL"), 100)
        await confirmed(db)
        found = await (await Temporal.connect(server.address)).get_workflow_handle(run.id).describe()

    assert found.status == WorkflowExecutionStatus.COMPLETED
    server.kill()
    stored = b"".join(file.read_bytes() for file in server.folder.iterdir() if file.is_file())
    assert (run.id.encode() in stored, b"/delivery-" in stored, b"xyzzy" in stored) == (True, True, False)


async def test_an_idle_worker_sends_no_query(provider, db, fleet, monkeypatch):
    agent, sent, send = paying(provider), [], PostgresConnection._send
    async with Runtime([agent], db=db, fleet=fleet, lease_seconds=6) as rondel:
        await rondel.run(agent, "pay")
        await rondel.submit(agent, "later", delay=600)
        await rondel.schedule(agent, "later", cron="0 0 1 1 *")
        await confirmed(db)
        await asyncio.sleep(1)
        monkeypatch.setattr(PostgresConnection, "_send", lambda *a, **k: sent.append(a[1]) or send(*a, **k))
        await asyncio.sleep(6)
        assert sent == []


async def test_an_outage_loses_nothing_and_takes_no_run_from_its_worker(provider, db, new_service, caplog):
    server, started, go = new_service(services.Temporal), [], asyncio.Event()
    fleet = Fleet(temporal=server.address)

    async def pay() -> str:
        started.append(1)
        await go.wait()
        return "Paid."

    agent = paying(provider, pay)
    async with Runtime([agent], db=db, fleet=fleet) as one, Runtime([agent], db=db, fleet=fleet):
        working, waiting = [await one.run(agent, "pay") for _ in range(2)]
        await one.approve(working.approvals[0].id)
        await until(lambda: started)
        server.kill()
        # The process that owes these two hand-overs has gone before Temporal is back.
        async with Runtime([agent], db=db, fleet=fleet, worker=False) as gone:
            await gone.deny(waiting.approvals[0].id)
            queued = await gone.submit(agent, "Hi")
        assert "will be handed to Temporal later" in caplog.text
        await asyncio.sleep(8)  # Past the heartbeat's time-out.
        await asyncio.to_thread(server.start)
        assert [(await one.wait(run.id)).status for run in (waiting, queued)] == ["done", "done"]
        go.set()
        assert ((await one.wait(working.id)).flags, started) == ([], [1])
        assert len(of_type(await one.journal(working.id), "run.resumed")) == 1  # After its approval.


async def test_the_round_hands_over_what_a_dead_writer_owed(provider, db, fleet, monkeypatch):
    monkeypatch.setattr(worker, "ROUND_SECONDS", 1)
    agent = paying(provider)
    code = (
        "import os, sys, rondel, rondel.scheduler.temporal.writers as writers\n"
        "writers.hand_over_now = lambda *_: os._exit(9)\n"
        "rondel.Client(sys.argv[1]).submit('a', 'Hi')"
    )
    async with Runtime([agent], db=db, fleet=fleet) as rondel:
        died = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", code, db])
        [run] = await rondel.runs()
        assert (died.returncode, (await rondel.wait(run.id)).status) == (9, "done")


async def test_an_idle_fleets_round_is_one_query_and_an_inbox_row_quickens_it_for_a_while(
    provider, db, fleet, valkey_server, monkeypatch
):
    monkeypatch.setattr(worker, "ROUND_SECONDS", 2)
    pauses, sent, make, execute = [], [], worker.TemporalWorker._round, PostgresConnection.execute

    async def noted(self):
        sent.clear()
        answer = await make(self)
        pauses.append((answer.after, len(sent)))
        return answer

    monkeypatch.setattr(worker.TemporalWorker, "_round", noted)
    monkeypatch.setattr(PostgresConnection, "execute", lambda *a: sent.append(a[1]) or execute(*a))
    both = Fleet(temporal=fleet.temporal, valkey=valkey_server.url)
    async with Runtime([paying(provider)], db=db, fleet=both):
        sql(db, "INSERT INTO inbox (agent, input) VALUES ('a', 'Hi')")
        await until(lambda: sql(db, "SELECT 1 FROM runs WHERE status = 'done'"), 100)
        await until(lambda: pauses and pauses[-1] == (1, 1), 100)
        sql(db, "UPDATE inbox SET created_at = created_at - 3600")
        await until(lambda: pauses[-1] == (2, 1), 100)


async def test_a_temporal_that_has_lost_its_data_is_told_everything_again(provider, db, new_service):
    server, agent = new_service(services.Temporal), paying(provider)
    async with Runtime([agent], db=db, fleet=Fleet(temporal=server.address), lease_seconds=2) as rondel:
        waiting, later = await rondel.run(agent, "pay"), await rondel.submit(agent, "later", delay=3)
        await confirmed(db)
        server.kill()
        for file in server.folder.glob("temporal.db*"):
            file.unlink()
        await asyncio.to_thread(server.start)
        assert (await rondel.wait(later.id)).status == "done"
        await rondel.approve(waiting.approvals[0].id)
        assert (await rondel.wait(waiting.id)).status == "done"


async def test_a_client_hands_over_on_both_sides_of_a_fork(provider, db, fleet):
    code = (
        "import os, sys, rondel\n"
        "client = rondel.Client(sys.argv[1])\n"
        "client.submit('a', 'before')\n"
        "child = os.fork()\n"
        "client.submit('a', 'after')\n"
        "sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    async with Runtime([paying(provider)], db=db, fleet=fleet):
        command = [sys.executable, "-c", code, db]
        ended = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, "later" in ended.stderr) == (0, False), ended.stderr
        await until(lambda: sql(db, "SELECT count(*) FROM runs WHERE status = 'done'") == [(3,)], 100)


async def test_a_killed_fleet_does_not_hold_up_the_move_back(project, db, fleet, monkeypatch):
    monkeypatch.setattr(dead_fleet, "_SECOND_LOOK_SECONDS", 0)
    project.write(top=f"lease_seconds = 2\n[fleet]\ntemporal = '{fleet.temporal}'")
    connection = await Connection.open(fleet)
    async with Runtime([], db=db, worker=False):
        killed = project.start("worker")
    await until(lambda: sql(db, "SELECT id FROM workers"), 100)
    [(id,)] = sql(db, "SELECT id FROM workers")

    async def is_heard(wanted):
        with contextlib.suppress(RondelError):  # Its workflow has not started yet.
            return await connection.hears_from(id) == wanted

    await until(lambda: is_heard(True), 100)
    killed.kill()
    await until(lambda: is_heard(False), 100)
    async with Runtime([paying(project.provider)], db=db) as rondel:
        assert (await rondel.run("a", "Hi")).status == "done"


async def test_a_deployment_moves_to_temporal_and_back_with_nothing_lost(provider, db, fleet):
    delivered, is_up = [], asyncio.Event()

    async def send(run, ctx):
        await is_up.wait()
        delivered.append(run.input)

    agent = paying(provider, deliver=[send])
    for before, after in ((None, fleet), (fleet, None)):
        delivered.clear()
        is_up.clear()
        async with Runtime([agent], db=db, fleet=before, drain_seconds=0) as rondel:
            await rondel.run(agent, "undelivered")
            waiting = await rondel.run(agent, "pay")
        async with Runtime([agent], db=db, fleet=before, worker=False) as rondel:
            await rondel.submit(agent, "first", thread="t")
            await rondel.submit(agent, "second", thread="t", delay=1)
            await rondel.schedule(agent, "reminder", at=datetime.now(UTC) + timedelta(seconds=2))
        is_up.set()
        async with Runtime([agent], db=db, fleet=after) as rondel:
            await rondel.approve(waiting.approvals[0].id)
            await until(lambda: len(delivered) == 5, 100)
        assert sorted(delivered) == ["first", "pay", "reminder", "second", "undelivered"]
    assert sql(db, "SELECT count(*) FROM handovers") == [(0,)]


async def test_workers_that_disagree_refuse_to_start(provider, db, fleet):
    agent = paying(provider)
    for first, second, words in ((None, fleet, "use no Temporal"), (fleet, None, "is set to use none")):
        async with Runtime([agent], db=db, fleet=first) as running:
            with pytest.raises(ConfigError, match=words):
                async with Runtime([agent], db=db, fleet=second):
                    pass
            # A process that only stores runs needs to know of neither.
            run = await asyncio.to_thread(Client(db).submit, "a", "Hi")
            assert (await running.wait(run.id)).status == "done"


async def test_a_worker_says_what_is_wrong_with_its_address(db, fleet, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        for settings, words in (
            ({"temporal": nowhere, "api_key": "key-0123456789"}, "cannot be reached at 127.0.0.1"),
            ({"namespace": "nope"}, "has no namespace 'nope'"),
            ({"tls_ca": str(tmp_path / "ca.pem")}, "tls_ca cannot be read"),
        ):
            with pytest.raises(RondelError, match=words) as refused:
                async with Runtime([], db=db, fleet=Fleet(**{"temporal": fleet.temporal} | settings)):
                    pass
            assert "key-0123456789" not in str(refused.value)


async def test_check_says_whether_fairness_is_on(project, fleet, new_service):
    assert (await check.verify(fleet))[1]
    unfair = new_service(services.Temporal, fair=False)
    project.write(top=f"[fleet]\ntemporal = '{unfair.address}'")
    assert "fairness is off" in project.rondel("check", "--offline").stdout
    unfair.kill()
    with pytest.raises(RondelError, match="cannot be reached"):
        await Connection.open(Fleet(temporal=unfair.address))


def test_temporal_is_imported_only_when_it_is_set(db):
    code = (
        "import asyncio, sys, rondel\n"
        "async def main():\n"
        "    async with rondel.Runtime([], db=sys.argv[1]):\n"
        "        rondel.Client(sys.argv[1]).submit('a', 'Hi')\n"
        "asyncio.run(main())\n"
        "sys.exit('temporalio' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, db], check=True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temporal": "http://localhost:7233"}, "must be HOST:PORT"),
        ({"temporal": "localhost"}, "must be HOST:PORT"),
        ({"api_key": "key-0123456789"}, "Set temporal too"),
        ({"temporal": "localhost:7233", "tls_cert": "a.pem"}, "together"),
    ],
)
def test_bad_settings_are_refused_by_their_cause(settings, words):
    with pytest.raises(ConfigError, match=words):
        Fleet(**settings)
