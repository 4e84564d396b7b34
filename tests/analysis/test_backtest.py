import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import decision
from benchmarks.backtests import planted_fault
from decision.analysis.backtest.run import backtest
from decision.analysis.portfolio import load_portfolio
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.reports.events import EventReport, record_events
from decision.pipeline.requests import Request
from decision.times import now, to_datetime

POLICY = """
description: <script>document.title = 'ran'</script>
inputs:
  p: {type: number}
  amount: {type: number, default: 100}
  group: {type: category, protected: true, optional: true}
chance: {bad: {probability: p}}
decisions:
  first: {options: {approve: {action: approve, lent: amount}, review: {action: review}, nudge: {action: contact, channel: text}}}
  then: {when: first == "review", observes: [bad], options: [approve, block]}
utilities:
  gain: 0 if then == "block" else -100 if bad else 20
  cost: -30 if first == "review" else -1 if first == "nudge" else 0
rules:
  small: {when: amount > 500, forbid: [approve], decision: first, legal: false}
risk: {pd: p, lgd: 0.45, ead: amount}
outcomes:
  defaulted: {type: boolean, tests: p, after_days: 365}
  profit: {type: number, reward: true, after_days: 365}
  paid: {type: number, adds_up: true}
"""


def findings(book, **options):
    return backtest(load_portfolio(book.journal, book.name, now()), **options)


def table(section, title):
    return next(each.rows for each in section.tables if each.title == title)


def test_only_mature_unblocked_untreated_cases_are_judged_and_once_each(policy, log, store):
    rng = np.random.default_rng(0)
    book = log(policy(POLICY), store)
    p = rng.choice([0.05, 0.15, 0.25, 0.35, 0.5], 900)
    row = np.arange(900)
    bad = rng.random(900) < p
    large = row % 10 == 0
    reviewed = p > 0.3
    made = book.decide(
        [{"p": each, "amount": 100 + 900 * int(big)} for each, big in zip(p.tolist(), large, strict=True)],
        np.where(row < 800, 400, 9),
    )
    for index in np.flatnonzero(reviewed):
        (made[index],) = book.decider.decide(
            [
                Request(
                    "test",
                    {},
                    {"bad": bool(bad[index])},
                    previous_decision_id=made[index].id,
                    as_of=made[index].entry.as_of,
                )
            ]
        )
    profit = np.where(reviewed, np.where(bad, -30, -10), np.where(bad, -100, 20) - large)
    book.report(
        made[10:], [{"defaulted": each, "profit": earned} for each, earned in zip(bad[10:], profit[10:], strict=True)]
    )

    scores, own = findings(book).sections[:2]
    mature = row < 800
    blocked = reviewed & bad
    treated = large & ~reviewed
    judged = mature & ~blocked & ~treated & (row >= 10)
    assert scores.counts == {
        "judged": judged.sum(),
        "not yet mature": 100,
        "blocked": (mature & blocked).sum(),
        "changed by contact": (mature & treated).sum(),
        "not reported": (~blocked & ~treated)[:10].sum(),
    }
    assert scores.metrics["AUC"].value == pytest.approx(roc_auc_score(bad[judged], p[judged]))
    assert own.metrics["realised"].value == pytest.approx(profit[10:800].mean())
    assert own.metrics["expected"] == pytest.approx(np.maximum(20 - 120 * p - large, -10 - 20 * p)[10:800].mean())
    (rule,) = table(own, "Rules")
    assert (rule["bound"], rule["cost in all"]) == (treated.sum(), pytest.approx(treated.sum(), abs=1))
    lent = ~blocked & ~treated
    assert table(own, "Expected loss and capital")[-1]["expected loss"] == pytest.approx(
        (0.45 * p * (100 + 900 * large))[lent].sum()
    )


