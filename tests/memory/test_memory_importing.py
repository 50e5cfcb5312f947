import json
from datetime import UTC, datetime

import pytest

from rondel.common.errors import ConfigError
from rondel.memory.adding import importing
from rondel.memory.items import given, moment

MARCH_9 = datetime(2026, 3, 9, tzinfo=UTC)


@pytest.fixture
def read(tmp_path):
    def read(text, name="m.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        checked = [given("item", item) for item in importing.read(tmp_path / name, **options).items]
        return [(item.text, item.at and moment(item.at)) for item in checked]

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", 'text,at\n"Likes café, black",2026-03-09\nHikes,\n'),
        ("m.csv", "My notes;;\r\n\r\n Text ; AT ;\r\nLikes café, black;09.03.2026;\r\n;;\r\nHikes\r\n"),
        ("m.csv", "sep=;\nDate;Memory\n9 March 2026;Likes café, black\nDate;Memory\n;Hikes"),
        ("m.csv", '```csv\ntext,at\n"Likes café, black",2026-03-09\nHikes,\n```\n'),
        ("m.txt", "at\ttext\n46090\tLikes café, black\n\tHikes\n"),
        ("m.json", '[{"Text": "Likes café, black", "at": "2026/03/09"}, "Hikes"]'),
        ("m.json", '{"items": [{"text": "Likes café, black", "at": 1773014400}, {"text": "Hikes"}]}'),
        ("m", '{"text": "Likes café, black", "at": "Mar 9, 2026"}\n\n{"text": "Hikes", "at": null}\n'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(read, name, text, encoding):
    assert read(text, name, encoding) == [("Likes café, black", MARCH_9), ("Hikes", None)]


def test_under_a_lone_heading_a_comma_is_text(read):
    assert read('text\nTea, not coffee\n"Two\nlines"\n') == [("Tea, not coffee", None), ("Two\nlines", None)]


@pytest.mark.parametrize(
    "spelled",
    ["2026-03-09T02:00:00+02:00", "2026-03-09 02:00 UTC+2", "Mon, 09 Mar 2026 00:00:00 GMT", "1773014400000"],
)
def test_times_keep_their_zone(read, spelled):
    assert read(f'text,at\na,"{spelled}"\n') == [("a", MARCH_9)]


def test_a_date_that_could_be_two_days_needs_the_column_or_the_option_to_settle_it(read):
    with pytest.raises(
        ConfigError, match=r"row 2: '09/03/2026' could have the day or the month.*--date-order"
    ):
        read("text,at\na,09/03/2026\n")
    assert read("text,at\na,09/03/2026\n", date_order="dmy")[0][1] == MARCH_9
    assert read("text,at\na,09/03/2026\nb,25/03/2026\n")[0][1] == MARCH_9
    assert read("text,at\na,3/9/26 12:00 AM\nb,3/25/26\n")[0][1] == MARCH_9


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.csv", "", "holds no memories"),
        ("m.csv", "name,age\nx,1\n", "no column named 'text'"),
        ("m.csv", 'text,at\n"a\nb",\n,2026-03-09\n', "row 3: text is missing"),
        ("m.csv", "text,at\na,March 2026\n", "row 2: 'March 2026' is not a whole date"),
        ("m.csv", "text,at\na,2026-03-09 10:00 CST\n", "row 2.*time zone"),
        ("m.csv", "text,at\na,2026-02-30\n", "row 2"),
        ("m.csv", "id,text\n1,Tea, not coffee\n", "row 2: a cell has no heading"),
        ("m.csv", 'id,text\n1,"open\n2,b\n', "row 2 that is never closed"),
        ("m.csv", "id,text\n1,a\n1,b\n", "row 3: the id '1' is used twice"),
        ("m.csv", "text,Text\na,b\n", "two columns"),
        ("m.csv", "user,text\nana,a\nbo,b\n", "2 users"),
        ("m.jsonl", '{"text": "a"}\n\n{"text": \n', "line 3 is not JSON"),
        ("m.json", '[{"text": "a"}, {"text": 4}]', "item 2: text must be text"),
        ("m.json", "[" * 5000 + "]" * 5000, "nested"),
    ],
)
def test_a_bad_row_is_named(read, name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read(text, name)


@pytest.mark.slow
def test_the_commands(project, backend):
    project.write()
    ana = ("--user", "ana")
    (project.folder / "bad.csv").write_text("text,at\nKeeps bees,2026-03-09\nSwims,soon\n")
    assert "row 3" in project.rondel("memory", "import", "bad.csv", *ana, code=2).stderr
    if backend == "sqlite":
        assert not project.db.exists()

    (project.folder / "m.csv").write_text("id;text;mood\nh;Loves hiking;glad\nd;Has a dog\x1b[2J;\n")
    assert "mood" in project.rondel("memory", "import", "m.csv", *ana).stderr
    bees = project.json("memory", "add", "Keeps bees", *ana)["id"]
    assert [hit["id"] for hit in project.json("memory", "search", "trails", "-k", "1", *ana)] == ["h"]
    project.rondel("memory", "forget", "h", "--user", "bo", code=2)
    assert project.json("memory", "forget", "h", "--dry-run", *ana) == {"would_forget": ["h"]}
    assert project.json("memory", "forget", "h", *ana) == {"forgotten": ["h"]}
    listing = project.rondel("memory", "list", *ana).stdout
    assert bees in listing and "hiking" not in listing and "\x1b" not in listing

    assert project.json("profile", "set", "segment=free", "note=a=b", "gone=", *ana) == {
        "note": "a=b",
        "segment": "free",
    }
    exported = project.rondel("memory", "export", *ana).stdout
    assert json.loads(exported)["profile"] == project.json("profile", "show", *ana)
    (project.folder / "ana.json").write_text(exported)
    assert project.json("memory", "import", "ana.json", "--user", "bo")["ids"] == ["d", bees]
    assert project.json("profile", "show", "--user", "bo") == {"note": "a=b", "segment": "free"}
