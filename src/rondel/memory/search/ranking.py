"""The one ranking of a person's memories.

A fact stands alone, and is found by its meaning. An episode is a line of a conversation: it is found as
much by its words, its speaker and the lines around it.
"""

import functools
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel.embedding.calibration import above
from rondel.embedding.nearest import cosines
from rondel.embedding.words import unread_share
from rondel.memory.search.index import MemoryIndex
from rondel.memory.search.meanings import QueryVectors

Scores = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

# Weights, beside a cosine's 1.
_FACT_WORDS = 0.1
_UNREAD_WORDS = 2.0  # More, for a query that the embedder cannot read.
_EPISODE_BM25 = 0.3
_EPISODE_WORDS = 0.4
_SPEAKER = 0.2
_LENGTH = 0.1
_QUESTION = 0.1
# Shares of other episodes' scores: by distance, of a question just before, and of the thread's best.
_BEFORE = (0.3, 0.1)
_AFTER = (0.1, 0.1)
_REPLY = 0.2
_THREAD = 0.5
# Where both match as well, the fact comes first. A bare question says little about whoever asked it.
_EPISODE = 0.9
_BARE_QUESTION = 0.5

# Without a floor, decay buries everything that is a few months old.
_HALF_LIFE = 30 * 86_400
_FLOOR = 0.9

# With a cosine this high, two memories share a subject. The newer goes first if it matches nearly as well.
# Episodes are wordier than facts, and a speaker's name makes any two lines alike.
_SAME_SUBJECT = (0.48, 0.65, 0.85)  # A fact, an episode, either with a speaker.
_NEARLY_AS_WELL = 0.7
_NEARLY_AS_WELL_BY_WORDS = 0.6
_LOOK_AHEAD = 20
_MOST_COMPARED = 200
# A query that names the old choice matches its opposite far less well. So after a year, the memories that
# are most like an old one pass it more easily. Those under this share of its cosine are about something else.
_LONG_AFTER = 365 * 86_400
_SUCCEEDS = (0.5, 0.58)  # The least cosine between the two, without a speaker and with one.
_STILL_A_MATCH = 0.42
_MOST_SUCCESSORS = 2
_MOST_SUCCEEDED = 10

# A match needs this cosine, or this share of the query's words, to be
_STRONG = (0.22, 0.5)  # worth a place in a prompt,
_SURE = (0.8, 0.99)  # or the very thing that the query describes.
# The multilingual model finds opposites very alike, so it is sure only with this share of the words.
_SURE_ACROSS = 0.5
# A match is also weak beside a fact whose cosine is twice its own.
_OF_THE_BEST = 0.5
# An unspaced query keeps its common words, so one shared word is a smaller share of it.
_STRONG_UNREAD = 0.15
# No list leaves out the common words of other languages, so their shared words count for less.
_FOREIGN_WORDS = 0.4
_UNREAD_ACROSS = 0.1  # How much of an unspaced query the multilingual model is taken to miss.
# Texts that the embedder cannot read all look alike to it. From this share on, a cosine proves nothing.
_MOSTLY = 0.5


class Ranked(NamedTuple):
    id: str
    score: float
    why: dict[str, float]


