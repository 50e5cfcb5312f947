"""Prometheus metrics. Labels hold routes, agents, tools and statuses, and never a user or a tenant."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rondel.core.costs.bill import Bill
from rondel.service.base import parts_of
from rondel.service.operating import load
from rondel.service.operating.totals import Totals
from rondel.service.runtime import Service

_OPEN = ("delayed", "paused", "queued", "running", "waiting")
_ENDED = ("done", "stopped", "refused", "cancelled", "failed")
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Metrics:
    def __init__(self, runtime: Service) -> None:
        self._runtime, self._totals = runtime, Totals(runtime)
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Counter(
            "rondel_http_requests", "Requests.", ["method", "route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "rondel_http_response_seconds",
            "Time until the answer began.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def answered(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    async def scrape(self, tenant: str | None, streams: int) -> bytes:
        """One tenant is shown its own runs only, because the rest would tell it of the others."""
        runtime = self._runtime
        gauges = [
            *_of_runs(await load.counts(runtime, tenant), list(runtime.agents)),
            _of_tools(await self._totals.tool_calls(tenant)),
            *_of_bills(dict.fromkeys(runtime.agents, Bill()) | await self._totals.bills(tenant)),
        ]
        if tenant is not None:
            return generate_latest(_Fixed(gauges))
        slots, in_use = parts_of(runtime).work.slots
        for name, about, value in (
            ("worker_slots", "Runs that this process can work on at once.", slots),
            ("worker_slots_in_use", "Runs that this process is working on.", in_use),
            ("http_open_streams", "Event streams, and requests that wait for a run.", streams),
        ):
            gauges.append(GaugeMetricFamily(f"rondel_{name}", about, value))
        return generate_latest(_Fixed([*gauges, *self._registry.collect()]))


def _of_runs(counts: list[load.Count], agents: list[str]) -> Iterator[Metric]:
    queued = [count for count in counts if count.status == "queued"]
    depth, age = sum(one.runs for one in queued), max((one.oldest for one in queued), default=0)
    yield GaugeMetricFamily("rondel_queue_depth", "Runs that are due and wait for a worker.", depth)
    yield GaugeMetricFamily("rondel_queue_oldest_seconds", "Time since the oldest of them fell due.", age)
    found = {(count.agent, count.status): count.runs for count in counts}
    for name, about, statuses in (
        ("rondel_runs", "Runs that have not ended.", _OPEN),
        ("rondel_runs_ended_recently", f"Runs that ended in the last {load.RECENT_SECONDS} seconds.", _ENDED),
    ):
        gauge = GaugeMetricFamily(name, about, labels=["agent", "status"])
        for agent in sorted({*agents, *(count.agent for count in counts)}):
            for status in statuses:
                gauge.add_metric([agent, status], found.get((agent, status), 0))
        yield gauge


def _of_tools(calls: Mapping[tuple[str, str], int]) -> Metric:
    about = "Calls of tools, counted as their runs end."
    counter = CounterMetricFamily("rondel_tool_calls", about, labels=["tool", "outcome"])
    for labels, times in sorted(calls.items()):
        counter.add_metric(labels, times)
    return counter


def _of_bills(bills: Mapping[str, Bill]) -> list[Metric]:
    calls = CounterMetricFamily("rondel_model_calls", "Calls whose usage was reported.", labels=["agent"])
    tokens = CounterMetricFamily(
        "rondel_tokens", "Their tokens. Input includes cached.", labels=["agent", "kind"]
    )
    usd = CounterMetricFamily("rondel_cost_usd", "What they cost.", labels=["agent"])
    # No counter, because an embedding is in it until its reply comes.
    worst = GaugeMetricFamily("rondel_unreported_usd", "The worst case of all other calls.", labels=["agent"])
    for agent, (reported, unreported) in sorted(bills.items()):
        calls.add_metric([agent], reported.calls)
        for kind in ("input", "output", "cached"):
            tokens.add_metric([agent, kind], getattr(reported, f"{kind}_tokens"))
        usd.add_metric([agent], float(reported.usd))
        worst.add_metric([agent], float(unreported.usd))
    return [calls, tokens, usd, worst]


class _Fixed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics
