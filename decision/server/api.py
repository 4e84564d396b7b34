"""The API in our own types, and the admission of calls to it. gRPC and HTTP only convert to and from these."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
from grpc import StatusCode

from decision.cases.contacts import ContactCheck, check_contact
from decision.cases.events import SETTLING_KINDS, EventReport, record_events
from decision.cases.outcomes import OutcomeReport, record_outcomes
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.queue import DecisionQuery
from decision.client.status import code_of
from decision.errors import AccessError, DeadlineError, DecisionError, InputError, OverloadError, shown
from decision.pipeline.archive import no_such_decision
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server import lookups
from decision.server.access import ANYONE, Caller, Callers
from decision.server.committer import Committer
from decision.server.lookups import CaseExplanation, DecisionPage, DecisionRecord
from decision.times import in_range

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

MOST_ITEMS = 10_000
MOST_MESSAGE_BYTES = 32 * 2**20
_MOST_ITEMS_UNDER_WAY = 30_000
_MOST_BYTES_UNDER_WAY = 16 * 2**20  # one more message is let in while there is less
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Owners = dict[str, str]  # the policy of each decision, by its id


@dataclass(slots=True)
class ApiCall:
    """Who is calling, and until when they will wait. The deadline is on the monotonic clock."""

    caller: Caller = ANYONE
    deadline: float = math.inf
    bytes_held: int = 0
    is_queued: bool = False


class ContactQuery(NamedTuple):
    decision_id: str
    as_of: int | None = None


class OutcomeReceipt(NamedTuple):
    decision_id: str
    recorded: int | DecisionError  # how many of the values were new


class Admission:
    """Checks each call's identity, permission and deadline, limits the work under way, and records telemetry.

    A transport calls `admit` before it reads a message, `hold_bytes` as the message arrives, and `enqueue` once it
    has all of it. So a slow upload holds only the bytes that it has really sent, and no place in the queue.
    """

    def __init__(self, most_calls: int, callers: Callers | None, telemetry: "Telemetry | None") -> None:
        self.callers = callers
        self.calls = 0
        self.reads_headers = bool(callers or (telemetry and telemetry.tracing))
        self._bytes = 0
        self._most_calls = most_calls
        self._telemetry = telemetry

    @contextmanager
    def admit(
        self, operation: str, headers: Mapping[str, Any], certified_as: Sequence[str], seconds: float | None
    ) -> Iterator[ApiCall]:
        """`certified_as` holds the names in the client's certificate, and `seconds` is the time until its deadline."""
        start = time.monotonic()
        telemetry = self._telemetry
        span = telemetry.tracing.start(operation, headers) if telemetry and telemetry.tracing else None
        call = ApiCall(ANYONE, math.inf if seconds is None else start + seconds)
        code = StatusCode.CANCELLED
        try:
            if self.callers:
                call.caller = self.callers.identify(headers.get("authorization", ""), certified_as)
                call.caller.require_operation(operation)
            elif certified_as:
                call.caller = Caller(certified_as[0])
            if call.deadline <= start:
                raise DeadlineError
            yield call
            code = StatusCode.OK
        except Exception as error:
            code = code_of(error)
            raise
        finally:
            self._bytes -= call.bytes_held
            if call.is_queued:
                self.calls -= 1
            if telemetry:
                telemetry.record_call(span, operation, call.caller.name, code, time.monotonic() - start)

    def hold_bytes(self, call: ApiCall, size: int) -> None:
        if self._bytes - call.bytes_held >= _MOST_BYTES_UNDER_WAY:
            raise OverloadError
        call.bytes_held += size
        self._bytes += size

    def enqueue(self, call: ApiCall) -> None:
        if self.calls >= self._most_calls:
            raise OverloadError
        call.is_queued = True
        self.calls += 1


