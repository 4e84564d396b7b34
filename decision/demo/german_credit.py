"""Real loans from training to backtest, against approving all and against the best single cutoff."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from decision.analysis import report
from decision.analysis.backtest.run import backtest
from decision.analysis.book import load_book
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

    def decide_and_judge(self, client: Client, store: Path, page: Path) -> Iterator[Sheet]:
        loans = self._loans
        held_out = self._held_out
        policy = self._policy
        bad = (loans["creditability"] == "bad").cast(pl.Float64).to_numpy()
        weights = population_weights(bad, np.ones(len(bad)), POPULATION_RATE)
        profit = _profit(policy, loans, bad)
        accounts = loans.filter(held_out).select(*policy.definition.inputs).to_dicts()
        decisions = [client.decide(policy.name, each, subject_id=f"loan-{i}") for i, each in enumerate(accounts)]
        approved = np.array([decision.action == "approve" for decision in decisions])
        # Every one of these loans was made, so even those that the policy declines have a known end.
        facts = zip(decisions, bad[held_out] == 1, profit[held_out] * approved, weights[held_out], strict=True)
        results = client.record_outcomes(
            {"decision_id": decision.id, "values": {"defaulted": defaulted, "profit": earned, "stands_for": weight}}
            for decision, defaulted, earned, weight in facts
        )
        without_errors(results)
        yield Sheet(
            "Real loans: Statlog German credit (Hofmann, UCI 144, CC BY 4.0)",
            [
                f"Trained a scorecard on {(~held_out).sum()} loans, without age, sex or nationality.",
                f"Decided the other {len(accounts)} over gRPC, recorded how they ended, and backtested.",
            ],
        )

        with closing(Journal(store)) as journal:
            tested = backtest(load_book(journal, policy.name, now()))
        report.save(tested, page)
        yield from report.sheets(tested)

        scores = score(self._model, loans)
        cutoff = best_cutoff(scores[~held_out], (profit * weights)[~held_out])
        rivals = {
            "Approve all": np.ones_like(approved),
            f"Best single cutoff on the training loans (PD up to {cutoff:.3f})": scores[held_out] <= cutoff,
        }
        yield _comparison(policy, approved, rivals, profit[held_out], weights[held_out])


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
    """What each loan earned if it was made, from its real end and the policy's assumed prices."""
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
        "Realised value on the held-out loans, in DM an application, with 95% intervals",
        [
            f"The defaults are real. These are assumptions: {assumed}, and a true bad rate of {POPULATION_RATE:.0%} "
            "(the data oversample bad loans, so they are weighted back).",
            "Where the interval of a lead spans 0, these loans are too few to tell the two apart.",
        ],
        ["Strategy", "Approved", "Value", "The policy's lead"],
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
