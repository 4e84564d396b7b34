"""`make starter-models`: fits the shipped policies' models to simulated historical data."""

import json
import re
import sys
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from decision.demo.books import BOOKS, Book, TrueModel
from decision.models.model import Model
from decision.pipeline.policy import Policy
from decision.policy.text.bundle import MAIN, Bundle
from decision.training.train import train


def true_values(truth: TrueModel, rows: pl.DataFrame) -> np.ndarray:
    types = {pl.String: "category", pl.Boolean: "boolean"}
    inputs = {column.name: {"type": types.get(column.dtype.base_type(), "number"), "optional": True} for column in rows}
    option = {"action": "no_action", "value": re.sub("[{}]", "", truth.formula)}
    text = json.dumps({"policy": "truth", "inputs": inputs, "decisions": {"only": {"options": {"only": option}}}})
    return Policy(Bundle("truth", {MAIN: text})).decide_table(rows)["term_value"].to_numpy()


def fit(book: Book, truth: TrueModel, seed: int) -> Model:
    rng = np.random.default_rng(seed)
    accounts = book.table(book.training_rows, seed)
    rows = accounts.with_columns(**book.past(rng, accounts)).select(
        dict.fromkeys(re.findall(r"{(\w+)}", truth.formula)).keys()
    )
    mean = true_values(truth, rows)
    if truth.kind == "regression":
        outcome = mean * rng.gamma(4, 1 / 4, len(rows))
    elif truth.kind in ("lgd", "ccf"):
        outcome = rng.beta(0.6 * mean, 0.6 * (1 - mean))  # piled up at both ends
    else:
        outcome = (rng.random(len(rows)) < mean).astype(float)
    model = train(rows.with_columns(outcome=outcome), "outcome", truth.kind, **truth.options)
    return msgspec.structs.replace(
        model, card=msgspec.structs.replace(model.card, data="a simulated book", simulated=True)
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or BOOKS:
        for seed, (file, each) in enumerate(BOOKS[name].truths.items(), 100):
            fit(BOOKS[name], each, seed).save(Path(sys.argv[1], name, "models", f"{file}.json"))
