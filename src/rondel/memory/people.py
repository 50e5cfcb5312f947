"""`Runtime.memory`."""

from rondel.embedding.vectors import Vectors
from rondel.store.database import Database


class Memory:
    def __init__(self, db: Database, vectors: Vectors) -> None: ...
