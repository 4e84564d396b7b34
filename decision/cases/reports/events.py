"""Records what happened outside the service: contacts that were made or not, conversations, and opt-outs."""

import hashlib
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from decision.cases.reports.event_kinds import EventKinds
from decision.errors import ConflictError, DecisionError, ForbiddenError, InputError, NotFoundError, shown, suggest
from decision.ids import check_id, checked_id, id_of
from decision.journal.records import CLEARED, CONFIRMED, RELEASED, Event, EventDetails, lock_names
from decision.pipeline.archive import Archive
from decision.pipeline.decider import Decider
from decision.policy.history.binding import converted_values
from decision.policy.history.kinds import ACCOUNT, BUILT_IN_KINDS, SUBJECT
from decision.policy.text.schema import CALL_RESULTS
from decision.times import CLOCK_SKEW, now, require_plausible

SETTLING_KINDS = ("confirm", "release")


class EventReport(NamedTuple):
    kind: str
    subject_id: str = ""
    account_id: str = ""
    time: int | None = None
    amount: float = 0.0
    event_id: str = ""
    decision_id: str = ""
    result: str = ""
    caller: str = ""  # event ids are this caller's own
    ids: dict[str, Any] = {}
    values: dict[str, Any] = {}


def record_events(
    decider: Decider, reports: Sequence[EventReport], kinds: EventKinds | None = None, loaded_by: str = ""
) -> list[bool | DecisionError]:
    """For each report, whether it changed anything, or its error.

    By default, the kinds are those of the served policies. `loaded_by` is logged as the sender of reports without a caller.
    """
    known = kinds or EventKinds([each.definition for each in decider.active.by_version.values()])
    return decider.journal.retry_on_duplicate(lambda: _record(decider.archive, reports, known, loaded_by), len(reports))


def checked(report: EventReport, kinds: EventKinds, time: int) -> EventReport:
    """Returns the report with its ids and values as they are stored. Raises InputError if it is not valid."""
    kind = report.kind
    if kind not in SETTLING_KINDS:
        kinds.require_known(kind)
    if report.result and report.result not in CALL_RESULTS:
        cause = f"a call's result cannot be {shown(report.result)}{suggest(report.result, CALL_RESULTS)}"
        raise InputError.on("result", cause)
    if report.result and kind not in ("call", "confirm"):
        raise InputError.on("result", "only a call has a result: send it with the kind 'confirm' or 'call'")
    if not math.isfinite(report.amount) or abs(report.amount) > 1e18:
        raise InputError.on("amount", f"amount cannot be {shown(report.amount)}")
    require_plausible(report.time, time, "time")
    if kind in kinds.lifting and (report.time or 0) > time + CLOCK_SKEW:
        cause = (
            f"'{report.kind}' cannot be dated in the future, "
            "because it would cancel any opt-out that the customer makes before that date"
        )
        raise InputError.on("time", cause)
    check_id("event_id", report.event_id)
    try:
        values = converted_values(kinds.specs, kind, report.values)
    except ValueError as error:
        raise InputError.on("values", str(error)) from None
    return report._replace(
        subject_id=checked_id("subject_id", report.subject_id),
        account_id=checked_id("account_id", report.account_id),
        ids=_checked_ids(report.ids, kinds),
        values=values,
    )


def _checked_ids(sent: Mapping[str, Any], kinds: EventKinds) -> dict[str, str]:
    ids = {}
    for name, value in sent.items():
        try:
            if name not in kinds.ids:
                raise ValueError(f"no policy has an input {shown(name)} of `type: id`{suggest(name, kinds.ids)}")
            if text := id_of(value, name):
                ids[name] = text
        except ValueError as error:
            raise InputError.on(f"ids.{name[:100]}", str(error)) from None
    return ids


def as_event(report: EventReport, key: str, kinds: EventKinds, recorded_at: int) -> Event:
    """From a report that has been checked."""
    if not report.subject_id and (not report.ids or report.kind in BUILT_IN_KINDS):
        raise InputError.on("subject_id", "subject_id is required")
    given = {*report.ids, *((SUBJECT, ACCOUNT) if report.subject_id else ())}
    if report.kind in kinds.listed and given.isdisjoint(kinds.listed[report.kind]):
        raise InputError.on(
            "ids", f"'{report.kind}' needs the {' or '.join(sorted(kinds.listed[report.kind]))} to list"
        )
    time = recorded_at if report.time is None else report.time
    if report.kind in kinds.lifting:  # a caller's fast clock must not let it undo a request that comes after it
        time = min(time, recorded_at)
    return Event(
        subject_id=report.subject_id,
        kind=report.kind,
        time=time,
        id=key,
        account_id=report.account_id,
        amount=report.amount + 0.0,
        state=CONFIRMED,
        result=report.result,
        caller=report.caller,
        recorded_at=recorded_at,
        details=EventDetails(report.ids, report.values).packed(),
    )


