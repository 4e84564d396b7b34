"""What each RPC does, from its request message to its response."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from decision.errors import DecisionError, InputError
from decision.runtime.archive import Logged
from decision.runtime.contacts import check_contact
from decision.runtime.events import EventReport, record_events
from decision.runtime.outcomes import Report, record_outcomes
from decision.runtime.overrides import OverrideRequest, record_override
from decision.service import convert, status
from decision.service.worker import Worker
from decision.times import now
from decision.v1 import decision_pb2 as pb

MOST_ITEMS = 10_000
_Message = TypeVar("_Message")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Api:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._decider = worker, worker.decider

    async def decide(self, request: pb.DecideRequest) -> pb.DecideResponse:
        (answer,) = await self._worker.decide([convert.to_request(request)])
        if isinstance(answer, DecisionError):
            raise answer
        response = pb.DecideResponse()
        convert.fill_decision(response.decision, answer)
        return response

    async def decide_batch(self, request: pb.DecideBatchRequest) -> pb.DecideBatchResponse:
        response = pb.DecideBatchResponse()
        for answer in await _each(request.requests, "requests", convert.to_request, self._worker.decide):
            if isinstance(answer, DecisionError):
                response.results.add(error=status.to_message(answer))
            else:
                convert.fill_decision(response.results.add().decision, answer)
        return response

    async def record_outcomes(self, request: pb.RecordOutcomesRequest) -> pb.RecordOutcomesResponse:
        def record(reports: Sequence[Report]) -> Awaitable[list[int | DecisionError]]:
            return self._worker.call(partial(record_outcomes, self._decider, reports))

        response = pb.RecordOutcomesResponse()
        results = await _each(request.outcomes, "outcomes", convert.to_report, record)
        for outcome, result in zip(request.outcomes, results, strict=True):
            if isinstance(result, DecisionError):
                response.results.add(decision_id=outcome.decision_id, error=status.to_message(result))
            else:
                response.results.add(decision_id=outcome.decision_id, recorded=result)
        return response

    async def get_decision(self, request: pb.GetDecisionRequest) -> pb.GetDecisionResponse:
        response = pb.GetDecisionResponse()
        await self._worker.call(partial(self._read, request.id, response.decision))
        return response

    async def explain(self, request: pb.ExplainRequest) -> pb.ExplainResponse:
        response = pb.ExplainResponse()
        decision = await self._worker.call(lambda: self._decider.revive(self._read(request.id, response.decision)))
        # The search needs no journal, so it need not hold up decisions.
        convert.fill_explanation(response, await asyncio.to_thread(decision.explain))
        return response

    async def record_override(self, request: pb.RecordOverrideRequest) -> pb.RecordOverrideResponse:
        wanted = OverrideRequest(
            request.decision_id,
            request.option,
            request.who,
            request.why,
            request.customer_reason,
            convert.time_in(request, "as_of"),
        )
        response = pb.RecordOverrideResponse()
        convert.fill_decision(
            response.decision, await self._worker.call(partial(record_override, self._decider, wanted))
        )
        return response

    async def record_events(self, request: pb.RecordEventsRequest) -> pb.RecordEventsResponse:
        def record(reports: Sequence[EventReport]) -> Awaitable[list[bool | DecisionError]]:
            return self._worker.call(partial(record_events, self._decider, reports))

        return pb.RecordEventsResponse(
            results=[
                pb.EventResult(error=status.to_message(result))
                if isinstance(result, DecisionError)
                else pb.EventResult(recorded=result)
                for result in await _each(request.events, "events", convert.to_event, record)
            ]
        )

    async def check_contact(self, request: pb.CheckContactRequest) -> pb.CheckContactResponse:
        as_of = convert.time_in(request, "as_of")
        verdict = await self._worker.call(
            lambda: check_contact(self._decider, request.decision_id, now() if as_of is None else as_of)
        )
        return convert.to_verdict(verdict)

    async def list_policies(self, request: pb.ListPoliciesRequest) -> pb.ListPoliciesResponse:
        return pb.ListPoliciesResponse(policies=map(convert.describe, self._decider.policies.values()))

    def _read(self, decision_id: str, message: pb.Decision) -> Logged:
        if not decision_id:
            raise InputError.on("id", "id is required")
        archive = self._decider.archive
        logged = archive.get(decision_id)
        convert.fill_record(message, logged, archive.journal.outcomes([decision_id])[decision_id])
        if override := archive.override_of(decision_id):
            message.overridden_by = override.id
        return logged


async def _each(
    messages: Sequence[_Message],
    field: str,
    read: Callable[[_Message], _Item],
    handle: Callable[[Sequence[_Item]], Awaitable[list[_Result]]],
) -> list[_Result | InputError]:
    """Handles together the messages that can be read, and keeps the others' errors in their places."""
    if len(messages) > MOST_ITEMS:
        raise InputError.on(field, f"one call may hold {MOST_ITEMS:,} {field} at most, not {len(messages):,}")
    items: list[_Item] = []
    errors: dict[int, InputError] = {}
    for index, message in enumerate(messages):
        try:
            items.append(read(message))
        except InputError as error:
            errors[index] = error
    results = iter(await handle(items))
    return [errors[index] if index in errors else next(results) for index in range(len(messages))]
