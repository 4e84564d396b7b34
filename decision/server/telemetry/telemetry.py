"""OpenTelemetry metrics and traces. Every label is a name from a policy or the callers' file, never a caller's text."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from grpc import StatusCode
from opentelemetry import trace
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from decision.errors import ServiceError
from decision.pipeline.decision import Decision
from decision.server.settings import Address
from decision.server.telemetry.decision_metrics import DESCRIPTIONS, DecisionMetrics, Labels
from decision.server.telemetry.durations import SECONDS, Durations
from decision.server.telemetry.tracing import Tracing

if TYPE_CHECKING:
    from decision.server.lifecycle.readiness import Readiness
    from decision.server.lifecycle.reloading import WatchedFiles
    from decision.server.work.journal_thread import SharedState

_OUR_FAULT = (StatusCode.UNKNOWN, StatusCode.DEADLINE_EXCEEDED, StatusCode.INTERNAL, StatusCode.UNAVAILABLE)
_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}


class Telemetry:
    def __init__(self, scraped_at: Address | None) -> None:
        own = Resource.create({"service.name": "decision", "service.instance.id": str(uuid.uuid4())})
        resource = own.merge(OTELResourceDetector().detect())
        readers: list[MetricReader] = []
        self._durations = Durations()
        if scraped_at:
            from decision.server.telemetry.scraping import serve_own

            readers.append(serve_own(scraped_at, self._durations))
        if exporter := _exporter("METRICS", "metric_exporter", "OTLPMetricExporter"):
            readers.append(PeriodicExportingMetricReader(exporter, metric_producers=[self._durations]))
        spans = _exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
        self.tracing = Tracing(resource, spans) if spans else None
        self._provider = MeterProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        self._meter = self._provider.get_meter("decision")
        self._decision_metrics = DecisionMetrics()
        self._lag = self._meter.create_histogram(
            "decision.journal.lag",
            "s",
            "From the first request of a block to its commit",
            explicit_bucket_boundaries_advisory=SECONDS,
        )

    def observe(
        self,
        state: "SharedState",
        calls_under_way: Callable[[], int],
        readiness: "Readiness",
        watched: Sequence["WatchedFiles[Any]"],
    ) -> None:
        def versions() -> dict[Labels, float]:
            return {(("policy", name), ("version", each.version)): 1 for name, each in state.active.by_name.items()}

        gauges: dict[str, tuple[str, Callable[[], Mapping[Labels, float]]]] = {
            "decision.calls.active": ("Calls that are waiting or being answered", lambda: {(): calls_under_way()}),
            "decision.ready": ("1 while the journal can commit", lambda: {(): int(readiness.is_ready)}),
            "decision.policy.active": ("1 for each version that is served", versions),
            "decision.reload.failing": (
                "1 while changed files cannot be used",
                lambda: {(("files", each.name),): int(each.is_stale) for each in watched},
            ),
        }
        for name, (description, read) in gauges.items():
            self._meter.create_observable_gauge(name, [partial(_observations, read)], description=description)
        for name, description in DESCRIPTIONS.items():
            create: Any = (
                self._meter.create_observable_up_down_counter
                if name.endswith("sum")
                else self._meter.create_observable_counter
            )
            create(
                name, [partial(_observations, partial(self._decision_metrics.totals, name))], description=description
            )
        state.on_commit = self._committed

    def record_call(
        self, span: trace.Span | None, operation: str, caller: str, code: StatusCode, seconds: float
    ) -> None:
        self._durations.record(operation, caller, code.name, seconds)
        if span:
            span.set_attributes({"rpc.status_code": code.name, "decision.caller": caller})
            if code in _OUR_FAULT:
                span.set_attribute("error.type", code.name)
                span.set_status(trace.StatusCode.ERROR)
            span.end()

    def close(self) -> None:
        self._provider.shutdown(timeout_millis=3000)
        if self.tracing:
            self.tracing.provider.shutdown()

    def _committed(self, decisions: list[Decision], waited: float) -> None:
        self._decision_metrics.add(decisions)
        self._lag.record(waited)


def _observations(read: Callable[[], Mapping[Labels, float]], _: object) -> Iterable[Observation]:
    return [Observation(value, dict(labels)) for labels, value in read().items()]


def _exporter(signal: str, module: str, name: str) -> Any:
    """By the standard variables. Nothing is sent unless one of them asks for it."""

    def setting(key: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{key}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{key}", "")

    wanted = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    if "otlp" not in wanted.split(",") or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if (protocol := setting("PROTOCOL") or "grpc") not in _PROTOCOLS:
        raise ServiceError(f"the OTLP protocol must be {' or '.join(_PROTOCOLS)}, not '{protocol}'")
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.{module}"), name)()
