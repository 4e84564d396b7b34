"""A backtest as people read it."""

from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader

from decision.backtest.analysis import Backtest, ScoreTest
from decision.files import replacing
from decision.sheets import Sheet, figure


def sheets(result: Backtest) -> list[Sheet]:
    unit = f" in {result.currency}" if result.currency else ""
    value = Sheet(
        "Realised against expected value",
        [f"{result.decisions:,} decisions. Means a case{unit}, where the reward is mature, with 95% intervals."],
        ["Option", "Cases", "With outcome", "Expected", "Realised"],
        [
            [
                each.option,
                f"{each.cases:,}",
                f"{each.with_outcome:,}",
                figure(each.expected),
                figure(each.realised),
            ]
            for each in (*result.options, result.overall)
        ],
    )
    return [value, *map(_score_sheet, result.scores)]


def _score_sheet(test: ScoreTest) -> Sheet:
    notes = [
        f"{test.rows:,} cases judged. Left out: {test.immature:,} not yet mature, {test.unreported:,} not reported."
    ]
    if test.auc:
        notes.append(f"AUC {test.auc:.3f}")
    groups = [*enumerate(test.groups, 1), ("all", test.overall)] if test.overall else []
    return Sheet(
        f"'{test.score}' against '{test.outcome}'",
        notes,
        ["Group, by score", "Cases", "Predicted", "Actual"],
        [[str(name), f"{group.rows:,}", f"{group.predicted:,.4f}", f"{group.actual:,.4f}"] for name, group in groups],
    )


def save(result: Backtest, path: Path) -> None:
    """As JSON if the name ends in .json, or else as one self-contained page."""
    page = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
    text = (
        msgspec.json.encode(result).decode()
        if path.suffix == ".json"
        else page.render(policy=result.policy, sheets=sheets(result))
    )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
