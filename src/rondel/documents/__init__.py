"""Files as text. Everything here blocks, so call it from a thread."""

from rondel.documents.kinds import text_of

__all__ = ["text_of"]
