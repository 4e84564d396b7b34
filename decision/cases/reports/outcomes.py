"""Records what happened. A report may come late, twice or as a correction, and nothing is overwritten."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from decision.errors import DecisionError, InputError, NotFoundError, shown, suggest
from decision.journal.journal import Journal
from decision.journal.records import Outcome
from decision.pipeline.archive import no_such_decision
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.policy.fields import Field
from decision.policy.text.schema import OutcomeSpec
from decision.times import now, require_plausible


class OutcomeReport(NamedTuple):
    decision_id: str
    values: dict[str, Any]
    observed_at: int | None = None
    caller: str = ""
    # In place of the decision's id: that of its request, and if need be its policy.
    request_id: str = ""
    policy: str = ""


def in_force(history: Iterable[Outcome]) -> dict[str, Outcome]:
    """For each name, the value observed last. Of two observed at one time, the one that arrived last."""
    return {outcome.name: outcome for outcome in sorted(history, key=lambda each: (each.observed_at, each.number))}


def current_values(history: Sequence[Outcome]) -> dict[str, Outcome]:
    """Like `in_force`, except that an outcome which adds up gets the sum of its latest value at each time."""
    values = in_force(history)
    for name in (name for name, each in values.items() if each.kind == "total"):
        by_time = {each.observed_at: each.value or 0.0 for each in history if each.name == name}
        values[name] = values[name]._replace(value=math.fsum(by_time.values()))
    return values


def find_decisions(
    journal: Journal, reports: Sequence[OutcomeReport], may_use: Callable[[str], bool] = lambda policy: True
) -> list[str | DecisionError]:
    """The id of the decision that each report is about.

    A request id is looked up for every caller, since a chargeback seldom comes from the system that asked.
    """
    callers = journal.callers() if any(report.request_id for report in reports) else []
    policy_of = {version: name for name, version in journal.versions() if may_use(name)} if callers else {}
    policies = set(policy_of.values())
    keys = [
        [
            Request(policy, {}, request_id=report.request_id, caller=caller).key()
            for caller in (callers if report.request_id else ())
            for policy in (
                "",
                *({report.policy} & policies if report.policy else policies),
            )  # a follow-up may name none
        ]
        for report in reports
    ]
    stored = journal.by_request([key for each in keys for key in each])
    found: list[str | DecisionError] = []
    for report, own in zip(reports, keys, strict=True):
        matches = [stored[key] for key in own if key in stored and stored[key].payload]
        ids = [
            each.id for each in matches if each.version in policy_of and report.policy in ("", policy_of[each.version])
        ]
        found.append(_only_match(report, ids))
    return found


def _only_match(report: OutcomeReport, ids: list[str]) -> str | DecisionError:
    if not report.request_id:
        return report.decision_id
    if report.decision_id:
        return InputError.on("request_id", "give either decision_id or request_id, but not both")
    if not ids:
        return NotFoundError(f"no decision has the request id {shown(report.request_id)}, or it was erased")
    if len(ids) > 1:
        cause = f"the request id {shown(report.request_id)} fits {len(ids)} decisions: {', '.join(sorted(ids)[:5])}"
        advice = "Give the decision_id" if report.policy else "Name the policy, or give the decision_id"
        return InputError.on("request_id", f"{cause}. {advice}")
    return ids[0]


def record_outcomes(decider: Decider, reports: Sequence[OutcomeReport]) -> list[int | DecisionError]:
    """For each report, how many of its values were new, or its error."""
    journal = decider.journal
    ids = [report.decision_id for report in reports]
    versions = journal.versions_of(ids)
    names = {version: name for name, version in journal.versions()}
    declared = {version: _declared(decider, names[version], version) for version in set(versions.values())}
    results: list[int | DecisionError] = []
    added: list[Outcome] = []
    truths = {name for each in declared.values() for name, spec in each.items() if spec.type == "boolean"}
    cases = journal.case_starts([each.decision_id for each in reports if not truths.isdisjoint(each.values)])
    with journal.transaction({*versions, *(name for case in cases for name in case.locks())}):
        present = journal.versions_of(ids)  # some may have been erased meanwhile
        histories = journal.outcomes(ids)
        time = now()
        for report in reports:
            try:
                if report.decision_id not in versions or report.decision_id not in present:
                    raise no_such_decision(report.decision_id)
                fresh = _new_outcomes(
                    report, declared[versions[report.decision_id]], histories[report.decision_id], time
                )
            except DecisionError as error:
                results.append(error)
            else:
                histories[report.decision_id] += fresh
                added += fresh
                results.append(len(fresh))
        unerased = journal.versions_of([case.id for case in cases]) if added else {}
        journal.add_outcomes(added, [case for case in cases if case.id in unerased])
    return results


def _declared(decider: Decider, policy: str, version: str) -> dict[str, OutcomeSpec]:
    """An outcome that the policy has gained since can be reported for older decisions too."""
    serving = decider.active.by_name.get(policy)
    return (serving.definition.spec.outcomes if serving else {}) | decider.archive.declared_outcomes(version)


def _new_outcomes(
    report: OutcomeReport, declared: dict[str, OutcomeSpec], history: list[Outcome], time: int
) -> list[Outcome]:
    if not report.values:
        raise InputError.on("values", "values is empty: give at least one outcome")
    require_plausible(report.observed_at, time, "observed_at")
    fresh: list[Outcome] = []
    for name, sent in sorted(report.values.items()):
        value = outcome_value(name, sent, declared)
        if report.observed_at is None and declared[name].adds_up:
            raise InputError.on(
                "observed_at",
                f"'{name}' adds up, so it needs observed_at, which tells a repeated report from a further amount",
            )
        if report.observed_at is None:
            last = in_force(history).get(name)
            observed_at = max(time, last.observed_at) if last else time
        else:
            last = in_force(each for each in history if each.observed_at == report.observed_at).get(name)
            observed_at = report.observed_at
        if last is None or last.value != value:
            number = len(history) + len(fresh) + 1
            fresh.append(
                Outcome(
                    report.decision_id,
                    number,
                    name,
                    "total" if declared[name].adds_up else declared[name].type,
                    value,
                    observed_at,
                    time,
                    report.caller,
                )
            )
    return fresh


def outcome_value(name: str, sent: object, declared: dict[str, OutcomeSpec]) -> float | None:
    try:
        if name not in declared:
            raise ValueError(f"the policy declares no outcome {shown(name)}{suggest(name, declared)}")
        value = Field(name, declared[name].type).convert(sent)
        if value is not None and (math.isinf(float(value)) or (declared[name].weight and float(value) <= 0)):
            raise ValueError(f"{name} cannot be {shown(value)}")
    except ValueError as error:
        raise InputError.on(f"values.{name[:100]}", str(error)) from None
    return None if value is None else float(value) + 0.0  # SQLite would drop the sign of -0.0, which the chain covers
