"""One decision, laid out for a person or a program to read."""

from typing import Any

import msgspec

from decision.engine.explain.sensitivity import Explanation
from decision.pipeline.decision import Decision
from decision.sheets import Sheet, figure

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


def as_sheets(decision: Decision) -> list[Sheet]:
    notes = [f"Expected value: {figure(decision.expected_value)}"]
    notes += [
        f"{title}: {named_values(values)}"
        for title, values in (("Terms", decision.terms), ("Scores", decision.scores))
        if values
    ]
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
    action = "" if decision.action == decision.option else f" ({decision.action})"
    values = Sheet(
        f"{decision.policy}: {decision.option}{action}",
        notes,
        ["Option", "", "Value", *decision.utilities[decision.option]],
        [
            [
                each.option,
                _status(decision, each.option, each.allowed),
                *map(figure, (each.expected_value, *decision.utilities[each.option].values())),
            ]
            for each in decision.alternatives
        ],
        text_columns=2,
    )
    return [values, *_rules(decision), *_plan(decision)]


def closeness(explanation: Explanation) -> list[Sheet]:
    break_evens = [[each.model, each.then, f"{each.score:.4g}", f"{each.at:.4g}"] for each in explanation.break_evens]
    changes = [[named_values(each.inputs), each.option] for each in explanation.changes]
    worth = [
        f"What '{each.option}' would find is worth {figure(each.value)}, before its cost."
        for each in explanation.information
    ]
    return [
        Sheet(
            "Break-even scores",
            [] if break_evens else ["No single score would change the decision."],
            ["Model", "Beyond it", "Now", "Break-even"],
            break_evens,
            2,
        ),
        *([Sheet("Value of information", worth)] if worth else []),
        Sheet(
            "Smallest changes",
            [] if changes else ["No change to changeable inputs was found that alters the outcome."],
            ["With", "The decision is"],
            changes,
            2,
        ),
    ]


def _status(decision: Decision, option: str, is_allowed: bool) -> str:
    if option == decision.option:
        return "chosen"
    return "" if is_allowed else "removed"


def _rules(decision: Decision) -> list[Sheet]:
    rows = [
        [
            name + (" (could not be checked)" if name in decision.unchecked else ""),
            ", ".join(removed),
            rule.reason,
            rule.source,
        ]
        for name, rule in decision.layout.rules.items()
        if (removed := [each.option for each in decision.alternatives if name in each.rules])
    ]
    return [Sheet("Rules that removed options", [], ["Rule", "Removed", "Why", "Source"], rows, 4)] if rows else []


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


def named_values(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {in_words(value)}" for name, value in values.items())


def in_words(value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1000 else f"{value:.2f}".removesuffix(".00")
    return " | ".join(value) if isinstance(value, list) else str(value)
