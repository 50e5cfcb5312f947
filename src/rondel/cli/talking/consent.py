"""Asks for a decision in place, during `rondel run` and `rondel chat`."""

from rondel.cli.options import login, parse_arguments
from rondel.cli.showing.approvals import describe, what_stands
from rondel.cli.signals import Signals
from rondel.cli.talking import keyboard
from rondel.cli.terminal import Terminal, revealed
from rondel.common.errors import ConfigError, Conflict
from rondel.core.waits.approval import Approval, Reach
from rondel.runtime import Runtime


async def ask(terminal: Terminal, signals: Signals, runtime: Runtime, approval: Approval) -> bool:
    """False if the person leaves it for later."""
    for line in describe(approval):
        terminal.note(line)
    keyboard.discard_typed()
    standing = " yes for this whole [r]un or [t]hread," if approval.can_stand else ""
    while True:
        answer = await keyboard.read_line(
            terminal, signals, f"Approve? [y]es,{standing} [n]o, [e]dit, [l]ater: "
        )
        try:
            match "later" if answer is None else answer.strip().lower():
                case "y" | "yes":
                    await runtime.approve(approval.id, by=login())
                case "r" | "run" | "t" | "thread" as word if approval.can_stand:
                    allow: Reach = "run" if word.startswith("r") else "thread"
                    if (same := await _held_to(terminal, signals, approval)) is None:
                        return False
                    await runtime.approve(approval.id, allow=allow, same=same, by=login())
                    terminal.note((what_stands(approval.tool, allow, same), "dim"))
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


async def _held_to(terminal: Terminal, signals: Signals, approval: Approval) -> list[str] | None:
    """The arguments that later calls must repeat, or None at the end of the input.

    Those that came from untrusted text are suggested, since a stranger would want to change them.
    """
    if not (names := list(approval.schema.get("properties", ()))):
        return []
    suggested = [name for name in names if any(one["argument"] == name for one in approval.from_sources)]
    question = f"Which of {', '.join(names)} must stay the same? - is none [{', '.join(suggested) or '-'}]: "
    answer = await keyboard.read_line(terminal, signals, revealed(question))
    if answer is None:
        return None
    return [] if answer.strip() == "-" else answer.replace(",", " ").split() or suggested
