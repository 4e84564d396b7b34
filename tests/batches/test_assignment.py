import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, milp

from benchmarks.assignment import linear_program, simulated
from decision.batches.allocation import rounding
from decision.batches.allocation.assignment import Assignment, Infeasible, Problem, assign


def overall(values, uses, bounds) -> Problem:
    """Each limit is one constraint on all accounts."""
    values = np.array(values, float)
    uses = np.array([np.broadcast_to(each, values.shape) for each in uses], float)
    groups = np.repeat(np.arange(len(uses), dtype=np.int32)[:, None], len(values), axis=1)
    return Problem(values, uses, groups, np.array(bounds, float))


def take_or_leave(gains, uses, bounds) -> Problem:
    return overall(np.outer(gains, [0, 1]), [np.outer(each, [0, 1]) for each in uses], bounds)


def totals(problem: Problem, choices, measure=np.positive):
    result = np.zeros(len(problem.bounds) + 1)
    np.add.at(result, problem.groups, measure(problem.uses[:, np.arange(len(choices)), choices]))
    return result[:-1]


def drawn(seed: int, accounts: int | None = None, squeeze: float = 0.0) -> Problem:
    """Counts, money and signed uses, with segments, ties and giants. Feasible unless the bounds are squeezed."""
    rng = np.random.default_rng(seed)
    accounts, options, limits = accounts or rng.choice([1, 3, 10, 30, 60]), rng.integers(2, 6), rng.integers(1, 4)
    values, shape = rng.normal(size=(accounts, options)), (accounts, options)
    kinds = [
        rng.integers(2, size=shape),
        rng.exponential(size=shape),
        rng.normal(size=shape),
        rng.integers(-3, 9, shape),
    ]
    uses = np.array([kinds[each] for each in rng.integers(4, size=limits)], float)
    if seed % 3 == 0:
        values = np.round(2 * values)
    if seed % 5 == 0:
        sizes = rng.lognormal(0, 2, (accounts, 1))
        values, uses = values * sizes, uses * sizes
    barred = rng.random(shape) < rng.choice([0, 0.3, 0.7])
    barred[np.arange(accounts), rng.integers(options, size=accounts)] = False
    values[barred] = -np.inf
    if seed % 4 == 0:
        copies = rng.integers(min(accounts, 8), size=accounts)
        values, uses = values[copies], uses[:, copies].copy()
    segments = rng.integers(1, 4, limits)
    groups = np.array(
        [segments[:at].sum() + rng.integers(segments[at], size=accounts) for at in range(limits)], np.int32
    )
    groups[rng.random(groups.shape) < 0.1] = -1
    problem = Problem(values, uses, groups, np.zeros(segments.sum()))
    witness = np.where(np.isfinite(values), rng.random(shape), -1).argmax(axis=1)
    return replace(
        problem, bounds=totals(problem, witness) - squeeze * rng.random(segments.sum()) * totals(problem, witness, abs)
    )


def optimum(problem: Problem, constraints=slice(None)) -> float | None:
    program = linear_program(problem)
    rows = [
        LinearConstraint(program["A_eq"], 1, 1),
        LinearConstraint(program["A_ub"].toarray()[constraints], ub=problem.bounds[constraints]),
    ]
    result = milp(program["c"], integrality=1, constraints=rows, options={"mip_rel_gap": 0, "presolve": False})
    assert result.status in (0, 2)
    return -result.fun if result.success else None


def checked(problem: Problem) -> Assignment:
    """Solves, and checks what holds of every result."""
    result, accounts = assign(problem), np.arange(len(problem.values))
    held, room = problem.values[accounts, result.choices], problem.bounds - totals(problem, result.choices)
    assert np.isfinite(held).all()
    assert (room >= -1e-9 * totals(problem, result.choices, abs)).all()
    assert result.value == pytest.approx(held.sum())
    assert result.value <= result.bound
    assert (result.prices >= 0).all()
    assert result.bound == pytest.approx(scores(problem, result).max(axis=1).sum() + result.prices @ problem.bounds)
    extra = problem.uses - problem.uses[:, accounts, result.choices][:, :, None]
    fits = (extra <= np.append(np.maximum(room, 0), np.inf)[problem.groups][:, :, None]).all(axis=0)
    assert (np.where(fits, problem.values, -np.inf).argmax(axis=1) == result.choices).all()
    return result


