"""`rondel worker`."""

import asyncio
import logging

from rondel.cli.signals import Interrupted, interruptible
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.runtime import Runtime


async def work(terminal: Terminal, config: Config, model: str | None, until_idle: bool) -> int:
    log = logging.getLogger("rondel")
    log.setLevel(min(log.level, logging.INFO))
    runtime = Runtime(**config.runtime_arguments({"model": model}))
    async with interruptible(runtime) as signals:
        terminal.note(f"Working for {', '.join(runtime.agents)} on {config.db}.")
        try:
            await signals.race(runtime.idle() if until_idle else asyncio.Event().wait())
        except Interrupted:
            terminal.note("Stopping. Calls in flight get a moment to finish, and their runs are handed on.")
    return 0
