"""A PDF is read as it looks: tables, columns, raised marks and forms."""

import io

import pytest
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate, Paragraph, SimpleDocTemplate, Table

from helpers.documents import drawn, read, text_of

STYLE = getSampleStyleSheet()["Normal"]
GRID = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
LOOKS = {
    "no rules": [],
    "a grid": GRID,
    "rules across": [("LINEBELOW", (0, 0), (-1, -1), 0.5, "black")],
    "rules down": [("LINEAFTER", (0, 0), (-1, -1), 0.5, "black"), ("BOX", (0, 0), (-1, 0), 0.5, "black")],
    "inner rules": [("INNERGRID", (0, 0), (-1, -1), 0.5, "black")],
    "a frame": [
        ("BOX", (0, 0), (-1, -1), 0.5, "black"),
        ("LINEAFTER", (0, 0), (-1, -1), 0.5, "black"),
        ("LINEBELOW", (0, 0), (-1, 0), 0.5, "black"),
    ],
    "stripes": [("ROWBACKGROUNDS", (0, 0), (-1, -1), ["white", "grey"])],
    "numbers to the right": [("ALIGN", (1, 1), (-1, -1), "RIGHT")],
    "centred headings": [("ALIGN", (0, 0), (-1, 0), "CENTER")],
}
STOCK = [
    ["Item", "Expected", "Actual", "Gap"],
    ["Tent", "450", "", ""],
    ["", "", "289", "-23"],
    ["Stove", "780", "778", ""],
    ["Lamp", "", "", "+15"],
]


def built(*flowables):
    SimpleDocTemplate(file := io.BytesIO()).build(list(flowables))
    return file.getvalue()


def rows_of(text):
    lines = (line for line in text.splitlines() if line.startswith("|") and "---" not in line)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.parametrize("look", LOOKS)
def test_each_value_stays_under_its_heading(look):
    around = [
        Paragraph(f"The count was made {when} the store closed, by two people.", STYLE)
        for when in ("as", "after")
    ]
    text = text_of(built(around[0], Table(STOCK, colWidths=110, style=LOOKS[look]), around[1]))
    assert rows_of(text) == STOCK
    assert text.endswith("\n\nThe count was made after the store closed, by two people.")


@pytest.mark.parametrize("look", ["no rules", "a grid", "numbers to the right"])
def test_each_passage_of_a_long_table_has_the_header_even_on_later_pages(look):
    rows = [[f"Part {n}", "" if n % 2 else f"{n}.50", f"{n}.25" if n % 2 else ""] for n in range(90)]
    passages = read(
        built(Table([["Item", "Debit", "Credit"], *rows], colWidths=110, style=LOOKS[look])), "a.pdf"
    )
    assert len({place for place, _ in passages}) == 3 and len(passages) > 6
    assert all(rows_of(text)[0] == ["Item", "Debit", "Credit"] for _, text in passages)
    assert [row for _, text in passages for row in rows_of(text)[1:]] == rows


def test_a_ruled_cell_may_wrap_or_be_merged():
    cells = [["Region", "Note", "Sum"], ["North", "Two\nlines", "1"], ["", "One", "2"]]
    text = text_of(built(Table(cells, style=[*GRID, ("SPAN", (0, 1), (0, 2))])))
    assert rows_of(text)[1:] == [["North", "Two lines", "1"], ["North", "One", "2"]]


def test_two_tables_keep_their_own_headers():
    second = [["Shop", "Opened", "Staff", "Rent"], ["York", "", "4", "900"], ["Hull", "May", "2", ""]]
    text = text_of(built(Table(STOCK, colWidths=90), Table(second, colWidths=90, spaceBefore=14)))
    assert list(map(rows_of, text.split("\n\n"))) == [STOCK, second]


@pytest.mark.parametrize("turn", [0, 90, 270])
def test_cells_drawn_close_together_and_backwards_are_read_in_order_and_apart(turn):
    rows = [
        ["Start", "End", "Amount"],
        ["03/04/2019", "03/06/2019", "920.68"],
        ["03/10/2019", "05/15/2019", "7.96"],
    ]

    def page(canvas):
        canvas.translate(300, 400)
        canvas.rotate(turn)
        canvas.setFont("Helvetica", 10)
        for y, row in reversed(list(enumerate(rows))):
            for x, cell in reversed(list(enumerate(row))):
                canvas.drawString(52 * x, -12 * y, cell)

    assert rows_of(text_of(drawn(page))) == rows