def test_too_little_data_is_grey(policy, log, cli):
    book = log(policy(POLICY))
    assert findings(book).light == "grey"
    book.report(book.decide([{"p": 0.01}] * 25), [{"defaulted": False}] * 25)
    result = findings(book)
    assert (result.light, result.sections[0].advice[:4]) == ("grey", "Wait")
    cli("backtest", "test", "--store", book.store, "--fail-on", "red")
    cli("backtest", "test", "--store", book.store, "--fail-on", "grey", status=3)
    assert "did you mean 'test'" in cli("backtest", "tset", "--store", book.store, status=1)


def test_vintages_warn_before_a_cohort_matures(policy, log):
    rng = np.random.default_rng(1)
    book = log(policy(POLICY))
    for days_ago, rate in ((700, 0.1), (500, 0.1), (130, 0.4)):
        day = rng.integers(1, 365, 1000)
        seen = (rng.random(1000) < rate) & (day < days_ago)
        book.report(
            book.decide([{"p": 0.1}] * 1000, days_ago),
            [{"defaulted": each} if each or days_ago > 365 else None for each in seen],
            np.where(seen, day, 365),
        )
    section = findings(book).sections[0]
    assert (section.lights["calibration"], section.lights["early warning"]) == ("green", "red")
    assert "12 months" not in table(section, "Vintages")[-1]


def test_an_override_and_a_contact_not_made_change_what_is_judged(policy, log):
    book = log(policy(POLICY))
    made = book.decide([{"p": 0.1, "amount": 900}] * 3)
    record_override(book.decider, OverrideRequest(made[0].id, "approve", "who", "why", as_of=made[0].entry.as_of))
    record_events(book.decider, [EventReport("release", decision_id=made[1].id)])
    book.report(made, [{"defaulted": True, "profit": -100}] * 3)
    scores, own = findings(book).sections[:2]
    assert scores.counts == {"judged": 2, "changed by contact": 1}
    (line,) = table(own, "Overrides")
    assert (line["change"], line["expected"], line["realised"].value) == ("nudge to approve", pytest.approx(8), -100)


def test_one_payment_counts_once(policy, log, cli, tmp_path):
    book = log(policy(POLICY))
    made = book.decide([{"p": 0.1}] * 3, [420, 410, 400], ["007"] * 3)
    book.report(made[:2], [{"profit": 50}] * 2, [15, 5])
    days = [f"{to_datetime(each.entry.as_of):%Y-%m-%d}" for each in made]
    (tmp_path / "paid.csv").write_text(
        f"Subject ID,Date,Paid\n007,{days[1]},10\n007,{days[2]},5\n007,{to_datetime(book.start):%Y-%m-%d},7\n7,{days[2]},1\n"
        "007,2100-01-01,9\n"
    )
    load = ("outcomes", tmp_path / "paid.csv", "--policy", "test", "--store", book.store)
    assert "data row 5: observed_at is more than 93 days in the future" in cli(*load, status=1)
    assert "Recorded 0 new values; 2 rows could not be stored\ndata row 4" in cli(*load, status=1)
    pl.DataFrame({"decision_id": [made[0].id], "defaulted": "Yes"}).write_csv(tmp_path / "by_id.csv")
    cli("outcomes", tmp_path / "by_id.csv", "--store", book.store)
    cli("export", "test", "--store", book.store, "--output", tmp_path / "cases.parquet")
    assert pl.read_parquet(tmp_path / "cases.parquet").select("profit", "paid", "defaulted", "amount").rows() == [
        (0, None, True, 100),
        (50, 10, None, 100),
        (None, 12, None, 100),
    ]


