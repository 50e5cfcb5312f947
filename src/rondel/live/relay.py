"""Carries a run's text and news from the worker that drives it to the processes that follow it.

A follower tells all workers which runs it wants. A worker sends only what is wanted, to that process alone.
Nothing here is needed for a right answer: what is lost is made up for from the journal.
"""

import asyncio
import functools
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rondel.common.threads import from_thread
from rondel.live.notes import Carrier, Note
from rondel.store.signals import EVERYONE, WORKERS

if TYPE_CHECKING:
    from rondel.live.valkey.connection import Valkey

_BATCH_SECONDS = 0.025  # After a quiet spell, text goes at once.
_PIECE_CHARS = 600  # As JSON, a character may take 12 bytes.
_TICK_SECONDS = 5
_SILENT_SECONDS = 30
_MOST_RECENT = 4096


class Delta(NamedTuple):
    seq: int  # Of the request whose reply this is part of.
    text: str


class LiveReply:
    """The text so far of a run's latest reply."""

    __slots__ = ("pieces", "seq", "size")

    def __init__(self) -> None:
        self.seq = self.size = 0
        self.pieces: list[str] = []

    def add(self, delta: Delta) -> None:
        if delta.seq != self.seq:
            self.seq, self.size, self.pieces = delta.seq, 0, []
        self.pieces.append(delta.text)
        self.size += len(delta.text)

    def so_far(self) -> Delta:
        return Delta(self.seq, "".join(self.pieces))


class Hearer(Protocol):
    def heard(self, run_id: str, delta: Delta) -> None: ...

    def moved(self, run_id: str, seq: int | None) -> None: ...

    def work(self, agent: str | None) -> None: ...

    def rejoined(self) -> None:
        """Anything may have happened, unheard."""

    def reply_of(self, run_id: str) -> LiveReply | None:
        """None unless the run is driven here."""


