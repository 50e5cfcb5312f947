import asyncio
import codecs
import json
import os
import subprocess
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Agent, ConfigError, ToolError
from rondel.builtin import Files
from rondel.builtin.files import confined, search
from rondel.builtin.files.text import TextFile, diff, unix
from rondel.builtin.workspace import folder_name
from rondel.core.files import Change
from rondel.testing import ScriptedModel, call

from helpers.running import outcomes, run_once
from helpers.workspaces import SECRET, bench, put

pytestmark = pytest.mark.only_on("sqlite")  # Workspaces lie beside the file.

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def repo(tmp_path):
    put(tmp_path, {"outside/secret.txt": SECRET})
    return put(tmp_path / "repo", {"README.md": "one\ntwo\nthree\n", "src/app.py": "x = 1\n"})


@pytest.fixture
async def files(repo):
    async with bench(repo / "data/rondel.db", Files(workspace=repo, shared=True)) as opened:
        yield opened


def paths(result):
    return [one["path"] for one in result.get("entries", result.get("matches"))]


async def assert_refused(files, path, why):
    with pytest.raises(ToolError, match=why):
        await files("read_file", path=path)
    for name, arguments in (
        ("write_file", {"content": "x"}),
        ("edit_file", {"old_text": "h", "new_text": "x"}),
    ):
        with pytest.raises(ToolError, match=why):
            await files(name, path=path, **arguments)
        preview = files.preview(name, path=path, **arguments)
        assert "would change nothing" in preview and SECRET not in preview
    assert (await files("search_files", pattern="hunter2"))["matches"] == []


async def test_a_folder_is_listed_in_order(files, repo):
    put(repo, {"node_modules/big/index.js": "", ".env": SECRET, ".env.example": ""})
    assert (await files("list_files", path="src"))["entries"] == [
        {"path": "src/app.py", "type": "file", "bytes": 6}
    ]
    top = [".env.example", "README.md", "node_modules", "src"]
    assert paths(await files("list_files")) == top
    assert paths(await files("list_files", recursive=True)) == [*top, "src/app.py"]
    assert paths(await files("list_files", recursive=True, glob="**/*.md")) == ["README.md"]
    assert paths(await files("list_files", path="node_modules/big")) == ["node_modules/big/index.js"]


async def test_a_long_listing_comes_in_pages(files, repo):
    put(repo, {f"many/{n:03}": "" for n in range(250)})
    first = await files("list_files", path="many")
    second = await files("list_files", path="many", offset=first["next_offset"])
    assert paths(first) + paths(second) == [f"many/{n:03}" for n in range(250)]
    assert second["next_offset"] is None


async def test_the_pages_of_a_file_add_up_to_it(files, repo):
    text = "".join(f"line {n} \x0c {'x' * 30}\n" for n in range(1000))
    put(repo, {"long.txt": text, "wide.txt": "y" * 20_000, "empty": ""})
    read, line = [], 1
    while line:
        page = await files("read_file", path="long.txt", start_line=line)
        read.append(page["content"])
        line = page["next_line"]
    assert "".join(read) == text and len(read) > 1 and page["total_lines"] == 1000
    assert (await files("read_file", path="/workspace/README.md", start_line=2, max_lines=1))[
        "content"
    ] == "two\n"
    assert (await files("read_file", path="wide.txt"))["chars_left_out"] == 4000
    assert (await files("read_file", path="empty"))["content"] == ""


async def test_an_image_comes_back_as_an_image(files, repo):
    put(repo, {"photo.dat": PNG})
    output = await files.output("read_file", path="photo.dat")
    assert [(image.data, image.media_type) for image in output.images] == [(PNG, "image/png")]
    assert output.value == {"path": "photo.dat", "media_type": "image/png", "bytes": len(PNG)}


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("missing", "No such file"),
        ("src", "is a folder"),
        ("README.md/x", "Not a directory"),
        ("blob", "binary"),
        ("huge", "larger than"),
        ("pipe", "not an ordinary file"),
        ("loop", "too many links"),
        ("a\x00b", "no file name"),
        ("a\ud800", "no file name"),
        ("a" * 300, "too long"),
    ],
)
async def test_what_cannot_be_read_says_why(files, repo, path, why):
    put(repo, {"blob": b"\x00\x01\x02\x81\x00", "huge": ""})
    os.truncate(repo / "huge", confined.FILE_BYTES + 1)
    os.mkfifo(repo / "pipe")
    (repo / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=why) as raised:
        await files("read_file", path=path)
    assert str(repo) not in str(raised.value)


