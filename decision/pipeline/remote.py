"""Calls a model on another server, over the Open Inference Protocol's gRPC API."""

import logging
import re
import time
from functools import cache
from typing import NamedTuple

import grpc
import numpy as np

from decision.circuit.kernel import Reals
from decision.inference.v1 import inference_pb2 as pb
from decision.policy.text.schema import RemoteSpec

_log = logging.getLogger("decision.remote")
_MOST_ROWS = 2000
_MOST_BYTES = 1 << 20  # well within the 4 MB that MLServer, like most gRPC servers, accepts by default
_DEADLINES_WITHOUT_A_SCORE = 3  # then the server is taken to be down
_LIMIT_KEPT_SECONDS = 600  # the model may be deployed again with a higher limit
_TYPES = {"FP32": ("<f4", "fp32_contents"), "FP64": ("<f8", "fp64_contents")}
# With these, the server may be objecting to the request's size, or to one row, such as one with a missing value.
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)
_TRITON_LIMIT = re.compile(r"batch-size must be <= ([1-9]\d{0,8})")


class _Limit(NamedTuple):
    rows: int
    expires_at: float


# By address, model and version. Threads only read or replace whole entries, so it needs no lock.
_limits: dict[tuple[str, str, str], _Limit] = {}


def call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    """One score a row, unknown where the server gave none. It never raises, and threads may call it at once."""
    return _Scoring(spec, features).run()


class _Scoring:
    """Sends a matrix in blocks of rows, in order. Each block has the model's deadline, which its halves share."""

    def __init__(self, spec: RemoteSpec, features: Reals) -> None:
        self._spec = spec
        self._features = features
        self._scores = np.full(len(features), np.nan)
        self._next_row = 0
        self._scored_at = time.monotonic()
        self._largest_scored = 0
        self._causes: set[str] = set()
        self._model = (spec.address, spec.model, spec.version)
        row_bytes = features.shape[1] * np.dtype(_TYPES[spec.datatype][0]).itemsize
        self._block_rows = min(_MOST_ROWS, max(1, _MOST_BYTES // row_bytes))
        if (limit := _limits.get(self._model)) and time.monotonic() < limit.expires_at:
            self._block_rows = min(self._block_rows, limit.rows)

    def run(self) -> Reals:
        seconds = self._spec.deadline_ms / 1000
        while self._next_row < len(self._features):
            give_up_at = self._scored_at + _DEADLINES_WITHOUT_A_SCORE * seconds
            if time.monotonic() >= give_up_at:
                break
            rows = range(self._next_row, len(self._features))[: self._block_rows]
            try:
                self._score(rows, min(time.monotonic() + seconds, give_up_at))
            except ValueError as error:  # the policy does not fit the model, so no other block would fare better
                self._causes.add(str(error))
                break
            except grpc.RpcError as error:
                # The server's own message may quote an account's values, so only its code is logged.
                self._causes.add(error.code().name)
                self._next_row = rows.stop
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:  # the model may be too slow for so many rows
                    self._block_rows = min(self._block_rows, max(1, len(rows) // 4, self._largest_scored))
        known = np.isfinite(self._scores)
        if self._causes and not known.all():
            _log.warning(
                "the model '%s' at %s gave no score for %d of %d rows: %s",
                self._spec.model,
                self._spec.address,
                np.count_nonzero(~known),
                len(known),
                "; ".join(sorted(self._causes)),
            )
        return np.where(known, self._scores, np.nan)

    def _score(self, rows: range, deadline: float) -> bool:
        """Halves a refused block until it is small enough, or the rows at fault stand alone.

        Returns whether the block was accepted whole. If a limit is found, the rows not yet sent are left to `run`.
        """
        refusal = self._send(rows, deadline)
        if refusal is None:
            return True
        if len(rows) == 1:
            if refusal.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:  # it is overloaded, so more halves would not help
                raise refusal
            self._causes.add(refusal.code().name)
            self._next_row = rows.stop
            return False
        if (stated := _TRITON_LIMIT.search(refusal.details() or "")) and int(stated[1]) < len(rows):
            self._learn_limit(int(stated[1]))
            return False
        middle = (len(rows) + 1) // 2
        is_first_accepted = self._score(rows[:middle], deadline)
        if len(rows) > self._block_rows:
            return False
        is_second_accepted = self._score(rows[middle:], deadline)
        # No row is at fault if both halves pass. A second refusal then tells a limit from a passing error.
        if is_first_accepted and is_second_accepted and self._send(rows, deadline) is not None:
            self._learn_limit(middle)
        return False

    def _send(self, rows: range, deadline: float) -> grpc.RpcError | None:
        """Keeps the rows' scores, or returns the server's refusal. Any other failure is raised."""
        block = slice(rows.start, rows.stop)
        try:
            self._scores[block] = _infer(self._spec, self._features[block], deadline)
        except grpc.RpcError as error:
            if error.code() in _REFUSALS:
                return error
            raise
        self._next_row = rows.stop
        self._scored_at = time.monotonic()
        self._largest_scored = max(self._largest_scored, len(rows))
        return None

    def _learn_limit(self, rows: int) -> None:
        self._block_rows = rows
        _limits[self._model] = _Limit(rows, time.monotonic() + _LIMIT_KEPT_SECONDS)


def _infer(spec: RemoteSpec, features: Reals, deadline: float) -> Reals:
    request = pb.InferRequest(model_name=spec.model, model_version=spec.version)
    request.outputs.add(name=spec.output)
    tensor = request.inputs.add(name=spec.input, datatype=spec.datatype, shape=features.shape)
    getattr(tensor.contents, _TYPES[spec.datatype][1]).extend(features.ravel().tolist())
    response = _method(spec.address, spec.tls)(request, timeout=deadline - time.monotonic())
    for index, output in enumerate(response.outputs):
        if output.name == spec.output and output.datatype in _TYPES:
            dtype, field = _TYPES[output.datatype]
            raw = response.raw_output_contents[index : index + 1]
            values = np.frombuffer(raw[0], dtype) if raw else np.array(getattr(output.contents, field))
            columns, rest = divmod(len(values), len(features))
            if rest or output.shape[:1] != [len(features)]:
                raise ValueError(f"it answered {len(features)} rows with the shape {list(output.shape)}")
            if (columns != 1 and spec.column is None) or (spec.column or 0) >= columns:
                raise ValueError(f"its output has {columns} columns: say which is the score with `column`")
            return np.asarray(values.reshape(-1, columns)[:, spec.column or 0], np.float64)
    raise ValueError(f"it has no FP32 or FP64 output named '{spec.output}'")


@cache
def _method(address: str, tls: bool) -> "grpc.UnaryUnaryMultiCallable[pb.InferRequest, pb.InferResponse]":
    options = [("grpc.max_reconnect_backoff_ms", 1000), ("grpc.enable_http_proxy", 0)]
    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials(), options)
        if tls
        else grpc.insecure_channel(address, options)
    )
    return channel.unary_unary(
        "/inference.GRPCInferenceService/ModelInfer", pb.InferRequest.SerializeToString, pb.InferResponse.FromString
    )
