"""A policy's logged decisions as cases, joined to their outcomes, and the rules for which of them a backtest may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from decision.analysis.decision_columns import DecisionColumns, reported_outcomes
from decision.errors import DataError, NotFoundError, shown, suggest
from decision.garbage import rarely_collected
from decision.journal.journal import Journal
from decision.models.model import Model, parse_model
from decision.pipeline.archive import Archive
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import OutcomeSpec, PolicySpec
from decision.times import DAY

_SAMPLE_ROWS = 200_000
_FIRST = ("as_of", "version", "arm", "stage")


@dataclass(frozen=True)
class Portfolio:
    """One row of `cases` is a first decision with its follow-ups and overrides, under the first one's id.

    `first_option` and `first_expected` are as recommended. `option`, `action` and `value:NAME` are as taken last.
    """

    journal: Journal
    specs: dict[str, PolicySpec]  # by version, oldest first
    outcomes: dict[str, OutcomeSpec]
    logged: DecisionColumns
    decisions: int
    cases: pl.DataFrame
    now: int

    @cached_property
    def version(self) -> str:
        """The newest version of the champion that has made a decision."""
        of_champion = pl.col("version").filter(pl.col("arm").is_in(["", "champion", "holdout"])).unique()
        used = set(self.cases.select(of_champion).to_series()) if len(self.cases) else set()
        return [version for version in self.specs if version in used or not used][-1]

    @property
    def spec(self) -> PolicySpec:
        return self.specs[self.version]

    @property
    def reward(self) -> str | None:
        return next((name for name, outcome in self.outcomes.items() if outcome.reward), None)

    def mature(self, outcome: str) -> pl.Expr:
        return _is_mature(self.outcomes[outcome], self.now)

    def exclusions(self, outcome: str) -> dict[str, pl.Expr]:
        """The causes for leaving a case out when this outcome's score is tested. The first that applies is counted."""
        spec = self.outcomes[outcome]
        affected = not spec.unaffected
        per_option = spec.tests in self.logged.by_option
        return {
            "not yet mature": ~self.mature(outcome),
            "blocked": (pl.col("action") == "block") & affected,
            "changed by contact": pl.col("contact") & ~pl.col("released") & (affected and not per_option),
            "contact not made": pl.col("released") & per_option,
            "not reported": pl.col(f"outcome:{outcome}").is_null(),
        }

    def models(self, name: str) -> dict[str, tuple[list[str], Model | None]]:
        """Each distinct model that has gone by this name, with the policy versions that used it."""
        found: dict[str, tuple[list[str], Model | None]] = {}
        for version, spec in self.specs.items():
            file = spec.models[name].file if name in spec.models else None
            digest, text = self.journal.file(version, file) if file else ("", "")
            if digest[:8] not in found:
                found[digest[:8]] = [], parse_model(text, name) if file else None
            found[digest[:8]][0].append(version)
        return found


def policy_specs(journal: Journal, policy: str) -> dict[str, PolicySpec]:
    versions = journal.versions()
    specs = {version: read_policy(journal.bundle(version)).spec for name, version in versions if name == policy}
    if not specs:
        raise NotFoundError(f"the journal has no policy {shown(policy)}{suggest(policy, dict(versions))}")
    return specs


@rarely_collected()
def load_portfolio(
    journal: Journal, policy: str, now: int, segments: Sequence[str] = (), all_inputs: bool = False
) -> Portfolio:
    specs = policy_specs(journal, policy)
    outcomes = {name: outcome for spec in specs.values() for name, outcome in spec.outcomes.items()}
    inputs = {name: each for spec in specs.values() for name, each in spec.inputs.items()}
    for name in set(segments) - inputs.keys():
        raise DataError(f"'{name}' is not an input of '{policy}', so it cannot be a segment{suggest(name, inputs)}")
    protected = [name for name, each in inputs.items() if each.protected]
    names = {*segments, *protected, *(each.tests for each in outcomes.values() if each.tests)}
    for spec in specs.values():
        names |= {
            *(spec.risk.names() if spec.risk else ()),
            *(spec.models if all_inputs else ()),
            *(spec.approval_terms() if protected else ()),
        }
    for name in segments:
        if inputs[name].type == "id":
            raise DataError(f"'{name}' is an id, so it cannot be a segment")
    archive = Archive(journal)
    stride = 1 if all_inputs else 1 + journal.size() // _SAMPLE_ROWS
    logged = DecisionColumns(archive, policy, sorted(names), {name: each.type for name, each in inputs.items()}, stride)
    rows = logged.rows
    logged.rows = pl.DataFrame()
    if rows.is_empty():
        return Portfolio(journal, specs, outcomes, logged, 0, rows, now)
    decisions = len(rows)
    rows = rows.with_columns(released=pl.col("id").is_in(list(map(hash, journal.released()))))
    cases, members = _cases(rows, [f"value:{name}" for name in (logged.scores - logged.by_option) & names])
    del rows
    reports = pl.concat(reported_outcomes(archive, outcomes), rechunk=False)
    for name, outcome in outcomes.items():
        cases = _with_outcome(cases, members, reports.filter(pl.col("name") == name).drop("name"), name, outcome)
        if outcome.if_unreported is not None:
            cases = _with_silence_read(cases, name, outcome, now)
    weight = next(
        (pl.col(f"outcome:{name}").fill_null(1) for name, each in outcomes.items() if each.weight), pl.lit(1.0)
    )
    return Portfolio(journal, specs, outcomes, logged, decisions, cases.with_columns(weight=weight), now)


