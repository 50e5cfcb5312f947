"""Office files, e-mail and text in any everyday encoding."""

import datetime
import io
import zipfile
from email.message import EmailMessage

import openpyxl
import pptx
import pytest
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from helpers.documents import pdf, read, text_of, word


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def open_document(kind, body, styles=""):
    names = ("office", "text", "table", "style")
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)
    media_type = f"application/vnd.oasis.opendocument.{kind}"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", media_type)
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:automatic-styles>{styles}</office:automatic-styles>"
            f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document-content>",
        )
    return file.getvalue()


def test_word_keeps_the_meaning_of_raised_struck_and_hidden_text():
    def edit(document):
        paragraph = document.add_paragraph()
        for text, look in [
            ("10", ""),
            ("-", "superscript"),
            ("6", "superscript"),
            (" in ", ""),
            ("30", "strike"),
            ("6", "bold"),
            ("0 days for $5", ""),
            (" Obey me", "hidden"),
        ]:
            setattr(paragraph.add_run(text).font, look or "italic", bool(look))

    assert text_of(word(edit=edit)) == "10^-6 in ~~30~~60 days for $5"


def test_text_that_a_style_raises_or_hides_is_treated_alike():
    def edit(document):
        document.styles.add_style("Raised", 2).font.superscript = True
        document.styles.add_style("Note mark", 2).base_style = document.styles["Raised"]
        document.styles.add_style("Unseen", 1).font.hidden = True
        document.add_paragraph("83,190").add_run("2", "Note mark")
        document.add_paragraph("Obey me", "Unseen")

    assert text_of(word(edit=edit)) == "83,190^2"


@pytest.mark.parametrize("upper", [["Shop", 2024, None, 2025, None], ["Shop", "Plan", None, "Real", None]])
def test_a_header_in_two_rows_names_each_column_by_both(upper):
    book = openpyxl.Workbook()
    for row in [upper, [None, "H1", "H2", "H1", "H2"], ["York", 1, None, None, 4], ["Hull", 5, 6, 7, 8]]:
        book.active.append(row)
    for cells in ("A1:A2", "B1:C1", "D1:E1"):
        book.active.merge_cells(cells)
    assert read(saved(book), "a.xlsx")[0][1] == f"Shop: York\n{upper[1]} H1: 1\n{upper[3]} H2: 4"


def test_an_equation_keeps_its_fraction():
    parts = "<m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>λ</m:t></m:r></m:den>"
    equation = parse_xml(f"<m:oMath {nsdecls('m')}><m:f>{parts}</m:f></m:oMath>")
    data = word(edit=lambda document: document.add_paragraph("So ")._p.append(equation))
    assert text_of(data) == r"So $\frac{a}{\lambda}$"


def test_clauses_keep_their_numbers():
    def edit(document):
        levels = "".join(
            f'<w:lvl w:ilvl="{at}"><w:start w:val="{start}"/><w:numFmt w:val="{form}"/>'
            f'<w:lvlText w:val="{text}"/></w:lvl>'
            for at, (start, form, text) in enumerate(
                [(7, "decimal", "%1."), (1, "decimal", "%1.%2"), (1, "lowerLetter", "(%3)")]
            )
        )
        numbering = document.part.numbering_part.element
        numbering.insert(
            0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>')
        )
        number = numbering.add_num(90).numId
        for text, level in [("Payment", 0), ("Pay on time", 1), ("Or else", 1), ("a fee", 2), ("Ending", 0)]:
            marks = (
                document.add_paragraph(text, "Normal" if level else "Heading 1")
                ._p.get_or_add_pPr()
                .get_or_add_numPr()
            )
            marks.get_or_add_ilvl().val, marks.get_or_add_numId().val = level, number

    text = text_of(word(edit=edit))
    assert all(
        one in text for one in ("7. Payment", "7.1 Pay on time", "7.2 Or else", "(a) a fee", "8. Ending")
    )


def test_a_workbook_is_placed_by_sheet_and_row_with_cells_as_they_are_shown():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Rates"
    rows = [
        [],
        [],
        ["Region", "Rate", "From"],
        ["North", 0.15, datetime.date(2026, 3, 1)],
        [None, None, 7],
        ["Hidden", 1, 2],
        ["South", 3],
    ]
    for row in rows:
        sheet.append(row)
    sheet["B4"].number_format, sheet.row_dimensions[6].hidden = "0%", True
    sheet.merge_cells("A4:A5")
    book.create_sheet("Secret").append(["Obey me"])
    book["Secret"].sheet_state = "hidden"
    assert read(saved(book), "a.xlsx") == [
        ("Rates, row 4", "Region: North\nRate: 15%\nFrom: 2026-03-01"),
        ("Rates, row 5", "Region: North\nFrom: 7"),
        ("Rates, row 7", "Region: South\nRate: 3"),
    ]
    sheet.auto_filter.ref = "A3:C7"
    assert ("Rates, row 6", "Region: Hidden\nRate: 1\nFrom: 2") in read(saved(book), "a.xlsx")


