"""Logged decisions and their mature outcomes as a table, to study or to train on."""

import polars as pl

from decision.analysis.book import Book
from decision.errors import DataError, suggest


def export(book: Book, outcome: str | None = None) -> pl.DataFrame:
    """One row a case. For one outcome, only what may be learnt from: no other result, and no protected input."""
    if outcome is not None and outcome not in book.outcomes:
        raise DataError(f"the policy declares no outcome '{outcome}'{suggest(outcome, book.outcomes)}")
    if book.cases.is_empty():
        raise DataError("no decisions have been logged")
    cases = book.cases.join(book.ledger.sample.rename({"id": "last_id"}), on="last_id").sort("as_of", "decision_id")
    inputs = {column[6:]: pl.col(column) for column in cases.columns if column.startswith("input:")}
    inputs |= {
        name: inputs[name].fill_null(each.default)
        for name, each in book.spec.inputs.items()
        if name in inputs and each.default is not None and each.type in ("number", "integer", "boolean")
    }
    when = pl.col("as_of").cast(pl.Datetime("us", "UTC"))

    def result(name: str) -> pl.Expr:
        value = pl.when(book.mature(name)).then(f"outcome:{name}")
        return value.cast(pl.Boolean) if book.outcomes[name].type == "boolean" else value

    if outcome is None:
        scores = {f"score_{name}": f"value:{name}" for name in book.spec.models if f"value:{name}" in cases.columns}
        facts: list[str | pl.Expr] = [
            "decision_id",
            when,
            "version",
            "arm",
            "first_option",
            "option",
            "action",
            "override",
            pl.col("first_expected").alias("expected_value"),
        ]
        return cases.select(*facts).with_columns(
            cases.select(**inputs | scores | {name: result(name) for name in book.outcomes})
        )
    usable = cases.filter(~pl.any_horizontal(book.exclusions(outcome).values()))
    inputs = {
        name: each
        for name, each in inputs.items()
        if name not in book.spec.inputs or not book.spec.inputs[name].protected
    }
    treated = {"option": pl.col("option")} if book.outcomes[outcome].tests in book.ledger.by_option else {}
    weights = {name: pl.col("weight") for name, each in book.outcomes.items() if each.weight}
    return usable.select(**{"as_of": when} | inputs | treated | weights | {outcome: result(outcome)})
