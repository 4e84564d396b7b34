"""Calls a model on another server, over the Open Inference Protocol's gRPC API."""

import logging
import time
from functools import cache

import grpc
import numpy as np

from decision.circuit.kernel import Reals
from decision.inference.v1 import inference_pb2 as pb
from decision.policy.text.schema import RemoteSpec

_log = logging.getLogger("decision.remote")
_ROWS_PER_CALL = 2000
_TYPES = {"FP32": ("<f4", "fp32_contents"), "FP64": ("<f8", "fp64_contents")}
# With these, the server may be objecting to one row, such as a missing value that it cannot take.
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)


def call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    """One score a row, unknown where the server gave none. It never raises."""
    scores = np.full(len(features), np.nan)
    for first in range(0, len(features), _ROWS_PER_CALL):
        rows = slice(first, first + _ROWS_PER_CALL)
        try:
            _fill(scores[rows], spec, features[rows], time.monotonic() + spec.deadline_ms / 1000)
        except (grpc.RpcError, ValueError) as error:
            # The server's own message may quote an account's values, so only its code is logged.
            cause = error.code().name if isinstance(error, grpc.RpcError) else error
            _log.warning("the model '%s' at %s failed: %s", spec.model, spec.address, cause)
            break
    return np.where(np.isfinite(scores), scores, np.nan)


def _fill(scores: Reals, spec: RemoteSpec, features: Reals, deadline: float) -> None:
    """Halves a refused block until the rows at fault stand alone, so that they do not degrade the others."""
    try:
        scores[:] = _infer(spec, features, deadline)
    except grpc.RpcError as error:
        if error.code() not in _REFUSALS:
            raise
        if len(features) == 1:
            _log.warning("the model '%s' at %s refused a row: %s", spec.model, spec.address, error.code().name)
            return
        for half in (slice(len(features) // 2), slice(len(features) // 2, None)):
            _fill(scores[half], spec, features[half], deadline)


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
