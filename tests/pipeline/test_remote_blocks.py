"""How rows are split into requests, against a gRPC server that imitates the limits and faults of model servers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from decision.inference.v1 import inference_pb2 as pb
from decision.pipeline import remote
from decision.pipeline.remote import call_remote
from decision.policy.text.schema import RemoteSpec

TRITON = "[request id: <id_unknown>] inference request batch-size must be <= {} for 'm'"


class ModelServer:
    """Scores a row with its first feature, and refuses a block that holds a NaN. `before` sees each request first."""

    def __init__(self, before, options):
        self.sizes = []
        self._before = before
        method = grpc.unary_unary_rpc_method_handler(
            self._infer, pb.InferRequest.FromString, pb.InferResponse.SerializeToString
        )
        handler = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", {"ModelInfer": method})
        self.server = grpc.server(ThreadPoolExecutor(8), [handler], options=options)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def score(self, features, deadline_ms=5000):
        names = [f"x{index}" for index in range(features.shape[1])]
        spec = RemoteSpec(address=self.address, model="m", features=names, output="y", deadline_ms=deadline_ms)
        return call_remote(spec, features)

    def _infer(self, request, context):
        [tensor] = request.inputs
        matrix = np.reshape(list(tensor.contents.fp64_contents), tensor.shape)
        self.sizes.append(len(matrix))
        self._before(matrix, context)
        if np.isnan(matrix).any():
            context.abort(grpc.StatusCode.INTERNAL, "NaN")
        response = pb.InferResponse(raw_output_contents=[matrix[:, 0].tobytes()])
        response.outputs.add(name="y", datatype="FP64", shape=[len(matrix)])
        return response


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(remote, "_limits", {})  # a port may be used again
    servers = []

    def start(before=lambda matrix, context: None, options=()):
        servers.append(ModelServer(before, options))
        return servers[-1]

    yield start
    for each in servers:
        each.server.stop(0)


def numbered(rows, columns=1):
    return np.arange(rows, dtype=float)[:, None].repeat(columns, axis=1)


def at_most(rows, message):
    def check(matrix, context):
        if len(matrix) > rows:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, message.format(rows))

    return check


def hang(context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()


def test_a_stated_batch_size_is_learnt_from_one_refusal(serve):
    server = serve(at_most(100, TRITON))
    for _ in range(2):
        assert server.score(numbered(5000)).tolist() == list(range(5000))
    assert server.sizes == [2000] + [100] * 100


def test_a_limit_that_is_not_stated_is_found_once(serve):
    server = serve(at_most(100, "too many"))
    assert server.score(numbered(5000)).tolist() == list(range(5000))
    assert sum(size > 100 for size in server.sizes) == 6
    server.sizes.clear()
    server.score(numbered(5000))
    assert 50 < max(server.sizes) <= 100


def test_a_limit_is_forgotten_in_time(serve, monkeypatch):
    server = serve(at_most(100, TRITON))
    monkeypatch.setattr(remote, "_LIMIT_KEPT_SECONDS", 0)
    for _ in range(2):
        assert server.score(numbered(150)).tolist() == list(range(150))
    assert server.sizes == [150, 100, 50] * 2


def test_a_small_message_limit_loses_no_row(serve):
    server = serve(options=[("grpc.max_receive_message_length", 50_000)])
    assert server.score(numbered(3000, 20)).tolist() == list(range(3000))


def test_neither_a_bad_row_nor_a_passing_error_is_taken_for_a_limit(serve):
    def fail_first(matrix, context):
        if len(server.sizes) == 1:
            context.abort(grpc.StatusCode.INTERNAL, "a passing error")

    server = serve(fail_first)
    assert server.score(numbered(2)).tolist() == [0, 1]
    assert np.isnan(server.score(np.array([[1], [np.nan], [3]]))).tolist() == [False, True, False]
    server.score(numbered(2000))
    assert server.sizes[-1] == 2000


@pytest.mark.parametrize("message", [TRITON, "too many"])
def test_threads_get_their_own_scores_whatever_the_limit_and_the_bad_rows(serve, message):
    server = serve(at_most(13, message))

    def check(seed):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(rng.integers(0, 200), 1))
        features[rng.random(len(features)) < 0.05] = np.nan
        np.testing.assert_array_equal(server.score(features), features[:, 0])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(18)))


@pytest.mark.parametrize("fault", [hang, lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "queue is full")])
def test_a_failed_request_loses_only_its_own_rows(serve, fault):
    server = serve(lambda matrix, context: matrix[0, 0] == 2000 and fault(context))
    unknown = np.isnan(server.score(numbered(10_000), deadline_ms=500))
    assert np.flatnonzero(unknown).tolist() == list(range(2000, 4000))


def test_a_model_too_slow_for_a_full_block_gets_smaller_ones(serve):
    server = serve(lambda matrix, context: len(matrix) > 600 and hang(context))
    unknown = np.isnan(server.score(numbered(6000), deadline_ms=500))
    assert np.flatnonzero(unknown).tolist() == list(range(2000))


def test_a_server_that_hangs_is_given_three_deadlines_in_all(serve):
    server = serve(lambda matrix, context: hang(context))
    assert np.isnan(server.score(numbered(100_000), deadline_ms=200)).all()
    assert 1 <= len(server.sizes) <= 3


def test_a_server_that_refuses_everything_is_given_up_on(serve, caplog):
    server = serve(lambda matrix, context: time.sleep(0.01))
    assert np.isnan(server.score(np.full((100_000, 1), np.nan), deadline_ms=200)).all()
    assert len(server.sizes) <= 61
    assert len(caplog.records) == 1
