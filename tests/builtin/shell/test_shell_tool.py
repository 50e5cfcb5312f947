import asyncio
import json
import os
import socket
import subprocess
import sys

import pytest

from rondel import Agent, ConfigError, Runtime, ToolError
from rondel.builtin import Files, Shell
from rondel.builtin.shell import process, sandbox, scan
from rondel.builtin.workspace import locked
from rondel.core.files import Change
from rondel.settings.tools.toolset import Site
from rondel.testing import ScriptedModel, call

from helpers.running import outcomes, run_once, sql, until
from helpers.workspaces import SECRET, bench, processes_with, put

pytestmark = [pytest.mark.needs("bwrap"), pytest.mark.only_on("sqlite")]  # Workspaces lie beside the file.
either_way = pytest.mark.parametrize("sandboxed", [True, False])


@pytest.fixture
def repo(tmp_path):
    return put(tmp_path / "repo", {"README.md": "hello\n"})


@pytest.fixture
async def shell(repo):
    async with bench(repo / "data/rondel.db", Shell(workspace=repo, shared=True)) as opened:
        yield opened


@pytest.fixture
def mark():
    """A time to sleep for, by which this test's processes are known."""
    return f"100.{int.from_bytes(os.urandom(6))}"


def family(mark):
    """Three sleepers: one in the background, an orphan in a session of its own, and one that ignores TERM."""
    return f"sleep {mark} & (setsid sleep {mark} &); trap '' TERM; echo started; sleep {mark}"


async def test_a_command_gives_a_structured_result(shell):
    assert await shell.sh("pwd; cat README.md; cat; printf 'bad \\xff' >&2; yes | head -1; exit 3") == {
        "exit_code": 3,
        "stdout": "/workspace\nhello\ny\n",
        "stderr": "bad \ufffd",
        "truncated": False,
        "stopped": None,
        "changed_files": 0,
        "changes": [],
    }


@pytest.mark.parametrize("command", ["", "a\x00b", "echo \ud800", "#" * 100_001], ids=range(4))
async def test_a_command_that_cannot_be_passed_on_is_not_run(shell, command):
    with pytest.raises(ToolError, match="Not run"):
        await shell.sh(command)


async def test_changed_files_are_reported(shell, repo):
    put(repo, {"old": "", "same": ""})
    output = await shell.output(
        "shell", command="echo HELLO > README.md; rm old; mkdir a; touch a/new /tmp/x"
    )
    expected = [Change("README.md", "modified"), Change("a/new", "created"), Change("old", "deleted")]
    assert output.changes == expected
    assert output.value["changes"] == [change._asdict() for change in expected]


async def test_both_tools_see_one_workspace_and_other_people_do_not(db):
    async with bench(db, Shell(), Files()) as tools:
        await tools.sh("echo mine > note")
        assert (await tools("read_file", path="note"))["content"] == "mine\n"
        for who in ({"user": "bo"}, {"user": None}, {"tenant": "bank"}):
            assert (await tools.sh("ls -A", **who))["stdout"] == ""


async def test_only_the_workspace_is_there_and_writable(shell, repo):
    outside = put(repo.parent / "outside", {"secret": SECRET})
    (repo / "link").symlink_to(outside / "secret")
    result = await shell.sh(f"cat link ../outside/secret {outside}/secret")
    assert result["stdout"] == "" and result["stderr"].count("No such file") == 3
    result = await shell.sh("for d in / /usr/bin /etc /dev /tmp .; do test -w $d && echo $d; done")
    assert result["stdout"].split() == ["/tmp", "."]
    assert "CapEff:\t0000000000000000" in (await shell.sh("cat /proc/self/status"))["stdout"]
    assert (await shell.sh("ls /proc/$$/fd; :"))["stdout"].split() == ["0", "1", "2"]


@either_way
async def test_no_environment_is_inherited(db, monkeypatch, sandboxed):
    monkeypatch.setenv("PAYMENTS_TOKEN", SECRET)
    async with bench(db, Shell(env={"GIVEN": "yes"}, sandbox=sandboxed)) as shell:
        seen = (await shell.sh("env; cat /proc/*/environ" if sandboxed else "env"))["stdout"]
    assert "GIVEN=yes" in seen and SECRET not in seen


async def test_a_secret_that_a_command_is_given_reaches_neither_the_model_nor_the_journal(db):
    model = ScriptedModel([call("shell", command="env"), "Done."])
    shell = Shell(env={"DEPLOY_TOKEN": SECRET, "STAGE": "production"})
    async with Runtime([Agent("a", model=model, tools=[shell])], db=db) as rondel:
        run = await rondel.run("a", "Show it")
        seen = str([event.to_json() for event in await rondel.journal(run.id, role="admin")])
    assert "STAGE=production" in seen and SECRET not in seen + str(model.requests)


