"""Flags features that look too good to be true, or like identifiers."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from decision.circuit.kernel import Reals
from decision.models.features import Feature
from decision.stats import ranking
from decision.training.dataset import Dataset
from decision.training.kinds.binning import count_by_bin, fit_bins

SUSPICIOUS_AUC = 0.95
_ROWS = 20_000


def screen(data: Dataset, has_arms: bool) -> Iterator[str]:
    data = data.sample(_ROWS)
    for feature, values in zip(data.features, data.matrix.T, strict=True):
        if feature.type == "number" and _is_identifier(feature.name, values):
            yield f"'{feature.name}' looks like an identifier: it has a different whole number in every row. Exclude it"
        elif data.outcome != "none" and (sign := _leak(feature, values, data)):
            yield f"'{feature.name}' looks like leakage: {sign}. Exclude it unless it is known at decision time"
    if has_arms:
        in_first_arm = replace(data, target=1.0 * (data.matrix[:, -1] == 0), outcome="event")
        for feature, values in zip(data.features[:-1], data.matrix.T, strict=False):
            auc = ranking.auc(in_first_arm.target, _binned(feature, values, in_first_arm), data.weights)
            if auc.value > 0.55 + 3 / len(data) ** 0.5:
                yield f"the arms do not look randomised: '{feature.name}' predicts them with AUC {auc.value:.2f}"


def _is_identifier(name: str, values: Reals) -> bool:
    known = values[~np.isnan(values)]
    if len(known) < 20 or (known != np.floor(known)).any() or len(np.unique(known)) < 0.999 * len(known):
        return False
    named = re.search(r"(?i)(^|[\W_])(id|key|no|nr|number|index)$|^unnamed|(?-i:[a-z]I[dD])$", name)
    return bool(named or (np.diff(known) > 0).all() or np.ptp(known) < 2 * len(known) or len(known) > 5000)


def _binned(feature: Feature, values: Reals, data: Dataset) -> Reals:
    """The event rate of each row's bin."""
    bins = fit_bins(feature, values, data.target, data.weights)
    index = bins.index(feature, values)
    rows, events = count_by_bin(index, len(bins.labels), data.target, data.weights)
    return np.asarray(events[index] / rows[index])


def _leak(feature: Feature, values: Reals, data: Dataset) -> str:
    if data.outcome != "event":  # then, whether it tells high targets from low
        middle = np.median(data.target)
        high = data.target > middle if (data.target > middle).any() else data.target >= middle
        data = replace(data, target=high.astype(np.float64))
    if np.ptp(data.target) == 0:
        return ""
    rates = _binned(feature, values, data)
    if (auc := ranking.auc(data.target, rates, data.weights).value) > (
        SUSPICIOUS_AUC if data.outcome == "event" else 0.98
    ):
        return f"alone it has an AUC of {auc:.3f}"
    certain = (rates > 0.99) & (data.target == 1)
    if data.outcome == "event" and data.target.mean() < 0.7 and certain.sum() >= max(30, 0.1 * data.target.sum()):
        return f"{certain.sum() / data.target.sum():.0%} of the events have values of it that almost no other row has"
    return ""
