"""Real PDF and Word files, made by the libraries that write them."""

import io

import docx
from reportlab.pdfgen.canvas import Canvas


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
