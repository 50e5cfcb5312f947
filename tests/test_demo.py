"""The README's first command."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from helpers.project import RONDEL

DEMO = Path(__file__).parent.parent / "scripts" / "demo"


@pytest.mark.local_model
@pytest.mark.timeout(3600)
def test_with_no_key_the_real_local_model_calls_a_tool_and_answers_from_its_result(db):
    # Its own environment, so that the demo's set-up is tried too and the tests' is left alone.
    env = os.environ | {"RONDEL_DB": str(db), "UV_PROJECT_ENVIRONMENT": str(db.parent / "venv")}
    done = subprocess.run([DEMO, "What is 4817 * 293?", "--json"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    run = json.loads(done.stdout)
    assert (run["status"], run["usage"]["passes"]) == ("done", 2)
    assert str(4817 * 293) in run["output"].replace(",", "")
    assert "using local" in done.stderr and "for trying things out" in done.stderr
    show = [*RONDEL, "runs", "show", run["id"], "--full", "--json"]
    events = json.loads(subprocess.run(show, env=env, cwd=db.parent, capture_output=True).stdout)["events"]
    assert [(one["tool"], one["outcome"]) for one in events if one["type"] == "leg.finished"] == [
        ("calculate", "ok")
    ]
