"""A tokenizer and an ONNX graph that run together. Everything here blocks."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel.common.ids import digest
from rondel.embedding.graph import session

Pooling = Literal["mean", "cls", "max", "lasttoken"]

_RECENT = 512
_MOST_FILLER = 0.25  # Ordinary texts have about this much, beside the rest of their vector.
_MISREAD = 0.87  # A cosine with the filler.


class Recipe(NamedTuple):
    """How a model wants its texts, and how its tokens' vectors become one."""

    tokens: int = 256
    pooling: Pooling = "mean"
    query_prefix: str = ""
    text_prefix: str = ""
    lower_case: bool = False
    # Texts that say nothing, whose vector the model also gives to texts that it misreads.
    fillers: tuple[str, ...] = ()
    # In 8 bits, the other texts of a batch would shift a text's rounding, and save little time.
    one_by_one: bool = False


class Encoder:
    """Several threads may use one at once. Its libraries' errors have no base class of their own."""

    def __init__(self, tokenizer: str | Path, graph: Path | bytes, recipe: Recipe) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        self.tokenizer.enable_truncation(recipe.tokens)
        self.tokenizer.no_padding()
        self._session = session(graph)
        self._inputs = {one.name for one in self._session.get_inputs()}
        self._recipe = recipe
        # A message is searched on and then stored, and so is each of its facts. They are kept by a digest,
        # because no erasure reaches them here.
        self._recent: OrderedDict[str, NDArray[np.float32]] = OrderedDict()
        fillers = [_unit(self._pooled([text], False)[0]) for text in recipe.fillers]
        self._filler = _unit(np.sum(fillers, axis=0)) if fillers else None

    def embed(self, texts: list[str], *, queries: bool = False) -> NDArray[np.float32]:
        """A vector for each text. They are not yet scaled to length 1."""
        vectors = self._pooled(texts, queries)
        if self._filler is not None:
            # Two misread texts would be nearly the same. What is left without the filler tells them apart.
            along = np.einsum("nd,d", vectors, self._filler)
            rest = np.linalg.norm(vectors - np.outer(along, self._filler), axis=1)
            vectors -= np.outer(np.maximum(along - _MOST_FILLER * rest, 0), self._filler)
        return vectors

    def misreads(self, query: str) -> bool:
        vector = _unit(self._pooled([query], True)[0])
        return self._filler is not None and float(vector @ self._filler) >= _MISREAD

    def _pooled(self, texts: list[str], queries: bool) -> NDArray[np.float32]:
        recipe = self._recipe
        texts = [(recipe.query_prefix if queries else recipe.text_prefix) + text for text in texts]
        known = {text: self._recent.get(digest(text)) for text in texts}
        if new := [text for text, vector in known.items() if vector is None]:
            for batch in [[text] for text in new] if recipe.one_by_one else [new]:
                for text, vector in zip(batch, self._computed(batch), strict=True):
                    known[text] = self._recent[digest(text)] = vector.copy()
            while len(self._recent) > _RECENT:
                self._recent.popitem(last=False)
        return np.array([known[text] for text in texts])

    def _computed(self, texts: list[str]) -> NDArray[np.float32]:
        recipe = self._recipe
        # Not encode_batch, which starts a thread pool that does not survive a fork.
        hidden, mask = self._run(
            [self.tokenizer.encode(t.lower() if recipe.lower_case else t) for t in texts]
        )
        if hidden.ndim == 2:  # The graph has pooled them itself.
            pooled = hidden
        elif recipe.pooling == "mean":
            pooled = np.einsum("btd,bt->bd", hidden, mask.astype(np.float32))
        elif recipe.pooling == "max":
            pooled = np.where(mask[:, :, None], hidden, -np.inf).max(axis=1)
        else:
            pooled = hidden[np.arange(len(texts)), 0 if recipe.pooling == "cls" else mask.sum(axis=1) - 1]
        return np.asarray(pooled, np.float32)

    def score(self, query: str, text: str) -> float:
        """A cross-encoder's verdict. In a batch, padding would cost time and shift the 8-bit rounding."""
        return float(self._run([self.tokenizer.encode(query, text)])[0][0, 0])

    def _run(self, encoded: Sequence[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        ids, mask, types = np.zeros((3, len(encoded), max(map(len, encoded))), np.int64)
        for row, one in enumerate(encoded):
            ids[row, : len(one)], mask[row, : len(one)], types[row, : len(one)] = one.ids, 1, one.type_ids
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        return self._session.run(None, {name: feed[name] for name in feed.keys() & self._inputs})[0], mask


def _unit(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return vector / np.float32(np.linalg.norm(vector))
