"""The tools that come with Rondel. Each is imported when it is first asked for."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Browser", "Files", "Http", "Shell"]

if TYPE_CHECKING:
    from rondel.builtin.browser import Browser
    from rondel.builtin.files import Files
    from rondel.builtin.http import Http
    from rondel.builtin.shell import Shell
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
