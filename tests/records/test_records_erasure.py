import asyncio
import json
import random
import sqlite3
import threading
from contextlib import closing

import pytest

from rondel import Agent, ConfigError, Conflict, File, NotFound, Runtime, StoreError, tool
from rondel.builtin import Files
from rondel.common.secrets import Secrets
from rondel.core.waits.pauses import Pause
from rondel.records import caches, compaction, erasure
from rondel.records.service import Records
from rondel.service.operating import keys
from rondel.store.access import sign_ins
from rondel.store.access.vault import CredentialId, Vault
from rondel.store.journals import runs
from rondel.testing import ScriptedModel, call
from rondel.trace import chart
from rondel.trace.views import Viewer

from helpers.people import ANA, HOOK, PNG, audit, bytes_of, hook, query, tables, tables_with
from helpers.provider import Raw, chunk, sse
from helpers.running import shown_text, until
from helpers.small import extracted

pytestmark = pytest.mark.store

# It is in their name, and in everything that they say.
MARK = "zebrafig"
THEY = {"user": f"{MARK}\\1", "tenant": "acme"}


async def plant(rondel, who, mark):
    """By every way in. Gives the runs that have not ended."""

    def say(text, **options):
        return rondel.run("a", text, **who, **{"thread": f"t-{mark}"} | options)

    await rondel.memory.add([{"id": f"id-{mark}", "text": f"Loves {mark} jam.", "speaker": mark}], **who)
    await rondel.memory.set_profile({mark: mark, "segment": mark}, **who)
    vault = Vault(":memory:", {}, "")
    vault.db = rondel._db
    await vault.replace(CredentialId(who["tenant"], who["user"], "tokens"), None, mark, mark, None)
    document = File(f"{mark} ".encode() * 3000, "text/plain", name=f"{mark}.txt")
    await say(
        f"I live in {mark}ville. I love {mark} jam.",
        key=mark,
        context={mark: mark},
        history=[{"role": "user", "content": mark}],
        files=[document, File(PNG + mark.encode(), "image/png")],
    )
    for text in ("I moved to {}town", "photo: {}", "fail: {}", "write_file: {}", "child: {}", "Any {} jam?"):
        await say(text.format(mark))
    await rondel.deny((await say(f"pay: {mark}")).approvals[0].id, reason=mark, by=who["user"])
    await rondel.approve((await say(f"child: pay: {mark}")).approvals[0].id, arguments={"input": mark * 2})
    await rondel.idle()
    key, _ = await keys.create(rondel, "user", **who, name=mark)
    await rondel._db.write(sign_ins.use_key, key, sign_ins.Hashes(mark, mark))
    if who["tenant"] == "acme":
        assert (await hook(rondel, user=who["user"], text=mark)).status == 202
        assert (await hook(rondel, user=who["user"], other=mark)).status == 422
    insert = (
        'INSERT INTO inbox (agent, input, tenant, "user", thread, key, context) VALUES (?, ?, ?, ?, ?, ?, ?)'
    )
    for agent, context in (("a", None), ("a", mark), ("absent", None)):
        await query(rondel, insert, agent, mark, who["tenant"], who["user"], mark, f"k{mark}", context)
    await rondel.idle()
    await rondel.schedule("a", mark, cron="@yearly", thread=mark, context={mark: mark}, **who)
    waiting = await say(f"child: pay: {mark}")
    await rondel.steer(waiting.id, mark, key=f"steer-{mark}")
    posted = "INSERT INTO chat_posts SELECT n, '', 0, tenant, ?, NULL, '' FROM runs WHERE id = ?"
    await query(rondel, posted, who["user"], waiting.id)
    return [waiting, await rondel.submit("a", mark, **who, delay=3600)]