def reservation(archive: Archive, decision_id: str, channel: str | None) -> Event | None:
    return next((event for event in archive.journal.events_by_id([decision_id]) if event.kind == channel), None)


def _record(
    archive: Archive, reports: Sequence[EventReport], kinds: EventKinds, loaded_by: str
) -> list[bool | DecisionError]:
    journal = archive.journal
    results: dict[int, bool | DecisionError] = {}
    valid: dict[int, EventReport] = {}
    for place, report in enumerate(reports):
        try:
            valid[place] = checked(report, kinds, now())
        except InputError as error:
            results[place] = error
    decisions = journal.by_id([report.decision_id for report in valid.values() if report.decision_id])
    locks = {name for each in valid.values() for name in lock_names(each.subject_id, each.ids)}
    locks.update(*(lock_names(each.subject_id, each.ids) for each in map(archive.unpack, decisions.values())))
    keys = {place: _key(report) for place, report in valid.items()}
    with archive.journal.transaction(locks):
        time = now()
        # The conversation that comes with a call shares its id, so the call is the one that a repeat is compared with.
        stored = {event.id: event for event in sorted(journal.events_by_id(list(keys.values())), key=_is_call)}
        fresh: list[Event] = []
        for place, report in valid.items():
            try:
                if report.kind in SETTLING_KINDS:
                    results[place] = _settle(archive, report, time)
                    continue
                first = stored.get(keys[place])
                recorded_at = (first.recorded_at or first.time) if first else time
                event = as_event(_with_its_decision(archive, report), keys[place], kinds, recorded_at)
                results[place] = first is None
                if first is None:
                    stored[event.id] = event = event._replace(caller=report.caller or loaded_by)
                    fresh += [event, *conversation_of(event)]
                elif _content(first) not in (_content(event), _content(event.pseudonymised())):
                    raise ConflictError(f"the event id {shown(report.event_id)} was already used for other content")
            except (InputError, ConflictError, ForbiddenError, NotFoundError) as error:
                results[place] = error
        journal.add_events(fresh)
    return [results[place] for place in range(len(reports))]


def _key(report: EventReport) -> str:
    if not report.event_id:
        return secrets.token_hex(16)
    name = f"{report.caller}\0{report.event_id}" if report.caller else report.event_id
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _is_call(event: Event) -> bool:
    return event.kind == "call"


def _content(event: Event) -> Event:
    return event._replace(caller="", recorded_at=0)


def conversation_of(call: Event) -> list[Event]:
    return [call._replace(kind="conversation", result="")] if call.result == "talked" else []


def _with_its_decision(archive: Archive, report: EventReport) -> EventReport:
    """A report that names a decision in place of a subject is about that decision's subject, account and ids."""
    if report.subject_id or not report.decision_id:
        return report
    logged = archive.get(report.decision_id)
    return report._replace(
        subject_id=logged.subject_id,
        account_id=report.account_id or logged.account_id,
        ids=logged.ids | report.ids,
    )


def _settle(archive: Archive, report: EventReport, time: int) -> bool:
    """Confirms or releases a decision's contact. Returns whether that changed anything."""
    if not report.decision_id:
        raise InputError.on("decision_id", f"'{report.kind}' needs the decision_id of the contact")
    logged = archive.get(report.decision_id)
    if report.subject_id not in ("", logged.subject_id):
        raise InputError.on("subject_id", "subject_id differs from that of the decision")
    held = reservation(archive, logged.id, logged.channel)
    if held is None:
        raise InputError.on(
            "decision_id",
            "that decision reserved no contact: only a decision with a channel and a subject_id reserves one",
        )
    if report.kind == "confirm":
        settled = _confirmed(held, report, logged.entry.time, time)
    elif held.state == CONFIRMED:
        raise ForbiddenError("that contact was confirmed, so it cannot be released")
    else:
        settled = held._replace(state=RELEASED)
    if settled == held:
        return False
    settled = settled._replace(caller=report.caller, recorded_at=time)
    archive.journal.replace_events({held: settled})
    archive.journal.add_events(conversation_of(settled))
    return True


def _confirmed(held: Event, report: EventReport, decided_at: int, time: int) -> Event:
    """Confirms a reservation. Even a released one can be confirmed, because a contact that was made must count."""
    if report.result and held.kind != "call":
        raise InputError.on("result", f"only a call has a result, and that contact was by {held.kind}")
    if held.state != CONFIRMED:
        # It was made after it was decided or last checked, and before now, whatever time is claimed.
        earliest = held.recorded_at if held.state == CLEARED else decided_at
        made_at = time if report.time is None else min(max(report.time, earliest), time)
        return held._replace(state=CONFIRMED, time=made_at, result=report.result)
    if held.result and report.result not in ("", held.result, "talked"):
        raise ForbiddenError(
            f"that call's result was '{held.result}'; report a further attempt as a separate event of the kind 'call'"
        )
    return held._replace(result=report.result or held.result)
