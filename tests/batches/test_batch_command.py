import csv
import json
import signal
import threading

import pytest

from rondel import ConfigError
from rondel.cli.commands.running import batch_inputs

from helpers.project import terminal
from helpers.provider import Says, calls
from helpers.running import until


def read(folder, name, data):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(batch_inputs.read(folder / name, ()).items())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'input\n"Café, please"\nTwo\n'),
        ("a.csv", "Input\r\nCafé, please\r\n\r\nTwo".encode("utf-8-sig")),
        ("a.csv", "June\nid;input\n1;Café, please\n2;Two\n".encode("cp1252")),
        ("a.tsv", "id\tinput\r\n1\tCafé, please\r\n2\tTwo\r\n".encode("utf-16")),
        ("a.jsonl", '"Café, please"\n\n{"input": "Two"}'),
        ("a.jsonl", '[\n  "Café, please",\n  "Two"\n]\n'),
        ("a.json", '["Café, please", {"input": "Two", "id": 2}]'),
        ("a.TXT", "Café, please\r\nTwo\r\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, data):
    assert [item.text for item in read(tmp_path, name, data)] == ["Café, please", "Two"]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ("name,sum\nAda,007\nBo,\n", [{"name": "Ada", "sum": "007"}, {"name": "Bo", "sum": ""}]),
        ("June\nname;sum\nAda;1,5\nBo;2\n", [{"name": "Ada", "sum": "1,5"}, {"name": "Bo", "sum": "2"}]),
        (
            "question\nWhy, Bo?\nHow?\nEh, Cy, Al?\n",
            [{"question": f"{one}?"} for one in ("Why, Bo", "How", "Eh, Cy, Al")],
        ),
    ],
)
def test_a_row_with_no_input_column_is_given_whole(tmp_path, data, rows):
    assert [json.loads(item.text) for item in read(tmp_path, "a.csv", data)] == rows


def test_a_bad_row_or_line_spoils_no_other(tmp_path):
    for name, data in (("a.csv", "id,input\n1,a\n2,b,c\n3,d"), ("a.jsonl", '"x"\n"a"\n{"b\n"d"')):
        *_, first, bad, last = read(tmp_path, name, data)
        assert (first.text, bad.source[-1], bool(bad.problem), last.text) == ("a", "3", True, "d")


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.csv", 'input\n"a\nb\n', "never closed"),
        ("a.csv", "id,id\n1,2\n", "two columns"),
        ("a.xlsx", "PK", "a folder, or a file that ends in"),
    ],
)
def test_a_file_that_is_broken_as_a_whole_is_refused(tmp_path, name, data, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, name, data)


def test_a_folder_gives_its_files_but_no_clutter_and_nothing_outside(tmp_path):
    folder = tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    for name in ("b.txt", "sub/a.txt", ".env", "~$b.docx", "Thumbs.db", "out.csv.partial", "../secret"):
        (folder / name).write_text("x")
    (folder / "out.csv notes.txt").write_text("x")
    (folder / "link").symlink_to(tmp_path / "secret")
    items = batch_inputs.read(folder, [str(folder / "out.csv")]).items()
    assert [(one.source, bool(one.file)) for one in items] == [
        ("b.txt", True),
        ("link", False),
        ("out.csv notes.txt", True),
        ("sub/a.txt", True),
    ]


def test_a_csv_has_a_column_for_each_field_and_its_text_stays_text(project, provider):
    schema = "{ type = 'object', properties = { name = { type = 'string' }, sum = { type = 'number' } } }"
    project.write(f"output = {schema}")
    provider.answer = lambda request: Says(json.dumps({"name": "=cmd()", "sum": -5}))
    (project.folder / "in.csv").write_text("status,input\nnew,@Zoë\nold,\n")
    done = project.rondel("batch", "in.csv", "--output", "out.csv", code=1)
    with (project.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        good, bad = csv.DictReader(file)
    wanted = {
        "input": "'@Zoë",
        "input.status": "new",
        "status": "done",
        "output.name": "'=cmd()",
        "output.sum": "-5",
    }
    assert wanted.items() <= good.items()
    assert (bad["status"], bad["error"]) == ("failed", "The message is empty.")
    assert "row 3: The message is empty." in done.stderr and "1 done, 1 failed" in done.stderr


def test_a_csv_keeps_an_answer_of_another_type_after_a_hand_off(project, provider):
    schema = "{ type = 'object', properties = { sum = { type = 'number' } } }"
    project.write(f"output = {schema}\nhandoffs = ['billing']\n[agents.billing]\nmodel = 'main'")
    provider.play(Says('{"sum": 5}'), calls("transfer_to_billing"), Says("You owe nothing."))
    (project.folder / "in.txt").write_text("Add up\nMy bill?\n")
    project.rondel("batch", "in.txt", "--agent", "a", "--concurrency", "1", "--output", "out.csv")
    with (project.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        said = [(row["output.sum"], row["output"]) for row in csv.DictReader(file)]
    assert said == [("5", ""), ("", "You owe nothing.")]


@pytest.mark.slow
def test_after_a_kill_the_same_command_does_only_the_rest(project, provider):
    tools = "def pay(who: str) -> str:\n    did(who)\n    return 'Paid.'\n"
    reached, killed = threading.Event(), threading.Event()

    def answer(request):
        name = request.messages[0]["content"].split()[-1]
        if request.results and name == "07.txt":
            reached.set()
            killed.wait(60)
        return Says(f"Paid {name}") if request.results else calls("pay", who=name)

    provider.answer, names = answer, [f"{number:02}.txt" for number in range(12)]
    (project.folder / "in").mkdir()
    for name in names:
        (project.folder / "in" / name).write_text(f"An invoice, {name}")
    project.write(
        "tools = ['tools.py:pay']", top="lease_seconds = 1", tools=f"@tool(unattended=True)\n{tools}"
    )
    command = ("batch", "in", "--output", "out.jsonl", "--concurrency", "1")
    first = project.start(*command)
    assert reached.wait(60)
    first.kill()
    first.wait()
    killed.set()
    assert not (project.folder / "out.jsonl").exists()
    assert "7 had been done before" in project.rondel(*command).stderr
    rows = [json.loads(line) for line in (project.folder / "out.jsonl").read_text().splitlines()]
    assert [(row["source"], row["output"]) for row in rows] == [(name, f"Paid {name}") for name in names]
    assert project.effects == names


@pytest.mark.slow
async def test_a_terminal_shows_the_progress_and_ctrl_c_loses_nothing(project, provider, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    stopped = threading.Event()
    provider.answer = lambda request: Says("Ok.", delay=stopped if len(provider.requests) == 2 else 0)
    project.write("")
    (project.folder / "in.txt").write_text("a\nb\nc\n")
    command = ("batch", "in.txt", "--output", "out.jsonl", "--concurrency", "1")
    with terminal(project, *command) as (process, screen, _):
        await until(lambda: all(part in screen() for part in ("1/3", "$0.", "left")), 100)
        process.send_signal(signal.SIGINT)
        await until(lambda: "carries on" in screen(), 100)
        stopped.set()
        assert process.wait(100) == 130
    assert "3 done" in project.rondel(*command).stderr
    assert len(provider.requests) == 3
