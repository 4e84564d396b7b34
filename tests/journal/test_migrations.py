import gzip
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import decision
from decision.journal import store as stores
from decision.journal.journal import Journal
from decision.service.process import running_server
from tests.postgres import program, query

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("schema-*.gz")))
def test_a_stored_journal_opens_whole(name, tmp_path, cli, request):
    content, store = gzip.decompress((STORED / name).read_bytes()), tmp_path / "j.db"
    if name.endswith(".sql.gz"):
        store = request.getfixturevalue("postgres").new_database()
        subprocess.run(
            [program("psql"), "-q", "-v", "ON_ERROR_STOP=1", store], input=content, check=True, capture_output=True
        )
    else:
        store.write_bytes(content)
    with running_server([STORED / "policy.yaml"], store) as server, decision.Client(server.address) as client:
        called, _, approved, blocked, overridden = client.list_decisions()
        assert (called.inputs, called.account_id, called.terms) == (
            {"gain": 1, "note": "Zoë"},
            "007",
            {"script": "Zoë"},
        )
        assert (called.outcomes, [each.value for each in called.outcome_history]) == ({"paid": 7.5}, [5, 7.5])
        assert (approved.option, approved.expected_value) == ("approve", 38)
        assert (blocked.overridden_by, blocked.reasons[0].text) == (overridden.id, "Too little to gain")
        assert (
            client.decide("stored", called.inputs, subject_id="a", account_id="007", request_id="first").id == called.id
        )
        assert [client.decide("stored", {"gain": 1}, subject_id=each).option for each in "ade"] == [
            "review",
            "review",
            "call",
        ]
    assert "ok: 8 decisions (0 erased), 2 outcomes" in cli("verify", "--store", store)
    assert "Replayed 8, reproduced 8" in cli("replay", "stored", "--store", store)


def test_replicas_that_start_together_migrate_once(store, monkeypatch):
    def start(_):
        with closing(Journal(store)) as journal:
            return journal.store.schema_version()

    steps = stores.migrations()
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(start, range(6))) == {len(steps)}
        monkeypatch.setattr(
            stores, "migrations", lambda: [*steps, ["CREATE TABLE later (x BIGINT)", "INSERT INTO later VALUES (1)"]]
        )
        assert set(pool.map(start, range(6))) == {len(steps) + 1}
    assert query(store, "SELECT * FROM later") == [(1,)]
    monkeypatch.undo()
    with pytest.raises(decision.JournalError, match=f"schema version {len(steps) + 1}.*upgrade decision"):
        Journal(store)


def test_a_migration_that_fails_changes_nothing(store, monkeypatch):
    Journal(store).close()
    steps = stores.migrations()
    with monkeypatch.context() as patch:
        patch.setattr(stores, "migrations", lambda: [*steps, ["DROP TABLE events", "NONSENSE"]])
        with pytest.raises(decision.JournalError, match="syntax"):
            Journal(store)
    Journal(store).close()
    assert query(store, "SELECT count(*) FROM events") == [(0,)]


def test_no_message_shows_the_password(postgres):
    for url in (
        postgres.url("absent").replace("@", ":hunter2@"),
        "postgresql://me:hunter2@[bad",
        "mysql://me:hunter2@db/x",
        "host=db password=hunter2",
        "postgresql:/me:hunter2@db",
        "",
    ):
        with pytest.raises(decision.JournalError) as caught:
            Journal(url)
        assert "hunter2" not in str(caught.value)
