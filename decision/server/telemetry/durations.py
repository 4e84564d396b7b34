"""The histogram of calls' durations. The SDK's own takes ten microseconds a call, which would show in the rate."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

SECONDS = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10]
DESCRIPTION = "Calls, by how long they took"


class Durations(export.MetricProducer):
    """One thread records, and any may read."""

    def __init__(self) -> None:
        self._since = time.time_ns()
        self._series: dict[tuple[str, str, str], list[float]] = {}  # each bucket's count, and then the sum

    def record(self, operation: str, caller: str, code: str, seconds: float) -> None:
        if (series := self._series.get((operation, caller, code))) is None:
            series = self._series[operation, caller, code] = [0] * (len(SECONDS) + 2)
        series[bisect_left(SECONDS, seconds)] += 1
        series[-1] += seconds

    def series(self) -> Iterator[tuple[dict[str, str], list[int], float]]:
        """The labels, the count in each bucket and the sum of the seconds."""
        for (operation, caller, code), (*buckets, total) in self._series.copy().items():
            yield {"operation": operation, "caller": caller, "code": code}, list(map(int, buckets)), total

    def produce(self, timeout_millis: float = 10_000) -> Iterable[export.ScopeMetrics]:
        now = time.time_ns()
        points = [
            export.HistogramDataPoint(labels, self._since, now, sum(counts), total, counts, SECONDS, None, None)
            for labels, counts, total in self.series()
        ]
        histogram = export.Histogram(points, export.AggregationTemporality.CUMULATIVE)
        metric = export.Metric("decision.call.duration", DESCRIPTION, "s", histogram)
        return [export.ScopeMetrics(InstrumentationScope(__name__), [metric], "")] if points else []
