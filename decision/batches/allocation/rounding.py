"""From the LP's solution to whole choices that meet every constraint."""

import heapq
import math
from dataclasses import replace

import numpy as np

from decision.batches.allocation.lagrangian import ROUNDING, Groups, Infeasible, Problem, chosen, stakes
from decision.batches.allocation.subproblem import Relaxation, Subproblem, likeliest, relax
from decision.circuit.kernel import Ints, Reals, jit

EXACT_ACCOUNTS = 500  # with no more than this many that have a choice, the MILP takes them all
EXACT_NODES = 20_000
NEAR_NODES = 200
GOOD_GAP = 5e-5  # relative to the bound


@jit()
def _excess_after(excess: float, old: float, new: float) -> float:
    """`Problem.excess` once one account's use goes from `old` to `new`."""
    return excess + (new - old) - ROUNDING * (abs(new) - abs(old))


@jit()
def _sweep(values: Reals, uses: Reals, groups: Groups, moves: Ints, fines: Reals, excess: Reals, choices: Ints) -> bool:
    """Make each move that gains more than it adds in fines, or ties and is listed first. Says if there was one."""
    moved = False
    for move in moves:
        account, option = divmod(move, values.shape[1])
        held = choices[account]
        gain = values[account, option] - values[account, held]
        for limit in range(len(uses)):
            row = groups[limit, account]
            if row >= 0:
                after = _excess_after(excess[row], uses[limit, account, held], uses[limit, account, option])
                added = max(after, 0.0) - max(excess[row], 0.0)
                if added != 0:  # a fine may be infinite
                    gain -= fines[row] * added
        if gain > 0 or (gain == 0 and option < held):
            for limit in range(len(uses)):
                row = groups[limit, account]
                if row >= 0:
                    excess[row] = _excess_after(excess[row], uses[limit, account, held], uses[limit, account, option])
            choices[account] = option
            moved = True
    return moved


def _settled(problem: Problem, choices: Ints, first: Ints) -> Ints:
    """Give every account the best option that the constraints leave room for, trying the moves in `first` first."""
    better = np.flatnonzero(problem.values >= chosen(problem.values, choices)[:, None])
    excess = problem.excess(choices)
    forbidden = np.full(len(problem.bounds), np.inf)
    for moves in (first, better):
        while _sweep(problem.values, problem.uses, problem.groups, moves, forbidden, excess, choices):
            pass
    return choices


