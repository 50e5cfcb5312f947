import io
import zipfile

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.lib.pdfencrypt import StandardEncryption

from rondel import ConfigError
from rondel.common import limits
from rondel.documents.kinds import blocks_of, shown

from helpers.documents import pages_sharing, pdf, read, text_of, word


def readable(html, url="https://shop.test/"):
    return shown(html.encode("utf-8", "replace"), None, "text/html", url=url)[0]


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name.replace("_", "/"), data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("", ""),
        (
            "<title>Shop</title><h2>Hours</h2><p>9&nbsp;to <b>6</b><p>Or<br>not",
            "# Shop\n\n## Hours\n\n9 to 6\n\nOr\nnot",
        ),
        ("<title>Shop</title><h1>Shop</h1>", "# Shop"),
        ("<script>a()</script><style>p{}</style><!-- b --><p hidden>c<p style='display: none'>d<p>e", "e"),
        ("See <a href='../a b'> this</a>.", "See [this](https://shop.test/a%20b)."),
        ("<base href='/x/'><a href=y>y</a> <a href='javascript:z()'>z</a>", "[y](https://shop.test/x/y) z"),
        ("<a href='http://[bad'>kept</a>", "[kept](http://[bad)"),
        ("<a href=/p><h2>Post</h2><p>Intro</p></a>", "[Post Intro](https://shop.test/p)"),
        ("<ul><li>a<ol start=3><li>x<li><p>y</ol><li>b</ul>c", "- a\n\n  3. x\n\n  4. y\n\n- b\n\nc"),
        (
            "<table><tr><th>A<th>B<th>C<tr><td colspan=2><p>1<td colspan=²>2|3",
            "| A | B | C |\n| --- | --- | --- |\n| 1 |  | 2\\|3 |",
        ),
        ("<table><tr><td>Menu<td><h2>Title</h2>Body</table>", "Menu\n\n## Title\n\nBody"),
        ("<pre><code>a\n  b</code></pre>10<sup>2</sup> <img alt=Map>", "```\na\n  b\n```\n\n10^2 Map"),
        ("<meta charset=latin1><p>é\x00\ud800</p></html>after", "é?\n\nafter"),
        pytest.param("<font>" * 1_500 + "deep", "deep", id="deep"),
    ],
)
def test_a_page_reads_as_it_looks(html, text):
    assert readable(html, "https://shop.test/help/page") == text


def test_menus_are_in_a_fetched_page_but_not_in_knowledge():
    html = "<nav><a href=/>Home</a></nav><p>Body"
    assert readable(html) == "[Home](https://shop.test/)\n\nBody"
    assert read(html, "a.html") == [("", "Body")]


def test_markdown_is_placed_by_its_real_headings():
    text = "---\ntitle: Guide\n---\nIntro\n\n[**Set** up](x.md)\n---\n"
    text += "```\n# no heading\n```\n### Deep\nEnd\n## Next\n"
    assert read(text, "a.md") == [
        ("Guide", "# Guide\n\ntitle: Guide\n\nIntro"),
        ("Guide > Set up", "## [**Set** up](x.md)\n\n```\n# no heading\n```"),
        ("Guide > Set up > Deep", "### Deep\n\nEnd"),
        ("Guide > Next", "## Next"),
    ]


def test_a_comment_in_long_code_is_no_heading():
    text = "# Top\n\n```\n" + "# comment\n\n" * 20_000 + "```\n\n## After\n\nEnd\n"
    assert {place for place, _ in read(text, "a.md")} == {"Top", "Top > After"}


def test_a_pdf_is_placed_by_page():
    assert read(pdf("One", "", "Three"), "a.pdf") == [("page 1", "One"), ("page 3", "Three")]


def test_a_pdf_that_only_forbids_editing_is_read():
    assert text_of(pdf("Open", encrypt=StandardEncryption("", "owner", canModify=0))) == "[page 1]\nOpen"


def test_a_word_file_keeps_its_structure_with_changes_accepted():
    def edit(document):
        for row, texts in zip(document.add_table(2, 2).rows, [("Size", "Price"), ("S", "9")], strict=True):
            row.cells[0].text, row.cells[1].text = texts
        document.add_paragraph()._p.addprevious(
            parse_xml(
                f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p><w:del><w:r><w:delText>14</w:delText></w:r>"
                "</w:del><w:ins><w:r><w:t>30</w:t></w:r></w:ins><w:r><w:t>-day</w:t></w:r></w:p>"
                "</w:sdtContent></w:sdt>"
            )
        )
        document.sections[0].footer.paragraphs[0].text = "Valid until June"

    data = word(("Shop", "Title"), ("Prices", "Heading 1"), ("Net", "List Bullet"), edit=edit)
    assert read(data, "a.docx") == [
        (
            "Shop > Prices",
            "# Shop\n\n## Prices\n\n- Net\n\n| Size | Price |\n| --- | --- |\n| S | 9 |\n\n30-day",
        ),
        ("Shop > Notes, headers and footers", "## Notes, headers and footers\n\nValid until June"),
    ]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('name,note,price\nCafé,"Light, dry",9\nStove,,35\n', (2, 3)),
        ("name;note;price\r\nCafé;Light, dry;9\r\nStove;;35\r\n", (2, 3)),
        ("name\tnote\tprice\t\nCafé\tLight, dry\t9\t\n\t\t\t\nStove\t\t35\t", (2, 4)),
        ("sep=|\nname|note|price\nCafé|Light, dry|9\nStove||35", (2, 3)),
        ('Stock,,\nExported,today,\n\nname, note, price\nCafé, "Light, dry", 9\nStove,,35\n', (5, 6)),
        ("```csv\nname;note;price\nCafé;Light, dry;9\nStove;;35\n```\n", (3, 4)),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_csv_row_is_a_passage_however_it_was_saved(text, rows, encoding):
    assert read(text.encode(encoding), "a.csv")[-2:] == [
        (f"row {rows[0]}", "name: Café\nnote: Light, dry\nprice: 9"),
        (f"row {rows[1]}", "name: Stove\nprice: 35"),
    ]


