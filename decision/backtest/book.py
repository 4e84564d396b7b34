"""A policy's logged decisions, joined to their outcomes."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl

from decision.errors import NotFoundError, shown, suggest
from decision.journal.journal import Journal
from decision.policy.includes import read_policy
from decision.policy.schema import OutcomeSpec, PolicySpec
from decision.runtime.archive import Archive
from decision.runtime.outcomes import in_force
from decision.times import DAY

_RECORDS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Book:
    """One row a case: a first decision together with its follow-ups and overrides.

    `outcome:NAME` is null until it is reported. `mature:NAME` says whether enough time has passed.
    `score:NAME` is the prediction of that outcome under the option taken last.
    """

    policy: PolicySpec  # the newest version
    outcomes: dict[str, OutcomeSpec]
    decisions: int
    frame: pl.DataFrame


def load_book(journal: Journal, policy: str, now: int) -> Book:
    versions = journal.versions()
    specs = {version: read_policy(journal.bundle(version)).spec for name, version in versions if name == policy}
    if not specs:
        raise NotFoundError(f"the journal has no policy {shown(policy)}{suggest(policy, dict(versions))}")
    outcomes = {name: outcome for spec in specs.values() for name, outcome in spec.outcomes.items()}
    archive, records = Archive(journal), journal.decisions_of(policy)
    columns: dict[str, list[Any]] = defaultdict(list)
    row_of: dict[str, int] = {}
    first_stage: list[str] = []
    while chunk := list(islice(records, _RECORDS_AT_ONCE)):
        histories = journal.outcomes([record.envelope.id for record in chunk])
        for logged in map(archive.unpack, chunk):
            decision, reported = logged.decision, in_force(histories[logged.id])
            row = row_of.get(logged.payload.previous_decision_id)
            if row is None:
                row = len(columns["option"])
                first_stage.append(decision.stage)
                columns["option"].append(decision.option)
                columns["as_of"].append(logged.as_of)
                columns["expected_value"].append(decision.expected_value)
                for name in outcomes:
                    columns[f"outcome:{name}"].append(None)
                    columns[f"score:{name}"].append(None)
            row_of[logged.id] = row
            if logged.payload.override and first_stage[row] == decision.stage:
                columns["option"][row], columns["expected_value"][row] = decision.option, decision.expected_value
            for name, newest in outcomes.items():
                if name in reported:
                    columns[f"outcome:{name}"][row] = reported[name].value
                if tests := specs[decision.policy_version].outcomes.get(name, newest).tests:
                    score = decision.scores.get(tests, logged.inputs.get(tests))
                    columns[f"score:{name}"][row] = None if score is None or math.isnan(score) else score
    numbers = ["expected_value", *(f"{kind}:{name}" for name in outcomes for kind in ("outcome", "score"))]
    schema: dict[str, Any] = {"option": pl.String, "as_of": pl.Int64, **dict.fromkeys(numbers, pl.Float64)}
    weight = next(
        (pl.col(f"outcome:{name}").fill_null(1) for name, each in outcomes.items() if each.weight),
        pl.lit(1.0),
    )
    frame = pl.DataFrame({name: columns[name] for name in schema}, schema).with_columns(
        weight=weight,
        **{f"mature:{name}": pl.col("as_of") + each.after_days * DAY <= now for name, each in outcomes.items()},
    )
    return Book([*specs.values()][-1], outcomes, len(row_of), frame)
