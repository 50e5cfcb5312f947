"""rondel.toml, read into the same objects that Python code makes."""

from rondel.config.file import Config

__all__ = ["Config"]
