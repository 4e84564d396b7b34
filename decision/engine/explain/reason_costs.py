"""How much each factor cost an account, which ranks its reasons.

A factor's cost is how much it narrows the lead of the option asked for over the one chosen. Through a model, that is
its contribution to the model's margin times the lead's slope between the usual margin and this one. Elsewhere, it is
what a typical value would gain.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from decision.circuit.kernel import Ints, Mask, Reals
from decision.engine.explain.reason_catalog import ReasonCatalog
from decision.engine.explain.what_if import WhatIf
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import InputRows
from decision.policy.expressions.expression import NUMERIC

_LEAST_STEP = 0.05  # of a margin, to take a slope over
_WORTH_THREADS = 32  # accounts times models
_FAR_LOG_ODDS = 30.0
_FAR = 1e9


class Refusals(NamedTuple):
    """Adverse decisions, and what stood in the way of each."""

    accounts: InputRows
    asked: Ints
    chosen: Ints
    by_value: Mask  # a higher value for the option asked for might have changed it
    by_cutoff: Mask  # a score cutoff stood in the way
    by_score: Mask  # by account and cutoff model: a cutoff, or else another rule or a cap, read that score

    def only(self, some: Ints) -> "Refusals":
        return Refusals._make(each[some] for each in self)

    def lead(self, asked_values: Reals, chosen_values: Reals) -> Reals:
        """The values are by account and variant."""
        return asked_values - np.where((self.asked == self.chosen)[:, None], 0, chosen_values)


class FactorCosts(NamedTuple):
    costs: Reals  # by account and factor
    values: Reals  # of the factors, likewise
    to_pass: Reals  # by account and cutoff model: 1 if a higher score would remove an obstacle, -1 if a lower one would


class FactorCoster:
    def __init__(self, engine: Engine, what_if: WhatIf, factors: ReasonCatalog) -> None:
        self._engine = engine
        self._what_if = what_if
        self._factors = factors
        scores = engine.definition.scores
        count = len(factors.all)
        spread = np.eye(count + 1, count)  # its last row, for a feature without inputs, is empty
        self._feature_to_factor = [
            {name: spread[each] for name, each in models.items()} for models in factors.behind_features
        ]

        free = [(handle, factors.index[name]) for handle, name in enumerate(what_if.replaceable)]
        free = [(handle, index) for handle, index in free if not factors.all[index].protected]
        typical = [(handle, index) for handle, index in free if not math.isnan(factors.all[index].typical)]
        guessed = [pair for pair in free if pair not in typical and factors.all[pair[1]].kind in NUMERIC]
        self._typical_factors = [index for _, index in typical]
        self._guessed = guessed
        self._cutoffs = [what_if.models.index(name) for name in what_if.approval_gap.cutoff_models]
        self._opaque = [
            place for place, name in enumerate(what_if.approval_gap.cutoff_models) if not scores[name].attribution
        ]

        # The variants of an account are: as it is; each margin at its usual value; each margin that a rule reads, far
        # down and far up; each input at its typical value; and each other input at two guesses.
        self._first_far = 1 + len(what_if.models)
        self._first_typical = self._first_far + 2 * len(self._cutoffs)
        self._first_guess = self._first_typical + len(typical)
        self._shifts = np.zeros((self._first_guess + 2 * len(guessed), len(what_if.models)))
        for place, model in enumerate(self._cutoffs):
            fitted = scores[what_if.models[model]].model
            reach = _FAR_LOG_ODDS if fitted and fitted.link != "identity" else _FAR
            self._shifts[self._first_far + 2 * place, model] = -reach
            self._shifts[self._first_far + 2 * place + 1, model] = reach
        self._replacements = np.full((len(self._shifts), len(what_if.replaceable)), np.nan)
        for place, (handle, index) in enumerate(typical):
            self._replacements[self._first_typical + place, handle] = factors.all[index].typical

    def costs(self, refusals: Refusals) -> FactorCosts:
        accounts = refusals.accounts
        approval_gap = self._what_if.approval_gap
        held = self._what_if.held.run(accounts.rows, ask=partial(self._engine.ask, known=accounts.remote_scores))
        shares, excess, values = self._shares(refusals, held)
        steps = np.copysign(np.maximum(np.abs(excess), _LEAST_STEP), excess)
        outputs = self._variants(accounts, held, steps, values)

        rows = np.arange(len(accounts))
        lead = refusals.lead(
            outputs[rows, :, approval_gap.values[refusals.asked]],
            outputs[rows, :, approval_gap.values[refusals.chosen]],
        )
        gains = _finite(lead - lead[:, :1]) * refusals.by_value[:, None]
        slopes = gains[:, 1 : self._first_far] / steps
        obstacles = outputs[:, :, approval_gap.obstacles]
        passes = (obstacles[:, self._first_far : self._first_typical] < obstacles[:, :1]).astype(float)
        to_pass = (passes[:, 1::2] - passes[:, ::2]) * refusals.by_score

        # A score that broke a rule counts at least as much as all the economics, in the direction that broke it.
        typical_gains = np.abs(gains[:, self._first_typical : self._first_guess]).sum(1, keepdims=True)
        weight = np.maximum(np.maximum(np.abs(slopes).sum(1, keepdims=True), typical_gains), 1e-3)
        slopes[:, self._cutoffs] -= weight * to_pass
        for place in self._opaque:  # it cannot say what each feature adds, so see how a replaced input moves it
            scores = outputs[rows, :, approval_gap.scores[refusals.asked, place]]
            moves = _finite(scores - scores[:, :1])[:, self._first_typical :] * to_pass[:, [place]]
            gains[:, self._first_typical :] += weight * moves / np.abs(moves).max(1, keepdims=True, initial=1e-300)

        costs = np.einsum("cm,cmf->cf", slopes, shares)
        costs[:, self._typical_factors] += gains[:, self._first_typical : self._first_guess]
        if self._guessed:
            # With no typical value there is no telling whether an input helped, so it is named only as a last resort.
            unexplained = (costs.max(1) <= 0) & ((obstacles[:, 0] == 0) | refusals.by_score.any(1))
            guessed = gains[:, self._first_guess :].reshape(len(accounts), -1, 2).max(2)
            costs[:, [index for _, index in self._guessed]] += guessed * unexplained[:, None]
        return FactorCosts(costs, values, to_pass)

    def _shares(self, refusals: Refusals, held: Reals) -> tuple[Reals, Reals, Reals]:
        """What each factor adds to each model's margin; what all features add to it; and the factors' values."""
        models = self._what_if.models
        explain = partial(self._contributions, held, refusals.asked)
        if len(held) * len(models) >= _WORTH_THREADS:  # Shapley values are most of the work, and need no GIL
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                found = list(pool.map(explain, models))
        else:
            found = list(map(explain, models))
        values = self._factors.values(refusals.accounts.rows)
        shares = np.zeros((len(held), len(models), values.shape[1]))
        excess = np.zeros((len(held), len(models)))
        for index, groups in enumerate(found):
            for option, group, features, parts in groups:
                shares[group, index] = parts @ self._feature_to_factor[option][models[index]]
                excess[group, index] = parts.sum(1)
                for place, factor in enumerate(self._factors.behind_features[option][models[index]]):
                    if factor >= self._factors.columns:
                        values[group, factor] = features[:, place]
        return shares, excess, values

    def _contributions(self, held: Reals, asked: Ints, model: str) -> list[tuple[int, Ints, Reals, Reals]]:
        """For each option asked for: its accounts, their features, and what each feature adds."""
        columns = self._what_if.model_columns
        attribute = self._engine.definition.scores[model].attribution
        options = [option for option in set(asked.tolist()) if model in columns[option]]
        if not options or attribute is None:
            return []
        groups = [np.flatnonzero(asked == option) for option in options]
        features = [
            held[group][:, columns[option][model].features] for group, option in zip(groups, options, strict=True)
        ]
        if len(options) == 1:
            return [(options[0], groups[0], features[0], _finite(attribute(features[0])))]
        parts = np.split(_finite(attribute(np.vstack(features))), np.cumsum(list(map(len, groups)))[:-1])
        return list(zip(options, groups, features, parts, strict=True))

    def _variants(self, accounts: InputRows, held: Reals, steps: Reals, values: Reals) -> Reals:
        """The outputs of the approval gap, by account and variant."""
        count = len(self._shifts)
        variants, shifts, replacements = self._what_if.rows(accounts.rows, held, count)
        shifts[:] = self._shifts
        shifts[:, range(1, self._first_far), range(steps.shape[1])] = -steps
        replacements[:, :, : self._replacements.shape[1]] = self._replacements
        for place, (handle, index) in enumerate(self._guessed):
            factor = self._factors.all[index]
            own = values[:, [index]]
            guesses = 1 - own if factor.kind == "boolean" else np.clip(own * [0.5, 2], factor.minimum, factor.maximum)
            first = self._first_guess + 2 * place
            replacements[:, first : first + 2, handle] = guesses
        ask = partial(self._engine.ask, known=accounts.remote_scores.repeat(count))
        outputs = self._what_if.gap_program.run(variants.reshape(len(accounts) * count, -1), ask=ask)
        return outputs.reshape(len(accounts), count, -1)


def _finite(numbers: Reals) -> Reals:
    """Replaces what is unknown with zero. It is several times as quick as `np.nan_to_num` on a single account."""
    return np.where(np.isfinite(numbers), numbers, 0.0)
