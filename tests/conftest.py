import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from helpers.project import Project
from helpers.provider import Provider

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


_PACKAGES = {"bwrap": "bubblewrap"}
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_runtest_setup(item):
    for program in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not shutil.which(program):
            missing = f"{program} is missing. Run: apt-get install {_PACKAGES.get(program, program)}"
            (pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip)(missing)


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
