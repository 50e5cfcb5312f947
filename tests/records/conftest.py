import contextlib

import pytest

from rondel import Agent, Runtime, Tenant

from helpers.people import Shop


@pytest.fixture
def shop(provider):
    return Shop(provider)


@pytest.fixture
async def opened(db, shop):
    """Opens a runtime on the shop's agent, for the tenants acme and globex. `retention` is acme's."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_one(*, retention=None, agent: Agent | None = None, **options):
            tenants = [Tenant("acme", retention=retention), Tenant("globex")]
            options = {"db": db, "tenants": tenants, "drain_seconds": 0} | options
            return await stack.enter_async_context(Runtime([agent or shop.agent()], **options))

        yield open_one
