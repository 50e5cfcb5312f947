"""A text file as the model sees it, changed so that every other byte stays as it was."""

import bisect
import codecs
import difflib
import re
from collections.abc import Iterator

from rondel.common.errors import ToolError
from rondel.reading.text import encoding_of

# These codecs drop a byte order mark, or write their own. Their twins keep the file's.
_BY_MARK = {
    "utf-8-sig": {b"": "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", b"": "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", b"": "utf-32-be"},
}
_CONTEXT = 3
# Old lines times new lines. Past this, finding the shortest diff may take minutes.
_DIFF_WORK = 25_000_000


def unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    """With their endings. `splitlines` would also break at form feeds, where no editor does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


class TextFile:
    def __init__(self, data: bytes, path: str) -> None:
        self._data = data
        self._path = path
        codec = codecs.lookup(encoding_of(data)).name
        twins = _BY_MARK.get(codec, {})
        self._codec = next((twin for mark, twin in twins.items() if data.startswith(mark)), codec)
        whole = data.decode(self._codec, "replace")
        self._saved = whole.lstrip("\ufeff")
        self._mark = whole[: len(whole) - len(self._saved)]
        if "\x00" in self._saved:
            raise ToolError(f"{path} is a binary file of {len(data):,} bytes, not text.")
        self.text = unix(self._saved)

    def rewritten(self, content: str) -> bytes:
        return self._encode(self._with_endings(content))

    def replaced(self, old: str, new: str, *, everywhere: bool, most_chars: int) -> tuple[bytes, int]:
        """The new file, and the number of replacements."""
        old, new = unix(old), self._with_endings(new)
        count = self.text.count(old) if old else 0
        if not count:
            raise ToolError(f"old_text is not in {self._path}. Read the file, and copy the text exactly.")
        start = self.text.find(old)
        if not everywhere and self.text.find(old, start + 1) >= 0:
            raise ToolError(
                f"old_text is in {self._path} more than once. Add the lines around it, or set replace_all."
            )
        if count * len(new) > most_chars:
            raise ToolError(f"{self._path} would be too large.")
        # Where the text that the model sees is a character shorter than the file.
        pairs = [found.start() - n for n, found in enumerate(re.finditer("\r\n", self._saved))]
        kept, done = [], 0
        while start >= 0:
            end = start + len(old)
            kept.append(self._saved[done : start + bisect.bisect_left(pairs, start)])
            done = end + bisect.bisect_left(pairs, end)
            start = self.text.find(old, end)
        return self._encode(new.join([*kept, self._saved[done:]])), count

    def _with_endings(self, text: str) -> str:
        pairs = self._saved.count("\r\n")
        counts = {"\n": self._saved.count("\n") - pairs, "\r\n": pairs, "\r": self._saved.count("\r") - pairs}
        return unix(text).replace("\n", max(counts, key=counts.__getitem__))

    def _encode(self, text: str) -> bytes:
        if (self._mark + self._saved).encode(self._codec, "replace") != self._data:
            raise ToolError(f"The encoding of {self._path} cannot be kept. Save it as UTF-8.")
        # A file that is all ASCII says nothing of its encoding.
        return encode(
            self._mark + text,
            "utf-8" if self._data.isascii() and self._codec in ("ascii", "cp1252") else self._codec,
            self._path,
        )


def encode(text: str, codec: str, path: str) -> bytes:
    if "\x00" in text:
        raise ToolError("The text has a NUL character. Only text files can be written.")
    try:
        return text.encode(codec)
    except UnicodeEncodeError as error:
        raise ToolError(f"{path} is saved as {codec}, which cannot hold {text[error.start]!a}.") from None


def diff(path: str, before: str | None, after: str) -> str:
    """A unified diff. `before` is None for a new file."""
    # A name with a line break in it must not pass for lines of the diff.
    old, new = (name if name.isprintable() else ascii(name) for name in (f"a/{path}", f"b/{path}"))
    lines = [f"--- {'/dev/null' if before is None else old}\n", f"+++ {new}\n"]
    lines += _hunks(lines_of(before or ""), lines_of(after))
    return "".join(line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    head, tail = max(0, head - _CONTEXT), max(0, tail - _CONTEXT)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    whole = [[("replace", 0, len(old), 0, len(new))]]
    for group in groups if len(old) * len(new) <= _DIFF_WORK else whole:
        first, last = group[0], group[-1]
        yield f"@@ -{_span(head + first[1], head + last[2])} +{_span(head + first[3], head + last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            if tag != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
