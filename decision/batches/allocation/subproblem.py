"""HiGHS on a few open moves, while every other account keeps its choice."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from decision.batches.allocation.lagrangian import Infeasible, Problem, centred, chosen, estimate, highest
from decision.circuit.kernel import Ints, Mask, Reals

_INFEASIBLE = 2  # SciPy's status
_STDOUT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Relaxation:
    choices: Ints  # the LP's solution, rounded without regard to the constraints
    split: Ints  # the accounts that it divides between options
    prices: Reals
    bound: float


@contextmanager
def _silenced() -> Iterator[None]:
    """HiGHS's MILP prints a stray debugging line from C whatever its options, which would spoil a piped report."""
    flush = ctypes.CDLL(None).fflush
    with _STDOUT_LOCK, Path(os.devnull).open("wb") as nowhere:
        flush(None)
        stdout = os.dup(1)
        try:
            os.dup2(nowhere.fileno(), 1)
            yield
        finally:
            flush(None)
            os.dup2(stdout, 1)
            os.close(stdout)


def _unit(sizes: Reals) -> float:
    """HiGHS's tolerances are absolute, so a typical entry is scaled to 1 unless that makes a giant unwieldy."""
    sizes = abs(sizes[sizes != 0])
    return max(float(np.median(sizes)), 1e-8 * float(sizes.max())) if len(sizes) else 1.0


class Subproblem:
    """A variable counts how many accounts of one kind, all identical, move from their choice to one other option."""

    def __init__(self, problem: Problem, choices: Ints, moves: Mask) -> None:
        self.problem = problem
        self.choices = choices
        self.accounts = np.flatnonzero(moves.any(axis=1))
        parts = (choices, moves, problem.values, problem.groups.T, *problem.uses)
        traits = np.ascontiguousarray(np.column_stack([part[self.accounts] for part in parts]))
        _, first, self.kinds, self.counts = np.unique(traits.view(f"V{traits.strides[0]}").ravel(), True, True, True)
        self.kind, self.option = np.nonzero(moves[self.accounts[first]])
        account = self.accounts[first[self.kind]]
        gains = problem.values[account, self.option] - problem.values[account, choices[account]]
        extra = problem.uses[:, account, self.option] - problem.uses[:, account, choices[account]]
        limit, column = np.nonzero((problem.groups[:, account] >= 0) & (extra != 0))
        entries = (extra[limit, column], (problem.groups[limit, account[column]], column))
        uses = sparse.csr_array(entries, shape=(len(problem.bounds), len(account)))
        self.units = np.array([_unit(row) for row in np.split(uses.data, uses.indptr[1:-1])])
        self.money = _unit(gains) / 1e3  # values get finer tolerances, since small differences decide
        self.costs = -gains / self.money
        shared = np.bincount(self.kind) > 1  # a kind with one move needs only that variable's bound
        members = sparse.csr_array((np.ones(len(account)), (self.kind, np.arange(len(account)))))[shared]
        self.matrix = sparse.vstack([sparse.diags_array(1 / self.units) @ uses, members])
        self.sizes = self.counts[shared]

    def _sides(self, room: Reals) -> Reals:
        return np.concatenate([room / self.units, self.sizes])

    def _spread(self, moved: Reals) -> tuple[Ints, Ints]:
        """Each account's choice, and the accounts on which a fraction falls."""
        table = np.zeros((len(self.counts), self.problem.values.shape[1]))
        table[self.kind, self.option] = moved
        order = np.argsort(self.kinds, kind="stable")
        kinds = self.kinds[order]
        accounts = self.accounts[order]
        past_middle = (
            table.cumsum(axis=1)[kinds] - (np.arange(len(kinds)) - np.searchsorted(kinds, kinds) + 0.5)[:, None]
        )
        choices = self.choices.copy()
        moves = past_middle[:, -1] > 0
        choices[accounts[moves]] = (past_middle[moves] > 0).argmax(axis=1)
        return choices, accounts[(abs(past_middle) < 0.5 - 1e-7).any(axis=1)]

    def _linear(self, costs: Reals, matrix: Any, most: Reals, room: Reals) -> tuple[Any, Reals]:
        bounds = np.column_stack([np.zeros(len(most)), most])
        result = linprog(costs, matrix, self._sides(room), bounds=bounds, options={"presolve": False})
        return result, np.maximum(-result.ineqlin.marginals[: len(room)], 0) / self.units if result.success else room

    def fractional(self) -> tuple[Reals, tuple[Ints, Ints] | None]:
        """The LP's prices and solution. If it has none, the prices of coming as near to the bounds as it can."""
        (room, leeway) = self.problem.room(self.choices)
        most = self.counts[self.kind].astype(float)
        for allowed in (room, room + leeway):
            result, prices = self._linear(self.costs, self.matrix, most, allowed)
            if result.success:
                return prices * self.money, self._spread(result.x)
        elastic = sparse.hstack([self.matrix, -sparse.eye_array(self.matrix.shape[0], len(room))])
        costs = np.append(np.zeros(len(most)), np.ones(len(room)))
        result, prices = self._linear(costs, elastic, np.append(most, np.full(len(room), np.inf)), room + leeway)
        if not result.success:
            raise ArithmeticError(result.message)
        return prices, None

    def whole(self, nodes: int) -> tuple[Ints | None, bool]:
        """The best choices found that meet every constraint, and whether the search was complete."""
        room = np.add(*self.problem.room(self.choices))
        for attempt in range(4):
            with _silenced():
                result = milp(
                    self.costs,
                    integrality=1,
                    bounds=Bounds(0, self.counts[self.kind]),
                    constraints=LinearConstraint(self.matrix, ub=self._sides(room)),
                    options={"node_limit": nodes, "mip_rel_gap": 0, "presolve": False},
                )
            if result.x is None:
                return None, result.status == _INFEASIBLE and attempt == 0
            choices = self._spread(result.x)[0]
            if not (broken := (excess := self.problem.excess(choices)) > 0).any():
                return choices, result.success
            room = room - broken * (excess + 2e-6 * self.units) * 4**attempt  # HiGHS is more lenient than we are
        return None, False


