import signal

import pytest

from helpers.provider import Says, calls
from helpers.running import until

TOOLS = """
from rondel import File

@tool
def report(text: str, ctx: ToolContext):
    did(text)
    ctx.attach(File(text.encode(), "text/csv", name="../.sales.csv"))

@tool(effect="read")
async def slow():
    did("slow")
    while not (HERE / "go").exists():
        await asyncio.sleep(0.02)
"""
pytestmark = pytest.mark.slow


def test_outputs_are_saved_and_replace_nothing(project, provider):
    project.write("tools = ['tools.py:report']", tools=TOOLS)
    (folder := project.folder / "rondel-outputs").mkdir()
    (folder / "sales.csv").symlink_to(project.folder / "elsewhere")
    provider.play(calls("report", text="June"), calls("report", text="July"), "Done.")
    run = project.json("run", "Go")
    paths = [one["path"] for one in run["outputs"]]
    assert paths == ["rondel-outputs/sales-2.csv", "rondel-outputs/sales-3.csv"]
    assert [(project.folder / path).read_text() for path in paths] == ["June", "July"]
    assert not (project.folder / "elsewhere").exists()

    assert [one["path"] for one in project.json("runs", "save", run["id"])] == paths
    assert "cannot be saved" in project.rondel("runs", "save", run["id"], "--outputs=tools.py", code=2).stderr
    assert "sales.csv (text/csv, 4 bytes)" in project.rondel("runs", "show", run["id"]).stdout


@pytest.mark.needs("bwrap")
async def test_a_large_file_goes_in_and_outputs_outlast_a_killed_worker(project, provider):
    tools = "tools = ['tools.py:report', 'tools.py:slow', 'builtin:shell']"
    project.write(tools, top="lease_seconds = 1", tools=TOOLS)
    (project.folder / "big.csv").write_text("Oslo,123456789012345\n" * 1_000_000)
    count = calls("shell", command="cat rondel-attachments/*/big.csv | wc -l > rows.txt")
    provider.play(
        calls("report", text="June"),
        Says(calls=[("slow", {})]),
        count,
        calls("attach_file", path="rows.txt"),
        "Done.",
    )
    first = project.start("run", "Count", "--trusted-file", "big.csv")
    await until(lambda: "slow" in project.effects, 80)
    first.send_signal(signal.SIGKILL)
    first.wait()
    (project.folder / "rondel-workspaces").rename(project.folder / "the-other-disk")
    project.touch("go")
    project.rondel("worker", "--until-idle")
    [run] = project.json("runs", "list")
    project.rondel("runs", "save", run["id"], "--outputs", "out")
    saved = {one.name: one.read_text() for one in (project.folder / "out").iterdir()}
    assert (saved, project.effects) == (
        {"sales.csv": "June", "rows.txt": "1000000\n"},
        ["June", "slow", "slow"],
    )
    assert len(provider.requests[0].raw) < 8_000
