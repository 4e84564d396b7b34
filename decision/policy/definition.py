"""A policy that has passed its checks."""

from dataclasses import dataclass
from functools import cached_property

from decision.models.attribution import Attribution, attribution
from decision.models.model import Model
from decision.policy.bundle import Bundle
from decision.policy.document import Place
from decision.policy.expression import Expression
from decision.policy.fields import Field
from decision.policy.history import Lookback
from decision.policy.schema import PolicySpec

SKIPPED = "skipped"
NOW = "now"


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
    """A rule as it binds one decision."""

    name: str
    removes: Expression  # by the state of the decision. Unknown removes the option too
    requires: bool
    reason: str
    source: str
    legal: bool
    place: Place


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
class Emission:
    """An event that a decision adds to its subject's history."""

    kind: str
    options: frozenset[tuple[str, str]]  # of a decision and its option. Empty for every first decision
    amount: str | None


@dataclass(frozen=True)
class Definition:
    spec: PolicySpec
    bundle: Bundle
    version: str
    place: Place
    inputs: dict[str, Field]  # the caller's, then the history, then `now` if anything reads it
    history: tuple[Lookback, ...]
    emissions: tuple[Emission, ...]
    readings: dict[str, Expression]  # of the inputs
    nodes: dict[str, Field]  # what `observed` may hold
    scores: dict[str, Score]
    chance: dict[str, Chance]
    choices: tuple[Choice, ...]
    utilities: dict[str, Expression]
