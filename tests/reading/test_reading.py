"""The one reader of CSV files, which memory imports, evals and knowledge share."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import ConfigError
from rondel.reading import read_text, unfenced
from rondel.reading.rows import under_header

# Not é: in Windows-1252, the bytes of "é€€" are UTF-8 as well, and no reader can tell which was meant.
CELLS = st.text('ab,;\t|"\n ü€', max_size=8).map(str.strip)


def table(text):
    return [cells for _, cells in under_header("f.csv", text, ["text"], str.lower)[1]]


@pytest.mark.slow
@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["{}", "My notes, March\r\n\r\n{}", "sep={sep}\r\n{}", "```csv\n{}```\n", "{}\r\n\r\n"]),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, rows, delimiter, encoding, frame):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([("ID", "Text"), *rows])
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(frame.format(written.getvalue(), sep=delimiter).encode(encoding))
    filled = [{key: cell for key, cell in zip(("id", "text"), row, strict=True) if cell} for row in rows]
    assert table(unfenced(read_text(path))) == [row for row in filled if row]


@given(st.text('text,;"\n\r\x00 sep='))
def test_any_text_is_a_table_or_a_clear_error(text):
    try:
        assert all(row for row in table(f"text,at\n{text}"))
    except ConfigError as error:
        assert str(error).startswith("f.csv")


def test_a_table_that_excel_saved_in_western_europe_is_read(tmp_path):
    (tmp_path / "a.csv").write_bytes("id;text\r\n1;Grüße aus Köln für 5 €\r\n".encode("cp1252"))
    assert table(read_text(tmp_path / "a.csv")) == [{"id": "1", "text": "Grüße aus Köln für 5 €"}]


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("encoding", "cell"),
    [
        *(("cp1252", cell) for cell in ("£120", "€5", "café", "Müller", "“fine”")),
        ("cp1250", "Paweł Wałęsa"),
        ("cp1251", "Палатка"),
        ("cp1253", "Καλημέρα"),
        ("cp932", "テントの価格"),
        ("big5", "帳篷的價格"),
    ],
)
def test_a_table_that_is_nearly_all_ascii_is_read(tmp_path, encoding, cell, rows):
    text = "name,price\n" + f"Lamp,{cell}\n" * rows
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


def test_under_a_lone_heading_a_comma_is_text():
    assert table("text\nTea, not coffee\n") == [{"text": "Tea, not coffee"}]


def test_an_unnamed_first_column_is_row_numbers_and_any_other_is_an_error():
    assert table(",text\n0,Tea\n") == [{"text": "Tea"}]
    with pytest.raises(ConfigError, match="row 2: a cell has no heading"):
        table("text,,at\nTea,not coffee,2026\n")


def test_a_nul_does_not_end_the_table():
    assert table("text\nTea\n\x00\nCoffee\n")[-1] == {"text": "Coffee"}
