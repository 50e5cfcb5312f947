"""`rondel run`, `rondel chat` and `rondel runs retry`."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from rondel.cli import asking, consent, keyboard, saving, show
from rondel.cli.options import AgentName, Id, ModelName, only_agent, reader
from rondel.cli.signals import Interrupted, Signals, interruptible
from rondel.cli.status_line import StatusLine
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import NotFound, RondelError
from rondel.common.ids import new_id
from rondel.config import Config
from rondel.core.run import Event, Run
from rondel.intake.submission import first_entry
from rondel.runtime import Runtime
from rondel.service import reminders, steering
from rondel.service.runs import Reach, Submission, check_retry, until_held

_LONGEST_SLEEP = timedelta(minutes=1)
EXIT_CODES = {"done": 0, "failed": 1, "waiting": 3, "queued": 3, "stopped": 4, "refused": 4, "cancelled": 4}
_LEAVE = ("/exit", "/quit")
_PROMPT = "> "
_MOMENT = 0.05


class Conversation:
    def __init__(
        self,
        terminal: Terminal,
        runtime: Runtime,
        signals: Signals,
        model: str | None = None,
        outputs: Path = saving.DEFAULT,
    ) -> None:
        self.terminal = terminal
        self.model = model
        self.outputs = outputs
        self.saved: dict[str, str] = {}  # The path of each output, by its id.
        self.has_unsaved = False
        self.runtime = runtime
        self.signals = signals
        self.agent = next(iter(runtime.agents))  # The others are its sub-agents.
        self.typed_steers = False  # Whether a line that is typed in mid-run steers that run.
        self.is_leaving = False
        self._steered: list[Run] = []

    async def turn(self, message: str, options: Submission) -> Run:
        if not options.get("tenant"):  # A run may not name a model that is not its tenant's.
            options = options | {"model": self.model}
        return await self.follow(await self.runtime.submit(self.agent, message, **options))

    async def follow(self, run: Run) -> Run:
        """Ctrl-C cancels the run. SIGTERM is a shutdown, which hands it on."""
        try:
            id, after = await self.signals.race(steering.events_from(self.runtime, run))
            run = await self._to_rest(id, after)
        except Interrupted as signal:
            if not signal.by_a_person:
                self.terminal.note(f"Stopping. `rondel worker --until-idle` carries on with {run.id}.")
                raise
            run = await self.runtime.cancel(run.id)
            self.signals.dealt_with()
        show.outcome(self.terminal, run)
        try:
            self.saved |= await saving.save(self.terminal, self.runtime, run, self.outputs)
        except RondelError as error:
            self.terminal.note((str(error), "red"))
            self.has_unsaved = True
        return run

    async def conclude(self, following: Awaitable[Run]) -> int:
        """Sees a command's one run to its end, and gives the exit code."""
        try:
            ended = await following
        except Interrupted as signal:
            return 128 + signal.number
        if self.terminal.as_json:
            self.terminal.json(saving.with_paths(ended, self.saved))
        await self.finish()
        return EXIT_CODES[ended.status] or int(self.has_unsaved)

    async def finish(self) -> None:
        """The answer is out. The write-back and the deliveries are done before the process exits."""
        with contextlib.suppress(Interrupted), StatusLine(self.terminal) as status:
            status.wait_for("Remembering and delivering")
            await self.signals.race(self.runtime.idle())

    async def late_turns(self) -> AsyncIterator[Run]:
        """Follows the turns that have come of lines which were typed too late to steer."""
        while self._steered:
            steered = self._steered.pop(0)
            with contextlib.suppress(NotFound):
                yield await self.follow(
                    await self.runtime.get(steered.joined.message) if steered.joined else steered
                )

    @contextlib.asynccontextmanager
    async def _steering(self, run_id: str) -> AsyncIterator[None]:
        in_order, sending = asyncio.Lock(), list[asyncio.Task[None]]()

        async def send(line: str) -> None:
            if line.strip() in _LEAVE:
                self.is_leaving = True
                return
            async with in_order:
                try:
                    self._steered.append(await self.runtime.steer(run_id, line))
                except RondelError as error:
                    self.terminal.note((str(error), "yellow"))

        with contextlib.ExitStack() as stack:
            if self.typed_steers:
                stack.enter_context(
                    keyboard.listening(lambda line: sending.append(asyncio.create_task(send(line))))
                )
            yield
        await asyncio.gather(*sending)

    async def _to_rest(self, run_id: str, after: int) -> Run:
        progress = show.Progress(self.terminal)

        async def to_next_rest() -> Run:
            async with self._steering(run_id):
                with StatusLine(self.terminal, shown=not self.typed_steers) as status:
                    held = until_held(self.runtime, run_id)  # No event says that a run is held.
                    return await self.signals.race(_follow(events, progress, status), held)

        async with contextlib.aclosing(self.runtime.events(run_id, after=after)) as events:
            while (run := await to_next_rest()).status == "waiting":
                # With a key, this may be a wait that is long over.
                run = await self.runtime.get(run_id, role="admin")
                if run.status == "waiting" and not await self._decide(run):
                    return await self.runtime.get(run_id)
        return run

    async def _decide(self, run: Run) -> bool:
        needs_a_person = any(wait.kind != "timer" for wait in run.waiting_for)
        if needs_a_person and not (sys.stdin.isatty() and sys.stderr.isatty()):
            return False
        for approval in run.approvals:
            if not await consent.ask(self.terminal, self.signals, self.runtime, approval):
                return False
        for question in run.questions:
            if not await asking.ask(self.terminal, self.signals, self.runtime, question):
                return False
        for wait in run.waiting_for:
            if wait.kind == "sign_in":
                await asking.see_signed_in(self.terminal, self.signals, self.runtime, run, wait)
        # A short sleep is waited out, and a worker takes the run on after a long one.
        soon = datetime.now(UTC) + _LONGEST_SLEEP
        return not any(
            one.kind == "result" or (one.kind == "timer" and one.until > soon) for one in run.waiting_for
        )


async def _follow(events: AsyncIterator[Event], progress: show.Progress, status: StatusLine) -> Run:
    while True:
        status.event(event := await anext(events))
        progress.event(event)
        if event.run is not None:
            return event.run


@contextlib.asynccontextmanager
async def conversation_with(
    terminal: Terminal, config: Config, agent: str | None, model: str | None, outputs: Path = saving.DEFAULT
) -> AsyncIterator[Conversation]:
    runtime = Runtime(
        **config.runtime_arguments({"worker": "own", "model": model}, only=only_agent(config, agent))
    )
    async with interruptible(runtime) as signals:
        # A name from [models] is stored with the run, so that it holds after a wait, on any worker.
        yield Conversation(
            terminal, runtime, signals, model if model in config.model_names else None, outputs
        )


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
        if line is None or line.strip() in _LEAVE:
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
