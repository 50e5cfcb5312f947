"""The real local model and the real memory. Opt in with `-m local_model`."""

import asyncio
import runpy
import time
from pathlib import Path

import pytest

from rondel import Model
from rondel.embedding.vectors import Vectors
from rondel.learning.extract import extract
from rondel.learning.facts import placed
from rondel.memory.adding import learning
from rondel.memory.people import Memory
from rondel.models.endpoint import Endpoint
from rondel.settings.embedder import Embedder
from rondel.store.database import Database
from rondel.turn.rewrite import rewrite

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(1800)]


@pytest.fixture
async def ask():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "small_model.py"))
    endpoint = Endpoint(Model("local"), {})
    await asyncio.to_thread(endpoint.start_local)
    endpoint.connect()
    yield benchmark["asking"](endpoint)
    await endpoint.close()


@pytest.fixture
def store(db):
    database = Database(str(db))
    yield database
    database.close()


async def test_a_person_is_learned_repeats_themselves_and_moves(ask, store):
    memory = Memory(store, Vectors(Embedder(), {}))

    async def related(texts):
        return await memory.list(user="ana", kind="fact")

    async def learn(run, message):
        facts = await placed(
            ask, message, await extract(ask, message), related, await memory.profile(user="ana")
        )
        lesson = learning.Lesson("default", "ana", run, run, time.time(), message, facts)
        await store.write(learning.apply, await memory._recall.prepare(lesson))
        current = [item.text for item in await memory.list(user="ana") if item.kind == "fact"]
        return sorted(current), await memory.profile(user="ana")

    in_austin = (["I live near Austin", "I love hiking"], {"city": "Austin"})
    assert await learn("first", "I live near Austin and I love hiking") == in_austin
    for n in range(5):
        assert await learn(f"again{n}", "I love hiking") == in_austin
    assert await learn("last", "I moved to Denver") == (
        ["I love hiking", "I moved to Denver"],
        {"city": "Denver"},
    )


async def test_a_follow_up_comes_to_stand_alone(ask):
    turns = [("any good trails near me this weekend?", "Try the Barton Creek Greenbelt in Austin.")]
    query = await rewrite(ask, turns, "what about there on Sunday?")
    assert "Barton Creek" in query and "Sunday" in query