@pytest.mark.parametrize("ruled", [True, False])
def test_four_columns_of_results_are_read_one_by_one(ruled):
    columns = [
        [
            line
            for n in range(4)
            for line in [
                (f"MEASURE {name}{n}", ""),
                ("YES", f"{n}1"),
                ("NO", f"{n}2"),
                *[("", "")] * (1 + at % 2),
            ]
        ]
        for at, name in enumerate("ABCD")
    ]

    def page(canvas):
        canvas.setFont("Helvetica", 9)
        for y, x in sorted((n, at) for at in range(4) for n in range(len(columns[at]))):
            canvas.drawString(30 + 135 * x, 780 - 11 * y, columns[x][y][0])
            canvas.drawRightString(155 + 135 * x, 780 - 11 * y, columns[x][y][1])
        if ruled:
            canvas.grid([27 + 135 * x for x in range(5)], [830, 795, 500])

    words = [word for column in columns for line in column for word in " ".join(line).split()]
    assert text_of(drawn(page)).replace("|", " ").split()[2:] == words


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("alignment", [0, 4])
def test_columns_of_prose_are_read_one_by_one(count, alignment):
    words = [f"{'word'[: 1 + n * n % 7]}{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(420)]
    width = 520 / count
    frames = [Frame(40 + width * n, 560, width, 200) for n in range(count)]
    title = PageTemplate(
        frames=frames,
        onPage=lambda canvas, _: canvas.drawCentredString(
            300, 775, "Title of the paper, across the columns of its page"
        ),
    )
    style = STYLE.clone("justified", alignment=alignment)
    BaseDocTemplate(file := io.BytesIO(), pageTemplates=[title]).build([Paragraph(" ".join(words), style)])
    assert [
        word for word in text_of(file.getvalue()).split() if word in words and word not in ("of", "its")
    ] == words


@pytest.mark.parametrize("line", ["Line {y} of the story in column {x}", "Column {x} line {y}"])
def test_columns_that_are_drawn_line_by_line_are_read_one_by_one(line):
    def page(canvas):
        canvas.setFont("Helvetica", 8)
        for y in range(12):
            for x in range(4):
                canvas.drawString(30 + 140 * x, 780 - 10 * y, line.format(x=x, y=y))

    lines = [one for one in text_of(drawn(page)).splitlines()[1:] if one]
    assert lines == [line.format(x=x, y=y) for x in range(4) for y in range(12)]


def test_raised_and_lowered_digits_stay_out_of_a_number():
    text = "83,190,556<super>2</super> people, 10<super>-6</super> m, 101<sub>2</sub> and H<sub>2</sub>O"
    assert text_of(built(Paragraph(text, STYLE))) == "[page 1]\n83,190,556^2 people, 10^-6 m, 101_2 and H2O"


def test_a_struck_out_number_is_not_part_of_the_next():
    text = "Within <strike>30</strike>60 <u>days</u>"
    assert text_of(built(Paragraph(text, STYLE))) == "[page 1]\nWithin ~~30~~60 days"


def test_an_unruled_table_joins_wrapped_cells_and_ends_at_the_next_header():
    cells = [
        ["Segment", "2024", "Note"],
        ["Retail and\nwholesale", "1,200", "Restated after\nthe audit"],
        ["Online", "7", ""],
    ]
    style = [("ALIGN", (1, 1), (1, -1), "RIGHT"), ("VALIGN", (0, 0), (-1, -1), "TOP")]
    table = Table(cells, colWidths=145, style=style)
    text = text_of(built(table, Paragraph("Again", STYLE), table))
    rows = [[cell.replace("\n", " ") for cell in row] for row in cells]
    assert list(map(rows_of, text.split("\n\n"))) == [rows, [], rows]


def test_a_striped_table_with_centred_cells_is_one_table():
    cells = [["Code", "Note", "Debit", "Credit"], ["A1", "Rent", "9.00", ""], ["A2", "Fee", "", "4.10"]]
    cells += [
        ["A3", "Interest on the\ndeposit for the\nfirst quarter", "", "3.20"],
        ["A4", "Tax", "1.00", ""],
    ]
    style = [("VALIGN", (0, 0), (-1, -1), "MIDDLE")]
    style += [("BACKGROUND", (x, y), (x, y), "silver") for x in range(4) for y in (0, 1, 3)]
    text = text_of(built(Table(cells, colWidths=110, style=style)))
    assert rows_of(text) == [[cell.replace("\n", " ") for cell in row] for row in cells]
    assert "\n\n" not in text


def test_a_page_header_comes_before_ruled_columns():
    def page(canvas):
        canvas.drawString(50, 790, "Bulletin")
        canvas.drawString(320, 790, "Second edition")
        canvas.line(300, 785, 300, 400)
        for x in (50, 320):
            for y in range(9):
                canvas.drawString(x, 770 - 14 * y, f"Line {y} of the story at {x}")

    text = text_of(drawn(page))
    assert text.index("Second edition") < text.index("Line 0 of the story at 50")
    assert text.index("Line 8 of the story at 50") < text.index("Line 0 of the story at 320")


def test_a_filled_in_form_has_its_values_beside_their_labels():
    def page(canvas):
        canvas.drawString(50, 705, "Amount claimed")
        canvas.acroForm.textfield(name="amount", value="1,250.00", x=140, y=700, height=18)
        canvas.acroForm.textfield(name="blank", x=140, y=600)
        canvas.acroForm.checkbox(name="urgent", checked=True, x=50, y=500)
        canvas.acroForm.checkbox(name="paid", x=50, y=400)

    assert text_of(drawn(page)) == "[page 1]\nAmount claimed [amount: 1,250.00]\n\n[urgent: Yes]"


def test_text_drawn_twice_for_bold_and_a_slanted_stamp_change_no_number():
    def page(canvas):
        canvas.drawString(50, 700, "Total 1100")
        canvas.drawString(50.3, 700, "Total 1100")
        canvas.translate(60, 680)
        canvas.rotate(45)
        canvas.drawString(0, 0, "COPY 2")

    assert text_of(drawn(page)) == "[page 1]\nTotal 1100\n\nCOPY 2"
