"""Why a decision went against the account, measured against the option that was asked for.

First come the rules that removed that option, then the inputs that cost it most. An input's cost is how much it
narrows that option's lead over the one chosen. Through a model, that is its contribution to the model's margin times
the lead's slope between the usual margin and this one. Elsewhere, it is what a typical value would gain.
"""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import compress
from typing import Literal

import msgspec
import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.allotment import limit_names, limiting
from decision.engine.cases import Cases
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE
from decision.engine.stage import Stage
from decision.engine.what_if import WhatIf
from decision.policy.definition import CLOCKS, Definition
from decision.policy.expression import NUMERIC, Value

_LEAST_STEP = 0.05  # of a margin, to take a slope over
_WORTH_THREADS = 32  # cases times models
_FAR = 1e9
_NEGLIGIBLE = 1e-4  # of the largest cost or help
_CASES_AT_ONCE = 1024  # each takes a row for every variant


class Reason(msgspec.Struct, frozen=True, array_like=True):
    code: str
    text: str
    kind: Literal["rule", "input", "missing", "limit", "other"]
    source: str = ""


_UNCHECKED = Reason("unchecked", "A requirement could not be checked with the information given", "other")
_ECONOMICS = Reason("expected_value", "The expected cost of the request outweighs its expected return", "other")


