"""Ranks tools for a query, by meaning and by words. docs/tools.md has the measurements."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel.common.ids import digest
from rondel.embedding import calibration, language
from rondel.embedding.vectors import Floats, Vectors
from rondel.embedding.words import WordIndex, terms
from rondel.tools.results import describe_error

Definition = Mapping[str, Any]

_WORDS = 0.1  # What the best match of words adds, beside a cosine.
# On MiniLM's scale. Nothing is found unless the best tool is enough, and the others must be near it.
_ENOUGH, _LEAST, _NEAR = 0.2, 0.12, 0.35
_ENOUGH_BY_WORDS = 0.15
_CHARS = 1_000
_MOST_SENTENCES = 6
_MOST_KEPT = 20_000
_NAME_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[\u3002\uff01\uff1f])")


class ToolMatches(NamedTuple):
    places: list[int]  # In the list of tools, best first.
    problem: str | None = None  # Why only words could rank them.


class _Entry(NamedTuple):
    key: str  # A digest, since a definition may be one person's and what is kept here is not erased.
    views: tuple[str, str]  # A name may say all, or be a brand, so a tool is read with it and without.
    words: str


class _ToolVectors:
    """One embedder's vectors of the tools. Each is computed once, whichever runs are offered it."""

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._known: dict[str, Floats] = {}
        self._embedding = asyncio.Lock()
        self._baseline: float | None = None

    async def of(self, entries: Sequence[_Entry]) -> list[Floats]:
        async with self._embedding:
            if self._baseline is None:
                self._baseline = await calibration.baseline(self._vectors)
            if len(self._known) > _MOST_KEPT:
                self._known = {}
            if new := {one.key: one for one in entries if one.key not in self._known}:
                texts = [view for one in new.values() for view in one.views]
                rows = await self._vectors.embed(texts, urgent=True)
                self._known.update(zip(new, (rows[::2] + rows[1::2]) / 2, strict=True))
            return [self._known[one.key] for one in entries]

    async def meaning(self, query: str, entries: Sequence[_Entry]) -> NDArray[Any]:
        """A query often has one sentence that asks, among others that explain."""
        tools = await self.of(entries)
        sentences = [one for one in _SENTENCE_END.split(query) if one.strip()][:_MOST_SENTENCES]
        asked = await asyncio.gather(*map(self._vectors.query, [query, *sentences]))
        cosines = await asyncio.to_thread(lambda: np.einsum("td,qd->qt", np.array(tools), np.array(asked)))
        return calibration.above((cosines[0] + cosines[1:].max(axis=0)) / 2, self._baseline or 0)


class ToolSearch:
    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._first = _ToolVectors(vectors)
        self._second = vectors.multilingual and _ToolVectors(vectors.multilingual.vectors)
        self._terms: dict[str, bytes] = {}
        self._languages: dict[str, int] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def warm(self, tools: Sequence[Definition]) -> None:
        """Does now what would make the first search slow."""
        if await asyncio.to_thread(lambda: self._vectors.available):
            await self._first.of(await asyncio.to_thread(lambda: [*map(_entry, tools)]))

    async def best(self, query: str, tools: Sequence[Definition], most: int, seconds: float) -> ToolMatches:
        """An embedder that fails, or takes longer than `seconds`, leaves it to the words."""
        if not (query := query.strip()[:_CHARS]) or not tools:
            return ToolMatches([])
        entries, scores, coverage = await asyncio.to_thread(self._by_words, query, tools)
        meaning, problem = await self._meaning_within(seconds, query, entries)
        if meaning is None:
            fits = coverage >= _ENOUGH_BY_WORDS
        else:
            # One common word makes the best match of words too, so there only a query's share counts.
            strength, scores = meaning + _WORDS * coverage, meaning + _WORDS * scores
            fits = (scores >= max(_LEAST, scores.max() - _NEAR)) & (strength.max() >= _ENOUGH)
        named = [at for at, tool in enumerate(tools) if tool["name"] == query]
        ranked = [at for at in np.argsort(-scores, kind="stable")[:most].tolist() if fits[at]]
        return ToolMatches(list(dict.fromkeys([*named, *ranked]))[:most], problem)

    def _by_words(self, query: str, tools: Sequence[Definition]) -> tuple[list[_Entry], Floats, Floats]:
        entries, known = [*map(_entry, tools)], self._terms if len(self._terms) <= _MOST_KEPT else {}
        known.update({one.key: terms(one.words) for one in entries if one.key not in known})
        self._terms, index = known, WordIndex.of_terms([known[one.key] for one in entries])
        scores, coverage = index.shared(query)
        return entries, scores / max(scores.max(), 1e-6), coverage

    async def _meaning_within(
        self, seconds: float, query: str, entries: list[_Entry]
    ) -> tuple[NDArray[Any] | None, str | None]:
        if not await asyncio.to_thread(lambda: self._vectors.available):
            return None, None
        # The work outlives a search that gives up on it, so that the next one has the vectors.
        self._tasks.add(task := asyncio.create_task(self._meaning(query, entries)))
        task.add_done_callback(self._ended)
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            return None, "The embedder is still at work."
        return (None, describe_error(error)) if (error := task.exception()) else task.result()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Marks the error as seen, since its search may have left.

    async def _meaning(self, query: str, entries: list[_Entry]) -> tuple[NDArray[Any], str | None]:
        meaning = await self._first.meaning(query, entries)
        if not (self._second and (multilingual := self._vectors.multilingual)):
            return meaning, None
        known = self._languages if len(self._languages) <= _MOST_KEPT else {}
        new = {one.key: one.views[1] for one in entries if one.key not in known}
        asked, *told = await multilingual.languages([query, *new.values()])
        known.update(zip(new, told, strict=True))
        self._languages, problems = known, list[str]()
        rows = np.flatnonzero(language.beyond_english(asked, np.array([known[one.key] for one in entries])))
        if len(rows) and await multilingual.ready(problems.append):
            meaning[rows] = await self._second.meaning(query, [entries[at] for at in rows])
        return meaning, next(iter(problems), None)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _entry(tool: Definition) -> _Entry:
    name = " ".join(_NAME_PARTS.findall(tool["name"]))
    about = (tool["description"] or "").strip()[:_CHARS]
    words = " ".join([tool["name"], name, about, *_parameters(tool["parameters"])])
    return _Entry(digest(words), (f"{name}: {about}", about or name), words)


def _parameters(schema: Definition) -> Iterator[str]:
    return (" ".join(_NAME_PARTS.findall(name)) for name in schema.get("properties") or ())
