from contextlib import ExitStack, closing

import numpy as np
import pytest

from decision.cases.reports.outcomes import OutcomeReport, record_outcomes
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import DAY, now


class Log:
    """A real journal, filled through the real decide path."""

    def __init__(self, decider, store):
        self.decider = decider
        self.store = store
        self.journal = decider.journal
        self.name = next(iter(decider.active.by_name))
        self.start = now()

    def decide(self, accounts, days_ago=400, subjects=None):
        ages = np.broadcast_to(days_ago, len(accounts)).tolist()
        subjects = subjects or [f"s{index}" for index in range(len(accounts))]
        requests = [
            Request(self.name, each, subject_id=subject, as_of=self.start - round(age * DAY))
            for each, age, subject in zip(accounts, ages, subjects, strict=True)
        ]
        return self.decider.decide(requests)

    def report(self, made, values, days_later=0):
        later = np.broadcast_to(days_later, len(made)).tolist()
        reports = [
            OutcomeReport(each.id, value, each.entry.as_of + round(days * DAY))
            for each, value, days in zip(made, values, later, strict=True)
            if value
        ]
        assert all(isinstance(result, int) for result in record_outcomes(self.decider, reports))


@pytest.fixture
def log(tmp_path):
    with ExitStack() as stack:

        def open_(policy, store=tmp_path / "j.db"):
            return Log(Decider([policy], stack.enter_context(closing(Journal(store)))), store)

        yield open_
