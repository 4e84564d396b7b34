import hashlib
import sqlite3
from contextlib import closing

import msgspec
import pytest

import decision
from decision.journal.journal import Journal
from decision.journal.records import ENVELOPE
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request


def test_commits_are_chained_over_envelopes_that_hold_nothing_personal(tmp_path, conformance):
    with closing(Journal(tmp_path / "j.db")) as journal:
        decider = Decider([decision.load(conformance / "used-car.yaml")], journal)
        for size in (1, 3):
            decider.decide([Request("used-car", {}, subject_id="someone")] * size)
        records = list(journal.decisions_of("used-car"))
    assert (tmp_path / "j.db").stat().st_mode & 0o077 == 0
    assert len({record.digest for record in records}) == 4  # equal payloads, but salted
    assert all(hashlib.sha256(record.payload).digest() == record.digest for record in records)
    assert "someone" not in repr([record[: len(ENVELOPE)] for record in records])
    with closing(sqlite3.connect(tmp_path / "j.db")) as raw:
        first, *_, last = (chain for (chain,) in raw.execute("SELECT chain FROM commits ORDER BY number"))
    chain = first  # of the policy version
    for commit in (records[:1], records[1:]):
        chain = hashlib.sha256(
            chain + msgspec.msgpack.encode(sorted((*each[: len(ENVELOPE)], None, None) for each in commit))
        ).digest()
    assert last == chain


def test_what_is_not_a_journal_of_this_release_is_refused_untouched(tmp_path):
    Journal(tmp_path / "newer.db").close()
    for name, statement in (("newer.db", "PRAGMA user_version = 99"), ("other.db", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(tmp_path / name)) as raw:
            raw.execute(statement)
    (tmp_path / "text.db").write_text("not a database, but long enough to be read as one")
    for name, cause in (
        ("newer.db", "upgrade"),
        ("other.db", "not a decision journal"),
        ("text.db", "not a database"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(decision.JournalError, match=cause):
            Journal(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(decision.JournalError, match="No such file"):
        Journal(tmp_path / "absent.db", create=False)


def test_postgres_does_not_keep_scanning_tables_that_were_small_when_it_began(postgres, policy):
    loaded = policy(
        "history: {calls: {count: call, days: 7}}\ndecisions: {d: {options: {o: {action: contact, channel: call}}}}"
    )
    with closing(Journal(postgres.new_database())) as journal:
        decider, names = Decider([loaded], journal), map(str, range(10**6))
        for size in (*[1] * 20, *[50] * 20, 2000):
            decider.decide([Request("test", {}, request_id=next(names), subject_id=next(names)) for _ in range(size)])
        with journal.transaction():
            read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^(decisions|events|locks)'"
            [(before,)] = journal.store.execute(read)
            decider.decide([Request("test", {}, request_id=next(names), subject_id=next(names)) for _ in range(5)])
            assert journal.store.execute(read)[0][0] - before < 100
