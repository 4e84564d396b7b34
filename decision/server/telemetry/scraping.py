"""The Prometheus endpoint."""

import atexit
import threading
from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from itertools import accumulate

import uvicorn
import uvloop
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import REGISTRY, CollectorRegistry, Metric, make_asgi_app
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from decision.server.limits.http_connections import uvicorn_config
from decision.server.settings import Address
from decision.server.telemetry.durations import DESCRIPTION, SECONDS, Durations


def serve_own(address: Address, durations: Durations) -> PrometheusMetricReader:
    reader = PrometheusMetricReader(scope_info_enabled=False)
    REGISTRY.register(_DurationCollector(durations))
    _serve(address, REGISTRY)
    return reader


def serve_merged(address: Address, workers: list[Address]) -> None:
    """Each worker's series, under the label `worker`."""
    registry = CollectorRegistry()
    registry.register(_WorkersCollector(workers))
    _serve(address, registry)


def _serve(address: Address, registry: CollectorRegistry) -> None:
    """On a thread of its own. The server that comes with prometheus_client has no time limits, and a thread a client."""
    server = uvicorn.Server(uvicorn_config(make_asgi_app(registry), most_connections=100, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=uvloop.run, args=(server.serve(address.sockets()),), name="metrics", daemon=True)

    def stop() -> None:
        """uvloop's timers call into Python from C. One that fires after the interpreter has ended crashes the process."""
        server.should_exit = True
        thread.join()

    thread.start()
    atexit.register(stop)


class _DurationCollector(Collector):
    """OpenTelemetry's Prometheus reader takes no metric producers, so this histogram goes to Prometheus directly."""

    def __init__(self, durations: Durations) -> None:
        self._durations = durations

    def collect(self) -> Iterable[Metric]:
        family = HistogramMetricFamily(
            "decision_call_duration_seconds", DESCRIPTION, labels=["operation", "caller", "code"]
        )
        edges = [*map(str, SECONDS), "+Inf"]
        for labels, counts, total in self._durations.series():
            family.add_metric(list(labels.values()), list(zip(edges, accumulate(counts), strict=True)), total)
        return [family]


class _WorkersCollector(Collector):
    def __init__(self, workers: list[Address]) -> None:
        self._workers = workers

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for number, address in enumerate(self._workers):
            connection = HTTPConnection(address.host, address.port, timeout=5)
            with suppress(OSError, HTTPException):  # it is being started again
                connection.request("GET", "/metrics")
                for family in text_string_to_metric_families(connection.getresponse().read().decode()):
                    own = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                    own.samples += [
                        each._replace(labels={**each.labels, "worker": str(number)}) for each in family.samples
                    ]
            connection.close()
        return merged.values()
