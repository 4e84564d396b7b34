from contextlib import closing

import pytest

from decision.cases.reports.outcomes import OutcomeReport, record_outcomes
from decision.journal.journal import Journal
from decision.pipeline import decider as deciding
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import DAY, now

POLICY = """
inputs: {street: {type: category}}
history:
  calls: {count: call, days: 7, per: account}
  ceased: {count: cease}
decisions:
  step: {options: {call: {action: contact, channel: call}, wait: {action: no_action}}}
rules:
  weekly: {when: calls >= 1 or ceased > 0, forbid: [call]}
outcomes: {paid: {type: number}}
"""


@pytest.fixture
def journal(store):
    with closing(Journal(store)) as opened:
        yield opened


@pytest.fixture
def decide(journal, policy, monkeypatch):
    """Logs a decision for each subject, as if so many days ago, with an outcome."""

    def log(*subjects, days_ago=0, more="", account="1"):
        decider = Decider([policy(POLICY + more)], journal)
        requests = [
            Request("test", {"street": f"{each} Street"}, subject_id=each, account_id=f"{each}-{account}")
            for each in subjects
        ]
        with monkeypatch.context() as patch:
            patch.setattr(deciding, "now", lambda: now() - days_ago * DAY)
            made = decider.decide(requests)
        record_outcomes(decider, [OutcomeReport(each.id, {"paid": 12345.678}) for each in made])
        return made

    return log
