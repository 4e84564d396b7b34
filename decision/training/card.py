"""Lays out a model card for people to read."""

from decision.models.bayesnet import BayesNet
from decision.models.card import Metric
from decision.models.features import Feature
from decision.models.model import Model
from decision.models.scorecard import Scorecard
from decision.sheets import Sheet
from decision.stats.estimate import Estimate
from decision.training.importers.points_table import points_table


def summary(model: Model) -> Sheet:
    card = model.card
    facts = {
        "Data": card.data + (f", {card.rows:,} rows" if card.rows else ""),
        "Target": card.target,
        "Validation": card.split,
        "Settings": "; ".join(card.settings),
    }
    return Sheet(
        f"Model card: {model.kind}" + (", fitted to simulated data" if card.simulated else ""),
        [*(f"{name}: {fact}" for name, fact in facts.items() if fact), *(f"Warning: {each}" for each in card.warnings)],
        ["Out-of-sample metric", "Value (95% interval)"],
        [[name, _text(metric)] for name, metric in card.metrics.items()],
    )


def sheets(model: Model) -> list[Sheet]:
    groups = [
        [str(rank), f"{rows:,}", f"{predicted:,.4f}", _text(actual)]
        for rank, (rows, predicted, actual) in enumerate(model.card.calibration, 1)
    ]
    grades = [
        [each.name, f"{each.up_to:.4f}", f"{each.pd:.4f}", f"{each.observed:.4f}", f"{each.share:.1%}"]
        for each in model.grades
    ]
    parts = [
        Sheet("Calibration", [], ["Score band", "Rows", "Predicted", "Actual"], groups),
        Sheet("Features", [], ["Feature", "Type", "In training"], list(map(_feature_row, model.features)), 3),
        Sheet("Rating grades", [], ["Grade", "Score up to", "PD", "Observed", "Share"], grades),
    ]
    if isinstance(model.predictor, Scorecard):
        rows = [
            [name, label, f"{points:.2f}", f"{evidence:.3f}", f"{count:,.0f}", f"{events:,.0f}"]
            for name, label, points, evidence, count, events in points_table(model).rows()
        ]
        note = (
            "An account's score is the sum of its points, with one bin for each feature. "
            "600 points mean good:bad odds of 50 to 1, and every 20 more points double the odds."
        )
        parts.append(
            Sheet("Points", [note], ["Feature", "Bin", "Points", "Weight of evidence", "Rows", "Events"], rows, 2)
        )
    if isinstance(model.predictor, BayesNet):
        names = [feature.name for feature in model.features]
        rows = [
            [name, ", ".join(["class", *(names[each] for each in field.parents)]), str(len(field.states))]
            for name, field in zip(names, model.predictor.fields, strict=True)
        ]
        parts.append(Sheet("Network", [], ["Field", "Parents", "States"], rows, 2))
    return [summary(model), *(part for part in parts if part.rows), Sheet("Limitations", model.card.limits)]


def _text(metric: Metric) -> str:
    return f"{Estimate(metric.value, metric.low, metric.high):,.4f}"


def _feature_row(feature: Feature) -> list[str]:
    facts = [f"{len(feature.levels):,} levels"] if feature.levels else []
    if (seen := feature.reference) is not None:
        facts += [] if seen.mean is None else [f"mean {seen.mean:,.4g}", f"standard deviation {seen.deviation:,.4g}"]
        facts += [f"{seen.shares[-1]:.1%} missing"] if seen.shares[-1] else []
    return [feature.name, feature.type, ", ".join(facts)]
