"""The API in our own types. gRPC and HTTP only convert to and from these."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from decision.cases.contacts import ContactCheck, check_contact
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.queue import DecisionQuery
from decision.cases.reports.events import SETTLING_KINDS, EventReport, record_events
from decision.cases.reports.outcomes import OutcomeReport
from decision.cases.reports.past_outcomes import record_by_any_id
from decision.errors import AccessError, DecisionError, InputError, NotFoundError, shown, suggest
from decision.pipeline.archive import no_such_decision
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server import lookups
from decision.server.access import Caller
from decision.server.admission import ApiCall
from decision.server.limits.quota import Quota
from decision.server.lookups import CaseExplanation, DecisionPage, DecisionRecord
from decision.server.work.dispatcher import POSTPONED, Dispatcher
from decision.server.work.slices import SMALL_CALL_ITEMS, Slicer
from decision.times import in_range

MOST_ITEMS = 10_000
_ITEMS_PER_CALLER = 20_000
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Owners = dict[str, str]  # the policy of each decision, by its id


class ContactQuery(NamedTuple):
    decision_id: str
    as_of: int | None = None


class OutcomeReceipt(NamedTuple):
    decision_id: str
    recorded: int | DecisionError  # how many of the values were new


class Api:
    """One handler for each operation. A handler writes the caller's name into whatever it logs."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.slicer = Slicer(dispatcher.state)
        self._items = Quota(_ITEMS_PER_CALLER)

    async def decide(self, call: ApiCall, request: Request) -> Decision:
        owners = await self._owners(call, [request.previous_decision_id]) if request.previous_decision_id else {}
        request = _checked_request(call.caller, owners, request)
        if thread := self._dispatcher.deciding.get(request.policy):
            (answer,) = await thread.decide_one(request, call.deadline)
            if isinstance(answer, POSTPONED):
                (answer,) = await self._dispatcher.retry_postponed(thread, [request], [answer], call.deadline)
        else:  # a follow-up need not name its policy, and a retry may name one that is no longer served
            self.slicer.note_call()
            (answer,) = await self._decide_checked(call, [request])
        if isinstance(answer, DecisionError):
            # Raising the answer itself would tie it to this frame in a cycle, which would keep the request in memory.
            raise copy(answer)
        return answer

    async def decide_batch(self, call: ApiCall, requests: Sequence[Request]) -> list[Answer]:
        self.slicer.note_call(len(requests))
        return await self.decide_streamed(call, requests)

    async def decide_streamed(self, call: ApiCall, requests: Sequence[Request]) -> list[Answer]:
        check_count("requests", len(requests))
        decide = partial(self._decide_checked, call)
        return await self._handle_each(call, requests, attrgetter("previous_decision_id"), _checked_request, decide)

    async def record_outcomes(self, call: ApiCall, reports: Sequence[OutcomeReport]) -> list[OutcomeReceipt]:
        check_count("outcomes", len(reports))
        record = partial(self._write, call, partial(_record_outcomes, call.caller))
        results = await self._handle_each(call, reports, attrgetter("decision_id"), _checked_report, record)
        return [
            OutcomeReceipt(report.decision_id, result) if isinstance(result, DecisionError) else result
            for report, result in zip(reports, results, strict=True)
        ]

    async def record_events(self, call: ApiCall, events: Sequence[EventReport]) -> list[bool | DecisionError]:
        """For each event, says whether it was new."""
        check_count("events", len(events))
        kinds = {kind for policy in await self.list_policies(call) for kind in policy.needs.kinds}
        check = partial(_checked_event, {*kinds, *SETTLING_KINDS})
        self.slicer.note_call(len(events))
        return await self._handle_each(
            call, events, attrgetter("decision_id"), check, partial(self._write, call, record_events)
        )

    async def record_override(self, call: ApiCall, request: OverrideRequest) -> Decision:
        await self._require_owner(call, request.decision_id)
        _check_time("as_of", request.as_of)
        return await self._write(call, record_override, request._replace(caller=call.caller.name))

    async def check_contact(self, call: ApiCall, query: ContactQuery) -> ContactCheck:
        await self._require_owner(call, query.decision_id)
        _check_time("as_of", query.as_of)
        self.slicer.note_call()
        return await self._dispatcher.write(
            lambda decider: check_contact(decider, query.decision_id, query.as_of, call.caller.name), call.deadline
        )

    async def get_decision(self, call: ApiCall, decision_id: str) -> DecisionRecord:
        return await self._dispatcher.read(
            lambda decider: lookups.read_record(call.caller, decision_id, decider.archive), call.deadline
        )

    async def explain(self, call: ApiCall, decision_id: str, write: Callable[[CaseExplanation], bytes]) -> bytes:
        """This and `list_decisions` run in the background process, and so does `write`, which makes the reply."""
        find = partial(lookups.explain, call.caller, decision_id)
        return await self._dispatcher.search(call.caller.name, find, write, call.deadline)

    async def list_decisions(
        self, call: ApiCall, search: DecisionQuery, write: Callable[[DecisionPage], bytes]
    ) -> bytes:
        for policy in search.policies or ():
            call.caller.require_policy(policy)
        _check_time("since", search.since)
        _check_time("until", search.until)
        find = partial(lookups.read_page, call.caller, search, call.deadline)
        return await self._dispatcher.search(call.caller.name, find, write, call.deadline)

    async def list_policies(self, call: ApiCall, _: None = None) -> list[CompiledPolicy]:
        return [policy for name, policy in self._dispatcher.state.active.by_name.items() if call.caller.may_use(name)]

    async def _decide_checked(self, call: ApiCall, requests: list[Request]) -> list[Answer]:
        answers = await self._dispatcher.decide(requests, call.deadline)
        served = self._dispatcher.state.active.by_name
        for place, request in enumerate(requests):
            is_unknown = request.policy not in served and not request.previous_decision_id
            if is_unknown and isinstance(answers[place], NotFoundError | InputError):
                answers[place] = _no_such_policy(request.policy, filter(call.caller.may_use, served))
        return answers

    def _write(self, call: ApiCall, work: Callable[[Any, Any], _Result], what: object) -> Awaitable[_Result]:
        return self._dispatcher.write(lambda decider: work(decider, what), call.deadline)

    async def _owners(self, call: ApiCall, ids: list[str]) -> _Owners:
        """Only a caller who is limited to some policies needs them looked up."""
        if call.caller.policies is None or not any(ids):
            return {}
        return await self._dispatcher.read(lambda decider: decider.journal.policies_of(ids), call.deadline)

    async def _require_owner(self, call: ApiCall, decision_id: str) -> None:
        _require_owner(call.caller, await self._owners(call, [decision_id]), decision_id)

    async def _handle_each(
        self,
        call: ApiCall,
        items: Sequence[_Item],
        decision_id: Callable[[_Item], str],
        check: Callable[[Caller, _Owners, _Item], _Item],
        handle: Callable[[list[_Item]], Awaitable[list[_Result | DecisionError]]],
    ) -> list[_Result | DecisionError]:
        """Handles together the items that pass the check, and keeps the others' errors in their places."""

        async def handle_slice(some: Sequence[_Item]) -> list[_Result | DecisionError]:
            passed: list[_Item] = []
            errors: dict[int, DecisionError] = {}
            owners = await self._owners(call, list(map(decision_id, some))) if call.caller.policies is not None else {}
            for place, item in enumerate(some):
                try:
                    passed.append(check(call.caller, owners, item))
                except DecisionError as error:
                    errors[place] = error
            results = iter(await handle(passed))
            return [errors[place] if place in errors else next(results) for place in range(len(some))]

        if len(items) <= SMALL_CALL_ITEMS:
            return await self.slicer.handle(items, handle_slice)
        self._items.take(call.caller.name, len(items))
        try:
            return await self.slicer.handle(items, handle_slice)
        finally:
            self._items.give_back(call.caller.name, len(items))


