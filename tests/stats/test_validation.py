"""Published and worked values of the supervisory tests."""

import numpy as np
import pytest

from decision.stats import off_policy, validation

SIZES = np.array([47, 95, 68, 53, 37])
EVENTS = np.array([3, 20, 17, 24, 28])
PD = np.array([0.0307, 0.1161, 0.2907, 0.5514, 0.7648])
BY_ACCOUNT = (
    np.concatenate([np.arange(size) < events for size, events in zip(SIZES, EVENTS, strict=True)]) * 1.0,
    PD.repeat(SIZES),
    np.ones(300),
)


def near(*values):
    return pytest.approx(values if len(values) > 1 else values[0], abs=1e-6)


def test_stability_index():
    e, t, u = np.array(
        [
            [6, 10, 9, 12, 12, 8, 7, 8, 12, 16],
            [7, 8, 7, 9, 11, 11, 10, 12, 11, 14],
            [6, 7, 10, 11, 10, 9, 11, 11, 10, 15],
        ]
    )
    assert [validation.stability_index(*pair) for pair in ((e, t), (e, u), (t, u))] == pytest.approx(
        [0.0605, 0.0494, 0.0260], abs=5e-5
    )
    assert np.isfinite(validation.stability_index(np.array([1, 0]), np.array([0, 1])))


def test_tests_of_a_default_rate():
    assert (validation.binomial(30, 1000, 0.02), validation.binomial(120, 2000, 0.04)) == pytest.approx(
        (0.020697, 1.1868e-5), rel=1e-4
    )
    assert (validation.jeffreys(81, 263, 0.25452193), validation.jeffreys(15, 1000, 0.01)) == near(0.025, 0.063228)
    critical = [
        next(k for k in range(200) if validation.vasicek(k, 1000, 0.01, rho) <= 0.01)
        for rho in (0, 0.05, 0.1, 0.15, 0.2)
    ]
    assert critical == [19, 35, 49, 63, 77]
    assert validation.hosmer_lemeshow(EVENTS, SIZES, PD) == near(12.629136, 0.027113)
    assert validation.spiegelhalter(*BY_ACCOUNT) == near(2.331154, 0.019745)


def test_the_ecb_tests():
    assert validation.mean_above_zero(np.array([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4])) == pytest.approx(
        (4.0621, 0.001416), rel=5e-4
    )
    assert validation.auc_fall(0.9, 0.823679, 0.00146991470882) == near(0.023259)
    assert validation.herfindahl(SIZES, 0.2) == near(0.336320, 0.066582, 0.150264)
    assert validation.bandwidths(np.array([[80, 15, 5], [10, 70, 20], [2, 8, 90]])) == near(0.75, 0.733333)


def test_rank_agreement():
    found = validation.rank_agreement(np.array([20, 35, 15, 25, 20]), np.array([680, 580, 640, 720, 700]))
    assert list(found.values()) == pytest.approx([-0.0513, 0.1, 1 / 9], abs=5e-5)


def test_off_policy_estimators():
    found = off_policy.estimate(
        *np.array([[1, 0, 1, 0], [2, 0, 1.25, 4], [0.6, 0.2, 0.7, 0.3], [0.6, 0.4, 0.7, 0.3], [1, 1, 1, 1]])
    )
    assert (*(each.value for each in found[:3]), found.effective_size) == near(0.8125, 0.448276, 0.49375, 2.437681)
