"""What each RPC does, from its request's bytes to its response's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from decision.cases.case_record import read_case
from decision.cases.contacts import check_contact
from decision.cases.events import SETTLING_KINDS, EventReport, record_events
from decision.cases.outcomes import record_outcomes
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.queue import DecisionQuery, list_decisions
from decision.client import status
from decision.errors import AccessError, DecisionError, InputError, NotFoundError, OverloadError, shown, suggest
from decision.journal.records import override_key
from decision.pipeline.archive import no_such_decision
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server import protobuf as convert
from decision.server.access import Caller
from decision.server.committer import Committer
from decision.v1 import decision_pb2 as pb

MOST_ITEMS = 10_000
_MOST_ITEMS_UNDER_WAY = 30_000
_Message = TypeVar("_Message")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Call(NamedTuple):
    caller: Caller
    deadline: float  # on the monotonic clock


def check_count(field: str, count: int) -> None:
    if count > MOST_ITEMS:
        raise InputError.on(field, f"one call may hold {MOST_ITEMS:,} {field} at most, not {count:,}")


class Api:
    def __init__(self, worker: Committer) -> None:
        self._worker, self._decider, self._reader, self._items = worker, worker.decider, worker.reader, 0

    async def decide(self, body: bytes, call: Call) -> bytes:
        message = pb.DecideRequest.FromString(body)
        owners = await self._owners(call, [message.previous_decision_id]) if message.previous_decision_id else {}
        (answer,) = await self._worker.decide([_request(call.caller, owners, message)], call.deadline)
        if isinstance(answer, DecisionError):
            raise answer
        response = pb.DecideResponse()
        convert.fill_decision(response.decision, answer)
        return response.SerializeToString()

    async def decide_batch(self, body: bytes, call: Call) -> bytes:
        requests, response = pb.DecideBatchRequest.FromString(body).requests, pb.DecideBatchResponse()
        read, handle = partial(_request, call.caller), partial(self._worker.decide, deadline=call.deadline)
        for answer in await self._each(call, requests, "requests", "previous_decision_id", read, handle):
            if isinstance(answer, DecisionError):
                response.results.add(error=status.to_message(answer))
            else:
                convert.fill_decision(response.results.add().decision, answer)
        return response.SerializeToString()

    async def record_outcomes(self, body: bytes, call: Call) -> bytes:
        def read(owners: dict[str, str], message: pb.Outcome) -> Any:
            _require_owner(call.caller, owners, message.decision_id)
            return convert.to_report(message, call.caller.name)

        outcomes, response = pb.RecordOutcomesRequest.FromString(body).outcomes, pb.RecordOutcomesResponse()
        results = await self._each(
            call, outcomes, "outcomes", "decision_id", read, partial(self._write, call, record_outcomes)
        )
        for outcome, result in zip(outcomes, results, strict=True):
            if isinstance(result, DecisionError):
                response.results.add(decision_id=outcome.decision_id, error=status.to_message(result))
            else:
                response.results.add(decision_id=outcome.decision_id, recorded=result)
        return response.SerializeToString()

    async def record_events(self, body: bytes, call: Call) -> bytes:
        caller, policies = call.caller, self._decider.active.by_name
        kinds = {kind for name, policy in policies.items() if caller.may_use(name) for kind in policy.horizons}

        def read(owners: dict[str, str], message: pb.Event) -> EventReport:
            _require_owner(caller, owners, message.decision_id)
            if caller.policies is not None and message.kind not in (*kinds, *SETTLING_KINDS):
                raise AccessError(f"no policy that {shown(caller.name)} may use reads {shown(message.kind)} events")
            return convert.to_event(message, caller.name)

        events, response = pb.RecordEventsRequest.FromString(body).events, pb.RecordEventsResponse()
        for result in await self._each(
            call, events, "events", "decision_id", read, partial(self._write, call, record_events)
        ):
            if isinstance(result, DecisionError):
                response.results.add(error=status.to_message(result))
            else:
                response.results.add(recorded=result)
        return response.SerializeToString()

    async def record_override(self, body: bytes, call: Call) -> bytes:
        request, response = pb.RecordOverrideRequest.FromString(body), pb.RecordOverrideResponse()
        await self._require(call, request.decision_id)
        texts = request.decision_id, request.option, request.who, request.why, request.customer_reason
        wanted = OverrideRequest(*texts, convert.time_in(request, "as_of"), call.caller.name)
        convert.fill_decision(response.decision, await self._write(call, record_override, wanted))
        return response.SerializeToString()

    async def check_contact(self, body: bytes, call: Call) -> bytes:
        request = pb.CheckContactRequest.FromString(body)
        await self._require(call, request.decision_id)
        as_of = convert.time_in(request, "as_of")
        verdict = await self._worker.call(
            partial(check_contact, self._decider, request.decision_id, as_of, call.caller.name), call.deadline
        )
        return convert.to_verdict(verdict).SerializeToString()

    async def get_decision(self, body: bytes, call: Call) -> bytes:
        request, response = pb.GetDecisionRequest.FromString(body), pb.GetDecisionResponse()
        await self._worker.read(partial(self._read, call.caller, request.id, response.decision), call.deadline)
        return response.SerializeToString()

    async def explain(self, body: bytes, call: Call) -> bytes:
        request, response = pb.ExplainRequest.FromString(body), pb.ExplainResponse()

        def read() -> Decision:
            logged = self._read(call.caller, request.id, response.decision)
            decision = self._reader.archive.rebuild_decision(logged)
            record = read_case(self._reader.archive, logged, decision.source.policy)
            self._fill(record.steps, [response.steps.add() for _ in record.steps])
            convert.fill_events(response, record)
            return decision

        decision = await self._worker.read(read, call.deadline)
        # The search needs no journal, so it need not hold up other reads.
        convert.fill_explanation(response, await asyncio.to_thread(decision.explain))
        return response.SerializeToString()

    async def list_decisions(self, body: bytes, call: Call) -> bytes:
        request, response = pb.ListDecisionsRequest.FromString(body), pb.ListDecisionsResponse()
        if request.policy:
            call.caller.require(request.policy)
        search = DecisionQuery(
            subject_id=request.subject_id,
            policies=[request.policy] if request.policy else call.caller.policies,
            action=request.action,
            since=convert.time_in(request, "since"),
            until=convert.time_in(request, "until"),
            open_only=request.open_only,
            page_size=request.page_size,
            page_token=request.page_token,
        )

        def fill() -> None:
            known = {name for name, _ in self._reader.journal.versions() if call.caller.may_use(name)}
            if request.policy and request.policy not in known:  # or a misspelt queue would look empty
                raise NotFoundError(f"no policy {shown(request.policy)}{suggest(request.policy, known)}")
            page, response.next_page_token = list_decisions(self._reader.archive, search, call.deadline)
            self._fill(page, [response.decisions.add() for _ in page])

        await self._worker.read(fill, call.deadline)
        return response.SerializeToString()

    async def list_policies(self, body: bytes, call: Call) -> bytes:
        usable = [policy for name, policy in self._decider.active.by_name.items() if call.caller.may_use(name)]
        return pb.ListPoliciesResponse(policies=map(convert.describe, usable)).SerializeToString()

    def _read(self, caller: Caller, decision_id: str, message: pb.Decision) -> Decision:
        if not decision_id:
            raise InputError.on("id", "id is required")
        logged = self._reader.archive.get(decision_id)
        caller.require(logged.policy)
        self._fill([logged], [message])
        return logged

    def _fill(self, decisions: list[Decision], messages: list[pb.Decision]) -> None:
        archive, ids = self._reader.archive, [each.id for each in decisions]
        outcomes, overrides = archive.journal.outcomes(ids), archive.by_request(list(map(override_key, ids)))
        for logged, message in zip(decisions, messages, strict=True):
            convert.fill_record(message, logged, outcomes[logged.id])
            if override := overrides.get(override_key(logged.id)):
                message.overridden_by = override.id

    def _write(self, call: Call, work: Callable[[Any, Any], _Result], what: object) -> Awaitable[_Result]:
        return self._worker.call(partial(work, self._decider, what), call.deadline)

    async def _owners(self, call: Call, ids: list[str]) -> dict[str, str]:
        """The policy of each of these decisions, for a caller who may use only some."""
        if call.caller.policies is None or not any(ids):
            return {}
        return await self._worker.read(partial(self._reader.journal.policies_of, ids), call.deadline)

    async def _require(self, call: Call, decision_id: str) -> None:
        _require_owner(call.caller, await self._owners(call, [decision_id]), decision_id)

    async def _each(
        self,
        call: Call,
        messages: Sequence[_Message],
        field: str,
        id_field: str,
        read: Callable[[dict[str, str], _Message], _Item],
        handle: Callable[[list[_Item]], Awaitable[list[_Result]]],
    ) -> list[_Result | DecisionError]:
        """Handles together the messages that can be read, and keeps the others' errors in their places."""
        check_count(field, len(messages))
        if self._items >= _MOST_ITEMS_UNDER_WAY:
            raise OverloadError
        items, errors = list[_Item](), dict[int, DecisionError]()
        self._items += len(messages)
        try:
            owners = await self._owners(
                call, [getattr(each, id_field) for each in messages] if call.caller.policies is not None else []
            )
            for index, message in enumerate(messages):
                try:
                    items.append(read(owners, message))
                except DecisionError as error:
                    errors[index] = error
            results = iter(await handle(items))
        finally:
            self._items -= len(messages)
        return [errors[index] if index in errors else next(results) for index in range(len(messages))]


def _request(caller: Caller, owners: dict[str, str], message: pb.DecideRequest) -> Request:
    request = convert.to_request(message, caller.name)
    if caller.policies is not None:
        _require_owner(caller, owners, request.previous_decision_id)
        if not request.previous_decision_id:
            caller.require(request.policy)
    return request


def _require_owner(caller: Caller, owners: dict[str, str], decision_id: str) -> None:
    if decision_id and caller.policies is not None:
        if decision_id not in owners:
            raise no_such_decision(decision_id)
        caller.require(owners[decision_id])
