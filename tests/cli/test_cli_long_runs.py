import pytest

from helpers.provider import calls
from helpers.window import Works, writes

TOOLS = """
@tool
def write(path: str, content: str):
    "Save text in a file."
"""
pytestmark = pytest.mark.slow


def test_the_terminal_tells_of_a_search_and_a_compaction(project, provider):
    agent = "tools = ['tools.py:write']\ntool_search = true\nbudget = { passes = 20 }"
    project.write(agent, tools=TOOLS, model="context_window = 16000")
    Works(provider, [calls("find_tools", query="write"), *writes(12)])
    told = project.rondel("run", "Go").stderr
    assert "find_tools" in told and "Out of the window, and summarised: the first" in told

    [run] = project.json("runs", "list")
    shown = project.rondel("runs", "show", run["id"]).stdout
    assert "Loaded: write." in shown and "The notes say heron." in shown


def test_the_terminal_tells_what_a_cap_left(project):
    project.write("budget = { usd = 0.0001 }")
    assert "had $0.0001 left" in " ".join(project.rondel("run", "Go", code=4).stderr.split())
