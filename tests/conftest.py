import os

import pytest
from hypothesis import HealthCheck, settings

from helpers.project import Project
from helpers.provider import Provider

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """A developer's own keys and database must never be used by a test."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name in ("RONDEL_DB", "RONDEL_DEBUG"):
            monkeypatch.delenv(name)


@pytest.fixture
def provider():
    stand_in = Provider()
    yield stand_in
    stand_in.close()


@pytest.fixture
def fallback():
    """A second provider."""
    stand_in = Provider()
    yield stand_in
    stand_in.close()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "rondel.db"


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("rondel.breaker.attempts._FIRST_WAIT", 0.001)


@pytest.fixture
def project(tmp_path, provider):
    made = Project(tmp_path, provider)
    yield made
    made.close()
