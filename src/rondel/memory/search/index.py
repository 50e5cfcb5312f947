"""One person's current memories as arrays, ready to be ranked. It holds none of their text."""

from collections.abc import Collection, Sequence
from operator import add, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondel.embedding.vectors import Floats
from rondel.embedding.words import WordIndex
from rondel.store.transaction import unescape

COLUMNS = "id, at, run_id, thread, speaker, question, terms, coalesce(language, -1)"
VECTOR = np.dtype("<f4")

_Stack = tuple[Floats, NDArray[np.bool_]]  # Vectors, and which rows have one.

_B = 0.75
_BYTES_PER_ROW = 500  # An estimate, for a row's Python objects.


class MemoryIndex:
    vectors: Floats
    embedded: NDArray[np.bool_]
    multilingual: Floats
    has_multilingual: NDArray[np.bool_]

    def __init__(
        self, version: str, next_n: int, found: Sequence[Any], earlier: "MemoryIndex | None", embedder: str
    ) -> None:
        """Each of `found` is `COLUMNS` and two vectors, or None. They follow those of `earlier`. Blocks."""
        self.version, self.next_n, self.embedder = version, next_n, embedder
        # By column, because thousands of kept tuples would set the garbage collector off.
        *new, multilingual, vectors = (list(map(itemgetter(place), found)) for place in range(10))
        self._columns: list[list[Any]] = list(map(add, earlier._columns, new)) if earlier else new
        self.ids, at, self.runs, threads, speakers, question, self.terms, language = self._columns
        self.at = np.array(at, np.float64)
        self.question = np.array(question, np.float32)
        self.words = WordIndex.of_terms(self.terms, b=_B)
        self.language = np.array(language, np.int8)
        first = (earlier.vectors, earlier.embedded) if earlier else None
        self.vectors, self.embedded = _stacked(vectors, first)
        second = (earlier.multilingual, earlier.has_multilingual) if earlier else None
        self.multilingual, self.has_multilingual = _stacked(multilingual, second)

        _, self.thread = _numbered(threads)
        self.is_episode = self.thread > 0
        names, self.speaker = _numbered(speakers)
        self.speakers = WordIndex([unescape(name or "") for name in names])
        # The episodes' rows, thread by thread, in the order in which they were said.
        self.episodes = np.argsort(self.thread, kind="stable")[np.count_nonzero(~self.is_episode) :]
        self.nbytes = self.vectors.nbytes + self.multilingual.nbytes + 2 * self.words.nbytes
        self.nbytes += _BYTES_PER_ROW * (len(self) + 10)

    def __len__(self) -> int:
        return len(self.ids)

    def before(self, ids: Collection[str]) -> dict[str, str]:
        """For each of these that is an episode, the id of the one before it in its thread."""
        later, earlier = self.episodes[1:], self.episodes[:-1]
        is_wanted = np.array([id in ids for id in self.ids])
        follows = (self.thread[later] == self.thread[earlier]) & is_wanted[later]
        return {
            self.ids[one]: self.ids[other]
            for one, other in zip(later[follows], earlier[follows], strict=True)
        }

    def lacks(self, width: int) -> list[str]:
        """The ids of the rows that have no vector to compare with one of this width."""
        usable = self.embedded & (self.vectors.shape[1] == width)
        return [self.ids[row] for row in np.flatnonzero(~usable)]


def _numbered(names: Sequence[str | None]) -> tuple[list[str | None], NDArray[np.intp]]:
    """None is number 0."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys([None, *names]))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))


def _stacked(stored: list[bytes | None], earlier: _Stack | None) -> _Stack:
    """A row without a vector of the common width is zeros."""
    size = earlier[0].shape[1] * VECTOR.itemsize if earlier else 0
    size = size or len(next(filter(None, stored), b""))
    usable = [one if one and len(one) == size else None for one in stored]
    blank = bytes(size)
    vectors = np.frombuffer(b"".join([one or blank for one in usable]), VECTOR)
    vectors = vectors.reshape(len(stored), size // VECTOR.itemsize)
    embedded = np.fromiter(map(bool, usable), np.bool_, len(usable))
    if earlier:
        before = earlier[0] if earlier[0].size else np.zeros((len(earlier[0]), vectors.shape[1]), VECTOR)
        return np.concatenate([before, vectors]), np.concatenate([earlier[1], embedded])
    return vectors, embedded
