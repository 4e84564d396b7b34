import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from decision.stats import calibration, ranking, uplift
from decision.stats.costs import ErrorCosts
from decision.stats.estimate import Z_95


def test_auc_and_its_variance_match_proc():
    # The aSAH data's wfns grades, as pROC reports them.
    counts = [37, 20, 3, 8, 4, 2, 12, 1, 8, 18]
    events = np.repeat([0.0] * 5 + [1.0] * 5, counts)
    grades = np.repeat([1.0, 2, 3, 4, 5] * 2, counts)
    estimate = ranking.auc(events, grades, np.ones(len(events)))
    assert estimate.value == pytest.approx(0.823679, abs=1e-6)
    assert ((estimate.high - estimate.value) / Z_95) ** 2 == pytest.approx(0.00146991470882)


def test_weighted_auc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    events = rng.integers(0, 2, 500)
    scores = rng.integers(0, 20, 500)
    weights = rng.random(500)
    assert ranking.auc(events, scores, weights).value == pytest.approx(
        roc_auc_score(events, scores, sample_weight=weights)
    )


@pytest.mark.parametrize("events", [0, 7, 40])
def test_a_rate_has_wilsons_interval(events):
    estimate = calibration.rate(1.0 * (np.arange(40) < events), np.ones(40))
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(events, 40).proportion_ci(method="wilson"))


def test_the_paired_delong_test_matches_a_published_value():
    first = np.array([0.1, 0.2, 0.05, 0.3, 0.1, 0.6, 0.6, 0.7, 0.8, 0.99, 0.8, 0.67, 0.5])
    second = np.array([0.3, 0.6, 0.2, 0.1, 0.1, 0.9, 0.23, 0.7, 0.9, 0.4, 0.77, 0.3, 0.89])
    assert ranking.auc_difference(np.repeat([0.0, 1], [6, 7]), first, second, np.ones(13))[1] == pytest.approx(
        0.09453, abs=1e-5
    )


def test_the_qini_curve_and_its_area():
    rows = np.array([1.0, 0, 1, 0, 0, 1, 0, 0]), np.array([1.0, 0] * 4), -np.arange(8.0), np.ones(8)
    assert uplift.qini_curve(*rows)[1] == pytest.approx([0, 1, 1, 2, 2, 2, 1, 2 / 3, 1])
    assert uplift.qini(*rows) == pytest.approx(6.166667)


def test_savings_match_costcla():
    costs = ErrorCosts(np.array([4.0, 1, 2, 2]), np.array([1.0, 3, 3, 1]), np.zeros(4))
    assert costs.savings(np.array([0, 1, 1, 0]), np.array([0, 1, 0, 0]), np.ones(4)) == 0.5
