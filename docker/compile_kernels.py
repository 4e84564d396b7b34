"""Fills NUMBA_CACHE_DIR with every kernel. Most get their types from a first call, so each is given a small task."""

import numpy as np

import decision
from decision.authoring.templates import shipped
from decision.batches.allocation.assignment import Problem, assign
from decision.server.formats.fast_protobuf import load_kernels
from decision.training.kinds.bayesnet import _count


def explain_trees() -> None:
    decision.load(shipped("fraud")).warm_up()


def assign_within_limits() -> None:
    """Enough accounts, with uneven uses, to need both the estimate of prices and the rounding."""
    rng, accounts, options, limits = np.random.default_rng(0), 20_000, 3, 3
    values, uses = rng.random((accounts, options)), rng.random((limits, accounts, options))
    groups = np.repeat(np.arange(limits, dtype=np.int32)[:, None], accounts, axis=1)
    assign(Problem(values, uses, groups, np.full(limits, 0.4 * accounts)))
    # A limit on a count is met exactly, and its price takes one more kernel.
    assign(
        Problem(
            np.array([[0.0, 1.0], [0.0, 2.0]]), np.array([[[0.0, 1.0]] * 2]), np.zeros((1, 2), np.int32), np.ones(1)
        )
    )


def count_for_training() -> None:
    _count(np.zeros((1, 1), np.uint16), np.array([0]), np.array([1]), np.zeros(1, np.uint8), np.ones(1), 1)


if __name__ == "__main__":
    explain_trees()
    assign_within_limits()
    count_for_training()
    load_kernels()
