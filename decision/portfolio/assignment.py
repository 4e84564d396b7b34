"""Give each account one option, with the highest total value that the limits on the whole batch allow."""

from dataclasses import dataclass, replace

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.portfolio.lagrangian import Infeasible, Problem

__all__ = ["Assignment", "Infeasible", "Problem", "assign"]


@dataclass(frozen=True)
class Assignment:
    choices: Ints  # by account
    value: float
    bound: float  # no assignment is worth more: the LP bound, as a dual value
    prices: Reals  # by constraint, >= 0: the LP's shadow prices


def assign(problem: Problem) -> Assignment:
    """Raises `Infeasible` with a minimal set of constraints if they cannot all be met."""
    try:
        return _solve(problem)
    except Infeasible as error:
        conflict = error
    raise _narrowed(problem.without_values(), conflict, conflict.constraints)


def _solve(problem: Problem) -> Assignment:
    choices = problem.values.argmax(axis=1)
    if (problem.excess(choices) <= 0).all():
        return Assignment(choices, problem.value(choices), problem.value(choices), np.zeros(len(problem.bounds)))
    # SciPy is slow to import, and most batches never need it.
    from decision.portfolio.rounding import whole_choices
    from decision.portfolio.subproblem import relax

    relaxation = relax(problem)
    choices = whole_choices(problem, relaxation)
    value = problem.value(choices)
    return Assignment(choices, value, max(relaxation.bound, value), relaxation.prices)


def _narrowed(problem: Problem, conflict: Infeasible, suspects: list[int]) -> Infeasible:
    """Drop from `conflict` those of `suspects` that it can do without: all at once if possible, else by halves."""
    kept = np.isin(np.arange(len(problem.bounds)), np.setdiff1d(conflict.constraints, suspects))
    if not (suspects := [each for each in suspects if each in conflict.constraints]):
        return conflict
    groups = np.where(np.append(kept, False)[problem.groups], problem.groups, -1)
    try:
        _solve(replace(problem, groups=groups, bounds=np.where(kept, problem.bounds, 0.0)))
    except Infeasible as smaller:
        if smaller.proven or not conflict.proven:
            return Infeasible([each for each in smaller.constraints if kept[each]], smaller.proven)
    if half := len(suspects) // 2:
        return _narrowed(problem, _narrowed(problem, conflict, suspects[half:]), suspects[:half])
    return conflict
