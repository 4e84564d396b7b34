"""What acting on a score saves, when the cost of an error differs by account."""

from typing import NamedTuple

import numpy as np

from decision.circuit.kernel import Reals


class ErrorCosts(NamedTuple):
    """Each account's cost of a false positive, a false negative and a true positive. A true negative costs nothing."""

    false_alarm: Reals
    miss: Reals
    catch: Reals

    def worth_flagging(self, probabilities: Reals) -> Reals:
        acting = probabilities * self.catch + (1 - probabilities) * self.false_alarm
        return (acting < probabilities * self.miss).astype(np.float64)

    def total(self, events: Reals, flagged: Reals | float, weights: Reals) -> float:
        return float(
            weights
            @ np.where(events == 1, flagged * self.catch + (1 - flagged) * self.miss, flagged * self.false_alarm)
        )

    def savings(self, events: Reals, flagged: Reals, weights: Reals) -> float:
        """Bahnsen's measure: the share saved against the cheaper of flagging none and flagging all."""
        baseline = min(self.total(events, everyone, weights) for everyone in (0.0, 1.0))
        return 1 - self.total(events, flagged, weights) / baseline if baseline > 0 else np.nan
