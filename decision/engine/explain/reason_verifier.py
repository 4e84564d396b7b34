"""Tests a reason before it is given, by changing that one factor and scoring the account again.

"Too high" is given only if the value is above its typical one, a lower value improves the account's standing, and no
higher value that is tried gets what was asked for. "Too low" is the mirror of that. Words without a direction need
only that some other value improves the standing.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from decision.circuit.graph import Graph
from decision.circuit.kernel import Ints, Mask, Reals
from decision.circuit.program import Program, assemble
from decision.engine.compile.factor import Factor
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.stage import Stage
from decision.engine.explain.approval_gap import ApprovalGap
from decision.engine.explain.asked import AskedOptions
from decision.engine.explain.reason_catalog import ReasonCatalog
from decision.engine.explain.reason_costs import FactorCosts, Refusals
from decision.engine.explain.reason_factor import EITHER, FORMS, HIGH, LOW, MISSING, NOT_NAMED
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import objects
from decision.policy.expressions.expression import Expression

# Shares of the way from a value to the end of its range.
_QUICK_STEPS = np.array([0.01, 0.15, 1.0])
_BACK_STEPS = np.array([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0])
_FURTHER_STEPS = np.concatenate([np.geomspace(0.003, 0.04, 5), np.linspace(0.07, 1, 20)])
_OPEN_REACH = 4  # a range without an end is searched this many times the value away
_NEAR = 0.7  # of the shortfall in value
_TOLERANCE = 1e-9


class Claims(NamedTuple):
    """Candidate reasons. Each claims that one factor counted against one account."""

    account: Ints
    factor: Ints
    is_suspected: Mask  # an unnamed rule or a cap reads the factor, so it is tested even if it has no words
    has_threshold: Mask  # that rule or cap reads no model, so its own threshold stands in for the typical value

    def only(self, some: Mask | Ints) -> "Claims":
        return Claims(self.account[some], self.factor[some], self.is_suspected[some], self.has_threshold[some])


class _Effects(NamedTuple):
    """What a change does to the account, by claim and value tried."""

    helps: Mask
    hurts: Mask
    clears: Mask  # it removes an obstacle
    may_grant: Mask  # an option that was asked for is then open, and worth as much as the one chosen
    helps_in_part: Mask  # it is better in some respect, though perhaps worse in another
    is_same: Mask  # it changes nothing


class ReasonVerifier:
    def __init__(self, engine: Engine, stage: Stage, asked: AskedOptions, factors: ReasonCatalog) -> None:
        self._engine = engine
        self._columns = factors.columns
        self._width = len(factors.all)
        self._is_remote = any(score.model is None for score in stage.definition.scores.values())
        # A row holds the account's inputs, then a shift for each feature of several inputs. Inner features go first.
        graph = Graph(stage.words)
        lowering = Lowering(stage.definition, graph, stage.observed, stage.due, math.inf)
        shifted = {each: index for index, factor in enumerate(factors.all) for each in factor.expressions}
        for expression in sorted(shifted, key=lambda each: len(_parts(each))):
            shift = Factor.of(graph.input(shifted[expression]))
            lowering.define(expression, lowering.map(graph.add, lowering.factor(expression), shift))
        self._approval_gap = ApprovalGap(lowering, stage, asked)
        self._gap_program = assemble(graph, self._approval_gap.outputs, self._width)
        self._is_granted = assemble(graph, [self._approval_gap.is_granted], self._width)

        self._has_text = np.array([list(map(bool, texts)) for texts in factors.texts], bool).reshape(-1, FORMS)
        self._has_words = np.array([factor.wording.has_words for factor in factors.all], bool)
        self._is_number = np.array([factor.is_number for factor in factors.all], bool)
        self._is_integer = np.array([factor.kind == "integer" for factor in factors.all], bool)
        self._is_boolean = np.array([factor.kind == "boolean" for factor in factors.all], bool)
        self._is_finding = np.isin(np.arange(self._width), factors.findings)
        self._typical = np.array([factor.typical for factor in factors.all])
        self._by_average_points = np.array([factor.by_average_points for factor in factors.all], bool)
        self._minimum = np.array([factor.minimum for factor in factors.all])
        self._maximum = np.array([factor.maximum for factor in factors.all])
        others = [
            (0.0, 1.0) if factor.kind == "boolean" else factor.states or (factor.typical,) for factor in factors.all
        ]
        self._states = np.full((self._width, max(map(len, others), default=1)), np.nan)
        for index, states in enumerate(others):
            self._states[index, : len(states)] = states

    def forms(self, refusals: Refusals, costs: FactorCosts, claims: Claims) -> Ints:
        """For each claim, the form in which it is true, or NOT_NAMED."""
        factor = claims.factor
        values = costs.values[claims.account, factor]
        is_missing = np.isnan(values)
        forms = np.where(is_missing, MISSING, EITHER)
        # The bare name of a scored factor, or words for a category, claim no more than the ranking has shown.
        has_sides = self._is_number[factor] | self._is_boolean[factor]
        is_tested = (has_sides & self._has_words[factor]) | claims.is_suspected | self._is_finding[factor]
        is_tested &= ~is_missing
        numbers = is_tested & self._is_number[factor]
        if numbers.any():
            forms[numbers] = self._of_numbers(refusals, costs, claims.only(numbers), values[numbers])
        states = is_tested & ~numbers
        if states.any():
            forms[states] = self._of_states(refusals, costs, claims.only(states), values[states])
        return np.where(self._has_text[factor, forms] & (forms != NOT_NAMED), forms, NOT_NAMED)

    def is_decisive(self, refusals: Refusals, account: Ints, finding: Ints) -> Mask:
        """For each account and finding, whether another state of that finding gets what was asked for."""
        values = refusals.accounts.rows[account, finding]
        others = self._states[finding]
        others[others == values[:, None]] = np.nan
        no = np.zeros(len(account), bool)
        granted = self._run(self._is_granted, refusals, Claims(account, finding, no, no), values, others)
        return np.asarray((granted[..., 0] == 1).any(1))

    def _of_states(self, refusals: Refusals, costs: FactorCosts, claims: Claims, values: Reals) -> Ints:
        others = self._states[claims.factor]
        others[others == values[:, None]] = np.nan
        helps = self._effects(refusals, costs, claims, values, others).helps.any(1)
        side = np.where(values == 1, HIGH, LOW)
        return np.where(helps, np.where(self._has_text[claims.factor, side], side, EITHER), NOT_NAMED)

    def _of_numbers(self, refusals: Refusals, costs: FactorCosts, claims: Claims, values: Reals) -> Ints:
        """Most claims are settled by the typical value and a few on the far side. The rest get a thorough search."""
        factor = claims.factor
        typical = self._typical[factor]
        side = np.where(values > typical, HIGH, LOW)
        has_side = self._has_text[factor, side]
        has_plain_words = self._has_text[factor, EITHER]  # they may have a direction too, so they are tried alike
        is_claimed = (np.abs(values - typical) > 0) & (has_side | has_plain_words)

        further = self._towards_the_end(claims, values, np.where(values > typical, 1.0, -1.0), _QUICK_STEPS)
        further[~is_claimed] = np.nan
        effects = self._effects(refusals, costs, claims, values, np.column_stack([typical, further]))
        typical_helps = effects.helps[:, 0]
        # Where the factor decides a rule, or a rule reads it beside a score, the far side may hold a narrow range that
        # gets what was asked for, and of which a few values show no sign.
        is_delicate = effects.clears[:, 0] | (claims.is_suspected & ~refusals.by_cutoff[claims.account])
        is_clear = (
            is_claimed & typical_helps & ~(is_delicate | effects.helps_in_part[:, 1:].any(1) | claims.has_threshold)
        )
        forms = np.where(is_clear, np.where(has_side, side, EITHER), NOT_NAMED)

        # The typical value cannot show the side if it lies at an end of the range, or in the same bin of a scorecard.
        # Such a value may still earn less than the average.
        is_at_an_end = (values == typical) & ((values == self._minimum[factor]) | (values == self._maximum[factor]))
        is_in_same_bin = effects.is_same[:, 0] & self._by_average_points[factor]
        has_no_side = np.isnan(typical) | ((is_at_an_end | is_in_same_bin) & ~claims.is_suspected)
        unclear = ~is_clear & (is_claimed | has_no_side | has_plain_words | claims.has_threshold)
        if unclear.any():
            forms[unclear] = self._searched(
                refusals, costs, claims.only(unclear), values[unclear], typical_helps[unclear], has_no_side[unclear]
            )
        return forms

    def _searched(
        self,
        refusals: Refusals,
        costs: FactorCosts,
        claims: Claims,
        values: Reals,
        typical_helps: Mask,
        has_no_side: Mask,
    ) -> Ints:
        typical = self._typical[claims.factor]
        signs = np.where(values > typical, 1.0, -1.0)
        back = self._towards_the_end(claims, values, -signs, _BACK_STEPS)
        back[typical_helps & ~claims.has_threshold] = np.nan  # that side is settled
        tried = np.column_stack([typical, back, self._towards_the_end(claims, values, signs, _FURTHER_STEPS)])
        effects = self._effects(refusals, costs, claims, values, tried)
        promising = np.where(effects.may_grant, tried, np.nan)  # only these are worth deciding in full
        grants = effects.may_grant
        if grants.any():
            grants = self._run(self._is_granted, refusals, claims, values, promising)[..., 0] == 1
        is_lower = tried < values[:, None]
        is_higher = tried > values[:, None]

        def holds(is_beyond_typical: Mask, is_back: Mask, is_further: Mask) -> Mask:
            helps = (effects.helps & is_back).any(1)
            is_granted = (grants & is_back).any(1)
            against_typical = is_beyond_typical & helps & (is_granted | ~effects.hurts[:, 0])
            against_threshold = claims.has_threshold & (effects.clears & is_back).any(1)
            by_effect = has_no_side & helps & (is_granted | ~(effects.helps & is_further).any(1))
            return np.asarray((against_typical | against_threshold | by_effect) & ~(grants & is_further).any(1))

        is_high = holds(values > typical, is_lower, is_higher) & self._has_text[claims.factor, HIGH]
        is_low = holds(values < typical, is_higher, is_lower) & self._has_text[claims.factor, LOW]
        # Plain words would mislead if they had a direction, where going back helps but going further is granted.
        is_beyond = np.where((values > typical)[:, None], is_higher, is_lower & (values < typical)[:, None])
        is_ambiguous = (effects.helps & ~is_beyond).any(1) & (grants & is_beyond).any(1)
        is_either = effects.helps.any(1) & ~is_ambiguous
        return np.select([is_high, is_low, is_either], [HIGH, LOW, EITHER], NOT_NAMED)

    def _towards_the_end(self, claims: Claims, values: Reals, signs: Reals, steps: Reals) -> Reals:
        """By claim and step. A value that would be tried twice, or is the account's own, is NaN."""
        factor = claims.factor
        typical = self._typical[factor]
        scale = np.fmax(np.abs(values), np.abs(typical))
        scale = np.maximum(scale, (scale == 0) | self._is_integer[factor])
        ends = np.where(signs > 0, self._maximum[factor], self._minimum[factor])
        open_ends = values + signs * _OPEN_REACH * scale
        # An amount or a ratio that is usually positive is not taken below zero.
        open_ends = np.where((typical > 0) & (values >= 0), np.maximum(open_ends, 0), open_ends)
        distances = np.abs(np.where(np.isfinite(ends), ends, open_ends) - values)[:, None] * steps
        distances = np.where(self._is_integer[factor, None], np.ceil(distances), distances)
        is_new = distances > 0
        is_new[:, 1:] &= distances[:, 1:] > distances[:, :-1]
        return np.where(is_new, values[:, None] + signs[:, None] * distances, np.nan)

    def _effects(self, refusals: Refusals, costs: FactorCosts, claims: Claims, values: Reals, tried: Reals) -> _Effects:
        approval_gap = self._approval_gap
        account = claims.account
        outputs = self._run(self._gap_program, refusals, claims, values, tried, with_own=True)
        own = outputs[:, :1]
        changes = outputs[:, 1:] - own
        rows = np.arange(len(account))

        asked = refusals.asked[account]
        chosen = refusals.chosen[account]
        least = _TOLERANCE * (1 + np.abs(own[rows, :, approval_gap.values[asked]]))
        value = changes[rows, :, approval_gap.values[asked]]
        lead = value - np.where((asked == chosen)[:, None], 0, changes[rows, :, approval_gap.values[chosen]])
        by_value = refusals.by_value[account, None]
        # Making every option worse is no help, even where it makes the one asked for the least bad.
        gains = by_value & (lead > least) & (value >= -least)

        score = np.zeros_like(value)  # the relative progress of the scores that stand in the way
        for place in np.flatnonzero(costs.to_pass.any(0)):
            slots = approval_gap.scores[asked, place]
            progress = changes[rows, :, slots] / (np.abs(own[rows, :, slots]) + _TOLERANCE)
            score += np.where(np.isnan(progress), 0, progress) * costs.to_pass[account, place, None]
        falls_back = score < -_TOLERANCE
        # Where a rule reads the factor beside a score, a better score does not show that the rule is nearer to passing.
        scores_better = (score > _TOLERANCE) & (refusals.by_cutoff[account] | ~claims.is_suspected)[:, None]

        gaps = outputs[rows, :, approval_gap.values[chosen]] - outputs[:, :, approval_gap.best_offer]
        is_possible = outputs[:, 1:, approval_gap.evidence] > 0
        may_grant = is_possible & (gaps[:, 1:] <= least)
        comes_near = may_grant | (gaps[:, 1:] < _NEAR * gaps[:, :1])
        obstacles = changes[:, :, approval_gap.obstacles]
        clears = is_possible & (obstacles < 0)
        advances = is_possible & (obstacles <= 0) & ~falls_back & (scores_better | gains | (clears & (value > least)))
        helps = advances | (clears & may_grant)
        return _Effects(
            helps=helps,
            hurts=~helps & (falls_back | (by_value & (lead < -least))),
            clears=clears,
            may_grant=may_grant,
            helps_in_part=comes_near | clears | scores_better,
            is_same=(value == 0) & (lead == 0) & (score == 0) & (obstacles == 0),
        )

    def _run(
        self, program: Program, refusals: Refusals, claims: Claims, values: Reals, tried: Reals, with_own: bool = False
    ) -> Reals:
        """The outputs by claim and value tried, unknown where that is NaN. The account's own outputs may come first."""
        accounts = refusals.accounts
        claim, place = np.nonzero(~np.isnan(tried))
        unchanged, of_claim = np.unique(claims.account if with_own else claims.account[:0], return_inverse=True)
        owners = np.concatenate([claims.account[claim], unchanged])
        rows = np.zeros((len(owners), self._width))
        rows[:, : self._columns] = accounts.rows[owners]
        factor = claims.factor[claim]
        rows[np.arange(len(claim)), factor] = tried[claim, place] - np.where(factor < self._columns, 0, values[claim])
        # A remote model's answers to these questions are no part of the decision, so they are not logged with it.
        known = (
            objects(map(dict, accounts.remote_scores))[owners] if self._is_remote else accounts.remote_scores[owners]
        )
        results = program.run(rows, ask=partial(self._engine.ask, known=known))
        first = 1 if with_own else 0
        outputs = np.full((len(tried), first + tried.shape[1], program.width), np.nan)
        outputs[claim, first + place] = results[: len(claim)]
        if with_own:
            outputs[:, 0] = results[len(claim) + of_claim]
        return outputs


def _parts(expression: Expression) -> set[Expression]:
    found = {expression}
    pending = [expression]
    while pending:
        fresh = set(pending.pop().arguments) - found
        found |= fresh
        pending += fresh
    return found
