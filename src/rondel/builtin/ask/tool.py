"""`Ask`: a question to the run's person, whose next message answers it."""

import contextlib
from collections.abc import AsyncIterator

from rondel.common import limits
from rondel.common.declare import check_fields, setting, settings
from rondel.common.errors import ToolError
from rondel.core.waits.pauses import LongWait, Pause
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed

_CHOICE_CHARS = 200


@settings
class Ask(Toolset):
    """Gives an agent `ask_user`, which makes its run wait for the person's answer."""

    seconds: LongWait | None = setting(None, "How long a question waits. By default, approval_seconds.")

    def __post_init__(self) -> None:
        check_fields(self)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        yield fixed([Tool(self.ask_user, effect="read")])

    async def ask_user(self, question: str, choices: list[str] | None = None) -> str:
        """Ask the person something that you need to know to go on, and wait for their answer.

        Args:
            question: One question, which makes sense by itself.
            choices: Short answers to pick from, if there are a few likely ones. They may give another.
        """
        choices = list(dict.fromkeys(filter(None, map(str.strip, choices or ()))))
        if not 0 < len(question := question.strip()) <= limits.QUESTION_CHARS:
            raise ToolError(f"Not asked. A question must have 1 to {limits.QUESTION_CHARS:,} characters.")
        if len(choices) > limits.QUESTION_CHOICES or any(len(one) > _CHOICE_CHARS for one in choices):
            most = f"{limits.QUESTION_CHOICES} choices, of {_CHOICE_CHARS} characters each"
            raise ToolError(f"Not asked. Give at most {most}.")
        raise Pause("question", question, choices=choices, seconds=self.seconds, by_model=True)
