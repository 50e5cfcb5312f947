"""Deliveries through the real command, with workers that are killed."""

import signal
import sys
from pathlib import Path

import pytest

from rondel import Client

from helpers.running import sql, until

pytestmark = pytest.mark.slow

DIES = [sys.executable, str(Path(__file__).parent / "dies_delivering.py")]
NOTE = """
    def note(run, ctx):
        did(f"{run.id} {run.status}")
"""


@pytest.fixture
def shop(project, provider, receiver):
    provider.answer = lambda request: "Done."
    webhook = f"{{ url = '{receiver.url}/results', secret = '{receiver.secret}' }}"
    return project.write(f"deliver = [{webhook}, 'tools.py:note']", top="lease_seconds = 1", tools=NOTE)


def test_rondel_run_delivers_before_it_exits(shop, receiver):
    run = shop.json("run", "Hi")
    assert [got.verified() for got in receiver.got] == [run]
    assert shop.effects == [f"{run['id']} done"]


@pytest.mark.parametrize(("moment", "sent"), [("announcing", 0), ("before", 0), ("during", 1), ("after", 1)])
async def test_a_killed_worker_loses_no_delivery(shop, receiver, moment, sent):
    with Client(shop.db) as client:
        run = client.submit("a", "Hi")
    if moment == "during":
        receiver.answer = receiver.hang
        worker = shop.start("worker")
        await until(lambda: receiver.got, 90)
        worker.kill()
        worker.wait()
        receiver.released.set()
    else:
        shop.rondel(moment, "worker", "--until-idle", command=DIES, code=-signal.SIGKILL)
    assert sql(shop.db, "SELECT status FROM runs") == [("done",)]
    assert len(receiver.got) == sent

    shop.rondel("worker", "--until-idle")
    assert len(receiver.got) == sent + 1
    assert len({(got.id, got.body) for got in receiver.got}) == 1
    assert receiver.got[-1].verified()["id"] == run.id
    assert set(shop.effects) == {f"{run.id} done"}
    assert sql(shop.db, "SELECT 1 FROM jobs") == []


async def test_runs_cancelled_from_another_process_are_delivered(shop, provider, receiver):
    provider.answer = lambda request: receiver.hang(request) and "Too late."
    with Client(shop.db) as client:
        started, queued = (client.submit("a", "Hi", thread="t") for _ in range(2))
    shop.start("worker")
    await until(lambda: provider.requests, 90)
    for run in (queued, started):
        shop.rondel("runs", "cancel", run.id)
    await until(lambda: len(receiver.got) >= 2 and len(shop.effects) >= 2)
    expected = {f"{run.id} cancelled" for run in (started, queued)}
    assert {"{id} {status}".format(**got.verified()) for got in receiver.got} == set(shop.effects) == expected


def test_a_failed_delivery_is_listed_and_resent(shop, receiver):
    receiver.answer = lambda got: 410
    assert "failed for good" in shop.rondel("run", "Hi", "--user", "ana").stderr
    [one] = shop.json("deliveries", "list", "--status", "failed", "--user", "ana")
    assert (one["id"], one["event"], one["target"]) == (receiver.got[0].id, "run.ended", receiver.url)
    assert "answered 410" in shop.rondel("deliveries", "list").stdout
    assert "no delivery" in shop.rondel("deliveries", "resend", one["id"], "--tenant", "x", code=2).stderr

    receiver.answer = lambda got: 200
    resent = shop.rondel("deliveries", "resend", "--failed")
    assert resent.stdout == f"{one['id']} is due now.\n"
    assert "No worker is alive" in resent.stderr
    shop.rondel("worker", "--until-idle")
    assert [got.id for got in receiver.got] == [one["id"]] * 2
    assert sql(shop.db, "SELECT 1 FROM deliveries") == []
