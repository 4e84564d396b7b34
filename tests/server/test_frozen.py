"""A database or a worker that stops answering, and gives no error."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import decision
from decision.server.lifecycle.child import running_server
from decision.server.settings import STOP_SECONDS
from tests.postgres import Cluster
from tests.server.calls import eventually, http


@pytest.fixture(scope="module", autouse=True)
def stopping(conformance):
    """A server that was sent SIGTERM while its database was frozen. The other test runs while its time passes."""
    with (
        Cluster() as cluster,
        running_server(
            [conformance / "account-treatment.yaml"], cluster.new_database(), "--http", "127.0.0.1:0"
        ) as server,
    ):
        database = psutil.Process(cluster.process.pid)
        frozen = [database, *database.children()]
        try:
            for each in frozen:
                with suppress(psutil.NoSuchProcess):
                    each.suspend()
            # A write hangs on the connection that is already open, and a new connection would time out by itself.
            events = {"events": [{"kind": "call", "subject_id": "s"}]}
            assert http(server.also["http"], "/v1/record-events", events, {"grpc-timeout": "200m"})[0] == 504
            server.process.terminate()
            yield server.process
        finally:
            for each in frozen:
                with suppress(psutil.NoSuchProcess):
                    each.resume()


def test_a_frozen_worker_is_replaced(policy_file, tmp_path, account):
    with running_server([policy_file], tmp_path / "j.db", "--workers", 2) as server:
        children = psutil.Process(server.process.pid).children()
        frozen, healthy = (each for each in children if "spawn_main" in " ".join(each.cmdline()))
        frozen.suspend()
        try:
            eventually(lambda: not frozen.is_running(), "the frozen worker has gone", 30)
        finally:
            if frozen.is_running():
                frozen.resume()
        assert healthy.is_running()
        healthy.suspend()  # so that only the replacement can answer
        try:
            eventually(lambda: _answers(server.address, account), "the replacement answers")
        finally:
            if healthy.is_running():
                healthy.resume()


def test_a_worker_that_freezes_before_it_serves_is_replaced(policy_file, tmp_path):
    def workers():
        living = [each for each in psutil.Process(server.pid).children() if each.status() != psutil.STATUS_ZOMBIE]
        return [each for each in living if "spawn_main" in " ".join(each.cmdline())]

    options = ["--store", tmp_path / "j.db", "--listen", "127.0.0.1:0", "--workers", "2"]
    command = [sys.executable, "-m", "decision", "serve", policy_file, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            frozen = eventually(workers)[0]
            frozen.suspend()
            eventually(lambda: not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE, "it is killed", 60)
            assert server.stdout.readline().startswith("Serving")
            assert len(workers()) == 2
        finally:
            server.terminate()


def test_sigterm_ends_a_server_whose_database_is_frozen(stopping):
    assert stopping.wait(STOP_SECONDS + 5) in (0, 1)  # 0 if the journal gave up on its connections in time


def _answers(address, account):
    with decision.Client(address, timeout=0.3) as client:
        try:
            return client.decide("account-treatment", account).id
        except decision.ServiceError:
            return None
