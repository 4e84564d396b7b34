"""Reads requests and writes replies with the protobuf library."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.struct_pb2 import Struct, Value
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from decision.cases.contacts import ContactCheck
from decision.cases.overrides import OverrideRequest
from decision.cases.queue import DecisionQuery
from decision.cases.reports.events import EventReport
from decision.cases.reports.outcomes import OutcomeReport
from decision.client.structs import to_dict
from decision.errors import DecisionError, InputError, OverloadError
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server.api import MOST_ITEMS, ContactQuery, OutcomeReceipt, check_count
from decision.server.formats import replies
from decision.server.lookups import CaseExplanation, DecisionPage, DecisionRecord
from decision.v1 import decision_pb2 as pb

# A status travels in headers, and clients refuse more than 8 KB of those.
_MOST_STATUS_TEXT_BYTES = 700
_MOST_STATUS_DETAIL_BYTES = 3000
_Message = TypeVar("_Message", bound=Message)


def read_decide(body: bytes) -> Request:
    return _request(parse(pb.DecideRequest, body))


def read_decide_batch(body: bytes) -> list[Request]:
    requests = parse(pb.DecideBatchRequest, body).requests
    check_count("requests", len(requests))
    return list(map(_request, requests))


def read_record_outcomes(body: bytes) -> list[OutcomeReport]:
    outcomes = parse(pb.RecordOutcomesRequest, body).outcomes
    check_count("outcomes", len(outcomes))
    return [
        OutcomeReport(
            decision_id=each.decision_id,
            values=_values(each.values),
            observed_at=_time(each, "observed_at"),
            request_id=each.request_id,
            policy=each.policy,
        )
        for each in outcomes
    ]


def read_record_events(body: bytes) -> list[EventReport]:
    events = parse(pb.RecordEventsRequest, body).events
    check_count("events", len(events))
    return [
        EventReport(
            kind=each.kind,
            subject_id=each.subject_id,
            account_id=each.account_id,
            time=_time(each, "time"),
            amount=each.amount,
            event_id=each.event_id,
            decision_id=each.decision_id,
            result=each.result,
            ids=_values(each.ids),
            values=_values(each.values),
        )
        for each in events
    ]


def read_record_override(body: bytes) -> OverrideRequest:
    sent = parse(pb.RecordOverrideRequest, body)
    return OverrideRequest(
        sent.decision_id, sent.option, sent.who, sent.why, sent.customer_reason, _time(sent, "as_of")
    )


def read_check_contact(body: bytes) -> ContactQuery:
    sent = parse(pb.CheckContactRequest, body)
    return ContactQuery(sent.decision_id, _time(sent, "as_of"))


def read_get_decision(body: bytes) -> str:
    return parse(pb.GetDecisionRequest, body).id


def read_explain(body: bytes) -> str:
    return parse(pb.ExplainRequest, body).id


def read_list_decisions(body: bytes) -> DecisionQuery:
    sent = parse(pb.ListDecisionsRequest, body)
    return DecisionQuery(
        subject_id=sent.subject_id,
        policies=[sent.policy] if sent.policy else None,
        action=sent.action,
        since=_time(sent, "since"),
        until=_time(sent, "until"),
        open_only=sent.open_only,
        page_size=sent.page_size,
        page_token=sent.page_token,
    )


def read_list_policies(body: bytes) -> None:
    parse(pb.ListPoliciesRequest, body)


def write_decide_result(answer: Answer) -> bytes:
    return pb.DecideResult(**replies.decide_result(answer)).SerializeToString()


def write_record_outcomes(receipts: Sequence[OutcomeReceipt]) -> bytes:
    return pb.RecordOutcomesResponse(**replies.record_outcomes(receipts)).SerializeToString()


def write_record_events(results: Sequence[bool | DecisionError]) -> bytes:
    return pb.RecordEventsResponse(**replies.record_events(results)).SerializeToString()


def write_record_override(decision: Decision) -> bytes:
    return pb.RecordOverrideResponse(**replies.decide(decision)).SerializeToString()


def write_check_contact(check: ContactCheck) -> bytes:
    return pb.CheckContactResponse(**replies.check_contact(check)).SerializeToString()


def write_get_decision(record: DecisionRecord) -> bytes:
    fields = replies.get_decision(record)
    _wrap_outcomes([fields["decision"]])
    return pb.GetDecisionResponse(**fields).SerializeToString()


def write_explain(case: CaseExplanation) -> bytes:
    fields = replies.explain(case)
    _wrap_outcomes([fields["decision"], *fields["steps"]])
    return pb.ExplainResponse(**fields).SerializeToString()


def write_list_decisions(page: DecisionPage) -> bytes:
    fields = replies.list_decisions(page)
    _wrap_outcomes(fields["decisions"])
    return pb.ListDecisionsResponse(**fields).SerializeToString()


def write_list_policies(policies: Sequence[CompiledPolicy]) -> bytes:
    fields = replies.list_policies(policies)
    for policy in fields["policies"]:
        for each in policy["inputs"]:
            if "default" in each:
                each["default"] = _wrapped(each["default"])
    return pb.ListPoliciesResponse(**fields).SerializeToString()


def write_status(error: Exception) -> grpc.Status:
    message = pb.Error(**replies.error_fields(error))
    text = message.message.encode()[:_MOST_STATUS_TEXT_BYTES].decode(errors="ignore")
    status = status_pb2.Status(code=message.code, message=text)
    bad_request = error_details_pb2.BadRequest()
    for each in message.field_violations:
        if bad_request.ByteSize() + each.ByteSize() < _MOST_STATUS_DETAIL_BYTES:
            bad_request.field_violations.add(field=each.field, description=each.description)
    if bad_request.field_violations:
        status.details.add().Pack(bad_request)
    if isinstance(error, OverloadError):  # gRPC gives the same code for a message that is too large, without this
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 1}))
    return rpc_status.to_status(status)


def parse(kind: type[_Message], body: bytes) -> _Message:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InputError.on("", "the message is malformed, or nested more than 100 deep") from None


def _request(message: pb.DecideRequest) -> Request:
    return Request(
        policy=message.policy,
        inputs=_values(message.inputs),
        observed=_values(message.observed),
        request_id=message.request_id,
        subject_id=message.subject_id,
        account_id=message.account_id,
        as_of=_time(message, "as_of"),
        previous_decision_id=message.previous_decision_id,
        dry_run=message.dry_run,
    )


def _values(struct: Struct) -> dict[str, Any]:
    if len(struct.fields) > MOST_ITEMS:  # the handler refuses it by its size, so the rest need not be read
        return dict.fromkeys(islice(struct.fields, MOST_ITEMS + 1))
    return to_dict(struct)


def _time(message: Any, field: str) -> int | None:
    if not message.HasField(field):
        return None
    timestamp = getattr(message, field)
    return int(timestamp.seconds * 1_000_000 + timestamp.nanos // 1000)


def _wrap_outcomes(records: list[replies.Fields]) -> None:
    for record in records:
        for outcome in record["outcome_history"]:
            outcome["value"] = _wrapped(outcome["value"])


def _wrapped(plain: Any) -> Value:
    """A message's constructor takes a dict for a Struct and a datetime for a Timestamp, but nothing plain for a Value."""
    struct = Struct()
    struct["value"] = plain
    return struct.fields["value"]
