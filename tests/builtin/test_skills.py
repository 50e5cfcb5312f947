import json

import pytest

from rondel import Agent, ConfigError, Runtime, tool
from rondel.builtin import Shell
from rondel.builtin.skills.finding import find

from helpers.provider import Says, calls
from helpers.running import run_once
from helpers.workspaces import SECRET, put

ABOUT = 'Makes the café\'s report. Use when: someone asks for issue #12, or for "totals".'
BODY = "# Report\n\nRun scripts/total.sh.\n\n---\n\nThen read references/style.md."
SKILL = f"---\nname: report\ndescription: {ABOUT}\nallowed-tools: pay shell Bash(git:*)\n---\n\n{BODY}\n"


@pytest.fixture
def skills(tmp_path):
    files = {"SKILL.md": SKILL, "references/style.md": "Short lines.", "scripts/total.sh": "echo 4711"}
    put(tmp_path / "skills/report", files | {".env": SECRET})
    return tmp_path / "skills"


def reads(*paths):
    return Says(calls=[("read_skill", {"name": "report", "path": path}) for path in paths])


async def test_a_skill_is_disclosed_a_level_at_a_time(provider, skills):
    provider.play(calls("read_skill", name="report"), reads("references/style.md"), "Done.")
    await run_once(Agent("a", model=provider.model(), instructions="Be brief.", skills=[skills]))
    first, second, third = provider.requests
    system = first.json["messages"][0]["content"]
    assert system.startswith("Be brief.") and f"report: {ABOUT}" in system and b"total.sh" not in first.raw
    listed = "[The skill's files, which read_skill reads by path: references/style.md, scripts/total.sh.]"
    assert second.results == [f"{BODY}\n\n{listed}"]
    assert third.results[-1] == "Short lines."


async def test_read_skill_stays_inside_the_skill(provider, skills, tmp_path):
    put(tmp_path, {"outside.txt": SECRET})
    (skills / "report/link").symlink_to(tmp_path / "outside.txt")
    paths = ("../../outside.txt", str(tmp_path / "outside.txt"), "link", ".env", "missing", "a\x00")
    provider.play(reads(*paths), calls("read_skill", name="reprot"), "Done.")
    await run_once(Agent("a", model=provider.model(), skills=[skills / "report"]))
    *refused, misspelt = provider.requests[-1].results
    assert [one[:6] for one in refused] == ["Error:"] * len(paths) and "'report'" in misspelt
    assert SECRET.encode() not in provider.requests[-1].raw


@pytest.mark.needs("bwrap")
async def test_the_shell_runs_its_own_agents_scripts_and_cannot_change_them(provider, skills):
    command = "cd /skills/report && sh scripts/total.sh; cat .env; echo x >> SKILL.md; touch new; ls"
    shell = Shell()
    agents = [Agent("a", model=provider.model(), tools=[shell], skills=[skills])]
    agents += [Agent("b", model=provider.model(), tools=[shell])]
    provider.play(calls("read_skill", name="report"), calls("shell", command=command), "Done.")
    async with Runtime(agents, db=":memory:") as rondel:
        await rondel.run("a", "Go")
        told, ran = provider.requests[-1].results
        provider.play(calls("shell", command="ls /skills"), "Done.")
        await rondel.run("b", "Go")
    assert "The shell has them in /skills/report/" in told
    assert json.loads(ran)["stdout"].split() == ["4711", "SKILL.md", "references", "scripts"]
    assert (skills / "report/SKILL.md").read_text() == SKILL
    assert json.loads(provider.requests[-1].results[0])["exit_code"] != 0


async def test_allowed_tools_opens_no_gate(provider, skills):
    provider.play(calls("read_skill", name="report"), calls("pay"))
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[pay], skills=[skills]))
    assert [one.tool for one in run.approvals] == ["pay"]


