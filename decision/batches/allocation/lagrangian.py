"""The assignment problem, and what a price on each constraint says about it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Ints, Reals, jit

Groups = NDArray[np.int32]

ROUNDING = 1e-10  # a sum may pass its bound by this share of its terms' sizes, so that 10 x 0.1 meets 1


class Infeasible(Exception):  # noqa: N818
    """`constraints` cannot be met together. If not `proven`, the search gave up before it found a way."""

    def __init__(self, constraints: list[int], proven: bool = True) -> None:
        super().__init__(constraints, proven)
        self.constraints = constraints
        self.proven = proven


@dataclass(frozen=True)
class Problem:
    values: Reals  # accounts x options; -inf where an option is not permitted. Every account has at least one
    uses: Reals  # limits x accounts x options; float64, finite, of any sign
    groups: Groups  # limits x accounts: the constraint that this account counts towards under this limit, or -1
    bounds: Reals  # by constraint: the sum of its accounts' uses may be this at most

    def room(self, choices: Ints) -> tuple[Reals, Reals]:
        """What is left under each bound, and how far below zero rounding error may take that."""
        total, size = _totals(self.uses, self.groups, choices, len(self.bounds))
        return self.bounds - total, ROUNDING * size

    def excess(self, choices: Ints) -> Reals:
        """Positive for the constraints that are broken."""
        room, leeway = self.room(choices)
        return -room - leeway

    def value(self, choices: Ints) -> float:
        return float(chosen(self.values, choices).sum())

    def scores(self, prices: Reals, out: Reals | None = None) -> Reals:
        """Each option's value, less what its uses cost at these prices."""
        return _scores(self.values, self.uses, self.groups, prices, np.empty(self.values.shape) if out is None else out)

    def dual(self, prices: Reals) -> float:
        """At any prices, no assignment that meets the constraints is worth more than this."""
        return float(highest(self.scores(prices)).sum() + prices @ self.bounds)

    def among(self, accounts: Ints) -> "Problem":
        """These accounts alone, under the same bounds."""
        uses = self.uses.take(accounts, axis=1)
        groups = self.groups.take(accounts, axis=1)
        return Problem(self.values[accounts], uses, groups, self.bounds)

    def accounts_in(self, constraints: list[int]) -> Ints:
        marked = np.isin(np.arange(len(self.bounds) + 1), constraints)  # the last entry stands for -1
        return np.flatnonzero(marked[self.groups].any(axis=0))

    def under(self, constraints: list[int]) -> "Problem":
        """These constraints alone, numbered in this order, and the accounts that count towards them."""
        numbers = np.full(len(self.bounds) + 1, -1, np.int32)
        numbers[constraints] = np.arange(len(constraints))
        part = self.among(self.accounts_in(constraints))
        return Problem(part.values, part.uses, numbers[part.groups], self.bounds[constraints])

    def without_values(self) -> "Problem":
        return Problem(np.where(np.isfinite(self.values), 0.0, -np.inf), self.uses, self.groups, self.bounds)

    def check_possible(self, prices: Reals) -> None:
        """Raise if even the cheapest options cost more at these prices than the bounds allow."""
        plain = self.without_values()
        if prices @ self.excess(plain.scores(prices).argmax(axis=1)) > ROUNDING * (prices @ abs(self.bounds)):
            raise Infeasible(np.flatnonzero(prices).tolist())


def chosen(table: Reals, choices: Ints) -> Reals:
    return table[np.arange(len(choices)), choices]


def highest(table: Reals) -> Reals:
    return chosen(table, table.argmax(axis=1))  # faster than max() on short rows


def stakes(values: Reals) -> Reals:
    """A positive yardstick for each account's margins, so that a giant is as often in doubt as any other."""
    lead = _leads(values)
    return lead + (float(np.median(lead[lead > 0])) if lead.any() else 1.0)


@jit()
def _leads(values: Reals) -> Reals:
    """How far each account's best value is ahead of its next lower one, or 0 if it has none."""
    leads = np.zeros(len(values))
    for account in range(len(values)):
        top = second = -math.inf
        for option in range(values.shape[1]):
            top = max(top, values[account, option])
        for option in range(values.shape[1]):
            second = max(second, values[account, option] if values[account, option] < top else -math.inf)
        if second > -math.inf:
            leads[account] = top - second
    return leads


@jit()
def _totals(uses: Reals, groups: Groups, choices: Ints, count: int) -> tuple[Reals, Reals]:
    """By constraint, the sum of the chosen uses and the sum of their sizes."""
    total = np.zeros(count)
    size = np.zeros(count)
    for limit in range(len(uses)):
        for account in range(len(choices)):
            row = groups[limit, account]
            use = uses[limit, account, choices[account]]
            if row >= 0:
                total[row] += use
                size[row] += abs(use)
    return total, size


@jit()
def _scores(values: Reals, uses: Reals, groups: Groups, prices: Reals, scores: Reals) -> Reals:
    for account in range(len(values)):
        for option in range(values.shape[1]):
            scores[account, option] = values[account, option]
        for limit in range(len(uses)):
            if groups[limit, account] >= 0:
                price = prices[groups[limit, account]]
                for option in range(values.shape[1]):
                    scores[account, option] -= price * uses[limit, account, option]
    return scores


