"""What a user can ask of training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from decision.circuit.kernel import Reals
from decision.models.model import Predictor


@dataclass(frozen=True, kw_only=True)
class Settings:
    target: str
    kind: str = "boosted"
    positive: str | None = None
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()  # columns of numbers that are really codes
    weight: str | None = None
    population_rate: float | None = None
    seed: int = 0
    progress: Callable[[float], None] = lambda share_done: None


class Fit(NamedTuple):
    predictor: Predictor
    held_out: Reals  # for each row, the output of a like predictor that was not fitted on it
