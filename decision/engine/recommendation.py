"""One row of outputs, read through its layout. Nothing is unpacked until it is asked for."""

from collections.abc import Sequence

import msgspec
import numpy as np

from decision.engine.allotment import limit_names, limiting
from decision.engine.layout import CHOICE, DEGRADED, EXPECTED_VALUE, FALLBACK, FIRST_NEW_WORD, Layout, OptionLayout
from decision.policy.expression import TIMES, Kind, Value
from decision.times import to_datetime


class Alternative(msgspec.Struct, frozen=True):
    option: str
    action: str
    expected_value: float | None
    allowed: bool
    rules: list[str]  # those that removed it
    terms: dict[str, Value | None]
    scores: dict[str, float | None]


def decode(number: float, kind: Kind, words: Sequence[str], new_words: Sequence[str]) -> Value | None:
    if number != number:
        return None
    if kind == "category":
        return words[int(number)] if number < FIRST_NEW_WORD else new_words[int(number) - FIRST_NEW_WORD]
    if kind in TIMES:
        return to_datetime(number).isoformat()[: 10 if kind == "date" else None].replace("+00:00", "Z")
    return bool(number) if kind == "boolean" else int(number) if kind == "integer" else number


def known(number: float) -> float | None:
    return number if number == number else None


class Recommendation:
    def __init__(self, layout: Layout, numbers: Sequence[float], new_words: Sequence[str]) -> None:
        self.layout = layout
        self.numbers = numbers
        self.new_words = new_words
        self.chosen = layout.options[int(numbers[CHOICE])]

    @property
    def policy(self) -> str:
        return self.layout.policy

    @property
    def policy_version(self) -> str:
        return self.layout.version

    @property
    def stage(self) -> str:
        """The name of the decision that was taken."""
        return self.layout.decision

    @property
    def option(self) -> str:
        return self.chosen.name

    @property
    def action(self) -> str:
        return self.chosen.action

    @property
    def channel(self) -> str | None:
        return self.chosen.channel

    @property
    def expected_value(self) -> float | None:
        return known(self.numbers[EXPECTED_VALUE])

    @property
    def fallback(self) -> bool:
        return self.numbers[FALLBACK] == 1

    @property
    def degraded(self) -> bool:
        """A remote model gave no score, so this is the fallback."""
        return self.numbers[DEGRADED] == 1

    @property
    def adverse(self) -> bool:
        return self.numbers[self.chosen.adverse] == 1

    @property
    def limited_by(self) -> list[str]:
        """The limits that kept the account from its best option."""
        if self.layout.limited is None or not self.numbers[self.layout.limited]:
            return []
        return limit_names(self.layout, int(limiting(self.layout, np.array([self.numbers]))[0]))

    def numbers_with(self, option: int) -> list[float]:
        """Its numbers, had chance or a person taken this option."""
        numbers = list(self.numbers)
        if option != numbers[CHOICE] and self.layout.limited is not None:
            numbers[self.layout.limited] = 0.0
        numbers[CHOICE], numbers[EXPECTED_VALUE] = float(option), numbers[self.layout.options[option].value]
        return numbers

    @property
    def terms(self) -> dict[str, Value | None]:
        return self.terms_of(self.chosen)

    @property
    def scores(self) -> dict[str, float | None]:
        return self.scores_of(self.chosen)

    @property
    def unchecked(self) -> list[str]:
        """The rules that removed an option because they could not be checked."""
        numbers = self.numbers
        removed = (option for option in self.layout.options if not numbers[option.allowed])
        return list(
            {rule: None for option in removed for rule, slot in option.rules.items() if numbers[slot] != numbers[slot]}
        )

    @property
    def alternatives(self) -> list[Alternative]:
        """Every option, the chosen one too, in the policy's order."""
        numbers = self.numbers
        return [
            Alternative(
                option.name,
                option.action,
                known(numbers[option.value]),
                numbers[option.allowed] == 1,
                self.rules_against(option),
                self.terms_of(option) if option.terms else {},
                self.scores_of(option),
            )
            for option in self.layout.options
        ]

    def history_from(self, numbers: Sequence[float]) -> dict[str, Value | None]:
        return {
            name: decode(number, kind, (), ())
            for (name, kind), number in zip(self.layout.history.items(), numbers, strict=True)
        }

    def terms_of(self, option: OptionLayout) -> dict[str, Value | None]:
        return {
            name: decode(self.numbers[slot], kind, self.layout.words, self.new_words)
            for name, (slot, kind) in option.terms.items()
        }

    def scores_of(self, option: OptionLayout) -> dict[str, float | None]:
        return {name: known(self.numbers[slot]) for name, slot in option.scores.items()}

    def rules_against(self, option: OptionLayout) -> list[str]:
        numbers = self.numbers
        return [rule for rule, slot in option.rules.items() if numbers[slot]]  # NaN counts too

    def __repr__(self) -> str:
        return f"<Decision {self.option!r} ({self.action}), expected value {self.expected_value}>"
