"""A Python client with deadlines, retries and request ids."""

import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.struct_pb2 import Struct

from decision.client import status
from decision.client.replies import Reply
from decision.errors import DecisionError, InputError, ServiceError, shown
from decision.files import read_text
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub

_ITEMS_PER_CALL = 1000
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of a name
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),  # account data in plain text must not follow a stray proxy setting
]
File = str | PathLike[str]
_Response = TypeVar("_Response")


class Client:
    """Each call is tried until `timeout` seconds have passed. Its request id makes that safe."""

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        timeout: float = 10.0,
        *,
        token: str | None = None,
        tls: bool = False,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        """`tls` trusts the usual authorities, and `ca` your own. `cert` and `key` are for mutual TLS."""
        if tls or ca or cert or key:
            if bool(cert) != bool(key):
                raise ServiceError("mutual TLS needs both cert and key")
            pems = (read_text(Path(each), ServiceError).encode() if each else None for each in (ca, key, cert))
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), _OPTIONS)
        elif token and not re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", address):
            raise ServiceError("a token is sent only over TLS or loopback: pass tls=True or ca=")
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = DecisionServiceStub(self._channel)
        self._timeout, self._metadata = timeout, [("authorization", f"Bearer {token.strip()}")] if token else None

    def decide(self, policy: str, inputs: Mapping[str, Any] | None = None, **fields: Any) -> Reply:
        """`fields` are the other fields of `DecideRequest`, such as `subject_id` and `observed`."""
        return Reply(self._call(self._stub.Decide, _decide_request(policy, inputs, **fields)).decision)

    def decide_batch(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply | DecisionError]:
        """Each request holds the arguments of `decide`. A bad one gets its error in its place."""
        results = self._in_parts(
            self._stub.DecideBatch, pb.DecideBatchRequest, "requests", [_decide_request(**each) for each in requests]
        )
        return [result if isinstance(result, DecisionError) else Reply(result.decision) for result in results]

    def record_outcome(self, decision_id: str, values: Mapping[str, Any], observed_at: datetime | None = None) -> int:
        """Returns how many of the values were new."""
        return _only(self.record_outcomes([{"decision_id": decision_id, "values": values, "observed_at": observed_at}]))

    def record_outcomes(self, outcomes: Iterable[Mapping[str, Any]]) -> list[int | DecisionError]:
        """Each outcome holds the arguments of `record_outcome`. A bad one gets its error in its place."""
        results = self._in_parts(
            self._stub.RecordOutcomes, pb.RecordOutcomesRequest, "outcomes", [_outcome(**each) for each in outcomes]
        )
        return [result if isinstance(result, DecisionError) else result.recorded for result in results]

    def record_event(self, kind: str, **fields: Any) -> bool:
        """`fields` are the other fields of `Event`. Returns whether it was new."""
        return _only(self.record_events([{"kind": kind, **fields}]))

    def record_events(self, events: Iterable[Mapping[str, Any]]) -> list[bool | DecisionError]:
        messages = [
            pb.Event(**{"event_id": uuid.uuid4().hex, **_with_text_ids(each), "time": _aware(each.get("time"), "time")})
            for each in events
        ]
        results = self._in_parts(self._stub.RecordEvents, pb.RecordEventsRequest, "events", messages)
        return [result if isinstance(result, DecisionError) else result.recorded for result in results]

    def check_contact(self, decision_id: str, as_of: datetime | None = None) -> Reply:
        return Reply(
            self._call(
                self._stub.CheckContact, pb.CheckContactRequest(decision_id=decision_id, as_of=_aware(as_of, "as_of"))
            )
        )

    def get_decision(self, decision_id: str) -> Reply:
        return Reply(self._call(self._stub.GetDecision, pb.GetDecisionRequest(id=decision_id)).decision)

    def explain(self, decision_id: str) -> Reply:
        return Reply(self._call(self._stub.Explain, pb.ExplainRequest(id=decision_id)))

    def record_override(
        self,
        decision_id: str,
        option: str,
        who: str,
        why: str,
        customer_reason: str = "",
        as_of: datetime | None = None,
    ) -> Reply:
        request = pb.RecordOverrideRequest(
            decision_id=decision_id,
            option=option,
            who=who,
            why=why,
            customer_reason=customer_reason,
            as_of=_aware(as_of, "as_of"),
        )
        return Reply(self._call(self._stub.RecordOverride, request).decision)

    def list_decisions(
        self, since: datetime | None = None, until: datetime | None = None, **fields: Any
    ) -> Iterator[Reply]:
        """Through all pages. `fields` are the other fields of `ListDecisionsRequest`, such as `subject_id`."""
        request = pb.ListDecisionsRequest(
            since=_aware(since, "since"), until=_aware(until, "until"), **_with_text_ids(fields)
        )
        while True:
            page = self._call(self._stub.ListDecisions, request)
            yield from map(Reply, page.decisions)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def list_policies(self) -> list[Reply]:
        return [Reply(policy) for policy in self._call(self._stub.ListPolicies, pb.ListPoliciesRequest()).policies]

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _in_parts(
        self, method: Callable[..., Any], request: Callable[..., Any], field: str, items: list[Any]
    ) -> list[Any]:
        return [
            status.from_message(result.error) if result.HasField("error") else result
            for first in range(0, len(items), _ITEMS_PER_CALL)
            for result in self._call(method, request(**{field: items[first : first + _ITEMS_PER_CALL]})).results
        ]

    def _call(self, method: Callable[..., _Response], request: object) -> _Response:
        deadline, pause = time.monotonic() + self._timeout, 0.02
        while True:
            try:
                return method(request, timeout=deadline - time.monotonic(), metadata=self._metadata)
            except grpc.RpcError as error:
                if not _may_pass(error) or time.monotonic() + 2 * pause > deadline:
                    raise status.from_call(error) from None
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 0.5)


