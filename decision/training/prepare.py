"""From a user's table to rows to learn from and rows to test on."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from decision.circuit.kernel import Reals
from decision.errors import DataError, shown, suggest
from decision.models.features import Feature
from decision.models.model import Window
from decision.plurals import counted
from decision.tables import cells
from decision.tables.table import Table
from decision.training.columns import event_column, infer_features
from decision.training.dataset import Dataset, Rows, TargetType
from decision.training.scoring import feature_matrix, with_window
from decision.training.settings import TrainingSettings

LEAST_PER_CLASS = 10
LEAST_ROWS = 30
_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Prepared:
    train: Dataset
    test: Dataset | None  # the latest rows, if there is a time
    train_rows: Rows  # where each stands in the table
    test_rows: Rows
    split: str
    window: Window | None
    control: str | None
    warnings: list[str]


def prepare(table: Table, settings: TrainingSettings) -> Prepared:
    warnings: list[str] = []
    if table.frame.is_empty():
        raise DataError(f"{table.name} has no rows")
    target, outcome = _target(table, settings, warnings)
    weights = np.ones(len(target)) if settings.weight is None else number_column(table, settings.weight)
    for row in np.flatnonzero(~(weights >= 0))[:1]:
        raise table.row_error(row, "the weight must be 0 or more")
    usable = ~np.isnan(target) & (weights > 0)
    if unknown := int(np.isnan(target).sum()):
        warnings.append(f"Left out {counted(unknown, 'row')} without a usable '{settings.target}'")
    late, split = _late_rows(table, settings, usable)
    early = usable & ~late
    _require_enough(target[early], outcome, settings, "rows to fit on")
    if settings.time:
        _require_enough(target[late], outcome, settings, "rows to test on")

    features = _features(table, early, settings, warnings)
    window = None
    if settings.window and settings.account and settings.time:
        window = Window(settings.account, settings.time, settings.window)
        lags = range(1, window.size + 1)
        features += [Feature(f"{each.name}_prev{lag}", each.type, each.levels) for lag in lags for each in features]
        table = with_window(table, window, [each.name for each in features if table.find(each.name) is None])
    control = None
    if settings.arm:
        arm, control = _arms(table, settings.arm, settings.control, usable, early)
        features.append(arm)
    rows = Dataset(features, feature_matrix(features, table), target, weights / weights[early].mean(), outcome)
    train = rows if early.all() else rows[early]
    return Prepared(
        train,
        rows[late] if settings.time else None,
        np.flatnonzero(early),
        np.flatnonzero(late),
        split,
        window,
        control,
        warnings,
    )


def number_column(table: Table, name: str) -> Reals:
    return feature_matrix([Feature(name, "number")], table)[:, 0]


def _target(table: Table, settings: TrainingSettings, warnings: list[str]) -> tuple[Reals, TargetType]:
    name = settings.target
    if name is None:
        return np.zeros(len(table.frame)), "none"
    is_amount = settings.kind == "regression" or (
        settings.kind == "uplift" and settings.positive is None and table.column(name).drop_nulls().n_unique() > 3
    )
    if is_amount:
        if settings.population_rate:
            raise DataError(f"--population-rate is for an event, and '{name}' is an amount")
        return number_column(table, name), "amount"
    if settings.kind not in ("lgd", "ccf"):
        return event_column(table, name, settings.positive).to_numpy(), "event"
    share = number_column(table, name)
    if settings.drawn and settings.limit:  # the target is the exposure at default
        drawn = number_column(table, settings.drawn)
        limit = number_column(table, settings.limit)
        share = (share - drawn) / np.where(limit > drawn, limit - drawn, np.nan)
    known = share[~np.isnan(share)]
    if len(known) and (known > 1.5).mean() > 0.25:
        advice = (
            "give --drawn and --limit if it is an exposure"
            if settings.kind == "ccf"
            else "divide it by 100 or by the exposure"
        )
        raise DataError(f"'{name}' should be a share between 0 and 1, but reaches {known.max():,.6g}: {advice}")
    if outside := int(((known < 0) | (known > 1)).sum()):
        change = f"{known.mean():.4f} to {known.clip(0, 1).mean():.4f}"
        warnings.append(
            f"{counted(outside, 'target was', 'targets were')} clipped to the range 0 to 1, "
            f"which moves the mean target from {change}"
        )
    return share.clip(0, 1), "fraction"


def _late_rows(table: Table, settings: TrainingSettings, usable: Rows) -> tuple[Rows, str]:
    if settings.time is None:
        return np.zeros_like(usable), "cross-validation; the model itself is fitted on all rows"
    column = table.column(settings.time)
    times = cells.moments(column, table.decimal_mark).or_raise(table).to_numpy()
    for row in np.flatnonzero(np.isnan(times) & usable)[:1]:
        raise table.row_error(row, f"'{settings.time}' is missing")
    if settings.test_from is not None:
        given = cells.moments(pl.Series("--test-from", [str(settings.test_from)]), ".")
        if given.problems:
            raise DataError(given.problems[0])
        start = given.values[0]
    else:
        known = times[usable]
        start = (
            max(np.quantile(known, 1 - _TEST_SHARE, method="higher"), np.nextafter(known.min(), np.inf))
            if len(known)
            else 0
        )
    late = usable & (times >= start)
    first = column[int(np.where(late, times, np.inf).argmin())]
    first = f"{first:.15g}" if isinstance(first, float) else first
    return late, f"fitted on rows before {settings.time} {first}, and tested on the {late.sum():,} from then on"


def _require_enough(target: Reals, outcome: TargetType, settings: TrainingSettings, rows: str) -> None:
    events = int(target.sum())
    name = settings.target
    if outcome == "event" and min(events, len(target) - events) < LEAST_PER_CLASS:
        fault = "a single class" if len(target) and events in (0, len(target)) else "too few rows"
        counts = f"{events} events and {len(target) - events} others among the {rows}"
        raise DataError(f"'{name}' has {fault}: {counts}; at least {LEAST_PER_CLASS} of each are needed")
    if outcome != "event" and len(target) < LEAST_ROWS:
        raise DataError(f"too few rows: there are {len(target)} {rows}, and at least {LEAST_ROWS} are needed")
    if outcome in ("fraction", "amount") and (target != np.median(target)).sum() < LEAST_PER_CLASS:
        raise DataError(f"'{name}' has one value in all or nearly all the {rows}")


def _features(table: Table, rows: Rows, settings: TrainingSettings, warnings: list[str]) -> list[Feature]:
    roles = (settings.target, settings.weight, settings.time, settings.account, settings.arm, *settings.exclude)
    unused = {table.column(name).name for name in roles if name}
    names = [name for name in table.frame.columns if name not in unused]
    # Other rows are blanked and not dropped, so that a message still gives the right row.
    blanked = table.frame if rows.all() else table.frame.select(pl.when(pl.Series(rows)).then(pl.all()))
    categories = [table.column(name).name for name in settings.categories]
    features = infer_features(replace(table, frame=blanked), names, categories, warnings, int(rows.sum()))
    ordered = [feature.name for feature in features if feature.type != "category"]
    for name in settings.monotone.keys() - ordered:
        raise DataError(
            f"'{name}' is not a numeric or boolean feature, so it cannot be monotone{suggest(name, ordered)}"
        )
    return features


def _arms(table: Table, name: str, control: str | None, usable: Rows, early: Rows) -> tuple[Feature, str]:
    words = cells.words(table.column(name)).or_raise(table)
    for row in np.flatnonzero(words.is_null().to_numpy() & usable)[:1]:
        raise table.row_error(row, f"the arm '{name}' is missing")
    arms = words.filter(usable).unique().sort().to_list()
    fitted_on = words.filter(early)
    if not 2 <= len(arms) <= 20:
        raise DataError(f"'{name}' has {len(arms)} arms; uplift needs 2 to 20")
    for arm in arms:
        if (count := (fitted_on == arm).sum()) < LEAST_ROWS:
            raise DataError(f"the arm {shown(arm)} has too few rows: {count}, and at least {LEAST_ROWS} are needed")
    if control is None:
        plain = [arm for arm in arms if arm.lower() == "control" or (len(arms) == 2 and arm.lower() in ("0", "false"))]
        if not plain:
            raise DataError(
                f"'{name}' holds {', '.join(map(shown, arms))}: say which is the control group with --control"
            )
        control = plain[0]
    if str(control) not in arms:
        raise DataError(f"'{name}' is never {shown(control)}{suggest(str(control), arms)}")
    return Feature(table.column(name).name, "category", arms), str(control)