async def test_no_path_leads_out(files, repo):
    outside = repo.parent / "outside"
    (repo / "file").symlink_to(outside / "secret.txt")
    (repo / "folder").symlink_to("../outside")
    (repo / "dangling").symlink_to(outside / "new.txt")
    (repo / "src/top").symlink_to("..")
    (repo / "twin").symlink_to(f"{repo}-twin/secret.txt")
    for path in (
        *("../outside/secret.txt", "src/../../outside/secret.txt", str(outside / "secret.txt")),
        *("/workspace/../outside/secret.txt", "file", "folder/secret.txt", "folder/new/x", "dangling"),
        *("src/top/../outside/secret.txt", "twin"),
    ):
        await assert_refused(files, path, "outside the workspace")
    with pytest.raises(ToolError, match="outside"):
        await files("list_files", path="folder")
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("secret.txt", SECRET)]


async def test_a_link_that_stays_inside_is_followed_and_kept(files, repo):
    (repo / "near").symlink_to("src/../README.md")
    (repo / "src/full").symlink_to(repo / "README.md")
    assert (await files("read_file", path="src/full"))["path"] == "README.md"
    output = await files.output("edit_file", path="near", old_text="two", new_text="2")
    assert output.changes == [Change("README.md", "modified")]
    assert (repo / "near").is_symlink() and (repo / "README.md").read_text() == "one\n2\nthree\n"


async def test_dotenv_files_and_the_database_are_private_under_any_name(files, repo):
    names = [".env", "src/.env.local", "prod.env", ".ENV", "data/rondel.db", "data/rondel.db-wal", "real.txt"]
    put(repo, dict.fromkeys([*names, "data/rondel-workspaces/default/bo/diary"], SECRET))
    (repo / "src/.env").symlink_to("../real.txt")
    (repo / "soft").symlink_to(".env")
    (repo / "hard").hardlink_to(repo / "data/rondel.db")
    for path in (*names, "src/.env", "soft", "hard", "data/rondel-workspaces/default/bo/diary"):
        await assert_refused(files, path, "is private")
    (repo / "other").hardlink_to(repo.parent / "outside/secret.txt")
    await assert_refused(files, "other", "hard link")
    assert paths(await files("list_files", path="data", recursive=True)) == []


async def test_private_files_and_gits_cannot_be_created(files, repo):
    put(repo, {"data/x": "", ".git/config": ""})
    (repo / "innocent").symlink_to(".git")
    (repo / "later").symlink_to("src/.env")
    for path in ("new/.env", "later", "data/rondel.db-journal", ".git/hooks/pre-commit", "innocent/config"):
        with pytest.raises(ToolError, match=r"private|belongs to git"):
            await files("write_file", path=path, content="x")


async def test_a_virtual_environment_named_dotenv_is_an_ordinary_folder(files, repo):
    put(repo, {".env/pyvenv.cfg": "home"})
    assert (await files("read_file", path=".env/pyvenv.cfg"))["content"] == "home"


async def test_a_folder_that_keeps_turning_into_a_link_leads_nowhere(files, repo):
    put(repo, {"real/secret.txt": "harmless"})
    (repo / "link").symlink_to(repo.parent / "outside")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                (repo / name).rename(repo / "door")
                done.wait(0.0001)
                (repo / "door").rename(repo / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    seen = []
    try:
        while len(seen) < 300 or "harmless" not in seen:
            try:
                seen.append((await files("read_file", path="door/secret.txt"))["content"])
            except ToolError:
                seen.append(None)
    finally:
        done.set()
        swapper.join()
    assert set(seen) == {"harmless", None}


async def test_a_swap_between_looking_and_opening_is_caught(files, repo, monkeypatch):
    put(repo, {"door/secret.txt": "harmless"})
    real_open = os.open

    def swap_then_open(name, *arguments, **options):
        if name == "secret.txt":
            (repo / "door/secret.txt").unlink()
            (repo / "door/secret.txt").symlink_to(repo.parent / "outside/secret.txt")
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_then_open)
    with pytest.raises(ToolError, match="symbolic links"):
        await files("read_file", path="door/secret.txt")


async def test_search_finds_lines(files, repo):
    put(repo, {"notes.txt": "a.b\r\nTWO\r\n".encode("utf-16"), "blob": b"two\x00\x00\x81", ".git/x": "two"})
    assert await files("search_files", pattern="^t[w]o$", ignore_case=True) == {
        "matches": [
            {"path": "README.md", "line": 2, "text": "two"},
            {"path": "notes.txt", "line": 2, "text": "TWO"},
        ],
        "complete": True,
        "skipped_files": 1,
    }
    assert paths(await files("search_files", pattern=".", literal=True)) == ["notes.txt"]
    assert paths(await files("search_files", pattern=".", glob="*.py")) == ["src/app.py"]
    assert paths(await files("search_files", pattern="one", path="README.md")) == ["README.md"]
    with pytest.raises(ToolError, match="not a regular expression"):
        await files("search_files", pattern="(")


