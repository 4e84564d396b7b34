"""One decision, laid out for a person or a program to read."""

import math
from typing import Any

import msgspec

from decision.engine.explain.sensitivity import BreakEven
from decision.pipeline.decision import Decision
from decision.sheets import Sheet, figure

_LINE_WIDTH = 100
_UTILITIES_A_TABLE = 4
_FIELDS = (
    *("policy", "policy_version", "stage", "option", "action", "channel", "adverse", "fallback", "degraded"),
    *("expected_value", "terms", "scores", "unchecked", "limited_by", "history", "valid_until", "opens_at"),
)


def as_data(decision: Decision) -> dict[str, Any]:
    alternatives = msgspec.to_builtins(decision.alternatives)
    return {
        **{name: getattr(decision, name) for name in _FIELDS},
        "alternatives": [each | {"utilities": decision.utilities[each["option"]]} for each in alternatives],
        "reasons": [msgspec.structs.asdict(reason) for reason in decision.reasons],
        "simulated_models": decision.source.policy.simulated,
        "plan": [msgspec.structs.asdict(step) for step in decision.plan],
    }


def as_sheets(decision: Decision, with_terms_and_reasons: bool = True) -> list[Sheet]:
    notes = [f"Expected value: {figure(decision.expected_value)}"]
    if with_terms_and_reasons:
        notes += _listed("Terms:", _assignments(decision.terms))
    notes += _listed("Scores:", _assignments(decision.scores))
    if with_terms_and_reasons:
        notes += [f"Reason {rank}: {reason.text}" for rank, reason in enumerate(decision.reasons, 1)]
    notes += [f"Valid until {time:%Y-%m-%d %H:%M} UTC" for time in filter(None, [decision.valid_until])]
    notes += [f"'{option}' opens at {time:%Y-%m-%d %H:%M} UTC" for option, time in decision.opens_at.items()]
    notes += [f"The limit '{name}' kept it from its most valuable option." for name in decision.limited_by]
    if None in decision.history.values():
        notes.append('The history is unknown. To give it, add "events", even an empty list.')
    if decision.source.policy.simulated:
        notes.append("This policy's models were fitted to simulated data.")
    if decision.fallback:
        cause = "A remote model gave no score" if decision.degraded else "The rules left no option"
        notes.append(f"{cause}, so this is the fallback.")
    return [*_values(decision, notes), *_rules(decision), *_plan(decision)]


def closeness(decision: Decision) -> list[Sheet]:
    explanation = decision.explain()
    changes = [[named_values(each.inputs), each.option] for each in explanation.changes]
    worth = [
        f"What '{each.option}' would find is worth {figure(each.value)}, before its cost."
        for each in explanation.information
    ]
    return [
        _break_evens(decision, explanation.break_evens),
        *([Sheet("Value of information", worth)] if worth else []),
        Sheet(
            "Smallest changes",
            [] if changes else ["No change to changeable inputs was found that alters the outcome."],
            ["With", "The decision is"],
            changes,
            2,
        ),
    ]


def _title(decision: Decision) -> str:
    remarks = [] if decision.action == decision.option else [decision.action]
    if decision.adverse and decision.action == "approve":
        remarks = ["a counteroffer, which is adverse"]
    elif decision.adverse and decision.action != "block":
        remarks.append("adverse")
    title = f"{decision.policy}: {decision.option}"
    return f"{title} ({', '.join(remarks)})" if remarks else title


def _values(decision: Decision, notes: list[str]) -> list[Sheet]:
    """Each option's value and utilities. Utilities that would make the table too wide go in further tables."""
    names = list(decision.utilities[decision.option])

    def parts(option: str, shown: list[str]) -> list[str]:
        return [figure(decision.utilities[option][name]) for name in shown]

    shown = names[:_UTILITIES_A_TABLE]
    rows = [
        [
            each.option,
            _status(decision, each.option, each.allowed),
            figure(each.expected_value),
            *parts(each.option, shown),
        ]
        for each in decision.alternatives
    ]
    sheets = [Sheet(_title(decision), notes, ["Option", "", "Value", *shown], rows, text_columns=2)]
    for start in range(_UTILITIES_A_TABLE, len(names), _UTILITIES_A_TABLE):
        shown = names[start : start + _UTILITIES_A_TABLE]
        rows = [[each.option, *parts(each.option, shown)] for each in decision.alternatives]
        sheets.append(Sheet("Further parts of each option's value", [], ["Option", *shown], rows))
    return sheets


def _break_evens(decision: Decision, break_evens: list[BreakEven]) -> Sheet:
    notes = [] if break_evens else ["No single score would change the decision."]
    for model, score in {each.model: each.score for each in break_evens}.items():
        shown = decision.scores.get(model)
        if shown is not None and not math.isclose(shown, score, rel_tol=1e-6):
            notes.append(f"The score {model} depends on the option, and is {shown:.4g} for the one that was chosen.")
            notes.append("The table gives it for the option that was asked for.")
    rows = [[each.model, f"{each.score:.4g}", f"{each.at:.4g}", each.then] for each in break_evens]
    return Sheet("Break-even scores", notes, ["Model", "Score now", "Break-even", "Decision beyond it"], rows)


def _status(decision: Decision, option: str, is_allowed: bool) -> str:
    if option == decision.option:
        return "chosen"
    return "" if is_allowed else "removed"


def _rules(decision: Decision) -> list[Sheet]:
    lines = []
    for name, rule in decision.layout.rules.items():
        if removed := [each.option for each in decision.alternatives if name in each.rules]:
            label = f"{name} (could not be checked)" if name in decision.unchecked else name
            lines.append(f"{label}: {rule.reason}" if rule.reason else label)
            if rule.source:
                lines.append(f"  Source: {rule.source}")
            lines += _listed("  Removed:", removed)
    return [Sheet("Rules that removed options", lines)] if lines else []


def _plan(decision: Decision) -> list[Sheet]:
    rows = [
        [
            named_values({name: state for name, state in step.observed.items() if name != decision.stage}) or "always",
            step.option,
            f"{step.probability:.1%}",
            figure(step.expected_value),
        ]
        for step in decision.plan
    ]
    return [Sheet("What to do next", [], ["If", "Then", "Chance", "Value"], rows, 2)] if rows else []


def _listed(label: str, items: list[str]) -> list[str]:
    """The label and its items, in lines that break only between items. There are no lines without items."""
    if not items:
        return []
    lines = [f"{label} {items[0]}"]
    for item in items[1:]:
        lines[-1] += ","
        if len(f"{lines[-1]} {item},") > _LINE_WIDTH:
            lines.append(" " * len(label))
        lines[-1] += f" {item}"
    return lines


def _assignments(values: dict[str, Any]) -> list[str]:
    return [f"{name} = {in_words(value)}" for name, value in values.items()]


def named_values(values: dict[str, Any]) -> str:
    return ", ".join(_assignments(values))


def in_words(value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1000 else f"{value:.2f}".removesuffix(".00")
    return " | ".join(value) if isinstance(value, list) else str(value)
