import contextlib
import time
from types import SimpleNamespace

import pytest

from rondel import Agent, Runtime


@pytest.fixture
async def opened(db):
    """Opens a runtime that works on nothing, so that its runs stay queued and only `catch_up` fires."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_one(*triggers, agents=("a",)):
            runtime = Runtime([Agent(name) for name in agents], db=db, triggers=triggers, worker=False)
            return await stack.enter_async_context(runtime)

        yield open_one


@pytest.fixture
def clock(monkeypatch):
    """The time that `catch_up` and `describe` see."""
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr("rondel.triggers.service.time", SimpleNamespace(time=lambda: clock.now))
    return clock
