"""For `rondel check`: whether Temporal answers, and whether its fairness is on."""

import asyncio
from datetime import timedelta

from rondel.common.ids import new_id
from rondel.scheduler.temporal.connection import TIMEOUT, Connection, explain
from rondel.settings.fleet import Fleet

# isort: split
# The connection's module says which extra to install if these are missing.
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.common import Priority
from temporalio.service import RPCError

UNFAIR = (
    "Its fairness is off, so one tenant's backlog holds up the others. Set matching.enableFairness and "
    "matching.useNewMatcher in the server's dynamic configuration, or turn fairness on in Temporal Cloud."
)

# A queue has several partitions, each in its own order, so no single task proves anything.
_EARLY, _LATE, _TAKEN, _ENOUGH = 80, 40, 16, 3
_LIFETIME = timedelta(minutes=1)


async def verify(fleet: Fleet) -> tuple[str, bool]:
    """What to say of the server, and whether it is fair."""
    connection = await Connection.open(fleet)
    place = await connection.place()
    try:
        return f"{place} answers", await _is_fair(connection)
    except RPCError as error:
        raise explain(fleet, error) from None


async def _is_fair(connection: Connection) -> bool:
    """No request tells, so this queues two backlogs and sees whether the later one has to wait."""
    client, queue = connection.client, new_id("rondel-check")
    for key, count in (("early", _EARLY), ("late", _LATE)):
        await asyncio.gather(
            *(
                client.start_workflow(
                    key,
                    id=f"{queue}/{key}-{number}",
                    task_queue=queue,
                    priority=Priority(fairness_key=key),
                    execution_timeout=_LIFETIME,
                    task_timeout=_LIFETIME,
                    rpc_timeout=3 * TIMEOUT,
                )
                for number in range(count)
            )
        )
    await asyncio.sleep(1)  # A workflow's first task reaches its queue a moment after the start.
    poll = PollWorkflowTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=queue))
    taken = [
        await client.workflow_service.poll_workflow_task_queue(poll, timeout=TIMEOUT) for _ in range(_TAKEN)
    ]
    return sum(task.workflow_type.name == "late" for task in taken) >= _ENOUGH
