"""A run's limits: from a survey of all its rows to the option that each gets."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from decision.batches.allocation.assignment import Assignment, Infeasible, Problem, assign
from decision.batches.allocation.usage import bounded_segments
from decision.batches.columns import segment_column
from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE, EXPECTED_VALUE, FALLBACK
from decision.engine.run.allocation import BY_PRICE, Allocation, permitted_values, uses_of
from decision.engine.run.inputs import objects
from decision.errors import DataError, LimitError, shown
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Decisions
from decision.policy.definition import Limit

Limits = Mapping[str, Limit]
_MOST_SIMULATIONS = 6


@dataclass(frozen=True)
class AllocationResult:
    """The best assignment found. None that meets the limits is worth more than `bound`."""

    allocation: Allocation
    value: float
    bound: float
    unlimited: float  # the value if there were no limits

    @property
    def prices(self) -> dict[str, dict[str, float]]:
        return self.allocation.prices

    @property
    def gap(self) -> float:
        return max(self.bound - self.value, 0) / (max(abs(self.bound), abs(self.value)) or 1)


def survey_schema(limits: Limits, options: int) -> pl.Schema:
    numbers = [f"{name} {option}" for name in ("", *limits) for option in range(options)]
    segments = [f"{name} in" for name in limits]
    return pl.Schema(
        {
            **dict.fromkeys(numbers, pl.Float64),
            **dict.fromkeys(segments, pl.String),
            "subject": pl.Int64,
            "request": pl.Int64,
            "remote": pl.Binary,
        }
    )


def surveyed(part: Decisions, own: CompiledPolicy, policy: CompiledPolicy) -> pl.DataFrame:
    """A row that is logged already, or that chance or the fallback settled, is left with its one option.

    `own` is the version that decided the part.
    """
    layout = part.layout
    numbers = part.numbers
    if not layout.limits and layout.decision != own.definition.choices[0].name:  # logged outside any limits
        return pl.DataFrame({" 0": np.nan_to_num(numbers[:, EXPECTED_VALUE])})
    if measures(own) != measures(policy) or not set(layout.limits) <= set(policy.definition.limits):
        raise LimitError(
            f"this run was begun under other limits, by version {layout.version}: finish it with that version and its settings"
        )
    values = permitted_values(layout, numbers)
    by_chance = [bool(each and each.by_chance) for each in part.trials]
    settled = np.flatnonzero((numbers[:, FALLBACK] == 1) | by_chance | bool(part.entries))
    values[settled] = -np.inf
    values[settled, numbers[settled, CHOICE].astype(np.int64)] = np.nan_to_num(numbers[settled, EXPECTED_VALUE])
    tables = {"": values, **dict(zip(layout.limits, uses_of(layout, numbers), strict=True))}
    return pl.DataFrame(
        {f"{name} {option}": column for name, table in tables.items() for option, column in enumerate(table.T)}
        | {f"{name} in": segment_column(part, name) for name in layout.limits}
    )


def allocate_run(
    limits: Limits, surveys: Iterable[pl.DataFrame], simulate_contacts: Callable[[Allocation], pl.Series]
) -> AllocationResult:
    """Raises LimitError, with a smallest set of limits that cannot be met together.

    The rows of one subject compete for its contacts, which no survey shows. `simulate_contacts` says which would lose theirs.
    """
    survey = pl.concat(surveys, rechunk=False)
    is_open = survey[" 0"].is_not_null().to_numpy()
    remote = survey.drop_in_place("remote")
    remote_scores = objects(remote) if remote.count() else None
    survey = survey.filter(is_open)
    if len(repeats := (survey["request"].is_not_null() & ~survey["request"].is_first_distinct()).arg_true()):
        raise DataError(
            f"data row {np.flatnonzero(is_open)[repeats[0]] + 1} repeats a request_id, and would count twice against the limits"
        )
    names = [(name, each) for name, limit in limits.items() for each in bounded_segments(limit, survey[f"{name} in"])]
    spellings: dict[tuple[str, str], str] = {}
    for name, segment in names:
        if (other := spellings.setdefault((name, segment.strip().casefold()), segment)) != segment:
            raise DataError(
                f"{shown(other)} and {shown(segment)} would each get the whole of the limit '{name}': spell them alike"
            )
    problem = _problem(limits, names, survey)
    subjects = survey["subject"]
    competes = (subjects.is_duplicated() & subjects.is_not_null()).to_numpy()
    unlimited = problem.values.max(1).sum()

    def allocation(best: Assignment, options: Ints) -> Allocation:
        prices: dict[str, dict[str, float]] = {name: {} for name in limits}
        for (name, segment), price in zip(names, best.prices.tolist(), strict=True):
            prices[name][segment] = price
        given = np.full(len(is_open), BY_PRICE)
        given[is_open] = options
        return Allocation(prices, given, remote_scores)

    try:
        bound = (best := assign(problem)).bound
        for _ in range(_MOST_SIMULATIONS if competes.any() else 0):
            refused = simulate_contacts(allocation(best, np.where(competes, best.choices, BY_PRICE))).to_numpy()[
                is_open
            ]
            if not _keep_the_best(problem.values, problem.scores(best.prices), best.choices, subjects, refused):
                break
            best = assign(problem)
    except Infeasible as conflict:
        listed = [_described(limits[names[each][0]], names[each][1]) for each in conflict.constraints]
        verdict = "cannot be met" if conflict.proven else "could not be met by any assignment that was tried"
        subject = f"these limits together {verdict}" if len(listed) > 1 else f"this limit {verdict}"
        because = "as"
        if fixed := np.count_nonzero(np.isfinite(problem.values).sum(1) == 1):
            because = f"as rules, a holdout, exploration or an earlier try leave {fixed:,} rows with one option, and"
        raise LimitError(f"nothing new was decided, {because} {subject}: {'; '.join(listed)}") from None
    return AllocationResult(allocation(best, best.choices), best.value, bound, float(unlimited))


def measures(policy: CompiledPolicy) -> list[object]:
    """What a logged use is relative to. A total's bound may change in mid-run, but a mean's is part of each use."""
    specs = policy.definition.spec.limits
    return [
        (
            name,
            specs[name].model_dump(include={"count", "share", "sum", "mean", "over", "per"}),
            each.sign,
            each.bound if each.averaged_over else isinstance(each.bound, dict) and list(each.bound),
        )
        for name, each in policy.definition.limits.items()
    ]


def _problem(limits: Limits, names: list[tuple[str, str]], survey: pl.DataFrame) -> Problem:
    """Each column leaves the survey as soon as it is copied, or memory would hold all of them twice."""
    options = sum(name.startswith(" ") for name in survey.columns)
    values = np.empty((len(survey), options))
    uses = np.empty((len(limits), len(survey), options))
    groups = np.empty((len(limits), len(survey)), np.int32)
    for option in range(options):
        values[:, option] = survey.drop_in_place(f" {option}").fill_null(-np.inf).to_numpy()
        for index, name in enumerate(limits):
            uses[index, :, option] = survey.drop_in_place(f"{name} {option}").fill_null(0).to_numpy()
    for index, name in enumerate(limits):
        own = {segment: number for number, (limit, segment) in enumerate(names) if limit == name}
        groups[index] = (
            survey.drop_in_place(f"{name} in").replace_strict(own, default=-1, return_dtype=pl.Int32).to_numpy()
        )
    return Problem(values, uses, groups, np.array([limits[name].room(segment) for name, segment in names], np.float64))


def _keep_the_best(values: Reals, scores: Reals, choices: Ints, subjects: pl.Series, refused: Ints) -> bool:
    """Where a subject could not have an option so often, only the rows that gain most keep it. False if none loses it."""
    any_lost = False
    for option in np.unique(choices[refused]).tolist():
        given = choices == option
        others = np.delete(scores, option, 1).max(1, initial=-np.inf)
        gain = np.subtract(scores[:, option], others, out=np.full(len(given), -np.inf), where=given)
        rows = pl.DataFrame({"subject": subjects, "gain": gain, "given": given, "refused": refused & given})
        granted = pl.col("given").sum() - pl.col("refused").sum()
        loses = pl.col("refused").any() & (pl.col("gain").rank("ordinal", descending=True) > granted)
        lost = rows.select(loses.over("subject")).to_series().to_numpy() & np.isfinite(others)
        values[lost, option] = -np.inf
        any_lost = any_lost or bool((lost & given).any())
    return any_lost


def _described(limit: Limit, segment: str) -> str:
    where = f" in {shown(segment)}" if segment else ""
    return f"{limit.name}{where} ({limit.side.replace('_', ' ')} {shown(limit.bound_of(segment))})"
