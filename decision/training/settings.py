"""The options of training, and the checks on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from decision.errors import DataError, suggest

KINDS = ("scorecard", "boosted", "bayesnet", "lgd", "ccf", "regression", "uplift", "anomaly")
_ONLY_FOR = {
    "positive": ("scorecard", "boosted", "bayesnet", "uplift", "anomaly"),
    "population_rate": ("scorecard", "boosted", "bayesnet", "uplift", "anomaly"),
    "monotone": ("scorecard", "boosted", "lgd", "ccf", "regression"),
    "special": ("scorecard",),
    "field_share": ("bayesnet",),
    "arc_share": ("bayesnet",),
    "drawn": ("ccf",),
    "limit": ("ccf",),
    "arm": ("uplift",),
    "control": ("uplift",),
}
_NEEDS = {"test_from": "time", "window": "account", "account": "time", "drawn": "limit", "limit": "drawn"}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Each is the option of `decision train` that has the same name."""

    target: str | None = None
    kind: str = "boosted"
    positive: str | None = None
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()
    weight: str | None = None
    population_rate: float | None = None
    time: str | None = None
    test_from: str | None = None
    monotone: Mapping[str, int] = field(default_factory=dict)  # 1: the score never falls as the column rises
    special: Sequence[float] = ()
    field_share: float | None = None
    arc_share: float | None = None
    window: int = 0
    account: str | None = None
    drawn: str | None = None
    limit: str | None = None
    arm: str | None = None
    control: str | None = None
    seed: int = 0
    progress: Callable[[float], None] = lambda share_done: None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise DataError(f"unknown kind '{self.kind}'{suggest(self.kind, KINDS)}")
        for name, kinds in _ONLY_FOR.items():
            if self._given(name) and self.kind not in kinds:
                raise DataError(f"{_flag(name)} is only for the kinds {', '.join(kinds)}")
        for name, other in _NEEDS.items():
            if self._given(name) and not self._given(other):
                raise DataError(f"{_flag(name)} needs {_flag(other)}")
        checks = {
            "--target is needed": self.target is not None
            or (self.kind == "anomaly" and not self._given("population_rate")),
            "--arm is needed: the column that says which treatment each row got": self.arm or self.kind != "uplift",
            "--population-rate must lie between 0 and 1": self.population_rate is None or 0 < self.population_rate < 1,
            "--field-share must be above 0, and 1 at most": self.field_share is None or 0 < self.field_share <= 1,
            "--arc-share must be between 0 and 1": self.arc_share is None or 0 <= self.arc_share <= 1,
            "--window must be between 0 and 12": 0 <= self.window <= 12,
            "--seed must be between 0 and 4294967295": 0 <= self.seed < 2**32,
            "a monotone direction is 1 or -1": set(self.monotone.values()) <= {1, -1},
        }
        for cause, holds in checks.items():
            if not holds:
                raise DataError(cause)

    def described(self) -> list[str]:
        names = [
            name for name in vars(self) if name not in ("target", "kind", "progress", "seed") and self._given(name)
        ]
        return [f"{name} {getattr(self, name)}" for name in (*names, "seed")]

    def _given(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value) or isinstance(value, float)


def _flag(name: str) -> str:
    return "--increasing or --decreasing" if name == "monotone" else "--" + name.replace("_", "-")
