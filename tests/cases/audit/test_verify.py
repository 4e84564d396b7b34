import secrets
import subprocess
import threading
from contextlib import closing

import pytest

import decision
from decision.cases.audit.erasure import erase
from decision.cases.audit.verify import verify
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.reports.events import EventReport, record_events
from decision.journal.history.events import delete
from decision.journal.journal import Journal
from decision.journal.records import salted_digest
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from tests.postgres import query
from tests.programs import program

B = "WHERE subject_id = 'b'"
COLUMNS = "time, as_of, caller, version, layout, option, arm, propensity, run, digest, writer"
TAMPERING = {
    f"UPDATE decisions SET option = 'wait' {B}": "does not match its hash",
    f"UPDATE decisions SET caller = 'someone' {B}": "does not match its hash",
    f"UPDATE decisions SET payload = (SELECT payload FROM decisions WHERE subject_id = 'c') {B}": "payload of decision",
    f"UPDATE decisions SET subject_id = 'z' {B}": "subject, account or links",
    f"UPDATE decisions SET previous_id = 'x' {B}": "subject, account or links",
    f"DELETE FROM decisions {B}": "some were removed",
    f"INSERT INTO decisions (id, {COLUMNS}, commit_number) SELECT 'x', {COLUMNS}, commit_number FROM decisions {B}": "were inserted",
    f"INSERT INTO decisions (id, {COLUMNS}, commit_number) SELECT 'x', {COLUMNS}, 99 FROM decisions {B}": "does not exist",
    f"UPDATE decisions SET payload = NULL, subject_id = NULL, account_id = NULL {B}": "no erasure is logged",
    f"UPDATE decisions SET payload = NULL, subject_id = NULL, account_id = NULL, erased_by = (SELECT id FROM acts) {B}": "logged erasure",
    "DELETE FROM commits WHERE number = 2": "does not exist",
    "UPDATE outcomes SET value = 0": "outcome 1 of decision",
    "UPDATE outcomes SET salt = NULL": "outcome 1 of decision",
    "DELETE FROM outcomes": "does not match its hash",
    "INSERT INTO outcomes VALUES ('x', 1, 'paid', 'number', 1, 0, 0, '', NULL, NULL, NULL, NULL)": "does not exist",
    f"DELETE FROM events {B}": "does not match its hash",
    f"UPDATE events SET time = time - 1 {B}": "does not match its hash",
    f"UPDATE events SET state = 'released' {B}": "does not match its hash",
    f"UPDATE events SET caller = 'someone' {B}": "does not match its hash",
    f"UPDATE events SET subject_id = 'z' {B}": "does not match its hash",
    "INSERT INTO events (subject_id, kind, time, id, account_id, amount, state) "
    "VALUES ('b', 'cease_lifted', 1, 'x', '', 0, 'confirmed')": "does not exist",
    "DELETE FROM former_events": "does not match its hash",
    "INSERT INTO successors VALUES ('x', 'y')": "successor of decision x",
    "UPDATE acts SET who = 'nobody'": "does not match its hash",
    "DELETE FROM acts": "does not match its hash",
    "UPDATE files SET content = content || ' '": "files of policy version",
    "UPDATE layouts SET content = replace(content, 'call', 'text')": "layout",
    "UPDATE versions SET policy = 'other'": "name of policy version",
}


@pytest.mark.parametrize(("statement", "fault"), TAMPERING.items(), ids=range(len(TAMPERING)))
def test_tampering_is_found(statement, fault, decide, journal, store):
    decide("a", "b", "c")
    decide("d")
    erase(journal, "a", "tester")
    assert verify(journal, {}).faults == []
    query(store, statement)
    assert fault in "\n".join(verify(journal, {}).faults)


ERASED = "WHERE payload IS NULL"
EDITS = {
    "UPDATE versions SET time = time + 1": "policy version",
    "UPDATE versions SET policy = 'other' WHERE policy = 'unused'": "policy version",
    "DELETE FROM versions WHERE policy = 'unused'": "policy version",
    "UPDATE versions SET manifest = '[]'": "policy version",
    "INSERT INTO files VALUES ('x', 'y')": "file x",
    "UPDATE layouts SET version = 'x'": "layout",
    "INSERT INTO layouts VALUES ('x', 'y', '{}')": "layout x",
    "UPDATE runs SET source = 'x'": "run done",
    "UPDATE runs SET policy = 'x'": "run done",
    "UPDATE runs SET time = 1": "run done",
    "UPDATE runs SET finished = NULL": "run done",
    "UPDATE runs SET finished = 1 WHERE run = 'open'": "run open",
    "DELETE FROM runs": "run open",
    "INSERT INTO runs VALUES ('x', 'test', 's', 1, NULL)": "run x",
    "DELETE FROM seals": "does not match its hash",
    "UPDATE decisions SET request_key = substr(request_key, 1, 12) WHERE run = 'done'": "does not match its hash",
    f"UPDATE decisions SET request_key = NULL {ERASED}": "does not match its hash",
    f"UPDATE decisions SET request_key = digest {ERASED} AND request_key IS NULL": "links of decision",
    f"UPDATE decisions SET previous_id = NULL {ERASED}; DELETE FROM successors": "does not match its hash",
    "DELETE FROM successors": "successor of decision",
    "UPDATE successors SET id = previous_id": "successor of decision",
}


