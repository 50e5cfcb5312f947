"""Files as text. The readers in this folder run in a child process, which `parse` sends them to."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.common.sharing import processes

T = TypeVar("T")


async def parse(read: Callable[..., T], data: bytes, name: str | None, by: processes.Caller, **how: Any) -> T:
    """Raises ConfigError if the file is at fault, and OSError if the process was lost."""
    work, seconds = partial(read, data, name, **how), limits.PARSE_SECONDS * min(1 + len(data) / 1e6, 15)
    try:
        return await processes.call(work, by, seconds=seconds, memory=limits.PARSE_MEMORY_BYTES)
    except processes.OverLimit as error:
        raise ConfigError(f"{name or 'The file'} {error} to read. Split it up.") from None
