"""A policy that has passed its checks."""

from dataclasses import dataclass
from functools import cached_property

from decision.models.attribution import Attribution, attribution
from decision.models.model import Model
from decision.policy.expressions.expression import Expression
from decision.policy.fields import Field
from decision.policy.history.feature import HistoryFeature
from decision.policy.history.kinds import GeneratedEvent
from decision.policy.text.bundle import Bundle
from decision.policy.text.document import Place
from decision.policy.text.schema import PackSpec, PolicySpec
from decision.policy.wording import Wording

SKIPPED = "skipped"
NOW = "now"  # the time that a decision is for
CLOCK = " clock"  # the time at which it is really made. The space keeps expressions from reading it
CLOCKS = (NOW, CLOCK)
BySegment = float | dict[str, float]


@dataclass(frozen=True)
class Chance:
    name: str
    probabilities: tuple[Expression, ...]  # one a state
    place: Place

    @property
    def parents(self) -> frozenset[str]:
        return frozenset().union(*(probability.nodes for probability in self.probabilities))


@dataclass(frozen=True)
class Option:
    name: str
    family: str  # its name in the file, which all points of a grid share
    action: str
    channel: str | None
    adverse: Expression
    terms: dict[str, Expression]


@dataclass(frozen=True)
class Rule:
    """A rule as it applies to one decision."""

    name: str
    removes: Expression  # by the state of the decision. Unknown removes the option too
    requires: bool
    names: tuple[bool, ...]  # for each option, whether the rule lists it
    reason: str
    source: str
    legal: bool
    place: Place
    # For `adverse_only_if_best_with`, whether each option is taken to be open. `removes` then marks the adverse ones.
    opens: tuple[bool, ...] | None = None
    requires_block: bool = False  # it requires blocks and nothing else


@dataclass(frozen=True, eq=False)
class Choice:
    """A decision node."""

    name: str
    options: tuple[Option, ...]
    observes: tuple[str, ...]
    when: Expression | None
    fallback: int | None
    rules: tuple[Rule, ...]
    asked: tuple[tuple[int, ...], ...]  # the first group with an option that is not adverse is what was asked for
    expires_after_days: float
    contact_valid_hours: float
    place: Place


@dataclass(frozen=True)
class Score:
    model: Model | None  # None if it is remote
    features: tuple[Expression, ...]
    labels: tuple[str, ...]  # each feature's name in the policy
    expression: Expression

    @cached_property
    def attribution(self) -> Attribution | None:
        return attribution(self.model) if self.model else None


@dataclass(frozen=True)
class Limit:
    """A bound on a total or a mean over a run."""

    name: str
    amounts: dict[str, Expression]  # what one account adds, by the decision that the run takes for it
    averaged_over: dict[str, tuple[bool, ...]] | None  # for a mean, whether each option of each decision counts
    sign: int  # 1 for a ceiling and -1 for a floor
    segment: Expression | None
    bound: BySegment
    price: BySegment
    reason: str

    @property
    def side(self) -> str:
        return "at_most" if self.sign > 0 else "at_least"

    def room(self, segment: str) -> float:
        """The most that all accounts together may use. For a mean it is 0, as each use is an excess over the bound."""
        return 0.0 if self.averaged_over else self.sign * (self.bound_of(segment) or 0.0)

    def bound_of(self, segment: str | None) -> float | None:
        if segment is None:
            return None
        return self.bound.get(segment) if isinstance(self.bound, dict) else self.bound


@dataclass(frozen=True)
class Definition:
    spec: PolicySpec
    packs: dict[str, PackSpec]  # by the name under which each was included
    bundle: Bundle
    version: str
    place: Place
    inputs: dict[str, Field]  # the caller's, then the history, then both clocks if anything reads either
    history: tuple[HistoryFeature, ...]
    generated_events: tuple[GeneratedEvent, ...]
    readings: dict[str, Expression]  # of the inputs
    nodes: dict[str, Field]  # what `observed` may hold
    scores: dict[str, Score]
    chance: dict[str, Chance]
    choices: tuple[Choice, ...]
    utilities: dict[str, Expression]
    limits: dict[str, Limit]
    value_wordings: dict[str, Wording]

    @cached_property
    def is_remote(self) -> bool:
        """Whether any of its models is on another server."""
        return any(score.model is None for score in self.scores.values())

    @cached_property
    def ids(self) -> list[str]:
        """The names of the inputs that are ids."""
        return self.spec.ids

    @cached_property
    def has_context(self) -> bool:
        """Whether it reads the clock or the history, beside the caller's inputs."""
        return len(self.inputs) > len(self.spec.inputs)
