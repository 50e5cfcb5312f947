"""A PDF page's lines, columns and tables, found from where its text stands. An em is the text's height."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations, pairwise, takewhile
from statistics import median

from rondel.documents.blocks import AMOUNT, NUMBER, Block, shifted, spread

_RIGHT_TO_LEFT = "\u0590-\u065f\u066a-\u06ef\u06fa-\u08ff\ufb1d-\ufdcf\ufe70-\ufefc"
_BULLET = re.compile(r"\W|\(?\w{1,3}[.)]|\d+(\.\d)+")


@dataclass(slots=True)
class Box:
    left: float
    right: float
    top: float
    bottom: float
    text: str = ""
    order: int = 0  # When it was drawn.
    grid: "Grid | None" = None  # Set on a ruled table, which stands among the lines as one box.

    @property
    def em(self) -> float:
        return 10 if self.grid else max(self.bottom - self.top, 1)

    def overlap(self, other: "Box") -> float:
        return min(self.right, other.right) - max(self.left, other.left)

    def level_with(self, other: "Box") -> bool:
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared > 0.45 * min(self.em, other.em) and not (self.grid or other.grid)

    def holds(self, other: "Box") -> bool:
        x, y = (other.left + other.right) / 2, (other.top + other.bottom) / 2
        return self.left <= x < self.right and self.top <= y < self.bottom


Line = list[Box]
Grid = tuple[Line, list[list[str]]]  # A table's columns and rows.


class PageLayout:
    def __init__(self, rules: list[Box], header: Line) -> None:
        """`header` is that of the last table on the page before, which may go on here."""
        self._upright = [rule for rule in rules if rule.right - rule.left < 1 and rule.em > 4]
        self.flat = [rule for rule in rules if rule.right - rule.left > 4 and rule.em <= 1]
        self._carried, self.header = header, Line()

    def joined(self, boxes: Iterable[Box], reach: float = 0.12) -> list[Box]:
        """Joins each box to the one before it, if that is within `reach` ems and in the same cell."""
        joined = [Box(0, 0, 0, 0, " ")]
        for old, box in pairwise(chain(joined[:1], boxes)):
            last, shift = joined[-1], abs(box.left - old.left) + abs(box.top - old.top)
            if box.text.isspace() or (box.text == old.text and shift < box.em / 8):  # Drawn twice, for bold.
                continue
            gap, rise = (box.left - last.right) / last.em, (last.bottom - box.bottom) / last.em
            near = ((small := box.em < 0.9 * last.em) and -0.6 < rise < 0) or last.level_with(box)
            if not (near and -0.3 < gap < reach) or old.text.isspace() or self._parted(last, box, gap):
                joined.append(replace(box))
                continue
            way = "super" if rise > (0.2 if small else 0.35) else "sub" if rise < -0.05 and small else ""
            text = shifted(box.text, way) if gap < 0.2 else box.text
            last.text += " " * (gap > 0.12 or (len(text) > 1 and (last.text[-1] + text[0]).isdigit())) + text
            last.right = max(last.right, box.right)
            last.top, last.bottom = (box.top, box.bottom) if box.em > last.em else (last.top, last.bottom)
        return joined[1:]

    def _parted(self, last: Box, box: Box, gap: float) -> bool:
        amounts = (
            NUMBER.fullmatch(one.text) and re.search(r"[.,/]\d|\d[%)]", one.text) for one in (last, box)
        )
        between = (rule for rule in self._upright if last.right - 0.5 < rule.left < box.left + 0.5)
        return gap > 0.12 and (all(amounts) or any(map(box.level_with, between)))

    def _lines(self, words: Iterable[Box]) -> list[Line]:
        """From top to bottom, each with its phrases from left to right."""
        lines: list[Line] = []
        for word in sorted(words, key=lambda word: word.top * 2 if word.grid else word.top + word.bottom):
            if not lines or not word.level_with(lines[-1][0]):
                lines.append([])
            lines[-1].append(word)
        lines = [self.joined(sorted(line, key=lambda word: word.left), 0.75) for line in lines]
        # A justified line has wide gaps too. It is known by ending just where whole lines of prose do.
        prose = {(round(box.left), round(box.right)) for box in chain(*lines) if box.text.count(" ") > 2}
        for line in lines:
            for first, last in combinations(line[:40], 2):
                if (round(first.left), round(last.right)) in prose and first in line and last in line:
                    run = slice(line.index(first), line.index(last) + 1)
                    line[run] = line[run] if _has_amount(line[run]) else self.joined(line[run], 5)
        return lines

    def with_grid(self, words: list[Box], cells: list[Box], whole: Box) -> list[Box]:
        """Puts a ruled table in place of its words, unless the rules enclose only parts of it."""
        xs, ys = sorted({cell.left for cell in cells}), sorted({cell.top for cell in cells})
        across = (r for r in self.flat if r.overlap(whole) > 0 and ys[0] + 3 < r.top < whole.bottom - 3)
        if len(xs) < 2 or len(ys) < 2 or any(r.left < xs[0] - 9 or r.right > whole.right + 9 for r in across):
            return words
        inside, placed = [word for word in words if whole.holds(word) and not word.grid], []
        for cell in cells:
            lines = self._lines(filter(cell.holds, inside))
            # Several figures or rows in one cell mean that the rows have no rules between them.
            if sum(_has_amount(line[-1:]) for line in lines) > 1 or len(lines) > 4 * len(ys):
                return words
            rows = [n for n, y in enumerate(ys) if cell.top <= y < cell.bottom - 1]
            columns = [n for n, x in enumerate(xs) if cell.left <= x < cell.right - 1]
            placed.append((rows, columns, " ".join(map(_text, lines))))
        whole.grid = [Box(x + 2, end - 2, 0, 0) for x, end in pairwise([*xs, whole.right])], spread(placed)
        rest = [word for word in words if word.grid or not any(cell.holds(word) for cell in cells)]
        return [*rest, whole] if sum(map(any, whole.grid[1])) > 1 else words

    def flow(self, words: list[Box]) -> Iterator[Block]:
        parts, text, at = _columns(lines := self._lines(words), self._upright), "", 0
        yield from chain(*map(self.flow, parts))
        while not parts and at < len(lines):
            line, end = lines[at], _table_end(lines, at)
            if line[0].grid or end > at + 1:
                yield from (Block(text.strip()), self._table(*(line[0].grid or self._cells(lines[at:end]))))
                text = ""
            else:
                text += ("\n\n" if at and _gap(lines[at - 1], line) > 0.7 else "\n") + _text(line)
            at = end
        yield Block(text.strip())

    def _cells(self, lines: list[Line]) -> Grid:
        """A table that has no grid. Its fullest lines say where the columns are."""
        columns: Line = []
        for box in chain(*sorted(lines, key=len, reverse=True)):
            if not (under := [column for column in columns if column.overlap(box) > 0]):
                columns = sorted([*columns, replace(box)], key=lambda column: column.left)
            elif len(under) == 1:
                under[0].left, under[0].right = min(under[0].left, box.left), max(under[0].right, box.right)
        # The header has no amounts. It ends at a rule, or else with the first line that is nearly full.
        lead = [*enumerate(takewhile(lambda line: not _has_amount(line), lines[:-1][:5]), 1)]
        rules = [rule.top for rule in self.flat if rule.overlap(columns[0]) > 0]
        ruled = (n for n, line in lead if any(line[0].top + 3 < y < lines[n][0].top + 2 for y in rules))
        depth = next(chain(ruled, (n for n, line in lead if len(line) > 0.7 * len(columns))), 1)
        rows = [[""] * len(columns)]
        for n, line in enumerate(lines):
            overlaps = [[column.overlap(box) for column in columns] for box in line]
            homes = [each.index(max(each)) for each in overlaps]
            goes_on = (len(line) == 1 and homes[0]) or all(box.text[0].islower() for box in line)
            wrapped = goes_on and all(" " in rows[-1][home] for home in homes) and not _has_amount(line)
            # A cell that is centred in its row starts above the row's other cells.
            begun = n > depth and not rows[-1][0] and sum(map(bool, rows[-1])) == len(lines[n - 1]) == 1
            begun = begun and _gap(lines[n - 1], line) < _gap(*lines[n - 2 : n]) - 0.2
            if n == depth or (n > depth and not begun and not (wrapped and _gap(lines[n - 1], line) < 0.4)):
                rows.append([""] * len(columns))
            for box, home, each in zip(line, homes, overlaps, strict=True):
                for at in [at for at, size in enumerate(each) if at == home or (size > 0 and n < depth - 1)]:
                    rows[-1][at] = f"{rows[-1][at]} {_text([box])}".strip()
        # A heading set to the left of numbers that are set to the right has made two columns of one.
        for at in range(len(columns) - 1) if lead else ():
            headed = [at + n for n, name in enumerate(rows[0][at : at + 2]) if name]
            if at + 1 < len(columns) and len(headed) == 1 and not any(row[headed[0]] for row in rows[1:]):
                columns[at].right = columns.pop(at + 1).right
                rows = [[*row[:at], row[at] + row[at + 1], *row[at + 2 :]] for row in rows]
        return columns, rows

    def _table(self, columns: Line, rows: list[list[str]]) -> Block:
        """A table that starts with amounts has no header of its own."""
        first = [replace(column, text=text) for column, text in zip(columns, rows[0], strict=False)]
        above = [[old.text for old in self._carried if old.overlap(new) > 0] for new in columns]
        if headed := not _has_amount(first):
            self._carried, self.header = [], first
        elif headed := all(len(names) == 1 for names in above) and len(columns) > len(self._carried) / 2:
            self.header, rows = self._carried, [[names[0] for names in above], *rows]
        top, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
        head = f"{top}\n|{' --- |' * len(rows[0])}" if headed else ""
        return Block("\n".join([head or top, *body]), head=head)


def _has_amount(line: Line) -> bool:
    return any(AMOUNT.fullmatch(box.text) for box in line)


def _gap(above: Line, below: Line) -> float:
    return (min(box.top for box in below) - max(box.bottom for box in above)) / min(above[0].em, below[0].em)


def _text(line: Line) -> str:
    text, other = " ".join(box.text for box in line), rf"[^\W{_RIGHT_TO_LEFT}]"
    # Hebrew and Arabic were read from the left, though the numbers and Latin words in them were right.
    backwards = 2 * len(re.findall(f"[{_RIGHT_TO_LEFT}]", text)) > len(re.findall(r"[^\W\d]", text))
    return "".join(re.findall(rf"{other}(?:[.,:/ -]?{other})*%?|.", text)[::-1]) if backwards else text


def _columns(lines: list[Line], rules: list[Box]) -> list[list[Box]]:
    """What is above, left of, right of and below the tallest gutter between two columns of the page."""
    best, parts = 0, []
    starts = Counter(round(box.left) - 1 for line in lines for box in line)
    apart = [_gap(*pair) > 2 for pair in pairwise(lines)]
    for x in sorted(x for x, count in starts.most_common(30) if count > 1):
        crossed = [any(box.left < x < box.right for box in line) for line in lines]
        breaks = {n + 1 for n, far in enumerate(apart) if far or crossed[n] or crossed[n + 1]}
        # A long rule down the gutter starts where the columns do, below the page's header.
        tops = [rule.top for rule in rules if x - 30 < rule.left < x + 2 and rule.em > 200]
        breaks |= {sum(line[0].bottom < top + 3 for line in lines) for top in tops}
        for first, last in pairwise(sorted({0, *breaks, len(lines)})):
            left = [[box for box in line if box.left < x] for line in lines[first:last]]
            right = [[box for box in line if box.left >= x] for line in lines[first:last]]
            if last - first > best and _independent([*filter(None, left)], [*filter(None, right)], len(left)):
                best, parts = len(left), [[*chain(*s)] for s in (lines[:first], left, right, lines[last:])]
    return parts


def _independent(left: list[Line], right: list[Line], lines: int) -> bool:
    """Whether two sides are columns of the page, and not columns of one table."""
    if (fewest := min(len(left), len(right))) < 3:
        return False
    drawn = [sorted(box.order for box in chain(*side)) for side in (left, right)]
    in_turn = drawn[0][-len(drawn[0]) // 10 - 1] < drawn[1][len(drawn[1]) // 10]
    widths = [[(box.right - box.left) / box.em for box in chain(*side)] for side in (left, right)]
    prose = min(sum(width for width in side if width > 8) / (sum(side) or 1) for side in widths)
    if in_turn and (prose > 0.5 or len(left) + len(right) - lines < fewest / 2):
        return True
    even = min(map(median, widths)) > 0.8 * max(map(median, widths))
    headed = all(side[0] < 0.7 * median(side) for side in widths)
    wordy = prose > 0.9 or all(box.text.count(" ") > 1 for box in chain(*left, *right))
    return (wordy and even and not headed) or (_is_list(left) and _is_list(right))


def _is_list(side: list[Line]) -> bool:
    """Titles, each over names with figures, and no header that runs across."""
    rows = sum(not _has_amount(line[:1]) and _has_amount(line[-1:]) for line in side)
    return len(side[0]) < max(map(len, side)) and rows > len(side) / 3 and min(map(len, side[1:])) < 3


def _table_end(lines: list[Line], start: int) -> int:
    """Where the table that starts at this line ends: at the next line, if there is none."""
    fullest, end, rows = lines[start], start + 1, 0
    if len(fullest) < 2 or (len(fullest) == 2 and _BULLET.fullmatch(fullest[0].text)):
        return end
    for at, line in enumerate(lines[end:], end):
        fewer, more = (line, fullest) if rows or len(line) < len(fullest) else (fullest, line)
        gap, bridges = _gap(lines[at - 1], line), any(sum(a.overlap(b) > 0 for b in more) > 1 for a in fewer)
        # After a break, words alone head another table. A lone title does so if this table has no header.
        words = rows and _has_amount(lines[end - 1]) and not _has_amount(line)
        anew = words and (len(line) > max(1, 0.7 * len(fullest)) or _has_amount(lines[start]))
        if line[0].grid or gap > 3 or at - end > 3 or (bridges and (gap > 1 or (len(line) == 1 and rows))):
            break
        if anew and (at > end or gap > 1.5 * _gap(*lines[start : start + 2]) + 0.5):
            break
        if len(line) > 1 or line[0].left > fullest[0].right:
            end, rows, fullest = at + 1, rows + (len(line) > 1), max(line, fullest, key=len)
    return end if rows else start + 1
