import asyncio
import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rondel import ConfigError, Knowledge, NotFound
from rondel.embedding import minilm
from rondel.embedding.vectors import Vectors
from rondel.knowledge import folders
from rondel.knowledge.library import Library
from rondel.settings.embedder import Embedder
from rondel.store.database import Database

from helpers.documents import pdf

HANDBOOK = Path(__file__).with_name("handbook.md")


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def shop(docs):
    return Knowledge("shop", paths=[docs])


@pytest.fixture
async def opened(db):
    """Each library has connections of its own, as another process would."""
    async with contextlib.AsyncExitStack() as stack:

        def library(embedder=None, *, available=True):
            database, vectors = Database(str(db)), Vectors(embedder or Embedder(), {})
            vectors.available = available
            stack.callback(database.close)
            stack.push_async_callback(vectors.close)
            return Library(database, vectors)

        yield library


@pytest.fixture
def library(opened):
    return opened()


@pytest.fixture
async def hosted():
    """An endpoint that serves MiniLM's vectors with `extra` appended, which makes all texts more alike."""

    async def embeddings(request):
        rows = minilm.load().embed((await request.json())["input"])
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return web.json_response({"data": [{"embedding": row + extra} for row in rows.tolist()]})

    app, extra = web.Application(), [1.5]
    app.router.add_post("/v1/embeddings", embeddings)
    async with TestServer(app) as server:
        yield Embedder("openai:other", base_url=str(server.make_url("/v1"))), extra


async def sources(library):
    return [document.source for document in await library.list()]


async def test_search_finds_by_meaning_and_by_words_and_recall_leaves_out_the_weak(library, docs, shop):
    shutil.copy(HANDBOOK, docs)
    shutil.copy(HANDBOOK, docs / "copy.md")
    (docs / "mail.txt").write_text("Hello, and thank you!")
    await library.sync(shop)
    await library.warm(["shop"])
    for query, place in [("When will I get my money?", "Returns > Refunds"), ("zx-4471", "Watch errors")]:
        best, *others = await library.recall(query, ["shop"], k=3)
        assert best.place == f"Trailhead handbook > {place}"
        assert best.text not in [other.text for other in others]
        assert best == (await library.search(query))[0]
        assert (await library.get(best.id)).text == best.text
    for query in ("Hello!", "thank you so much", "What is the capital of France?", "Tell me a joke"):
        assert await library.recall(query, ["shop"], k=2) == []
        assert len(await library.search(query, k=2)) == 2


async def test_only_what_changed_is_embedded_and_other_processes_see_it(opened, docs, shop):
    library, other = opened(), opened()
    (docs / "a.md").write_text("# Pets\nDogs are welcome.\n# Returns\nWithin 30 days.")
    (docs / "b.txt").write_text("Gift cards never expire.")
    (docs / "c.txt").write_text("Parking is free.")
    assert (await library.sync(shop)).added == ["a.md", "b.txt", "c.txt"]
    before = {passage.place or passage.source: passage for passage in await other.search("returns")}

    (docs / "a.md").write_text("# Returns\nWithin 60 days.\n# Pets\nDogs are welcome.")
    (docs / "b.txt").rename(docs / "gifts.txt")
    (docs / "c.txt").unlink()
    report = await library.sync(shop)
    assert (report.added, report.changed, sorted(report.removed)) == (
        ["gifts.txt"],
        ["a.md"],
        ["b.txt", "c.txt"],
    )
    assert (report.embedded, report.passages) == (1, 3)
    found = await other.search("returns")
    assert len(found) == 3 and "60 days" in found[0].text
    assert (await other.get(before["Pets"].id)).text == before["Pets"].text
    with pytest.raises(NotFound):
        await other.get(before["Returns"].id)
    assert len(await library._db.read(lambda tx: tx.execute("SELECT 1 FROM knowledge_vectors"))) == 3


async def test_with_nothing_changed_nothing_is_opened_or_written(library, docs, shop, monkeypatch):
    monkeypatch.setattr(folders, "_TICK_SECONDS", -1)
    (docs / "a.txt").write_text("Dogs are welcome.")
    (docs / "bad.pdf").write_bytes(pdf("x")[:300])
    await library.sync(shop)
    monkeypatch.delattr(folders, "read")
    monkeypatch.setattr(library._db, "write", None)
    report = await library.sync(shop)
    assert (report.unchanged, list(report.skipped)) == (1, ["bad.pdf"])