@pytest.fixture
def full(opened, shop, monkeypatch, tmp_path, backend):
    def undeliverable(run, ctx):
        raise OSError(f"No way to {run.input}")

    monkeypatch.setattr("rondel.turn.session._MOST_TURNS", 4)
    files = Files(
        approval=False,
        unattended=True,
        workspace=None if backend == "sqlite" else tmp_path / "rondel-workspaces",
    )
    # The stand-in provider refuses whatever is posted to this path.
    refusing = {"url": f"{shop.provider.url}/hook", "secret": "whsec_" + "A" * 32}
    return opened(agent=shop.agent(files, memory=True, deliver=[undeliverable, refusing]), triggers=[HOOK])


async def test_every_table_has_a_stated_rule(opened):
    assert await tables(await opened()) == erasure.RULES.keys()


@pytest.mark.slow
async def test_a_marker_planted_by_every_path_is_gone_from_the_bytes(full, opened, shop, db, tmp_path):
    rondel = await full
    other = await opened(agent=rondel.agents["a"], worker=False)
    twin = {**THEY, "user": "ben"}
    [fact] = await rondel.memory.add([{"text": "Keeps wombats."}], **THEY)
    await rondel.run("a", "Do wombats bite?", **THEY)
    await rondel.idle()
    await rondel.memory.forget(fact, **THEY)
    live = await plant(rondel, THEY, MARK)
    await plant(rondel, twin, "quincepear")
    asked = await rondel.run("a", "child: pay: 5", user="cy", tenant="acme")
    await rondel.approve(asked.approvals[0].id, by=THEY["user"])
    await rondel.idle()
    live.append(await rondel.submit("a", f"hang: {MARK}", **THEY))
    await until(lambda: query(rondel, "SELECT 1 FROM reservations"))
    folders = tmp_path / "rondel-workspaces" / "acme"
    assert len(list(folders.glob("*/notes.txt"))) == 2
    assert await tables_with(rondel, MARK) >= {
        *erasure.DELETED,
        *("jobs", "deliveries", "console_sessions"),
        *("threads", "journal", "waits", "files", "spend", "reservations", "firings", "inbox", "mailbox"),
    }
    assert MARK.encode() in bytes_of(db)
    before = await rondel.records.export(**twin, role="admin")

    report = await other.records.erase(**THEY, by="dana")

    assert await tables_with(rondel, MARK) == set()
    assert MARK.encode() not in bytes_of(db)
    assert [path.parent.name for path in folders.glob("*/notes.txt")] == ["ben"]
    assert [one.name for one in folders.iterdir()] == ["ben"]
    assert (report["cancelled"], report["workspaces"], report["decisions"], report["keys"]) == (3, 1, 1, 1)
    for run in live:
        ended = await rondel.wait(run.id)
        assert (ended.status, ended.user, ended.input) == ("cancelled", None, None)
    for run in await rondel.runs(limit=500):  # Every fold tolerates the blanks.
        assert await rondel.journal(run.id, role="admin")
        assert await chart.load(rondel._db, await rondel._db.read(runs.find, runs.Where(run.id)), Viewer())
    assert (await rondel.approval(asked.approvals[0].id)).by is None
    assert await rondel.approvals(status=None, limit=500)
    after = await rondel.records.export(**twin, role="admin")
    assert all(after[part] == before[part] for part in before.keys() - {"exported_at", "audit", "deliveries"})
    left = await rondel.records.export(**THEY)
    assert {part for part in left if left[part]} == {"tenant", "user", "exported_at", "audit"}
    assert (await rondel.run("a", "Hello", **THEY, thread=f"t-{MARK}")).output == "Echo Hello"
    assert MARK not in shop.asked()[-1].raw.decode()


