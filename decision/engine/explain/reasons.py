"""Why a decision went against the account, measured against the option that was asked for.

First come the rules that removed that option, then a review's findings, and then the inputs that cost it most.
"""

from functools import lru_cache
from itertools import compress
from typing import Literal

import msgspec
import numpy as np

from decision.circuit.kernel import Ints, Mask, Reals
from decision.engine.compile.layout import CHOICE
from decision.engine.compile.stage import Stage
from decision.engine.explain.asked import AskedOptions, is_cutoff
from decision.engine.explain.reason_catalog import ReasonCatalog
from decision.engine.explain.reason_costs import FactorCoster, Refusals
from decision.engine.explain.reason_factor import FORMS, MISSING, NOT_NAMED
from decision.engine.explain.reason_verifier import Claims, ReasonVerifier
from decision.engine.explain.what_if import WhatIf
from decision.engine.run.allocation import limit_names, limiting
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import InputRows
from decision.policy.expressions.expression import Expression

_NEGLIGIBLE = 1e-4  # of the largest cost or help
_ACCOUNTS_AT_ONCE = 1024  # each takes a row for every variant


class Reason(msgspec.Struct, frozen=True, array_like=True):
    code: str
    text: str
    kind: Literal["rule", "input", "missing", "finding", "limit", "other"]
    source: str = ""


_UNCHECKED = Reason("unchecked", "A requirement could not be checked with the information given", "other")
_ECONOMICS = Reason("expected_value", "The expected cost of the request outweighs its expected return", "other")
_UNAVAILABLE = Reason("unavailable", "What was requested cannot be offered at present", "other")


