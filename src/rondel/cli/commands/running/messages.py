"""`rondel run`, `rondel chat` and `rondel runs retry`."""

import sys
import time
from collections.abc import AsyncIterator, Mapping
from typing import Annotated

import typer

from rondel.cli.opening import reader
from rondel.cli.options import AgentName, Id, ModelName
from rondel.cli.signals import Interrupted
from rondel.cli.talking import keyboard, saving
from rondel.cli.talking.conversation import EXIT_CODES, LEAVE_WORDS, Conversation, conversation_with
from rondel.cli.terminal import Terminal, one_line
from rondel.common.ids import new_id
from rondel.config import Config
from rondel.core.run import Run
from rondel.intake.submission import first_entry
from rondel.service.runs import Reach, Submission, check_retry
from rondel.service.waits import reminders

_PROMPT = "> "
_MOMENT = 0.05


async def run(
    terminal: Terminal,
    config: Config,
    options: Submission,
    message: Annotated[str, typer.Argument(help="The message, or - to read it from standard input.")],
    agent: AgentName = None,
    model: ModelName = None,
    outputs: saving.Folder = saving.DEFAULT,
) -> int:
    """Send an agent one message and print its answer."""
    message = keyboard.argument(message)
    # A bad message is refused before a model is fetched for it.
    first_entry(message, None, files=[{}] * len(options["files"]))
    async with conversation_with(terminal, config, agent, model, outputs) as conversation:
        return await conversation.conclude(conversation.turn(message, options))


async def retry(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    model: ModelName = None,
    outputs: saving.Folder = saving.DEFAULT,
) -> int:
    """Go on from where a failed, stopped or cancelled run ended, and print its answer."""
    # A run that cannot be tried again is refused before a model is fetched for it.
    async with reader(config) as runtime:
        agent = await check_retry(runtime, id, **whose)
    async with conversation_with(terminal, config, agent, model, outputs) as conversation:
        again = await conversation.runtime.retry(id, wait=False)
        return await conversation.conclude(conversation.follow(again))


async def chat(
    terminal: Terminal,
    config: Config,
    options: Submission,
    agent: AgentName = None,
    model: ModelName = None,
    outputs: saving.Folder = saving.DEFAULT,
) -> int:
    """Talk with an agent, a line at a time, on one thread."""
    thread, key = options.get("thread") or new_id("thr"), options.get("key")
    turns: dict[str, Run] = {}  # A line that answers a question goes on with that question's run.
    code = lines = 0
    async with conversation_with(terminal, config, agent, model, outputs) as conversation:
        terminal.note(
            (f"Talking with {conversation.agent} on the thread {thread}. Ctrl-D or /exit leaves.", "dim")
        )
        conversation.typed_steers = conversation.runtime.agents[conversation.agent].busy == "steer"
        try:
            async for line in _lines(conversation, turns):
                lines += 1
                # With a key, a script that is played again gets the same runs.
                own = Submission(
                    thread=thread,
                    files=[] if turns else options["files"],
                    key=key and f"{key}:{lines}",
                )
                turn = await conversation.turn(line, options | own)
                turns |= {turn.id: turn} | {one.id: one async for one in conversation.late_turns()}
                if conversation.is_leaving:
                    break
        except Interrupted as signal:
            code = 128 + signal.number
        # A person has seen what went wrong. A script needs to be told.
        if not code and not sys.stdin.isatty():
            code = max((EXIT_CODES[turn.status] for turn in turns.values()), default=0)
            code = code or int(conversation.has_unsaved)
        if terminal.as_json:
            terminal.json([saving.with_paths(turn, conversation.saved) for turn in turns.values()])
        if code < 128:
            await conversation.finish()
    return code


async def _lines(conversation: Conversation, turns: Mapping[str, Run]) -> AsyncIterator[str]:
    while True:
        prompt = await _show_reminders(conversation, next(iter(turns.values()))) if turns else _PROMPT
        line = await keyboard.read_line(conversation.terminal, conversation.signals, prompt)
        if line is None or line.strip() in LEAVE_WORDS:
            return
        if line.strip():
            yield line


async def _show_reminders(conversation: Conversation, turn: Run) -> str:
    """Follows each that comes due on the thread, until a line is typed. Gives the prompt still to show."""
    terminal, runtime = conversation.terminal, conversation.runtime
    while sys.stdin.isatty() and (soonest := await reminders.next_after(runtime, turn)):
        terminal.note((_PROMPT, "cyan"), end="")
        seconds = soonest.next_at.timestamp() - time.time()
        if await conversation.signals.race(keyboard.is_typed_within(max(seconds, _MOMENT))):
            return ""
        terminal.note()
        if run := await reminders.bring_due(runtime, soonest):
            terminal.note((f"Reminder: {one_line(soonest.input, 200)}", "dim"))
            await conversation.follow(run)
    return _PROMPT
