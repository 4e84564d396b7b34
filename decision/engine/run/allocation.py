"""Applies a run's limits to rows of outputs: gives each row its assigned option, and finds the limits that moved it."""

from dataclasses import dataclass

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE, EXPECTED_VALUE, FALLBACK, Layout, words_in
from decision.engine.run.inputs import Objects

BY_PRICE = -1


@dataclass(frozen=True)
class Allocation:
    prices: dict[str, dict[str, float]]  # by limit and segment, which is "" for a limit over the whole run
    options: Ints  # by row: an option's index, or BY_PRICE
    remote_scores: Objects | None = None  # by row, packed, so that remote models are not asked again

    def __getitem__(self, rows: Ints) -> "Allocation":
        return Allocation(
            self.prices, self.options[rows], None if self.remote_scores is None else self.remote_scores[rows]
        )


def permitted_values(layout: Layout, numbers: Reals) -> Reals:
    """The expected values by row and option, with -inf where the rules removed the option."""
    allowed = numbers[:, [option.allowed for option in layout.options]] == 1
    return np.where(allowed, numbers[:, [option.value for option in layout.options]], -np.inf)


def uses_of(layout: Layout, numbers: Reals) -> Reals:
    """How much of each limit is used, by limit, row and option."""
    return np.nan_to_num(np.stack([numbers[:, limit.uses] for limit in layout.limits.values()]))


def segments_of(layout: Layout, name: str, numbers: Reals, new_words: Objects) -> tuple[list[str | None], Ints]:
    """The segments of a limit that occur, and each row's index among them."""
    if (slot := layout.limits[name].segment) is None:
        return [""], np.zeros(len(numbers), np.int64)
    return words_in(layout, numbers[:, slot], new_words)


def allocate(layout: Layout, numbers: Reals, new_words: Objects, allocation: Allocation) -> None:
    """Writes each row's assigned option into `numbers`.

    If the rules have since removed that option, the row gets the best one that uses no more of any limit.
    """
    assert layout.limited is not None
    values = permitted_values(layout, numbers)
    uses = uses_of(layout, numbers)
    rows = np.arange(len(numbers))
    priced = values.copy()
    for use, (name, limit) in zip(uses, layout.limits.items(), strict=True):
        words, indices = segments_of(layout, name, numbers, new_words)
        numbers[:, limit.price] = np.array([allocation.prices[name].get(word or "", 0.0) for word in words])[indices]
        priced -= numbers[:, limit.price, None] * use
    given = allocation.options
    as_lean = np.where((uses <= uses[:, rows, given, None]).all(0) & (given != BY_PRICE)[:, None], priced, -np.inf)
    choice = np.where(np.isfinite(as_lean.max(1)), as_lean.argmax(1), priced.argmax(1))
    choice = np.where((given != BY_PRICE) & np.isfinite(values[rows, given]), given, choice)
    free = np.flatnonzero(numbers[:, FALLBACK] != 1)
    numbers[free, CHOICE] = choice[free]
    numbers[free, EXPECTED_VALUE] = values[free, choice[free]]
    numbers[free, layout.limited] = choice[free] != values[free].argmax(1)


def limiting(layout: Layout, numbers: Reals) -> Ints:
    """For each row, a bit mask of the limits that kept it from its best option.

    Those are the limits of which the best option uses more than the chosen one. If some have a price, only they count.
    """
    masks = np.zeros(len(numbers), np.int64)
    if layout.limited is None or not len(moved := np.flatnonzero(numbers[:, layout.limited] == 1)):
        return masks
    numbers = numbers[moved]
    rows = np.arange(len(moved))
    uses = uses_of(layout, numbers)
    best = permitted_values(layout, numbers).argmax(1)
    more = uses[:, rows, best] > uses[:, rows, numbers[:, CHOICE].astype(np.int64)]
    priced = more & (numbers[:, [limit.price for limit in layout.limits.values()]].T > 0)
    masks[moved] = (1 << np.arange(len(uses))) @ np.where(priced.any(0), priced, more)
    return masks


def limit_names(layout: Layout, mask: int) -> list[str]:
    return [name for bit, name in enumerate(layout.limits) if mask >> bit & 1]