@either_way
async def test_only_the_sandbox_cuts_off_the_network(db, sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with bench(db, Shell(sandbox=sandboxed)) as shell:
            result = await shell.sh(f"echo hi > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}")
    assert (result["exit_code"] != 0) == sandboxed


async def test_a_socket_in_the_workspace_is_covered(shell, repo, monkeypatch):
    monkeypatch.chdir(repo)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("app.sock")
        assert (repo / "app.sock").is_socket()
        result = await shell.sh("test -e app.sock && echo there; test -S app.sock || echo covered")
    assert result["stdout"].split() == ["there", "covered"]


@pytest.mark.slow
async def test_dotenv_files_and_the_database_are_unreadable_under_any_name(shell, repo):
    names = [".env", "a/b/.env.local", "data/rondel.db", "data/rondel.db-wal", "real.txt", "d/" * 70 + ".env"]
    names += ["data/rondel-workspaces/default/bo/diary", "node_modules/x/.env"]
    put(repo, dict.fromkeys(names, SECRET) | {".env.example": "hunter2 goes here"})
    (repo / "real.txt").unlink()
    (repo / "real.txt").hardlink_to(repo / "a/b/.env.local")
    (repo / "a/.env").symlink_to("b/.env.local")
    (repo / "hard").hardlink_to(repo / "data/rondel.db")
    assert (await shell.sh("grep -Rl hunter2 ."))["stdout"] == "./.env.example\n"
    for name in (*names, "hard"):
        await shell.sh(f"mv {name} moved; ln {name} linked; echo x > {name}; rm -f {name}")
        assert (repo / name).read_text() == SECRET
    await shell.sh("mv a z; mv data elsewhere")
    assert (await shell.sh("grep -Rl hunter2 ."))["stdout"] == "./.env.example\n"
    assert (repo / "data/rondel.db").exists()


async def test_a_live_database_in_the_workspace_is_hidden_and_unharmed(repo):
    model = ScriptedModel([call("shell", command="cat rondel.db*; rm -f rondel.db*"), "Done."])
    agent = Agent("a", model=model, tools=[Shell(workspace=repo, shared=True, approval=False)])
    run, _ = await run_once(agent, db=repo / "rondel.db")
    result = json.loads(model.requests[1]["messages"][-1]["content"])
    assert (run.status, result["stdout"], result["changes"]) == ("done", "", [])
    assert result["stderr"].count("Permission denied") == 5  # With its three side files and its key.
    assert sql(repo / "rondel.db", "PRAGMA integrity_check") == [("ok",)]


async def test_a_command_cannot_plant_a_journal_for_the_database(shell, repo):
    put(repo, {"data/rondel.db": ""})
    await shell.sh("echo x > data/rondel.db-journal; ln -s /tmp data/rondel-workspaces")
    assert (repo / "data/rondel.db-journal").read_text() == ""
    assert not (repo / "data/rondel-workspaces").is_symlink()


async def test_a_dotenv_link_that_a_command_could_remove_stops_commands_that_write(db, shell, repo):
    (put(repo, {"settings": SECRET}) / ".env").symlink_to("settings")
    with pytest.raises(ToolError, match=r"ends in \.env"):
        await shell.sh("rm .env")
    async with bench(db, Shell(workspace=repo, shared=True, read_only=True)) as reader:
        assert (await reader.sh("cat .env settings README.md"))["stdout"] == "hello\n"


@pytest.mark.parametrize("mode", ["000", "444"])
async def test_closing_a_folder_does_not_slip_its_secrets_past_the_next_command(shell, repo, mode):
    put(repo, {"app/.env": SECRET})
    await shell.sh(f"chmod {mode} app")
    assert (await shell.sh("chmod 755 app; cat app/.env README.md"))["stdout"] == "hello\n"
    (repo / "app").chmod(0o755)


async def test_a_command_cannot_lock_its_user_out(db):
    async with bench(db, Shell()) as shell:
        await shell.sh("chmod 000 .")
        assert (await shell.sh("touch new"))["exit_code"] == 0


@pytest.mark.needs("git")
@pytest.mark.parametrize("write_git", [False, True])
async def test_a_shared_repositorys_git_folder_is_read_only_unless_allowed(db, repo, write_git):
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    async with bench(db, Shell(workspace=repo, shared=True, write_git=write_git)) as shell:
        assert (await shell.sh("git status --short"))["stdout"] == "?? README.md\n"
        await shell.sh("touch .git/hooks/pre-commit || mv .git .old")
    assert (repo / ".git/hooks/pre-commit").exists() == write_git and (repo / ".git/HEAD").exists()


async def test_a_mount_is_read_only_and_keeps_its_secrets(tmp_path):
    tools = put(tmp_path / "tools", {"data": "visible\n", ".env": SECRET, "rondel.db": SECRET})
    async with bench(tools / "rondel.db", Shell(mounts=[tools])) as shell:
        await shell.sh(f"echo {SECRET} > diary", user="bo")
        result = await shell.sh(f"cd {tools}; cat data; grep -r hunter2 .; touch new")
    assert result["stdout"] == "visible\n" and "Read-only" in result["stderr"]


async def test_a_project_inside_a_system_folder_is_hidden(tmp_path, monkeypatch):
    system = put(tmp_path / "lib", {"library": "", "app/.env": SECRET})
    monkeypatch.setattr(sandbox, "_SYSTEM", (*sandbox._SYSTEM, str(system)))
    async with bench(system / "app/rondel.db", Shell()) as shell:
        assert (await shell.sh(f"cd {system}; find . | sort"))["stdout"].split() == [
            ".",
            "./app",
            "./library",
        ]


async def test_a_read_only_shell_cannot_write(db, repo):
    async with bench(db, Shell(workspace=repo, shared=True, read_only=True)) as shell:
        assert "Read-only" in (await shell.sh("rm README.md"))["stderr"]
        assert (shell.tools["shell"].effect, shell.tools["shell"].approval) == ("read", False)


@pytest.mark.slow
@either_way
async def test_a_time_out_ends_every_process_and_keeps_the_output(db, mark, sandboxed):
    for timeout in (1, 5, 25):  # On a busy machine, the time may be up before the command has begun.
        async with bench(db, Shell(timeout=timeout, sandbox=sandboxed)) as shell:
            result = await shell.sh(f"touch begun; {family(mark)}", user=f"u{timeout}")
        if result["stdout"]:
            break
    assert (result["stopped"], result["exit_code"], result["stdout"]) == ("time", None, "started\n")
    assert result["changes"] == [{"path": "begun", "kind": "created"}] and not processes_with(mark)


@either_way
async def test_background_processes_end_with_their_command(db, mark, sandboxed):
    async with bench(db, Shell(sandbox=sandboxed)) as shell:
        running = asyncio.create_task(
            shell.sh(f"(setsid sleep {mark} &); until [ -e go ]; do sleep 0.01; done")
        )
        await until(lambda: processes_with(mark))
        (db.parent / "rondel-workspaces/default/ana/go").touch()
        result = await running
    assert result["exit_code"] == 0 and not processes_with(mark)


async def test_cancelling_a_run_ends_every_process(mark):
    agent = Agent("a", model=ScriptedModel([call("shell", command=family(mark))]), tools=[Shell()])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.submit(agent, "Go")
        await until(lambda: len(processes_with(mark)) == 3)
        await rondel.cancel(run.id)
        await until(lambda: not processes_with(mark))


@pytest.mark.slow
@either_way
async def test_killing_the_worker_ends_every_process(db, mark, sandboxed):
    script = f"""
import asyncio
from helpers.workspaces import bench
from rondel.builtin import Shell
async def main():
    async with bench({str(db)!r}, Shell(sandbox={sandboxed})) as shell:
        await shell.sh({family(mark)!r})
asyncio.run(main())
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=env) as worker:
        try:
            await until(lambda: len(processes_with(mark)) == 3)
        finally:
            worker.kill()
    await until(lambda: not processes_with(mark))


async def test_memory_is_limited_for_each_process_and_for_all(db):
    async with bench(db, Shell(memory_mb=32)) as shell:
        assert "exhausted" in (await shell.sh("dd if=/dev/zero of=/dev/null bs=64M count=1"))["stderr"]
        many = "for n in 1 2 3 4; do dd if=/dev/zero bs=16M count=1 | sleep 100 & done; wait"
        assert (await shell.sh(many))["stopped"] == "memory"
        assert "No space" in (await shell.sh("head -c 40M /dev/zero > /tmp/big"))["stderr"]


async def test_processes_are_limited(shell, mark, monkeypatch):
    monkeypatch.setattr(process, "PROCESSES", 10)
    assert (await shell.sh(f"for n in $(seq 12); do sleep {mark} & done; wait"))["stopped"] == "processes"
    assert not processes_with(mark)


async def test_long_output_keeps_its_ends_and_a_flood_is_stopped(db, monkeypatch):
    monkeypatch.setattr(process, "FLOOD_BYTES", 2_000_000)
    whole = "".join(f"{n}\n" for n in range(1, 100_001))
    async with bench(db, Shell(max_output_bytes=100)) as shell:
        result = await shell.sh("seq 100000")
        assert result["stdout"] == f"{whole[:50]}\n[{len(whole) - 100:,} bytes left out]\n{whole[-50:]}"
        assert (result["truncated"], result["exit_code"]) == (True, 0)
        assert (await shell.sh("yes"))["stopped"] == "output"


@pytest.mark.slow
async def test_commands_take_turns_in_one_workspace_but_not_across_them(db):
    async with bench(db, Shell(timeout=30)) as shell:
        alone = "mkdir busy && sleep 0.1 && rmdir busy"
        assert [one["exit_code"] for one in await asyncio.gather(*map(shell.sh, [alone] * 3))] == [0] * 3
        async with locked(db.parent / "rondel-workspaces/default/ana", 1):
            assert (await shell.sh("true", user="bo"))["exit_code"] == 0
            async with bench(db, Shell(timeout=0.05)) as hasty:
                with pytest.raises(ToolError, match="still running"):
                    await hasty.sh("true")


async def test_a_workspace_too_large_to_check_is_refused_but_a_command_that_ran_says_so(shell, monkeypatch):
    monkeypatch.setattr(scan, "ENTRIES", 3)
    result = await shell.sh("touch a b c")
    assert (result["exit_code"], result["changed_files"]) == (0, None)
    with pytest.raises(ToolError, match="too many"):
        await shell.sh("true")


@pytest.mark.parametrize(
    ("program", "advice"),
    [(None, "apt-get install bubblewrap"), ("echo no namespaces >&2; exit 1", "no namespaces")],
)
async def test_without_a_working_sandbox_it_refuses_and_says_how_to_mend_it(db, monkeypatch, program, advice):
    monkeypatch.setenv("PATH", str(db.parent))
    if program:
        (put(db.parent, {"bwrap": f"#!/bin/sh\n{program}"}) / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match=f"{advice}.*sandbox = false"):
        await Shell().check(Site(db.parent))
    model = ScriptedModel([call("shell", command=f": > {db.parent}/ran"), "Sorry."])
    _, events = await run_once(Agent("a", model=model, tools=[Shell()]))
    assert outcomes(events) == ["declined"] and not (db.parent / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "asks"),
    [
        ({}, False),
        ({"approval": True}, True),
        ({"shared": True}, True),
        ({"shared": True, "approval": False}, False),
        ({"sandbox": False, "approval": False}, True),
        ({"sandbox": False, "approval": lambda command: False}, True),
    ],
)
async def test_who_needs_approval(db, settings, asks):
    model = ScriptedModel([call("shell", command="touch ran"), "Done."])
    await run_once(Agent("a", model=model, tools=[Shell(**settings)]), db=db)
    assert bool(list(db.parent.rglob("ran"))) != asks


async def test_wrong_settings_say_how_to_mend_them(db, repo):
    (repo / "venv").symlink_to(put(repo.parent / "venv", {".env": ""}))
    for settings, why in (
        ({"mounts": [repo / "typo"]}, "not a file or a folder"),
        ({"mounts": "/opt"}, "must be a list"),
        ({"mounts": ["/"]}, "cannot be mounted"),
        ({"mounts": [repo.parent / "venv/.env"]}, "is private"),
        ({"workspace": repo, "shared": True, "mounts": [repo / "venv"]}, "inside the workspace"),
        ({"env": {"A": 1}}, "must be text"),
        ({"timeout": 0}, "above 0"),
        ({"sandbox": "no"}, "true or false"),
        ({"sandbox": False, "read_only": True}, "Only the sandbox"),
    ):
        with pytest.raises(ConfigError, match=why):
            await Shell(**settings).check(Site(db.parent))


async def test_both_are_made_from_the_settings_file(project, repo):
    tables = "[builtin.shell]\nworkspace = 'repo'\nshared = true\nread_only = true\n"
    project.write("tools = ['builtin:shell', 'builtin:files']", top=tables)
    model = ScriptedModel([[call("shell", command="cat README.md"), call("list_files")], "Done."])
    async with Runtime.from_config(project.config, model=model) as rondel:
        await rondel.run("a", "Go")
    ran, listed = (json.loads(message["content"]) for message in model.requests[1]["messages"][-2:])
    assert (ran["stdout"], listed["entries"]) == ("hello\n", [])
