"""A Python client with deadlines, retries and request ids."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from decision.client import status
from decision.client.replies import Reply
from decision.client.requests import aware, decide_message, event_message, item_or_error, outcome_message, with_text_ids
from decision.client.streaming import ResumingStream, retry_pauses
from decision.errors import DecisionError, ServiceError
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub

_ITEMS_PER_CALL = 1000
_BYTES_PER_CALL = 8 * 2**20
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of a name
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 500),  # by default, new pods would not be looked for in 30 seconds
    ("grpc.enable_http_proxy", 0),  # account data in plain text must not follow a stray proxy setting
]
File = str | PathLike[str]
_Response = TypeVar("_Response")


class Client:
    """Calls a `decision serve` server over gRPC.

    A call to a server that is unavailable or overloaded is tried again until `timeout` seconds have passed. Each
    request gets a request id, so a repeat is never decided twice. Several threads may share one client.

    Args:
        address: The server's HOST:PORT. Calls are spread over all the addresses that the host name has.
        timeout: How many seconds one call may take, with its retries. A large batch is sent in parts, and each part
            has this long.
        token: A bearer token from `decision token`. It is sent only over TLS or to this machine.
        tls: Whether to use TLS and trust the usual certificate authorities.
        ca: A PEM file with your own certificate authority. It implies `tls`.
        cert: A PEM file with this client's certificate, for mutual TLS.
        key: A PEM file with that certificate's private key.

    Example:
        >>> import decision
        >>> with decision.Client(client.address, timeout=30) as connected:
        ...     len(connected.list_policies())
        3
    """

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
        if tls or ca or cert or key:
            if bool(cert) != bool(key):
                raise ServiceError("mutual TLS needs both cert and key")
            credentials = grpc.ssl_channel_credentials(_read_pem(ca), _read_pem(key), _read_pem(cert))
            self._channel = grpc.secure_channel(address, credentials, _OPTIONS)
        elif token and not re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", address):
            raise ServiceError("a token is sent only over TLS or to this machine: pass tls=True or ca=")
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        self.address = address
        self._stub = DecisionServiceStub(self._channel)
        self._timeout = timeout
        self._metadata = (("authorization", f"Bearer {token.strip()}"),) if token else None

    def decide(self, policy: str, inputs: Mapping[str, Any] | None = None, **fields: Any) -> Reply:
        """Decides one account. The decision is on disk when this returns.

        Args:
            policy: The name of the policy.
            inputs: The account's values, by the names of the policy's inputs.
            **fields: Any of `subject_id` (the person or business), `account_id`, `request_id` (by default a new one),
                `observed` (earlier choices and findings), `as_of` (a datetime with a time zone),
                `previous_decision_id` (for a follow-up) and `dry_run` (to decide without logging).

        Returns:
            The decision, with the fields of the `Decision` message.

        Raises:
            InputError: An input is missing or wrong.
            NotFoundError: There is no such policy.
            ConflictError: The request id was already used for other content.

        Example:
            >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
            ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> client.decide("fraud", purchase, subject_id="c-1001").action
            'approve'
        """
        return Reply(self._call(self._stub.Decide, decide_message(policy, inputs, **fields)).decision)

    def decide_batch(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply | DecisionError]:
        """Decides many accounts, in calls of up to 1,000.

        Args:
            requests: For each account, a dict of the arguments of `decide`.

        Returns:
            The decisions in the same order. A bad request has its error in its place.

        Example:
            >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
            ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> good, bad = client.decide_batch([
            ...     {"policy": "fraud", "inputs": purchase, "subject_id": "c-1002"},
            ...     {"policy": "fraud", "inputs": {}, "subject_id": "c-1003"},
            ... ])
            >>> good.action, type(bad).__name__
            ('approve', 'InputError')
        """
        results = self._in_parts(self._stub.DecideBatch, pb.DecideBatchRequest, "requests", decide_message, requests)
        return [result if isinstance(result, DecisionError) else Reply(result.decision) for result in results]

    def decide_stream(self, requests: Iterable[Mapping[str, Any]]) -> Iterator[Reply | DecisionError]:
        """Decides accounts as they come, for example from a queue, and yields each decision once it is on disk.

        If the connection is lost, the unanswered requests are sent again under the same request ids, so none is
        decided twice. To be as safe when your own program restarts, give each request a `request_id` of your own.

        Args:
            requests: For each account, a dict of the arguments of `decide`. The iterable may block and need not end.
                It is read on another thread, about 1,000 requests ahead of the results at most.

        Yields:
            The decisions in the same order. A bad request has its error in its place.

        Raises:
            ServiceError: A request got no result within the client's timeout.
            AccessError: The token does not allow `DecideStream`, or has been revoked.

        Example:
            >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
            ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> requests = ({"policy": "fraud", "inputs": purchase, "subject_id": f"c-200{n}"} for n in range(3))
            >>> [made.action for made in client.decide_stream(requests)]
            ['approve', 'approve', 'approve']
        """
        open_stream = partial(self._stub.DecideStream, metadata=self._metadata)
        prepared = (item_or_error(decide_message, each) for each in requests)
        with closing(ResumingStream(open_stream, prepared, self._timeout).results()) as results:
            for result in results:
                if isinstance(result, DecisionError):
                    yield result
                else:
                    yield status.from_message(result.error) if result.HasField("error") else Reply(result.decision)

    def record_outcome(
        self,
        decision_id: str = "",
        values: Mapping[str, Any] | None = None,
        observed_at: datetime | None = None,
        *,
        request_id: str = "",
        policy: str = "",
    ) -> int:
        """Reports what happened after a decision.

        Args:
            decision_id: The id of the decision.
            values: Outcomes that the policy declares, by name. None withdraws an earlier value.
            observed_at: When these values held. By default, now.
            request_id: In place of `decision_id`, the id of the request, whichever caller sent it.
            policy: With `request_id`, the policy, if two were sent the same id.

        Returns:
            How many of the values were new.

        Example:
            >>> import json, pathlib
            >>> application = json.loads(pathlib.Path("policies/origination/account.json").read_text())
            >>> made = client.decide("origination", application, subject_id="c-1010")
            >>> client.record_outcome(made.id, {"was_fraud": False})
            1
        """
        about = {"decision_id": decision_id, "request_id": request_id, "policy": policy}
        return _only(self.record_outcomes([{**about, "values": values, "observed_at": observed_at}]))

    def record_outcomes(self, outcomes: Iterable[Mapping[str, Any]]) -> list[int | DecisionError]:
        """Reports the outcomes of many decisions.

        Args:
            outcomes: For each decision, a dict of the arguments of `record_outcome`.

        Returns:
            For each, how many of its values were new. A bad one has its error in its place.

        Example:
            >>> import json, pathlib
            >>> application = json.loads(pathlib.Path("policies/origination/account.json").read_text())
            >>> made = client.decide("origination", application, subject_id="c-1010")
            >>> client.record_outcomes([{"decision_id": made.id, "values": {"was_fraud": False, "profit": 120}}])
            [2]
        """
        results = self._in_parts(
            self._stub.RecordOutcomes, pb.RecordOutcomesRequest, "outcomes", outcome_message, outcomes
        )
        return [result if isinstance(result, DecisionError) else result.recorded for result in results]

    def record_event(self, kind: str, **fields: Any) -> bool:
        """Reports something that happened to a customer, or what became of a recommended contact.

        Args:
            kind: What happened, such as "call" or "cease". With `decision_id`, "confirm" says that the recommended
                contact was made, and "release" that it will not be.
            **fields: Any of `subject_id`, `account_id`, `decision_id`, `time` (by default, now), `amount`,
                `ids` and `values` (each a dict by name), `result` (how a call ended) and `event_id` (by default a new one).

        Returns:
            True if the event was new, and False if it had been reported before.

        Example:
            >>> client.record_event("cease", subject_id="c-1004")
            True
        """
        return _only(self.record_events([{"kind": kind, **fields}]))

    def record_events(self, events: Iterable[Mapping[str, Any]]) -> list[bool | DecisionError]:
        """Reports many events.

        Args:
            events: For each event, a dict of the arguments of `record_event`.

        Returns:
            For each, whether it was new. A bad one has its error in its place.

        Example:
            >>> client.record_events([{"kind": "call", "subject_id": "c-1005", "result": "voicemail"}])
            [True]
        """
        results = self._in_parts(self._stub.RecordEvents, pb.RecordEventsRequest, "events", event_message, events)
        return [result if isinstance(result, DecisionError) else result.recorded for result in results]

    def check_contact(self, decision_id: str, as_of: datetime | None = None) -> Reply:
        """Checks that a recommended contact is still lawful. Call it just before you dial or send.

        Args:
            decision_id: The id of the decision that recommended the contact.
            as_of: A time at which the contact must be lawful as well. It is always checked at the real time.

        Returns:
            A reply with `allowed`, the `reasons` against the contact, `valid_until` and `opens_at`.

        Example:
            >>> import json, pathlib
            >>> purchase = json.loads(pathlib.Path("policies/fraud/account.json").read_text())["inputs"]
            >>> made = client.decide("fraud", purchase, subject_id="c-1006")
            >>> made.action, client.check_contact(made.id).allowed
            ('contact', True)
        """
        request = pb.CheckContactRequest(decision_id=decision_id, as_of=aware(as_of, "as_of"))
        return Reply(self._call(self._stub.CheckContact, request))

    def get_decision(self, decision_id: str) -> Reply:
        """Reads a logged decision.

        Args:
            decision_id: The id of the decision.

        Returns:
            The decision, with its inputs and the outcomes reported so far.

        Example:
            >>> import json, pathlib
            >>> application = json.loads(pathlib.Path("policies/origination/account.json").read_text())
            >>> made = client.decide("origination", application, subject_id="c-1010")
            >>> client.get_decision(made.id).inputs["amount"]
            10000.0
        """
        return Reply(self._call(self._stub.GetDecision, pb.GetDecisionRequest(id=decision_id)).decision)

    def explain(self, decision_id: str) -> Reply:
        """Reads the whole case of a logged decision, and works out how close the decision was.

        Args:
            decision_id: The id of the decision.

        Returns:
            A reply with the `decision`, the case's `steps` and `events`, the `break_evens` of the scores, the value of
            a review's `information`, and the smallest `changes` of inputs that would alter the outcome.

        Example:
            >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
            ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> made = client.decide("fraud", purchase, subject_id="c-1007")
            >>> client.explain(made.id).break_evens[0].model
            'fraud'
        """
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
        """Logs that a person took another option than the one recommended.

        Args:
            decision_id: The id of the decision that is replaced.
            option: The name of the option that the person took.
            who: The person.
            why: Their reason, for the record. The customer is not told this.
            customer_reason: The first reason that the customer is given. An adverse option needs one.
            as_of: The time at which the rules are checked. By default, the later of now and the decision's `as_of`.

        Returns:
            A new decision, with an id of its own.

        Raises:
            ForbiddenError: A legal rule forbids the option, or the decision has expired or already has a successor.

        Example:
            >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
            ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> made = client.decide("fraud", purchase, subject_id="c-1008")
            >>> client.record_override(made.id, "block", "analyst-7", "The terminal is known to be compromised",
            ...                        customer_reason="The purchase looked unusual").option
            'block'
        """
        request = pb.RecordOverrideRequest(
            decision_id=decision_id,
            option=option,
            who=who,
            why=why,
            customer_reason=customer_reason,
            as_of=aware(as_of, "as_of"),
        )
        return Reply(self._call(self._stub.RecordOverride, request).decision)

    def list_decisions(
        self, since: datetime | None = None, until: datetime | None = None, **fields: Any
    ) -> Iterator[Reply]:
        """Finds logged decisions, and fetches them a page at a time.

        Args:
            since: Only decisions made at or after this time.
            until: Only decisions made before this time.
            **fields: Any of `subject_id`, `policy`, `action`, `page_size` and `open_only` (only decisions that have
                not been followed up or overridden, and have not expired).

        Yields:
            The decisions, oldest first, as `get_decision` gives them.

        Example:
            >>> import json, pathlib
            >>> application = json.loads(pathlib.Path("policies/origination/account.json").read_text())
            >>> made = client.decide("origination", application, subject_id="c-1009")
            >>> [each.id for each in client.list_decisions(subject_id="c-1009")] == [made.id]
            True
        """
        request = pb.ListDecisionsRequest(
            since=aware(since, "since"), until=aware(until, "until"), **with_text_ids(fields)
        )
        while True:
            page = self._call(self._stub.ListDecisions, request)
            yield from map(Reply, page.decisions)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def list_policies(self) -> list[Reply]:
        """Describes the policies that this caller may use.

        Returns:
            Each policy's `name`, `version`, `description`, `currency`, `inputs`, `options` and `outcomes`.

        Example:
            >>> sorted(policy.name for policy in client.list_policies())
            ['collections', 'fraud', 'origination']
        """
        return [Reply(policy) for policy in self._call(self._stub.ListPolicies, pb.ListPoliciesRequest()).policies]

    def close(self) -> None:
        """Closes the connection. A `with` block does this when it ends.

        Example:
            >>> import decision
            >>> connected = decision.Client(client.address)
            >>> connected.close()
        """
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _in_parts(
        self,
        method: Callable[..., Any],
        request: Callable[..., Any],
        field: str,
        build: Callable[..., Message],
        items: Iterable[Mapping[str, Any]],
    ) -> list[Any]:
        prepared = [item_or_error(build, each) for each in items]
        answers = (
            status.from_message(result.error) if result.HasField("error") else result
            for part in _parts(each for each in prepared if isinstance(each, Message))
            for result in self._call(method, request(**{field: part})).results
        )
        return [each if isinstance(each, DecisionError) else next(answers) for each in prepared]

    def _call(self, method: Callable[..., _Response], request: object) -> _Response:
        deadline = time.monotonic() + self._timeout
        pauses = retry_pauses()
        while True:
            try:
                return method(request, timeout=deadline - time.monotonic(), metadata=self._metadata)
            except grpc.RpcError as error:
                pause = next(pauses)
                if not status.is_temporary(error) or time.monotonic() + 2 * pause > deadline:
                    raise status.from_call(error) from None
            time.sleep(pause)


def _read_pem(file: File | None) -> bytes | None:
    try:
        return Path(file).read_bytes() if file else None
    except OSError as error:
        raise ServiceError(f"cannot read {file}: {error.strerror}") from None


def _parts(messages: Iterable[Message]) -> Iterator[list[Message]]:
    part: list[Message] = []
    part_bytes = 0
    for message in messages:
        part.append(message)
        part_bytes += message.ByteSize()
        if len(part) == _ITEMS_PER_CALL or part_bytes >= _BYTES_PER_CALL:
            yield part
            part = []
            part_bytes = 0
    if part:
        yield part


def _only(results: list[_Response | DecisionError]) -> _Response:
    if isinstance(results[0], DecisionError):
        raise results[0]
    return results[0]
