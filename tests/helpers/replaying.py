"""A pytest plugin: as a test's runtime closes, every run in it that has ended must replay identically.

A test's first few are replayed from the text of their fixtures, so the export is tried on every kind of run.
The runs of a test's `project` are replayed at the end of the test, under the settings that it then has.
"""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass

import pytest

from rondel import Runtime
from rondel.common.errors import ConfigError, StoreError
from rondel.replay import fixtures
from rondel.replay.replaying import replay_recording
from rondel.store.journals import recordings
from rondel.store.journals.runs import Where


@dataclass
class Tally:
    runs: int = 0
    requests: int = 0
    erased: int = 0
    broken: int = 0
    seconds: float = 0


TALLY = Tally()
_EXPORTED = 10


def pytest_configure(config):
    config.addinivalue_line("markers", "no_replay(reason): its runs are not expected to replay identically")


def pytest_terminal_summary(terminalreporter):
    if TALLY.runs or TALLY.broken:
        terminalreporter.write_line(
            f"Replayed {TALLY.runs} runs with {TALLY.requests} requests in {TALLY.seconds:.2f} s. "
            f"Left out {TALLY.erased} erased runs, and {TALLY.broken} projects with broken settings."
        )


def ended_runs(tx, agents, seen):
    """Sub-agents' runs are replayed under their parents."""
    rows = tx.execute("SELECT id, agent FROM runs WHERE ended_at IS NOT NULL AND root IS NULL ORDER BY n")
    return [recordings.read(tx, Where(id)) for id, agent in rows if agent in agents and id not in seen]


async def differences_in(runtime, seen):
    began, found = time.perf_counter(), []
    for recording in await runtime._db.read(ended_runs, runtime.agents, seen):
        seen.add(recording.identity.id)
        if recording.gap():
            TALLY.erased += 1
            continue
        if len(seen) <= _EXPORTED:
            recording = fixtures.from_json(json.loads(fixtures.text_of(recording)))
        replay = await replay_recording(runtime, recording)
        TALLY.runs += len(list(recording.tree()))
        TALLY.requests += replay.requests
        found += [str(replay.difference)] if replay.difference else []
    TALLY.seconds += time.perf_counter() - began
    return found


@pytest.fixture(autouse=True)
def replays(request, backend, no_real_provider):
    if request.node.get_closest_marker("no_replay"):
        yield
        return
    project = request.getfixturevalue("project") if "project" in request.fixturenames else None
    seen, found, real_exit = set(), [], Runtime.__aexit__

    async def replay_and_exit(runtime, *error):
        try:
            if runtime._database and error and error[0] is None:
                with contextlib.suppress(StoreError):  # Some tests break the database.
                    found.extend(await differences_in(runtime, seen))
        finally:
            await real_exit(runtime, *error)

    async def replay_project():
        try:
            runtime = Runtime.from_config(project.config, worker=False)
        except ConfigError:  # Some tests break the settings.
            TALLY.broken += 1
            return
        async with runtime:
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runtime, "__aexit__", replay_and_exit)
        yield
        if project and project.config.exists() and ("://" in str(project.db) or project.db.exists()):
            project.close()
            asyncio.run(replay_project())
    if found:
        pytest.fail(f"{len(found)} of this test's runs do not replay. The first: {found[0]}", pytrace=False)
