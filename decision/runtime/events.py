"""Takes in what happened outside: contacts made or not, conversations, requests to be left alone."""

import hashlib
import math
import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from decision.errors import ConflictError, DecisionError, ForbiddenError, InputError, NotFoundError, shown, suggest
from decision.journal.records import CONFIRMED, RELEASED, RESERVED, Event
from decision.policy.history import BUILT_IN_KINDS
from decision.runtime.archive import Archive
from decision.runtime.decider import Decider, until_alone
from decision.runtime.requests import check_ids
from decision.times import DAY, now


class EventReport(NamedTuple):
    kind: str
    subject_id: str = ""
    account_id: str = ""
    time: int | None = None
    amount: float = 0.0
    event_id: str = ""
    decision_id: str = ""


def record_events(
    decider: Decider, reports: Sequence[EventReport], kinds: Collection[str] = ()
) -> list[bool | DecisionError]:
    """For each report, whether it changed anything, or its error. `kinds` adds to those that served policies read."""
    known = {*BUILT_IN_KINDS, *kinds, *(kind for policy in decider.policies.values() for kind in policy.horizons)}
    return until_alone(lambda: _record(decider.archive, reports, known), len(reports))


def _record(archive: Archive, reports: Sequence[EventReport], known: Collection[str]) -> list[bool | DecisionError]:
    time, keys = now(), [_key(report.event_id) for report in reports]
    decisions = archive.journal.by_id([report.decision_id for report in reports if report.decision_id]).values()
    results: list[bool | DecisionError] = []
    subjects = [each.subject_id for each in reports] + [each.subject_id for each in decisions]
    with archive.transaction(set(filter(None, subjects))):
        stored, fresh = {event.id: event for event in archive.journal.events_by_id(keys)}, []
        for report, key in zip(reports, keys, strict=True):
            try:
                if report.kind in ("confirm", "release"):
                    results.append(_settle(archive, report, time))
                    continue
                event = _event(archive, report, key, known, stored[key].time if key in stored else time)
                if stored.setdefault(key, event) != event and stored[key] != event.pseudonymised():
                    raise ConflictError(f"the event id {shown(report.event_id)} was already used for other content")
                results.append(stored[key] is event)
                fresh += [event] * (stored[key] is event)
            except (InputError, ConflictError, ForbiddenError, NotFoundError) as error:
                results.append(error)
        archive.journal.add_events(fresh)
    return results


def reservation(archive: Archive, decision_id: str, channel: str | None) -> Event | None:
    return next((event for event in archive.journal.events_by_id([decision_id]) if event.kind == channel), None)


def _key(event_id: str) -> str:
    return hashlib.sha256(event_id.encode()).hexdigest()[:32] if event_id else secrets.token_hex(16)


def _event(archive: Archive, report: EventReport, key: str, known: Collection[str], default_time: int) -> Event:
    # A misspelt "cease" that was stored would protect nobody.
    if report.kind not in known:
        raise InputError.on(
            "kind", f"no policy reads events of the kind {shown(report.kind)}{suggest(report.kind, known)}"
        )
    check_ids(report, "subject_id", "account_id", "event_id")
    subject, account = report.subject_id, report.account_id
    if report.decision_id and not subject:
        payload = archive.get(report.decision_id).payload
        subject, account = payload.subject_id, account or payload.account_id
    if not subject:
        raise InputError.on("subject_id", "subject_id is required")
    if not math.isfinite(report.amount) or abs(report.amount) > 1e18:
        raise InputError.on("amount", f"amount cannot be {shown(report.amount)}")
    return Event(
        subject,
        report.kind,
        default_time if report.time is None else report.time,
        key,
        account,
        report.amount,
        CONFIRMED,
    )


def _settle(archive: Archive, report: EventReport, time: int) -> bool:
    if not report.decision_id:
        raise InputError.on("decision_id", f"'{report.kind}' needs the decision_id of the contact")
    held = reservation(archive, report.decision_id, archive.get(report.decision_id).decision.channel)
    if held is None:
        raise InputError.on("decision_id", "that decision reserved no contact: it needs a channel and a subject_id")
    if report.kind == "release":
        if held.state == CONFIRMED:
            raise ForbiddenError("that contact was confirmed, so it cannot be released")
        archive.journal.update_event(held._replace(state=RELEASED))
        return held.state == RESERVED
    if held.state == CONFIRMED:
        return False
    # Even after a release: a contact that was made counts. Without a time, it is the latest that is plausible.
    made = min(max(time, held.time), held.time + DAY) if report.time is None else report.time
    archive.journal.update_event(held._replace(state=CONFIRMED, time=made))
    return True