def _may_pass(error: grpc.RpcError) -> bool:
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return "larger than" not in (error.details() or "")
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)  # as a flooded server answers


def _only(results: list[_Response | DecisionError]) -> _Response:
    if isinstance(results[0], DecisionError):
        raise results[0]
    return results[0]


def _decide_request(
    policy: str = "",
    inputs: Mapping[str, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
    request_id: str = "",
    as_of: datetime | None = None,
    **fields: Any,
) -> pb.DecideRequest:
    request = pb.DecideRequest(
        policy=policy, request_id=request_id or uuid.uuid4().hex, as_of=_aware(as_of, "as_of"), **_with_text_ids(fields)
    )
    _fill(request.inputs, inputs or {}, "inputs")
    _fill(request.observed, observed or {}, "observed")
    return request


def _with_text_ids(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An id may be a number, as a data frame gives it. The server reads 9001.0 as 9001, and NaN is no id."""
    numbers = {name: fields.get(name) for name in ("subject_id", "account_id")}
    texts = {
        name: "" if each != each else str(each) for name, each in numbers.items() if isinstance(each, Real | Decimal)
    }
    return {**fields, **texts}


def _outcome(decision_id: str, values: Mapping[str, Any], observed_at: datetime | None = None) -> pb.Outcome:
    outcome = pb.Outcome(decision_id=decision_id, observed_at=_aware(observed_at, "observed_at"))
    _fill(outcome.values, values, "values")
    return outcome


def _aware(moment: datetime | None, field: str) -> Any:
    if moment is not None and moment.tzinfo is None:
        raise InputError.on(field, f"{field} needs a time zone")
    return moment


def _fill(struct: Struct, values: Mapping[str, Any], group: str) -> None:
    fields = struct.fields
    for name, sent in values.items():
        if type(sent) in (float, int):  # most are, and this is three times as fast
            fields[name].number_value = sent
            continue
        value = sent.item() if hasattr(sent, "item") else sent  # NumPy's scalars
        if value is None or isinstance(value, str | bool):
            struct[name] = value
        elif isinstance(value, date):
            struct[name] = value.isoformat()
        elif isinstance(value, list | tuple):
            struct[name] = list(map(str, value))
        elif isinstance(value, Real | Decimal):
            struct[name] = float(value)
        else:
            raise InputError.on(
                f"{group}.{name}",
                f"{name} must be a number, text, true or false, a time or a list of zones, not {shown(value)}",
            )
