"""A PDF, page by page. pdfplumber says where each character and rule is, and `layout` reads from that."""

import io
import math
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any

import pdfplumber
from pdfminer.pdftypes import resolve1
from pdfminer.utils import decode_text

from rondel.common import jsontext
from rondel.documents.blocks import Block, check_unpacked, with_scripts
from rondel.documents.layout import Box, PageLayout

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)} | {0: ""}
_RULES = 5_000  # More than this is a drawing, in which no table is looked for.
_IMAGE_PIXELS = 1_568  # Providers scale a longer side down to about this.


def read(data: bytes, images: int) -> Iterator[Block]:
    """A scanned page is passed over. The first `images` of those are drawn."""
    header: list[Box] = []
    with pdfplumber.open(io.BytesIO(data)) as pdf:
        parts = (resolve1(part) for page in pdf.pages for part in page.page_obj.contents)
        check_unpacked(len(part.get_data()) for part in parts if part)
        for page in pdf.pages:
            place, layout = (
                f"page {page.page_number}",
                PageLayout(list(map(_box, page.edges[:_RULES])), header),
            )
            known = sum(not char["text"].startswith("(cid:") for char in page.chars)
            garbled = known < 0.7 * len(page.chars)  # Its fonts do not say which letters they draw.
            for block in () if garbled else _blocks(page, layout):
                yield Block(_clean(block.text), place=place, head=_clean(block.head))
            # A scan may have a little text stamped on it, and letters may be drawn as curves.
            pictured = sum(one["width"] * one["height"] for one in page.images) > page.width * page.height / 2
            if garbled or (pictured and known < 100) or (not known and (page.images or page.curves[20:])):
                file, resolution = io.BytesIO(), 72 * _IMAGE_PIXELS / max(page.width, page.height)
                if (images := images - 1) >= 0:
                    page.to_image(resolution, antialias=True).original.save(file, "JPEG", quality=80)
                yield Block("(This is a scan or a picture.)", place=place, unread=True, image=file.getvalue())
            header = layout.header
            page.close()


def _blocks(page: Any, layout: PageLayout) -> Iterator[Block]:
    turned: dict[int, list[Box]] = {}
    # The rules that run a little above a baseline, and so strike out the text that they cross.
    through = cache(lambda base, em: [rule for rule in layout.flat if 0.15 < (base - rule.top) / em < 0.45])
    for order, char in enumerate(page.chars):
        angle = round(math.degrees(math.atan2(char["matrix"][1], char["matrix"][0])) / 10) * 10 % 360
        turned.setdefault(angle, []).append(box := _box(char, angle, order))
        rules = through(char["bottom"] + char["y0"] - char["matrix"][5], box.em) if angle == 0 else ()
        if box.text.strip() and any(rule.overlap(box) > box.em / 5 for rule in rules):
            box.text = f"~~{box.text}~~"
    words = [*layout.joined(turned.pop(0, [])), *_fields(page)]
    # Shading is no grid, or a striped table would be cut into its stripes.
    ruled = page.filter(lambda one: one.get("stroke", True) or min(one["width"], one["height"]) < 4)
    for grid in ruled.find_tables() if len(page.edges) < _RULES else ():
        *cells, whole = (Box(x0, x1, y0, y1) for x0, y0, x1, y1 in [*grid.cells, grid.bbox])
        words = layout.with_grid(words, cells, whole)
    yield from layout.flow(words)
    for angle, chars in turned.items():
        slanted, sideways = Block("".join(char.text for char in chars)), PageLayout([], [])
        yield from [slanted] if angle % 90 else sideways.flow(sideways.joined(chars))


def _box(drawn: Any, angle: int = 0, order: int = 0) -> Box:
    x0, x1, y0, y1 = drawn["x0"], drawn["x1"], drawn["top"], drawn["bottom"]
    sides = {90: (-y1, -y0, x0, x1), 180: (-x1, -x0, -y1, -y0), 270: (y0, y1, -x1, -x0)}
    text = "\ufffd" if drawn.get("text", "").startswith("(cid:") else drawn.get("text") or " "
    return Box(*sides.get(angle, (x0, x1, y0, y1)), text, order)


def _clean(text: str) -> str:
    return jsontext.well_formed(with_scripts(text.replace("~~~~", ""))).translate(_LIGATURES)


def _fields(page: Any) -> Iterator[Box]:
    """What was filled into a form or typed onto the page, each at its place."""
    for note in map(resolve1, resolve1(page.page_obj.annots) or ()):
        if not isinstance(note, dict) or resolve1(note.get("F", 0)) & 2:  # The flag hides it.
            continue
        field = (resolve1(note.get("Parent")) or {}) | note
        typed = "Contents" if _string(note.get("Subtype")) == "FreeText" else "V"
        value = _string(field.get("AS") if _string(field.get("FT")) == "Btn" else field.get(typed))
        if value and value != "Off":
            name = _string(field.get("TU") or field.get("T")) if typed == "V" else ""
            x0, y0, x1, y1 = map(resolve1, resolve1(note["Rect"]))
            middle = page.height - (y0 + y1) / 2
            yield Box(x0, x1, middle - 5, middle + 5, f"[{name}: {value}]" if name else value)


def _string(value: Any) -> str:
    if isinstance(value := resolve1(value), list):
        return ", ".join(map(_string, value))
    return " ".join(str(decode_text(value) if type(value) is bytes else getattr(value, "name", "")).split())
