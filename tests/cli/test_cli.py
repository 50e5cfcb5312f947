"""The commands, as real processes."""

import json
import socket
import sys
import threading

import pytest

from helpers.project import terminal
from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.running import until

NOISY = """
    import subprocess
    print("imported")

    @tool(effect="read")
    def weather(city: str) -> str:
        print("looking")
        subprocess.run(["echo", "from a child"])
        return f"Sunny in {city}"
"""


@pytest.fixture
def weather(project):
    project.provider.answer = lambda request: (
        "It is sunny." if request.results else calls("weather", city="Lima")
    )
    return project.write("tools = ['tools.py:weather']", tools=NOISY)


@pytest.mark.slow
def test_standard_output_holds_only_the_answer(weather):
    done = weather.rondel("run", "Weather?")
    assert done.stdout == "It is sunny.\n"
    for progress in ('weather(city="Lima")', "Sunny in Lima", "2 passes", "$0.00018", "from a child"):
        assert progress in done.stderr


@pytest.mark.slow
def test_run_list_and_show_give_the_same_json(weather):
    run = weather.json("run", "-", "--user=ana", "--tenant=shop", "--thread=t", "--key=k", input="Wéather?\n")
    assert (run["input"], run["user"], run["tenant"], run["thread"]) == ("Wéather?", "ana", "shop", "t")
    assert weather.json("runs", "list") == [run] == [weather.json("runs", "show", run["id"])]
    assert weather.json("run", "Wéather?", "--user=ana", "--tenant=shop", "--key=k") == run
    assert weather.json("runs", "list", "--user=bob") == []
    assert weather.json("runs", "show", run["id"], "--full")["events"][-1]["run"] == run


@pytest.mark.slow
def test_show_lays_a_run_out_step_by_step_and_needs_no_code(weather):
    run = weather.json("run", "Weather?")
    (weather.folder / "tools.py").unlink()
    lines = weather.rondel("runs", "show", run["id"]).stdout.splitlines()

    steps = [line.split()[1] for line in lines if line.startswith(" ")]
    assert (
        " ".join(steps)
        == "trigger context breaker model decide execute return breaker model final validate commit"
    )
    assert lines[-1] == "2 passes · 2 model calls · 40 tokens in, 10 out · $0.00018"
    assert run["id"] in weather.rondel("runs", "list").stdout


