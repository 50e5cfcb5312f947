"""Ranking by words: BM25 over stems."""

import functools
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import Stemmer
from numpy.typing import NDArray

from rondel.common import jsontext
from rondel.embedding import minilm

_TERM = np.dtype("<u4")
_K1 = 1.2
_QUERY_CHARS = 4_000
# What a query's pair of characters counts for, beside a word's 1, where it is probably grammar,
_GRAMMAR = 0.3
# and where no text has it. Most such pairs straddle two words.
_STRADDLING = 0.25

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, whose words are not set apart by spaces alone.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003134f"
)
# The vowel signs of Indic scripts are parts of words, though \w leaves them out.
_WORD = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
HANGUL = re.compile("[\uac00-\ud7af]")
_HIRAGANA = re.compile("[\u3041-\u309f]+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]")
_ENDINGS = re.compile(r"(?<=\w)['\u2019](?:s|t|d|m|re|ve|ll)\b")
_COMMON = frozenset(
    """a about after again all also am an and any are aren as at be because been before being both but by can
    could couldn did didn do does doesn doing don down during each few for from had has hasn have haven having
    he her here hers herself him himself his how i if in into is isn it its itself just me more most my myself
    no nor not now of off on once only or other our ours out over own same she should so some such than that
    the their theirs them themselves then there these they this those through to too under until up very was
    wasn we were what when where which while who whom why will with would wouldn you your yours yourself
    """.split()  # noqa: SIM905
)


def terms(text: str) -> bytes:
    """A text's stems as numbers, in a form that can be stored and given to `WordIndex.of_terms`."""
    return b"".join(_term(piece) for piece, _, _ in _pieces(text))


def beyond(stored: bytes, known: bytes, most: int) -> bytes:
    """The first of these terms that are not among the `known` ones."""
    found = np.frombuffer(stored, _TERM)
    return found[~np.isin(found, np.frombuffer(known, _TERM))][:most].tobytes()


def unread_share(query: str, embedder: str) -> float:
    """How much of a query only its words can match, from 0 to 1. MiniLM cannot read the unspaced scripts."""
    if embedder != minilm.NAME or query.isascii():
        return 0.0
    found = _WORD.findall(unicodedata.normalize("NFKC", query[:_QUERY_CHARS]))
    # About two of their characters make a word.
    unspaced = sum(len(run) for run, _ in found) / 2
    return unspaced / (unspaced + sum(bool(word) for _, word in found)) if unspaced else 0.0


def _pieces(text: str) -> Iterator[tuple[str, float, bool]]:
    """What stands for the text's words. Each has its weight in a query, and whether it is only a guess."""
    text = text.casefold()
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", jsontext.well_formed(text)))
        text = unicodedata.normalize("NFC", bare).casefold()
    for run, word in _WORD.findall(_ENDINGS.sub("", text)):
        if run:
            yield from ((piece, weight, True) for piece, weight in _guesses(run))
        elif word not in _COMMON:
            yield word[:64], 1, False


def _guesses(run: str) -> Iterator[tuple[str, float]]:
    """Pairs of characters stand in for the words of an unspaced run."""
    is_korean = bool(HANGUL.match(run))
    for at in range(max(1, len(run) - 1)):
        pair = run[at : at + 2]
        # Korean puts its particles and endings after the stem, and Japanese writes them in hiragana.
        yield pair, _GRAMMAR if (is_korean and at) or _HIRAGANA.fullmatch(pair) else 1
    if len(run) > 1:
        # One Han character can be a word by itself, and so can the syllable before a Korean particle.
        yield from ((one, 1) for one in run if "\u3400" <= one <= "\u9fff")
        if is_korean:
            yield run[0], 1 if len(run) <= 3 else _GRAMMAR


@functools.lru_cache(maxsize=50_000)
def _term(word: str) -> bytes:
    # A stemmer cannot be shared between threads, and costs little to make.
    return zlib.crc32(Stemmer.Stemmer("english", 0).stemWord(word).encode()).to_bytes(4, "little")


class Shared(NamedTuple):
    """For each text, how well its words match a query's. Both are 0 where it shares none."""

    bm25: NDArray[np.float32]
    coverage: NDArray[np.float32]  # The share of the query's words, up to 1. Rare words count for more.


class WordIndex:
    """An index of texts. `b` is BM25's: how far a text's length counts against it. Building one blocks."""

    def __init__(self, texts: Sequence[str], *, b: float = 0.75) -> None:
        self._index([terms(text) for text in texts], b)

    @classmethod
    def of_terms(cls, stored: Sequence[bytes], *, b: float = 0.75) -> Self:
        """Many times faster than reading the texts again."""
        words = cls.__new__(cls)
        words._index(stored, b)
        return words

    def _index(self, stored: Sequence[bytes], b: float) -> None:
        self.lengths = np.fromiter(map(len, stored), np.int64, len(stored)) // _TERM.itemsize
        rows = np.repeat(np.arange(len(stored), dtype=np.uint64), self.lengths)
        every = np.frombuffer(b"".join(stored), _TERM).astype(np.uint64)
        pairs, counts = np.unique(every << np.uint64(32) | rows, return_counts=True)
        # Sorted by term, so that a term's texts lie side by side.
        self._terms = (pairs >> np.uint64(32)).astype(np.uint32)
        self._rows = pairs.astype(np.uint32)
        relative = self.lengths[self._rows] / max(len(every) / max(len(stored), 1), 1)
        self._weights = (counts * (_K1 + 1) / (counts + _K1 * (1 - b + b * relative))).astype(np.float32)

    @property
    def nbytes(self) -> int:
        return sum(int(part.nbytes) for part in (self._terms, self._rows, self._weights, self.lengths))

    def shared(self, query: str) -> Shared:
        found = Shared(*np.zeros((2, len(self.lengths)), np.float32))
        matches = self._matches(query)
        total = sum(rarity for _, rarity in matches)
        for span, rarity in matches:
            if len(rows := self._rows[span].astype(np.intp)):
                np.add.at(found.bm25, rows, rarity * self._weights[span])
                np.add.at(found.coverage, rows, np.float32(rarity / total))
        return found

    def _matches(self, query: str) -> list[tuple[slice, float]]:
        # In order of weight, so that a piece which comes twice keeps the greater.
        pieces = sorted(_pieces(query[:_QUERY_CHARS]), key=lambda piece: piece[1])
        asked = {int.from_bytes(_term(piece), "little"): (weight, guess) for piece, weight, guess in pieces}
        wanted = np.array(sorted(asked), _TERM)
        weights, guessed = np.array([asked[term] for term in wanted.tolist()]).reshape(-1, 2).T
        starts, ends = (np.searchsorted(self._terms, wanted, side) for side in ("left", "right"))
        holders = np.maximum(ends - starts, 1)
        rarities = np.log1p((np.maximum(len(self.lengths) - holders, 0) + 0.5) / (holders + 0.5))
        rarities *= weights * np.where((starts == ends) & (guessed > 0), _STRADDLING, 1)
        return list(zip(map(slice, starts.tolist(), ends.tolist()), rarities.tolist(), strict=True))