def _record_outcomes(
    caller: Caller, decider: Decider, reports: list[OutcomeReport]
) -> list[OutcomeReceipt | DecisionError]:
    names = {name for name, _ in decider.journal.versions()} if any(each.request_id for each in reports) else set()
    served = {name: each.definition.spec.outcomes for name, each in decider.active.by_name.items()}
    declared = {name: served.get(name, {}) for name in names if caller.may_use(name)}
    return [OutcomeReceipt(*each) for each in record_by_any_id(decider, reports, declared)]


def check_count(field: str, count: int) -> None:
    if count > MOST_ITEMS:
        raise InputError.on(field, f"one call may hold {MOST_ITEMS:,} {field} at most, not {count:,}")


def _no_such_policy(name: str, usable: Iterable[str]) -> DecisionError:
    """Only the API knows which policies it may suggest to this caller."""
    hint = suggest(name, usable)
    if not name:
        return InputError.on("policy", f"policy is required{hint}")
    return NotFoundError(f"no policy {shown(name)}{hint}")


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
            if not request.policy:
                raise _no_such_policy("", sorted(caller.policies))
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
    for name in ("ids", "values"):
        if len(getattr(event, name)) > MOST_ITEMS:
            raise _too_many_values(name)
    _check_time("time", event.time)
    return event._replace(caller=caller.name)


def _require_owner(caller: Caller, owners: _Owners, decision_id: str) -> None:
    if decision_id and caller.policies is not None:
        if decision_id not in owners:
            raise no_such_decision(decision_id)
        caller.require_policy(owners[decision_id])
