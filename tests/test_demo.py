"""The README's first command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.project import RONDEL
from helpers.provider import Raw, calls

DEMO = Path(__file__).parent.parent / "scripts" / "demo"


@pytest.mark.slow
def test_with_no_key_it_uses_a_running_ollamas_free_model_and_opens_the_chart(provider, tmp_path):
    installed = [
        {"name": "big:cloud", "remote_host": "https://ollama.com"},
        {"name": "embed"},
        {"name": "q:4b"},
    ]
    provider.models_reply = Raw(json.dumps({"models": installed}))
    replies = iter([calls("calculate", expression="6 * 7"), "It is 42."])

    def answer(request):
        if request.path == "/api/show":
            return Raw(json.dumps({"capabilities": ["tools"] * (request.json["model"] != "embed")}))
        return next(replies)

    provider.answer = answer
    env = {"RONDEL_DB": str(tmp_path / "rondel.db"), "OLLAMA_HOST": provider.url[7:-3], "BROWSER": "echo"}
    command = [sys.executable, DEMO.with_suffix(".py"), "What is 6 * 7?"]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    chart = tmp_path / "demo" / "assistant" / "run.html"
    assert (done.returncode, done.stdout.splitlines()) == (0, ["It is 42.", chart.as_uri()]), done.stderr
    assert provider.requests[-1].json["model"] == "q:4b" and "using q:4b" in done.stderr
    assert "calculate" in chart.read_text()


@pytest.mark.local_model
@pytest.mark.timeout(3600)
def test_with_no_key_the_real_local_model_calls_a_tool_and_answers_from_its_result(db, provider):
    # Its own environment, so that the demo's set-up is tried too and the tests' is left alone.
    env = os.environ | {"RONDEL_DB": str(db), "UV_PROJECT_ENVIRONMENT": str(db.parent / "venv")}
    env |= {"OLLAMA_HOST": provider.url[:-3], "BROWSER": "true"}  # A server that is no Ollama.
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
