"""The manifests' own commands and environments, run as processes."""

import ast
import shutil
import urllib.request

import numpy as np
import polars as pl
import psutil
import pytest

import decision
from decision.authoring.templates import TEMPLATES, shipped
from tests.deployment.pods import contents, pod_template, project
from tests.postgres import query
from tests.programs import ROOT, output
from tests.server.calls import eventually

SERVER, MIGRATION, BACKTEST = ("Deployment", "decision"), ("Job", "decision-migrate"), ("CronJob", "decision-backtest")


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def connect(credentials):
    return lambda pod: decision.Client(pod.address("grpc"), 60, token=credentials.token, ca=credentials.ca)


def test_the_build_compiles_every_kernel(image):
    kernels = {
        f"{path.stem}.{node.name}"
        for path in (ROOT / "decision").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef) and any("jit(" in ast.unparse(each) for each in node.decorator_list)
    }
    assert "kernel.run" in kernels
    assert {path.name.partition("-")[0] for path in image.kernels.rglob("*.nbc")} == kernels


def test_a_migrated_server_decides_in_under_250_mb_and_stops_cleanly(new_pod, image, database, connect, applicant):
    assert "has schema version" in output(new_pod(*MIGRATION, database).run())
    assert query(database, "SELECT count(*) FROM decisions") == [(0,)]
    with new_pod(*SERVER, database).serving() as pod, connect(pod) as client:
        assert pod.passes("livenessProbe")
        assert client.decide("german-credit", applicant).option == "approve"
        assert client.decide("german-credit", applicant | {"age_in_years": 17}).reasons
        with urllib.request.urlopen(f"http://{pod.address('metrics')}/metrics") as page:
            assert b"german-credit" in page.read()
        assert psutil.Process(pod.process.pid).memory_info().rss < 250e6
    assert pod.process.returncode == 0, pod.log  # SIGTERM reached the server, not a shell
    assert query(database, "SELECT count(*) FROM decisions") == [(2,)]
    assert contents(pod.mounts["tmp"] / "numba") == contents(image.kernels)
    assert contents(image.root) == image.built


def test_no_shipped_policy_makes_a_start_compile(new_pod, database):
    pod = new_pod(*SERVER, database)
    for name in TEMPLATES:
        shutil.copytree(shipped(name), pod.mounts["policies"] / name)
    pod.env["NUMBA_DEBUG_CACHE"] = "1"
    with pod.serving():
        loads = [line for line in pod.log.splitlines() if "data loaded" in line]
    assert all(name in pod.log for name in TEMPLATES)
    assert any("shapley._explain" in line for line in loads)
    assert all(str(pod.mounts["tmp"]) in line for line in loads)
    assert "saved" not in pod.log


def test_a_changed_config_map_is_served_without_a_restart(new_pod, database, connect, applicant):
    with new_pod(*SERVER, database).serving() as pod, connect(pod) as client:
        assert client.decide("german-credit", applicant).option == "approve"
        files = {str(name): text.decode() for name, text in contents(pod.mounts["policies"] / "..data").items()}
        files["policy.yaml"] = files["policy.yaml"].replace("age_in_years < 18", "age_in_years < 50")
        project(pod.mounts["policies"], files)
        eventually(lambda: client.decide("german-credit", applicant).option == "decline")


def test_a_new_pod_serves_the_last_version_while_its_config_map_is_broken(new_pod, database, connect, applicant):
    with new_pod(*SERVER, database).serving() as pod, connect(pod) as client:
        version = client.decide("german-credit", applicant).policy_version
    replacement = new_pod(*SERVER, database)
    project(replacement.mounts["policies"], {"policy.yaml": "policy: german-credit\n]", "models/pd.json": ""})
    with replacement.serving() as pod, connect(pod) as client:
        assert client.decide("german-credit", applicant).policy_version == version
        assert "served from the journal" in pod.log


def test_a_database_outage_fails_readiness_but_not_liveness(new_pod, postgres, database, connect, applicant):
    name, admin = database.rpartition("/")[2], postgres.url("postgres")
    with new_pod(*SERVER, database).serving() as pod, connect(pod) as client:
        query(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        query(admin, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        eventually(lambda: not pod.passes("readinessProbe"))
        assert pod.passes("livenessProbe")
        query(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        eventually(lambda: pod.passes("readinessProbe"))
        assert client.decide("german-credit", applicant).id


def test_the_nightly_backtest_writes_a_report_and_fails_on_red(new_pod, manifests, image, database, connect, applicant):
    loans = pl.read_csv(shipped("german-credit") / "loans.csv").select(*applicant).to_dicts()
    with new_pod(*SERVER, database).serving() as server, connect(server) as client:
        decisions = client.decide_batch({"policy": "german-credit", "inputs": each} for each in loans)

        def backtest(defaults):
            pairs = zip(decisions, defaults, strict=True)
            client.record_outcomes({"decision_id": each.id, "values": {"defaulted": bad}} for each, bad in pairs)
            done = (pod := new_pod(*BACKTEST, database)).run()
            assert done.stderr == ""  # where Matplotlib would complain of its folder
            assert "data:image/svg+xml" in (pod.mounts["reports"] / f"{pod.name}.html").read_text()
            assert contents(pod.mounts["tmp"] / "numba") == contents(image.kernels)
            return done

        rng = np.random.default_rng(0)
        output(backtest([rng.random() < each.scores["pd"] for each in decisions]))
        red = backtest([rng.random() < 0.5 for _ in decisions])
    (rule,) = manifests[BACKTEST]["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
    assert [red.returncode] == rule["onExitCodes"]["values"]
    assert pod_template(manifests[BACKTEST])["spec"]["restartPolicy"] == "Never"  # which that rule requires
    assert contents(image.root) == image.built
