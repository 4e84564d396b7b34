"""The outcome under each arm of a randomised campaign.

One model of all the rows says who responds. For each treated arm, a small one is fitted to the effect itself, from
what the first leaves unexplained (Nie and Wager's R-learner). It grows only as far as held-out rows bear it out,
so noise is not mistaken for an effect.
"""

from dataclasses import replace

import msgspec
import numpy as np
from scipy.special import expit

from decision.circuit.forest import LEAF, Tree
from decision.circuit.kernel import Reals
from decision.models.ensemble import Ensemble
from decision.training.dataset import Dataset, Fit
from decision.training.kinds.boosted import fit_boosted
from decision.training.settings import TrainingSettings

_NEWTON_STEPS = 25


def fit_uplift(data: Dataset, settings: TrainingSettings) -> Fit:
    column = len(data.features) - 1
    arms = data.features[-1].levels
    plain = data.keeping(list(range(column)))
    arm_of_row = data.matrix[:, column].astype(np.int64)
    control = arms.index(str(settings.control))
    shares = np.bincount(arm_of_row, data.weights) / data.weights.sum()
    shared = fit_boosted(plain, replace(settings, progress=lambda done: settings.progress(done / 2)))
    assert isinstance(shared.predictor, Ensemble)
    baseline = np.where(np.isnan(shared.held_out), plain.output_of(shared.predictor), shared.held_out)
    trees = list(shared.predictor.trees)
    by_arm = np.repeat(shared.held_out[:, None], len(arms), 1)
    for arm in (arm for arm in range(len(arms)) if arm != control):
        rows = (arm_of_row == arm) | (arm_of_row == control)
        residuals, spread = _residuals(plain[rows], baseline[rows])
        arm_residual = (arm_of_row[rows] == arm) - shares[arm] / (shares[arm] + shares[control])
        weights = data.weights[rows] * spread * arm_residual**2
        problem = replace(
            plain[rows], target=residuals / arm_residual, weights=weights / weights.mean(), outcome="amount"
        )
        fit = fit_boosted(problem, replace(settings, progress=lambda done: None), (1, 2, 3), len(problem) // 20)
        assert isinstance(fit.predictor, Ensemble)
        effect = plain.output_of(fit.predictor)
        effect[rows] = fit.held_out
        shrinkage = _shrinkage(problem, fit.held_out)
        # The shared model is the mean over the arms, so it already holds this arm's share of the effect.
        by_arm += shrinkage * (effect - fit.predictor.base)[:, None] * ((np.arange(len(arms)) == arm) - shares[arm])
        for tree in fit.predictor.trees if shrinkage else ():
            trees += [
                _only_for(_scaled(tree, shrinkage), column, arm, len(data)),
                _scaled(tree, -shrinkage * shares[arm]),
            ]
        settings.progress(0.5 + (arm + 1) / (2 * len(arms) + 1))
    for arm in range(len(arms)):
        rows = (arm_of_row == arm) & ~np.isnan(by_arm[:, arm])
        level = _level(data[rows], by_arm[rows, arm])
        by_arm[:, arm] += level
        trees.append(_only_for(Tree([LEAF], [level], [0], [0], [False], [float(rows.sum())]), column, arm, len(data)))
    limits = ["Differences between arms are effects only if the arms were assigned at random."]
    return Fit(Ensemble(shared.predictor.base, trees), by_arm[np.arange(len(data)), arm_of_row], None, by_arm, limits)


def _residuals(rows: Dataset, outputs: Reals) -> tuple[Reals, Reals]:
    """What the outputs miss, on their own scale, and how much each row says about it."""
    if rows.outcome == "amount":
        return rows.target - outputs, np.ones(len(rows))
    expected = expit(outputs)
    spread = np.maximum(expected * (1 - expected), 1e-6)
    return (rows.target - expected) / spread, spread


def _shrinkage(problem: Dataset, held_out: Reals) -> float:
    """Shrinks the differences in effect, to nothing unless held-out rows bear them out by two standard errors."""
    rows = ~np.isnan(held_out)
    weights = problem.weights[rows]
    predicted, seen = (each - np.average(each, weights=weights) for each in (held_out[rows], problem.target[rows]))
    agreement = weights * predicted * seen
    return max(0.0, 1 - 4 * float(agreement @ agreement / agreement.sum() ** 2)) if agreement.sum() > 0 else 0.0


def _level(rows: Dataset, outputs: Reals) -> float:
    """The shift that gives an arm its own mean outcome. A slight pull to 0 keeps it finite if it has no events."""
    level = 0.0
    for _ in range(_NEWTON_STEPS):
        residuals, spread = _residuals(rows, outputs + level)
        level += float((rows.weights @ (residuals * spread) - level) / (rows.weights @ spread + 1))
    return level


def _scaled(tree: Tree, factor: float) -> Tree:
    values = [
        value * float(factor) if feature == LEAF else value
        for feature, value in zip(tree.feature, tree.value, strict=True)
    ]
    return msgspec.structs.replace(tree, value=values)


def _only_for(tree: Tree, column: int, arm: int, rows: float) -> Tree:
    """The tree under a new root that gives 0 for every other arm."""
    return Tree(
        feature=[column, LEAF, *tree.feature],
        value=[0.0, 0.0, *tree.value],
        left=[2, 0, *(child + 2 for child in tree.left)],
        right=[1, 0, *(child + 2 for child in tree.right)],
        missing_left=[False, False, *tree.missing_left],
        cover=[float(rows), rows - tree.cover[0], *tree.cover],
        levels_left={0: [arm], **{node + 2: levels for node, levels in tree.levels_left.items()}},
    )