def scores(problem: Problem, result: Assignment):
    return problem.values - (np.append(result.prices, 0)[problem.groups][:, :, None] * problem.uses).sum(axis=0)


def conflict(problem: Problem) -> Infeasible:
    with pytest.raises(Infeasible) as caught:
        assign(problem)
    return caught.value


@pytest.mark.parametrize(("seed", "accounts"), [(seed, None) for seed in range(60)] + [(61, 300), (64, 100), (66, 200)])
def test_small_problems_reach_the_optimum(seed, accounts):
    problem = drawn(seed, accounts)
    result = checked(problem)
    assert result.value == pytest.approx(optimum(problem), rel=1e-7, abs=1e-6)
    assert result.bound == pytest.approx(-linprog(**linear_program(problem)).fun, rel=1e-7, abs=1e-6)


@pytest.mark.parametrize("seed", range(100, 112))
def test_larger_problems_have_the_lp_bound(seed):
    problem = drawn(seed, 2500)
    result = checked(problem)
    assert result.bound == pytest.approx(-linprog(**linear_program(problem), method="highs-ipm").fun, rel=1e-7)
    assert result.value == pytest.approx(result.bound, rel=5e-3)


def test_prices_are_the_lp_shadow_prices():
    problem = simulated(3000, segments=3)
    problem = replace(problem, bounds=problem.bounds + 0.5)  # a count that is met exactly has a range of prices
    peer = linprog(**linear_program(problem), method="highs-ipm")
    assert checked(problem).prices == pytest.approx(-peer.ineqlin.marginals, rel=1e-5)


@pytest.mark.parametrize(("segments", "gap"), [(1, 1e-4), (40, 1e-3)])
def test_a_large_batch_is_near_its_bound_follows_its_prices_and_repeats(segments, gap):
    problem = simulated(60_000, segments)
    result = checked(problem)
    assert result.value >= (1 - gap) * result.bound
    assert np.mean(scores(problem, result).argmax(axis=1) == result.choices) > 0.99
    assert (assign(problem).choices == result.choices).all()


@pytest.mark.parametrize("seed", range(200, 240))
def test_conflicts_are_minimal(seed):
    problem = drawn(seed, 12, squeeze=0.5)
    if (best := optimum(problem)) is not None:
        assert checked(problem).value == pytest.approx(best, abs=1e-6)
        return
    error = conflict(problem)
    assert error.proven
    assert optimum(problem, error.constraints) is None
    for dropped in error.constraints:
        assert optimum(problem, [each for each in error.constraints if each != dropped]) is not None


def test_a_conflict_that_only_whole_accounts_have():
    twos = np.full(5, 2)
    assert conflict(take_or_leave(np.arange(5), [twos, twos, -twos], [9, 5, -5])).constraints == [1, 2]


def test_a_conflict_in_a_large_batch():
    ones, spend = np.ones(20_000), np.random.default_rng(0).uniform(1, 2, 20_000)
    error = conflict(take_or_leave(spend**2, [ones, spend, -ones], [15_000, 11_000, -10_000]))
    assert (error.constraints, error.proven) == ([1, 2], True)


def test_a_budget_in_conflict_with_many_segments_names_just_enough_of_them():
    spend, segment = np.random.default_rng(0).uniform(1, 2, 1200), np.arange(1200, dtype=np.int32) % 40
    least = np.sort(spend.reshape(30, 40), axis=0)[:15].sum(axis=0)
    budget = 0.7 * least.sum()
    problem = take_or_leave(spend, [spend, -np.ones(1200)], [budget, *[-15] * 40])
    problem.groups[1] += segment
    error = conflict(problem)
    named = least[np.array(error.constraints[1:]) - 1]
    assert (error.constraints[0], error.proven) == (0, True)
    assert named.sum() - named.min() <= budget < named.sum()


@pytest.mark.parametrize(("share", "accounts", "taken"), [(0.07, 100, 7), (0.55, 6000, 3300), (0.29, 100, 29)])
def test_a_share_with_rounding_error_can_be_both_floor_and_ceiling(share, accounts, taken):
    ones, gains = np.ones(accounts), np.random.default_rng(0).normal(size=accounts)
    assert share * accounts != taken
    assert checked(take_or_leave(gains, [ones, -ones], [share * accounts, -share * accounts])).choices.sum() == taken


