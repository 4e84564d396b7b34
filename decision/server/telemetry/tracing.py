"""A span for each sampled call, in the caller's trace."""

import random
from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision as SamplingDecision

from decision.server.lifecycle.readiness import SERVICE


class Tracing(RandomIdGenerator):
    """The sampler is asked before a span is made, as even an unsampled span would cost a tenth of a call."""

    def __init__(self, resource: Resource, exporter: SpanExporter) -> None:
        self.provider = TracerProvider(resource=resource, id_generator=self, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self.provider.get_tracer("decision")
        self._sample = self.provider.sampler.should_sample
        self._context_headers = propagate.get_global_textmap().fields
        self._next_id = 0

    def generate_trace_id(self) -> int:
        return self._next_id

    def start(self, operation: str, headers: Mapping[str, Any]) -> trace.Span | None:
        parent = None if self._context_headers.isdisjoint(headers) else propagate.extract(headers)
        callers_trace = trace.get_current_span(parent).get_span_context().trace_id if parent else 0
        self._next_id = callers_trace or random.getrandbits(128)
        if self._sample(parent, self._next_id, operation).decision != SamplingDecision.RECORD_AND_SAMPLE:
            return None
        method = f"{SERVICE}/{operation}"
        attributes = {"rpc.system.name": "grpc", "rpc.method": method}
        return self._tracer.start_span(method, parent, trace.SpanKind.SERVER, attributes)
