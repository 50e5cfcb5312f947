"""What `flow.now()` and `flow.random()` give. All else on a flow is awaited, so these may be too."""

from collections.abc import Generator
from datetime import datetime
from typing import Any


class Moment(datetime):
    def plain(self) -> datetime:
        return datetime.combine(self.date(), self.timetz())

    def __await__(self) -> Generator[Any, None, datetime]:
        yield from ()
        return self.plain()

    def __deepcopy__(self, memo: object) -> datetime:
        """A step's arguments are copied, and libraries such as sqlite3 know a value by its exact type."""
        return self.plain()

    def __repr__(self) -> str:
        return repr(self.plain())


class Chance(float):
    def plain(self) -> float:
        return float(self)

    def __await__(self) -> Generator[Any, None, float]:
        yield from ()
        return self.plain()

    def __deepcopy__(self, memo: object) -> float:
        return self.plain()
