import json

import pytest

from rondel import Runtime
from rondel.config import Config

from helpers.provider import Says, calls
from helpers.running import until

TESTS = calls("shell", command="python3 -m unittest")
OLD = "[cents // people] * people"
NEW = "[cents // people + (place < cents % people) for place in range(people)]"
# It lasts until the test has sent its advice.
PAUSE = "touch started; until [ -e go ]; do sleep 0.02; done; rm started go"


@pytest.mark.slow
@pytest.mark.needs("bwrap")
async def test_the_coder_asks_takes_advice_mends_the_fault_and_hands_back_notes(project, provider):
    project.rondel("init", "--template", "coder")
    work = project.folder / "project"
    provider.play(
        TESTS,
        calls("ask_user", question="Who pays the odd cents?", choices=["The first", "The last"]),
        calls("edit_file", path="bills.py", old_text=OLD, new_text=NEW),
        calls("shell", command=PAUSE),
        TESTS,
        calls("read_skill", name="release-notes"),
        Says(
            calls=[
                ("shell", {"command": "sh /skills/release-notes/scripts/unreleased.sh > release-notes.md"})
            ]
        ),
        calls("attach_file", path="release-notes.md"),
        "Mended.",
    )
    arguments = Config.read(project.config).runtime_arguments({"model": provider.model()})
    async with Runtime(**arguments) as rondel:
        run = await rondel.run("coder", "Make the tests pass", thread="t")
        assert run.questions[0].choices == ["The first", "The last"]
        await rondel.submit("coder", "The first", thread="t")
        await until((work / "started").exists)
        assert (await rondel.submit("coder", "Write the release notes too", thread="t")).id == run.id
        (work / "go").touch()
        run = await rondel.wait(run.id, until="ended")

    assert (run.status, run.output) == ("done", "Mended.")
    sent = [json.dumps(request.json["messages"]) for request in provider.requests]
    assert "whole number of cents" in sent[0] and "release-notes: Writes the notes" in sent[0]
    assert [json.loads(provider.requests[at].results[-1])["exit_code"] for at in (1, 5)] == [1, 0]
    assert ["release notes too" in one for one in sent[3:5]] == [False, True]
    [saved] = project.json("runs", "save", run.id)
    assert (
        project.folder / saved["path"]
    ).read_text() == "- A bill can be split between any number of people.\n"
