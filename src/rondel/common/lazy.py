"""A cached property for values that are made in threads."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lazy(Generic[T]):
    """Like `functools.cached_property`, which on Python 3.11 has one lock for all instances of a class.

    With that lock, one person's slow value would hold up everyone else's, and the event loop with them.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: object, _: object = None) -> T:
        value = vars(instance)[self._make.__name__] = self._make(instance)
        return value