async def test_search_keeps_its_result_small(files, repo):
    put(repo, {f"{n}.log": ("." * 5000 + "needle" + "." * 5000 + "\n") * 40 for n in range(5)})
    found = await files("search_files", pattern="needle")
    assert len(found["matches"]) == search.MATCHES and not found["complete"]
    assert all("needle" in match["text"] and len(match["text"]) == 200 for match in found["matches"])


async def test_a_pattern_that_never_ends_is_stopped(files, repo, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0.3)
    put(repo, {"a.txt": "a" * 100 + "!", "b.txt": "more than a pipe holds\n" * 20_000})
    with pytest.raises(ToolError, match="stopped after"):
        await files("search_files", pattern="(a+)+$")


async def test_a_write_reports_what_it_changed(files, repo):
    made = await files.output("write_file", path="a/b/new.txt", content="é\r\n")
    assert made.changes == [Change("a/b/new.txt", "created")]
    assert (repo / "a/b/new.txt").read_bytes() == "é\r\n".encode()
    assert (await files.output("write_file", path="a/b/new.txt", content="é\n")).changes == ()
    again = await files.output("write_file", path="a/b/new.txt", content="e\n")
    assert again.changes == [Change("a/b/new.txt", "modified")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "cp1252"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
async def test_a_file_keeps_its_encoding_and_line_endings(files, repo, mark, codec, ending):
    def saved(text):
        return mark + text.replace("\n", ending).encode(codec)

    put(repo, {"menu": saved("café\ntea\nmilk")})
    assert (await files("read_file", path="menu"))["content"] == "café\ntea\nmilk"
    await files("edit_file", path="menu", old_text="café\ntea", new_text="thé\n€5\nwater")
    assert (repo / "menu").read_bytes() == saved("thé\n€5\nwater\nmilk")
    await files("write_file", path="menu", content="crêpe\n")
    assert (repo / "menu").read_bytes() == saved("crêpe\n")


@given(*[st.text("ab\r\n", max_size=12)] * 2, st.text("ab\n", max_size=3))
def test_an_edit_leaves_the_bytes_round_it_alone(head, tail, middle):
    text = TextFile(f"{head}<{middle}>{tail}".encode(), "f")
    data, count = text.replaced(f"<{middle}>", "X", everywhere=False, most_chars=99)
    assert (data, count) == (f"{head}X{tail}".encode(), 1)
    assert text.text == unix(f"{head}<{middle}>{tail}")


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("absent", "x", "is not in"),
        ("", "x", "is not in"),
        ("aa", "x", "more than once"),
        ("é", "猫", "cp1252, which cannot hold"),
        ("é", "\ud800", "cannot hold"),
        ("é", "\x00", "NUL"),
    ],
)
async def test_an_edit_that_cannot_be_made_changes_nothing(files, repo, old, new, why):
    put(repo, {"f": b"aaa \xe9\n"})
    with pytest.raises(ToolError, match=why):
        await files("edit_file", path="f", old_text=old, new_text=new)
    assert (repo / "f").read_bytes() == b"aaa \xe9\n"


@pytest.mark.parametrize("rest", [b"\xa3120", b"cr\xeape \x80", b"\xc3\xa9 \xe9\x81", "帳篷".encode("big5")])
async def test_an_edit_keeps_the_other_bytes_whatever_encoding_is_guessed(files, repo, rest):
    put(repo, {"f": b"name,price\r\nLamp,%s\r\n" % rest})
    await files("edit_file", path="f", old_text="Lamp", new_text="Tent")
    assert (repo / "f").read_bytes() == b"name,price\r\nTent,%s\r\n" % rest


async def test_an_edit_can_replace_all_and_keeps_the_mode(files, repo):
    (repo / "README.md").chmod(0o750)
    edit = {"path": "README.md", "old_text": "e", "new_text": "E", "replace_all": True}
    assert (await files("edit_file", **edit))["replacements"] == 3
    assert (repo / "README.md").read_text() == "onE\ntwo\nthrEE\n"
    assert (repo / "README.md").stat().st_mode & 0o777 == 0o750
    (repo / "README.md").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await files("edit_file", **edit)


async def test_edits_of_one_file_at_once_all_count(files, repo):
    put(repo, {"f": "".join(f"<{n}>" for n in range(8))})
    await asyncio.gather(
        *(files("edit_file", path="f", old_text=f"<{n}>", new_text=f"{n}") for n in range(8))
    )
    assert (repo / "f").read_text() == "01234567"