@pytest.mark.slow
async def test_on_a_terminal_a_silent_model_is_shown_as_awaited_until_it_answers(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    go_on = threading.Event()
    project.provider.play(Raw([go_on, sse(chunk("stop", content="At last."))]))
    with terminal(project.write(), "run", "Tell") as (process, screen, _):
        await until(lambda: "Waiting for the model" in screen())
        go_on.set()
        await until(lambda: "\r\x1b[KAt" in screen())
        assert process.wait(timeout=30) == 0


@pytest.mark.slow
async def test_on_a_terminal_the_answer_streams_and_cannot_drive_it(project):
    go_on = threading.Event()
    project.provider.play(
        Raw([sse(chunk(content="Once ")), go_on, sse(chunk("stop", content="\x1b[2Jupon\ud800"))])
    )
    with terminal(project.write(), "run", "Tell") as (process, screen, _):
        await until(lambda: "Once" in screen())
        go_on.set()
        await until(lambda: "1 pass" in screen())
        assert "Once \\x1b[2Jupon" in screen()
        assert process.wait(timeout=30) == 0


@pytest.mark.slow
async def test_in_a_chat_ctrl_c_stops_the_answer_and_the_talk_goes_on(project):
    project.provider.play(Raw([sse(chunk(content="Once ")), 600]), "Shorter.")
    with terminal(project.write(), "chat") as (process, screen, type_in):
        type_in("Tell\n")
        await until(lambda: "Once" in screen())
        process.send_signal(2)
        await until(lambda: "cancelled" in screen())
        type_in("Less\n")
        await until(lambda: "Shorter." in screen())
        type_in("\x04")
        assert process.wait(timeout=30) == 0


@pytest.mark.slow
def test_chat_keeps_one_thread(project):
    project.provider.answer = lambda request: f"{len(request.messages)} messages"
    assert (
        project.write().rondel("chat", input="one\n\ntwo\r\n/exit\nthree\n").stdout
        == "1 messages\n3 messages\n"
    )
    assert [run["output"] for run in project.json("chat", input="one\ntwo")] == ["1 messages", "3 messages"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "reply", "status", "code", "words"),
    [
        ("budget = { tokens = 10 }", Says("Hi."), "stopped", 4, "budget of tokens"),
        ("", error(401, "Incorrect API key provided: sk-wrong-0123456789"), "failed", 1, "key was rejected"),
    ],
)
def test_the_exit_code_follows_the_status(project, agent, reply, status, code, words):
    project.provider.play(reply)
    done = project.write(agent, model="api_key = 'sk-wrong-0123456789'").rondel(
        "run", "Hi", "--json", code=code
    )
    assert (json.loads(done.stdout)["status"], done.stderr.count(words)) == (status, 1)
    assert "0123456789" not in done.stdout + done.stderr


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.slow
def test_an_unreachable_provider_is_one_message(project, closed_port):
    project.provider.url = f"http://127.0.0.1:{closed_port}/v1"
    project.write(model="retries = 1")
    assert (
        project.rondel("run", "Hi", code=1).stderr.count(f"Cannot reach http://127.0.0.1:{closed_port}") == 1
    )
    assert "Cannot reach" in project.rondel("check", code=2).stdout
    assert "not contacted" in project.rondel("check", "--offline").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "Hi", "--model=anthropic:claude-sonnet-5-5"], "Set ANTHROPIC_API_KEY"),
        (["run", "Hi", "--model=local:missing.gguf"], "missing.gguf"),
        (["run", "Hi", "--agent=b"], "has no agent 'b'"),
        (["run", "Hi", "--config=missing.toml"], "Cannot read missing.toml"),
        (["run", " "], "The message is empty"),
        (["runs", "show", "run_0"], "There is no run 'run_0'"),
        (["runs", "list", "--status=don"], "Did you mean 'done'"),
        (["init", "--template=nope", "new"], "--template cannot be 'nope'"),
        (["init"], "already exists, and nothing was changed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage_is_one_message_and_exit_code_2(project, arguments, words):
    done = project.write().rondel(*arguments, "--json", code=2)
    assert done.stderr == f"error: {json.loads(done.stdout)['error']}\n"
    assert words in done.stderr


@pytest.mark.slow
def test_a_missing_extra_is_named(project):
    without = [
        sys.executable,
        "-c",
        "import sys; sys.modules['xllamacpp'] = None; from rondel.cli import main; main()",
    ]
    errors = project.rondel("run", "Hi", command=without, code=2).stderr
    assert "no API key" in errors and "`local` extra" in errors and errors.count("\n") == 1


@pytest.mark.slow
def test_with_several_agents_one_must_be_chosen_and_only_it_is_loaded(project):
    project.provider.play("Hi.")
    project.write("[agents.b]\nmodel = 'anthropic:x'\ntools = ['missing.py:f']")
    assert "has: a, b" in project.rondel("run", "Hi", code=2).stderr
    assert project.rondel("run", "Hi", "--agent=a").stdout == "Hi.\n"


@pytest.mark.slow
def test_with_no_settings_the_built_in_assistant_says_which_model_it_chose(project):
    project.provider.play("Hello.")
    (project.folder / ".env").write_text(
        f"ANTHROPIC_API_KEY=stand-in-key\nANTHROPIC_BASE_URL={project.provider.url}"
    )
    done = project.rondel("run", "Hi")
    assert done.stdout == "Hello.\n"
    assert "using anthropic:claude-sonnet-5-5, because ANTHROPIC_API_KEY is set" in done.stderr


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_init_makes_a_project_that_checks_and_runs(project):
    project.provider.play(calls("days_between", start="2027-03-01", end="2027-12-24"), "298 days.")
    project.rondel("init", "my app")
    (project.folder / "my app" / ".env").write_text(
        f"OPENAI_API_KEY=stand-in-key\nOPENAI_BASE_URL={project.provider.url}"
    )

    report = project.json("check", "--config=my app/rondel.toml")
    assert report["ok"] and "days_between (read)" in str(report)
    assert not (project.folder / "my app" / "rondel.db").exists()
    assert project.rondel("--config=my app/rondel.toml", "run", "How long?").stdout == "298 days.\n"
    assert project.provider.requests[1].messages[-1]["output"] == "298 days"
    assert (project.folder / "my app" / "rondel.db").exists()


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_check_reports_every_wrong_thing_and_calls_no_model(project):
    project.provider.models_reply = error(401, "Bad key.")
    project.write(
        "[agents.b]\ntools = ['missing.py:f']\n[agents.c]\nmodel = 'gemini:x'", model="api_key = 'wrong'"
    )
    project.db.write_text("Not a database. " * 20)

    wrong = [one["message"] for one in project.json("check", code=2)["checks"] if not one["ok"]]
    for message, words in zip(
        wrong, ["missing.py", "GEMINI_API_KEY", "key was rejected", "corrupt"], strict=True
    ):
        assert words in message
    assert project.provider.requests == []


@pytest.mark.slow
def test_a_failed_run_is_tried_again_and_an_approver_is_told_what_it_did(project, provider):
    tools = """
        def pay(to: str) -> str:
            "Pay."
            did(to)
            return "Paid."

        @tool(approval=True)
        def close() -> str:
            "Close the account."
    """
    project.write("tools = ['tools.py:pay', 'tools.py:close']", tools=tools)
    provider.play(calls("pay", to="Bo"), error(400, "Down."), calls("close"), "Bo is paid.")
    failed = project.json("run", "Pay Bo", "--thread=t", code=1)
    waiting = project.json("run", "Close it", "--thread=t", code=3)
    assert f"(ok, in {failed['id']})" in project.rondel("approvals", "list").stdout
    assert "is waiting" in project.rondel("runs", "retry", waiting["id"], code=2).stderr
    project.rondel("runs", "cancel", waiting["id"])
    assert project.rondel("runs", "retry", failed["id"]).stdout == "Bo is paid.\n"
    assert project.json("runs", "retry", failed["id"])["retry_of"] == failed["id"]
    assert project.effects == ["Bo"]
