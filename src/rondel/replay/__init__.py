"""Replays, forks and fixtures: an agent as it is today, tried on runs that it has already made."""

from rondel.replay.cases import eval_case
from rondel.replay.differences import Difference, Replay
from rondel.replay.fixtures import export
from rondel.replay.forking import fork
from rondel.replay.replaying import replay

__all__ = ["Difference", "Replay", "eval_case", "export", "fork", "replay"]
