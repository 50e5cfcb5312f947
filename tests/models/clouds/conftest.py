import pytest

from helpers.clouds import StandIn


@pytest.fixture
def stand_in(provider, no_backoff):
    """Makes the stand-in of one kind. No request to it may have been malformed."""
    made = []
    yield lambda kind: made.append(StandIn(kind, provider)) or made[-1]
    assert [problem for one in made for problem in one.refused] == []