@jit()
def _softened(scores: Reals, uses: Reals, groups: Groups, count: int, blur: Reals) -> tuple[float, Reals, Reals, Reals]:
    """With softmax in place of argmax: the total score, the uses, their curvature and each account's doubt."""
    total = 0.0
    used = np.zeros(count)
    curvature = np.zeros((count, count))
    doubt = np.zeros(len(scores))
    options = scores.shape[1]
    weights = np.empty(options)
    means = np.empty(len(uses))
    for account in range(len(scores)):
        top = -math.inf
        mass = 0.0
        for option in range(options):
            top = max(top, scores[account, option])
        for option in range(options):
            behind = (top - scores[account, option]) / blur[account]
            weights[option] = 0.0 if behind > 20.0 else 1.0 if behind == 0.0 else math.exp(-behind)
            mass += weights[option]
        total += top + (blur[account] * math.log(mass) if mass > 1.0 else 0.0)
        doubt[account] = 1.0 - 1.0 / mass
        for limit in range(len(uses)):
            row = groups[limit, account]
            mean = 0.0
            if row < 0:
                continue
            for option in range(options):
                mean += weights[option] * uses[limit, account, option]
            means[limit] = mean = mean / mass
            used[row] += mean
            for other in range(limit + 1 if mass > 1.0 else 0):
                if groups[other, account] >= 0:
                    moment = 0.0
                    for option in range(options):
                        apart = uses[limit, account, option] - mean
                        moment += weights[option] * apart * (uses[other, account, option] - means[other])
                    curvature[row, groups[other, account]] += moment / (mass * blur[account])
    return total, used, curvature + curvature.T - np.diag(np.diag(curvature)), doubt


@jit()
def _solved(matrix: Reals, right: Reals) -> Reals:
    """Solve a positive definite system. Unlike LAPACK, this skips zeros and rounds alike on any number of threads."""
    order = np.argsort((matrix != 0).sum(axis=1), kind="mergesort")  # the fullest rows last, to keep the zeros
    matrix, right, solution = matrix[order][:, order], right[order], np.zeros(len(right))
    for pivot in range(len(right)):
        for row in range(pivot + 1, len(right)):
            if matrix[pivot, row] != 0:
                factor = matrix[pivot, row] / matrix[pivot, pivot]
                right[row] -= factor * right[pivot]
                for column in range(row, len(right)):
                    matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(len(right) - 1, -1, -1):
        for column in range(row + 1, len(right)):
            right[row] -= matrix[row, column] * right[column]
        right[row] /= matrix[row, row]
        solution[order[row]] = right[row]
    return solution


def estimate(problem: Problem, doubtful: float) -> Reals:
    """Scores whose argmax nearly solves the LP, with about `doubtful` accounts in doubt.

    Damped Newton steps minimise the softened dual, which is sharpened in stages.
    """
    scores = np.empty(problem.values.shape)

    def evaluate(source: Problem, prices: Reals, blur: Reals) -> tuple[float, Reals, Reals, Reals]:
        source.scores(prices, out=scores)
        total, used, curvature, doubt = _softened(scores, source.uses, source.groups, len(prices), blur)
        return total + float(prices @ source.bounds), source.bounds - used, curvature, doubt

    prices = np.zeros(len(problem.bounds))
    stake = stakes(problem.values)
    damping = 1e-2
    worst = -highest(np.where(np.isfinite(problem.values), -problem.values, -np.inf)).sum()
    stiffness = evaluate(problem.without_values(), prices, stake)[2].diagonal()
    for softness in 0.2 ** np.arange(1, 10):
        blur = softness * stake
        dual, slope, curvature, doubt = evaluate(problem, prices, blur)
        for _ in range(25):
            free = (stiffness > 0) & ((prices > 0) | (slope < 0))
            step = np.zeros_like(prices)
            damped = curvature[np.ix_(free, free)] + np.diag(damping * stiffness[free] / softness)
            step[free] = _solved(damped, -slope[free])
            if -slope @ step <= 1e-3 * (doubt * blur).sum() or dual < worst:
                break
            trial = np.maximum(prices + step, 0.0)
            outcome = evaluate(problem, trial, blur)
            if outcome[0] < dual:
                prices = trial
                (dual, slope, curvature, doubt) = outcome
                damping = max(damping / 5, 1e-12)
            else:
                damping *= 20
        if dual < worst:
            problem.check_possible(prices)
        if doubt.sum() <= doubtful:
            break
    # Gumbel noise draws from the softmax, which splits tied accounts in the proportions that the limits need.
    problem.scores(prices, out=scores)
    scores /= blur[:, None]
    scores += np.random.default_rng(0).gumbel(size=scores.shape)
    return scores


@jit()
def _price_ranges(scores: Reals, uses: Reals, groups: Groups, choices: Ints, prices: Reals) -> tuple[Reals, Reals]:
    """Under one limit, how far each price can fall and rise before some account prefers another option."""
    fall = prices.copy()
    rise = np.full(len(prices), np.inf)
    for account in range(len(scores)):
        row = groups[account]
        held = choices[account]
        for option in range(scores.shape[1] if row >= 0 else 0):
            lead = max(scores[account, held] - scores[account, option], 0.0)
            extra = uses[account, option] - uses[account, held]
            if extra > 0:
                fall[row] = min(fall[row], lead / extra)
            elif extra < 0:
                rise[row] = min(rise[row], lead / -extra)
    return fall, rise


def centred(problem: Problem, prices: Reals, choices: Ints) -> Reals:
    """Move the price of each bound that `choices` meet exactly to the middle of the range that keeps them best."""
    room, leeway = problem.room(choices)
    exact = abs(room) <= leeway
    for uses, groups in zip(problem.uses, problem.groups, strict=True):
        movable = exact & (np.bincount(groups + 1, minlength=len(prices) + 1)[1:] > 0)
        if not movable.any():
            continue
        fall, rise = _price_ranges(problem.scores(prices), uses, groups, choices, prices)
        # A range with no upper end has no middle, so its price goes just above the lower end.
        middle = np.where(np.isfinite(rise), prices + (rise - fall) / 2, (1 + 1e-7) * (prices - fall))
        prices = np.where(movable, middle, prices)
    return prices
