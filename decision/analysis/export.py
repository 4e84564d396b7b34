"""Logged decisions and their mature outcomes as a table, to study or to train on."""

import polars as pl

from decision.analysis.portfolio import Portfolio
from decision.errors import DataError, suggest


def export(portfolio: Portfolio, outcome: str | None = None) -> pl.DataFrame:
    """Returns a row for each case. With `outcome`, it is a training table, without other outcomes, ids or protected inputs."""
    if outcome is not None and outcome not in portfolio.outcomes:
        raise DataError(f"the policy declares no outcome '{outcome}'{suggest(outcome, portfolio.outcomes)}")
    if portfolio.cases.is_empty():
        raise DataError("no decisions have been logged")
    # The inputs are as last amended. The history is as of the first decision, or it could hold the case's own outcome.
    sample = portfolio.logged.sample
    history = {f"input:{name}" for spec in portfolio.specs.values() for name in spec.history}
    of_first = ["request_id", "subject_id", "account_id", *(each for each in sample.columns if each in history)]
    cases = (
        portfolio.cases.join(sample.drop(of_first).rename({"id": "last_id"}), on="last_id")
        .join(sample.select("id", *of_first, first_decision_id="decision_id"), on="id")
        .sort("as_of", "decision_id")
    )
    inputs = {column[6:]: pl.col(column) for column in cases.columns if column.startswith("input:")}
    inputs |= {
        name: inputs[name].fill_null(each.default)
        for name, each in portfolio.spec.inputs.items()
        if name in inputs and each.default is not None and each.type in ("number", "integer", "boolean")
    }
    when = pl.col("as_of").cast(pl.Datetime("us", "UTC"))

    def result(name: str) -> pl.Expr:
        value = pl.when(portfolio.mature(name)).then(f"outcome:{name}")
        return value.cast(pl.Boolean) if portfolio.outcomes[name].type == "boolean" else value

    if outcome is None:
        scores = {
            f"score_{name}": f"value:{name}" for name in portfolio.spec.models if f"value:{name}" in cases.columns
        }
        facts: list[str | pl.Expr] = [
            "decision_id",
            *("first_decision_id", "request_id", "subject_id", "account_id"),
            when,
            "version",
            "arm",
            "first_option",
            "option",
            "action",
            "override",
            pl.col("first_expected").alias("expected_value"),
        ]
        ids = {column[3:]: pl.col(column) for column in cases.columns if column.startswith("id:")}
        return cases.select(*facts).with_columns(
            cases.select(**ids | inputs | scores | {name: result(name) for name in portfolio.outcomes})
        )
    usable = cases.filter(~pl.any_horizontal(portfolio.exclusions(outcome).values()))
    inputs = {
        name: each
        for name, each in inputs.items()
        if name not in portfolio.spec.inputs or not portfolio.spec.inputs[name].protected
    }
    treated = {"option": pl.col("option")} if portfolio.outcomes[outcome].tests in portfolio.logged.by_option else {}
    weights = {name: pl.col("weight") for name, each in portfolio.outcomes.items() if each.weight}
    return usable.select(**{"as_of": when} | inputs | treated | weights | {outcome: result(outcome)})
