"""Neither a frozen replica nor a frozen database holds the other up for long, and slow work is left to finish."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest

from decision import JournalError
from decision.journal.journal import Journal
from decision.journal.stores import postgres as postgres_store
from decision.journal.stores import postgres_watchdog, statement_limit
from tests.postgres import Cluster

# It stops itself when it first has to wait for the socket, which is in the middle of a long message.
REPLICA = """
import os, signal, sys
from decision.journal.journal import Journal

def freeze_midway(statement, *_, **__):
    next(statement)
    os.kill(os.getpid(), signal.SIGSTOP)

journal = Journal(sys.argv[1])
with journal.transaction([sys.argv[2]]):
    journal.store.insert("files", [(sys.argv[2] + each, "") for each in "ab"])
    print("locked", flush=True)
    journal.store._connection.wait = freeze_midway
    if sys.argv[2] == "sending":
        journal.store.insert("files", [(str(each), "x" * 10**6) for each in range(40)])
    elif sys.argv[2] == "receiving":
        journal.store.execute("SELECT repeat('x', 1000000) FROM generate_series(1, 40)")
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def short_times(monkeypatch):
    """Makes the limits of ten seconds last one."""
    monkeypatch.setattr(postgres_watchdog, "TICK_SECONDS", 0.1)
    monkeypatch.setattr(postgres_store, "_BEGIN", postgres_store._BEGIN.replace("10s", "1s"))


@contextmanager
def frozen(*pids):
    processes = list(map(psutil.Process, pids))
    try:
        for each in processes:
            each.suspend()
        yield
    finally:
        for each in processes:
            each.resume()


def test_a_frozen_replica_loses_its_locks(postgres):
    url = postgres.new_database()
    moments = ["idle", "sending", "receiving"] if sys.platform == "linux" else ["idle", "sending"]
    with closing(Journal(url)) as journal:
        replicas = [
            subprocess.Popen([sys.executable, "-c", REPLICA, url, each], stdout=subprocess.PIPE) for each in moments
        ]
        try:
            assert all(each.stdout.readline() == b"locked\n" for each in replicas)
            with journal.transaction(moments, patience=15):
                assert {psutil.Process(each.pid).status() for each in replicas} == {psutil.STATUS_STOPPED}
                assert journal.store.execute("SELECT count(*) FROM files") == [(0,)]
        finally:
            for each in replicas:
                each.kill()
                each.communicate()


def test_slow_work_on_either_side_is_left_to_finish(postgres, short_times):
    def work(slow_step):
        with closing(Journal(url)) as journal, journal.transaction():
            slow_step(journal.store)
            journal.add_audit_event("test", "tester")

    url = postgres.new_database()
    steps = [
        lambda store: time.sleep(2),
        lambda store: store.execute("SELECT pg_sleep(2)"),
        lambda store: list(store.stream("SELECT 1 FROM pg_sleep(2)")),
    ]
    with closing(Journal(url)) as journal, ThreadPoolExecutor(3) as pool:
        list(pool.map(work, steps))
        assert len(journal.acts()) == 3


def test_a_server_gives_up_on_a_statement_that_the_database_never_finishes(postgres, short_times):
    def as_a_server():
        statement_limit.limit_statements_for_a_server()
        with closing(Journal(url)) as journal:
            with pytest.raises(JournalError, match="stopped answering"):
                journal.store.execute("SELECT pg_sleep(30)")
            return journal.store.execute("SELECT 1")

    url = postgres.new_database()
    with ThreadPoolExecutor(1) as pool, closing(Journal(url)) as command:
        server = pool.submit(as_a_server)
        command.store.execute("SELECT pg_sleep(4)")  # longer than a server waits
        assert server.result() == [(1,)]


def test_a_client_that_hangs_loses_its_locks_too(postgres, short_times, monkeypatch):
    monkeypatch.setattr(postgres_watchdog, "_MOST_IDLE_TICKS", 4)
    url = postgres.new_database()
    with closing(Journal(url)) as hung, closing(Journal(url)) as other:
        with pytest.raises(JournalError), hung.transaction(["ann"]), other.transaction(["ann"]):
            other.add_audit_event("test", "tester")
        assert len(hung.acts()) == 1


@pytest.mark.parametrize("whole", [True, False], ids=["the whole server", "one session"])
def test_a_frozen_database_gives_an_error_and_is_used_again_later(whole, programs, short_times):
    with Cluster() as cluster, closing(Journal(cluster.url("postgres"))) as journal:
        [(backend,)] = journal.store.execute("SELECT pg_backend_pid()")
        pids = [backend, cluster.process.pid] if whole else [backend]
        with frozen(*pids), pytest.raises(JournalError, match="stopped answering"):
            journal.add_audit_event("test", "tester")
        journal.add_audit_event("test", "tester")
        assert len(journal.acts()) == 1