def test_accounts_fixed_at_their_choices_leave_the_rest_as_good():
    problem = simulated(10_000, segments=5)
    whole, values = assign(problem), problem.values.copy()
    values[:9000][np.arange(5) != whole.choices[:9000, None]] = -np.inf
    assert checked(replace(problem, values=values)).value == pytest.approx(whole.value, rel=1e-4)


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(rounding, "EXACT_NODES", 1)
    weights = np.random.default_rng(0).integers(100, size=(4, 30))
    halves = weights.sum(axis=1) // 2
    assert not conflict(take_or_leave(np.ones(30), [*weights[:3], *-weights[:3]], [*halves[:3], *-halves[:3]])).proven


def test_constraints_without_accounts_and_accounts_without_a_choice():
    problem = take_or_leave([1, 2], [[1, 1]], [1])
    assert checked(replace(problem, bounds=np.array([1.0, 0.0]))).choices.tolist() == [0, 1]
    assert conflict(replace(problem, bounds=np.array([1.0, -1.0]))).constraints == [1]
    assert conflict(overall([[1, -np.inf]], [[0, 0], [1, 0]], [0, 0])).constraints == [1]
    assert assign(Problem(np.zeros((0, 2)), np.zeros((1, 0, 2)), np.zeros((1, 0), np.int32), np.ones(1))).value == 0


def test_highs_prints_nothing():
    code = "from benchmarks.assignment import assign, simulated; assign(simulated(400)); print('done')"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "done\n"


def test_limits_that_are_already_met_need_no_solver():
    code = """
import sys, numpy as np
from decision.batches.allocation.assignment import Problem, assign
result = assign(Problem(np.array([[1.0, 2, 2]]), np.ones((1, 1, 3)), np.zeros((1, 1), np.int32), np.ones(1)))
print(result.choices, result.prices, result.bound, "scipy.optimize" in sys.modules or "scipy.sparse" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1] [0.] 2.0 False\n"


@pytest.mark.parametrize(("hours", "bound", "taken"), [(0.1, 1, 10), (0.1, 0.3, 3), (0.10000001, 1, 9)])
def test_only_rounding_error_may_pass_a_bound(hours, bound, taken):
    assert checked(take_or_leave(np.arange(1, 21), [np.full(20, hours)], [bound])).choices.sum() == taken


@pytest.mark.parametrize(("most", "price"), [(2, 25), (0, 40)])
def test_the_price_of_a_count_leaves_no_ties(most, price):
    problem = take_or_leave([10, 20, 30, 40], [np.ones(4)], [most])
    result = checked(problem)
    assert result.prices == pytest.approx([price])
    assert np.ptp(scores(problem, result), axis=1).all()


def test_ties_go_to_the_first_option_that_fits():
    result = checked(overall(np.tile([5, 5, 5], (10, 1)), [[1, 0, 0]], [4]))
    assert np.bincount(result.choices).tolist() == [4, 6]


def test_a_scorecard_band_is_split():
    gains = np.random.default_rng(0).integers(1, 6, 50_000)
    result = checked(take_or_leave(gains, [np.ones(50_000)], [23_456]))
    assert result.value == np.sort(gains)[-23_456:].sum()
    assert result.prices == pytest.approx([3])


def test_different_accounts_that_all_tie_at_the_price():
    spend = np.random.default_rng(0).lognormal(size=50_000)
    assert checked(take_or_leave(3 * spend, [spend], [20_000])).value == pytest.approx(60_000, rel=1e-4)


@pytest.mark.parametrize("budget", [4000, 9000, 10_500])
def test_the_rest_are_solved_around_a_giant(budget):
    gains = np.random.default_rng(0).uniform(0, 2, 20_000)
    ranked = np.sort(gains)[::-1]
    best = max(ranked[:budget].sum(), 13_000 + ranked[: budget - 8000].sum() if budget >= 8000 else 0)
    problem = take_or_leave(np.append(gains, 13_000), [np.append(np.ones(20_000), 8000)], [budget])
    assert checked(problem).value == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("accounts", [40, 20_000])
@pytest.mark.parametrize("money", [1e-9, 1e9])
def test_units_do_not_matter(accounts, money):
    problem, units = simulated(accounts), np.array([1e9, 1e-9, 1e6])
    scaled = Problem(
        problem.values * money, problem.uses * units[:, None, None], problem.groups, problem.bounds * units
    )
    plain, result = assign(problem), checked(scaled)
    assert result.bound / money == pytest.approx(plain.bound, rel=1e-8)
    assert result.value / money == pytest.approx(plain.value, rel=1e-4)
