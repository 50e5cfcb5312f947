"""The audit as JSON Lines and as CSV, and the lines of any CSV file."""

import csv
import io
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any, Literal

from rondel.common import jsontext
from rondel.store.access.audit import FIELDS

Format = Literal["jsonl", "csv"]

# Inside a cell too, because a spreadsheet that splits on semicolons takes no notice of our quotes.
_FORMULA = re.compile(r"""(^|[;,\t\r\n])(?=[\s"\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


async def lines(rows: AsyncIterable[dict[str, Any]], format: Format) -> AsyncIterator[str]:
    if format == "csv":
        yield csv_line(FIELDS)
    async for row in rows:
        yield csv_line(row.values()) if format == "csv" else json.dumps(row) + "\n"


def csv_line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: Any) -> str:
    """No text can pass for a formula. A number below zero is still a number."""
    text = "" if value is None else jsontext.as_text(value)
    return text if isinstance(value, int | float) else _FORMULA.sub(r"\1'", jsontext.well_formed(text))
