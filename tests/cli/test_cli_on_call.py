import asyncio

import pytest

from rondel import Client

from helpers.project import terminal
from helpers.provider import error
from helpers.running import until

pytestmark = pytest.mark.slow


async def test_runs_are_retried_and_cancelled_by_filter_after_a_count(project, provider):
    provider.play(error(400))
    project.write()
    assert "There is no database" in project.rondel("agents", "pause", "a", code=2).stderr
    project.rondel("run", "Broken teapot", code=1)
    assert "give --all" in project.rondel("runs", "cancel", "--yes", code=2).stderr
    refused = project.rondel("runs", "retry", "--since", "yesterday", code=2).stderr
    assert "Retry 1 run? There is no terminal to ask on. Add --yes." in refused
    done = project.rondel("runs", "retry", "--since", "yesterday", "--yes")
    assert (done.stdout, "no worker" in done.stderr) == ("Queued 1 retry.\n", True)
    assert project.json("runs", "retry", "--since", "24h", "--yes")["count"] == 0

    client = Client(project.db)
    with terminal(project, "runs", "cancel", "--unclaimed") as (process, screen, type):
        await until(lambda: "Cancel 1 run? [y/N]" in screen(), 100)
        assert "Broken teapot" in screen()
        newer = await asyncio.to_thread(client.submit, "a", "Not counted")
        type("y\n")
        await until(lambda: "Cancelled 1 run." in screen(), 100)
        assert process.wait(100) == 0
    assert [run["id"] for run in project.json("runs", "list", "--unclaimed", "--sort", "cost")] == [newer.id]
