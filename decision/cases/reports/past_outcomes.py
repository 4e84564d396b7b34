"""The outcomes of requests from before the service decided them, which the journal holds only as events."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

from decision.cases.reports.outcomes import OutcomeReport, find_decisions, outcome_value, record_outcomes
from decision.errors import DecisionError, InputError, NotFoundError
from decision.ids import is_pseudonym
from decision.journal.history.outcome_events import CaseStart
from decision.journal.journal import Journal
from decision.journal.records import Outcome
from decision.pipeline.decider import Decider
from decision.policy.text.schema import OutcomeSpec
from decision.times import now, require_plausible

Receipt = tuple[str, int | DecisionError]  # the decision's id, if there is one, and how many values were new


def past_event_id(request_id: str, subject: str = "", as_of: int = 0, repeat: int = 1) -> str:
    """The id of a past request's events. A request without an id is known by its subject and time. Journals hold these."""
    name = f"request {request_id}" if request_id else f"past {subject} {as_of} {repeat}"
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def record_by_any_id(
    decider: Decider, reports: Sequence[OutcomeReport], declared: Mapping[str, Mapping[str, OutcomeSpec]]
) -> list[Receipt]:
    """A request id may be that of a logged decision or of a past request. `declared` has the usable policies' outcomes."""
    found = find_decisions(decider.journal, reports, declared.__contains__)
    logged = [each._replace(decision_id=key) for each, key in zip(reports, found, strict=True) if isinstance(key, str)]
    recorded = iter(record_outcomes(decider, logged) if logged else ())
    receipts: list[Receipt] = [(key, next(recorded)) if isinstance(key, str) else ("", key) for key in found]
    unknown = {place: reports[place] for place, key in enumerate(found) if isinstance(key, NotFoundError)}
    for place, result in _record_past(decider.journal, unknown, declared).items():
        receipts[place] = ("", result)
    return receipts


def _record_past(
    journal: Journal, reports: Mapping[int, OutcomeReport], declared: Mapping[str, Mapping[str, OutcomeSpec]]
) -> dict[int, int | DecisionError]:
    """It leaves out the reports whose request the journal does not hold."""
    keys = {place: past_event_id(report.request_id) for place, report in reports.items()}
    starts = {}
    # Of a request's events, the one that every request adds has its amount. An erased one has lost its subject.
    for event in sorted(journal.events_by_id(list(keys.values())), key=lambda each: bool(each.amount)):
        if not is_pseudonym(event.subject_id):
            ids = event.unpacked_details().ids
            starts[event.id] = CaseStart(event.id, event.subject_id, event.account_id, event.time, event.amount, ids)
    results: dict[int, int | DecisionError] = {}
    outcomes: list[tuple[int, Outcome]] = []
    time = now()
    for place, report in reports.items():
        if keys[place] in starts:
            policies = [each for name, each in declared.items() if report.policy in ("", name)]
            specs = {name: spec for each in policies for name, spec in each.items()}
            try:
                outcomes += [(place, each) for each in _as_outcomes(keys[place], report, specs, time)]
                results[place] = 0
            except InputError as error:
                results[place] = error
    if outcomes:
        with journal.transaction({name for start in starts.values() for name in start.locks()}):
            changed = journal.add_past_outcomes([(starts[each.decision_id], each) for _, each in outcomes])
        results |= Counter(place for (place, _), is_new in zip(outcomes, changed, strict=True) if is_new)
    return results


def _as_outcomes(key: str, report: OutcomeReport, specs: dict[str, OutcomeSpec], time: int) -> list[Outcome]:
    require_plausible(report.observed_at, time, "observed_at")
    observed_at = time if report.observed_at is None else report.observed_at
    outcomes = []
    for name, sent in report.values.items():
        value = outcome_value(name, sent, specs)
        if specs[name].type != "boolean":
            raise InputError.on(
                f"values.{name}", "that request was loaded as history, so it can have only boolean outcomes"
            )
        outcomes.append(Outcome(key, 1, name, "boolean", value, observed_at, time, report.caller))
    return outcomes
