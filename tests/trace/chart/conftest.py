import asyncio

import pytest

from .runs import every_shape


@pytest.fixture(scope="package")
def shapes():
    return asyncio.run(every_shape())
