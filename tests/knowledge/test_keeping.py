"""What a sync keeps and reports when folders are empty, or files cannot be read."""

import contextlib
import shutil

import pytest

from rondel import Knowledge, NotFound
from rondel.embedding.vectors import Vectors
from rondel.knowledge import folders
from rondel.knowledge.library import Library
from rondel.settings.embedder import Embedder
from rondel.store.database import Database

from helpers.documents import drawn, pdf, scanned


@pytest.fixture
async def library(db):
    with contextlib.closing(Database(str(db))) as database:
        vectors = Vectors(Embedder(), {})
        vectors.available = False
        yield Library(database, vectors)
        await vectors.close()


@pytest.fixture
def shop(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    return Knowledge("shop", paths=[tmp_path / "one", tmp_path / "two"])


async def found(library, words):
    return [passage.text for passage in await library.search(words)]


async def test_an_empty_folder_keeps_its_passages_until_they_are_cleared(library, shop):
    one, two = shop.paths
    for file in (one / "tents.md", two / "stoves.md", two / "lamps.md"):
        file.write_text(f"We sell {file.stem}.")
    await library.sync(shop)
    (one / "tents.md").unlink()
    (two / "lamps.md").unlink()
    report = await library.sync(shop)
    assert report.removed == ["lamps.md"] and "knowledge clear shop" in report.skipped[str(one)]
    assert "We sell tents." in await found(library, "tents")
    assert (await library.clear("shop")).removed and not await found(library, "tents")
    report = await library.sync(shop)
    assert (report.added, report.skipped) == (["stoves.md"], {})
    with pytest.raises(NotFound):
        await library.clear("shoop")


async def test_an_empty_subfolder_keeps_its_passages_until_it_is_deleted(library, shop):
    (deep := (mounted := shop.paths[0] / "share") / "2026").mkdir(parents=True)
    for file in (deep / "tents.md", shop.paths[0] / "stoves.md"):
        file.write_text(f"We sell {file.stem}.")
    await library.sync(shop)
    shutil.rmtree(deep)
    report = await library.sync(shop)
    assert not report.removed and "delete the folder" in report.skipped[str(mounted)]
    assert "We sell tents." in await found(library, "tents")
    mounted.rmdir()
    assert (await library.sync(shop)).removed == ["share/2026/tents.md"]


async def test_a_file_that_has_become_unreadable_keeps_its_passages(library, shop):
    file, good = shop.paths[0] / "a.pdf", pdf("We sell tents.")
    file.write_bytes(good)
    await library.sync(shop)
    for data, cause in ((good[:300], "corrupt"), (drawn(scanned), "page 1"), (pdf(""), "may be a scan")):
        file.write_bytes(data)
        for _ in range(2):
            assert cause in (await library.sync(shop)).skipped["a.pdf"]
            assert await found(library, "tents") == ["We sell tents."]
    file.write_bytes(good)
    assert not (await library.sync(shop)).skipped


async def test_each_page_that_is_passed_over_is_reported(library, shop):
    pages = scanned, lambda page: page.drawString(50, 700, "We sell tents."), lambda page: None, scanned
    (shop.paths[0] / "a.pdf").write_bytes(drawn(*pages))
    report = await library.sync(shop)
    assert report.added == ["a.pdf"] and "not read: page 1, page 4 (" in report.skipped["a.pdf"]
    assert await found(library, "tents") == ["We sell tents."]


async def test_what_older_readers_stored_is_read_again(library, shop, monkeypatch):
    (shop.paths[0] / "a.pdf").write_bytes(pdf("We sell tents."))
    with monkeypatch.context() as older:
        older.setattr(folders, "_FORMAT", 1)
        await library.sync(shop)
    assert (await library.sync(shop)).changed == ["a.pdf"]