def _cases(rows: pl.DataFrame, scores: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The cases, and for each later decision the case that it belongs to.

    If the history changed during a case, its `scores` stay the first ones, as the later ones may have seen its outcome.
    """
    is_later = pl.col("previous") != hash("")
    later = rows.filter(is_later).sort("time")
    root: dict[int, int] = {}
    for key, previous in zip(later["id"], later["previous"], strict=True):
        root[key] = root.get(previous, previous)
    later = later.with_columns(case=pl.Series(list(root.values()), dtype=pl.Int64))
    first = (rows.filter(~is_later) if len(later) else rows).drop("previous", "time")
    first = first.with_columns(first_option="option", first_expected="expected", last_id="id")
    if len(later):
        last = later.with_columns(pl.col("override").any().over("case"), last_id="id").unique("case", keep="last")
        taken = last.drop("id", "previous", "time", *_FIRST).rename({"case": "id"})
        changed = first.select("id", "first_option", "first_expected", "history", *scores, *_FIRST).join(
            taken, on="id", suffix=" later"
        )
        is_unchanged = pl.col("history") == pl.col("history later")
        changed = changed.with_columns(
            pl.when(is_unchanged).then(f"{each} later").otherwise(each).alias(each) for each in scores
        )
        first = pl.concat([first.join(taken, on="id", how="anti"), changed.select(first.columns)], rechunk=False)
    return first.drop("history"), later.select("id", "case")


def _with_outcome(
    cases: pl.DataFrame, members: pl.DataFrame, reports: pl.DataFrame, name: str, spec: OutcomeSpec
) -> pl.DataFrame:
    """The value in force for each case, and when it was observed."""
    if len(members):
        reports = reports.join(members, on="id", how="left").select(
            pl.coalesce("case", "id").alias("id"), "number", "value", "observed_at"
        )
    reports = _last_of(reports, ["id", "observed_at"] if spec.adds_up else ["id"], "observed_at", "number").drop(
        "number"
    )
    if spec.reward or spec.adds_up:
        # The same amount at the same instant on one account is one payment. The latest decision gets it.
        reports = reports.join(cases.select("id", "account", "as_of"), on="id").sort(
            "account", "observed_at", "value", "as_of"
        )
        repeated = pl.all_horizontal(
            pl.col(key) == pl.col(key).shift(-1) for key in ("account", "observed_at", "value")
        ).fill_null(False)
        reports = reports.select("id", "observed_at", value=pl.when(repeated).then(0).otherwise("value"))
    if spec.adds_up:
        reports = reports.drop_nulls().group_by("id").agg(pl.col("value").sum(), pl.col("observed_at").max())
    found = cases.select("id").join(reports, on="id", how="left", maintain_order="left")
    observed = [found["observed_at"].alias(f"observed:{name}")] if spec.type == "boolean" else []
    return cases.with_columns(found["value"].alias(f"outcome:{name}"), *observed)


def _is_mature(spec: OutcomeSpec, now: int) -> pl.Expr:
    return pl.col("as_of") + round(spec.after_days * DAY) <= now


def _with_silence_read(cases: pl.DataFrame, name: str, spec: OutcomeSpec, now: int) -> pl.DataFrame:
    """A mature case without a report gets `if_unreported`. A blocked one does not, as nothing could have been reported."""
    value = pl.col(f"outcome:{name}")
    is_silent = value.is_null() & _is_mature(spec, now) & (pl.col("action") != "block")
    return cases.with_columns(
        pl.when(is_silent).then(float(spec.if_unreported or 0)).otherwise(value).alias(f"outcome:{name}")
    )


def _last_of(rows: pl.DataFrame, keys: list[str], *order: str) -> pl.DataFrame:
    differs = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift(-1)) for key in keys)
    return rows.sort(*dict.fromkeys([*keys, *order])).filter(differs)