class Reasoner:
    def __init__(self, engine: Engine, stage: Stage) -> None:
        self._engine, self._stage, self._definition = engine, stage, stage.definition
        self.what_if = what_if = WhatIf(stage)
        definition, scores = stage.definition, stage.definition.scores
        # A feature made of several inputs is a reason in its own right: blaming them all might blame one that helped.
        factors = {name: index for index, name in enumerate(definition.inputs)}
        targets = [
            {
                name: [
                    factors.setdefault(min(inputs) if len(inputs) == 1 else label, len(factors)) if inputs else -1
                    for inputs, label in zip(seen.inputs, scores[name].labels, strict=True)
                ]
                for name, seen in models.items()
            }
            for models in what_if.seen
        ]
        spread = np.eye(len(factors) + 1, len(factors))  # its last row, for a feature without inputs, is empty
        self._blame = [{name: spread[columns] for name, columns in models.items()} for models in targets]
        self._wordings = [_wordings(definition, name) for name in factors]
        self._index_rules()
        self._listed = lru_cache(10_000)(self._list)
        self._in_rules = [
            index
            for index, name in enumerate(what_if.models)
            if any(name in rule.removes.models for rule in stage.choice.rules)
        ]
        free = [
            (index, name)
            for index, name in enumerate(what_if.replaceable)
            if not definition.inputs[name].protected and name not in CLOCKS
        ]
        typical = {name: engine.encoder.number(_typical(definition, name), []) for _, name in free}
        self._typical = [(index, factors[name], typical[name]) for index, name in free if not math.isnan(typical[name])]
        self._untypical = [
            (index, factors[name])
            for index, name in free
            if math.isnan(typical[name]) and definition.inputs[name].kind in NUMERIC
        ]
        self._may_be_missing = np.array([field.default is None for field in definition.inputs.values()], bool)

    def _index_rules(self) -> None:
        rules, options = self._stage.choice.rules, self._stage.layout.options
        self._rules = [Reason(rule.name, rule.reason or rule.name, "rule", rule.source) for rule in rules]
        self._reads_a_model = [bool(rule.removes.models) for rule in rules]
        self._values = np.array([option.value for option in options])
        self._rule_slots = np.array([[option.rules.get(rule.name, -1) for rule in rules] for option in options], int)
        self._rule_counts = np.column_stack(
            [np.bincount(slots[slots >= 0], minlength=self._stage.program.width) for slots in self._rule_slots]
        ).astype(np.float32)
        groups = self._stage.choice.asked
        self._groups = np.array([min(n for n, group in enumerate(groups) if i in group) for i in range(len(options))])
        nameable = {
            index: [name in rule.removes.direct_inputs for rule in rules]
            for index, (name, spec) in enumerate(self._definition.inputs.items())
            if spec.default is None and not spec.protected and not spec.required
        }
        self._nameable = list(nameable)  # the inputs whose absence can be a reason
        self._read_by_rule = np.array(list(nameable.values()), bool).reshape(len(nameable), len(rules)).T

    def reasons(self, cases: Cases, outputs: Reals) -> list[list[Reason]]:
        """For adverse decisions. Those with the same causes share one list."""
        rows, chosen, asked = np.arange(len(cases)), outputs[:, CHOICE].astype(np.int64), self.asked(outputs)
        removals = np.where(self._rule_slots[asked] < 0, 0, outputs[rows[:, None], self._rule_slots[asked]])
        unchecked = np.isnan(removals)
        absent = np.isnan(cases.rows[:, self._nameable]) & (unchecked @ self._read_by_rule)
        worth_less = outputs[rows, self._values[asked]] < outputs[rows, self._values[chosen]]
        limits = limiting(self._stage.layout, outputs)
        causes = [worth_less, unchecked.any(1), limits, removals == 1, absent, self._ranked(cases, asked, chosen)]
        patterns = np.column_stack(causes).astype(np.int32, order="C")
        return list(map(self._listed, patterns.view(f"V{4 * patterns.shape[1]}").ravel().tolist()))

    def asked(self, outputs: Reals) -> Ints:
        """Of the options asked for, the one with the fewest rules against it, and then the most valuable."""
        options = self._stage.layout.options
        kinder = outputs[:, [option.adverse for option in options]] == 0
        against = np.where(
            outputs[:, [option.allowed for option in options]] == 0, (outputs != 0) @ self._rule_counts, 0
        )
        values = np.fmax(outputs[:, self._values], -sys.float_info.max)
        # The first group of options that has a kinder one counts.
        distance = np.where(kinder, self._groups * (len(self._rules) + 1) + against, math.inf)
        nearest = distance.min(1, keepdims=True)
        best = np.where(distance == nearest, values, -math.inf).argmax(1)
        return np.where(np.isfinite(nearest[:, 0]), best, outputs[:, CHOICE].astype(np.int64))

    def _ranked(self, cases: Cases, asked: Ints, chosen: Ints) -> Ints:
        """For each case, the costliest factors: twice the index, plus one if it is missing; or -1."""
        count = min(self._definition.spec.ranked_reasons, len(self._wordings))
        ranked = np.full((len(cases), count), -1)
        for first in range(0, len(cases) if count else 0, _CASES_AT_ONCE):
            some = slice(first, first + _CASES_AT_ONCE)
            costs, missing = self._costs(cases[some], asked[some], chosen[some])
            ranks = np.argsort(-costs, axis=1, kind="stable")[:, :count]
            counts = np.take_along_axis(costs, ranks, 1) > _NEGLIGIBLE * np.abs(costs).max(
                1, keepdims=True, initial=1e-3
            )
            ranked[some] = np.where(counts, 2 * ranks + np.take_along_axis(missing, ranks, 1), -1)
        return ranked

    def _list(self, pattern: bytes) -> list[Reason]:
        worth_less, unchecked, limits, *flags = np.frombuffer(pattern, np.int32).tolist()
        removed, flags = flags[: len(self._rules)], flags[len(self._rules) :]
        absent, ranked = flags[: len(self._nameable)], flags[len(self._nameable) :]
        firm, layout = list(compress(self._rules, removed)), self._stage.layout
        if unchecked and not firm:
            firm = [self._wordings[index][True] for index in compress(self._nameable, absent)] or [_UNCHECKED]
            if not worth_less:
                return firm  # it would have been chosen otherwise, so no input is a cause
        elif firm and not (worth_less or limits or unchecked or any(compress(self._reads_a_model, removed))):
            return firm  # likewise
        firm += [Reason(name, layout.limits[name].reason, "limit") for name in limit_names(layout, limits)]
        inputs = [self._wordings[code // 2][code % 2] for code in ranked if code >= 0]
        return [*firm, *(reason for reason in inputs if reason not in firm)] or [_ECONOMICS]

    def _costs(self, cases: Cases, asked: Ints, chosen: Ints) -> tuple[Reals, Reals]:
        """By case and factor: its cost, and whether it is missing."""
        rows = cases.rows
        what_if, models, everyone = self.what_if, len(self.what_if.models), np.arange(len(rows))
        held = what_if.held.run(rows, ask=partial(self._engine.ask, known=cases.remote_scores))
        explain = partial(self._contributions, held, asked)
        if len(rows) * models >= _WORTH_THREADS:  # Shapley values are most of the work, and need no GIL
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                found = list(pool.map(explain, what_if.models))
        else:
            found = list(map(explain, what_if.models))
        shares = np.zeros((len(rows), models, len(self._wordings)))
        missing, excess = np.zeros((len(rows), len(self._wordings)), bool), np.zeros((len(rows), models))
        for index, groups in enumerate(found):
            for group, blame, values, parts in groups:
                shares[group, index], excess[group, index] = parts @ blame, parts.sum(1)
                missing[group] |= np.isnan(values) @ blame > 0
        inputs = len(self._may_be_missing)
        missing[:, :inputs] = np.isnan(rows[:, :inputs]) & self._may_be_missing

        # Variants: as it is; each margin at its usual value; those in rules far down and far up; each input replaced.
        first_rule, first_input = 1 + models, 1 + models + 2 * len(self._in_rules)
        first_guess = first_input + len(self._typical)
        variants, shifts, replacements = what_if.rows(rows, held, first_guess + 2 * len(self._untypical))
        step = np.copysign(np.maximum(np.abs(excess), _LEAST_STEP), excess)
        shifts[:, range(1, first_rule), range(models)] = -step
        for place, model in enumerate(self._in_rules):
            shifts[:, first_rule + 2 * place : first_rule + 2 * place + 2, model] = self._far(model)
        for place, (handle, _, typical) in enumerate(self._typical):
            replacements[:, first_input + place, handle] = typical
        for place, (handle, column) in enumerate(self._untypical):
            replacements[:, first_guess + 2 * place : first_guess + 2 * place + 2, handle] = self._guesses(
                column, rows[:, column]
            )
        ask = partial(self._engine.ask, known=cases.remote_scores.repeat(variants.shape[1]))
        outputs = what_if.varied.run(variants.reshape(len(rows) * variants.shape[1], -1), ask=ask)
        _, values, removals, _ = what_if.split(outputs.reshape(*variants.shape[:2], -1))
        lead = values[everyone, :, asked] - np.where((asked == chosen)[:, None], 0, values[everyone, :, chosen])
        gain, removed = np.nan_to_num(lead - lead[:, :1]), removals[everyone, :, asked]

        slopes = gain[:, 1:first_rule] / step
        # A score that broke a rule counts at least as much as all the economics, in the direction that broke it.
        weight = np.maximum(np.abs(slopes).sum(1), np.abs(gain[:, first_input:first_guess]).sum(1)) + 1e-6
        for place, model in enumerate(self._in_rules):
            down, up = (removed[:, first_rule + 2 * place + side] < removed[:, 0] for side in (0, 1))
            slopes[:, model] += weight * (down.astype(float) - up)
        costs = np.einsum("cm,cmf->cf", slopes, shares)
        costs[:, [column for _, column, _ in self._typical]] += gain[:, first_input:first_guess]
        # With no typical value there is no telling whether an input helped, so it is named only as a last resort.
        unexplained = (costs.max(1, initial=0) <= 0) & (removed[:, 0] == 0)
        guessed = gain[:, first_guess:].reshape(len(rows), len(self._untypical), 2).max(2) * unexplained[:, None]
        costs[:, [column for _, column in self._untypical]] += guessed
        return costs, missing

    def _contributions(self, held: Reals, asked: Ints, model: str) -> list[tuple[Ints, Reals, Reals, Reals]]:
        """For each option asked for: its cases, the factor behind each feature, the features, and what each adds."""
        seen, attribute = self.what_if.seen, self._definition.scores[model].attribution
        options = [option for option in set(asked.tolist()) if model in seen[option]]
        if not options or attribute is None:
            return []
        groups = [np.flatnonzero(asked == option) for option in options]
        features = [held[group][:, seen[option][model].features] for group, option in zip(groups, options, strict=True)]
        parts = np.split(np.nan_to_num(attribute(np.vstack(features))), np.cumsum(list(map(len, groups)))[:-1])
        return list(zip(groups, (self._blame[option][model] for option in options), features, parts, strict=True))

    def _far(self, model: int) -> tuple[float, float]:
        fitted = self._definition.scores[self.what_if.models[model]].model
        reach = 30.0 if fitted and fitted.link != "identity" else _FAR
        return -reach, reach

    def _guesses(self, column: int, values: Reals) -> Reals:
        """Half and twice the value, or its opposite."""
        field = list(self._definition.inputs.values())[column]
        guesses = np.outer(1 - values, [1, 1]) if field.kind == "boolean" else np.outer(values, [0.5, 2])
        return np.asarray(np.clip(guesses, field.minimum, field.maximum))


def _typical(definition: Definition, name: str) -> Value | None:
    """As declared, or as in the training data of a model that reads the input as it is, or else its default."""
    field = definition.inputs[name]
    if field.typical is not None:
        return field.typical
    for score in definition.scores.values():
        for feature, label in zip(score.model.features if score.model else (), score.labels, strict=False):
            if label == name and (seen := feature.reference):
                if feature.levels:
                    return feature.levels[int(np.argmax(seen.shares[: len(feature.levels)]))]
                if seen.mean is not None and field.kind != "category":
                    return (
                        seen.mean >= 0.5
                        if field.kind == "boolean"
                        else seen.edges[len(seen.edges) // 2]
                        if seen.edges
                        else seen.mean
                    )
    return field.default


def _wordings(definition: Definition, name: str) -> tuple[Reason, Reason]:
    """For a value that counted against the account, and for one that was missing."""
    spec, plain = definition.inputs.get(name) or definition.spec.values.get(name), name.replace("_", " ")
    plain = plain[:1].upper() + plain[1:]
    return (
        Reason(name, (spec and spec.reason) or plain, "input"),
        Reason(f"{name}_missing", (spec and spec.reason_if_missing) or f"{plain} was not provided", "missing"),
    )
