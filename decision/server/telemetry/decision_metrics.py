"""Counts what was decided, for metrics. Decisions are set aside as they come and counted in bulk."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.compile.layout import CHOICE, DEGRADED, FALLBACK, Layout, of_choice
from decision.pipeline.decision import Decision

Labels = tuple[tuple[str, str], ...]
_EDGES = [
    0,
    0.001,
    0.003,
    0.01,
    0.02,
    0.05,
    *(tenth / 10 for tenth in range(1, 11)),
    *(10**power for power in range(1, 7)),
]
_MOST_UNCOUNTED = 1000
DESCRIPTIONS = {
    "decision.decisions": "Logged decisions",
    "decision.fallbacks": "Decisions that took the fallback",
    "decision.rule_hits": "Decisions in which a rule removed an option",
    "decision.scores": "Scores under the chosen option that were at most `le`",
    "decision.score_sum": "The sum of those scores",
}


class DecisionMetrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Layout, list[Sequence[float]]] = defaultdict(list)
        self._totals: dict[str, dict[Labels, float]] = {name: Counter() for name in DESCRIPTIONS}  # type: ignore[misc]

    def add(self, decisions: Iterable[Decision]) -> None:
        with self._lock:
            for each in decisions:
                self._waiting[each.layout].append(each.numbers)
            if sum(map(len, self._waiting.values())) > _MOST_UNCOUNTED:
                self._count()

    def totals(self, name: str) -> dict[Labels, float]:
        with self._lock:
            self._count()
            return dict(self._totals[name])

    def _count(self) -> None:
        while self._waiting:
            layout, rows = self._waiting.popitem()
            self._count_rows(layout, np.array(rows))

    def _count_rows(self, layout: Layout, numbers: Reals) -> None:
        def add(name: str, amount: float, **labels: str) -> None:
            self._totals[f"decision.{name}"][("policy", layout.policy), *labels.items()] += amount

        options = layout.options
        choice = numbers[:, CHOICE].astype(np.int64)
        for option, count in zip(options, np.bincount(choice, minlength=len(options)).tolist(), strict=True):
            add("decisions", count, stage=layout.decision, option=option.name, action=option.action)
        degraded = int((numbers[:, DEGRADED] == 1).sum())
        add("fallbacks", degraded, cause="remote_model")
        add("fallbacks", int((numbers[:, FALLBACK] == 1).sum()) - degraded, cause="rules")
        for rule in layout.rules:
            slots = list({option.rules[rule] for option in options if rule in option.rules})
            add("rule_hits", int((numbers[:, slots] != 0).any(1).sum()), rule=rule)
        for model in {name for option in options for name in option.scores}:
            scores = of_choice(numbers, choice, [option.scores.get(model) for option in options])
            scores = np.sort(scores[np.isfinite(scores)])
            add("score_sum", float(scores.sum()), model=model)
            for edge, count in zip(
                [*_EDGES, "+Inf"], scores.searchsorted([*_EDGES, np.inf], "right").tolist(), strict=True
            ):
                add("scores", count, model=model, le=str(edge))
