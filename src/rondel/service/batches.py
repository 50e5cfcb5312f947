"""A batch: a run for each input, a few at a time, under one budget.

Nothing records its progress but the runs themselves. Each has a key, so a second try finds what is done.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict, Unpack

from rondel.common import checks, limits
from rondel.common.errors import ConfigError, Conflict
from rondel.common.ids import BATCH_THREAD, digest, new_id
from rondel.core.costs.budget import Budget
from rondel.core.costs.usage import Usage
from rondel.core.entries import RunQueued, Status
from rondel.core.files import File
from rondel.core.run import OutputT, Run
from rondel.core.state import RunState
from rondel.intake import submission
from rondel.intake.batch import Item, Keys, item_of, loaded
from rondel.service.runs import Runs, Submission
from rondel.settings.agent import AgentSettings
from rondel.store.journals.writing import submitting
from rondel.store.spend import charges

_MOST_AHEAD = 1_000  # Of results that wait for an earlier one.
# One input may be too large for what is left. After so many in a row, the budget is spent.
_STOPS_IN_A_ROW = 10
_OUT_OF_MONEY = (("stopped", "batch"), ("stopped", "spend_cap"))


class BatchOptions(TypedDict, total=False):
    key: str | None
    budget: Budget | Mapping[str, Any] | None  # `usd` and `tokens` are for the whole, the rest for each run.
    concurrency: int
    user: str | None
    tenant: str | None
    context: Mapping[str, Any] | None
    model: str | None


class Result(NamedTuple):
    item: Item
    run: Run[Any]
    is_old: bool = False  # It had got this far before this batch was started again.


class Batches(Runs):
    async def batch(
        self, agent: AgentSettings[OutputT] | str, inputs: Iterable[Any], **options: Unpack[BatchOptions]
    ) -> list[Run[OutputT]]:
        """A run for each input, in their order, each as `run` would give it. No input raises.

        With the same `key`, only what failed, was stopped or was never begun is done again. An input that
        became no run, because it is bad or the budget was spent, gives one whose `id` is empty.
        """
        async with contextlib.aclosing((await Batch.open(self, agent, options)).results(inputs)) as results:
            return [result.run async for result in results]


class Batch:
    def __init__(self, service: Runs, agent: AgentSettings | str, options: BatchOptions) -> None:
        checks.known_keys("A batch", options, BatchOptions.__annotations__)
        self._service, self._work, self._db = service, service._parts.work, service._db
        self._who = who = submission.identity(
            service._parts.name_of(agent), user=options.get("user"), tenant=options.get("tenant"), thread=None
        )
        key = submission.name("key", options.get("key")) or new_id("batch")
        self._id = digest("batch", who.tenant, who.agent, who.user, key)
        context = options.get("context")
        self._context = {} if context is None else submission.as_stored("context", context)
        self._caps = submission.caps_of(options.get("budget"))
        self._model = submission.name("model", options.get("model"))
        most, slots = checks.whole("concurrency", options.get("concurrency", 8)), self._work.slots[0]
        # Half of a worker's slots stay free for people who are chatting.
        self._places = asyncio.Semaphore(min(most, max(1, slots // 2)) if slots else most)
        self._stops = 0

    @classmethod
    async def open(cls, service: Runs, agent: AgentSettings | str, options: BatchOptions) -> "Batch":
        batch = cls(service, agent, options)
        who = batch._who
        tenant = await service._parts.tenancy.find(who.tenant)
        batch._work.check_choices(who.agent, tenant, batch._model, batch._caps)
        await batch._db.write(charges.open_batch, batch._id, who.tenant, Budget(**batch._caps))
        return batch

    async def spent(self) -> Decimal:
        """The dollars that the batch has cost, with those of earlier tries under its key."""
        return await self._db.read(charges.of_batch, self._id)

    async def results(self, inputs: Iterable[Any]) -> AsyncGenerator[Result]:
        """Runs the inputs, and gives their results in order. Closing this cancels no run."""
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
            raise ConfigError(f"A batch's inputs must be a list, not {type(inputs).__name__}.")
        keys, begun = Keys(self._id), deque[asyncio.Task[Result]]()
        try:
            for item in map(item_of, inputs):
                while begun and (begun[0].done() or len(begun) >= _MOST_AHEAD):
                    yield await begun.popleft()
                await self._places.acquire()
                item = await asyncio.to_thread(loaded, item) if item.file else item
                key = await asyncio.to_thread(keys.of, item) if item.file else keys.of(item)
                begun.append(task := asyncio.create_task(self._result(item, key)))
                task.add_done_callback(lambda _: self._places.release())
            while begun:
                yield await begun.popleft()
        finally:
            for task in begun:
                task.cancel()
            await asyncio.gather(*begun, return_exceptions=True)

    async def _result(self, item: Item, key: str) -> Result:
        who, bare = self._who, item._replace(file=None)
        if item.problem:
            return Result(bare, self._unstored(item, "failed", error=item.problem))
        earlier = await self._db.read(submitting.with_key, who.tenant, who.agent, who.user, key)
        # A run that was cancelled or refused is not tried again, since that was somebody's decision.
        if earlier and earlier.ended and (earlier.status not in ("failed", "stopped") or self._is_spent):
            return Result(bare, self._service._parts.view(earlier), is_old=True)
        if self._is_spent and not earlier:
            return Result(bare, self._unstored(item, "stopped", reason="batch"))
        try:
            with contextlib.ExitStack() as awaiting:
                run = await self._to_rest(await self._begin(item, key, earlier, awaiting))
        except (ConfigError, Conflict) as error:
            refused = self._unstored(item, "failed", error=str(error))
            return Result(bare, self._service._parts.view(earlier) if earlier else refused)
        if not self._is_spent:
            self._stops = self._stops + 1 if (run.status, run.reason) in _OUT_OF_MONEY else 0
        return Result(bare, run)

    @property
    def _is_spent(self) -> bool:
        return self._stops >= _STOPS_IN_A_ROW

    async def _begin(
        self, item: Item, key: str, earlier: RunState | None, awaiting: contextlib.ExitStack
    ) -> str:
        """Gives the id of the run to wait for."""
        if earlier and earlier.ended:
            return (await self._service.retry(earlier.identity.id, wait=False)).id
        who = self._who
        # Submitting the same message makes no new run, and tells a worker for its own threads to take it.
        if earlier:
            again = RunQueued(input=earlier.input, files=earlier.files)
            rules = await self._service._parts.tenancy.find(who.tenant)
            await self._work.submit(self._db, earlier.identity, again, key, {}, awaiting, tenant=rules)
            return earlier.identity.id
        options = Submission(
            user=who.user,
            tenant=who.tenant,
            thread=new_id(BATCH_THREAD),
            key=key,
            files=[item.file] if isinstance(item.file, File) else [],
            context={**(item.context or {}), **self._context},
            budget={cap: limit for cap, limit in self._caps.items() if cap not in ("usd", "tokens")},
            model=self._model,
        )
        submitted = await self._service._submit(who.agent, item.text, options, awaiting, batch=self._id)
        return submitted.run.identity.id

    async def _to_rest(self, id: str) -> Run[Any]:
        """Waits until the run ends or waits for someone.

        A workflow's short sleep, or a deadline that has passed, is waited out.
        """
        while True:
            run, now = await self._service.wait(id), datetime.now(UTC)
            left = [((wait.until - now).total_seconds(), wait.kind) for wait in run.waiting_for]
            soon = [
                seconds for seconds, kind in left if seconds <= limits.BATCH_WAIT_SECONDS * (kind == "timer")
            ]
            if run.status != "waiting" or not soon:
                return run
            await asyncio.sleep(max(0.05, min(soon)))

    def _unstored(
        self, item: Item, status: Status, reason: str | None = None, error: str | None = None
    ) -> Run:
        who = self._who
        return Run(
            id="",
            agent=who.agent,
            tenant=who.tenant,
            user=who.user,
            thread="",
            created_at=datetime.now(UTC),
            input=item.text,
            status=status,
            reason=reason,
            output=None,
            error=error and self._service._parts.secrets.redact(error),
            flags=[],
            usage=Usage(),
        )
