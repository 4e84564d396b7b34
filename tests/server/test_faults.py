import itertools
import resource
import signal
import subprocess
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import psutil
import psycopg
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from benchmarks import faults
from benchmarks.faults import PATIENCE_SECONDS, Answer, audit
from decision.server.lifecycle.child import running_server
from decision.server.lifecycle.readiness import SERVICE
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.postgres import Cluster, query
from tests.server.calls import eventually

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


@pytest.fixture(scope="module")
def cluster(programs):
    """Not the shared one, as these tests kill it."""
    with Cluster() as own:
        yield own


@pytest.fixture
def dial(tmp_path):
    (tmp_path / "dial.yaml").write_text(faults.POLICY)
    return tmp_path / "dial.yaml"


def connect(address):
    """A connection of its own, which may reach any worker."""
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)])


def is_serving(address, service=SERVICE):
    with connect(address) as channel:
        reply = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=PATIENCE_SECONDS)
    return reply.status == HealthCheckResponse.SERVING


class Calls:
    """Each is tried once, so that every error shows."""

    def __init__(self, address):
        self.address = address
        self.answers = defaultdict(set)
        self.errors = []
        self._numbers = itertools.count()

    def one(self, channel=None):
        if channel is None:
            with connect(self.address) as own:
                return self.one(own)
        number = next(self._numbers)
        request = pb.DecideRequest(policy="dial", request_id=f"r{number}", subject_id=f"s{number // 8}")
        try:
            made = DecisionServiceStub(channel).Decide(request, timeout=PATIENCE_SECONDS).decision
        except grpc.RpcError as error:
            self.errors.append(error.code())
            return False
        self.answers[request.request_id].add(Answer(made.id, request.subject_id, made.option, made.policy_version))
        return True

    @contextmanager
    def steadily(self, callers=4):
        ending = threading.Event()

        def call():
            with connect(self.address) as channel:
                while not ending.wait(0.02):
                    self.one(channel)

        with ThreadPoolExecutor(callers) as pool:
            tasks = [pool.submit(call) for _ in range(callers)]
            try:
                yield
            finally:
                ending.set()
        for task in tasks:
            task.result()

    def await_answers(self, more=20):
        goal = len(self.answers) + more
        eventually(lambda: len(self.answers) >= goal, "calls are answered")

    def await_outage(self):
        goal = len(self.errors) + 20
        eventually(lambda: len(self.errors) >= goal, "calls fail")
        eventually(lambda: not is_serving(self.address), "readiness fails")
        assert is_serving(self.address, "liveness")

    def await_recovery(self):
        eventually(lambda: is_serving(self.address), "it is ready again")
        self.await_answers()


def test_killing_replicas_and_the_database_loses_and_doubles_nothing(cluster, tmp_path):
    counts, violations = faults.run(cluster, tmp_path, rounds=3)
    assert violations == []
    assert (counts["replica kills"], counts["database kills"]) == (2, 1)
    assert counts["versions served"] > 3
    assert all(counts.values()), counts


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("mounting a tmpfs is not permitted")
    yield folder
    subprocess.run(["umount", folder], check=True)


def survives(shortage, dial, store):
    with running_server([dial], store) as server:
        calls = Calls(server.address)
        with calls.steadily():
            calls.await_answers()
            with shortage(server.process):
                calls.await_outage()
            calls.await_recovery()
        server.process.kill()  # so that only what reached the file counts
    assert set(calls.errors) == {UNAVAILABLE}
    assert audit(store, calls.answers) == []
    assert query(store, "PRAGMA integrity_check") == [("ok",)]


def test_a_full_disk_gives_errors_and_no_loss(dial, small_disk):
    @contextmanager
    def no_space(_):
        with (small_disk / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError, match="No space"):
            while True:
                ballast.write(bytes(2**16))
        yield
        (small_disk / "ballast").unlink()

    survives(no_space, dial, small_disk / "journal.db")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can change another process's limits")
def test_a_file_that_may_not_grow_gives_errors_and_no_loss(dial, tmp_path):
    """Stands in for a full disk where nothing may be mounted."""

    @contextmanager
    def size_limit(process):
        soft, hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, ((tmp_path / "journal.db-wal").stat().st_size, hard))
        yield
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (soft, hard))

    survives(size_limit, dial, tmp_path / "journal.db")


