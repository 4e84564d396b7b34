"""Compiles or loads the kernels of this package, so that no request has to wait for that."""

from dataclasses import replace
from functools import cache

import numpy as np

from decision.engine.history.columns import pack, word_code
from decision.engine.history.event_set import split_settled
from decision.engine.history.needs import Needs
from decision.engine.history.source import HistorySource, KnownEvents, Requesters
from decision.policy.history.feature import HistoryFeature, Network, Selection
from decision.policy.history.kinds import ACCOUNT, AMOUNT, SUBJECT


@cache
def load_kernels() -> None:
    counted = Selection(("call",), column=AMOUNT)
    features = [HistoryFeature(measure, measure, "number", counted) for measure in ("sum", "max", "distinct")]
    network = Network((ACCOUNT,), ("call",), 1, 1)
    features.append(replace(features[0], measure="linked", network=network))
    columns = Needs(features).columns
    events = columns.unpack(pack({"time": 0, "kind": word_code("call"), SUBJECT: 1, ACCOUNT: 1}))
    one = np.ones(1, np.int64)
    known = KnownEvents(events, split_settled(columns, events)[0])
    source = HistorySource(columns, {SUBJECT: known, network: known}, Requesters.of({SUBJECT: one, ACCOUNT: one}, one))
    source.values(features, one - 1, one, one)
