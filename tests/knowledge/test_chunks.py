from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel.documents import prose
from rondel.documents.blocks import Block
from rondel.embedding import minilm
from rondel.knowledge.chunks import _TOKEN, TOKENS, chunks

from helpers.properties import at_least

ROOT = Path(__file__).parents[2]
PARTS = [
    "word ",
    "Stop. ",
    "\n",
    "\n\n",
    "\n# ",
    "\n### ",
    "\n* ",
    "\n```\n",
    "\n> ",
    "x" * 40,
    "語。",
    " " * 40,
    "\t",
    "9",
]
TEXTS = st.lists(st.tuples(st.sampled_from(PARTS), st.sampled_from([1, 1, 1, 7, 120])), max_size=20).map(
    lambda parts: "".join(part * times for part, times in parts)
)


def ink(text):
    """A heading may lose its closing #."""
    return "".join(text.replace("#", "").split())


@pytest.mark.slow
@at_least(150)
@given(TEXTS, st.sampled_from([prose.read_markdown, prose.read_text]))
def test_no_text_is_lost_repeated_or_moved_and_no_passage_is_too_long(text, reader):
    made = list(chunks(block for block in reader(text) if block.text.strip()))
    assert ink("".join(chunk.text for chunk in made)) == ink(text)
    assert all(chunk.text.strip() and len(_TOKEN.findall(chunk.text)) <= TOKENS + 10 for chunk in made)


def test_a_long_paragraph_is_cut_between_sentences_under_its_heading():
    made = list(chunks(prose.read_markdown("# Rules\n" + "Keep the tags on, and use the label. " * 50)))
    assert len(made) > 2 and made[0].text.startswith("# Rules\n\nKeep")
    assert all(chunk.text.endswith("label.") and chunk.place == "Rules" for chunk in made)
    assert made[1].meaning == f"Rules\n{made[1].text}"


def test_each_piece_of_a_table_has_its_header_and_whole_rows():
    head, rows = "| Item | Price |\n|---|---|", [f"| Tent {n} | {n}.50 |" for n in range(80)]
    made = list(chunks(prose.read_markdown("\n".join([head, *rows]))))
    assert len(made) > 2 and all(chunk.text.startswith(head) for chunk in made)
    assert [row for chunk in made for row in chunk.text.split("\n")[2:]] == rows


def test_real_text_fits_minilms_window():
    texts = [(ROOT / name).read_text(encoding="utf-8") for name in ("LICENSE", "docs/models.md")]
    blocks = [
        *prose.read_text(texts[0]),
        *prose.read_markdown(texts[1]),
        Block("Склад открыт до шести. " * 60),
    ]
    sizes = [len(minilm.load().tokenizer.encode(chunk.meaning).ids) for chunk in chunks(blocks)]
    assert 150 < max(sizes) < 256