async def test_an_answer_may_list_the_skills(provider, tmp_path):
    about = {
        f"skill-{name}": f"Handles every {name} request that a customer may send in." for name in "abcdefg"
    }
    put(
        tmp_path,
        {f"s/{name}/SKILL.md": f"---\nname: {name}\ndescription: {one}\n---" for name, one in about.items()},
    )
    provider.play(answer := "\n".join(f"- {name}: {one}" for name, one in about.items()))
    run, _ = await run_once(Agent("a", model=provider.model(), skills=[tmp_path / "s"]))
    assert (run.output, run.flags) == (answer, [])


@pytest.mark.parametrize(
    "saved",
    [
        SKILL.replace("\n", "\r\n").encode("utf-8-sig"),
        SKILL.encode("utf-16"),
        SKILL.replace("\n", "\r").encode("cp1252"),
        "\n\n" + SKILL.replace("---\n", "--- \n", 2).replace("name: report", "name:report  # its name"),
        SKILL.replace(ABOUT, json.dumps(ABOUT)),
        SKILL.replace(ABOUT, ABOUT.replace(" Use", "\n  Use")),
        SKILL.replace(ABOUT, ">-\n  " + ABOUT.replace(" Use", "\n  Use")),
        SKILL.replace(f" {ABOUT}", f"\n  {ABOUT}"),
        SKILL.replace("allowed", "metadata:\n  version: 1.0\n  note: a: b\ntags: [a, b]\nallowed"),
    ],
)
def test_a_skill_reads_alike_however_it_was_saved(tmp_path, saved):
    found = find([put(tmp_path, {"report/SKILL.md": saved})])
    assert (found.skipped, found.faults) == ([], [])
    assert found.skills["report"][:3] == ("report", ABOUT, BODY)


@pytest.mark.parametrize(
    ("text", "cause", "is_used"),
    [
        ("Just words.", "does not start with front matter", False),
        ("---\nname: x\ndescription: d\n", "no line of --- to end", False),
        ("---\nname: x\n---\n", "has no description", False),
        ("---\nname: x\ndescription:\n- a\n- b\n---\n", "a list or a table", False),
        ("---\nname: x\nwords\ndescription: d\n---\n", "not valid YAML at line 4", False),
        ("---\nname: ../up\ndescription: d\n---\n", "has the name '../up'", False),
        ("---\nname: report\ndescription: d\n---\n", "Rename one", False),
        ("---\ndescription: d\n---\n", "has no name", True),
        ("---\nname: X--y\ndescription: d\n---\n", "single inner hyphens", True),
        ("---\nname: y\ndescription: d\n---\n", "must be its folder's, 'x'", True),
        (f"---\nname: x\ndescription: {'d' * 1025}\n---\n", "1,025 characters", True),
    ],
)
def test_a_bad_skill_is_reported_by_cause_and_spoils_no_other(skills, text, cause, is_used):
    found = find([put(skills, {"x/SKILL.md": text})])
    assert cause in (found.faults if is_used else found.skipped)[0]
    assert len(found.skills) == 1 + is_used


async def test_a_missing_folder_is_an_error(provider, tmp_path):
    with pytest.raises(ConfigError, match=r"There is no folder .*nowhere"):
        await run_once(Agent("a", model=provider.model(), skills=[tmp_path / "nowhere"]))


@pytest.mark.slow
def test_skills_in_the_settings_file_are_checked(project, skills):
    project.write("skills = ['skills']")
    put(skills, {"x/SKILL.md": "---\nname: x\n---\n"})
    [wrong] = [one for one in project.json("check", "--offline", code=2)["checks"] if not one["ok"]]
    assert "skills/x/SKILL.md has no description" in wrong["message"]


async def test_long_instructions_are_shown_whole(provider, tmp_path):
    body = "\n".join(f"Step {n}: add up the column, and compare it with the last total." for n in range(800))
    put(tmp_path, {"report/SKILL.md": f"---\nname: report\ndescription: Reports.\n---\n{body}"})
    provider.play(calls("read_skill", name="report"), Says("Done.", usage=(12_000, 5)))
    run, _ = await run_once(Agent("a", model=provider.model(), skills=[tmp_path]))
    assert (provider.requests[-1].results, run.flags) == ([body], [])
