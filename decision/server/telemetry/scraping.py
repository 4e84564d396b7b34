"""The Prometheus endpoint."""

from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING

from prometheus_client import REGISTRY, CollectorRegistry, Metric, start_http_server
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from decision.server.settings import Address

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricProducer, MetricReader


def serve_own(address: Address, producer: "MetricProducer") -> "MetricReader":
    from opentelemetry.exporter.prometheus import PrometheusMetricReader

    reader = PrometheusMetricReader(scope_info_enabled=False)
    reader._metric_producers = (producer,)  # its constructor does not pass this argument on
    start_http_server(address.port, address.host, REGISTRY)
    return reader


def serve_merged(address: Address, workers: list[Address]) -> None:
    """Each worker's series, under the label `worker`."""
    registry = CollectorRegistry()
    registry.register(_Merged(workers))
    start_http_server(address.port, address.host, registry)


class _Merged(Collector):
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
