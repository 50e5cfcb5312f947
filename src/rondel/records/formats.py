"""The audit as JSON Lines and as CSV."""

import csv
import io
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any, Literal

from rondel.common import jsontext
from rondel.store.audit import FIELDS

Format = Literal["jsonl", "csv"]

# Inside a cell too, because a spreadsheet that splits on semicolons takes no notice of our quotes.
_FORMULA = re.compile(r"""(^|[;,\t\r\n])(?=[\s"\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


async def lines(rows: AsyncIterable[dict[str, Any]], format: Format) -> AsyncIterator[str]:
    if format == "csv":
        yield _csv(FIELDS)
    async for row in rows:
        yield _csv(row.values()) if format == "csv" else json.dumps(row) + "\n"


def _csv(values: Iterable[Any]) -> str:
    cells = ["" if one is None else one if isinstance(one, str) else json.dumps(one) for one in values]
    line = io.StringIO()
    csv.writer(line).writerow(_FORMULA.sub(r"\1'", jsontext.well_formed(cell)) for cell in cells)
    return line.getvalue()
