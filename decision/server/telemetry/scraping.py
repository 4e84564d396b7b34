"""The Prometheus endpoint."""

from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from itertools import accumulate

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import REGISTRY, CollectorRegistry, Metric, start_http_server
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from decision.server.settings import Address
from decision.server.telemetry.durations import DESCRIPTION, SECONDS, Durations


def serve_own(address: Address, durations: Durations) -> PrometheusMetricReader:
    reader = PrometheusMetricReader(scope_info_enabled=False)
    REGISTRY.register(_DurationCollector(durations))
    start_http_server(address.port, address.host, REGISTRY)
    return reader


def serve_merged(address: Address, workers: list[Address]) -> None:
    """Each worker's series, under the label `worker`."""
    registry = CollectorRegistry()
    registry.register(_WorkersCollector(workers))
    start_http_server(address.port, address.host, registry)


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
