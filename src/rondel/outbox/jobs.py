"""The outbox. A commit or an approval request adds an announcement, which becomes a delivery per target."""

import asyncio
import functools
import logging
from collections import defaultdict
from weakref import WeakKeyDictionary

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.deployment.resources import Deployment
from rondel.outbox import posting
from rondel.ring.legs.dispatch import tool_context
from rondel.scheduler.jobs import JobKind
from rondel.settings.delivery import Function, Occasion, Target, Webhook
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.transaction import Transaction
from rondel.store.work import deliveries, jobs
from rondel.store.work.jobs import Job
from rondel.tools.execute import Executor, Raised, TimedOut
from rondel.tools.results import describe_error
from rondel.trace.views import Viewer, run_of

log = logging.getLogger("rondel")

_HOUR = 3600
WAITS = (1, 2, 5, 15, 60, 300, 900, _HOUR, 2 * _HOUR, 4 * _HOUR, 8 * _HOUR, 10 * _HOUR)

# A target gets only some of the slots. When those stay taken, its other deliveries make way for a while.
_SLOTS = 256
_PLACES_PER_TARGET = 32
_PATIENCE_SECONDS = 2
_PUT_OFF_SECONDS = 5

# Each open runtime has one executor, and so its own places.
_places: WeakKeyDictionary[Executor, defaultdict[str, asyncio.Semaphore]] = WeakKeyDictionary()


async def _announce(db: Database, job: Job, deployment: Deployment) -> None:
    targets = deployment.agents[job.run.identity.agent].deliver
    webhooks = [one for one in targets if isinstance(one, Webhook)]
    body = None
    if webhooks:
        # The body is stored, so that no deploy can change what a retry says.
        state = await db.read(_when_asked if job.subject else _at_the_end, job)
        body = await asyncio.to_thread(lambda: jsontext.wire(_view(state, deployment).to_json()))
    await db.write(deliveries.fan_out, job, webhooks if job.subject else targets, body)


def _at_the_end(tx: Transaction, job: Job) -> RunState:
    return RunState.fold(job.run.identity, journal.read_ends(tx, job.run))


def _when_asked(tx: Transaction, job: Job) -> RunState:
    """The run as it waits for this one thing, whatever its other legs have done since."""
    state = RunState(job.run.identity)
    for entry in journal.read(tx, job.run):
        state.apply(entry)
        if job.subject in state.waits or job.subject in state.pauses:
            state.status = "waiting"
            state.waits = {id: asked for id, asked in state.waits.items() if id == job.subject}
            state.pauses = {id: pause for id, pause in state.pauses.items() if id == job.subject}
            return state
    raise journal.Fenced(job.run.identity.id)  # It was erased.


def _view(state: RunState, deployment: Deployment) -> Run:
    return run_of(
        state,
        Viewer(deployment.agents[state.identity.agent], "service", deployment.secrets, deployment.agents),
    )


async def _deliver(db: Database, job: Job, deployment: Deployment) -> None:
    key, label, event = await db.read(deliveries.address, job)
    target = next((one for one in deployment.agents[job.run.identity.agent].deliver if one.key == key), None)
    if target is None:
        # It is tried again, since in a rolling deploy another worker may have the target.
        raise RondelError(f"{label} is not in the agent's `deliver` any more. Put it back to have this sent.")
    new = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_PLACES_PER_TARGET))
    places = _places.setdefault(deployment.executor, new)[key]
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await places.acquire()
    except TimeoutError:
        return await db.write(deliveries.put_off, job, key, _PUT_OFF_SECONDS)
    try:
        await _send(db, job, deployment, target, event)
    except posting.Gone as gone:
        log.error("The delivery %s has failed for good. %s", job.subject, gone)
        return await db.write(jobs.fail, job, str(gone))
    finally:
        places.release()
    await db.write(jobs.finish, job)


async def _send(db: Database, job: Job, deployment: Deployment, target: Target, event: Occasion) -> None:
    if isinstance(target, Webhook):
        sending = posting.post(target, job.subject, event, await db.read(deliveries.body, job))
    else:
        sending = _call(target, job.subject, await db.read(_if_still_wanted, job), deployment)
    try:
        await sending
    except RondelError as error:
        # The reason stays out of the log, since a function's error may quote the person.
        if not job.failures and not isinstance(error, posting.Gone):
            log.warning(
                "The delivery %s to %s failed, and will be tried again. `rondel deliveries list` says why.",
                job.subject,
                target.label,
            )
        raise


def _if_still_wanted(tx: Transaction, job: Job) -> RunState:
    deliveries.address(tx, job)
    return _at_the_end(tx, job)


async def _call(target: Function, id: str, state: RunState, deployment: Deployment) -> None:
    run = await asyncio.to_thread(_view, state, deployment)
    secrets = deployment.secrets.copy()
    context = tool_context(state, deployment.deps, id, secrets)
    match await deployment.executor.start(functools.partial(target.function, run, context), target.timeout):
        case Raised(error):
            raise RondelError(f"{target.label} raised {secrets.redact(describe_error(error))}")
        case TimedOut(seconds):
            raise RondelError(f"{target.label} did not return within {seconds:g} seconds.")


KINDS = {
    "announce": JobKind(_announce, slots=16, waits=WAITS),
    deliveries.KIND: JobKind(_deliver, slots=_SLOTS, waits=WAITS),
}
