"""`python -m benchmarks.assignment`: the batch solver on simulated accounts, and beside HiGHS on the LP alone."""

import time
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from decision.batches.allocation.assignment import Problem, assign

ACCOUNTS = 1_000_000
PEER_ACCOUNTS = 50_000


def simulated(accounts: int, segments: int = 1, seed: int = 0) -> Problem:
    """Decline, three credit lines or a review. Reviews and mean PD are limited by segment, and exposure in all."""
    rng = np.random.default_rng(seed)
    pd, size = rng.beta(1.5, 20, (accounts, 1)), rng.lognormal(8, 0.8, (accounts, 1))
    exposure = size * [0, 0.5, 1, 2, 1]
    risk = np.minimum(pd * [0, 0.9, 1, 1.25, 0.6], 1)
    margin = rng.uniform(0.06, 0.14, (accounts, 1)) * [0, 1.1, 1, 0.85, 0.95]
    reviews = np.broadcast_to([0.0, 0, 0, 0, 1], exposure.shape)
    values = exposure * (margin - 0.8 * risk) - 25 * reviews
    values[:, 1:][rng.random((accounts, 4)) < 0.1] = -np.inf
    values[rng.random(accounts) < 0.1, 1:] = -np.inf
    segment = rng.integers(segments, size=accounts)
    return Problem(
        values,
        np.stack([reviews, (risk - 0.04) * (exposure > 0), exposure]),
        np.stack([segment, segments + segment, np.full(accounts, 2 * segments)]).astype(np.int32),
        np.concatenate([np.bincount(segment, minlength=segments) // 20, np.zeros(segments), [0.6 * size.sum()]]),
    )


def linear_program(problem: Problem) -> dict:
    """The whole problem as `linprog` takes it, with a variable for each permitted option."""
    account, option = np.nonzero(np.isfinite(problem.values))
    limit, column = np.nonzero(problem.groups[:, account] >= 0)
    entries = problem.uses[limit, account[column], option[column]], (problem.groups[limit, account[column]], column)
    return {
        "c": -problem.values[account, option],
        "A_ub": sparse.csr_array(entries, shape=(len(problem.bounds), len(account))),
        "b_ub": problem.bounds,
        "A_eq": sparse.csr_array((np.ones(len(account)), (account, np.arange(len(account))))),
        "b_eq": np.ones(len(problem.values)),
    }


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def report(what: str, problem: Problem) -> tuple[float, float]:
    """Prints and returns the median of three rounds."""
    result, seconds = sorted((timed(partial(assign, problem)) for _ in range(3)), key=lambda each: each[1])[1]
    off_price = np.count_nonzero(problem.scores(result.prices).argmax(axis=1) != result.choices)
    gap = 1 - result.value / result.bound
    print(f"{what:<38}{seconds:>8.2f} s   gap {gap:.6%}   {off_price:,} not as the prices choose", flush=True)
    return result.bound, seconds


def main() -> None:
    small = simulated(PEER_ACCOUNTS)
    assign(small)  # compiles
    for segments in (1, 50, 500):
        report(f"{ACCOUNTS:,} accounts, segments: {segments}", simulated(ACCOUNTS, segments))
    bound, ours = report(f"{PEER_ACCOUNTS:,} accounts", small)
    program, peers = linear_program(small), []
    for method, presolve in product(("highs-ipm", "highs-ds"), (True, False)):
        result, seconds = timed(
            partial(linprog, **program, method=method, options={"presolve": presolve, "time_limit": 20})
        )
        assert result.status == 1 or abs(-result.fun / bound - 1) < 1e-7
        print(
            f"{f'{method}, presolve {presolve}, LP alone':<38}{seconds:>8.2f} s{', unfinished' * result.status}",
            flush=True,
        )
        peers.append(seconds)
    ratio = min(peers) / ours
    print(f"{'against the fastest of those':<38}{ratio:>8.2f}x   goal 10x {'met' if ratio >= 10 else 'MISSED'}")


if __name__ == "__main__":
    main()