def likeliest(scores: Reals, choices: Ints, count: int, among: Mask | bool = True) -> Ints:
    """The flat indices of the `count` permitted moves that give up the least score, in that order."""
    loss = np.where(among, chosen(scores, choices)[:, None] - scores, np.inf)
    loss[np.arange(len(choices)), choices] = np.inf
    flat = loss.ravel()
    cutoff = np.partition(flat, count)[count] if count < len(flat) else np.inf
    moves = np.flatnonzero((flat <= cutoff) & np.isfinite(flat))
    return moves[np.argsort(flat[moves], kind="stable")[:count]]


def relax(problem: Problem) -> Relaxation:
    """Solve the LP on the moves in most doubt, and open more until its prices agree with all that were left out."""
    count = 3000 + 20 * len(problem.bounds)
    moves = np.zeros(problem.values.shape, bool)
    guess = estimate(problem, count / 10) if problem.values.size > count else problem.values
    start = guess.argmax(axis=1)
    moves.flat[likeliest(guess, start, count)] = True
    while moves.any():
        prices, solution = Subproblem(problem, start, moves).fractional()
        if solution is None:
            problem.check_possible(prices)
        scores = (problem if solution else problem.without_values()).scores(prices)
        choices = solution[0] if solution else start
        held = chosen(scores, choices) if solution else highest(np.where(moves, scores, chosen(scores, start)[:, None]))
        noise = 1e-11 * (abs(held) + abs(chosen(problem.values, choices)) * bool(solution))
        missed = (scores > (held + noise)[:, None]) & ~moves
        missed[np.arange(len(start)), start] = False
        if missed.any():
            moves.flat[likeliest(guess, start, count := 2 * count, missed)] = True
        elif solution:
            prices = centred(problem, prices, choices)
            return Relaxation(*solution, prices, problem.dual(prices))
        else:
            raise Infeasible(np.flatnonzero(prices).tolist())
    raise Infeasible(np.flatnonzero(problem.excess(start) > 0).tolist())
