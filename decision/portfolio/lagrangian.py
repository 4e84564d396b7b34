"""The assignment problem, and what a price on each constraint says about it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Ints, Reals, jit

Mask = NDArray[np.bool_]
Groups = NDArray[np.int32]

ROUNDING = 1e-10  # a sum may pass its bound by this share of its terms' sizes, so that 10 x 0.1 meets 1


class Infeasible(Exception):  # noqa: N818
    """`constraints` cannot be met together. If not `proven`, the search gave up before it found a way."""

    def __init__(self, constraints: list[int], proven: bool = True) -> None:
        super().__init__(constraints, proven)
        self.constraints, self.proven = constraints, proven


@dataclass(frozen=True)
class Problem:
    values: Reals  # accounts x options; -inf where an option is not permitted. Every account has at least one
    uses: Reals  # limits x accounts x options; finite, of any sign
    groups: Groups  # limits x accounts: the constraint that this account counts towards under this limit, or -1
    bounds: Reals  # by constraint: the sum of its accounts' uses may be this at most

    def room(self, choices: Ints) -> tuple[Reals, Reals]:
        """What is left under each bound, and how far below zero rounding error may take that."""
        used, groups = self.uses[:, np.arange(len(choices)), choices].ravel(), self.groups.ravel() + 1
        total, size = (np.bincount(groups, each, len(self.bounds) + 1)[1:] for each in (used, abs(used)))
        return self.bounds - total, ROUNDING * size

    def excess(self, choices: Ints) -> Reals:
        """Positive for the constraints that are broken."""
        room, leeway = self.room(choices)
        return -room - leeway

    def value(self, choices: Ints) -> float:
        return float(chosen(self.values, choices).sum())

    def scores(self, prices: Reals) -> Reals:
        return _scores(self.values, self.uses, self.groups, prices)

    def dual(self, prices: Reals) -> float:
        """At any prices, no assignment that meets the constraints is worth more than this."""
        return float(highest(self.scores(prices)).sum() + prices @ self.bounds)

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
    behind = values - highest(values)[:, None]
    lead = np.nan_to_num(-highest(np.where(behind < 0, behind, -np.inf)), posinf=0.0)
    return lead + (float(np.median(lead[lead > 0])) if lead.any() else 1.0)


@jit()
def _scores(values: Reals, uses: Reals, groups: Groups, prices: Reals) -> Reals:
    scores = values.copy()
    for limit in range(len(uses)):
        for account in range(len(values)):
            if groups[limit, account] >= 0:
                price = prices[groups[limit, account]]
                for option in range(values.shape[1]):
                    scores[account, option] -= price * uses[limit, account, option]
    return scores


@jit()
def _softened(scores: Reals, uses: Reals, groups: Groups, count: int, blur: Reals) -> tuple[float, Reals, Reals, Reals]:
    """With softmax in place of argmax: the total score, the uses, their curvature and each account's doubt."""
    total, used, curvature, doubt = 0.0, np.zeros(count), np.zeros((count, count)), np.zeros(len(scores))
    options = scores.shape[1]
    weights, means = np.empty(options), np.empty(len(uses))
    for account in range(len(scores)):
        top, mass = -math.inf, 0.0
        for option in range(options):
            top = max(top, scores[account, option])
        for option in range(options):
            behind = (top - scores[account, option]) / blur[account]
            weights[option] = 0.0 if behind > 20.0 else 1.0 if behind == 0.0 else math.exp(-behind)
            mass += weights[option]
        total += top + (blur[account] * math.log(mass) if mass > 1.0 else 0.0)
        doubt[account] = 1.0 - 1.0 / mass
        for limit in range(len(uses)):
            row, mean = groups[limit, account], 0.0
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


def estimate(problem: Problem, doubtful: float) -> Reals:
    """Scores whose argmax nearly solves the LP, with about `doubtful` accounts in doubt.

    Damped Newton steps minimise the softened dual, which is sharpened in stages.
    """

    def evaluate(source: Problem, prices: Reals, blur: Reals) -> tuple[float, Reals, Reals, Reals]:
        total, used, curvature, doubt = _softened(source.scores(prices), source.uses, source.groups, len(prices), blur)
        return total + prices @ source.bounds, source.bounds - used, curvature, doubt

    prices, stake, damping = np.zeros(len(problem.bounds)), stakes(problem.values), 1e-2
    worst = -highest(np.where(np.isfinite(problem.values), -problem.values, -np.inf)).sum()
    stiffness = evaluate(problem.without_values(), prices, stake)[2].diagonal()
    for softness in 0.2 ** np.arange(1, 10):
        blur = softness * stake
        dual, slope, curvature, doubt = evaluate(problem, prices, blur)
        for _ in range(25):
            free = (stiffness > 0) & ((prices > 0) | (slope < 0))
            step = np.zeros_like(prices)
            damped = curvature[np.ix_(free, free)] + np.diag(damping * stiffness[free] / softness)
            step[free] = np.linalg.solve(damped, -slope[free])
            if -slope @ step <= 1e-3 * (doubt @ blur) or dual < worst:
                break
            trial = np.maximum(prices + step, 0.0)
            outcome = evaluate(problem, trial, blur)
            if outcome[0] < dual:
                prices, (dual, slope, curvature, doubt), damping = trial, outcome, max(damping / 5, 1e-12)
            else:
                damping *= 20
        if dual < worst:
            problem.check_possible(prices)
        if doubt.sum() <= doubtful:
            break
    # Gumbel noise draws from the softmax, which splits tied accounts in the proportions that the limits need.
    return np.asarray(
        problem.scores(prices) / blur[:, None] + np.random.default_rng(0).gumbel(size=problem.values.shape)
    )


def centred(problem: Problem, prices: Reals, choices: Ints) -> Reals:
    """Move the price of each bound that `choices` meet exactly to the middle of the range that keeps them best."""
    room, leeway = problem.room(choices)
    exact = np.append(abs(room) <= leeway, False)
    for uses, groups in zip(problem.uses, problem.groups, strict=True):
        if not len(accounts := np.flatnonzero(exact[groups])):
            continue
        scores, uses, mine = problem.scores(prices)[accounts], uses[accounts], choices[accounts]
        lead, extra = np.maximum(chosen(scores, mine)[:, None] - scores, 0.0), uses - chosen(uses, mine)[:, None]
        fall, rise = np.where(exact[:-1], prices, 0.0), np.full(len(prices), np.inf)
        for reach, sign in ((fall, 1.0), (rise, -1.0)):
            ties_at = np.divide(lead, sign * extra, out=np.full_like(lead, np.inf), where=sign * extra > 0)
            np.minimum.at(reach, groups[accounts], -highest(-ties_at))
        # A range with no upper end has no middle, so its price goes just above the lower end.
        middle = np.where(np.isfinite(rise), prices + (rise - fall) / 2, (1 + 1e-7) * (prices - fall))
        prices = np.where(np.isin(np.arange(len(prices)), groups[accounts]), middle, prices)
    return prices