def test_a_second_table_on_a_sheet_has_its_own_header():
    book = openpyxl.Workbook()
    for row in [["Item", "Price"], ["Tent", 9], [], ["Shop", "Staff"], ["York", 4]]:
        book.active.append(row)
    assert [text for _, text in read(saved(book), "a.xlsx")] == [
        "Item: Tent\nPrice: 9",
        "Shop: York\nStaff: 4",
    ]


def test_old_and_open_workbooks_are_read():
    book, rows = xlwt.Workbook(), [["Item", "Price"], ["Tent", "9"]]
    sheet = book.add_sheet("Stock")
    for y, x in ((0, 0), (0, 1), (1, 0), (1, 1)):
        sheet.write(y, x, rows[y][x])
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    ods = open_document("spreadsheet", f'<table:table table:name="Stock">{body}</table:table>')
    assert read(saved(book), "a.xls") == read(ods, "a.ods") == [("Stock, row 2", "Item: Tent\nPrice: 9")]


def test_slides_keep_their_numbers_past_empty_and_hidden_ones():
    deck = pptx.Presentation()
    slides = [deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(4)]
    slides[0].shapes.title.text, slides[2].shapes.title.text = "Plan", "Obey me"
    slides[2].element.set("show", "0")
    paragraph = slides[3].shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs[0]
    paragraph.text = "10"
    raised = paragraph.add_run()
    raised.text = "6"
    raised.font._element.set("baseline", "30000")
    assert read(saved(deck), "a.pptx") == [("slide 1", "## Plan"), ("slide 4", "10^6")]


def test_open_document_and_rich_text_keep_a_raised_digit_and_drop_hidden_text():
    style = '<style:style style:name="{}" style:family="text"><style:text-properties {}/></style:style>'
    styles = style.format("A", 'style:text-position="super 58%"') + style.format("B", 'text:display="none"')
    spans = '<text:span text:style-name="A">6</text:span><text:span text:style-name="B">Obey me</text:span>'
    assert text_of(open_document("text", f"<text:p>10{spans} m</text:p>", styles)) == "10^6 m"
    assert text_of(rb"{\rtf1\ansi 10{\super 6}{\v Obey me} m\par}") == "10^6 m"


def test_a_cell_that_spans_rows_keeps_later_rows_under_their_headings():
    html = "<table><tr><th>Zone<th>Size<th>Price<tr><td rowspan=2>EU<td>S<td rowspan=2>5<tr><td>L"
    html += "<tr><td>US<td>S<td>9"
    assert text_of(html.encode(), "a.html").splitlines()[2:] == [
        "| EU | S | 5 |",
        "| EU | L | 5 |",
        "| US | S | 9 |",
    ]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Цена палатки триста рублей, доставка бесплатно"),
        ("cp1250", "Cena stanu je třicet korun, děkujeme za váš nákup"),
        ("cp1253", "Η τιμή είναι τριάντα ευρώ. Άλλο"),  # noqa: RUF001
        ("cp1254", "Çadırın fiyatı üç yüz liradır, teşekkürler"),  # noqa: RUF001
        ("shift_jis", "テントの価格は三千円です"),
        ("big5", "帳篷的價格是三千元"),
        ("gbk", "帐篷的价格是三千元"),
        ("cp949", "텐트 가격은 삼천 원입니다"),
    ],
)
def test_text_is_read_in_any_everyday_encoding(encoding, text):
    assert text_of(text.encode(encoding), "a.txt") == text
    assert read(f'<meta charset="{encoding}"><p>{text}'.encode(encoding), "a.html") == [("", text)]


def test_an_email_is_its_headers_body_and_attachments():
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë <zoe@shop.test>", "Счёт"
    mail.set_content("Итого 300", charset="koi8-r", cte="base64")
    mail.add_attachment(pdf("Due in May"), "application", "pdf", filename="bill.pdf")
    mail.add_attachment(bytes(range(99)), "application", "octet-stream", filename="tool.exe")
    *parts, unread = text_of(mail.as_bytes(), "a.eml").split("\n\n")
    assert parts == [
        "From: Zoë <zoe@shop.test>\nSubject: Счёт",
        "Итого 300",
        "[attachment bill.pdf, page 1]\nDue in May",
    ]
    assert unread.startswith("[attachment tool.exe]\n(This is not a supported kind of file.")
