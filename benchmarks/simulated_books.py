"""Each shipped policy's true value on its simulated book, against the best single cutoff on its main score."""

import json
from collections import Counter
from itertools import permutations
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.engine.compile.layout import EVIDENCE
from decision.policy.text.bundle import MAIN, Bundle
from decision.stats.estimate import Estimate, mean


class Result(NamedTuple):
    policy: float
    cutoff: float
    cutoff_rule: str
    rivals: dict[str, float]  # the best value of each kind of rival
    lead: Estimate
    actions: Counter


class _Features(dict):
    def __missing__(self, name: str) -> str:
        return name


def with_true_models(policy: decision.Policy) -> decision.Policy:
    """The same economics, with the simulator's own formulas in place of the fitted models."""
    spec = json.loads(json.dumps(policy.definition.place.document.data))
    # These name the fitted models. The outcomes themselves stay, because history values read them.
    spec.pop("risk", None)
    for outcome in spec["outcomes"].values():
        outcome.pop("tests", None)
    # This charge only steers the policy's choice. It is not money, so neither the policy nor a rival pays it here.
    spec.get("utilities", {}).pop("turned_away", None)
    for name, model in spec.pop("models").items():
        features = _Features({feature: f"({text})" for feature, text in model.get("with", {}).items()})
        spec.setdefault("values", {})[name] = (
            BOOKS[policy.name].truths[PurePath(model["file"]).stem].formula.format_map(features)
        )
    return decision.Policy(Bundle("truth", policy.definition.bundle.files | {MAIN: json.dumps(spec | {"tests": []})}))


def _best_cutoff(treatments: dict[str, np.ndarray], order: np.ndarray) -> tuple[np.ndarray, str]:
    """Each account's value under the best pair of treatments and the best cutoff along `order`, and that rule."""
    totals = {
        (low, high): treatments[high].sum() + np.append(0, (treatments[low] - treatments[high])[order].cumsum())
        for low, high in permutations(treatments, 2)
    }
    low, high = max(totals, key=lambda pair: totals[pair].max())
    below = order[: totals[low, high].argmax()]
    values = treatments[high].copy()
    values[below] = treatments[low][below]
    return values, f"{low} for the lowest {len(below) / len(order):.0%}, else {high}"


def evaluate(name: str, count: int) -> Result:
    policy = decision.load(shipped(name))
    accounts = BOOKS[name].requests(count, seed=1)
    truth = with_true_models(policy)
    decided = [policy.decide(**account) for account in accounts]
    options = [each.option for each in decided[0].alternatives]
    # A rule that holds adverse options to the policy's own choice would cripple a rival, so the rival is free of it.
    comparing = {rule.name for rule in policy.definition.choices[0].rules if rule.opens is not None}
    allowed = np.array([[comparing.issuperset(each.rules) for each in result.alternatives] for result in decided])
    worth = np.array(
        [[each.expected_value for each in truth.decide(**account).alternatives] for account in accounts], float
    )

    # After a review, what counts is the true value of what the policy then does, not of what would be best.
    ours = worth[np.arange(count), [options.index(result.option) for result in decided]]
    for row, result in enumerate(decided):
        if result.plan:
            later = [(step.option, truth.decide(**accounts[row], observed=step.observed)) for step in result.plan]
            ours[row] = sum(
                then.numbers[EVIDENCE] * each.expected_value
                for option, then in later
                for each in then.alternatives
                if each.option == option
            )

    # A rival follows one treatment below a cutoff and another above it, within the same rules. It is given the best
    # pair of treatments and the best cutoff with hindsight, on true values.
    final = [index for index, leads_on in enumerate(policy.engine.usual_stages[0].leads_on) if not leads_on]
    # Where its treatment is forbidden, it takes the option that is permitted most often. If a rule forbids that too, as
    # an allow list forbids a block, it takes the best one that is left.
    safe = max(final, key=lambda index: allowed[:, index].sum())
    instead = np.where(allowed[:, safe], worth[:, safe], np.where(allowed, worth, -np.inf).max(axis=1))
    within_rules = np.where(allowed, worth, instead[:, None])
    order = np.argsort([result.alternatives[safe].scores[BOOKS[name].main_score] for result in decided], kind="stable")
    fixed = {options[index]: within_rules[:, index] for index in final}
    rivals = {"fixed options": _best_cutoff(fixed, order)}
    loans = [index for index, each in enumerate(decided[0].alternatives) if each.action == "approve"]
    if len(loans) > 1:
        can_lend = allowed[:, loans].any(axis=1)
        best_loan = np.where(allowed, worth, -np.inf)[:, loans].max(axis=1)
        own_price = np.where(can_lend, best_loan, worth[:, safe])
        rivals["own price"] = _best_cutoff(fixed | {"a loan at the applicant's own price": own_price}, order)
        # The rules allow no loan while a document or an identity check is outstanding. A real lender would ask for
        # it rather than decline, so this rival takes the best permitted step there.
        after_checks = np.where(can_lend, best_loan, np.nanmax(within_rules, axis=1))
        label = "a loan at the applicant's own price after any required check"
        rivals["own price and checks"] = _best_cutoff(fixed | {label: after_checks}, order)
    theirs, rule = max(rivals.values(), key=lambda rival: rival[0].mean())
    return Result(
        ours.mean(),
        theirs.mean(),
        rule,
        {kind: values.mean() for kind, (values, _) in rivals.items()},
        mean(ours - theirs, np.ones(count)),
        Counter(result.action for result in decided),
    )


if __name__ == "__main__":
    for book in BOOKS:
        result = evaluate(book, 20_000)
        rivals = ", ".join(f"{kind} {value:.2f}" for kind, value in result.rivals.items())
        mix = ", ".join(f"{action} {times / 20_000:.1%}" for action, times in result.actions.most_common())
        print(
            f"{book} (simulated): policy {result.policy:.2f}, best cutoff {result.cutoff:.2f} "
            f"({result.cutoff_rule}), lead {result.lead:.2f}; {mix}; rivals: {rivals}"
        )
