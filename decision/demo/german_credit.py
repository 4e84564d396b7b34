"""The demo's real loans: trains a scorecard, decides, backtests, and compares the policy with simpler strategies."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from decision.analysis import report
from decision.analysis.backtest.run import backtest
from decision.analysis.portfolio import load_portfolio
from decision.analysis.results import AnalysisResult
from decision.circuit.kernel import Reals
from decision.client.client import Client
from decision.errors import DecisionError
from decision.journal.journal import Journal
from decision.pipeline.policy import Policy, load
from decision.sheets import Sheet
from decision.stats.estimate import mean
from decision.times import now
from decision.training.calibrate import population_weights
from decision.training.scoring import score
from decision.training.train import train

POPULATION_RATE = 0.05
PROTECTED = ["age_in_years", "personal_status_and_sex", "foreign_worker"]


class GermanCredit:
    def __init__(self, folder: Path) -> None:
        """Trains the policy's model on three loans in four."""
        self._loans = pl.read_csv(folder / "loans.csv")
        self._held_out = np.arange(len(self._loans)) % 4 == 3
        history = self._loans.filter(~self._held_out)
        self._model = train(
            history, "creditability", "scorecard", positive="bad", exclude=PROTECTED, population_rate=POPULATION_RATE
        )
        self._model.save(folder / "models" / "pd.json")
        self._policy = load(folder)

    def describe_training(self) -> Sheet:
        auc = self._model.card.metrics["AUC"].value
        return Sheet(
            "1. Train a scorecard",
            [
                f"We start from {len(self._loans):,} real consumer loans whose outcomes are known "
                "(Statlog German credit: Hofmann, UCI 144, CC BY 4.0).",
                "Their amounts are in Deutsche Mark (DM), Germany's currency before the euro.",
                f"A scorecard learns the probability of default (PD) from {(~self._held_out).sum()} of them, "
                f"without age, sex or nationality. Its cross-validated AUC is {auc:.2f}.",
                "The AUC measures how well it ranks bad loans above good ones: 0.5 is chance, and 1 is perfect.",
            ],
        )

    def decide_and_backtest(self, client: Client, store: Path, page: Path) -> Iterator[Sheet]:
        """Decides the held-out loans, records their outcomes and tells how the policy did."""
        held_out = self._held_out
        policy = self._policy
        bad = (self._loans["creditability"] == "bad").cast(pl.Float64).to_numpy()
        weights = population_weights(bad, np.ones(len(bad)), POPULATION_RATE)
        profit = _profit(policy, self._loans, bad)
        accounts = self._loans.filter(held_out).select(*policy.definition.inputs).to_dicts()
        decisions = [client.decide(policy.name, each, subject_id=f"loan-{i}") for i, each in enumerate(accounts)]
        approved = np.array([decision.action == "approve" for decision in decisions])
        scores = score(self._model, self._loans)
        margin = _describe_margin(policy, self._loans.filter(held_out), scores[held_out])
        yield _describe_decisions(accounts, decisions, scores[held_out], margin)

        # Every one of these loans was made, so even those that the policy declines have a known outcome.
        facts = zip(decisions, bad[held_out] == 1, profit[held_out] * approved, weights[held_out], strict=True)
        results = client.record_outcomes(
            {"decision_id": decision.id, "values": {"defaulted": defaulted, "profit": earned, "stands_for": weight}}
            for decision, defaulted, earned, weight in facts
        )
        without_errors(results)
        with closing(Journal(store)) as journal:
            tested = backtest(load_portfolio(journal, policy.name, now()))
        report.save(tested, page)
        yield _describe_backtest(tested)

        cutoff = best_cutoff(scores[~held_out], (profit * weights)[~held_out])
        rivals = {
            "Approve all": np.ones_like(approved),
            f"Best single cutoff on the training loans (PD up to {cutoff:.1%})": scores[held_out] <= cutoff,
        }
        yield _comparison(policy, approved, rivals, profit[held_out], weights[held_out])


def _describe_margin(policy: Policy, loans: pl.DataFrame, scores: Reals) -> list[str]:
    gain = np.median(_profit(policy, loans, np.zeros(len(loans))))
    loss = -np.median(_profit(policy, loans, np.ones(len(loans))))
    return [
        f"Most are declined because the assumed margin is thin: a typical loan earns {gain:,.0f} DM if it is repaid, "
        f"and loses {loss:,.0f} DM if it defaults.",
        f"Such a loan pays only if its PD is below {gain / (gain + loss):.1%}, "
        f"and the median PD of these applicants is {np.median(scores):.1%}.",
    ]


