import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from rondel.channels.text import PostWriter, units


def posts(source, limit=4096):
    (writer := PostWriter()).markdown(source)
    return writer.posts(limit)


def marked(post):
    return [(mark.kind, post.text[mark.start : mark.end]) for mark in post.marks]


def test_markdown_becomes_plain_text_and_marks():
    [post] = posts("# Title\n\n**a `b` c** and ~~d~~\n- one\n  - two\n\n| x | y |\n|---|---|\n| 1 | 2 |")
    assert post.text == "Title\n\na b c and d\n- one\n  - two\n\n| x | y |\n|---|---|\n| 1 | 2 |"
    assert marked(post)[:5] == [
        ("bold", "Title"),
        ("bold", "a "),
        ("code", "b"),
        ("bold", " c"),
        ("strike", "d"),
    ]
    assert marked(post)[5][0] == "block"


@pytest.mark.parametrize(
    "text",
    ["__init__ and _x_", "https://a.example/_b_/@c?d=1&amp=2", "1. a\n2. b\n\n> c", "2 * 3 * 4", "<a>&lt;"],
)
def test_what_is_no_markup_stays_as_written(text):
    assert [(post.text, post.marks) for post in posts(text)] == [(text, [])]


def test_a_code_block_that_is_too_long_is_cut_between_lines_and_stays_code():
    lines = [f"    line {n}" for n in range(40)]
    parts = posts("```python\n" + "\n".join(lines) + "\n```", 100)
    assert [line for post in parts for line in post.text.split("\n")] == lines
    assert all(
        [tuple(one) for one in post.marks] == [("block", 0, len(post.text), "python")] for post in parts
    )


def test_no_character_is_cut_in_two():
    assert {one for post in posts("👩‍👩‍👧🇵🇹é" * 50, 31) for one in regex.findall(r"\X", post.text)} == {
        "👩‍👩‍👧",
        "🇵🇹",
        "é",
    }


def test_every_mention_is_code_however_many_there_are():
    names = [f"@name{n}" for n in range(300)]
    parts = posts(" ".join(names))
    assert [name for post in parts for _, name in marked(post)] == names
    assert max(len(post.marks) for post in parts) <= 100


PIECES = [
    "word",
    " ",
    "\n",
    "\n\n",
    "```",
    "```py\n",
    "`",
    "**",
    "*",
    "~~",
    "😀",
    "\u0301",
    "@ann",
    "[a](b)",
    "# ",
    "\0",
    "\ud83d",
    "|-|",
]


@given(st.lists(st.sampled_from(PIECES), max_size=120).map("".join), st.integers(20, 60))
def test_cutting_loses_only_white_space(source, limit):
    parts = posts(source, limit)
    assert "".join("".join(post.text for post in parts).split()) == "".join(
        "".join(post.text for post in posts(source)).split()
    )
    for post in parts:
        assert post.text.strip() and units(post.text) <= limit
        assert all(0 <= mark.start < mark.end <= len(post.text) for mark in post.marks)
        code = {
            at for mark in post.marks if mark.kind in ("code", "block") for at in range(mark.start, mark.end)
        }
        assert all(one.start() in code for one in regex.finditer(r"(?<![\p{L}\d])@a", post.text))


def test_an_address_that_markdown_had_disguised_is_no_link():
    [post] = posts(r"https:\/\/a.example/x and **https://b.example/y** and [c](https://c.example)")
    assert marked(post) == [("code", "https://a.example/x"), ("bold", "https://b.example/y")]
