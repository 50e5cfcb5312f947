"""Rows in columns, which stay straight where a character is twice as wide."""

from collections.abc import Sequence

from rondel.cli.terminal import Terminal, harmless

Cell = str | tuple[str, str]  # Text, or text and its style.

_GAP = 2


def print_table(terminal: Terminal, rows: Sequence[Sequence[Cell]]) -> None:
    widths = column_widths(rows)
    for row in rows:
        padded = ((cell, " " * (width - _width(cell))) for cell, width in zip(row, widths, strict=True))
        terminal.print(*(piece for pair in padded for piece in pair))


def column_widths(rows: Sequence[Sequence[Cell]]) -> list[int]:
    """Each with the gap that follows it."""
    return [max(map(_width, column)) + _GAP for column in zip(*rows, strict=True)]


def _width(cell: Cell) -> int:
    from rich.cells import cell_len

    return cell_len(harmless(cell if isinstance(cell, str) else cell[0]))
