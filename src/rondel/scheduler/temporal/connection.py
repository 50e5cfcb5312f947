"""A connection to Temporal, and the requests that Rondel makes over it."""

import ctypes
import functools
import os
from datetime import timedelta
from pathlib import Path

from rondel.common.errors import ConfigError, RondelError, missing_extra
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.settings.fleet import Fleet
from rondel.store.work.dispatch import Dispatch, TemporalLocation
from rondel.store.work.handovers import COMMON, Handover

try:
    from temporalio.api.enums.v1 import PendingActivityState
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client, TLSConfig
    from temporalio.common import Priority
    from temporalio.runtime import Runtime, TelemetryConfig
    from temporalio.service import RPCError, RPCStatusCode
except ImportError:
    raise missing_extra("Temporal", "temporal") from None

from rondel.scheduler.temporal import workflow

TIMEOUT = timedelta(seconds=10)


class Unreachable(RondelError):
    """Temporal does not answer, or has refused."""


class Forked(RondelError):
    """This process cannot use Temporal's SDK."""


@functools.cache
def _runtime(pid: int) -> Runtime:
    """It reports nothing about the host."""
    if _runtime.cache_info().currsize:  # The SDK's locks still name the parent's threads, and it would crash.
        raise Forked(
            "This process was forked from one that had used Temporal, whose SDK does not survive a fork. "
            "Fork before the first use, or start the process with 'spawn'."
        )
    runtime = Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)
    # It is never freed. A forked child that freed it at exit would wait for threads that it does not have,
    # and hang or abort.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))
    return runtime


class Connection:
    def __init__(self, fleet: Fleet, client: Client) -> None:
        self.client = client
        self._fleet = fleet

    @classmethod
    async def open(cls, fleet: Fleet) -> "Connection":
        assert fleet.temporal
        tls = fleet.tls and TLSConfig(
            server_root_ca_cert=_read("tls_ca", fleet.tls_ca),
            client_cert=_read("tls_cert", fleet.tls_cert),
            client_private_key=_read("tls_key", fleet.tls_key),
        )
        try:
            client = await Client.connect(
                fleet.temporal,
                namespace=fleet.namespace,
                api_key=fleet.api_key,
                tls=tls,
                identity="rondel",
                runtime=_runtime(os.getpid()),
                connect_timeout=TIMEOUT,
            )
        except (RuntimeError, ValueError) as error:
            raise explain(fleet, error) from None
        return cls(fleet, client)

    async def place(self) -> TemporalLocation:
        fleet, request = self._fleet, DescribeNamespaceRequest(namespace=self._fleet.namespace)
        try:
            found = await self.client.workflow_service.describe_namespace(request, timeout=TIMEOUT)
        except RPCError as error:
            raise explain(fleet, error) from None
        return TemporalLocation(
            str(fleet.temporal), fleet.namespace, int(bool(fleet.tls)), found.namespace_info.id
        )

    @classmethod
    async def open_at(cls, place: TemporalLocation) -> "Connection":
        """With no key and no certificate, because the database holds none."""
        return await cls.open(Fleet(temporal=place.address, namespace=place.namespace, tls=bool(place.tls)))

    async def hears_from(self, worker: str) -> bool:
        """Whether the activity that lasts as long as this worker still has its heartbeats."""
        try:
            found = await self.client.get_workflow_handle(worker).describe(rpc_timeout=TIMEOUT)
        except RPCError as error:
            raise explain(self._fleet, error) from None
        started = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        return any(one.state == started for one in found.raw_description.pending_activities)

    async def hand_over(self, dispatch: Dispatch, note: Handover) -> None:
        """Starts the note's workflow, unless that is running, and signals it."""
        try:
            await self.client.start_workflow(
                workflow.WORKFLOW,
                [note.kind, note.key, queue_name(dispatch, note.queue), None],
                id=note.workflow_id,
                task_queue=queue_name(dispatch, COMMON),
                start_signal=workflow.SIGNAL,
                start_signal_args=[[note.n, note.at, note.worker, note.lease]],
                task_timeout=timedelta(seconds=max(workflow.heartbeat_seconds(note.lease), 2)),
                priority=Priority(fairness_key=digest(dispatch.salt, note.tenant)),
                rpc_timeout=TIMEOUT,
            )
        except RPCError as error:
            raise explain(self._fleet, error) from None


def queue_name(dispatch: Dispatch, queue: str) -> str:
    """Of a queue that workers share. A worker's own is named by its id."""
    return dispatch.id if queue == COMMON else queue and f"{dispatch.id}/{queue}"


def explain(fleet: Fleet, error: Exception) -> Unreachable:
    status, said = getattr(error, "status", None), Secrets(fleet.secrets).redact(str(error))
    if status == RPCStatusCode.NOT_FOUND:
        return Unreachable(
            f"Temporal at {fleet.temporal} has no namespace {fleet.namespace!r}. Make it, or mend the name."
        )
    if status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
        return Unreachable(f"Temporal at {fleet.temporal} refused this client. Check api_key and namespace.")
    return Unreachable(
        f"Temporal cannot be reached at {fleet.temporal}: {said.rstrip('.')}. "
        "Check the address and the TLS settings, and that the server is running."
    )


def _read(setting: str, path: str | None) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise ConfigError(f"{setting} cannot be read from {path}: {error.strerror}.") from None