def _repaired(problem: Problem, start: Relaxation, moves: Ints) -> Ints | None:
    """Fine each excess at just over its price, and raise the fines of the constraints that stay broken."""
    choices = start.choices.copy()
    excess = problem.excess(start.choices)
    options = problem.values.shape[1]
    # The sweeps are many, so their accounts are copied out to where they fit in the CPU's cache.
    accounts, places = np.unique(moves // options, return_inverse=True)
    near = problem.among(accounts)
    held = choices[accounts]
    moves = places * options + moves % options
    sizes = np.ptp(near.uses, axis=2).ravel()
    groups = near.groups.ravel() + 1
    typical = np.bincount(groups, sizes, len(excess) + 1) / np.maximum(np.bincount(groups, None, len(excess) + 1), 1)
    unpriced = np.median(stakes(near.values)) / np.where(typical > 0, typical, np.inf)[1:]
    surcharge = 0.02 * np.where(start.prices > 0, start.prices, unpriced)
    for _ in range(200):
        _sweep(near.values, near.uses, near.groups, moves, start.prices + surcharge, excess, held)
        if (excess <= 0).all():
            choices[accounts] = held
            return choices if (problem.excess(choices) <= 0).all() else None
        surcharge[excess > 0] *= 1.3
    return None


def _rounded(problem: Problem, start: Relaxation) -> Ints:
    """Search near the LP's solution: by single moves, then by a MILP where that is needed or cheap."""
    scores = problem.scores(start.prices)
    rng = np.random.default_rng(0)
    scores /= stakes(problem.values)[:, None]
    scores += 1e-9 * rng.random(scores.shape)  # so that the likeliest moves come from every tied kind
    near = likeliest(scores, start.choices, 20_000 + 200 * len(problem.bounds))
    options = scores.shape[1]
    and_back = np.column_stack([near, near - near % options + start.choices[near // options]]).ravel()
    best = _repaired(problem, start, and_back)
    if best is not None:
        best = _settled(problem, best, and_back)
        if start.bound <= problem.value(best):
            return best
    permitted = np.isfinite(problem.values)
    priced = int(np.count_nonzero(start.prices))
    searches = [(size + 4 * priced, NEAR_NODES) for size in (200, 1000, 5000)]
    if np.count_nonzero(permitted.sum(axis=1) > 1) <= EXACT_ACCOUNTS:
        searches = [(len(near), EXACT_NODES)]
    elif best is not None:
        searches = searches[: int(priced <= 50 and not _good(problem.value(best), start.bound))]
    for size, nodes in searches:
        moves = np.zeros_like(permitted)
        moves.flat[near[:size]] = True
        found, complete = Subproblem(problem, start.choices, moves).whole(nodes)
        if found is not None and (best is None or problem.value(found) > problem.value(best)):
            return _settled(problem, found, and_back)
        if everything := moves.sum() == permitted.sum() - len(permitted):
            break
    if best is None:
        raise Infeasible(list(range(len(problem.bounds))), proven=bool(complete and everything))
    return best


def _good(value: float, bound: float) -> bool:
    return bound - value <= GOOD_GAP * abs(bound)


def _giant(problem: Problem, node: Relaxation) -> int | None:
    """The split account, if any, that is too large for moves near the LP's prices to make up for its rounding."""
    if not len(node.split) or np.count_nonzero(np.isfinite(problem.values).sum(axis=1) > 1) <= EXACT_ACCOUNTS:
        return None
    values = problem.values[node.split]
    charges = np.einsum(
        "la,lao->ao", np.append(node.prices, 0)[problem.groups[:, node.split]], problem.uses[:, node.split]
    )
    sizes = np.nanmax(
        np.where(np.isfinite(values), abs(charges - chosen(charges, node.choices[node.split])[:, None]), np.nan), axis=1
    )
    large = sizes.max() > max(30 * np.median(stakes(problem.values)), GOOD_GAP * abs(node.bound))
    return int(node.split[sizes.argmax()]) if large else None


def _barring(problem: Problem, barred: list[int]) -> Problem:
    values = problem.values.copy()
    values.flat[barred] = -np.inf
    return replace(problem, values=values)


def whole_choices(problem: Problem, root: Relaxation) -> Ints:
    """Round the LP. Where it splits a giant, also solve it again with and without that giant's option."""
    best = None
    value = -math.inf
    failure = Infeasible([])
    queue: list[tuple[float, list[int]]] = [(-root.bound, [])]
    options = problem.values.shape[1]
    for _ in range(min(max(2_000_000 // len(problem.values), 5), 25)):
        if not queue or _good(value, -queue[0][0]):
            break
        barred = heapq.heappop(queue)[1]
        branch = _barring(problem, barred) if barred else problem
        try:
            node = relax(branch) if barred else root
            if _good(value, node.bound):
                continue
            if (giant := _giant(branch, node)) is not None:
                own = giant * options + int(node.choices[giant])
                for more in ([own], [each for each in range(giant * options, (giant + 1) * options) if each != own]):
                    heapq.heappush(queue, (-node.bound, barred + more))
            choices = _rounded(branch, node)
        except Infeasible as error:
            failure = failure if barred else error
            continue
        if problem.value(choices) > value:
            best = _settled(problem, choices, np.empty(0, np.int64)) if barred else choices
            value = problem.value(best)
    if best is None:
        raise failure
    return best
