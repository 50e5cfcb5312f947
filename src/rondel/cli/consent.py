"""Asks for a decision in place, during `rondel run` and `rondel chat`."""

from rondel.cli import keyboard
from rondel.cli.commands.approvals import describe, login, parse_arguments
from rondel.cli.signals import Signals
from rondel.cli.terminal import Terminal
from rondel.common.errors import ConfigError, Conflict
from rondel.core.approval import Approval
from rondel.runtime import Runtime


async def ask(terminal: Terminal, signals: Signals, runtime: Runtime, approval: Approval) -> bool:
    """False if the person leaves it for later."""
    for line in describe(approval):
        terminal.note(line)
    keyboard.discard_typed()
    while True:
        answer = await keyboard.read_line(terminal, signals, "Approve? [y]es, [n]o, [e]dit, [l]ater: ")
        try:
            match "later" if answer is None else answer.strip().lower():
                case "y" | "yes":
                    await runtime.approve(approval.id, by=login())
                case "n" | "no":
                    reason = await keyboard.read_line(terminal, signals, "Why? The model is told: ")
                    await runtime.deny(approval.id, reason=reason, by=login())
                case "e" | "edit":
                    changes = await keyboard.read_line(
                        terminal, signals, "The arguments to change, as JSON: "
                    )
                    arguments = approval.arguments | parse_arguments(changes or "")
                    await runtime.approve(approval.id, arguments=arguments, by=login())
                case "l" | "later":
                    return False
                case _:
                    continue
        except ConfigError as error:
            terminal.note((str(error), "yellow"))
            continue
        except Conflict as error:  # Someone else was quicker.
            terminal.note((str(error), "yellow"))
        return True
