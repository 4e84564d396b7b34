"""Give each account one option, with the highest total value that the limits on the whole batch allow."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from decision.batches.allocation.lagrangian import Infeasible, Problem
from decision.circuit.kernel import Ints, Reals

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
        conflict = Infeasible(error.constraints, error.proven)  # lets go of the tables that its traceback holds
    raise _narrowed(problem.without_values(), conflict, conflict.constraints, set())


def _solve(problem: Problem) -> Assignment:
    choices = problem.values.argmax(axis=1)
    if (problem.excess(choices) <= 0).all():
        return Assignment(choices, problem.value(choices), problem.value(choices), np.zeros(len(problem.bounds)))
    # SciPy is slow to import, and most batches never need it.
    from decision.batches.allocation.rounding import whole_choices
    from decision.batches.allocation.subproblem import relax

    relaxation = relax(problem)
    choices = whole_choices(problem, relaxation)
    value = problem.value(choices)
    return Assignment(choices, value, max(relaxation.bound, value), relaxation.prices)


def _narrowed(problem: Problem, conflict: Infeasible, suspects: list[int], needed: set[int]) -> Infeasible:
    """Drop from `conflict` those of `suspects` that it can do without: all at once if possible, else by halves.

    `needed` gathers the constraints that it is known not to do without.
    """
    if not (suspects := sorted(set(suspects).intersection(conflict.constraints) - needed)):
        return conflict
    kept = sorted(set(conflict.constraints).difference(suspects))
    try:
        met = _solve(problem.under(kept))
    except Infeasible as smaller:
        if smaller.proven or not conflict.proven:
            return Infeasible([kept[each] for each in smaller.constraints], smaller.proven)
    else:
        if len(suspects) == 1:
            choices = problem.values.argmax(axis=1)
            choices[problem.accounts_in(kept)] = met.choices
            needed.add(suspects[0])
            needed.update(_exchangeable(problem, choices, suspects[0], kept, needed))
    if half := len(suspects) // 2:
        return _narrowed(problem, _narrowed(problem, conflict, suspects[half:], needed), suspects[:half], needed)
    return conflict


def _exchangeable(problem: Problem, choices: Ints, broken: int, met: list[int], known: set[int]) -> list[int]:
    """Those of `met` that `choices` could break in place of `broken`, by changing only the accounts of the two.

    A budget may conflict with a floor in each of hundreds of segments, and this saves a whole solve for each.
    """
    sizes = np.bincount(problem.groups.ravel() + 1, minlength=len(problem.bounds) + 1)[1:]
    room = np.add(*problem.room(choices))
    found = []
    for other in met:
        if other in known or sizes[broken] + sizes[other] > len(choices) / 4:
            continue
        accounts = problem.accounts_in([broken, other])
        part = replace(problem.among(accounts), bounds=np.zeros_like(room))
        part = replace(part, bounds=room - part.room(choices[accounts])[0])
        touched = set(met).intersection(np.unique(part.groups).tolist())
        with suppress(Infeasible):
            _solve(part.under(sorted(touched - {other} | {broken})))
            found.append(other)
    return found