def test_edits_to_versions_runs_keys_and_successors_are_found(journal, store, policy, tmp_path):
    unused = policy("decisions: {d: {options: [block]}}")
    journal.add_version(unused.version, "unused", unused.definition.bundle)
    loaded = policy("decisions: {first: {options: [review, block]}, then: {options: [approve]}}")
    decider = Decider([loaded], journal)
    [first] = decider.decide([Request("test", {}, request_id="r", subject_id="a")])
    record_override(decider, OverrideRequest(first.id, "block", "who", "why", "because"))
    erase(journal, "a", "tester")
    (tmp_path / "in.csv").write_text("subject_id\nb\n")
    decision.batch(loaded, tmp_path / "in.csv", tmp_path / "out.csv", store=store, run="done", workers=1)
    journal.start_run("open", "test", "source")
    tables = ("versions", "files", "layouts", "runs", "seals", "decisions", "successors")
    originals = {table: journal.store.execute(f"SELECT * FROM {table}") for table in tables}
    missed = []
    assert verify(journal, {}).faults == []
    for edit, fault in EDITS.items():
        for statement in edit.split(";"):
            query(store, statement)
        if fault not in "\n".join(verify(journal, {}).faults):
            missed.append(edit)
        for table, rows in originals.items():
            journal.store.execute(f"DELETE FROM {table}")
            journal.store.insert(table, rows)
    assert missed == []
    assert verify(journal, {}).faults == []


def test_an_event_cannot_be_passed_off_as_changed_or_erased(journal, store):
    record_events(Decider([], journal), [EventReport("cease", "a", caller="crm")])
    (event,) = journal.events_of_subject("a")
    [(salt, *link)] = query(store, "SELECT salt, writer, commit_number FROM events")
    with journal.transaction():
        delete(journal.store, [event])
        journal.store.execute("DELETE FROM event_keys")
        journal.store.insert("former_events", [(salted_digest(event, salt), b"", *link)])
    assert event.caller == "crm"
    assert verify(journal, {}).faults == ["an event was removed, and no change or erasure is logged for it"]


@pytest.mark.parametrize("column", ["request_key", "previous_id"])
@pytest.mark.parametrize("option", ["block", "approve"])
def test_an_override_a_follow_up_or_a_request_id_cannot_be_unlinked(column, option, journal, store, policy):
    decider = Decider([policy("decisions: {first: {options: [review, block]}, then: {options: [approve]}}")], journal)
    first, second = decider.decide([Request("test", {}, request_id="r", caller="c"), Request("test", {})])
    decider.decide([Request("", {}, request_id="f", previous_decision_id=first.id)])
    record_override(decider, OverrideRequest(second.id, "block", "who", "why", "because"))
    with pytest.raises(decision.ForbiddenError, match="followed up"):
        record_override(decider, OverrideRequest(first.id, "block", "who", "why", "because"))
    assert verify(journal, {}).faults == []
    query(store, f"UPDATE decisions SET {column} = NULL WHERE option = '{option}'")
    assert "links of decision" in "\n".join(verify(journal, {}).faults)


def test_exported_heads_show_a_chain_that_was_cut_short(decide, store, cli, tmp_path):
    decide("a")
    decide("b")
    assert "ok: 2 decisions" in cli("verify", "--store", store, "--export-heads", tmp_path / "heads.json")
    decide("c")
    cli("verify", "--store", store, "--heads", tmp_path / "heads.json")
    for table in ("decisions", "events", "outcomes"):
        query(store, f"DELETE FROM {table} WHERE commit_number > 4")
    query(store, "DELETE FROM commits WHERE number > 4")
    assert "index of events" in cli("verify", "--store", store, status=1)
    query(store, "DELETE FROM event_keys WHERE id NOT IN (SELECT id FROM events)")
    cli("verify", "--store", store)
    assert "cut short or rewritten" in cli("verify", "--store", store, "--heads", tmp_path / "heads.json", status=1)


def test_a_journal_verifies_while_it_is_written_to(journal, store, conformance):
    policy, stop = decision.load(conformance / "used-car.yaml"), threading.Event()

    def write():
        while not stop.is_set():
            with closing(Journal(store)) as own:
                for subject in "abc":
                    Decider([policy], own).decide([Request("used-car", {}, subject_id=subject)] * 3)
                erase(own, "b", "tester")
                own.start_run(run := secrets.token_hex(4), "used-car", "source")
                own.finish_run(run)

    writer, verdicts = threading.Thread(target=write), []
    writer.start()
    while writer.is_alive() and (len(verdicts) < 10 or verdicts[-1].counts["erased"] < 30):
        verdicts.append(verify(journal, {}))
    stop.set()
    writer.join()
    assert verdicts[-1].counts["erased"] >= 30
    assert [fault for each in verdicts for fault in each.faults] == []


def test_a_backup_of_a_running_server_restores_whole(new_store, store, conformance, cli, tmp_path):
    policies, copy = [conformance / "used-car.yaml"], tmp_path / "backup"
    with running_server(policies, store) as server, decision.Client(server.address) as client:
        made = [client.decide("used-car", request_id=str(number)) for number in range(20)]
        cli("verify", "--store", store, "--export-heads", tmp_path / "heads.json")
        if "://" in store:
            subprocess.run([program("pg_dump"), "--format=custom", "--file", copy, store], check=True)
            subprocess.run([program("pg_restore"), "--no-owner", "--dbname", restored := new_store(), copy], check=True)
        else:
            cli("backup", restored := copy, "--store", store)
            assert copy.stat().st_mode & 0o077 == 0
            assert "exists already" in cli("backup", copy, "--store", store, status=1)
    with running_server(policies, restored) as server, decision.Client(server.address) as client:
        assert [client.decide("used-car", request_id=str(number)) for number in range(20)] == made
        client.decide("used-car")
    assert "ok: 21 decisions" in cli("verify", "--store", restored, "--heads", tmp_path / "heads.json")