class Api:
    """One handler for each operation. A handler writes the caller's name into whatever it logs."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._decider = committer.decider
        self._reader = committer.reader
        self._items_under_way = 0

    async def decide(self, call: ApiCall, request: Request) -> Decision:
        owners = await self._owners(call, [request.previous_decision_id]) if request.previous_decision_id else {}
        (answer,) = await self._committer.decide([_checked_request(call.caller, owners, request)], call.deadline)
        if isinstance(answer, DecisionError):
            raise answer
        return answer

    async def decide_batch(self, call: ApiCall, requests: Sequence[Request]) -> list[Answer]:
        check_count("requests", len(requests))
        previous_ids = [request.previous_decision_id for request in requests]
        decide = partial(self._committer.decide, deadline=call.deadline)
        return await self._handle_each(call, requests, previous_ids, _checked_request, decide)

    async def record_outcomes(self, call: ApiCall, reports: Sequence[OutcomeReport]) -> list[OutcomeReceipt]:
        check_count("outcomes", len(reports))
        ids = [report.decision_id for report in reports]
        record = partial(self._write, call, record_outcomes)
        return list(map(OutcomeReceipt, ids, await self._handle_each(call, reports, ids, _checked_report, record)))

    async def record_events(self, call: ApiCall, events: Sequence[EventReport]) -> list[bool | DecisionError]:
        """For each event, says whether it was new."""
        check_count("events", len(events))
        kinds = {kind for policy in await self.list_policies(call) for kind in policy.horizons}
        check = partial(_checked_event, {*kinds, *SETTLING_KINDS})
        ids = [event.decision_id for event in events]
        return await self._handle_each(call, events, ids, check, partial(self._write, call, record_events))

    async def record_override(self, call: ApiCall, request: OverrideRequest) -> Decision:
        await self._require_owner(call, request.decision_id)
        _check_time("as_of", request.as_of)
        return await self._write(call, record_override, request._replace(caller=call.caller.name))

    async def check_contact(self, call: ApiCall, query: ContactQuery) -> ContactCheck:
        await self._require_owner(call, query.decision_id)
        _check_time("as_of", query.as_of)
        check = partial(check_contact, self._decider, query.decision_id, query.as_of, call.caller.name)
        return await self._committer.write(check, call.deadline)

    async def get_decision(self, call: ApiCall, decision_id: str) -> DecisionRecord:
        read = partial(lookups.read_record, self._reader.archive, call.caller, decision_id)
        return await self._committer.read(read, call.deadline)

    async def explain(self, call: ApiCall, decision_id: str) -> CaseExplanation:
        read = partial(lookups.prepare_explanation, self._reader.archive, call.caller, decision_id)
        finish = await self._committer.read(read, call.deadline)
        # The rest needs no journal, so it need not hold up other reads.
        return await asyncio.to_thread(finish)

    async def list_decisions(self, call: ApiCall, search: DecisionQuery) -> DecisionPage:
        for policy in search.policies or ():
            call.caller.require_policy(policy)
        _check_time("since", search.since)
        _check_time("until", search.until)
        read = partial(lookups.read_page, self._reader.archive, call.caller, search, call.deadline)
        return await self._committer.read(read, call.deadline)

    async def list_policies(self, call: ApiCall, _: None = None) -> list[CompiledPolicy]:
        return [policy for name, policy in self._decider.active.by_name.items() if call.caller.may_use(name)]

    def _write(self, call: ApiCall, work: Callable[[Any, Any], _Result], what: object) -> Awaitable[_Result]:
        return self._committer.write(partial(work, self._decider, what), call.deadline)

    async def _owners(self, call: ApiCall, ids: list[str]) -> _Owners:
        """Only a caller who is limited to some policies needs them looked up."""
        if call.caller.policies is None or not any(ids):
            return {}
        return await self._committer.read(partial(self._reader.journal.policies_of, ids), call.deadline)

    async def _require_owner(self, call: ApiCall, decision_id: str) -> None:
        _require_owner(call.caller, await self._owners(call, [decision_id]), decision_id)

    async def _handle_each(
        self,
        call: ApiCall,
        items: Sequence[_Item],
        decision_ids: list[str],
        check: Callable[[Caller, _Owners, _Item], _Item],
        handle: Callable[[list[_Item]], Awaitable[list[_Result]]],
    ) -> list[_Result | DecisionError]:
        """Handles together the items that pass the check, and keeps the others' errors in their places."""
        if self._items_under_way >= _MOST_ITEMS_UNDER_WAY:
            raise OverloadError
        passed: list[_Item] = []
        errors: dict[int, DecisionError] = {}
        self._items_under_way += len(items)
        try:
            owners = await self._owners(call, decision_ids)
            for place, item in enumerate(items):
                try:
                    passed.append(check(call.caller, owners, item))
                except DecisionError as error:
                    errors[place] = error
            results = iter(await handle(passed))
        finally:
            self._items_under_way -= len(items)
        return [errors[place] if place in errors else next(results) for place in range(len(items))]


def check_count(field: str, count: int) -> None:
    if count > MOST_ITEMS:
        raise InputError.on(field, f"one call may hold {MOST_ITEMS:,} {field} at most, not {count:,}")


def _too_many_values(field: str) -> InputError:
    return InputError.on(field, f"one request may hold {MOST_ITEMS:,} {field} at most")


def _check_time(field: str, moment: int | None) -> None:
    try:
        if moment is not None:
            in_range(moment, field)
    except ValueError as error:
        raise InputError.on(field, f"{error}; a protobuf Timestamp counts seconds, not milliseconds") from None


def _checked_request(caller: Caller, owners: _Owners, request: Request) -> Request:
    if len(request.inputs) > MOST_ITEMS:
        raise _too_many_values("inputs")
    if len(request.observed) > MOST_ITEMS:
        raise _too_many_values("observed")
    if request.as_of is not None:
        _check_time("as_of", request.as_of)
    if caller.policies is not None:
        _require_owner(caller, owners, request.previous_decision_id)
        if not request.previous_decision_id:
            caller.require_policy(request.policy)
    return request if request.caller == caller.name else msgspec.structs.replace(request, caller=caller.name)


def _checked_report(caller: Caller, owners: _Owners, report: OutcomeReport) -> OutcomeReport:
    _require_owner(caller, owners, report.decision_id)
    if len(report.values) > MOST_ITEMS:
        raise _too_many_values("values")
    _check_time("observed_at", report.observed_at)
    return report._replace(caller=caller.name)


def _checked_event(usable_kinds: set[str], caller: Caller, owners: _Owners, event: EventReport) -> EventReport:
    _require_owner(caller, owners, event.decision_id)
    if caller.policies is not None and event.kind not in usable_kinds:
        raise AccessError(f"no policy that {shown(caller.name)} may use reads {shown(event.kind)} events")
    _check_time("time", event.time)
    return event._replace(caller=caller.name)


def _require_owner(caller: Caller, owners: _Owners, decision_id: str) -> None:
    if decision_id and caller.policies is not None:
        if decision_id not in owners:
            raise no_such_decision(decision_id)
        caller.require_policy(owners[decision_id])