async def test_an_edit_that_keeps_the_size_and_the_time_is_seen(library, docs, shop):
    for days in (30, 60):
        (docs / "a.txt").write_text(f"Within {days} days.")
        os.utime(docs / "a.txt", (1e9, 1e9))
        await library.sync(shop)
    assert [passage.text for passage in await library.search("days")] == ["Within 60 days."]


async def test_a_moved_folder_is_neither_wiped_nor_parsed_again(library, docs, shop, monkeypatch):
    (docs / "a.txt").write_text("Dogs are welcome.")
    await library.sync(shop)
    moved = shutil.copytree(docs, docs.with_name("moved"))
    shutil.rmtree(docs)
    with pytest.raises(ConfigError, match=r"Cannot read .*docs, a path of the knowledge 'shop'"):
        await library.sync(shop)
    monkeypatch.delattr(folders, "blocks_of")
    for knowledge in (Knowledge("shop"), Knowledge("shop", paths=[moved])):
        report = await library.sync(knowledge)
        assert (report.unchanged, report.passages, report.embedded) == (1, 1, 0)


async def test_a_file_that_breaks_is_reported_and_comes_back_when_mended(library, docs, shop):
    (docs / "a.json").write_text('{"days": 30}')
    await library.sync(shop)
    (docs / "a.json").write_text('{"days": 60')
    report = await library.sync(shop)
    assert "not valid JSON" in report.skipped["a.json"] == (await library.list("shop"))[0].problem
    assert [passage.text for passage in await library.search("days")] == ["days: 30"]
    (docs / "a.json").write_text('{"days": 60}')
    report = await library.sync(shop)
    assert (report.changed, report.skipped) == (["a.json"], {})


