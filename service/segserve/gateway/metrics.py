"""Prometheus metrics. Every label comes from a fixed set, never from the caller."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from segserve.errors import Overloaded, TooLarge, Unauthorized, Unavailable
from segserve.gateway.admission import Lane
from segserve.runtime.protocol import Backend
from segserve.timing import Trace

BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
REFUSALS = {
    Overloaded.status: "overloaded",
    Unavailable.status: "unavailable",
    Unauthorized.status: "unauthorized",
    TooLarge.status: "too_large",
}


class Metrics:
    def __init__(self, backend: Backend, lanes: Mapping[str, Lane]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict = {"namespace": "segserve", "registry": self.registry}
        self._requests = Counter("requests", "Finished requests.", ["route", "status"], **ours)
        self._refusals = Counter("refusals", "Requests turned away.", ["reason"], **ours)
        self._cache = Counter("cache_lookups", "Answers that needed a SAM embedding.", ["result"], **ours)
        self._seconds = Histogram("request_seconds", "Time to a 200 reply.", ["route"], buckets=BUCKETS_S, **ours)
        self._stages = Histogram("stage_seconds", "Time in each stage.", ["stage"], buckets=BUCKETS_S, **ours)
        for reason in REFUSALS.values():  # so that a rate sees the first one
            self._refusals.labels(reason)
        Gauge("replicas_ready", "Runtimes that answer.", **ours).set_function(lambda: backend.replicas * backend.ready)
        queued = Gauge("queued_requests", "Requests uploading or waiting for a turn.", ["lane"], **ours)
        in_flight = Gauge("in_flight_requests", "Requests being worked on.", ["lane"], **ours)

        def watch(name: str, lane: Lane) -> None:
            queued.labels(name).set_function(lambda: lane.admitted - lane.running)
            in_flight.labels(name).set_function(lambda: lane.running)

        for name, lane in lanes.items():
            watch(name, lane)

    def record(self, route: str, status: int, seconds: float, trace: Trace) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)
        if status in REFUSALS and route.startswith("/v1/"):
            self._refusals.labels(REFUSALS[status]).inc()
        if trace.cache_hit is not None:
            self._cache.labels("hit" if trace.cache_hit else "miss").inc()
        for name, spent in trace.seconds.items():
            self._stages.labels(name).observe(spent)
