import re
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.optimize import LinearConstraint, milp

import decision
from decision.analysis import replay, valuation
from decision.analysis.portfolio import load_portfolio
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.times import now

OPTIONS = ["approve", "review", "contact", "block"]
LIMITS = """
limits:
  reviews: {count: review, at_most: 4, per: region}
  budget: {sum: 30 if treatment == "review" else 4 if treatment == "contact" else 0, at_most: 330}
  risk: {mean: p_bad, over: approve, at_most: 0.11}
  approvals: {share: approve, at_least: 0.45}
  loss: {sum: exposure if bad and not blocked else 0, at_most: 5200}
"""


@pytest.mark.parametrize("seed", range(4))
def test_the_run_is_worth_what_a_milp_of_the_same_limits_is(seed, treatment, accounts, run):
    frame = accounts(60, seed)
    results, summary = run(treatment(LIMITS), frame)
    each = [treatment().decide(row) for row in frame.drop("account_id").to_dicts()]
    values = np.array([[option.expected_value for option in d.alternatives] for d in each])
    allowed = np.array([[option.allowed for option in d.alternatives] for d in each])
    p_bad, region, is_option = frame["p_bad"].to_numpy()[:, None], frame["region"].to_numpy()[:, None], np.eye(4)
    loss = np.array([[-d.utilities[option]["bad_debt"] for option in OPTIONS] for d in each]) / [1, 1, 0.7, 1]
    ceilings = [
        *((is_option[1] * (region == name), 4) for name in ("north", "south", "east")),
        (np.tile([0, 30, 4, 0], (60, 1)), 330),
        (is_option[0] * (p_bad - 0.11), 0),
        (np.tile(-is_option[0], (60, 1)), -27),
        (loss, 5200),
    ]
    constraints = [LinearConstraint(use.ravel(), ub=bound) for use, bound in ceilings]
    constraints.append(LinearConstraint(np.kron(np.eye(60), np.ones(4)), 1, 1))
    best = milp(
        -values.ravel(), constraints=constraints, integrality=1, bounds=(0, allowed.ravel()), options={"mip_rel_gap": 0}
    )
    taken = is_option[[OPTIONS.index(option) for option in results["option"]]]
    assert all((use * taken).sum() <= bound + 1e-9 for use, bound in ceilings)
    assert (taken <= allowed).all()
    assert summary.expected_value == pytest.approx(-best.fun, rel=1e-6)
    assert summary.expected_value <= summary.bound < summary.unlimited_value
    used = {each.limit: each.used for each in summary.limits}
    assert used["risk"] == pytest.approx(p_bad[taken[:, 0] == 1].mean())
    assert used["approvals"] == pytest.approx(taken[:, 0].mean())
    assert used["loss"] == pytest.approx((loss * taken).sum())
    moved = results["option"] != pl.Series([d.option for d in each])
    assert (results["limited_by"].is_not_null() == moved).all()


def test_a_shadow_price_is_what_one_more_earns_and_rations_live_decisions(treatment, accounts, run):
    frame, limit = accounts(5000), "limits: {{reviews: {{count: review, per: region, at_most: {}, price: {}}}}}"
    results, summary = run(treatment(limit.format(100, 0)), frame)
    looser = run(treatment(limit.format(101, 0)), frame)[1]
    assert looser.expected_value - summary.expected_value == pytest.approx(
        sum(each.price for each in summary.limits), rel=0.02
    )
    (prices,) = re.findall(r"reviews: {price: (.*)}", summary.sheets()[-1].notes[0])
    priced = treatment(limit.format(100, prices))
    live = priced.decide_table(frame)
    assert (live["option"] != results["option"]).sum() <= 3  # each segment's last account is a tie
    row = results["limited_by"].is_not_null().arg_true()[0]
    assert priced.decide(frame.drop("account_id").row(row, named=True)).limited_by == ["reviews"]


def test_limits_that_cannot_be_met_together_are_named_and_nothing_is_logged(treatment, accounts, run, tmp_path):
    limits = """limits:
  reviews: {count: review, at_most: 50}
  risk: {mean: p_bad, over: approve, at_most: 0.03}
  approvals: {share: approve, at_least: 0.8}"""
    with pytest.raises(
        decision.LimitError, match=r"together cannot be met: risk \(at most 0.03\); approvals \(at least 0.8\)$"
    ):
        run(treatment(limits), accounts(500), store=tmp_path / "j.db")
    with closing(Journal(tmp_path / "j.db")) as journal:
        assert journal.size() == 0
    assert not (tmp_path / "out.parquet").exists()
    with pytest.raises(decision.LimitError, match="calls in 'south'"):
        floor = "limits: {calls: {count: contact, per: region, at_least: {south: 1}}}"
        run(treatment(floor), accounts(50).filter(region="north"))


def test_a_limited_decision_says_so_and_replays(treatment, accounts, run, store):
    policy = treatment(
        "limits: {loss: {sum: p_bad * exposure, over: [approve, review, contact], at_most: 20000, reason: Our book is full}}"
    )
    results, _ = run(policy, accounts(400), store=store)
    blocked = results.filter(option="block", limited_by="loss")
    assert len(blocked) > 20
    assert all("Our book is full" in reasons for reasons in blocked["reasons"])
    with closing(Journal(store)) as journal:
        decider = Decider([], journal)
        for decision_id in blocked["decision_id"]:
            again = decider.archive.rebuild_decision(decider.archive.get(decision_id))
            assert (again.option, again.limited_by) == ("block", ["loss"])
        assert replay.check(journal, policy.name).light == "green"
        unchanged = valuation.what_if(load_portfolio(journal, policy.name, now()), partial(replay.rerun, policy))
        assert unchanged.sections[0].counts["would switch"] <= 3  # those that rounding moved


