"""Fits OptBinning's scorecard with its defaults: FOLDER TARGET. It runs in an environment of its own."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

if __name__ == "__main__":
    folder, target = Path(sys.argv[1]), sys.argv[2]
    train, test = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "test"))
    names = [name for name in train.columns if name != target]
    texts = [name for name in names if not pd.api.types.is_numeric_dtype(train[name])]
    train, test = (frame.astype(dict.fromkeys(texts, object)) for frame in (train, test))
    card = Scorecard(BinningProcess(names, categorical_variables=texts), LogisticRegression(max_iter=1000))
    card.fit(train[names], train[target], metric_missing="empirical")
    np.save(folder / "scores.npy", card.predict_proba(test[names])[:, 1])
