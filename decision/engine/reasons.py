"""Why a decision went against the account."""

import msgspec

from decision.engine.recommendation import Recommendation


class Reason(msgspec.Struct, frozen=True, array_like=True):
    code: str
    text: str
    source: str


def reasons(decision: Recommendation) -> list[Reason]:
    """For an adverse decision, the rules that removed an option that was not adverse."""
    if not decision.adverse:
        return []
    numbers, layout = decision.numbers, decision.layout
    kinder = [option for option in layout.options if numbers[option.adverse] == 0]
    broken = {rule for option in kinder for rule, slot in option.rules.items() if numbers[slot] == 1}
    return [Reason(name, rule.reason or name, rule.source) for name, rule in layout.rules.items() if name in broken]