def test_a_csv_loses_no_cell_for_want_of_a_header():
    assert read("Tent,9.50\nStove,35\n", "a.csv") == [("row 1", "Tent\n9.50"), ("row 2", "Stove\n35")]
    assert read("a,b\nx,y,more\n", "a.csv") == [("row 2", "a: x\nb: y\nmore")]
    assert read(",Mon,Tue\nAnn,yes,no\n", "a.csv") == [("row 2", "Ann\nMon: yes\nTue: no")]


def test_json_is_read_record_by_record_with_numbers_as_written():
    text = '{"shop": "A\\ud800", "faqs": [{"q": "Cost?", "a": {"usd": 9.50}}, {"tags": ["x", true, null]}]}'
    assert read(text, "a.json") == [
        ("", "shop: A\ufffd"),
        ("faqs[0]", "faqs:\nq: Cost?\na.usd: 9.50"),
        ("faqs[1]", "faqs:\ntags: x, true"),
    ]
    assert read('{"a": 1}\n\n{"a": 2, "a": 3}\n', "a.jsonl") == [("line 1", "a: 1"), ("line 3", "a: 2\na: 3")]


@pytest.mark.parametrize(
    ("data", "name", "media_type", "text"),
    [
        (pdf("Hello"), "a.txt", "text/plain", "[page 1]\nHello"),
        (word("Hello"), "a.pdf", "application/pdf", "Hello"),
        (b"<!DOCTYPE html><p>Hello", None, "application/octet-stream", "Hello"),
        (b"<p>Hello", None, "text/html; charset=utf-8", "Hello"),
        (b"A PDF starts with %PDF-1.7", "a.md", None, "A PDF starts with %PDF-1.7"),
        ("a;é\r\n".encode("utf-16"), "a.csv", "application/vnd.ms-excel", "a;é\n"),
        (b'{"broken": ', "a.json", None, '{"broken": '),
    ],
    ids=range(7),
)
def test_an_attached_file_is_known_by_its_bytes(data, name, media_type, text):
    assert text_of(data, name=name, media_type=media_type) == text


REFUSED = {
    "secret.pdf": (lambda: pdf("x", encrypt="password"), "is encrypted"),
    "cut.pdf": (lambda: pdf("x")[:400], "corrupt PDF"),
    "error.pdf": (lambda: b"<html>404", "does not start as a PDF"),
    "cut.docx": (lambda: word("x")[:900], "corrupt Office"),
    "old.docx": (lambda: bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600), "old Office format"),
    "photos.docx": (lambda: zipped(photo=""), "an archive"),
    "photo.txt": (lambda: b"\x89PNG\r\n\x1a\n", "is an image"),
    "program.txt": (lambda: bytes(range(256)), "not a supported kind"),
    "comma.json": (lambda: b'{"a": 1,\n\n"b"}', "line 3"),
    "deeper.json": (lambda: b"[" * 90_000, "nested more than"),
    "deep.html": (lambda: b"<div>" * 3_000, "nested more than"),
    "quote.csv": (lambda: b'a,b\n1,"open\n3,4\n', "row 2 that is never closed"),
    "large.txt": (lambda: b"a" * 3_000_001, "larger than 3,000,000 bytes"),
    "long.txt": (lambda: b"a" * 100_001, "more than 100,000 characters"),
    "wide.csv": (lambda: b"a" * 20_000 + b",b\n" + b"x,y\n" * 9, "more than 100,000 characters"),
    "packed.docx": (lambda: zipped(word_media=bytes(3_000_001)), "unpacks to more than"),
    "long.docx": (lambda: word("a" * 100_001), "more than 100,000 characters"),
    "packed.pdf": (lambda: pages_sharing(b" " * 3_000_001, 1), "unpacks to more than"),
    "shared.pdf": (lambda: pages_sharing(b" " * 1_000_000, 4), "unpacks to more than"),
    "long.pdf": (
        lambda: pages_sharing(b"BT /F 1 Tf (%s) Tj ET" % (b"ab" * 2_000), 26),
        "more than 100,000 characters",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_file_is_named_with_the_cause(name, monkeypatch, capfd):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 3_000_000)
    monkeypatch.setattr(limits, "DOCUMENT_CHARS", 100_000)
    make, cause = REFUSED[name]
    with pytest.raises(ConfigError, match=f"^{name} .*{cause}"):
        blocks_of(make(), name)
    assert capfd.readouterr() == ("", "")
