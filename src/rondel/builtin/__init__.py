"""The tools that come with Rondel. Each is imported when it is first asked for."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Ask", "Browser", "Files", "Http", "Reminders", "Shell"]

if TYPE_CHECKING:
    from rondel.builtin.ask.tool import Ask
    from rondel.builtin.browser.tool import Browser
    from rondel.builtin.files.tool import Files
    from rondel.builtin.http.tool import Http
    from rondel.builtin.reminders.tool import Reminders
    from rondel.builtin.shell.tool import Shell
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}.tool"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
