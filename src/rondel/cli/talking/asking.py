"""Puts a tool's question or sign-in in place, during `rondel run` and `rondel chat`."""

import asyncio
import contextlib
from typing import Any
from urllib.parse import urlsplit

from rondel.cli.options import login
from rondel.cli.showing import show
from rondel.cli.signals import Signals
from rondel.cli.talking import keyboard
from rondel.cli.terminal import Terminal, revealed
from rondel.common.errors import ConfigError, Conflict
from rondel.common.network import is_loopback
from rondel.core.run import Run
from rondel.core.waits.pauses import Question, Wait
from rondel.runtime import Runtime
from rondel.settings.server import Server

_DECLINE = "-"
_LOOK_AGAIN_SECONDS = 0.3


async def ask(terminal: Terminal, signals: Signals, runtime: Runtime, question: Question) -> bool:
    """False if the person leaves it for later."""
    for line in show.question(question):
        terminal.note(line)
    terminal.note((f"{_DECLINE} declines, and Ctrl-D leaves it for later.", "dim"))
    keyboard.discard_typed()
    while (answer := await _read(terminal, signals, question)) is not None:
        try:
            if answer == _DECLINE:
                await runtime.decline(question.id, by=login())
            else:
                await runtime.answer(question.id, answer, by=login())
        except ConfigError as error:
            terminal.note((str(error), "yellow"))
            continue
        except Conflict as error:  # Someone else was quicker.
            terminal.note((str(error), "yellow"))
        return True
    return False


async def _read(terminal: Terminal, signals: Signals, question: Question) -> Any:
    if not (fields := (question.schema or {}).get("properties")):
        line = await keyboard.read_line(terminal, signals, "Your answer: ")
        return line and line.strip()
    filled: dict[str, Any] = {}
    for name in fields:
        line = await keyboard.read_line(terminal, signals, revealed(f"{name}: "))
        if line is None or (line := line.strip()) == _DECLINE:
            return line
        if line:
            filled[name] = line
    return filled


async def wait_for_sign_in(
    terminal: Terminal, signals: Signals, runtime: Runtime, run: Run, wait: Wait
) -> None:
    """A link to this machine is served from here, unless `rondel serve` already has its port."""
    from rondel.server.app import build
    from rondel.server.listener import HttpListener, bind

    link = urlsplit(wait.url or "")
    async with contextlib.AsyncExitStack() as stack:
        with contextlib.suppress(ConfigError):
            if (
                link.scheme == "http"
                and is_loopback(host := link.hostname or "")
                and not link.path.partition("/oauth/")[0]
            ):
                bound = stack.enter_context(bind(host, link.port or 80))
                listener = HttpListener(build(runtime, Server(url=f"http://{link.netloc}")), bound)
                stack.push_async_callback(listener.close)
                await listener.start()
        terminal.note((f"{wait.text} Open {wait.url}", "yellow"))
        terminal.note((f"To go on without it: rondel questions decline {wait.id}", "dim"))
        while any(one.id == wait.id for one in (await runtime.get(run.id)).waiting_for):
            await signals.race(asyncio.sleep(_LOOK_AGAIN_SECONDS))
