"""What a reload compiles again, and what is served when the files cannot be used."""

import json
import os
from contextlib import closing

import pytest

import decision
from decision.journal.journal import Journal
from decision.pipeline.selection.active import ActivePolicies
from decision.server.lifecycle.catalog import CatalogLoader

TEXT = """
policy: {name}
parameters: {{gain: {gain}}}
decisions: {{offer: {{options: [approve, block]}}}}
utilities: {{u: gain if offer == "approve" else 0}}
"""
EXPERIMENT = """
experiment:
  name: e
  challengers: {bold: {file: bold.yaml, share: 0.1}, same: {parameters: {gain: 7}, share: 0.1}}
  shadows: {twin: {parameters: {gain: 7}}}
"""
PACK = "pack: house\nparameters: {floor: 1}\n"


def write(path, name, gain=1, more=""):
    path.write_text(TEXT.format(name=name, gain=gain) + more)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "policies").mkdir()
    write(folder / "a.yaml", "a")
    write(folder / "b.yaml", "b", more="include: [house.yaml]")
    write(folder / "c.yaml", "c", more=EXPERIMENT)
    write(folder / "bold.yaml", "c", gain=5)
    (folder / "house.yaml").write_text(PACK)
    return folder


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "j.db")) as opened:
        yield opened


@pytest.fixture
def restored(folder, tmp_path):
    def load(approved=None):
        return CatalogLoader([folder], approved).load_last_activated(str(tmp_path / "j.db")).active

    return load


def activate(path, journal, old=None):
    active = CatalogLoader([path], None).load().active
    active.log_change(old or ActivePolicies.of([]), journal, "test")
    return active


def arms(active):
    return {name: each.version for name, each in active.experiments[active.by_name["c"]].variants.items()}


@pytest.mark.parametrize(("file", "touched"), [("a.yaml", "a"), ("house.yaml", "b"), ("bold.yaml", "c")])
def test_an_edit_compiles_only_what_it_touches_even_with_the_same_size_and_time(folder, journal, file, touched):
    loader = CatalogLoader([folder], None)
    old = loader.load().active
    path = folder / file
    before = path.stat()
    path.write_text(path.read_text().replace("1}", "2}").replace("5}", "6}"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    new = loader.load().active
    assert {each.name for version, each in new.by_version.items() if each is not old.by_version.get(version)} == {
        touched
    }
    assert new.by_version.keys() == CatalogLoader([folder], None).load().active.by_version.keys()
    new.log_change(old, journal, "test")
    assert [json.loads(each.detail)["policy"] for each in journal.acts()] == [touched]


def test_an_unchanged_policy_must_still_be_approved_and_have_its_files(folder, tmp_path):
    approved = tmp_path / "approved.txt"
    versions = list(CatalogLoader([folder], None).load().active.by_version)
    approved.write_text(" ".join(versions))
    loader = CatalogLoader([folder], approved)
    loader.load()
    approved.write_text(" ".join(versions[1:]))
    with pytest.raises(decision.PolicyError, match="is not in"):
        loader.load()
    (folder / "house.yaml").unlink()
    with pytest.raises(decision.PolicyError, match=r"house\.yaml"):
        loader.load()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: (folder / "a.yaml").write_text("policy: a\ninputs: ["),
        lambda folder: (folder / "a.yaml").write_text(""),
        lambda folder: write(folder / "a.yaml", "misspelt", more="]"),
        lambda folder: (folder / "a.yaml").rename(folder / "moved.yaml"),
        lambda folder: (folder / "bold.yaml").unlink(),
        lambda folder: (folder / "new.yaml").write_text("policy: new"),
        lambda folder: [each.unlink() for each in folder.iterdir()],
    ],
)
def test_the_last_activated_versions_are_restored_whole(folder, journal, restored, tmp_path, spoil):
    first = activate(folder, journal)
    write(folder / "a.yaml", "a", gain=2)
    activate(folder, journal, first)
    write(folder / "a.yaml", "a", gain=1)  # a rollback, so the last version activated is not the last one stored
    last = activate(folder, journal)
    write(tmp_path / "other.yaml", "of-another-server")
    activate(tmp_path / "other.yaml", journal)
    spoil(folder)
    found = restored()
    assert found.by_version.keys() == last.by_version.keys()
    assert arms(found) == arms(last)


def test_a_retired_policy_is_not_restored(folder, journal, restored):
    first = activate(folder, journal)
    (folder / "a.yaml").unlink()
    activate(folder, journal, first)
    write(folder / "a.yaml", "a", more="]")
    assert set(restored().by_name) == {"b", "c"}


def test_an_activation_that_names_no_file_is_found_by_its_policy(folder, journal, restored):
    policy = decision.load(folder / "a.yaml")
    journal.add_version(policy.version, "a", policy.definition.bundle)
    with pytest.raises(decision.PolicyError, match="no earlier version"):  # as when only a batch has used it
        restored()
    journal.add_audit_event("activate", "test", policy="a", version=policy.version, variants=[])
    write(folder / "a.yaml", "a", more="]")
    assert list(restored().by_version) == [policy.version]


def test_a_restored_version_must_be_approved_and_so_must_its_challengers(folder, journal, restored, tmp_path):
    active = activate(folder, journal)
    approved = tmp_path / "approved.txt"
    approved.write_text(" ".join(active.by_version))
    assert restored(approved).approved == set(active.by_version)
    for version in (active.by_name["a"].version, arms(active)["bold"]):
        approved.write_text(" ".join(set(active.by_version) - {version}))
        with pytest.raises(decision.PolicyError, match=f"{version} .* is not in"):
            restored(approved)