class Match:
    """How well each memory in an index matches a query. It all blocks."""

    def __init__(self, index: MemoryIndex, query: str, asked: QueryVectors) -> None:
        self.index = index
        self._bm25, self.words = index.words.shared(query)
        self.gains: dict[str, float] = {}  # The reranker's, by id.
        self._query, self._baseline = query, asked.baseline
        self._has_meaning = asked.vector is not None
        self._unread = self._unspaced = unread_share(query, index.embedder)
        self._across = asked.across.rows if asked.across else np.zeros(len(index), np.bool_)
        self._word_weight = 1.0
        self.meaning: Scores = np.zeros_like(self.words)
        if asked.vector is not None:
            self.meaning = above(cosines(index.vectors, asked.vector), asked.baseline)
        if asked.across:
            second = cosines(index.multilingual, asked.across.vector)
            self.meaning = np.where(self._across, second, self.meaning)
            if asked.across.is_foreign:
                self._unread, self._word_weight = _UNREAD_ACROSS * self._unspaced, _FOREIGN_WORDS
        self._alone: dict[str, Scores] = {
            "meaning": self.meaning,
            "words": self.words * (_FACT_WORDS + _UNREAD_WORDS * self._unread if self._has_meaning else 1),
        }
        self.alone: Scores = self._alone["meaning"] + self._alone["words"]

    def strong(self) -> Mask:
        """An old memory brings its successors, or a prompt would show only what is out of date."""
        best = self.meaning[~self.index.is_episode].max(initial=0)
        words = _STRONG[1] + (_STRONG_UNREAD - _STRONG[1]) * self._unspaced
        strong = self._reaches(max(_STRONG[0], _OF_THE_BEST * float(best)), words)
        for newer, older in self._successions:
            strong[newer] |= strong[older]
        return strong

    def sure(self) -> Mask:
        if self._unspaced >= _MOSTLY:
            return self.words >= _SURE[1]
        in_meaning_too = (self.meaning >= _STRONG[0]) | (not self._has_meaning)
        by_meaning = (self.meaning >= _SURE[0]) & (~self._across | (self.words >= _SURE_ACROSS))
        return by_meaning | ((self.words >= _SURE[1]) & in_meaning_too)

    def _reaches(self, meaning: float, words: float) -> Mask:
        return (self.meaning >= meaning) | (self.words >= words) if self._has_meaning else self.words > 0

    def closest(self, among: Mask, k: int) -> list[Ranked]:
        """By likeness alone, whatever their age or surroundings."""
        return self._ranked(self._alone, self._top(self.alone, among, k))

    def best(self, k: int, among: Mask | None = None, skip_runs: Collection[str] = ()) -> list[Ranked]:
        index = self.index
        if among is None:
            among = np.ones(len(index), np.bool_) if self._has_meaning else self.strong()
        if skip_runs:
            among = among & ~(index.is_episode & np.array([run in skip_runs for run in index.runs], np.bool_))
        parts = {name: np.where(index.is_episode, 0, part) for name, part in self._alone.items()}
        if among[index.episodes].any():
            for name, part in self._episode_parts(among[index.episodes]).items():
                parts.setdefault(name, np.zeros(len(index)))[index.episodes] = part
        scores = np.sum(list(parts.values()), axis=0, dtype=np.float64)
        age = np.maximum(time.time() - index.at, 0)
        parts["age"] = -np.maximum(scores, 0) * (1 - _FLOOR) * (1 - 0.5 ** np.minimum(age / _HALF_LIFE, 50))
        scores += parts["age"]
        if self.gains:
            parts["rerank"] = np.array([self.gains.get(id, 0) for id in index.ids])
            scores += parts["rerank"]
        rows = self._top(scores, among, k + _LOOK_AHEAD)
        late = {newer for newer, _ in self._successions if among[newer]} - set(rows.tolist())
        rows = np.concatenate([rows, np.array(sorted(late), np.intp)])
        parts["newer"] = self._lifts(scores, rows)
        rows = rows[np.argsort(-(scores + parts["newer"])[rows], kind="stable")]
        return self._ranked(parts, rows[:k])

    def _episode_parts(self, wanted: Mask) -> dict[str, Scores]:
        """In the order of `index.episodes`, and on the scale of the facts' scores."""
        index, episodes = self.index, self.index.episodes
        bm25 = self._bm25[episodes]
        meaning = self.meaning[episodes]
        words = _EPISODE_BM25 * bm25 / max(bm25.max(), 1e-9)
        words += (_EPISODE_WORDS + _UNREAD_WORDS * self._unread) * self.words[episodes]
        words *= self._word_weight
        # Only what stands out from the rest is shared with its surroundings.
        salience = np.maximum(meaning + words - (meaning + words).mean(), 0)
        thread, question = index.thread[episodes], index.question[episodes]
        starts = np.flatnonzero(np.diff(thread, prepend=0))
        tops = np.repeat(np.maximum.reduceat(salience, starts), np.diff(starts, append=len(episodes)))
        around = _REPLY * _moved(salience * (question > 0), thread, 1)
        for distance, (before, after) in enumerate(zip(_BEFORE, _AFTER, strict=True), 1):
            earlier, later = _moved(salience, thread, distance), _moved(salience, thread, -distance)
            around += before * earlier + after * later
        named = index.speakers.shared(self._query).bm25 > 0
        parts: dict[str, Scores] = {
            "meaning": meaning,
            "words": words,
            "neighbours": around,
            "thread": _THREAD * tops,
            "speaker": _SPEAKER * named[index.speaker[episodes]],
            "length": _LENGTH * np.log1p(index.words.lengths[episodes]),
            "question": -_QUESTION * question,
        }
        # The best episode scores about what the best would if it were a fact.
        alone = self.alone[episodes] * np.where(question > 0.9, _BARE_QUESTION, _EPISODE)
        scale = max(alone[wanted].max(), 1e-3) / max(np.sum(list(parts.values()), axis=0)[wanted].max(), 1e-3)
        return {name: part * scale for name, part in parts.items()}

    def _lifts(self, scores: Scores, rows: NDArray[np.intp]) -> Scores:
        """What each row's score must gain to outrank the older memories on its subject."""
        index = self.index
        rows = rows[:_MOST_COMPARED]
        rows = rows[np.argsort(index.at[rows], kind="stable")]
        own, alone, at, episode = scores[rows], self.alone[rows], index.at[rows], index.is_episode[rows]
        nearly = _NEARLY_AS_WELL
        if self._unread >= _MOSTLY:
            alone, nearly = self.words[rows], _NEARLY_AS_WELL_BY_WORDS
        enough = np.take(_SAME_SUBJECT, np.where(index.speaker[rows] > 0, 2, episode))
        # Whether the row's memory passes the column's.
        passes = self._alike(rows, rows) >= np.maximum.outer(enough, enough)
        passes &= (at[:, None] > at) & (alone[:, None] >= nearly * alone)
        passes &= index.speaker[rows][:, None] == index.speaker[rows]
        passes &= ~episode[:, None] | (index.question[rows][:, None] < 0.5)
        place = {row: at for at, row in enumerate(rows.tolist())}
        for newer, older in self._successions:
            if newer in place and older in place:
                passes[place[newer], place[older]] = True
        lifted = own.copy()
        for one in np.flatnonzero(passes.any(axis=1)):
            lifted[one] = max(own[one], lifted[passes[one]].max() + 1e-4)
        lifts = np.zeros(len(index))
        lifts[rows] = lifted - own
        return lifts

    @functools.cached_property
    def _successions(self) -> list[tuple[int, int]]:
        """Pairs of rows: a memory, and a good match from long before on the same subject."""
        index, pairs = self.index, []
        is_old = index.at <= index.at.max() - _LONG_AFTER
        if not self._has_meaning or self._unread >= _MOSTLY or not is_old.any():
            return []
        statements = ~index.is_episode | (index.question < 0.5)
        for older in self._top(self.meaning, is_old & (self.meaning >= _STRONG[0]), _MOST_SUCCEEDED):
            later = statements & (index.at >= index.at[older] + _LONG_AFTER)
            later &= (index.speaker == index.speaker[older]) | (index.speaker == 0)
            later &= self.meaning >= _STILL_A_MATCH * self.meaning[older]
            rows = self._top(self.meaning, later, _MOST_COMPARED)
            alike = self._alike(np.array([older]), rows)[0]
            for at in np.argsort(-alike)[:_MOST_SUCCESSORS]:
                if alike[at] >= _SUCCEEDS[bool(index.speaker[rows[at]])]:
                    pairs.append((int(rows[at]), int(older)))
        return pairs

    def _alike(self, these: NDArray[np.intp], those: NDArray[np.intp]) -> Scores:
        """The cosine of each of these memories with each of those."""
        index = self.index
        alike = above(np.einsum("ad,bd->ab", index.vectors[these], index.vectors[those]), self._baseline)
        across = self._across[these, None] | self._across[those]
        if not across.any():
            return alike
        # A memory without a multilingual vector has zeros, and so is like no other.
        second = np.einsum("ad,bd->ab", index.multilingual[these], index.multilingual[those])
        return np.where(across, second, alike)

    def _top(self, scores: Scores, among: Mask, k: int) -> NDArray[np.intp]:
        """Of equal scores, the newer comes first."""
        rows = np.flatnonzero(among)
        if len(rows) > k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
        return rows[np.lexsort((-rows, -self.index.at[rows], -scores[rows]))][:k]

    def _ranked(self, parts: dict[str, Scores], rows: NDArray[np.intp]) -> list[Ranked]:
        table = np.array([part[rows] for part in parts.values()], np.float64).T.round(5).tolist()
        whys = [{name: value for name, value in zip(parts, row, strict=True) if value} for row in table]
        return [
            Ranked(self.index.ids[row], round(sum(why.values()), 5), why)
            for row, why in zip(rows.tolist(), whys, strict=True)
        ]


def _moved(values: Scores, thread: NDArray[np.intp], by: int) -> Scores:
    """For each episode, the value of the one `by` places before it in its thread, or 0."""
    moved = np.zeros_like(values)
    here, there = (slice(by, None), slice(None, -by)) if by > 0 else (slice(None, by), slice(-by, None))
    moved[here] = values[there] * (thread[here] == thread[there])
    return moved
