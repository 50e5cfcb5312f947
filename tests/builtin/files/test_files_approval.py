"""The shell and the file tools behind the gate."""

import json

import pytest

from rondel import Agent, Runtime
from rondel.builtin import Files, Shell
from rondel.testing import ScriptedModel, call

from helpers.running import run_once
from helpers.workspaces import put

pytestmark = pytest.mark.only_on("sqlite")  # Workspaces lie beside the file.

EDIT = call("edit_file", path="app.py", old_text="1", new_text="2")


@pytest.fixture
def repo(tmp_path):
    return put(tmp_path / "repo", {"app.py": "x = 1\r\n"})


def changed(run):
    return sorted((change.path, change.kind) for change in run.changes)


async def test_an_edit_waits_as_a_diff_and_is_made_after_a_restart(db, repo):
    agent = Agent("a", model=ScriptedModel([EDIT, "Done."]), tools=[Files(workspace=repo, shared=True)])
    run, _ = await run_once(agent, db=db)
    assert run.status == "waiting" and (repo / "app.py").read_bytes() == b"x = 1\r\n"
    assert run.approvals[0].preview == "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        run = await rondel.wait(run.id)
    assert (run.status, changed(run)) == ("done", [("app.py", "modified")])
    assert (repo / "app.py").read_bytes() == b"x = 2\r\n"


async def test_a_denied_edit_changes_nothing(db, repo):
    agent = Agent("a", model=ScriptedModel([EDIT, "Sorry."]), tools=[Files(workspace=repo, shared=True)])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go")
        await rondel.deny(run.approvals[0].id, reason="No.")
        run = await rondel.wait(run.id)
    assert (run.status, changed(run), (repo / "app.py").read_bytes()) == ("done", [], b"x = 1\r\n")


async def test_a_command_with_no_sandbox_says_so_and_runs_once_approved(db, repo):
    shell = Shell(workspace=repo, shared=True, sandbox=False, approval=False)
    agent = Agent("a", model=ScriptedModel([call("shell", command="rm app.py"), "Done."]), tools=[shell])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go")
        assert run.approvals[0].preview.startswith("No sandbox") and (repo / "app.py").exists()
        await rondel.approve(run.approvals[0].id)
        assert changed(await rondel.wait(run.id)) == [("app.py", "deleted")]


@pytest.mark.needs("bwrap")
async def test_a_run_lists_what_both_tools_changed_whatever_the_names(db):
    steps = [call("write_file", path="a", content=""), call("shell", command=r"touch $'b\xff'"), "Done."]
    run, _ = await run_once(
        Agent("a", model=ScriptedModel(steps), tools=[Shell(), Files(approval=False)]), db=db
    )
    assert [(path[0], kind) for path, kind in changed(run)] == [("a", "created"), ("b", "created")]


async def test_the_model_is_sent_an_image_that_it_reads(repo):
    put(repo, {"logo.png": b"\x89PNG\r\n\x1a\n" + bytes(20)})
    model = ScriptedModel([call("read_file", path="logo.png"), "A logo."])
    await run_once(Agent("a", model=model, tools=[Files(workspace=repo, shared=True)]))
    assert '"url": "data:image/png;base64,' in json.dumps(model.requests[1])
