"""How well and how fast shared knowledge is searched. Run: python benchmarks/knowledge.py

Quality uses MiniLM on a sample handbook, the Apache licence and pages of Python's reference. Speed uses
made-up passages with random vectors, because embedding 20,000 would measure only the embedder.
"""

import asyncio
import itertools
import json
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from rondel.embedding.vectors import Vectors
from rondel.knowledge.library import Library
from rondel.settings.embedder import Embedder
from rondel.settings.knowledge import Knowledge
from rondel.store.database import Database

ROOT = Path(__file__).parent.parent
QUESTIONS = json.loads((ROOT / "benchmarks/knowledge_questions.json").read_text())
TOPICS = """assert break continue del global nonlocal pass lambda truth try raise power integers shifting
    function while with for if return yield booleans"""
NAMES = ("handbook", "licence", "python")


class RandomVectors:
    name, available, multilingual, reranker = "random", True, None, None
    generator = np.random.default_rng(0)

    async def embed(self, texts):
        rows = self.generator.standard_normal((len(texts), 384), np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    async def query(self, text):
        return (await self.embed([text]))[0]


async def quality(db, folder):
    for name in NAMES:
        (folder / name).mkdir()
    shutil.copy(ROOT / "tests/knowledge/handbook.md", folder / "handbook")
    shutil.copy(ROOT / "LICENSE", folder / "licence/LICENSE.txt")
    for topic in TOPICS.split():
        (folder / f"python/{topic}.md").write_text(topics[topic], encoding="utf-8")
    library = Library(db, Vectors(Embedder(), {}))
    ranks, kept, noise, embedded, seconds = [], 0, 0, 0, 0.0
    for name in NAMES:
        began = time.process_time()
        embedded += (await library.sync(Knowledge(name, paths=[folder / name]))).embedded
        seconds += time.process_time() - began
        for question, answer in QUESTIONS[name]:
            ranks.append(rank(answer, await library.search(question, names=[name])))
            kept += rank(answer, await library.recall(question, [name], k=2)) <= 2
        for question in QUESTIONS["unrelated"]:
            noise += bool(await library.recall(question, [name], k=2))
    print(f"{embedded} passages, {seconds / embedded * 1000:.0f} ms of CPU to read and embed each")
    for k in (1, 2, 5):
        print(f"search, answer in the first {k}: {sum(at <= k for at in ranks)} of {len(ranks)}")
    print(f"recall, answer in its 2 slots: {kept} of {len(ranks)}")
    print(f"recall, unrelated messages with a hit: {noise} of {len(NAMES) * len(QUESTIONS['unrelated'])}")


def rank(answer, passages):
    return next((at for at, each in enumerate(passages, 1) if answer in " ".join(each.text.split())), 99)


async def speed(db, folder):
    words = " ".join(topics.values()).split()
    words, chance = [word for word in words if word.isalpha()], random.Random(0)
    (folder / "large").mkdir()
    for file in range(1_000):
        parts = (f"## Part {part}\n\n{' '.join(chance.choices(words, k=100))}\n" for part in range(20))
        (folder / f"large/{file}.md").write_text("\n".join(parts), encoding="utf-8")
    await asyncio.sleep(2)  # Files newer than this are hashed again at the next sync.
    library, large = Library(db, RandomVectors()), Knowledge("large", paths=[folder / "large"])
    queries = itertools.cycle(question for question, _ in QUESTIONS["python"])
    await timed("first sync of 1,000 files, without the embedder", lambda: library.sync(large), 1)
    await timed("sync with nothing changed", lambda: library.sync(large), 9)
    size = sum(document.passages for document in await library.list("large"))
    await timed(f"first search of {size:,} passages", lambda: library.search("loop", names=["large"]), 1)
    await timed("search, without the embedder", lambda: library.search(next(queries), names=["large"]), 199)


async def timed(label, work, times):
    spent = []
    for _ in range(times):
        began = time.process_time()
        await work()
        spent.append(time.process_time() - began)
    print(f"{label}: {statistics.median(spent) * 1000:,.1f} ms of CPU")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        db = Database(f"{folder}/rondel.db")
        try:
            await quality(db, Path(folder))
            await speed(db, Path(folder))
        finally:
            db.close()


if __name__ == "__main__":
    asyncio.run(main())
