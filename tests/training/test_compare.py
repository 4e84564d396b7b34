import json

import pytest

import decision


def test_every_candidate_learns_and_can_be_served(simulated_loans, tmp_path):
    loans = simulated_loans(1200, 0).drop("truth")
    fresh = simulated_loans(1500, 1)
    comparison, models = decision.compare(loans, "bad", costs=[1, 4])
    assert (len(comparison.entries), comparison.notes) == (12, [])
    assert comparison.entries[0].p_value == 1
    for entry in comparison.entries:
        models[entry.name].save(tmp_path / "m.json")
        scores = decision.score(tmp_path / "m.json", fresh)
        assert scores.mean() == pytest.approx(fresh["truth"].mean(), abs=0.04)
        assert fresh["truth"].to_numpy()[scores > scores.mean()].mean() > fresh["truth"].mean() + 0.05, entry.name
        assert entry.behind_best.value == pytest.approx(comparison.entries[0].auc.value - entry.auc.value)
        assert len(entry.learning_curve) >= 2
        assert entry.savings > 0


def test_the_command_keeps_the_winner_and_shows_its_card(cli, simulated_loans, tmp_path):
    simulated_loans(4000, 2).rename({"truth": "loss"}).write_csv(tmp_path / "loans.csv")
    arguments = ("--target", "bad", "--candidates", "scorecard,tree", "--costs", "0.1,loss", "--keep", "scorecard")
    result = json.loads(cli("compare", tmp_path / "loans.csv", *arguments, "--output", tmp_path / "m.json", "--json"))
    assert "'loss' is a cost, so it is not a feature" in result["notes"]
    assert (
        result["entries"][0]["thresholds"][-1]["bad_caught"]
        > result["entries"][0]["thresholds"][-1]["good_flagged"] + 0.2
    )
    card = cli("card", tmp_path / "m.json", "--points", tmp_path / "points.csv")
    assert all(part in card for part in ("AUC", "Calibration", "Features", "Rating grades", "Points", "Limitations"))
    cli("score", tmp_path / "m.json", tmp_path / "loans.csv", "--grades", "--output", tmp_path / "scored.csv")
    assert (tmp_path / "scored.csv").read_text().splitlines()[0].endswith("score,points,grade")
