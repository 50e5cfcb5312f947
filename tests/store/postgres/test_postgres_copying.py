"""`rondel db copy` and `rondel db backup`."""

import asyncio
import stat

import pytest

from rondel import Agent, ConfigError, Conflict, File, Knowledge, Runtime, StoreError, tool
from rondel.client import Client
from rondel.store import copying
from rondel.testing import ScriptedModel, call

from helpers.running import is_sound, sql, tables, until

on_postgres = pytest.mark.only_on("postgres")
ODD = "a\x00b\ud800\\N\t\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old.db"


def rows(db, names):
    return {name: sorted(map(repr, sql(db, f'SELECT * FROM "{name}"'))) for name in names}


@pytest.mark.slow
@on_postgres
async def test_a_deployment_moves_whole_and_its_waiting_runs_go_on(project, db, file):
    paid = []

    @tool(approval=True)
    def pay() -> str:
        paid.append(1)
        return "paid"

    (project.folder / "returns.md").write_text("Returns are free for thirty days.")
    agent = Agent("a", model=ScriptedModel(["Hi.", call("pay"), "Paid.", "Later.", "New."]), tools=[pay])
    async with Runtime([agent], db=file) as old:
        await old.knowledge.sync(Knowledge("shop", paths=[project.folder / "returns.md"]))
        await old.memory.add([{"text": "I live in Leeds."}], user=ODD)
        done = await old.run(agent, ODD, user=ODD, thread="t", key="k", files=[File(b"Note", "text/plain")])
        waiting = await old.run(agent, "Pay", user=ODD, thread="t")
    sql(file, "INSERT INTO inbox (agent, input) VALUES ('b', ?)", b"In bytes")
    Client(db)  # Looking at the target first does not put it in use.

    report = project.json("db", "copy", str(file), db)
    sql(file, "UPDATE inbox SET input = 'In bytes'")
    before = rows(file, tables(file))
    assert rows(db, before) == before
    assert report["rows"] == {name: len(found) for name, found in before.items()}
    assert "@" not in report["target"]

    async with Runtime([agent], db=db) as new:
        assert await new.get(done.id) == done
        await new.approve(waiting.approvals[0].id)
        assert ((await new.wait(waiting.id)).output, paid) == ("Paid.", [1])
        assert (await new.run(agent, "More", user=ODD, thread="t")).output == "Later."
        assert (await new.run(agent, "Hello", user="bo")).output == "New."
        assert "Leeds" in str(await new.memory.search("Where is my home?", user=ODD))
        assert (await new.knowledge.search("Can I send it back?"))[0].why["meaning"] > 0.1


@on_postgres
async def test_outputs_and_reminders_move_too(db, file):
    sales = File(bytes(range(256)), "application/zip", name="sales.zip")
    model = ScriptedModel([call("report"), "Here.", "Stretch!"])
    agent = Agent("a", model=model, tools=[tool(lambda: sales, name="report")])
    async with Runtime([agent], db=file) as old:
        run = await old.run(agent, "Go", user=ODD, thread="t")
        made = await old.schedule(agent, ODD, cron="0 0 29 2 *", user=ODD, thread="t")
    await asyncio.to_thread(copying.copy, str(file), db)
    async with Runtime([agent], db=db) as new:
        assert (await new.file(run.id, run.outputs[0].id), await new.schedules()) == (sales, [made])
        sql(db, "UPDATE reminders SET next_at = 1000000000")
        await new.idle()
        assert [one.output for one in await new.runs(user=ODD)] == ["Stretch!", "Here."]


@on_postgres
async def test_a_database_in_use_is_refused_at_either_end(db, file):
    Client(file).submit("b", "Hi")
    agent = Agent("a", model=ScriptedModel([]))
    for busy, words in ((file, "still using"), (db, "has a live worker")):
        async with Runtime([agent], db=busy):
            await until(lambda busy=busy: sql(busy, "SELECT 1 FROM workers"))
            with pytest.raises(Conflict, match=words):
                await asyncio.to_thread(copying.copy, str(file), db)
    assert copying.copy(str(file), db)["runs"] == 1
    with pytest.raises(Conflict, match="is in use"):
        copying.copy(str(file), db)


@pytest.mark.slow
@on_postgres
@pytest.mark.parametrize("values", ["'x', 'soon'", "CAST(x'ff' AS TEXT), 1", "'a' || char(0) || 'b', 1"])
def test_a_row_that_does_not_fit_is_named_and_nothing_is_copied(db, file, values):
    Client(file).submit("a", "Hi")
    sql(file, f"INSERT INTO inbox (agent, input, delay) VALUES ('a', {values})")
    with pytest.raises(StoreError, match="table inbox"):
        copying.copy(str(file), db)
    assert not any(rows(db, tables(file)).values())
    sql(file, "DELETE FROM inbox")
    assert copying.copy(str(file), db)["runs"] == 1


@on_postgres
def test_the_wrong_kind_of_database_is_refused(db, file):
    for source, target, words in ((db, str(file), "must be a SQLite"), (str(file), db, "no database file")):
        with pytest.raises(ConfigError, match=words):
            copying.copy(source, target)
    with pytest.raises(ConfigError, match="pg_dump"):
        copying.backup(db, file)
    assert not file.exists()


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
async def test_a_backup_of_a_file_in_use_is_whole(project):
    project.write()
    backup = project.folder / "backups" / "today.db"
    async with Runtime([Agent("a")], db=project.db, worker=False) as rondel:
        first = await rondel.submit("a", "First")
        taking = asyncio.create_task(asyncio.to_thread(project.rondel, "db", "backup", "backups/today.db"))
        while not taking.done():
            await rondel.submit("a", "Meanwhile")
            await asyncio.sleep(0.005)
        await taking

    assert (list(backup.parent.iterdir()), stat.S_IMODE(backup.stat().st_mode)) == ([backup], 0o600)
    assert is_sound(backup)
    assert sql(backup, "SELECT count(*) FROM runs") == sql(backup, "SELECT count(*) FROM journal")
    assert Client(backup).get(first.id).input == "First"
    with pytest.raises(ConfigError, match="already exists"):
        copying.backup(str(project.db), backup)


def test_a_corrupt_file_leaves_no_backup(file, tmp_path):
    Client(file).submit("a", "Hi")
    [(page,)] = sql(file, "SELECT rootpage FROM sqlite_master WHERE name = 'journal'")
    with file.open("r+b") as spoiled:
        spoiled.seek((page - 1) * 4096)
        spoiled.write(b"\xff" * 4096)
    with pytest.raises(StoreError, match=r"old\.db is corrupt"):
        copying.backup(str(file), tmp_path / "backups" / "today.db")
    assert not list((tmp_path / "backups").iterdir())