@pytest.mark.slow
async def test_an_export_holds_all_of_one_persons_data_as_the_role_may_see_it(full):
    rondel = await full
    await plant(rondel, ANA, MARK)
    await plant(rondel, {**ANA, "tenant": "globex"}, "quincepear")
    exported = await rondel.records.export(**ANA, role="admin")
    assert "quincepear" not in json.dumps(exported)
    for part in ("profile", "memories", "threads", "runs", "approvals", "events", "keys", "reminders"):
        assert MARK in json.dumps(exported[part]), part
    assert {run["id"] for run in exported["runs"]} == {run.id for run in await rondel.runs(**ANA, limit=500)}
    assert any(not item["current"] for item in exported["memories"])
    assert any(thread["summary"] for thread in exported["threads"])
    written = [file for file in exported["workspace"] if not file["path"].startswith("rondel-attachments/")]
    assert written == [{"path": "notes.txt", "size": 8, "data": "emVicmFmaWc="}]
    assert (
        exported["spend"]
        and exported["deliveries"]
        and [one["status"] for one in exported["decisions"]] == ["denied"]
    )
    first = exported["runs"][0]
    assert (first["context"], len(first["files"]), first["history"][0]["content"]) == ({MARK: MARK}, 2, MARK)

    own = await rondel.records.export(**ANA, role="user")
    assert [run["input"] for run in own["runs"]] == [
        None if "parent" in run else run["input"] for run in exported["runs"]
    ]
    for working in ("result", "pack", "said"):
        seen = [
            any(working in one for run in each["runs"] for one in run["events"]) for each in (exported, own)
        ]
        assert seen == [True, False]
    assert own["runs"][0]["context"] is None


async def test_an_export_passes_through_the_guard(opened):
    rondel, credential = await opened(), "AKIA" + "IOSFODNN7RONDELX"
    await rondel.run("a", "photo: x", **ANA, context={"aws": credential, "own": "hunter2-hunter2"})
    records = Records(
        rondel._db,
        rondel._tenancy,
        [],
        lambda: None,
        secrets=Secrets(["hunter2-hunter2"]),
        memory=lambda: None,
    )
    shown, whole = [json.dumps(await records.export(**ANA, role=role)) for role in ("service", "admin")]
    assert credential in whole and credential not in shown and "hunter2" not in shown


@pytest.mark.only_on("sqlite")
async def test_no_stale_copy_stays_in_a_page(opened, db):
    """With secure_delete alone, some of these people leave bytes behind."""
    rondel, draw = await opened(worker=False), random.Random(1)
    rows = [
        (f"user{draw.randrange(200):03}x", f"{draw.random()}", draw.randrange(1, 30)) for _ in range(8000)
    ]
    insert = """INSERT INTO profiles (tenant, "user", key, value) VALUES ('acme', ?, ?, ?)"""
    await rondel._db.write(lambda tx: tx.execute_many(insert, [(u, k, u.encode() * n) for u, k, n in rows]))
    for number in range(100):
        await rondel.records.erase(user=f"user{number:03}x", tenant="acme", compact=number == 99)
    stored = bytes_of(db)
    assert [number for number in range(200) if f"user{number:03}x".encode() in stored] == [*range(100, 200)]


@pytest.mark.parametrize("message", ["hang: now", "stall: now", "child: stall: now", "pay: now"])
@pytest.mark.parametrize("eraser", [0, 1])
async def test_whoever_follows_a_run_gets_a_clean_end(opened, shop, message, eraser):
    runtimes = await opened(), await opened(worker=False)
    run = await runtimes[0].submit("a", message, **ANA, thread="t")
    await until(lambda: shop.stalled.is_set() if "stall" in message else shop.asked())
    if "pay" in message:
        await runtimes[0].wait(run.id)
    behind = await runtimes[0].submit("a", "hang: later", **ANA, thread="t")
    ids = [one.id for one in await runtimes[0].runs()]
    streams = [rondel.events(id) for rondel in runtimes for id in ids]
    for stream in streams:
        await anext(stream)

    async def rest(stream):
        return [event async for event in stream]

    following = asyncio.gather(*map(rest, streams))
    waiting = asyncio.gather(*(rondel.wait(behind.id) for rondel in runtimes))
    await runtimes[eraser].records.erase(**ANA, compact=False)
    for events in await following:
        assert (events[-1].type, events[-1].run.status, shown_text(events)) == ("run.ended", "cancelled", "")
    assert [one.status for one in await waiting] == ["cancelled"] * 2
    await runtimes[0].idle()
    assert not await query(runtimes[0], "SELECT 1 FROM journal WHERE body IS NOT NULL")
    assert not await query(runtimes[0], "SELECT 1 FROM jobs UNION ALL SELECT 1 FROM reservations")