@contextmanager
def stopped(cluster):
    cluster.process.send_signal(signal.SIGINT)  # PostgreSQL's fast shutdown
    cluster.process.wait()
    try:
        yield
    finally:
        cluster.start()


def test_readiness_follows_the_database_when_idle_and_when_busy(cluster, dial):
    with running_server([dial], store := cluster.new_database()) as server:
        with stopped(cluster):
            eventually(lambda: not is_serving(server.address), "an idle server notices")
            assert not is_serving(server.address, "")
            assert is_serving(server.address, "liveness")
        eventually(lambda: is_serving(server.address), "an idle server recovers")
        calls = Calls(server.address)
        assert calls.one()
        with calls.steadily():
            calls.await_answers()
            with stopped(cluster):
                calls.await_outage()
            calls.await_recovery()
    assert set(calls.errors) == {UNAVAILABLE}
    assert audit(store, calls.answers) == []
    assert query(store, "SELECT count(*) FROM acts WHERE kind = 'recover'")[0][0] >= 2


def test_readiness_fails_while_the_database_hangs(cluster, dial):
    """Its kernel still acknowledges every packet, so no connection breaks."""
    with running_server([dial], cluster.new_database()) as server:
        (postmaster := psutil.Process(cluster.process.pid)).suspend()
        family = [postmaster, *postmaster.children()]
        try:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.suspend()
            eventually(lambda: not is_serving(server.address), "readiness fails")
            assert is_serving(server.address, "liveness")
        finally:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.resume()
        eventually(lambda: is_serving(server.address), "it is ready again")
        assert Calls(server.address).one()


def test_sigterm_finishes_the_calls_under_way(cluster, dial):
    store = cluster.new_database()
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'decisions'::regclass"
    with running_server([dial], store, "--probes", "127.0.0.1:0") as server:
        calls = Calls(server.address)
        with calls.steadily():
            calls.await_answers()
            with psycopg.connect(store) as blocker:  # holds calls just short of their commit
                blocker.execute("LOCK TABLE decisions IN SHARE MODE")
                eventually(lambda: query(store, waiting), "calls are under way")
                committed = query(store, "SELECT count(*) FROM decisions")[0][0]
                server.process.terminate()
                eventually(lambda: not is_serving(server.also["probes"]), "it drains")
                eventually(lambda: not calls.one(), "new calls are refused")
            assert server.process.wait(PATIENCE_SECONDS) == 0
    assert query(store, "SELECT count(*) FROM decisions")[0][0] == len(calls.answers) > committed
    assert set(calls.errors) <= {UNAVAILABLE, grpc.StatusCode.CANCELLED}
    assert audit(store, calls.answers) == []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def leaving_no_process(parent):
    family = psutil.Process(parent.pid).children(recursive=True)
    assert len(family) >= 2
    try:
        yield
        eventually(lambda: not any(map(is_alive, family)), "no process is left")
    finally:
        for each in filter(is_alive, family):
            each.kill()


def test_two_workers_both_serve_and_one_that_is_killed_is_replaced(dial, store):
    def await_writers(count):
        """Each process writes a chain of its own."""
        writers = "SELECT DISTINCT writer FROM decisions"
        eventually(lambda: calls.one() and len(query(store, writers)) == count, f"{count} processes have served")

    with running_server([dial], store, "--workers", 2) as server:
        calls = Calls(server.address)
        await_writers(2)
        assert calls.errors == []
        children = psutil.Process(server.process.pid).children()
        next(each for each in children if "spawn_main" in " ".join(each.cmdline())).kill()
        await_writers(3)
        with calls.steadily(), leaving_no_process(server.process):
            calls.await_answers(50)
            server.process.terminate()
            assert server.process.wait(PATIENCE_SECONDS) == 0
    assert audit(store, calls.answers) == []


def test_workers_end_when_their_parent_is_killed(dial, store):
    with running_server([dial], store, "--workers", 2) as server, leaving_no_process(server.process):
        assert Calls(server.address).one()
        server.process.kill()