async def test_a_folder_that_cannot_be_listed_keeps_its_passages(library, docs, shop, monkeypatch):
    (docs / "sub").mkdir()
    (docs / "sub/a.txt").write_text("Dogs are welcome.")
    await library.sync(shop)

    # Permissions do not bind root, who may be running the tests.
    def scandir(path, real=os.scandir):
        if str(path).endswith("sub"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert (await library.sync(shop)).skipped == {"sub": "sub cannot be read: Permission denied."}
    assert await sources(library) == ["sub/a.txt"]


async def test_hidden_files_and_links_that_lead_away_are_not_read(library, docs, shop):
    (docs / ".git").mkdir()
    for name in (
        "z.MD",
        ".env",
        ".notes.md",
        ".git/a.txt",
        "~$a.docx",
        "logo.png",
        "old.doc",
        "../private.txt",
    ):
        (docs / name).write_text("Text")
    for name, target in {
        "out.txt": "../private.txt",
        "env.txt": ".git/a.txt",
        "alias.md": "z.MD",
        "loop": ".",
    }.items():
        (docs / name).symlink_to(target)
    os.mkfifo(docs / "pipe.txt")
    report = await library.sync(Knowledge("shop", paths=[docs, docs / ".env"]))
    assert await sources(library) == ["z.MD"]
    assert (sorted(report.skipped), report.ignored) == (
        [".env", "env.txt", "old.doc", "out.txt", "pipe.txt"],
        1,
    )


@pytest.mark.slow
async def test_files_of_one_name_are_told_apart_and_overlapping_paths_read_once(library, docs):
    faq = docs.with_name("faq")
    faq.mkdir()
    (docs / "a.txt").write_text("One")
    (faq / "a.txt").write_text("Two")
    await library.sync(Knowledge("shop", paths=[docs, faq, docs / "a.txt"]))
    assert await sources(library) == ["a.txt", "faq/a.txt"]


async def test_names_are_kept_apart_and_any_text_is_safe(library, docs):
    odd = "a\x00\ud800'"
    for name, file in ((odd, "a.txt"), ("b", "b.txt")):
        (docs / file).write_text("Dogs are welcome.")
        await library.sync(Knowledge(name, paths=[docs / file]))
    assert [(p.knowledge, p.source) for p in await library.search(f"dogs {odd}", names=[odd])] == [
        (odd, "a.txt")
    ]
    assert len(await library.search("dogs")) == 2
    assert await library.recall("dogs", ["none"], k=2) == []
    with pytest.raises(NotFound, match="No knowledge named 'none'"):
        await library.search("dogs", names=["none"])
    with pytest.raises(ConfigError, match="names must be a list"):
        await library.search("dogs", names="b")


@pytest.mark.parametrize("paths", ["docs", [""], [3], ["a\x00"]])
def test_bad_paths_are_refused(paths):
    with pytest.raises(ConfigError, match="paths must"):
        Knowledge("shop", paths=paths)


@pytest.mark.slow
async def test_without_the_model_words_rank_and_a_later_sync_embeds(opened, docs, shop):
    shutil.copy(HANDBOOK, docs)
    offline = opened(available=False)
    assert (await offline.sync(shop)).embedded == 0
    assert "leash" in (await offline.recall("Are dogs welcome?", ["shop"], k=1))[0].text
    assert await offline.search("puppy") == []
    online = opened()
    assert (await online.sync(Knowledge("shop"))).embedded == 10
    assert "leash" in (await online.search("puppy"))[0].text


@pytest.mark.slow
async def test_another_model_embeds_again_and_is_never_mixed_in(opened, hosted, docs, shop):
    shutil.copy(HANDBOOK, docs)
    await opened().sync(shop)
    library, steps = opened(hosted[0]), []
    assert await library.search("puppy") == []
    assert (await library.sync(shop, progress=lambda *step: steps.append(step))).embedded == 10
    assert steps[-1] == ("embedding", 10, 10)
    assert (await library.search("Tell me a joke"))[0].why["meaning"] > 0.6
    assert await library.recall("Tell me a joke", ["shop"], k=2) == []
    assert "leash" in (await library.recall("Can I bring my dog?", ["shop"], k=2))[0].text
    hosted[1].append(0.0)  # The same name, with vectors of another size.
    assert "leash" in (await library.search("puppy"))[0].text


@pytest.mark.slow
async def test_syncs_at_once_store_everything_once(opened, docs, shop):
    for number in range(60):
        (docs / f"{number}.txt").write_text(f"Item {number}")
    reports = await asyncio.gather(*(opened().sync(shop) for _ in range(3)))
    assert sum(len(report.added) for report in reports) == 60
    found = await opened().search("item", k=100)
    assert len(found) == 60 and all(passage.why["meaning"] > 0 for passage in found)


async def test_a_slow_sync_does_not_put_back_old_text(opened, docs, shop, monkeypatch):
    slow, quick = opened(), opened()
    (docs / "a.txt").write_text("Old")

    async def overtaken(*arguments, read=folders.read):
        rows = await read(*arguments)
        monkeypatch.setattr(folders, "read", read)
        (docs / "a.txt").write_text("New")
        await quick.sync(shop)
        return rows

    monkeypatch.setattr(folders, "read", overtaken)
    await slow.sync(shop)
    assert [passage.text for passage in await slow.search("old")] == ["New"]


@pytest.mark.slow
async def test_a_killed_sync_is_finished_by_the_next(opened, db, docs, shop):
    (docs / "a.csv").write_text("name,size\n" + "".join(f"Item,{number}\n" for number in range(70)))
    script = """
import asyncio, os, sys, rondel
async def main():
    async with rondel.Runtime([], db=sys.argv[1], worker=False) as runtime:
        die = lambda stage, *_: stage == "embedding" and os.kill(os.getpid(), 9)
        await runtime.knowledge.sync(rondel.Knowledge("shop", paths=[sys.argv[2]]), progress=die)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", script, db, docs]).returncode == -signal.SIGKILL
    report = await opened().sync(shop)
    assert (report.unchanged, report.passages, report.embedded) == (1, 70, 6)


@pytest.mark.parametrize("terminal", [True, False])
async def test_the_bar_is_drawn_only_on_a_terminal(library, docs, shop, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    (docs / "a.txt").write_text("Text")
    with contextlib.redirect_stderr(screen):
        await library.sync(shop)
    assert ("Embedding shop" in screen.getvalue()) is terminal


@pytest.mark.slow
def test_the_commands(project, docs):
    project.config.write_text("[knowledge.shop]\npaths = ['docs']\n")
    (docs / "terms.pdf").write_bytes(pdf("Parking is free.", "Dogs are welcome."))
    (docs / "scan.pdf").write_bytes(pdf(""))
    [best] = project.json("knowledge", "search", "Can I bring my puppy?", "-k", "1")
    assert (best["source"], best["place"], best["text"]) == ("terms.pdf", "page 2", "Dogs are welcome.")
    done = project.rondel("knowledge", "sync", code=1)
    assert done.stdout == "shop: 1 unchanged, 1 skipped; 2 passages, 0 newly embedded.\n"
    assert done.stderr.startswith("skipped: scan.pdf has no text")
    listed = project.json("knowledge", "list")
    assert [(each["source"], each["passages"]) for each in listed] == [("scan.pdf", 0), ("terms.pdf", 2)]
    assert "Did you mean 'shop'" in project.rondel("knowledge", "sync", "--name", "shp", code=2).stderr
