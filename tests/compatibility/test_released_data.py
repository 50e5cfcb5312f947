"""What each release stored must open, whole, and go on. Never change a file under releases/."""

import json
import shutil
import time

import httpx2
import pytest
from compatibility.shop import FAR_AHEAD, RELEASES, back_office, clerk, support

from rondel import File, Runtime
from rondel.store import copying
from rondel.testing import assert_replays

from helpers import postgres
from helpers.running import sql

FIRST, *LATER = sorted(one.name for one in RELEASES.iterdir())


@pytest.fixture(params=[FIRST, *LATER])
def release(request):
    return RELEASES / request.param


@pytest.fixture
def db(request, release, backend, tmp_path):
    """As that release left it."""
    if backend == "postgres":
        dumped = (release / "rondel.sql").read_text(encoding="utf-8")
        with postgres.restored(request.getfixturevalue("postgres_server"), dumped) as url:
            yield url
    else:
        yield shutil.copy(release / "rondel.sqlite", tmp_path / "rondel.db")


@pytest.fixture
def made(release, backend):
    name = "made_postgres.json" if backend == "postgres" else "made.json"
    return json.loads((release / name).read_text(encoding="utf-8"))


def holds(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.store
async def test_its_runs_memory_knowledge_and_spend_are_whole(made, db):
    async with Runtime([support()], db=db, worker=False) as rondel:
        for run in (made["done"], made["waiting"]):
            assert holds((await rondel.get(run["id"])).to_json(), run)
        assert holds(await rondel.memory.export(user="ana"), made["memory"])
        assert holds(await rondel.spend(days=100_000, by=["agent", "user"]), made["spend"])
        assert (await rondel.memory.search("hiking", user="ana", k=1))[0].id == "hiking"
        assert "30 days" in (await rondel.knowledge.search("returned jackets"))[0].text
        receipt = await rondel.file(made["done"]["id"], made["done"]["files"][0]["id"])
        assert receipt == File("Café receipt: $80".encode(), "text/plain", name="receipt.txt")
        again = await rondel.submit(
            "support", "What is order 1042?", user="ana", key="first", files=[receipt]
        )
        assert again.id == made["done"]["id"]


@pytest.mark.only_on("postgres")
async def test_its_sqlite_file_moves_to_postgresql(release, new_postgres_db, tmp_path):
    copying.copy(str(shutil.copy(release / "rondel.sqlite", tmp_path)), url := new_postgres_db())
    await test_its_runs_memory_knowledge_and_spend_are_whole(
        json.loads((release / "made.json").read_text(encoding="utf-8")), url
    )


@pytest.mark.store
@pytest.mark.no_replay
@pytest.mark.parametrize("release", LATER, indirect=True)
async def test_its_results_questions_workflows_and_reminders_still_wait_and_go_on(made, db):
    waits, paid = made["waits"], []
    async with Runtime(back_office("Shipped.", "Wrapped.", paid=paid), db=db) as rondel:

        async def output_of(name):
            return (await rondel.wait(waits[name]["id"], until="ended")).output

        for name in ("deferred", "asking", "workflow"):
            assert holds((await rondel.get(waits[name]["id"])).to_json(), waits[name])
        await rondel.resolve(waits["handle"], "label 7")
        assert await output_of("deferred") == "Shipped."
        await rondel.answer(waits["asking"]["questions"][0]["id"], "Yes")
        assert await output_of("asking") == "Wrapped."
        await rondel.approve(waits["workflow"]["approvals"][0]["id"])
        assert (await output_of("workflow"), paid) == (550, [500])
        [reminder] = await rondel.schedules(user="cy")
        assert (reminder.id, reminder.next_at) == (waits["reminder"], FAR_AHEAD)


@pytest.mark.store
@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("release", LATER, indirect=True)
async def test_its_ratings_and_pauses_hold(made, db, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # With PostgreSQL, that is where workspaces go.
    async with Runtime([clerk("Tidied.")], db=db) as rondel:
        [disliked] = await rondel.runs(rating="down")
        assert disliked.id == made["done"]["id"]
        rated = [(one.by, one.rating, one.comment) for one in disliked.feedback]
        assert rated == [("user", "down", "Which colour?"), ("staff", "up", None)]
        assert (await rondel.get(made["paused"])).paused
        await rondel.resume("clerk")
        assert (await rondel.wait(made["paused"])).output == "Tidied."


@pytest.mark.store
@pytest.mark.no_replay
async def test_its_queued_and_waiting_runs_go_on(made, db):
    refunds = []
    agent = support("Hello, Ben.", "I have refunded 20.", "You are welcome.", refunds=refunds)
    async with Runtime([agent], db=db) as rondel:
        assert (await rondel.wait(made["queued"])).output == "Hello, Ben."
        await rondel.approve(
            made["waiting"]["approvals"][0]["id"], arguments={"order_id": "1042", "amount": 20}
        )
        assert (await rondel.wait(made["waiting"]["id"])).output == "I have refunded 20."
        await rondel.run(agent, "Thanks", user="ana", thread="chat")
    assert refunds == [("ana", "1042", 20, {"ticket": 7})]
    history = json.dumps(agent.models[0].requests[-1], ensure_ascii=False)
    assert all(said in history for said in ("Café receipt", "It is a rain jacket", "I have refunded 20."))


@pytest.mark.only_on("sqlite")
@pytest.mark.no_replay
@pytest.mark.parametrize("release", [FIRST], indirect=True)
async def test_its_delayed_run_gets_a_timer_and_starts_when_it_is_due(made, db):
    own = "(SELECT n FROM runs WHERE id = ?)"
    sql(db, "UPDATE runs SET due_at = ? WHERE id = ?", due := time.time() + 1, made["queued"])
    sql(db, f"UPDATE journal SET data = ? WHERE run = {own}", json.dumps({"due": due}), made["queued"])
    async with Runtime([support("Hello, Ben.")], db=db) as rondel:
        assert (await rondel.wait(made["queued"])).output == "Hello, Ben."
    assert sql(db, f"SELECT kind, deadline FROM waits WHERE run = {own}", made["queued"]) == [("timer", due)]
    assert sql(db, f"SELECT min(at) FROM journal WHERE run = {own} AND seq > 1", made["queued"])[0][0] >= due


@pytest.mark.store
async def test_its_keys_keep_their_rights(made, db):
    async with Runtime([support()], db=db, worker=False) as rondel:
        transport = httpx2.ASGITransport(rondel.asgi())
        async with httpx2.AsyncClient(transport=transport, base_url="http://rondel") as client:
            good, revoked = [
                await client.get("/v1/me", headers={"Authorization": f"Bearer {made[name]}"})
                for name in ("key", "revoked_key")
            ]
    assert (good.json()["role"], revoked.status_code) == ("service", 401)


def test_its_fixture_replays(release):
    assert assert_replays(release / "run.json", support()).requests == 2


@pytest.mark.needs("bwrap")
def test_its_fixture_of_an_agent_with_a_workspace_replays(release):
    assert assert_replays(release / "workspace_run.json", clerk()).requests == 3
