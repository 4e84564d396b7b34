"""The summary of a batch: its counts, its value and what its limits cost."""

import json
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from decision.batches.allocation.usage import Usage
from decision.batches.chunks import RESUMED
from decision.plurals import counted
from decision.sheets import Sheet, figure

_ERRORS_SHOWN = 10


@dataclass
class Summary:
    """What `decision.batch` returns."""

    policy: str
    version: str
    run: str  # empty for a dry run
    rows: int = 0
    resumed: int = 0  # rows that had been logged before
    failed: int = 0
    errors: dict[int, str] = field(default_factory=dict)  # the first few, by data row
    options: Counter[str] = field(default_factory=Counter)
    expected_value: float = 0.0
    limited: int = 0
    limits: list[Usage] = field(default_factory=list)
    bound: float | None = None  # on the expected value of any assignment that meets the limits
    gap: float | None = None  # between the assignment and that bound, as a share
    unlimited_value: float | None = None
    seconds: float = 0.0

    @property
    def is_clean(self) -> bool:
        return not self.failed and all(each.met for each in self.limits)

    def add(self, results: pl.DataFrame) -> None:
        errors = results["error"]
        for row in errors.is_not_null().arg_true()[: _ERRORS_SHOWN - len(self.errors)]:
            self.errors[self.rows + row + 1] = errors[row]
        self.rows += len(results)
        self.failed += errors.count()
        self.resumed += int(results[RESUMED].sum())
        self.options.update(dict(results["option"].drop_nulls().value_counts().rows()))
        self.expected_value += float(results["expected_value"].sum())
        self.limited += results["limited_by"].count() if "limited_by" in results else 0

    def sheets(self) -> list[Sheet]:
        decided = self.rows - self.failed
        notes = [
            f"The decisions were logged as run {self.run}."
            if self.run
            else "This was a dry run, so nothing was logged."
        ]
        if self.resumed:
            notes.append(f"{counted(self.resumed, 'row was', 'rows were')} decided before, and not decided again.")
        notes.append(f"The total expected value is {figure(self.expected_value)}.")
        counts = [[name, f"{count:,}", f"{count / decided:.1%}"] for name, count in self.options.most_common()]
        title = f"{self.policy}: decided {decided:,} of {counted(self.rows, 'row')} in {self.seconds:.1f} s"
        sheets = [Sheet(title, notes, ["Option", "Accounts", "Share"], counts), *self._limit_sheets()]
        if self.failed:
            lines = [f"data row {row}: {cause}" for row, cause in self.errors.items()]
            sheets.append(
                Sheet(f"Rows that failed: {self.failed:,}. The output's column `error` gives each one's cause", lines)
            )
        return sheets

    def _limit_sheets(self) -> list[Sheet]:
        if self.gap is None:
            return []
        notes = [
            f"The limits kept {counted(self.limited, 'account from its', 'accounts from their')} best option.",
            f"Without limits, the total expected value would be {figure(self.unlimited_value)}.",
            f"Within them, no assignment is worth more than {figure(self.bound)}, so the gap is {self.gap:.5%}.",
            *(f"NOT MET: {each.limit} {each.segment}".strip() for each in self.limits if not each.met),
        ]
        rows = [
            [
                each.limit,
                each.segment,
                _worth(each),
                f"{each.side.replace('_', ' ')} {each.bound:,.10g}",
                figure(each.used, ",.7g"),
                f"{each.price:,.6g}",
            ]
            for each in self.limits
        ]
        prices: dict[str, dict[str, float]] = {}
        for each in self.limits:
            prices.setdefault(each.limit, {})[each.segment] = float(f"{each.price:.9g}")
        lines = [
            f"{name}: {{price: {json.dumps(own.get('', own), ensure_ascii=False)}}}" for name, own in prices.items()
        ]
        return [
            Sheet(
                "Limits", notes, ["Limit", "Segment", "Worth", "Bound", "Used", "Shadow price"], rows, text_columns=3
            ),
            Sheet(
                "To apply the same limits to live decisions, add these shadow prices to the limits in the policy", lines
            ),
        ]


def _worth(usage: Usage) -> str:
    if not usage.price:
        return "it does not bind"
    looser = "more" if usage.side == "at_most" else "less"
    if usage.accounts is None:
        return f"one {looser} earns {usage.price:,.4g}"
    step = abs(usage.bound) / 100 or 0.001
    return f"{step:.3g} {looser} earns {usage.price * usage.accounts * step:,.2f}"
