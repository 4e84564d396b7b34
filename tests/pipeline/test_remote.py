import signal
from contextlib import closing, contextmanager

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import decision
from benchmarks.mlserver_process import running_mlserver
from decision.analysis.replay import rerun
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.remote import call_remote
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server

POLICY = """
inputs:
  debt: {type: number, optional: true, max: 5}
  region: {type: category}
models:
  pd:
    remote:
      address: ADDRESS
      model: pd
      features: [debt, region]
      levels: {region: [north, south]}
      output: predict_proba
      column: 1
      deadline_ms: 1500
    with: {debt: debt + offer.extra}
chance: {bad: {probability: pd if offer.action == "approve" else 0}}
decisions:
  offer:
    options:
      large: {action: approve, extra: 1}
      small: {action: approve, extra: 0}
      review: {action: review}
    fallback: review
utilities:
  profit: (-100 if bad else 40) * (1 + offer.extra) if offer.action == "approve" else -500
"""
SAFE = {"debt": -4, "region": "south"}


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    rng = np.random.default_rng(0)
    matrix = np.column_stack([rng.normal(size=500), rng.integers(0, 2, 500)])
    estimator = LogisticRegression().fit(matrix, matrix.sum(1) + rng.logistic(size=500) > 1)
    joblib.dump(estimator, path := tmp_path_factory.mktemp("mlserver") / "model.joblib")
    settings = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": str(path)}}
    joblib.dump(LinearRegression().fit(np.eye(301, 300), np.eye(301)[0]), wide := path.with_name("wide.joblib"))
    models = {"pd": settings, "wide": settings | {"parameters": {"uri": str(wide)}}}
    with running_mlserver(models, path.parent) as (address, process):
        yield POLICY.replace("ADDRESS", address), estimator, process


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_remote_model_is_scored_per_option_and_one_bad_row_degrades_alone(remote, policy):
    text, estimator, _ = remote
    loaded = policy(text)
    result = loaded.decide(SAFE)
    assert [each.scores.get("pd") for each in result.alternatives] == pytest.approx(
        [*estimator.predict_proba([[-3, 1], [-4, 1]])[:, 1], None]
    )
    assert (result.option, result.degraded) == ("large", False)
    table = loaded.decide_table(pl.DataFrame({"debt": [-4, None, 0, 9, -4], "region": ["north"] * 4 + ["abroad"]}))
    assert table["option"].to_list() == ["large", "review", "small", None, "review"]
    assert table["degraded"].to_list() == [False, True, False, None, True]


def test_more_than_mlservers_largest_message_is_scored(remote, policy):
    spec = policy(remote[0]).definition.spec.models["pd"].remote
    wide = spec.model_copy(update={"model": "wide", "output": "predict", "column": None, "deadline_ms": 10_000})
    features = np.random.default_rng(0).normal(size=(2000, 300))  # 4.8 MB
    assert call_remote(wide, features) == pytest.approx(features[:, 0])  # the model returns its first feature


def test_a_remote_that_hangs_gives_the_fallback_and_then_recovers(remote, policy, tmp_path):
    policy(remote[0])
    with (
        running_server([tmp_path / "policy.yaml"], tmp_path / "j.db") as server,
        decision.Client(server.address) as client,
    ):
        with frozen(remote[2]):
            degraded = client.get_decision(client.decide("test", SAFE).id)
        assert (degraded.option, degraded.degraded, degraded.fallback, degraded.scores) == ("review", True, True, {})
        assert client.decide("test", SAFE).option == "large"


@pytest.mark.parametrize(
    ("old", "new"),
    [("model: pd", "model: absent"), ("      column: 1\n", ""), ("output: predict_proba", "output: predict")],
)
def test_a_wrong_answer_is_no_score(remote, policy, old, new):
    text = remote[0].replace(old, new)
    assert policy(text).decide(SAFE).degraded
    with pytest.raises(decision.ServiceError, match="'pd' gave no score"):
        policy(text.replace("    fallback: review\n", "")).decide(SAFE)


def test_the_log_holds_all_that_a_replay_needs(remote, policy, tmp_path):
    with closing(Journal(tmp_path / "j.db")) as journal:
        decider = Decider([policy(remote[0])], journal)
        logged = decider.archive.get(decider.decide([Request("test", SAFE)])[0].id)
        stored = decider.archive.policy(logged.policy_version)
    with frozen(remote[2]):
        assert rerun(stored, [logged])[0].numbers == pytest.approx(logged.numbers, nan_ok=True)
