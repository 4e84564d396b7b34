"""Each figure in docs/walkthrough.md follows from the working beside it, and is the one that the engine gives."""

import re
from pathlib import Path

import pytest
from scipy.optimize import bisect

import decision

PAGE = (Path(__file__).parents[2] / "docs/walkthrough.md").read_text()
PLAIN_ARITHMETIC = str.maketrans({"\N{MULTIPLICATION SIGN}": "*", "\N{MINUS SIGN}": "-", ",": ""})
ROWS = re.findall(r"^\| (.+) \| (.+) \| (-?\d+\.\d+) \|$", PAGE.translate(PLAIN_ARITHMETIC), re.MULTILINE)


def as_shown(number, shown):
    decimals = len(shown.split(".")[1])
    return f"{number:.{decimals}f}"


def values(made):
    return {each.option: each.expected_value for each in made.alternatives}


def engine_figures(policy):
    first = policy.decide({"pd": 0.2})
    flagged = policy.decide({"pd": 0.2}, observed={"screen": "review", "flagged": True})
    cleared = policy.decide({"pd": 0.2}, observed={"screen": "review", "flagged": False})
    new_customer = policy.decide({"pd": 0.05, "first_loan": True})
    assert [each.option for each in (first, flagged, cleared, new_customer)] == [
        "review",
        "decline",
        "approve",
        "review",
    ]
    assert policy.decide({"pd": 0.05}).option == "approve"
    probabilities = {step.observed["flagged"]: step.probability for step in first.plan}
    (information,) = first.explain().information

    def cutoff(option):
        return bisect(lambda pd: 1 if policy.decide({"pd": pd}).option == option else -1, 0, 1)

    return {
        "Value of approving": values(first)["approve"],
        "Value of declining": values(first)["decline"],
        "Probability of a flag": probabilities[True],
        "Probability of no flag": probabilities[False],
        "PD after a flag": flagged.utilities["approve"]["credit_loss"] / -5000,
        "PD after no flag": cleared.utilities["approve"]["credit_loss"] / -5000,
        "Approving after a flag": values(flagged)["approve"],
        "Declining after a flag": values(flagged)["decline"],
        "Approving after no flag": values(cleared)["approve"],
        "Declining after no flag": values(cleared)["decline"],
        "Value of reviewing": first.expected_value,
        "Gain over approving at once": first.expected_value - values(first)["approve"],
        "Value of the information": information.value,
        "PD below which approving is best": cutoff("approve"),
        "PD above which declining is best": cutoff("decline"),
        "Approving the new customer which is forbidden": values(new_customer)["approve"],
        "Reviewing the new customer": new_customer.expected_value,
        "Price of the rule": values(new_customer)["approve"] - new_customer.expected_value,
    }


def test_the_figures_are_the_engines(tmp_path):
    path = tmp_path / "walkthrough.yaml"
    path.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    figures = engine_figures(decision.load(path))
    shown = {label: result for label, _, result in ROWS}
    assert shown == {label: as_shown(figure, shown[label]) for label, figure in figures.items()}


@pytest.mark.parametrize(("label", "working", "result"), ROWS, ids=[row[0] for row in ROWS])
def test_the_working_gives_the_figure(label, working, result):
    assert re.fullmatch(r"[\d.+\-*/() ]+", working)
    assert as_shown(eval(working), result) == result


def test_the_decline_and_the_rule_are_put_into_words(tmp_path):
    path = tmp_path / "walkthrough.yaml"
    path.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    policy = decision.load(path)
    declined = policy.decide({"pd": 0.2}, observed={"screen": "review", "flagged": True})
    assert declined.reasons
    assert all(reason.text in PAGE for reason in declined.reasons)
    new_customer = policy.decide({"pd": 0.05, "first_loan": True})
    assert new_customer.layout.rules["review-new-customers"].reason == "Every first loan is reviewed"
