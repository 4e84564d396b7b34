"""A remote model that scores every row 0.1, when it is let."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc

from decision.inference.v1 import inference_pb2 as pb

POLICY = """
policy: remote
inputs: {amount: {type: number}}
events: {purchase: {amount: amount}}
history: {spent: {sum: purchase, days: 1}}
models: {risk: {remote: {address: "ADDRESS", model: risk, features: [amount, spent], output: y, deadline_ms: 10000}}}
decisions: {screen: {options: {approve: {action: approve}, review: {action: review}}, fallback: review}}
utilities: {gain: 1 - 2 * risk if screen == "approve" else 0}
"""


@contextmanager
def slow_model(seconds=0):
    """Gives a `policy` that calls it, the rows of its `calls`, and an event `may_answer` that is set at first."""
    model = SimpleNamespace(calls=[], may_answer=threading.Event())
    model.may_answer.set()

    def infer(body, _):
        rows = pb.InferRequest.FromString(body).inputs[0].shape[0]
        model.calls.append(rows)
        model.may_answer.wait()
        time.sleep(seconds)
        output = {"name": "y", "datatype": "FP64", "shape": [rows], "contents": {"fp64_contents": [0.1] * rows}}
        return pb.InferResponse(outputs=[output]).SerializeToString()

    handlers = {"ModelInfer": grpc.unary_unary_rpc_method_handler(infer)}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)]
    )
    model.policy = POLICY.replace("ADDRESS", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    try:
        yield model
    finally:
        model.may_answer.set()
        server.stop(0)
