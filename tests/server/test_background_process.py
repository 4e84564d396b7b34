"""Listings and explanations run in a process of their own, which comes and goes with the server."""

import os
import time

import psutil
import pytest

import decision
from decision import processes
from decision.processes import BackgroundProcess
from decision.server.lifecycle.child import running_server
from tests.server.calls import eventually


def background_of(server):
    children = psutil.Process(server.process.pid).children()
    return [each for each in children if is_alive(each) and "spawn_main" in " ".join(each.cmdline())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_it_starts_when_needed_is_replaced_and_ends_with_the_server(policy_file, tmp_path, account, ending):
    with running_server([policy_file], tmp_path / "j.db") as server, decision.Client(server.address, 60) as client:
        made = client.decide("account-treatment", account)
        assert client.get_decision(made.id).id == made.id
        assert background_of(server) == []
        explained = client.explain(made.id)
        (first,) = background_of(server)
        assert first.nice() == min(os.nice(0) + 10, 19)
        first.kill()
        assert client.explain(made.id) == explained
        assert [each.id for each in client.list_decisions()] == [made.id]
        (second,) = background_of(server)
        getattr(server.process, ending)()
        eventually(lambda: not is_alive(second), "the background process has ended")
        assert server.process.wait() == (0 if ending == "terminate" else -9)


def test_cancelled_work_is_dropped_and_a_failure_costs_only_its_own_work(tmp_path, monkeypatch):
    with BackgroundProcess(int) as background:
        os.mkfifo(tmp_path / "gate")
        held = background.submit((tmp_path / "gate").read_text)
        assert background.submit((tmp_path / "dropped").touch).cancel()
        (tmp_path / "gate").write_text("open")
        assert held.result() == "open"
        first = background.submit(os.getpid).result()
        assert not (tmp_path / "dropped").exists()
        assert isinstance(background.submit(int, "x").exception(), RuntimeError)
        assert background.submit(os.getpid).result() == first
        assert isinstance(background.submit(os._exit, 1).exception(), decision.ServiceError)
        second = background.submit(os.getpid).result()
        with monkeypatch.context() as patch:
            patch.setattr(processes, "_MOST_WORK_SECONDS", 1)
            assert isinstance(background.submit(time.sleep, 600).exception(), decision.ServiceError)
        assert background.submit(os.getpid).result() not in (first, second)
