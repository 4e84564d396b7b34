"""Connecting to PostgreSQL: URLs, variables, encodings and standbys."""

import random
import signal
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest

from decision import JournalError
from decision.journal.journal import Journal
from decision.journal.stores.postgres_url import connection_parameters
from tests.postgres import Cluster, query


def test_no_message_shows_the_password(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here = f"127.0.0.1:{postgres.port}"
    for url in (
        f"postgresql://decision:hunter2@{here}/absent",
        f"postgresql://decision@{here}/absent?password=hunter2",
        f"postgresql://decision:a@{here}/hunter2@{here}/absent",
        f"postgresql://{here}/hunter2@{here}/absent",
        f"postgresql://decision@{here}/absent&password=hunter2",
        f"postgresql://decision@{here}/absent?sslmode=allow%20password%3Dhunter2",
        f"postgresql://decision:hunter2%ff@{here}/absent",
        "postgresql://127.0.0.1:hunter2/absent",
        "postgresql://me:hunter2@[bad",
        "mysql://me:hunter2@db/x",
        "host=db password=hunter2",
        "port=1 password = hunter2",
        "me:hunter2@db/x",
        "postgresql:/me:hunter2@db",
        "",
    ):
        with pytest.raises(JournalError) as caught:
            Journal(url)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("form", ["me:{}@db/x", "me:{}@db:5432", "me@db/x?password={}", "db:5432?password={}"])
def test_a_password_is_refused_or_stays_a_password(form):
    rng = random.Random(0)
    for _ in range(500):
        password = "".join(rng.choice(["Zq", "Zq", "1", *"@/:?&=#%, "]) for _ in range(rng.randint(1, 6)))
        assert connection_parameters("postgresql://" + form.format(quote(password, safe="")))["password"] == password
        try:
            parameters = connection_parameters("postgresql://" + form.format(password))
        except JournalError:
            continue
        assert "Zq" not in repr(parameters | {"password": ""}), password


def test_the_url_comes_before_libpq_variables_and_those_before_our_defaults(postgres, monkeypatch):
    def settings(url):
        with closing(Journal(url)) as journal:
            timeout = journal.store._connection.info.get_parameters()["connect_timeout"]
            return journal.store.execute("SHOW application_name")[0][0], timeout

    url = postgres.new_database()
    assert settings(url) == ("decision", "5")
    monkeypatch.setenv("PGAPPNAME", "nightly")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "17")
    assert settings(url) == ("nightly", "17")
    assert settings(f"{url}?application_name=own&connect_timeout=3") == ("own", "3")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_no_journal_is_created_in_a_database_that_is_not_utf8(encoding, postgres):
    query(
        postgres.url("postgres"), f"CREATE DATABASE \"{encoding}\" ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
    )
    with pytest.raises(JournalError, match=f"encoding {encoding}.*UTF8"):
        Journal(postgres.url(encoding))
    assert query(postgres.url(encoding), "SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []


def test_many_rows_are_stored_exactly(postgres, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    rng = random.Random(0)
    choices = [["", "日本", '{"a\\', "NULL"], [0, -(2**63), 7], [0.0, -0.0, 1e308], [b"", b"\0\xff"]]
    with closing(Journal(postgres.new_database())) as journal:
        journal.store.execute("CREATE TABLE t (n BIGINT, a TEXT, b BIGINT, c DOUBLE PRECISION, d BYTEA)")
        for size in [*range(1, 6)] * 10 + [5000]:
            rows = [(number, *(rng.choice([*each, None]) for each in choices)) for number in range(size)]
            journal.store.execute("DELETE FROM t")
            journal.store.insert("t", rows)
            assert repr(list(journal.store.stream("SELECT * FROM t ORDER BY n"))) == repr(rows)


def test_a_writer_returns_to_the_primary_and_a_reader_may_use_the_standby(programs):
    with Cluster() as primary:
        Journal(primary.url("postgres")).close()
        with Cluster(standby_of=primary) as standby:
            url = f"postgresql://decision@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
            with closing(Journal(url)) as journal:
                journal.write_heartbeat()
                primary.process.send_signal(signal.SIGINT)
                primary.process.wait()
                with pytest.raises(JournalError, match=r"read-only.*refused"):
                    journal.write_heartbeat()
                with closing(Journal(url, create=False)) as reader:
                    assert reader.size() == 0
                    primary.start()
                    journal.write_heartbeat()
                    with pytest.raises(JournalError, match="read-only"):
                        reader.add_audit_event("test", "tester")
                    reader.add_audit_event("test", "tester")