class Reasoner:
    def __init__(self, engine: Engine, stage: Stage) -> None:
        self._stage = stage
        self._most = stage.definition.spec.ranked_reasons
        self.asked = AskedOptions(stage)
        self.what_if = WhatIf(stage, self.asked)
        self.factors = ReasonCatalog(engine, stage, self.asked, self.what_if)
        self._factor_coster = FactorCoster(engine, self.what_if, self.factors)
        self._verifier = ReasonVerifier(engine, stage, self.asked, self.factors)
        self._listed = lru_cache(10_000)(self._list)
        self._value_slots = np.array([option.value for option in stage.layout.options])

        rules = self.asked.rules
        self._rules = [Reason(rule.name, rule.reason or rule.name, "rule", rule.source) for rule in rules]
        self._is_cutoff = np.array(list(map(is_cutoff, rules)), bool)
        self._scores_of_rule = self._scores_read([rule.removes for rule in rules])
        self._is_threshold = ~self._scores_of_rule.any(1)
        self._read_by_rule = self._read_directly([rule.removes for rule in rules])
        caps = [option.adverse for option in stage.choice.options]
        self._scores_of_cap = self._scores_read(caps)
        self._read_by_cap = self._read_directly(caps)

        fields = stage.definition.inputs.values()
        self._optional = [
            index
            for index, field in enumerate(fields)
            if not field.required and field.default is None and self.factors.texts[index][MISSING]
        ]
        texts = [text for own in self.factors.texts for text in own]
        self._has_a_text = np.array([any(own) for own in self.factors.texts], bool)
        # By factor and form, a number that is the same for the same words. The last entry serves for NOT_NAMED.
        numbers = {text: number for number, text in enumerate(texts)}
        self._text_numbers = np.array([*(numbers[text] for text in texts), NOT_NAMED])

    def reasons(self, accounts: InputRows, outputs: Reals) -> list[list[Reason]]:
        """The reasons for each of these adverse decisions. Decisions with the same causes share one list."""
        rows = np.arange(len(accounts))
        chosen = outputs[:, CHOICE].astype(np.int64)
        asked = self.asked.of(outputs)
        is_offer = self.asked.is_approval[chosen]
        removals = self.asked.removals(outputs, asked)
        # A rule that is just as much against the refusal, which a person has overridden, does not explain it.
        removals[(self.asked.removals(outputs, chosen) != 0) & ~is_offer[:, None]] = 0
        worth_less = outputs[rows, self._value_slots[asked]] < outputs[rows, self._value_slots[chosen]]
        if self.asked.awaits_review.any():
            # An account that would be refused whatever a review found was not refused for the lack of one.
            is_refused_anyway = worth_less | (removals[:, ~self.asked.awaits_review] != 0).any(1)
            removals[np.ix_(is_refused_anyway, self.asked.awaits_review)] = 0
        removed = removals == 1
        unchecked = np.isnan(removals)
        absent = np.isnan(accounts.rows[:, self._optional]) & (unchecked @ self._read_by_rule[:, self._optional])
        unnamed = removed & ~self.asked.is_named
        limits = limiting(self._stage.layout, outputs)
        is_capped = is_offer & (outputs[rows, self._stage.adverse_slots[asked]] != 0)

        # Where the option was worth more and only named rules removed it, those rules are the whole cause.
        is_unobstructed = ~(removals != 0).any(1) & ~is_capped
        by_value = worth_less | is_unobstructed | (limits != 0) | (unnamed @ ~self._is_cutoff)
        by_cutoff = removed @ self._is_cutoff
        by_score = (removed & (self._is_cutoff | ~by_cutoff[:, None])) @ self._scores_of_rule
        by_score |= is_capped[:, None] & self._scores_of_cap[asked]
        refusals = Refusals(accounts, asked, chosen, by_value, by_cutoff, by_score)
        ranked = np.full((len(accounts), min(self._most, len(self.factors.all))), NOT_NAMED)
        to_rank = np.flatnonzero(by_value | by_score.any(1) | is_capped) if ranked.size else rows[:0]
        for first in range(0, len(to_rank), _ACCOUNTS_AT_ONCE):
            some = to_rank[first : first + _ACCOUNTS_AT_ONCE]
            by_cap = self._read_by_cap[asked[some]] & is_capped[some, None]
            suspected = (unnamed[some] @ self._read_by_rule) | by_cap
            has_threshold = ((unnamed[some] & self._is_threshold) @ self._read_by_rule) | by_cap
            ranked[some] = self._ranked(refusals.only(some), suspected, has_threshold, ranked.shape[1])

        is_uneconomic = worth_less | ((asked == chosen) & ~is_capped)
        causes = [is_uneconomic, unchecked.any(1), limits, removed, absent, ranked]
        patterns = np.column_stack(causes).astype(np.int32, order="C")
        return list(map(self._listed, patterns.view(f"V{4 * patterns.shape[1]}").ravel().tolist()))

    def _read_directly(self, expressions: list[Expression]) -> Mask:
        """Whether each expression reads each factor other than through a model."""
        reads = [[factor.name in each.direct_inputs for factor in self.factors.all] for each in expressions]
        return np.array(reads, bool).reshape(len(expressions), len(self.factors.all))

    def _scores_read(self, expressions: list[Expression]) -> Mask:
        """Whether each expression reads each cutoff model."""
        models = self.what_if.approval_gap.cutoff_models
        reads = [[name in each.models for name in models] for each in expressions]
        return np.array(reads, bool).reshape(len(expressions), len(models))

    def _ranked(self, refusals: Refusals, suspected: Mask, has_threshold: Mask, count: int) -> Ints:
        """For each account, its costliest true reasons, each as FORMS times the factor plus the form; then NOT_NAMED."""
        costs = self._factor_coster.costs(refusals)
        negligible = _NEGLIGIBLE * np.abs(costs.costs).max(1, keepdims=True, initial=1e-3)
        is_costly = costs.costs > negligible
        # What an unnamed rule reads may have cost nothing otherwise. It then comes last, if its trial bears it out.
        suspected = (suspected & ~np.isnan(costs.values)) | has_threshold
        priority = np.where(is_costly, costs.costs, np.where(suspected, negligible, 0))
        priority[:, self.factors.findings] = np.inf
        priority[:, ~self._has_a_text] = 0
        order = np.argsort(-priority, axis=1, kind="stable")
        rows = np.arange(len(order))[:, None]
        untried = priority[rows, order] > 0

        # A trial scores the account again, so each account tries only as many factors as it still lacks.
        found = np.full(order.shape, NOT_NAMED)
        lacking = np.full((len(order), 1), count + len(self.factors.findings))
        while (due := untried & (untried.cumsum(1) <= lacking)).any():
            untried &= ~due
            account, rank = np.nonzero(due)
            factor = order[account, rank]
            claims = Claims(account, factor, suspected[account, factor], has_threshold[account, factor])
            forms = self._verifier.forms(refusals, costs, claims)
            found[account, rank] = np.where(forms == NOT_NAMED, NOT_NAMED, FORMS * factor + forms)
            self._drop_repeats(found)
            lacking = count - (found != NOT_NAMED).sum(1, keepdims=True)
        self._keep_only_decisive_findings(refusals, found)
        return found[rows, np.argsort(found == NOT_NAMED, axis=1, kind="stable")[:, :count]]

    def _keep_only_decisive_findings(self, refusals: Refusals, found: Ints) -> None:
        """If another finding would have got what was asked for, the inputs were good enough, and none is named."""
        if not len(self.factors.findings):
            return
        is_finding = np.isin(found // FORMS, self.factors.findings) & (found != NOT_NAMED)
        account, rank = np.nonzero(is_finding)
        if len(account):
            decided = account[self._verifier.is_decisive(refusals, account, found[account, rank] // FORMS)]
            found[decided] = np.where(is_finding[decided], found[decided], NOT_NAMED)

    def _drop_repeats(self, found: Ints) -> None:
        """Where two factors have the same words, replaces the second in `found` with NOT_NAMED."""
        texts = self._text_numbers[found]
        rows = np.arange(len(found))[:, None]
        order = np.argsort(texts, axis=1, kind="stable")
        in_order = texts[rows, order]
        account, place = np.nonzero(in_order[:, 1:] == in_order[:, :-1])
        found[account, order[account, place + 1]] = NOT_NAMED

    def _list(self, pattern: bytes) -> list[Reason]:
        is_uneconomic, is_unchecked, limits, *flags = np.frombuffer(pattern, np.int32).tolist()
        removed = np.array(flags[: len(self._rules)], bool)
        absent = flags[len(self._rules) : len(self._rules) + len(self._optional)]
        ranked = flags[len(self._rules) + len(self._optional) :]

        reasons = list(compress(self._rules, removed & self.asked.is_named))
        reasons += [self._reason(index, MISSING) for index in compress(self._optional, absent)]
        if is_unchecked and not reasons:
            reasons.append(_UNCHECKED)
        layout = self._stage.layout
        for name in limit_names(layout, limits):
            if layout.limits[name].reason:
                reasons.append(Reason(name, layout.limits[name].reason, "limit"))
        for code in ranked:
            if code == NOT_NAMED or len(reasons) >= self._most:
                break
            reason = self._reason(*divmod(code, FORMS))
            if all(reason.text != each.text for each in reasons):
                reasons.append(reason)
        return reasons or self._last_resort(removed, is_uneconomic)

    def _last_resort(self, removed: Mask, is_uneconomic: bool) -> list[Reason]:
        """The reasons when no factor can be named, as with `ranked_reasons: 0`: the cutoffs, or else a general one."""
        specs = self._stage.definition.spec.rules
        cutoffs = [each for each in compress(self._rules, removed & self._is_cutoff) if not specs[each.code].internal]
        return cutoffs or [_ECONOMICS if is_uneconomic else _UNAVAILABLE]

    def _reason(self, index: int, form: int) -> Reason:
        factor = self.factors.all[index]
        text = self.factors.texts[index][form]
        if form == MISSING:
            return Reason(f"{factor.name}_missing", text, "missing")
        return Reason(factor.name, text, "finding" if factor.section == "chance" else "input")
