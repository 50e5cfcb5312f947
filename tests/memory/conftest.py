import itertools
import time

import pytest

from rondel.embedding.vectors import Vectors
from rondel.memory.adding import learning
from rondel.memory.people import Memory
from rondel.settings.embedder import Embedder


@pytest.fixture
def memory(store):
    return Memory(store, Vectors(Embedder(), {}))


@pytest.fixture
def learn(memory, store):
    """Applies the write-back of a turn of ana's, and gives its report."""
    numbers = itertools.count(1)

    async def learn(message, *facts, at=None, run=None):
        n = next(numbers)
        lesson = learning.Lesson(
            "default", "ana", run or f"run_{n}", f"t{n}", at or time.time(), message, facts
        )
        return await store.write(learning.apply, await memory._recall.prepare(lesson))

    return learn


@pytest.fixture
def texts(memory):
    async def texts(**options):
        return sorted(item.text for item in await memory.list(user="ana", **options))

    return texts