def _describe_decisions(
    accounts: list[dict[str, Any]], decisions: list[Any], scores: Reals, margin: list[str]
) -> Sheet:
    actions = [decision.action for decision in decisions]
    lines = [
        f"We start a server and send it the other {len(accounts)} loans as new applications. It logs every decision.",
        "The policy approves a loan when the expected interest outweighs the expected loss and the cost of handling.",
        f"It approves {actions.count('approve')} and declines {actions.count('block')}.",
        *margin,
        "Here is one decision of each kind:",
    ]
    for action, verb in (("approve", "Approved"), ("block", "Declined")):
        index = actions.index(action)
        account = accounts[index]
        decision = decisions[index]
        value = next(each.expected_value for each in decision.alternatives if each.option == "approve")
        lines.append(
            f"  {verb}: {account['credit_amount']:,} DM over {account['duration_in_month']} months. "
            f"The PD is {scores[index]:.1%}, and lending has an expected value of {value:,.0f} DM."
        )
        if decision.adverse:
            lines.append("  The applicant is given these reasons:")
            lines += [f"    {rank}. {reason.text}" for rank, reason in enumerate(decision.reasons, 1)]
    return Sheet("2. Decide new applications", lines)


def _describe_backtest(result: AnalysisResult) -> Sheet:
    model = result.sections[0]
    metrics = model.metrics
    return Sheet(
        "3. Record the outcomes and backtest",
        [
            f"We tell the server which of the {model.counts['judged']} loans defaulted, and test the model against that.",
            f"The data oversample bad loans, so rates and values are weighted to a bad rate of {POPULATION_RATE:.0%}.",
            f"The model predicted a default rate of {metrics['predicted']:.1%}, and the actual rate was "
            f"{metrics['actual'].value:.1%}. Its AUC on these loans is {metrics['AUC'].value:.2f}.",
            "The backtest sums up its tests as a traffic light: green is fine, yellow needs watching, and red needs action.",
            f"Here the light is {result.light}. The advice is: {model.advice}",
            "A stability test finds drift when an input's values are distributed differently than in the training loans.",
        ],
    )


def without_errors(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, DecisionError):
            raise result
    return results


def best_cutoff(scores: Reals, gains: Reals) -> float:
    """The score up to which acting would have earned the most."""
    distinct, rank = np.unique(scores, return_inverse=True)
    totals = np.bincount(rank, gains).cumsum()
    return float(distinct[totals.argmax()]) if totals.max() > 0 else -np.inf


def _profit(policy: Policy, loans: pl.DataFrame, bad: Reals) -> Reals:
    """What each loan earned if it was made, from its real outcome and the policy's assumed prices."""
    assumed = policy.definition.spec.parameters
    amount = loans["credit_amount"].to_numpy()
    months = loans["duration_in_month"].to_numpy()
    funding, lending = (
        (1 - (1 + rate) ** -months) / rate for rate in (assumed["funding_rate"] / 12, assumed["lending_rate"] / 12)
    )
    earned: Reals = amount * np.where(bad == 1, -assumed["loss_share"], funding / lending - 1)
    return earned - float(assumed["handling_cost"])


def _comparison(policy: Policy, approved: Any, rivals: dict[str, Any], profit: Reals, weights: Reals) -> Sheet:
    assumed = ", ".join(f"{name} {value}" for name, value in policy.definition.spec.parameters.items())
    return Sheet(
        "4. Compare the policy with simpler strategies",
        [
            "The table shows what each strategy would have earned on these loans, with 95% confidence intervals in brackets.",
            "The policy weighs each loan's amount and term as well as its PD, while a cutoff looks at the PD alone.",
            "The policy's lead is its profit minus the other strategy's. "
            "If the range in brackets includes 0, the lead could be due to chance.",
            f"The policy approved {approved.mean():.0%} of these loans. The table shows "
            f"{np.average(approved, weights=weights):.0%}, because the weighting in step 3 makes good loans count for more.",
            f"The defaults are real, but the prices and costs are assumptions: {assumed}.",
        ],
        ["Strategy", "Approved (weighted)", "Profit per application, DM", "The policy's lead, DM"],
        [
            [
                name,
                f"{np.average(made, weights=weights):.0%}",
                f"{mean(profit * made, weights):.1f}",
                "" if made is approved else f"{mean(profit * approved - profit * made, weights):.1f}",
            ]
            for name, made in {"This policy": approved, **rivals}.items()
        ],
    )
