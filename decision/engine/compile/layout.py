"""Where each result stands in a row of outputs. The journal keeps this, so old rows need no compiler."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Ints, Reals
from decision.ids import id_of
from decision.policy.expressions.expression import TIMES, Kind, Value
from decision.times import to_datetime

# Every row of outputs starts with these.
HEADER = 5
CHOICE, EXPECTED_VALUE, FALLBACK, EVIDENCE, DEGRADED = range(HEADER)
# What CHOICE holds in place of an option's index.
NOT_DUE = -1
FAILED = -2
# Codes from here on are words that the policy does not know, counted within one row or table.
FIRST_NEW_WORD = 1 << 30


class RuleText(msgspec.Struct, frozen=True):
    reason: str
    source: str
    legal: bool


class OptionLayout(msgspec.Struct, frozen=True):
    name: str
    action: str
    channel: str | None
    value: int
    allowed: int
    adverse: int
    terms: dict[str, tuple[int, Kind]]
    scores: dict[str, int]
    rules: dict[str, int]  # 1 where the rule removed the option, unknown where it could not be checked

    @property
    def is_contact(self) -> bool:
        return self.action == "contact" or self.channel is not None


class LimitLayout(msgspec.Struct, frozen=True):
    uses: list[int]  # by option
    price: int  # the policy's, or that of the run
    segment: int | None
    reason: str


class Layout(msgspec.Struct, frozen=True, eq=False):
    policy: str
    version: str
    decision: str
    inputs: list[str]
    history: dict[str, Kind]
    options: list[OptionLayout]
    rules: dict[str, RuleText]
    scores_by_option: list[str]  # the models whose score depends on the option
    expires_after_days: float
    words: list[str]  # by code; empty unless a term or a segment is text
    limits: dict[str, LimitLayout] = {}
    limited: int | None = None  # 1 where limits kept the account from its best option
    ids: list[str] = []  # the inputs that are ids
    amount: tuple[str, float] | None = None  # the input that gives an outcome's event its amount, and its default

    @property
    def first_fact(self) -> int:
        """The first slot that depends only on the account. Earlier slots say what was chosen, and at what prices."""
        return HEADER + 1 + len(self.limits) if self.limits else HEADER

    def ids_in(self, sent: Sequence[Any]) -> dict[str, str]:
        """The ids among a logged decision's inputs, without those that were missing."""
        return {name: text for name in self.ids if (text := id_of(sent[self.inputs.index(name)], name))}

    @property
    def text_slots(self) -> list[int]:
        terms = [slot for option in self.options for slot, kind in option.terms.values() if kind == "category"]
        return sorted({*terms, *(each.segment for each in self.limits.values() if each.segment is not None)})


def of_choice(numbers: Reals, choice: NDArray[np.integer], slots: Sequence[int | None]) -> Reals:
    """For each row, the output in the slot of its chosen option. NaN where that option has no slot."""
    if len(set(slots)) == 1 and slots[0] is not None:
        return np.ascontiguousarray(numbers[:, slots[0]])
    taken = np.array([-1 if slot is None else slot for slot in slots])[choice]
    return np.where(taken < 0, np.nan, numbers[np.arange(len(taken)), taken])


def words_in(layout: Layout, codes: Reals, new_words: NDArray[np.object_]) -> tuple[list[str | None], Ints]:
    """The words that a column of codes holds, and each row's index among them."""
    words: dict[str | None, int] = {word: code for code, word in enumerate([*layout.words, None])}
    numbers = np.nan_to_num(codes, nan=words[None]).astype(np.int64)
    for row in np.flatnonzero(numbers >= FIRST_NEW_WORD).tolist():
        numbers[row] = words.setdefault(new_words[row][numbers[row] - FIRST_NEW_WORD], len(words))
    occurring, indices = np.unique(numbers, return_inverse=True)
    listed = list(words)
    return [listed[code] for code in occurring], indices


def decode(number: float, kind: Kind, words: Sequence[str], new_words: Sequence[str]) -> Value | None:
    """An output or an input as the value that a caller reads."""
    if number != number:
        return None
    if kind == "category":
        return words[int(number)] if number < FIRST_NEW_WORD else new_words[int(number) - FIRST_NEW_WORD]
    if kind in TIMES:
        return to_datetime(number).isoformat()[: 10 if kind == "date" else None].replace("+00:00", "Z")
    if kind == "boolean":
        return bool(number)
    return int(number) if kind == "integer" else number


def known(number: float) -> float | None:
    return number if number == number else None
