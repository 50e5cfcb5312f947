"""The manual stays short, its links lead somewhere, what it names exists, and its examples run."""

import asyncio
import contextlib
import inspect
import json
import os
import re
import runpy
import shlex
import sqlite3
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from rondel import Agent, Runtime
from rondel.cli.app import app
from rondel.config import Config
from rondel.evaluation import files as eval_files
from rondel.testing import ScriptedModel

from helpers.provider import calls
from helpers.running import until

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
OTHER_PAGES = [ROOT / "CHANGELOG.md", *ROOT.glob("examples/*/README.md")]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_manual_can_be_read_in_an_evening():
    assert len(MANUAL) <= 37
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 37_500


def test_each_page_for_users_opens_with_an_example():
    openings = {page.name: page.read_text().partition("```")[0] for page in MANUAL}
    late = {name for name, opening in openings.items() if len(opening.split()) > 120}
    assert late - {"code.md", "performance.md"} == set()


def test_the_reference_is_current():
    written = runpy.run_path(ROOT / "scripts/reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text() == written, "Run: scripts/uv run scripts/reference.py"


def prose(page):
    return re.sub(
        r"(?s)```.*?```|`[^`\n]*`",
        lambda code: code[0][1:-1] * ("](" not in code[0] and "\n" not in code[0]),
        page.read_text(),
    )


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page([*PAGES, *OTHER_PAGES])
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_code_names_only_pages_that_exist():
    files = [ROOT / "compose.yaml", *ROOT.glob("scripts/*"), *ROOT.glob("benchmarks/**/*.py")]
    files += [file for kind in ("py", "js", "toml", "md") for file in ROOT.glob(f"src/**/*.{kind}")]
    named = {
        (page, file.name)
        for file in files
        if file.is_file()
        for page in re.findall(r"(?<![\w/.])docs/[\w-]+\.md", file.read_text())
    }
    assert named and {(page, file) for page, file in named if not (ROOT / page).exists()} == set()


def commands_in(page):
    """The words after `rondel`, in code blocks and in code within a sentence."""
    text = page.read_text()
    shell = "\n".join(re.findall(r"(?s)```(?:sh|console)\n(.*?)```", text)).replace("\\\n", " ")
    lines = re.findall(r"(?m)(?:^|\$ |\$\()rondel ([^\n)]*)", shell) + re.findall(r"`rondel ([^`]*)`", text)
    return [shlex.split(line, comments=True) for line in lines]


def unknown_in(words, command):
    """The subcommands and options among `words` that `command` does not have."""
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if words[0] not in command.commands:
            return words[:1]
        command, words = command.commands[words[0]], words[1:]
    known = {"--help", *(flag for one in command.params for flag in (*one.opts, *one.secondary_opts))}
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in known]


def test_the_commands_and_options_that_it_shows_exist():
    rondel = typer.main.get_command(app)
    assert unknown_in(["runs", "lst"], rondel) and unknown_in(["runs", "list", "--stauts"], rondel)
    shown = [(page.name, words) for page in PAGES for words in commands_in(page)]
    assert len(shown) > 50
    assert [(name, unknown) for name, words in shown if (unknown := unknown_in(words, rondel))] == []


def test_the_routes_that_it_shows_exist():
    paths = Runtime([], db=":memory:", worker=False).asgi().openapi()["paths"]
    # The schema leaves out its own route and the console's.
    served = {"GET /openapi.json", "POST /console/session", "DELETE /console/session"}
    served |= {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    pattern = r"`((?:GET|POST|PUT|PATCH|DELETE) /[^`? ]*)"
    shown = {route for page in PAGES for route in re.findall(pattern, page.read_text())}
    assert len(shown) > 10 and shown - served == set()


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
    (tmp_path / "repo").mkdir()
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/refunds.md").write_text("Money goes back to your card within five days.")
    functions = "def save_result(run, ctx): ...\ndef plan(ctx): ...\ndef no_promises(output): ...\n"
    workflow = "import rondel\n@rondel.workflow\nasync def invoice(flow, input: str) -> str: ...\n"
    policy = "class Policy:\n    def before_run(self, input): ..."
    (tmp_path / "shop.py").write_text(functions + workflow + policy)
    (tmp_path / "rondel.toml").write_text("[agents.support]\nmodel = 'anthropic:claude-sonnet-5-5'")
    for name in ("ANTHROPIC_API_KEY", "SHOP_TOKEN", "OUT_SECRET", "HOOK_SECRET"):
        monkeypatch.setenv(name, "stand-in-secret-0001")
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"):
        monkeypatch.setenv(name, "stand-in-secret-0002")
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("source", examples("python", "README.md", "front-ends.md"))
def test_each_python_example_runs_and_prints_what_its_comments_say(source, shop, example, capsys):
    names = example(source)
    for name, test in names.items():
        if name.startswith("test_") and not inspect.signature(test).parameters:
            test()
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", source)


@pytest.mark.parametrize("kind", ["yaml", "csv"])
def test_each_example_of_an_eval_loads(kind, tmp_path):
    sources = blocks("docs/eval.md", kind)
    assert sources
    for source in sources:
        (file := tmp_path / f"eval.{kind}").write_text(source)
        assert eval_files.read(file).cases


async def test_the_example_of_an_inbox_row_becomes_a_run(tmp_path):
    [insert], db = blocks("docs/triggers.md", "sql"), tmp_path / "rondel.db"
    async with Runtime([Agent("support", model=ScriptedModel([]))], db=db, worker=False) as runtime:
        with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as other_program:
            other_program.execute(insert)
        await runtime.triggers.catch_up()
        assert [(run.user, run.input) for run in await runtime.runs()] == [("ana", "Where is order 1042?")]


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
    config = Config(given, shop, "The example")
    runtime = Runtime(**config.runtime_arguments({"worker": False}))
    declared = [*given["agents"], *given.get("workflows", ())]
    assert list(runtime.agents) == declared
    assert [config.agent(name).name for name in runtime.agents] == declared


@pytest.mark.slow
def test_the_commands_that_need_no_model_run(project):
    project.write(top="[knowledge.policies]\npaths = ['policies.md']")
    (project.folder / "policies.md").write_text("Money goes back to your card within five days.")
    (project.folder / "memories.csv").write_text("text\nLoves hiking.")
    for page, number, shown in [
        ("memory.md", 0, "Asia/Tokyo"),
        ("memory.md", 1, "1"),
        ("knowledge.md", 0, "five days"),
        ("waiting.md", 0, "stretch"),
        ("storage.md", 0, "today.db"),
    ]:
        lines = blocks(f"docs/{page}", "sh")[number].splitlines()
        said = [project.rondel(*shlex.split(line)[1:]) for line in lines][-1]
        assert shown in said.stdout + said.stderr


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
