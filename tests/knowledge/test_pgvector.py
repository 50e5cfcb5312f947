"""Searching through pgvector's index."""

import contextlib
import zlib

import numpy as np
import pytest

from rondel import Knowledge
from rondel.knowledge.library import Library
from rondel.store.database import Database

from helpers.running import sql, until

pytestmark = pytest.mark.only_on("postgres")


class Scattered:
    """An embedder whose vectors depend only on a text's last word."""

    name, available, multilingual, reranker = "scattered", True, None, None

    def __init__(self, dimensions):
        self._dimensions = dimensions

    async def query(self, text):
        return (await self.embed([text]))[0]

    async def embed(self, texts):
        seeds = [zlib.crc32(text.split()[-1].encode()) for text in texts]
        rows = np.array([np.random.default_rng(seed).normal(size=self._dimensions) for seed in seeds], "f4")
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(("dimensions", "passages"), [(8, 400), (3072, 20), (4096, 20)])
async def test_it_ranks_as_sqlite_does(db, tmp_path, dimensions, passages):
    (tmp_path / "docs").mkdir()
    for n in range(passages):
        (tmp_path / "docs" / f"{n}.txt").write_text(f"Part p{n} is kept on shelf s{n}")
    (tmp_path / "small.txt").write_text("A lone passage")
    found = []
    for address in (str(tmp_path / "rondel.db"), db):
        with contextlib.closing(Database(address)) as database:
            library = Library(database, Scattered(dimensions))
            await library.sync(Knowledge("large", paths=[tmp_path / "docs"]))
            await library.sync(Knowledge("small", paths=[tmp_path / "small.txt"]))
            # One is near by meaning, and the other has the words.
            results = [await library.search(f"p{n} s{n + 1}") for n in range(10)]
            results += [await library.search("s1", names=["small"]), await library.search("s1", k=2000)]
            found.append(results)

    for exact, indexed in zip(*found, strict=True):
        assert [one.score for one in indexed] == pytest.approx([one.score for one in exact], abs=2e-4)
        assert [one.id for one in indexed[:2]] == [one.id for one in exact[:2]]
    assert len(found[1][-1]) == passages + 1
    if dimensions == 8:
        scans = "SELECT sum(idx_scan) FROM pg_stat_user_indexes WHERE schemaname = current_schema() "
        await until(lambda: sql(db, f"{scans} AND indexrelname ~ 'knowledge_points_[0-9]'")[0][0] >= 10)


async def test_text_that_is_gone_leaves_the_index(db, tmp_path):
    docs = Knowledge("docs", paths=[tmp_path / "a.txt"])
    with contextlib.closing(Database(db)) as database:
        library = Library(database, Scattered(8))
        for text in ("The first wording", "The second one"):
            (tmp_path / "a.txt").write_text(text)
            await library.sync(docs)
            assert sql(db, "SELECT meaning FROM knowledge_points") == sql(
                db, "SELECT meaning FROM knowledge_vectors"
            )
