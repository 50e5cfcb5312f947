"""A named body of documents that agents share."""

from typing import Annotated

from rondel.common import limits
from rondel.common.checks import Many
from rondel.common.declare import Kept, Named, check_fields, setting, settings, written
from rondel.common.errors import ConfigError
from rondel.settings.values.paths import Paths


@settings
class Knowledge(Named):
    """`paths` are folders or files. With none, it is whatever was last stored under its name."""

    paths: Paths = setting((), "The folders and files that hold its documents.")
    untrusted: bool = setting(
        False, "Whether strangers can write its documents, so that a passage marks a run."
    )

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.name.strip() or len(self.name) > limits.NAME_CHARS:
            raise ConfigError(f"The name of knowledge must have 1 to {limits.NAME_CHARS:,} characters.")

    def __repr__(self) -> str:
        return f"Knowledge({self.name!r}, paths={[str(path) for path in self.paths]})"


# A name alone stands for knowledge that something else has synced.
_OrName = Annotated[
    Knowledge | str, written(str, lambda one: one if isinstance(one, Knowledge) else Knowledge(one))
]
KnowledgeList = Kept[list[Knowledge], Many[_OrName]]
