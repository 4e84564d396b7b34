"""SQLite's write-ahead log: checkpoints lose nothing, and erased data leaves it."""

import _sqlite3
import ctypes
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import decision
from decision.cases.audit.erasure import erase, prune
from decision.journal.journal import Journal
from decision.journal.stores import sqlite
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from tests.postgres import query

HAS_THE_BUG = sqlite3.sqlite_version_info < (3, 44, 6)  # some later versions have it too, and some have a backport
Munmap = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)


class Vfs(ctypes.Structure):
    _fields_ = [
        ("numbers", ctypes.c_int * 3),
        ("other_members", ctypes.c_void_p * 16),
        ("set_system_call", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)),
    ]


@contextmanager
def at_next_unmapping(action):
    """A checkpoint unmaps a stale database file just after it reads the log's header, which is when the race is."""
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    if not hasattr(library, "sqlite3_vfs_find"):
        pytest.skip("this Python hides SQLite's functions")
    library.sqlite3_vfs_find.restype = ctypes.POINTER(Vfs)
    vfs = library.sqlite3_vfs_find(None)
    unmap = Munmap(("munmap", ctypes.CDLL(None)))
    pending = [action]

    @Munmap
    def hook(address, length):
        if pending:
            pending.pop()()
        return unmap(address, length)

    assert vfs.contents.set_system_call(vfs, b"munmap", ctypes.cast(hook, ctypes.c_void_p)) == 0
    try:
        yield
    finally:
        vfs.contents.set_system_call(vfs, b"munmap", None)
    assert not pending, "the race was not staged"


def rows_after_a_race(path, checkpoint):
    """Restarts a fully copied log just as `checkpoint` begins, and then commits 50 rows."""
    Journal(path).close()
    with closing(sqlite.SQLite(path, create=False)) as store, closing(sqlite3.connect(path, 0)) as writer:
        writer.isolation_level = None
        writer.executescript("CREATE TABLE early (x); CREATE TABLE later (x); PRAGMA wal_checkpoint")
        store.execute("PRAGMA mmap_size = 10000000")
        store.execute("SELECT * FROM early")
        for _ in range(20):
            writer.execute("INSERT INTO pulse VALUES (random(), 0)")
        writer.execute("PRAGMA wal_checkpoint")
        with at_next_unmapping(lambda: writer.execute("INSERT INTO pulse VALUES (1, 0)")):
            checkpoint(store)
        writer.execute("INSERT INTO early VALUES (1)")
        for _ in range(49):
            writer.execute("INSERT INTO later VALUES (1)")
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return len(query(path, "SELECT * FROM early UNION ALL SELECT * FROM later"))


@pytest.mark.skipif(not HAS_THE_BUG, reason="this SQLite may have the fix")
def test_the_staged_race_loses_a_commit_under_a_plain_checkpoint(tmp_path):
    assert rows_after_a_race(tmp_path / "j.db", lambda store: store.execute("PRAGMA wal_checkpoint")) == 49


def test_our_checkpoint_loses_nothing_in_that_race(tmp_path):
    assert rows_after_a_race(tmp_path / "j.db", sqlite.SQLite._checkpoint_beside_writers) == 50


def test_the_log_stays_short_without_automatic_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_BYTES", 200_000)
    monkeypatch.setattr(sqlite, "_LOG_CHECK_SECONDS", 0)
    with closing(Journal(tmp_path / "j.db")) as journal:
        assert journal.store.execute("PRAGMA wal_autocheckpoint") == [(0,)]
        for write in (journal.write_heartbeat, lambda: journal.add_audit_event("test", "tester")):
            for _ in range(200):
                write()
                assert (tmp_path / "j.db-wal").stat().st_size < 250_000


@pytest.fixture
def journal(tmp_path, policy):
    with closing(Journal(tmp_path / "j.db")) as opened:
        decider = Decider([policy("decisions: {d: {options: [approve]}}")], opened)
        decider.decide([Request("test", {}, subject_id="Marmalade")])
        yield opened


def is_on_disk(folder):
    return any(b"Marmalade" in path.read_bytes() for path in folder.glob("j.db*"))


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize(("remove", "what"), [(erase, "Marmalade"), (prune, -1)])
def test_an_erasure_fails_while_a_reader_keeps_the_data(remove, what, checkpointed, journal, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "WAIT_SECONDS", 0.1)
    with closing(sqlite3.connect(tmp_path / "j.db", isolation_level=None)) as reader:
        if checkpointed:
            reader.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM decisions").fetchall()
        assert remove(journal, what, "tester", dry_run=True).decisions == 1
        for _ in range(2):
            with pytest.raises(decision.JournalError, match=r"not finished.*again"):
                remove(journal, what, "tester")
        reader.execute("COMMIT")
        remove(journal, what, "tester")
        assert not is_on_disk(tmp_path)


def test_an_erasure_finishes_beside_a_busy_writer(journal, tmp_path):
    stop = threading.Event()
    writing = threading.Event()

    def write():
        with closing(Journal(tmp_path / "j.db")) as own:
            while not stop.wait(0.001):
                own.add_audit_event("test", "tester")
                writing.set()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert writing.wait(10)
        erase(journal, "Marmalade", "tester")
    finally:
        stop.set()
        writer.join()
    assert not is_on_disk(tmp_path)
