"""The manual's links lead somewhere, and its examples run."""

import asyncio
import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from rondel import Runtime
from rondel.config import Config

from helpers.provider import calls
from helpers.running import until

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(
        r"(?s)```.*?```|`[^`\n]*`",
        lambda code: code[0][1:-1] * ("](" not in code[0] and "\n" not in code[0]),
        page.read_text(),
    )


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def examples(language, *run_below):
    pages = [page.relative_to(ROOT) for page in PAGES if page.name not in ("tutorial.md", *run_below)]
    return [pytest.param(block, id=page.name) for page in pages for block in blocks(page, language)]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source):
        (tmp_path / "example.py").write_text(source)
        return runpy.run_path("example.py")

    return run


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """What the examples take for granted."""
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/refunds.md").write_text("Money goes back to your card within five days.")
    functions = "def save_result(run, ctx): ...\ndef plan(ctx): ...\ndef no_promises(output): ...\n"
    (tmp_path / "shop.py").write_text(f"{functions}class Policy:\n    def before_run(self, input): ...")
    (tmp_path / "rondel.toml").write_text("[agents.support]\nmodel = 'anthropic:claude-sonnet-5-5'")
    for name in ("ANTHROPIC_API_KEY", "SHOP_TOKEN", "OUT_SECRET", "HOOK_SECRET"):
        monkeypatch.setenv(name, "stand-in-secret-0001")
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"):
        monkeypatch.setenv(name, "stand-in-secret-0002")
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


PRINTED = {
    "waiting.md0": "It waits for the result of render.\nIt is ready.\n",
    "waiting.md1": "Stretch 09:00",
    "approvals.md": "I have refunded 20.",
    "batches.md": "['glad', 'cross']",
    "knowledge.md": "['refunds.md'] {}",
    "skills.md": "It goes back to your card.",
    "tools.md2": "[('sales.csv', 21)]",
    "mcp.md": "It is late in Tokyo.",
    "memory.md": "Loves hiking.",
    "records.md": "1 1\nexport\nerase",
    "triggers.md": "queued",
    "untrusted.md": "The run has read untrusted text, from the tool read_inbox",
    "shell-and-files.md": "done [Change(path='n.txt', kind='created')]",
    "outbox.md1": "['On its way.']",
}


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("source", examples("python", "README.md", "front-ends.md"))
def test_each_python_example_runs(source, shop, example, capsys, request):
    names = example(source)
    for name, test in names.items():
        if name.startswith("test_") and not inspect.signature(test).parameters:
            test()
    printed = capsys.readouterr().out
    assert printed.startswith(PRINTED[id]) if (id := request.node.callspec.id) in PRINTED else not printed


@pytest.mark.slow
def test_strict_mypy_accepts_the_examples_of_tools_and_knows_the_type_of_deps(tmp_path):
    sources = [*blocks("docs/tools.md", "python"), *blocks("docs/varying.md", "python")]
    wrong = "from rondel import ToolContext\ndef f(ctx: ToolContext[int]) -> str: return ctx.deps"
    for number, source in enumerate([wrong, *sources]):
        (tmp_path / f"example_{number}.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", *tmp_path.glob("*.py")]
    [problem] = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert "example_0.py" in problem and 'got "int", expected "str"' in problem


@pytest.mark.parametrize("source", examples("toml"))
def test_each_example_of_settings_loads(source, shop):
    given = tomllib.loads(source)
    given["agents"] = {"support": {}} | given.get("agents", {})
    given["models"] = {"in_eu": {"name": "anthropic:claude-sonnet-5-5"}} | given.get("models", {})
    given.setdefault("builtin", {}).setdefault("http", {"hosts": ["example.com"]})
    config = Config(given, shop, "The example")
    runtime = Runtime(**config.runtime_arguments({"worker": False}))
    assert list(runtime.agents) == list(given["agents"])
    assert [config.agent(name).name for name in runtime.agents] == list(given["agents"])


def served(project):
    """Its address."""
    return project.start("serve", "--port", "0", stderr=subprocess.DEVNULL).stdout.readline().split()[-1]


@pytest.mark.slow
def test_the_openai_client_gets_an_answer(project, provider, example, monkeypatch, capsys):
    project.write(top="[agents.support]\nmodel = 'main'")
    provider.play("It is on its way.")
    monkeypatch.setenv("KEY", project.json("keys", "create", "--role", "service")["key"])
    example(blocks("docs/front-ends.md", "python")[0].replace("http://127.0.0.1:8000", served(project)))
    assert capsys.readouterr().out == "It is on its way.\n"


def tutorial_model(request):
    system, last = json.dumps(request.json.get("system")), json.dumps(request.messages[-1])
    if "Split the user" in system:
        return json.dumps({"facts": [{"text": "I live in Leeds", "kind": "city", "value": "Leeds"}]})
    if "Classify" in system:
        return json.dumps({"kind": "bug", "summary": "Saving crashes."})
    if "tool_result" in last:
        return f"Done: {request.messages[-1]['content'][0]['content'][-30:]}"
    if "Refund 80" in last:
        return calls("refund", order_id="1042", amount=80)
    return calls("find_order", order_id="1042")


@pytest.mark.slow
def test_the_tutorial_from_start_to_end(project, provider):
    provider.answer, folder, said, url = tutorial_model, project.folder, {}, None
    (folder / ".env").write_text(f"ANTHROPIC_API_KEY=stand-in-key-0001\nANTHROPIC_BASE_URL={provider.url}\n")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()):
        if language != "sh":
            with (folder / block.split()[1]).open("a") as file:
                file.write(block.replace("http://127.0.0.1:8000", url or ""))
        for line in block.splitlines() if language == "sh" else ():
            if line == "rondel serve":
                url = served(project)
                continue
            ids = re.search(r"(?s)(apr_\w+).*?(run_\w+)", said.get("rondel approvals list", ""))
            command = line.replace("APPROVAL", ids[1]).replace("RUN", ids[2]) if ids else line
            done = subprocess.run(
                command, shell=True, cwd=folder, env=env, input="", capture_output=True, text=True
            )
            assert done.returncode == 3 * ("Refund 80" in line), done.stderr
            said[line] = done.stdout
    assert "I live in Leeds" in said["rondel memory list --user ana"]
    assert "Refunded $20 for order 1042" in said["rondel runs show RUN"]
    assert "'duplicate': True" in said["python send.py"]
    log = folder / "tickets.log"
    asyncio.run(until(lambda: log.exists() and log.read_text(), 60))
    assert log.read_text() == "done kind='bug' summary='Saving crashes.'\n"


def test_the_readmes_agent_waits_for_a_person(example, provider, monkeypatch, capsys):
    provider.play(calls("refund", order_id="1042", amount=20))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in-key-0001")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    example(blocks("README.md", "python")[0])
    assert capsys.readouterr().out == "waiting {'order_id': '1042', 'amount': 20}\n"