async def test_a_write_back_in_flight_brings_nothing_back_and_is_still_charged(opened, shop):
    gate = threading.Event()
    shop.extract = lambda request: Raw([gate, sse(chunk("stop", content=extracted(request)), "[DONE]")])
    rondel = await opened(agent=shop.agent(memory=True))
    await rondel.run("a", f"I love {MARK} jam.", **THEY)
    await until(lambda: shop.asked("extract"))
    assert (await rondel.records.erase(**THEY))["jobs"] == 1
    gate.set()
    await until(lambda: not rondel._work.scheduler._jobs.holds())
    assert await tables_with(rondel, MARK) == set()
    assert [(row["user"], row["calls"]) for row in await rondel.spend()] == [(None, 2)]


async def test_spend_stays_and_a_redelivery_starts_nothing(opened, shop):
    rondel = await opened(triggers=[HOOK])
    await rondel.run("a", "Hello", tenant="acme")
    run = await rondel.run("a", "Hello", **ANA, key="k")
    await hook(rondel, user="ana", text="Hello"), await hook(rondel, user="ana")
    await rondel.idle()
    totals, asked = await rondel.spend(by=["tenant", "agent"]), len(shop.asked())
    await rondel.records.erase(**ANA)
    assert await rondel.spend(by=["tenant", "agent"]) == totals
    assert (await rondel.run("a", "Hello", **ANA, key="k")).id == run.id
    for payload in ({"text": "Hello"}, {}):
        assert (await hook(rondel, user="ana", **payload)).body["duplicate"]
    await rondel.idle()
    assert len(shop.asked()) == asked and await tables_with(rondel, "'ana'") == set()


async def test_an_inbox_row_with_no_tenant_is_the_default_tenants(opened):
    rondel = await opened(worker=False)
    for tenant in (None, "acme"):
        await query(
            rondel,
            """INSERT INTO inbox (agent, input, tenant, "user") VALUES ('a', 'Hi', ?, 'ana')""",
            tenant,
        )
    assert (await rondel.records.erase(user="ana"))["events"] == 1
    await rondel.triggers.catch_up()
    assert [run.tenant for run in await rondel.runs()] == ["acme"]


async def test_only_a_private_workspace_goes_and_no_link_is_followed(opened, shop, tmp_path):
    own, shared, outside = (tmp_path / name for name in ("own/acme/ana", "shared", "outside"))
    for folder in (own / "locked", shared / "acme" / "ana", outside):
        folder.mkdir(parents=True)
        (folder / "file").write_text("x")
    (own / "link").symlink_to(outside)
    (own / ".env").write_text("KEY=1")
    tools = Files(workspace=tmp_path / "own"), Files(workspace=shared, shared=True)
    rondel = await opened(agent=shop.agent(*tools), worker=False)
    listed = (await rondel.records.export(**ANA))["workspace"]
    assert [(one["path"], one["data"]) for one in listed] == [(".env", None), ("locked/file", "eA==")]
    (own / "locked").chmod(0)
    assert (await rondel.records.erase(**ANA))["workspaces"] == 1
    assert not own.exists() and (outside / "file").exists() and (shared / "acme/ana/file").exists()


