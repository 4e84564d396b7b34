"""Which option an adverse decision is measured against, and which of the rules against it a customer is told of."""

import math
import sys

import numpy as np

from decision.circuit.graph import FALSE, TRUE, Graph
from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.stage import Stage
from decision.policy.definition import CLOCKS, Rule


class AskedOptions:
    def __init__(self, stage: Stage) -> None:
        choice = stage.choice
        options = stage.layout.options
        lowering = Lowering(stage.definition, Graph(stage.words), stage.observed, stage.due, math.inf)
        adverse = [
            lowering.known_at(choice, option.adverse, None).at(choice.name, index).ref
            for index, option in enumerate(choice.options)
        ]
        self.may_be_adverse = [index for index, ref in enumerate(adverse) if ref != FALSE]
        *preferred, everything = choice.asked
        groups = [[index for index in group if adverse[index] != TRUE] for group in preferred]
        groups.append([index for index in everything if options[index].action == "approve"])
        groups.append([index for index in everything if adverse[index] != TRUE])
        self.candidates = next(filter(None, groups), list(everything))

        own = [options[index] for index in self.candidates]
        self.rules = [
            rule for rule in choice.rules if rule.opens is None and any(rule.name in each.rules for each in own)
        ]
        self.is_named = np.array([_is_named(stage, rule) for rule in self.rules], bool)
        self.awaits_review = np.array([_awaits_review(stage, rule) for rule in self.rules], bool)
        self._rule_slots = np.array([[each.rules.get(rule.name, -1) for rule in self.rules] for each in options], int)
        self._candidates = np.array(self.candidates)
        self._value_slots = np.array([option.value for option in options])
        self._adverse_slots = stage.adverse_slots
        self.is_approval = np.array([option.action == "approve" for option in options])
        # Unnamed rules, such as a price by grade, settle which variant is this account's, so they weigh the most.
        self._weights = np.where(self.is_named, 1, len(self.rules) + 1)

    def of(self, outputs: Reals) -> Ints:
        """For each decision, the candidate with the fewest rules against it, and then the most valuable.

        A candidate that is adverse for this account, such as a capped loan, counts only if all of them are.
        """
        rows = np.arange(len(outputs))
        chosen = outputs[:, CHOICE].astype(np.int64)
        slots = self._rule_slots[self._candidates]
        against = ((outputs[:, slots] != 0) & (slots >= 0)) @ self._weights
        values = np.fmax(outputs[:, self._value_slots[self._candidates]], -sys.float_info.max)
        usable = outputs[:, self._adverse_slots[self._candidates]] == 0
        all_capped = ~usable.any(1, keepdims=True)
        if all_capped.any():
            # Against a capped approval, only a more valuable one on other terms was refused. Other prices were not.
            is_better = values > outputs[rows, self._value_slots[chosen]][:, None]
            is_other = self._adverse_slots[self._candidates] != self._adverse_slots[chosen][:, None]
            usable |= all_capped & (~self.is_approval[chosen][:, None] | (is_better & is_other))
        distance = np.where(usable, against, math.inf)
        best = np.where(distance == distance.min(1, keepdims=True), values, -math.inf).argmax(1)
        return np.where(usable.any(1), self._candidates[best], chosen)

    def removals(self, outputs: Reals, options: Ints) -> Reals:
        """By decision and rule: 1 where the rule removed that decision's option, and NaN where it was unchecked."""
        slots = self._rule_slots[options]
        return np.where(slots < 0, 0, outputs[np.arange(len(outputs))[:, None], slots])


def is_cutoff(rule: Rule) -> bool:
    """Whether the rule reads nothing of the account but scores."""
    return bool(rule.removes.models) and rule.removes.direct_inputs <= set(CLOCKS)


def leaves_a_review(stage: Stage, rule: Rule) -> list[int]:
    """The reviews that stay open when the rule applies."""
    return [
        index
        for index, option in enumerate(stage.choice.options)
        if option.action == "review" and rule.names[index] == rule.requires
    ]


def _awaits_review(stage: Stage, rule: Rule) -> bool:
    """Whether a finding of a review that has not been made could lift the rule."""
    later = stage.definition.choices[stage.due + 1 :]
    findings = {node for choice in later for node in choice.observes} - set(stage.observed)
    return bool(findings & rule.removes.nodes) and any(stage.leads_on[each] for each in leaves_a_review(stage, rule))


def _is_named(stage: Stage, rule: Rule) -> bool:
    internal = stage.definition.spec.rules[rule.name].internal
    if internal is not None:
        return not internal
    return not is_cutoff(rule) and not _only_routes(stage, rule)


def _only_routes(stage: Stage, rule: Rule) -> bool:
    """Whether the rule only sends the account to a review, which can still end in an approval."""
    reviews = leaves_a_review(stage, rule)
    if rule.requires:
        return bool(reviews)
    later = stage.definition.choices[stage.due + 1 :]
    can_approve = any(option.action == "approve" for choice in later for option in choice.options)
    # One requirement may be written as a rule for each decision, and then they share their words.
    still_binds = (rule.reason or rule.name) in {each.reason or each.name for choice in later for each in choice.rules}
    return can_approve and not still_binds and any(stage.leads_on[index] for index in reviews)