def test_the_page_in_a_real_browser_shows_adverse_impact_and_text_stays_text(policy, log, cli, browser, tmp_path):
    rng = np.random.default_rng(2)
    book = log(policy(POLICY))
    odd = "<img src=x onerror=\"document.title='ran'\">$^$"
    p = np.concatenate([rng.random(600) * 0.33, rng.random(600) * 0.66])
    made = book.decide(
        [{"p": each, "group": "a" if index < 600 else odd} for index, each in enumerate(p.tolist())],
        rng.integers(370, 900, 1200),
    )
    book.report(made, [{"defaulted": each, "profit": -100 if each else 20} for each in rng.random(1200) < p])
    result = json.loads(
        cli("backtest", "test", "--store", book.store, "--segment", "group", "--json", "--output", tmp_path / "r.html")
    )
    ratio = result["sections"][-1]["tables"][0]["rows"][0]["impact ratio"]
    assert (
        ratio["low"] < ratio["value"] == pytest.approx((p[600:] <= 0.3).mean() / (p[:600] <= 0.3).mean())
        and ratio["high"] < 0.8
    )

    browser.get((tmp_path / "r.html").as_uri())
    page = browser.page_source
    assert "<title>Backtest of test</title>" in page
    assert "<script" not in page
    assert "Adverse impact on group &lt;img" in page.split('id="attention"')[1].split("</ul>")[0]
    assert {"ROC", "Gains (CAP)", "Calibration", "Stability of the score", "Value by option"} <= set(
        re.findall(r'<img alt="([^"]+)" src="data:', page)
    )
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize(
    ("fault", "lights", "advice"),
    [
        ("none", "green green green", "Keep the model."),
        (
            "input shift",
            "red green green",
            "Keep the model. Monitor it closely, because drift was found by: Stability of ",
        ),
        ("level shift", "green green red", "Recalibrate"),
        ("lost ranking", "green red red", "Adjust"),
        ("input shift and lost ranking", "red red red", "Re-estimate"),
    ],
)
def test_a_planted_fault_gets_its_light_and_advice(tmp_path, fault, lights, advice):
    section = planted_fault(fault, 0, tmp_path).sections[0]
    assert " ".join(section.lights[area] for area in ("data", "ranking", "calibration")) == lights
    assert section.advice.startswith(advice)


def test_recalibrating_and_exporting_close_the_loop(tmp_path, cli):
    before = planted_fault("level shift", 1, tmp_path).sections[0].metrics
    cli("recalibrate", "lend", "--model", "pd", "--store", tmp_path / "j.db", "--output", tmp_path / "new.json")
    cli(
        "export", "lend", "--outcome", "defaulted", "--store", tmp_path / "j.db", "--output", tmp_path / "cases.parquet"
    )
    assert decision.score(tmp_path / "new.json", tmp_path / "cases.parquet").mean() == pytest.approx(
        before["actual"].value
    )
    assert {each.name for each in decision.train(tmp_path / "cases.parquet", "defaulted", "scorecard").features} == {
        "utilisation",
        "late_payments",
        "amount",
    }


def test_a_scored_file_of_events_or_amounts(cli, simulated_loans, tmp_path):
    loans = simulated_loans(3000, 0).with_columns(
        year=2020 + pl.int_range(pl.len()) % 4, loss=pl.col("truth") + 0.1 + pl.col("noise") / 10
    )
    loans.write_csv(tmp_path / "scored.csv")
    command = (
        "backtest",
        tmp_path / "scored.csv",
        "--score",
        "truth",
        "--time",
        "year",
        "--segment",
        "region",
        "--json",
        "--outcome",
    )
    events, amounts = (json.loads(cli(*command, name)) for name in ("bad", "loss"))
    assert [each["sections"][0]["lights"]["calibration"] for each in (events, amounts)] == ["green", "red"]
    assert events["sections"][0]["metrics"]["AUC"]["value"] == pytest.approx(
        roc_auc_score(loans["bad"], loans["truth"])
    )
    assert amounts["sections"][0]["metrics"]["Pearson"] == pytest.approx(
        np.corrcoef(loans["loss"], loans["truth"])[0, 1]
    )
    assert amounts["sections"][0]["advice"].startswith("Recalibrate")