async def test_another_process_drops_its_cached_vectors(opened, monkeypatch):
    monkeypatch.setattr(caches, "POLL_SECONDS", 0.01)
    rondel, other = await opened(worker=False), await opened(worker=False)
    for user in ("ana", "ben"):
        await rondel.memory.add([{"text": "Loves jam."}], user=user, tenant="acme")
        assert await rondel.memory.search("jam", user=user, tenant="acme")
    records = Records(
        rondel._db, rondel._tenancy, [], lambda: None, secrets=Secrets(), memory=lambda: rondel.memory
    )
    await other.records.erase(**ANA)
    await until(lambda: [who.user for who in rondel.memory._indexes._cache] == ["ben"])
    await records.stop()
    assert not await rondel.memory.search("jam", **ANA)


@pytest.mark.only_on("sqlite")
async def test_a_reader_that_keeps_the_old_pages_makes_it_fail_aloud(opened, db, monkeypatch):
    monkeypatch.setattr(compaction, "PATIENCE_SECONDS", 0)
    rondel = await opened()
    await rondel.run("a", MARK, **THEY)
    with closing(sqlite3.connect(db, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT 1 FROM runs").fetchall()
        with pytest.raises(StoreError, match=r"rows are erased.*transaction open.*erase them again"):
            await rondel.records.erase(**THEY)
    await rondel.records.erase(**THEY)
    assert MARK.encode() not in bytes_of(db)


@pytest.mark.parametrize("who", [{"user": ""}, {"user": None}, {"user": "ana", "tenant": "acne"}])
async def test_it_never_guesses_whom_to_erase(opened, who):
    rondel = await opened()
    run = await rondel.run("a", "Hello")
    with pytest.raises(ConfigError):
        await rondel.records.erase(**who)
    assert (await rondel.get(run.id)).input == "Hello"


async def test_an_awkward_name_is_erased_like_any_other(opened):
    rondel, who = await opened(), {"user": "a\x00\ud800%'", "tenant": "acme"}
    await rondel.run("a", "Hello", **who)
    assert (
        len((await rondel.records.export(**who))["runs"]) == (await rondel.records.erase(**who))["runs"] == 1
    )


async def test_fault_27_one_thread_can_be_deleted(opened, shop):
    rondel = await opened(agent=shop.agent(memory=True))
    for message in (f"What is {MARK}?", f"child: {MARK}", "I love jam.", f"pay: {MARK}"):
        await rondel.run("a", message, **ANA, thread=MARK)
    kept = await rondel.run("a", "Hello", **ANA, thread="other")
    await rondel.idle()
    [below] = await rondel.runs(agent="child")
    with pytest.raises(Conflict):
        await rondel.records.delete_thread(below.thread, **ANA)
    with pytest.raises(NotFound):
        await rondel.records.delete_thread(MARK, user="ben", tenant="acme")
    report = await rondel.records.delete_thread(MARK, **ANA)
    assert (report["runs"], report["cancelled"]) == (5, 1)
    assert await tables_with(rondel, MARK) == set()
    assert [run.id for run in await rondel.runs(**ANA)] == [kept.id]
    assert await rondel.memory.list(**ANA, kind="fact") == []
    assert len(await audit(rondel, **ANA, action="thread.deleted")) == 1


async def test_their_name_goes_from_an_answer_that_they_gave_in_someone_elses_run(db):
    @tool(effect="read")
    def ask() -> str:
        raise Pause(kind="question", text="Was it paid?", for_staff=True)

    agent = Agent("a", model=ScriptedModel([call("ask"), "Thanks."]), tools=[ask])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "Pay", user="ben")
        await rondel.answer(run.questions[0].id, "It was.", by=MARK)
        await rondel.wait(run.id, until="ended")
        assert await tables_with(rondel, MARK) >= {"waits", "journal"}
        assert (await rondel.records.erase(user=MARK))["decisions"] == 1
        assert await tables_with(rondel, MARK) == set()
        [resumed] = [one for one in await rondel.journal(run.id) if one.type == "leg.resumed"]
        assert resumed.data["answer"] == "It was."
