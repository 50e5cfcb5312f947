"""Puts a tool's question in place, during `rondel run` and `rondel chat`."""

from typing import Any

from rondel.cli import keyboard, show
from rondel.cli.commands.approvals import login
from rondel.cli.signals import Signals
from rondel.cli.terminal import Terminal, revealed
from rondel.common.errors import ConfigError, Conflict
from rondel.core.pauses import Question
from rondel.runtime import Runtime

_DECLINE = "-"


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
