"""A turn's work in the database, counted in SQLite's own steps, does not grow with others' data."""

import pytest

from rondel import Agent, Runtime
from rondel.store.sqlite import connection as sqlite
from rondel.testing import ScriptedModel


@pytest.fixture
def steps(monkeypatch):
    counted, real = [], sqlite.SqliteConnection.__init__

    def opened(self, path):
        real(self, path)
        self._sqlite.set_progress_handler(lambda: counted.append(1), 20)

    monkeypatch.setattr(sqlite.SqliteConnection, "__init__", opened)
    return counted


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
@pytest.mark.no_replay("It has hundreds of runs, all alike.")
async def test_a_turn_reads_nothing_of_other_people(steps, db):
    model = ScriptedModel(["Hello."] * 300, price={"input": 1, "output": 1})
    agent = Agent("a", model=model, memory=True, spend={"usd_per_day": 9, "usd_per_user_per_day": 9})

    async def cost_of_a_turn(user):
        await rondel.run(agent, "I love hiking.", user=user, thread="t")
        await rondel.idle()
        steps.clear()
        await rondel.run(agent, "Where can I go hiking?", user=user, thread="t")
        await rondel.memory.list(user=user)
        await rondel.runs(user=user, tenant="default")
        await rondel.idle()
        return len(steps)

    async with Runtime([agent], db=db) as rondel:
        alone = await cost_of_a_turn("ana")
        await rondel.memory.add([{"text": f"Owns {n} maps."} for n in range(1000)], user="ben")
        for _ in range(250):
            await rondel.submit(agent, "Hi")
        await rondel.idle()
        assert await cost_of_a_turn("cy") < 1.3 * alone
