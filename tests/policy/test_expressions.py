import math

import pytest
from scipy.stats import norm

INPUTS = """
inputs:
  x: {type: number, optional: true}
  y: {type: number, optional: true}
  n: {type: integer, optional: true}
  flag: {type: boolean, optional: true}
  word: {type: category, optional: true}
  other: {type: category, optional: true}
parameters: {states: [MA, no, 007]}
"""


@pytest.fixture
def compiled(policy):
    def compile_(expression):
        loaded = policy(
            INPUTS
            + f"values:\n  v: >-\n    {expression}\ndecisions: {{d: {{options: {{o: {{action: approve, v: v}}}}}}}}"
        )
        return lambda **inputs: loaded.decide(inputs).terms["v"]

    return compile_


@pytest.mark.parametrize(
    ("expression", "inputs", "expected"),
    [
        ("-x ** 2 + 7 // 2 - 7 % 4", {"x": 3}, -9),
        ("x + 0.08 > 0.36", {"x": 0.28}, False),
        ("x + 0.08 <= 0.36", {"x": 0.28}, True),
        ("x > 0.36", {"x": 0.360001}, True),
        ("n == 9007199254740990", {"n": 9007199254740991}, False),
        ("0 < x < 1", {"x": 1}, False),
        ("floor(x / 0.1)", {"x": 0.3}, 3),
        ("ceil(x * 3)", {"x": 0.1 / 0.3 * 3}, 3),
        ("round(x, 2)", {"x": 2.675}, 2.68),
        ("round(x)", {"x": -2.5}, -3),
        ("clip(x, 0, 1) + abs(y) + max(1, 2, n)", {"x": 4, "y": -2, "n": 5}, 8),
        ("flag * 5", {"flag": True}, 5),
        ("word in states", {"word": "no"}, True),
        ("word in states", {"word": "007"}, True),
        ("word not in ['a', 'b']", {"word": "c"}, True),
        ("word == other", {"word": "new", "other": "newer"}, False),
        ("word == other", {"word": "new", "other": "new"}, True),
        ("coalesce(word, other, 'none')", {"other": "never seen"}, "never seen"),
        ("flag and x > 0", {"flag": False}, False),
        ("flag or x > 0", {"flag": True}, True),
        ("1 if flag else x", {"flag": True}, 1),
        ("missing(x / y)", {"x": 1, "y": 0}, True),
        ("ead(x, 1000, 0.4)", {"x": 600}, 760),
        ("ead(x, 1000, 0.4)", {"x": 1100}, 1100),
        ("annuity(x, 24)", {"x": 0}, 24),
        ("annuity(x, 12)", {"x": 0.01}, (1 - 1.01**-12) / 0.01),
        ("round(apr(x, 36, 0.05), 3)", {"x": 0.34}, 0.381),
        ("apr(x, 36) == x", {"x": 0.36}, True),
        ("apr(x, 360, 0) == x", {"x": 0}, True),
        ("apr(x, 1, 0.15)", {"x": 0}, 12 * (1 / 0.85 - 1)),
        ("basel_capital(x, 0.5)", {"x": 0}, 0),
        ("logistic(x)", {"x": -1e6}, 0),
        ("log(exp(x)) + sqrt(4)", {"x": 1}, 3),
    ],
)
def test_values(compiled, expression, inputs, expected):
    assert compiled(expression)(**inputs) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "expression",
    [
        "min(1, x)",
        "max(x, 1)",
        "0 * x",
        "x ** 0",
        "1 ** x",
        "x > 0",
        "not flag",
        "y > 0 and flag",
        "y < 0 or flag",
        "1 if flag else 2",
        "word in states",
        "0 / (y - 1)",
        "y / 0",
        "log(y - 1)",
        "sqrt(-y)",
        "exp(1000 * y)",
        "clip(x, 0, 1)",
        "basel_capital(2 * y, 1)",
        "apr(0.1, 12, y)",
    ],
)
def test_unknown_stays_unknown(compiled, expression):
    assert compiled(expression)(y=1) is None


# Basel II, Annex 5: risk weights in percent, without the 1.06 scaling.
@pytest.mark.parametrize(
    ("asset_class", "lgd", "weights"),
    [
        ("mortgage", 0.45, [4.15, 10.69, 56.40, 148.22, 253.12]),
        ("other", 0.85, [8.41, 21.08, 86.46, 125.45, 189.41]),
        ("revolving", 0.45, [0.98, 2.71, 17.22, 54.75, 117.99]),
    ],
)
def test_basel_capital_matches_the_published_risk_weights(compiled, asset_class, lgd, weights):
    weight = compiled(f"1250 * basel_capital(x, {lgd}, '{asset_class}')")
    assert [weight(x=pd) for pd in (0.0003, 0.001, 0.01, 0.05, 0.2)] == pytest.approx(weights, abs=0.01)


def test_the_normal_quantile_holds_in_both_tails(compiled):
    capital = compiled("basel_capital(x, 1, 'mortgage')")
    for pd in (1e-11, 1e-6, 0.3, 0.5, 0.9, 0.999999):
        stressed = norm.cdf((norm.ppf(pd) + math.sqrt(0.15) * norm.ppf(0.999)) / math.sqrt(0.85))
        assert capital(x=pd) == pytest.approx(stressed - pd, rel=1e-9)
