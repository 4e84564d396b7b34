"""The client's side of DecideStream, which carries on where it was after a lost connection."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from decision.client import status
from decision.errors import DecisionError, ServiceError
from decision.v1 import decision_pb2 as pb

_MOST_UNANSWERED = 1000
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5
OpenStream = Callable[[Iterator[pb.DecideRequest]], Any]
Prepared = pb.DecideRequest | DecisionError  # a request, or why one could not be made


def retry_pauses() -> Iterator[float]:
    """They grow, and are partly random so that many clients do not come back at the same moment."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class _StreamAttempt:
    """One gRPC stream. A thread of its own receives, so that the wait for a result can have a time limit."""

    def __init__(self, open_stream: OpenStream, unanswered: Iterable[pb.DecideRequest]) -> None:
        self.to_send: SimpleQueue[pb.DecideRequest | None] = SimpleQueue()
        self.received: SimpleQueue[pb.DecideResult | grpc.RpcError | None] = SimpleQueue()
        for request in unanswered:
            self.to_send.put(request)
        self._call = open_stream(iter(self.to_send.get, None))
        threading.Thread(target=self._receive, daemon=True).start()

    def close(self) -> None:
        self.to_send.put(None)
        self._call.cancel()

    def _receive(self) -> None:
        try:
            for result in self._call:
                self.received.put(result)
            self.received.put(None)
        except grpc.RpcError as error:
            self.received.put(error)


class ResumingStream:
    """Keeps each request until its result has come, and sends those that are left again if the stream breaks.

    That is safe because every request has a request id: the server answers a repeat with the decision that it logged.
    """

    def __init__(self, open_stream: OpenStream, requests: Iterable[Prepared], timeout: float) -> None:
        self._open_stream = open_stream
        self._requests = requests
        self._timeout = timeout
        self._in_order: SimpleQueue[Prepared | None] = SimpleQueue()
        self._room = threading.Semaphore(_MOST_UNANSWERED)
        self._source_error: BaseException | None = None
        self._is_closed = False
        self._lock = threading.Lock()  # guards the next two
        self._unanswered: deque[pb.DecideRequest] = deque()
        self._attempt: _StreamAttempt | None = None

    def results(self) -> Generator[pb.DecideResult | DecisionError, None, None]:
        # The source may block, as a queue does, and that must not hold back the results that are ready.
        threading.Thread(target=self._send_all, daemon=True).start()
        try:
            while (prepared := self._in_order.get()) is not None:
                yield prepared if isinstance(prepared, DecisionError) else self._next_result()
                self._room.release()
            if self._source_error:
                raise self._source_error
        finally:
            self._is_closed = True
            self._room.release()
            self._end_attempt()

    def _send_all(self) -> None:
        try:
            for prepared in self._requests:
                if isinstance(prepared, pb.DecideRequest):
                    with self._lock:
                        self._unanswered.append(prepared)
                        if self._attempt:
                            self._attempt.to_send.put(prepared)
                self._in_order.put(prepared)
                self._room.acquire()
                if self._is_closed:
                    return
        except BaseException as error:
            self._source_error = error
        finally:
            self._in_order.put(None)

    def _next_result(self) -> pb.DecideResult:
        deadline = time.monotonic() + self._timeout
        pauses = retry_pauses()
        while True:
            with self._lock:
                attempt = self._attempt = self._attempt or _StreamAttempt(self._open_stream, self._unanswered)
            try:
                received = attempt.received.get(timeout=max(0, deadline - time.monotonic()))
            except Empty:
                raise ServiceError(f"DEADLINE_EXCEEDED: no result came within {self._timeout} seconds") from None
            if isinstance(received, pb.DecideResult):
                with self._lock:
                    self._unanswered.popleft()
                return received
            self._end_attempt()
            pause = next(pauses)
            if received is not None and (not status.is_temporary(received) or time.monotonic() + 2 * pause > deadline):
                raise status.from_call(received)
            time.sleep(pause)

    def _end_attempt(self) -> None:
        with self._lock:
            if self._attempt:
                self._attempt.close()
            self._attempt = None
