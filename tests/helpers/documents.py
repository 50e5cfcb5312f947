"""Real PDF and Word files, made by the libraries that write them."""

import io
import zlib

import docx
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from rondel.documents.kinds import blocks_of, shown
from rondel.knowledge.chunks import chunks


def read(data, name):
    """The places and texts of a file's passages."""
    data = data.encode() if isinstance(data, str) else data
    return [(chunk.place, chunk.text) for chunk in chunks(blocks_of(data, name))]


def text_of(data, name=None, media_type=None):
    return shown(data, name, media_type or "")[0]


def drawn(*pages):
    """Each page is a function that draws on a canvas."""
    canvas = Canvas(file := io.BytesIO())
    for page in pages:
        page(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def scanned(canvas):
    canvas.drawImage(ImageReader(Image.new("RGB", (60, 80), "red")), 0, 0, 595, 842)


def pages_sharing(content, count):
    """A small file whose pages all draw the same compressed content."""
    packed = zlib.compress(content, 9)
    kids = b" ".join(b"%d 0 R" % (4 + number) for number in range(count))
    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]/MediaBox[0 0 595 842]%s>>" % (count, kids, font),
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(packed), packed),
        *[b"<</Type/Page/Parent 2 0 R/Contents 3 0 R>>"] * count,
    ]
    data, index = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, one in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, one)
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, len(data))
    return data + index + trailer


def heavy_pdf():
    return pages_sharing(b"0 0 m 1 1 l S\n" * 66_667 + b"BT /F 9 Tf (x) Tj ET", 20)


def pdf(*pages, **options):
    file = io.BytesIO()
    canvas = Canvas(file, **options)
    for page in pages:
        for number, line in enumerate(page.splitlines()):
            canvas.drawString(50, 780 - 14 * number, line)
        canvas.rect(10, 10, 20, 20)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def word(*paragraphs, edit=lambda document: None):
    """A paragraph is its text, or its text and its style."""
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(*([paragraph] if isinstance(paragraph, str) else paragraph))
    edit(document)
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()