class Relay:
    def __init__(self, db: str, valkey: "Valkey | None", hearer: Hearer) -> None:
        self._valkey = valkey
        self._db = db
        self._hearer = hearer
        self._loop = asyncio.get_running_loop()
        self._own = f".{os.urandom(6).hex()}"  # A channel's whole name has at most 63 bytes.
        self._link: Carrier | None = None
        self._works = False
        self._notes: defaultdict[str, list[Note]] = defaultdict(list)
        self._flushing: asyncio.Handle | None = None
        self._ticking: asyncio.Handle | None = None
        self._flushed_at = 0.0
        # As a follower. True stands for everything, and False for only the end.
        self._wanted: dict[str, bool] = {}
        self._heard: dict[str, LiveReply] = {}
        # As a worker.
        self._followers: dict[str, dict[str, bool]] = {}
        self._alive: dict[str, float] = {}
        self._recent: dict[str, int] = {}  # A want may arrive just after the run's last write.

    def start(self, *, works: bool = False) -> None:
        """A process that neither works nor follows never connects."""
        if self._link is None:
            self._works = works
            self._link = self._connect([EVERYONE, self._own, *([WORKERS] if works else [])])
            self._tick()

    def _connect(self, channels: list[str]) -> Carrier:
        if self._valkey:
            from rondel.live.valkey.link import ValkeyLink

            return ValkeyLink(self._valkey, channels, self._joined, self._receive)
        from rondel.live.link import Link

        return Link(
            self._db,
            channels,
            functools.partial(from_thread, self._loop, self._joined),
            lambda notes: from_thread(self._loop, functools.partial(self._receive, notes)),
            functools.partial(from_thread, self._loop, self._hearer.rejoined),
        )

    async def close(self) -> None:
        if self._link:
            self._flush()
            link, self._link = self._link, None
            if self._ticking:
                self._ticking.cancel()
            await link.aclose()

    def want(self, run_id: str, everything: bool | None) -> None:
        """None ends the wish."""
        if self._wanted.get(run_id) is everything:
            return
        self._heard.pop(run_id, None)
        if everything is None:
            del self._wanted[run_id]
            self._notes[WORKERS].append(["unwant", self._own, run_id])  # With whatever is sent next.
        else:
            self._wanted[run_id] = everything
            self.start()
            self._send(WORKERS, "want", self._own, run_id, everything)

    def heard_of(self, run_id: str) -> LiveReply | None:
        return self._heard.get(run_id)

    def said(self, run_id: str, delta: Delta, offset: int) -> None:
        for process, everything in self._followers.get(run_id, {}).items():
            if everything:
                self._send_text(process, run_id, delta, offset)

    def wrote(self, run_id: str, seq: int, *, at_rest: bool) -> None:
        if at_rest:
            self._recent[run_id] = seq
            if len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
        for process, everything in self._followers.get(run_id, {}).items():
            if everything or at_rest:
                self._send(process, "wrote", run_id, seq)

    def _send_text(self, process: str, run_id: str, delta: Delta, offset: int) -> None:
        notes = self._notes[process]
        for start in range(0, len(delta.text), _PIECE_CHARS):
            notes.append(
                ["text", run_id, delta.seq, offset + start, delta.text[start : start + _PIECE_CHARS]]
            )
        if self._flushing is None:
            self._flushing = self._loop.call_at(self._flushed_at + _BATCH_SECONDS, self._flush)

    def _send(self, to: str, *note: Any) -> None:
        self._notes[to].append(note)
        if self._flushing:
            self._flushing.cancel()
        self._flushing = self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        notes, self._notes, self._flushing = self._notes, defaultdict(list), None
        if self._link and notes:
            self._flushed_at = self._loop.time()
            self._link.send({to: _joined_up(some) for to, some in notes.items()})

    def _tick(self) -> None:
        self._ticking = self._loop.call_later(_TICK_SECONDS, self._tick)
        if self._wanted or self._notes:
            self._send(WORKERS, "alive", self._own)
        for process in [one for one, at in self._alive.items() if time.monotonic() - at > _SILENT_SECONDS]:
            self._forget(process)

    def _forget(self, process: str) -> None:
        self._alive.pop(process, None)
        for run_id in [one for one, followers in self._followers.items() if process in followers]:
            self._unwant(process, run_id)

    def _unwant(self, process: str, run_id: str) -> None:
        if (followers := self._followers.get(run_id, {})).pop(process, None) is not None and not followers:
            del self._followers[run_id]

    def _joined(self) -> None:
        if self._link:
            if self._works:
                self._followers.clear()
                self._send(EVERYONE, "hello")
            self._want_again()
            self._hearer.rejoined()

    def _want_again(self) -> None:
        self._send(WORKERS, "afresh", self._own)
        for run_id, everything in self._wanted.items():
            self._send(WORKERS, "want", self._own, run_id, everything)

    def _receive(self, notes: Iterable[Note]) -> None:
        for note in notes if self._link else ():
            match note:  # A kind that is not known here may come from a later release.
                case ["due", str(agent)]:
                    self._hearer.work(agent)
                case ["look"]:
                    self._hearer.work(None)
                case ["changed", str(run_id)]:
                    self._hearer.moved(run_id, None)
                case ["wrote", str(run_id), int(seq)]:
                    self._hearer.moved(run_id, seq)
                case ["text", str(run_id), int(seq), int(offset), str(text)] if self._wanted.get(run_id):
                    self._hear(run_id, Delta(seq, text), offset)
                case ["hello"]:
                    self._want_again()
                case ["afresh", str(process)]:
                    self._forget(process)
                    self._alive[process] = time.monotonic()
                case ["alive", str(process)]:
                    self._note_life(process)
                case ["want", str(process), str(run_id), bool(everything)] if process != self._own:
                    self._note_life(process)
                    self._add_follower(process, run_id, everything)
                case ["unwant", str(process), str(run_id)]:
                    self._unwant(process, run_id)

    def _note_life(self, process: str) -> None:
        if process not in self._alive:  # It was forgotten, with all that it wanted.
            self._send(process, "hello")
        self._alive[process] = time.monotonic()

    def _add_follower(self, process: str, run_id: str, everything: bool) -> None:
        self._followers.setdefault(run_id, {})[process] = everything
        reply = self._hearer.reply_of(run_id)
        if run_id in self._recent or (reply and everything):
            self._send(process, "changed", run_id)
        if reply and everything:
            self._send_text(process, run_id, reply.so_far(), 0)

    def _hear(self, run_id: str, delta: Delta, offset: int) -> None:
        """Text that comes twice is dropped, and so is any that follows a gap."""
        reply = self._heard.setdefault(run_id, LiveReply())
        known = reply.size if delta.seq == reply.seq else 0
        if delta.seq >= reply.seq and offset <= known < offset + len(delta.text):
            reply.add(new := Delta(delta.seq, delta.text[known - offset :]))
            self._hearer.heard(run_id, new)


def _joined_up(notes: list[Note]) -> list[Note]:
    """Makes one note of the pieces of a reply that follow each other."""
    joined: list[Any] = []
    latest: dict[str, list[Any]] = {}
    for note in notes:
        if note[0] == "text":
            _, run_id, seq, offset, text = note
            last = latest.get(run_id)
            follows = last and (last[2], last[3] + len(last[4])) == (seq, offset)
            if last and follows and len(last[4]) + len(text) <= _PIECE_CHARS:
                last[4] += text
                continue
            note = latest[run_id] = list(note)
        joined.append(note)
    return joined
