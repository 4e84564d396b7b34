import asyncio
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import decision
from decision.authoring.templates import shipped
from decision.server.lifecycle.child import running_server
from decision.server.lifecycle.reloading import WatchedFiles
from tests.server.calls import eventually, metric

OPTIONS = "--reload-every", "0.1", "--metrics", "127.0.0.1:0"
TEXT = """
policy: p
decisions:
  first: {{options: [review]}}
  then: {{options: [approve, block]}}
utilities: {{u: {} if then == "approve" else 0}}
tests: [{{name: it reviews, expect: {{option: {}}}}}]
"""


def write(path, value, expected="review"):
    path.write_text(TEXT.format(value, expected))
    return decision.load(path).version


def test_a_good_edit_is_swapped_in_under_load_and_a_bad_one_is_not(tmp_path, store, cli):
    path = tmp_path / "policy.yaml"
    log = tmp_path / "log"
    versions = []
    versions.append(write(path, 1))
    with (
        log.open("w") as errors,
        running_server([path], store, *OPTIONS, stderr=errors) as server,
        decision.Client(server.address) as client,
    ):
        first = client.decide("p")

        def call_until_the_last():
            seen = set()
            while 3 not in {value for _, value in seen}:
                seen.add(((made := client.decide("p")).policy_version, made.expected_value))
            return seen

        with ThreadPoolExecutor() as pool:
            load = pool.submit(call_until_the_last)
            try:
                versions.append(write(path, 2))
                eventually(lambda: client.decide("p").expected_value == 2)
                for spoil, cause in (
                    (lambda: write(path, 9, "block"), "fails its own tests"),
                    (lambda: path.write_text("policy: ["), "not valid YAML"),
                    (path.unlink, "No such file"),
                ):
                    spoil()
                    eventually(lambda cause=cause: cause in log.read_text())
                    assert (client.decide("p").expected_value, metric(server, "decision_reload_failing")) == (2, 1)
            finally:
                versions.append(write(path, 3))
        assert load.result() <= set(zip(versions, (1, 2, 3), strict=True))
        eventually(lambda: metric(server, "decision_reload_failing") == 0)
        assert (
            metric(server, "decision_policy_active")
            == metric(server, "decision_policy_active", version=versions[2])
            == 1
        )
        assert client.decide("p", previous_decision_id=first.id).expected_value == 1
    assert [json.loads(line)["version"] for line in cli("acts", "--store", store).splitlines()] == versions
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"info", "error"}


@pytest.mark.parametrize("inside", ["", "churn"])
def test_a_configmap_swap_of_a_model_alone_is_noticed(inside, tmp_path):
    mount = tmp_path / "mount"

    def publish(name, note):
        shutil.copytree(shipped("retention"), mount / name / inside)
        model = next((mount / name / inside / "models").iterdir())
        model.write_text(model.read_text() + note)
        (mount / "..data_tmp").symlink_to(name)
        (mount / "..data_tmp").replace(mount / "..data")
        return decision.load(mount / name / inside).version

    old = publish("..2027_01", "")
    for entry in (mount / "..data").iterdir():
        (mount / entry.name).symlink_to(f"..data/{entry.name}")
    with running_server([mount], tmp_path / "j.db", *OPTIONS) as server, decision.Client(server.address) as client:
        assert [each.version for each in client.list_policies()] == [old]
        new = publish("..2027_02", " ")
        shutil.rmtree(mount / "..2027_01")
        eventually(lambda: [each.version for each in client.list_policies()] == [new] != [old])


def test_a_worker_replaced_during_a_broken_edit_serves_the_last_version_loudly(tmp_path, cli):
    path = tmp_path / "policy.yaml"
    store = tmp_path / "j.db"
    log = tmp_path / "log"
    write(path, 9, "block")
    assert "fails its own tests" in cli("serve", path, "--store", store, "--listen", "127.0.0.1:0", status=1)
    assert not store.exists()
    first = write(path, 1)
    with log.open("w") as errors, running_server([path], store, *OPTIONS, "--workers", 2, stderr=errors) as server:
        write(path, 9, "block")
        children = psutil.Process(server.process.pid).children()
        next(each for each in children if "spawn_main" in " ".join(each.cmdline())).kill()
        eventually(lambda: log.read_text().count("a policy version was activated") == 3)
        eventually(lambda: metric(server, "decision_policy_active", version=first) == 2)
        assert metric(server, "decision_reload_failing") == 2
        [said] = [json.loads(line) for line in log.read_text().splitlines() if "served from the journal" in line]
        assert said["level"] == "error"
        assert "fails its own tests" in said["cause"]
        write(path, 2)
        eventually(lambda: metric(server, "decision_reload_failing") == 0)
        before = path.stat()
        last = write(path, 3)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        eventually(lambda: metric(server, "decision_policy_active", version=last) == 2)


def test_only_approved_versions_decide(tmp_path, cli):
    path = tmp_path / "policy.yaml"
    approved = tmp_path / "approved.txt"
    approved.write_text(f"# {write(path, 1)}")
    options = "--approved", approved, "--reload-every", "0", "--metrics", "127.0.0.1:0"
    assert "is not in" in cli(
        "serve", path, "--store", tmp_path / "j.db", "--listen", "127.0.0.1:0", *options, status=1
    )
    approved.write_text(cli("check", path))
    with running_server([path], tmp_path / "j.db", *options) as server, decision.Client(server.address) as client:
        first = client.decide("p")
        second = write(path, 2)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: metric(server, "decision_reload_failing") == 1)
        assert client.decide("p").expected_value == 1
        approved.write_text(second)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: client.decide("p").expected_value == 2)
        with pytest.raises(decision.ForbiddenError, match="no longer approved"):
            client.decide("p", previous_decision_id=first.id)


@pytest.mark.parametrize("is_edited_during_the_load", [False, True])
def test_a_file_that_a_policy_gains_causes_no_second_load_unless_it_changed_meanwhile(
    is_edited_during_the_load, tmp_path
):
    policy = tmp_path / "policy"
    model = tmp_path / "model"
    policy.write_text("")
    model.write_text("old")
    used = []
    looks = []

    def files():
        looks.append(policy)
        return [policy]

    def load():
        read = {model: model.read_text()} if policy.read_text() else {}
        if is_edited_during_the_load and read == {model: "old"}:
            model.write_text("new")
        return read

    async def use(read):
        used.append(read[model])

    async def run():
        watched = WatchedFiles("policies", files, load, use, also_read=list)
        watched.load_first()
        policy.write_text("model")
        watching = asyncio.create_task(watched.watch(0.01))
        await asyncio.to_thread(eventually, lambda: len(looks) > 20)
        watching.cancel()

    asyncio.run(run())
    assert used == (["old", "new"] if is_edited_during_the_load else ["old"])
