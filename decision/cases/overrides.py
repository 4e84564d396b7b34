"""Logs a person's different decision as a decision of its own, after the one that it overrides."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from decision.cases.later_facts import broken_by_later_facts, broken_under_served_version
from decision.cases.reports.events import reservation
from decision.engine.compile.layout import DEGRADED, FALLBACK
from decision.engine.explain.reasons import Reason
from decision.engine.history.columns import IS_RESERVED
from decision.engine.run.inputs import InputRows
from decision.errors import ForbiddenError, InputError, shown, suggest
from decision.ids import check_text
from decision.journal.journal import Journal
from decision.journal.payload import Override
from decision.journal.records import RELEASED, RESERVED, override_key
from decision.pipeline.archive import Archive, has_successor
from decision.pipeline.commit import Commit
from decision.pipeline.decide import Decisions, Results
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision, Source
from decision.pipeline.follow_up import inherited_trial, require_unexpired
from decision.pipeline.history.logged_cases import history_of_case
from decision.pipeline.requests import RequestDetails, Requests
from decision.policy.definition import Rule
from decision.policy.history.kinds import BUILT_IN_KINDS
from decision.times import now, require_plausible

_LONGEST_TEXT = 2000


class OverrideRequest(NamedTuple):
    decision_id: str
    option: str
    who: str
    why: str
    customer_reason: str = ""
    as_of: int | None = None
    caller: str = ""


def record_override(decider: Decider, request: OverrideRequest) -> Decision:
    """A decision is overridden once, so a retry is safe. To change it again, override the override."""
    for name in ("decision_id", "option", "who", "why", "customer_reason"):
        text = getattr(request, name)
        check_text(name, text, _LONGEST_TEXT)
        if not text.strip() and name != "customer_reason":
            raise InputError.on(name, f"{name} is required")
    archive = decider.archive
    journal = decider.journal
    note = Override(request.who, request.why, request.customer_reason)
    with archive.locked(request.decision_id) as original:
        time = now()
        done = archive.override_of(original.id)
        if done and (done.option, done.payload.override) == (request.option, note):
            return done
        for successor_id in journal.successors([original.id]).values():
            raise has_successor(successor_id)
        require_plausible(request.as_of, time, "as_of")
        decider.active.require_approved(original.policy_version)
        as_of = max(time, original.entry.as_of) if request.as_of is None else request.as_of
        require_unexpired(original, time, as_of)
        decision = _lawful_choice(decider, original, request.option, as_of, time)
        if decision.adverse and not request.customer_reason.strip():
            cause = "an adverse override needs customer_reason, which is the reason that the customer is given"
            raise InputError.on("customer_reason", cause)
        if (held := reservation(archive, original.id, original.channel)) and held.state == RESERVED:
            journal.replace_events({held: held._replace(state=RELEASED, caller=request.caller, recorded_at=time)})
        _undo_events_of_option(journal, original, decision, as_of)
        commit = _as_commit(original, decision, note, request.caller, time)
        journal.add_decisions(commit.stored_forms(journal), commit.events)
    return commit.results.parts[0].rows()[0]


def _undo_events_of_option(journal: Journal, original: Decision, decision: Decision, as_of: int) -> None:
    """An approval that is overridden spent nothing. Contacts and legal notices stay, as the law goes by them."""
    declared = decision.source.policy.definition.generated_events
    kinds = {each.kind for each in declared if each.options}.difference(BUILT_IN_KINDS)
    if kinds and (events := [each for each in journal.events_by_id([original.id]) if each.kind in kinds]):
        journal.replace_events({each: each.undone_at(as_of) for each in events})


def _lawful_choice(decider: Decider, original: Decision, name: str, as_of: int, clock: int) -> Decision:
    """The decision with the person's option. Legal rules are checked as of now, with all that has happened since."""
    archive = decider.archive
    policy, stage, row = archive.rebuild_decision(original).source
    options = {option.name: index for index, option in enumerate(stage.layout.options)}
    if name not in options:
        raise InputError.on("option", f"'{original.stage}' has no option {shown(name)}{suggest(name, options)}")
    if name == original.option:
        raise InputError.on("option", f"'{name}' is the option that was taken, so there is nothing to override")
    history = history_of_case(archive, policy, original, as_of, replaced=IS_RESERVED)
    row = policy.encoder.dated(row, as_of, history, clock)
    numbers = policy.engine.outputs(stage.program, InputRows.of([row]))[0].tolist()
    numbers[FALLBACK] = 0.0
    numbers[DEGRADED] = 0.0
    decision = Decision(stage.layout, numbers, row.new_words, Source(policy, stage, row)).with_option(options[name])
    against = decision.rules_against(decision.chosen)
    causes = [
        _cause(rule, "could not be checked" if rule.name in decision.unchecked else "forbids it")
        for rule in stage.choice.rules
        if rule.legal and rule.name in against and not _all_are_open(archive, original, decision, rule)
    ]
    if not causes and decision.chosen.is_contact:
        rules = broken_by_later_facts(archive, original, decision, row, [decision.chosen])
        causes = [_cause(rule, "forbids it, given the inputs of a later decision") for rule in rules]
        rules = broken_under_served_version(decider, original, decision.channel, as_of, clock)
        causes += [_cause(rule, "of the version that is served now forbids it") for rule in rules]
    if causes:
        raise ForbiddenError(f"'{name}' cannot be chosen: {'; '.join(causes)}")
    return decision


def _all_are_open(archive: Archive, original: Decision, decision: Decision, rule: Rule) -> bool:
    """Whether the person could lawfully have chosen any option that the rule compares with. If so, the rule is met."""
    if rule.opens is None:
        return False
    closing = {each.name for each in decision.source.stage.choice.rules if each.legal and each.opens is None}
    options = list(compress(decision.layout.options, rule.opens))
    if any(closing.intersection(decision.rules_against(option)) for option in options):
        return False
    return not broken_by_later_facts(archive, original, decision, decision.source.row, options)


def _cause(rule: Rule, how: str) -> str:
    return f"the legal rule '{rule.name}' {how}" + (f" ({rule.reason})" if rule.reason else "")


def _reasons(decision: Decision, note: Override) -> list[Reason]:
    """The person's reason comes first. It takes the place of the last input, if the list is full."""
    reasons = [Reason("reviewer", note.customer_reason, "other"), *decision.reasons]
    if len(reasons) > max(decision.source.policy.definition.spec.ranked_reasons, 1) and reasons[-1].kind != "rule":
        reasons.pop()
    return reasons


def _as_commit(original: Decision, decision: Decision, note: Override, caller: str, time: int) -> Commit:
    policy, stage, row = decision.source
    inputs = InputRows.of([row])
    block = Decisions.of([decision])
    block.reasons = [_reasons(decision, note) if decision.adverse else []]
    block.timings = policy.timer(stage).timings(inputs, block.numbers, legal_only=True)
    details = RequestDetails(
        subject_ids=[original.subject_id],
        account_ids=[original.account_id],
        ids=[original.ids],
        inputs=[original.payload.inputs],
        observed=[original.payload.observed],
        keys=[override_key(original.id)],
        request_ids=[""],
        fingerprints=[b""],
        callers=[caller],
        previous_ids=[original.id],
        first_ids=[""],  # its history has been read already
        amended=[{}],
        trials=[inherited_trial(original)],
        overrides=[note],
    )
    commit = Commit(time)
    commit.add(Results([block]), Requests(policy, inputs, np.arange(1), details, dry_run=False))
    return commit