def test_a_run_cannot_go_on_under_another_bound_of_a_share(treatment, accounts, run, store):
    limits = "limits: {{approvals: {{share: approve, at_most: {}}}, reviews: {{count: review, at_most: {}}}}}"
    run(treatment(limits.format(0.3, 5)), accounts(100), store=store, run="r")
    assert run(treatment(limits.format(0.3, 9)), accounts(100), store=store, run="r")[1].limits[1].used == 5
    with pytest.raises(decision.LimitError, match="begun under other limits"):
        run(treatment(limits.format(0.1, 5)), accounts(100), store=store, run="r")


def test_rows_that_would_get_round_a_limit_are_refused(policy, run):
    loaded = policy(
        """
        inputs: {region: {type: category}}
        decisions: {d: {options: [approve, block]}}
        limits: {cap: {count: approve, per: region, at_most: 1}}
        """
    )
    with pytest.raises(decision.DataError, match="'North' and 'north' would each"):
        run(loaded, pl.DataFrame({"region": ["north", "North"]}))
    with pytest.raises(decision.DataError, match="data row 4 repeats a request_id"):
        run(loaded, pl.DataFrame({"region": "north", "request_id": [None, None, "a", "a"]}))


def test_a_changed_parameter_reaches_the_challengers(policy, run):
    text = """
        parameters: {cap: 1, cost: 1, gain: 5}
        decisions: {d: {options: [approve, block]}}
        utilities: {u: gain - cost if d == "approve" else 0}
        limits: {n: {count: approve, at_most: cap}}
        experiment: {name: e, challengers: {b: {share: 0.5, parameters: {gain: 6}}}}
        """
    results, _ = run(policy(text, parameters={"cap": 3, "cost": 2, "gain": 4}), pl.DataFrame({"subject_id": range(40)}))
    assert set(results["arm", "ev_approve"].rows()) == {("champion", 2), ("b", 4)}
    assert (results["option"] == "approve").sum() == 3


@pytest.mark.parametrize("failing", [1, 2])
@pytest.mark.parametrize("more", ["", "experiment: {name: e, holdout: {share: 0.001, option: review}}"])
def test_a_remote_model_is_asked_once_so_both_passes_agree(failing, more, policy, run, monkeypatch):
    calls = []

    def flaky(spec, features):
        calls.extend([None] * bool(len(features)))
        return np.full(len(features), np.nan if len(calls) == failing else 0.1)

    monkeypatch.setattr("decision.pipeline.remote.call_remote", flaky)
    loaded = policy(
        f"""
        ranked_reasons: 0
        inputs: {{gain: {{type: number}}}}
        models: {{pd: {{remote: {{address: "127.0.0.1:1", model: pd, features: [gain], output: p}}}}}}
        decisions: {{d: {{options: [approve, block, review], fallback: review}}}}
        utilities: {{u: gain * (1 - pd) if d == "approve" else 0}}
        limits: {{n: {{count: approve, at_most: 3}}}}
        {more}
        """
    )
    results, _ = run(loaded, pl.DataFrame({"subject_id": range(10), "gain": range(1, 11)}))
    expected = [("review", True)] * 10 if failing == 1 else [("block", False)] * 7 + [("approve", False)] * 3
    assert (results["option", "degraded"].rows(), len(calls)) == (expected, 1)


def test_a_holdout_and_exploration_count_against_a_limit(dial, run, store):
    experiment = "experiment: {name: e, holdout: {share: 0.1, option: wait}, explore: {share: 0.1, within: 100}}"
    frame = pl.DataFrame({"subject_id": np.arange(2000), "gain": np.linspace(1, 2, 2000)})
    results, summary = run(dial(f"limits: {{agents: {{count: call, at_most: 500}}}}\n{experiment}"), frame, store=store)
    assert (results["option"] == "call").sum() == summary.limits[0].used == 500
    assert (results["option"][:1000] == "call").sum() > 10
    assert set(results.filter(arm="holdout")["option"]) == {"wait"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_subjects_few_contacts_go_to_its_best_accounts_and_the_rest_to_others(dry_run, dial, run, store):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"subject_id": rng.integers(100, size=600), "gain": rng.normal(size=600)})
    policy = dial("limits: {agents: {count: call, at_most: 150}}")
    results, summary = run(policy, frame, store=None if dry_run else store)
    best = frame.filter(pl.col("gain").rank(descending=True).over("subject_id") <= 2)["gain"].top_k(150)
    assert summary.expected_value == pytest.approx(best.sum())
    assert results.filter(option="call")["subject_id"].value_counts()["count"].max() == 2


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("{count: reveiw, at_most: 1}", "did you mean 'review'"),
        ("{count: review}", "either `at_most` or `at_least`"),
        ("{share: approve, at_least: 60}", "a share must be between 0 and 1"),
        ("{count: review, at_most: exposure}", "a number or a parameter"),
        ("{count: review, per: exposure, at_most: 1}", "`per` must be a category"),
        ("{count: review, per: region, at_most: {nroth: 1}}", "did you mean 'north'"),
        ("{count: review, at_most: 1, price: -1}", "cannot be negative"),
    ],
)
def test_a_malformed_limit_is_an_error_at_load(limit, cause, treatment):
    with pytest.raises(decision.PolicyError, match=cause):
        treatment(f"limits: {{cap: {limit}}}")
