"""Follows a run in the terminal until it ends, and asks the person there whatever it waits for."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rondel.cli.opening import only_agent
from rondel.cli.showing import show
from rondel.cli.signals import Interrupted, Signals, interruptible
from rondel.cli.talking import asking, consent, keyboard, saving
from rondel.cli.talking.status_line import StatusLine
from rondel.cli.terminal import Terminal
from rondel.common.errors import NotFound, RondelError
from rondel.config import Config
from rondel.core.run import Event, Run
from rondel.runtime import Runtime
from rondel.service.runs import Submission, until_held
from rondel.service.waits import steering

_LONGEST_SLEEP = timedelta(minutes=1)
EXIT_CODES = {"done": 0, "failed": 1, "waiting": 3, "queued": 3, "stopped": 4, "refused": 4, "cancelled": 4}
LEAVE_WORDS = ("/exit", "/quit")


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
        """Shows the run until it ends or waits.

        Ctrl-C cancels it, and SIGTERM hands it on to another worker.
        """
        try:
            id, after = await self.signals.race(steering.events_from(self.runtime, run))
            run = await self._until_end_or_wait(id, after)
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
        """Waits for the write-back and the deliveries, which come after the answer."""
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
            if line.strip() in LEAVE_WORDS:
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

    async def _until_end_or_wait(self, run_id: str, after: int) -> Run:
        progress = show.Progress(self.terminal)

        async def until_next_stop() -> Run:
            async with self._steering(run_id):
                with StatusLine(self.terminal, shown=not self.typed_steers) as status:
                    held = until_held(self.runtime, run_id)  # No event says that a run is held.
                    return await self.signals.race(_follow(events, progress, status), held)

        async with contextlib.aclosing(self.runtime.events(run_id, after=after)) as events:
            while (run := await until_next_stop()).status == "waiting":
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
                await asking.wait_for_sign_in(self.terminal, self.signals, self.runtime, run, wait)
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
