"""A plain install, outside the checkout. RONDEL_TEST_PYTHON names another Python to install into."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from helpers.provider import calls

ROOT = Path(__file__).parent.parent
UV = ROOT / "scripts/uv"
pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """The `rondel` command. From git it is the last commit."""
    source, home = f"rondel @ git+{ROOT.as_uri()}", tmp_path / "venv"
    if request.param == "wheel":
        # By way of the source archive, which must be whole too.
        subprocess.run([UV, "build", "-q", "--out-dir", tmp_path, ROOT], check=True)
        [source] = tmp_path.glob("*.whl")
    python = os.environ.get("RONDEL_TEST_PYTHON", sys.executable)
    subprocess.run([UV, "venv", "-q", "--python", python, home], check=True, cwd=tmp_path)
    subprocess.run([UV, "pip", "install", "-q", "--python", home, source], check=True, cwd=tmp_path)
    return home / "bin/rondel"


def reply(request):
    if request.json.get("output_config") or "schema" in json.dumps(request.json.get("system")):
        return json.dumps({"facts": [], "issues": []})
    if "tool_result" not in json.dumps(request.messages) and "Refund" in json.dumps(request.messages):
        return calls("refund", order_id="1042", amount=80)
    return "Done."


def test_a_plain_install_runs_the_templates_and_the_console_and_names_each_extra(
    installed, project, provider
):
    def rondel(*arguments, **options):
        return project.rondel(*arguments, command=[installed], env=env, **options)

    env, provider.answer = os.environ | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}, reply
    agent = "[agents.a]\nmodel = 'ollama:m'\n"
    for extra, settings in {
        "local": "[agents.a]\nmodel = 'local'",
        "postgres": f"db = 'postgresql://127.0.0.1:1/none'\n{agent}",
        "browser": f"{agent}tools = ['builtin:browser']\n[builtin.browser]\nhosts = ['127.0.0.1:1']",
        "otel": f"{agent}[otel]\nendpoint = 'http://127.0.0.1:1'",
    }.items():
        project.config.write_text(settings)
        assert f"pip install 'rondel[{extra}]'" in rondel("run", "Hello", code=2).stderr

    env |= {"ANTHROPIC_API_KEY": "stand-in-key-0001", "ANTHROPIC_BASE_URL": provider.url}
    env |= {"GITHUB_WEBHOOK_SECRET": "stand-in-secret-0001"}
    for template in ("assistant", "companion", "triage", "support"):
        rondel("init", template, "--template", template)
        config = "--config", f"{template}/rondel.toml"
        assert (
            json.loads(rondel(*config, "run", "Hello", "--user", "ana", "--json").stdout)["status"] == "done"
        )

    run = json.loads(rondel(*config, "run", "Refund it", "--user", "ana", "--json", code=3).stdout)
    rondel(*config, "approvals", "approve", run["approvals"][0]["id"])
    rondel(*config, "worker", "--until-idle")
    assert "Refunded $80.00" in rondel(*config, "runs", "chart", run["id"]).stdout

    serve = [installed, *config, "serve", "--port", "0"]
    with subprocess.Popen(serve, cwd=project.folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with urlopen(url) as page:
                [folder] = {*re.findall(r'"(console/\w+/)', page.read().decode())}
            shipped = ROOT / "src/rondel/console/static"
            for file in (one for one in shipped.rglob("*") if one.suffix in (".js", ".css", ".woff2")):
                with urlopen(f"{url}/{folder}{file.relative_to(shipped)}") as served:
                    assert served.read() == file.read_bytes()
        finally:
            server.terminate()