async def test_a_full_disk_leaves_everything_as_it_was(files, repo, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = sorted(repo.rglob("*"))
    monkeypatch.setattr(os, "fsync", full)
    for path in ("README.md", "new/folder/file"):
        with pytest.raises(ToolError, match="No space"):
            await files("write_file", path=path, content="lost")
    assert sorted(repo.rglob("*")) == before and (repo / "README.md").read_text() == "one\ntwo\nthree\n"


async def test_the_preview_is_a_unified_diff_and_changes_nothing(files, repo):
    assert files.preview("edit_file", path="README.md", old_text="two", new_text="2") == (
        "--- a/README.md\n+++ b/README.md\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"
    )
    assert files.preview("write_file", path="new/f", content="hi") == (
        "--- /dev/null\n+++ b/new/f\n@@ -0,0 +1 @@\n+hi\n\\ No newline at end of file\n"
    )
    assert not (repo / "new").exists() and "two" in (repo / "README.md").read_text()
    put(repo, {"photo": PNG})
    assert "28 bytes that are not text" in files.preview("write_file", path="photo", content="hi")


@pytest.mark.needs("git")
@pytest.mark.parametrize(("size", "step"), [(5, 2), (100, 17), (100, 99), (12_000, 3000)])
def test_git_can_apply_a_diff(tmp_path, size, step):
    before = "".join(f"{n}\n" for n in range(size))
    after = "".join(f"{n}\n" if (n + 1) % step else "new\nlines\n" for n in range(size))
    put(tmp_path, {"f": before})
    subprocess.run(["git", "apply"], input=diff("f", before, after), text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_text() == after


async def test_each_person_has_a_workspace_of_their_own(db):
    users = [
        "ana",
        "Ana",
        "ana ",
        "../bo",
        "bo",
        "..",
        "",
        "a/b",
        "@nobody",
        "é",
        "e\u0301",
        "\x00",
        "x" * 999,
        None,
    ]
    people = [{"user": user} for user in users] + [{"tenant": "bank"}, {"tenant": "../default"}]
    async with bench(db, Files()) as files:
        for number, who in enumerate(people):
            assert (await files("list_files", **who))["entries"] == []
            await files("write_file", path="mine", content=str(number), **who)
        for number, who in enumerate(people):
            assert (await files("read_file", path="mine", **who))["content"] == str(number)
    assert len(list(db.parent.glob("rondel-workspaces/*/*/mine"))) == len(people)
    assert (db.parent / "rondel-workspaces/default/ana/mine").read_text() == "0"


@pytest.mark.slow
@given(st.text(), st.text())
def test_folder_names_are_safe_and_distinct(one, other):
    name = folder_name(one)
    assert name.isascii() and name == name.lower() and 0 < len(name) < 100 and not set(name) & set("/.@\x00")
    assert (name == folder_name(other)) == (one == other)
    assert name == one or folder_name(name) != name


async def test_sharing_the_default_workspace_stays_within_a_tenant(db):
    async with bench(db, Files(shared=True)) as files:
        await files("write_file", path="board", content="hi")
        assert paths(await files("list_files", user="bo")) == ["board"]
        assert paths(await files("list_files", tenant="bank")) == []


async def test_wrong_settings_say_how_to_mend_them(db, repo):
    put(repo, {".git/HEAD": ""})
    for settings, why in (
        ({"workspace": repo}, "Set shared = true"),
        ({"workspace": repo / "typo", "shared": True}, "not a folder"),
        ({"workspace": 3}, "must be a path"),
        ({"shared": "false"}, "true or false"),
        ({"approval": lambda colour: True}, "takes 'colour'"),
        ({"approver": "boss"}, "cannot be 'boss'"),
    ):
        with pytest.raises(ConfigError, match=why):
            async with bench(db, Files(**settings)):
                pass


async def test_read_only_offers_no_way_to_write(db):
    async with bench(db, Files(read_only=True)) as files:
        assert {tool.effect for tool in files.tools.values()} == {"read"}


async def test_an_agent_reads_freely_and_nobody_is_asked_about_a_path_that_is_always_refused(repo):
    steps = [call("read_file", path="src/app.py"), call("write_file", path="../x", content="")]
    model = ScriptedModel([steps, "Done."])
    run, events = await run_once(Agent("a", model=model, tools=[Files(workspace=repo, shared=True)]))
    assert (run.status, outcomes(events)) == ("done", ["ok", "declined"])
    assert json.loads(model.requests[1]["messages"][-2]["content"])["content"] == "x = 1\n"
