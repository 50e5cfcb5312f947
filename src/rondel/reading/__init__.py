"""The one reader of users' text files, however they were saved."""

from rondel.reading.text import Unreadable, decode, naming, read_bytes, read_file, read_text, unfenced

__all__ = ["Unreadable", "decode", "naming", "read_bytes", "read_file", "read_text", "unfenced"]
