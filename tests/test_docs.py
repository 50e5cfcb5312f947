"""The manual's links lead somewhere, and its core examples run."""

import re
import runpy
from pathlib import Path

import pytest

from helpers.provider import calls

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


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(page):
        script = tmp_path / "example.py"
        script.write_text(re.search(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())[1])
        monkeypatch.chdir(tmp_path)
        return runpy.run_path(str(script))

    return run


def test_the_readmes_agent_waits_for_a_person(example, provider, monkeypatch, capsys):
    provider.play(calls("refund", order_id="1042", amount=20))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "stand-in-key-0001")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    example("README.md")
    assert capsys.readouterr().out == "waiting {'order_id': '1042', 'amount': 20}\n"


def test_the_examples_of_tools_approvals_and_testing_run(example, capsys):
    assert list(example("docs/tools.md")["agent"].tools) == ["order_status"]
    example("docs/testing.md")["test_it_looks_the_weather_up"]()
    example("docs/approvals.md")
    assert capsys.readouterr().out == "I have refunded 20.\n"
