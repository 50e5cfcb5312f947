"""How a sync shows its progress when nobody asks for another way."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

Progress = Callable[[str, int, int], None]  # "reading" or "embedding", how many are done, and of how many.

_QUIET_SECONDS = 0.3


@contextlib.contextmanager
def bar(name: str) -> Iterator[Progress]:
    """Draws only on a terminal, and only once the work has proved slow."""
    began = time.monotonic()
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    display: Any = None
    tasks: dict[str, Any] = {}
    label = "".join(filter(str.isprintable, name))[:40]

    def show(stage: str, done: int, total: int) -> None:
        nonlocal display
        if not on_terminal or (stage == "reading" and time.monotonic() - began < _QUIET_SECONDS):
            return
        if display is None:
            display = stack.enter_context(_display())
        if stage not in tasks:
            tasks[stage] = display.add_task(f"{stage.capitalize()} {label}")
        display.update(tasks[stage], completed=done, total=total)

    with contextlib.ExitStack() as stack:
        yield show


def _display() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
