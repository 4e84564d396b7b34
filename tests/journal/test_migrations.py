import gzip
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import decision
from decision.analysis import replay
from decision.authoring.templates import TEMPLATES
from decision.cases.audit.erasure import erase
from decision.cases.audit.verify import read_heads, verify
from decision.cases.overrides import OverrideRequest, record_override
from decision.journal import store as stores
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from decision.times import from_datetime
from tests.postgres import query
from tests.programs import program

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def restored(tmp_path, request):
    """Gives the address of a store that holds one of the stored journals."""

    def restore(name):
        content = gzip.decompress((STORED / name).read_bytes())
        if not name.endswith(".sql.gz"):
            (tmp_path / "j.db").write_bytes(content)
            return tmp_path / "j.db"
        store = request.getfixturevalue("postgres").new_database()
        command = [program("psql"), "-q", "-v", "ON_ERROR_STOP=1", store]
        subprocess.run(command, input=content, check=True, capture_output=True)
        return store

    return restore


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("schema-*.gz")))
def test_a_stored_journal_opens_whole(name, restored, cli):
    store = restored(name)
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


@pytest.mark.parametrize("kind", ["db", "sql"])
def test_a_released_journal_of_all_templates_verifies_and_replays(kind, restored):
    heads = read_heads(STORED / f"templates-{kind}-heads.json")
    with closing(Journal(restored(f"templates.{kind}.gz"))) as journal:
        verdict = verify(journal, heads)
        assert (verdict.faults, verdict.counts["events"] > 100) == ([], True)
        counts = [replay.check(journal, name).sections[0].counts for name in (*TEMPLATES, "limited")]
        assert all(each["reproduced"] == each["replayed"] >= 40 for each in counts)
        assert sum(each["replayed"] for each in counts) == journal.size() - 1  # one was erased
        decider = Decider([], journal)
        for record in journal.decisions_of("limited"):
            logged = decider.archive.unpack(record)
            assert decider.archive.rebuild_decision(logged).alternatives == logged.alternatives


@pytest.mark.parametrize("kind", ["db", "sql"])
def test_the_migration_puts_released_keys_versions_and_runs_under_the_chain(kind, restored):
    store = restored(f"templates.{kind}.gz")
    with closing(Journal(store)) as journal:
        [(last,)] = query(store, "SELECT max(id) FROM decisions WHERE run != '' AND request_key IS NOT NULL")
        query(store, f"UPDATE decisions SET request_key = substr(request_key, 1, 12) WHERE id = '{last}'")
        query(store, "UPDATE versions SET time = 0")
        query(store, "UPDATE runs SET source = ''")
        faults = "\n".join(verify(journal, {}).faults)
    assert all(f"record of the {each}" in faults for each in ("request keys", "policy version", "run"))


@pytest.mark.parametrize("kind", ["db", "sql"])
def test_what_schema_2_let_through_is_kept_and_does_no_more_harm(kind, restored, policy, cli):
    store = restored(f"templates.{kind}.gz")
    history = "history: {ceased: {count: cease, reset_by: cease_lifted, per: account}, calls: {count: call, days: 7}}"
    with closing(Journal(store)) as journal:
        decider = Decider([policy(f"{history}\ndecisions: {{d: {{options: [no_action]}}}}")], journal)

        def history_of(subject, year):
            as_of = from_datetime(datetime(year, 1, 6, tzinfo=UTC))
            request = Request("test", {}, subject_id=subject, account_id="7", as_of=as_of, dry_run=True)
            return decider.decide([request])[0].payload.history

        assert [history_of(each, 2150) for each in ("9001", "9002", "lifted ahead")] == [[1, 0]] * 3
        assert history_of("called ahead", 2150) == [0, 0]
        review, first, second = sorted(each.id for each in journal.of_subject("twins", 0))
        assert journal.successors([review]) == {review: first}
        with pytest.raises(decision.ForbiddenError, match=first):
            record_override(decider, OverrideRequest(review, "decline", "who", "why", "because"))
        assert "Step 3" in cli("explain", second, "--store", store)
        assert erase(journal, "9001", "tester").decisions == 1
        assert erase(journal, "9003", "tester").kept == {"under a legal hold": 3}
        assert erase(journal, "far ahead", "tester").decisions == 1
        assert verify(journal, {}).faults == []


def test_replicas_that_start_together_migrate_once(store, monkeypatch):
    def start(_):
        with closing(Journal(store)) as journal:
            return journal.schema_version()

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


def test_a_released_journal_in_a_latin1_database_still_opens(postgres):
    query(postgres.url("postgres"), "CREATE DATABASE released ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    dump = gzip.decompress((STORED / "schema-2.sql.gz").read_bytes())
    subprocess.run([program("psql"), "-q", postgres.url("released")], input=dump, check=True, capture_output=True)
    with closing(Journal(postgres.url("released"))) as journal:
        verdict = verify(journal, {})
        assert (verdict.faults, verdict.counts["decisions"]) == ([], 5)
        with pytest.raises(decision.JournalError, match=r"encoding cannot hold.*UTF8"):
            journal.add_audit_event("test", "日本")


@pytest.mark.parametrize("kind", ["db", "sql"])
def test_a_true_outcome_from_schema_2_counts_as_an_event(kind, restored, policy):
    store = restored(f"templates.{kind}.gz")
    first = (
        "SELECT id, subject_id, as_of FROM decisions WHERE subject_id IS NOT NULL AND previous_id IS NULL ORDER BY id"
    )
    key, subject, as_of = query(store, first)[0]
    for number, value, time in ((901, 1, as_of + 10), (902, 0, as_of + 20)):
        row = f"'{key}', {number}, 'bad', 'boolean', {value}, {time}, {time}, '', digest"
        columns = "decision_id, number, name, kind, value, observed_at, time, caller, salt"
        query(store, f"INSERT INTO outcomes ({columns}) SELECT {row} FROM decisions WHERE id = '{key}'")
    text = "outcomes: {bad: {type: boolean}}\nhistory: {bads: {count: bad}}\ndecisions: {d: {options: [no_action]}}"
    with closing(Journal(store)) as journal:
        decider = Decider([policy(text)], journal)
        asked = [Request("test", {}, subject_id=subject, as_of=as_of + later, dry_run=True) for later in (5, 15, 25)]
        assert [each.history["bads"] for each in decider.decide(asked)] == [0, 1, 0]
