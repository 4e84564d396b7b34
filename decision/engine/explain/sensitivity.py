"""How close a decision was: break-even scores, what a review's findings are worth, and the least change that tips it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial
from itertools import combinations

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.compile.layout import CHOICE, FALLBACK, known
from decision.engine.compile.stage import Stage
from decision.engine.explain.reasons import Reasoner
from decision.engine.explain.what_if import WhatIf
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import InputRow, InputRows
from decision.engine.run.plan import Planner
from decision.policy.expressions.expression import Value

# Shares of the way to a limit. Trees are not monotone, so the search looks everywhere before it closes in.
_STEPS = np.unique(np.concatenate([np.geomspace(1e-9, 1, 120), np.linspace(0, 1, 201)]))
_REFINEMENTS = 5


@dataclass(frozen=True)
class BreakEven:
    model: str
    score: float
    at: float
    then: str  # the option taken beyond it


@dataclass(frozen=True)
class Information:
    option: str
    value: float


@dataclass(frozen=True)
class Change:
    inputs: dict[str, Value]
    option: str
    size: float  # the sum of the relative changes


@dataclass(frozen=True)
class Explanation:
    break_evens: list[BreakEven]
    information: list[Information]
    changes: list[Change]


def explain(
    reasoner: Reasoner, planner: Planner, engine: Engine, stage: Stage, account: InputRow, numbers: Sequence[float]
) -> Explanation:
    """`numbers` are the decision's outputs, with the option that was really taken."""
    asked = int(reasoner.asked.of(np.array([numbers]))[0])
    return Explanation(
        list(break_evens(engine, stage, reasoner.what_if, account, asked)),
        list(information(engine, stage, planner, account, numbers)),
        smallest_changes(engine, stage, planner, account, numbers),
    )


def first_where(holds: Callable[[Reals], Reals]) -> float | None:
    """The least share in 0..1 at which something holds."""
    shares = _STEPS
    found = None
    for _ in range(_REFINEMENTS):
        hits = np.flatnonzero(holds(shares))
        if not len(hits):
            break
        found = float(shares[hits[0]])
        shares = np.linspace(shares[max(hits[0] - 1, 0)], found, 65)
    return found


def break_evens(engine: Engine, stage: Stage, what_if: WhatIf, account: InputRow, asked: int) -> Iterator[BreakEven]:
    """For each model, the nearest score on each side at which the policy takes another option, all else held.

    The logged option may be a person's or a run's, so the comparison is with what the policy itself takes.
    """
    row = np.array([account.row], np.float64)
    options = stage.layout.options
    held = what_if.held.run(row, ask=partial(engine.ask, known=[account.remote_scores]))

    def run(model: int, shifts: Reals) -> tuple[Reals, Reals]:
        rows, handles, _ = what_if.rows(row, held, len(shifts))
        handles[0, :, model] = shifts
        choices, scores = what_if.split(
            what_if.choices.run(rows[0], ask=partial(engine.ask, known=[account.remote_scores] * len(shifts)))
        )
        return choices, scores[:, :, model]

    def differs(model: int, reach: float, own: float, shares: Reals) -> Reals:
        choices = run(model, shares * reach)[0]
        return np.asarray(~np.isnan(choices) & (choices != own))

    for model, name in enumerate(what_if.models):
        (own,), (now,) = run(model, np.zeros(1))
        fitted = engine.definition.scores[name].model
        # A score that depends on the option is given for the one asked for, or else the first that has one.
        for option in [each for each in (asked, *range(len(options))) if not np.isnan(now[each])][:1]:
            reach = 25.0 if fitted and fitted.link != "identity" else max(1.0, 10 * abs(now[option]))
            for side in (-reach, reach):
                if (share := first_where(partial(differs, model, side, own))) is not None:
                    choices, scores = run(model, np.array([share * side]))
                    yield BreakEven(name, float(now[option]), float(scores[0, option]), options[int(choices[0])].name)


def information(
    engine: Engine, stage: Stage, planner: Planner, account: InputRow, numbers: Sequence[float]
) -> Iterator[Information]:
    """For each option with a follow-up, how much better the next decision is with the findings than without."""
    for index, option in enumerate(stage.choice.options):
        (steps,) = planner.plans(InputRows.of([account]), np.array([[index, *numbers[1:]]]))
        without_findings: dict[str, Reals] = defaultdict(lambda: np.zeros(1))
        with_findings = 0.0
        for step in steps:
            parts, _ = engine.decide(InputRows.of([engine.encoder.observe(account, step.observed)]))
            for later, outputs in ((later, row) for later, _, _, rows in parts for row in rows):
                values = [outputs[each.value] if outputs[each.allowed] else np.nan for each in later.layout.options]
                without_findings[step.stage] = without_findings[step.stage] + step.probability * np.array(values)
                with_findings += step.probability * (np.nan if step.expected_value is None else step.expected_value)
        # Without the findings, only an option that is allowed under all of them could be taken.
        worth = known(with_findings - sum(np.fmax.reduce(values) for values in without_findings.values()))
        if len(steps) > 1 and worth is not None:
            yield Information(option.name, max(float(worth), 0.0))


class _ChangeSearch:
    def __init__(
        self,
        engine: Engine,
        planners: dict[Stage, Planner],
        account: InputRow,
        action: str,
        adverse: bool,
        now: Mapping[str, Value | None],
    ) -> None:
        self._engine = engine
        self._account = account
        self._planners = planners
        self._action = action
        self._adverse = adverse
        self._now = now
        self._columns = {name: column for column, name in enumerate(engine.definition.inputs)}

    def tipped(self, changes: list[dict[str, Value]]) -> list[str | None]:
        """Decides again with each change. An adverse outcome must stop being so; any other must change its action."""
        accounts = [self._account._replace(row=self._account.row.copy(), remote_scores={}) for _ in changes]
        for account, change in zip(accounts, changes, strict=True):
            for name, value in change.items():
                account.row[self._columns[name]] = self._engine.encoder.number(value, [])
        tipped: list[str | None] = [None] * len(accounts)
        for stage, places, inputs, outputs in self._engine.decide(InputRows.of(accounts))[0] if accounts else ():
            for place, numbers in zip(places.tolist(), outputs.tolist(), strict=True):
                option = stage.layout.options[int(numbers[CHOICE])]
                if numbers[FALLBACK] != 1 and self._differs(option.action, numbers[option.adverse] == 1):
                    tipped[place] = option.name
            if self._adverse:
                for place in self._likely_to_end_adversely(stage, inputs, outputs):
                    tipped[places[place]] = None
        return tipped

    def _likely_to_end_adversely(self, stage: Stage, inputs: InputRows, outputs: Reals) -> Iterator[int]:
        """The rows that go to a review, or another first step, whose likeliest finding leads to an adverse decision."""
        if stage not in self._planners:
            self._planners[stage] = Planner(self._engine, stage)
        followed: dict[tuple[str, ...], dict[int, InputRow]] = defaultdict(dict)
        for row, (account, steps) in enumerate(
            zip(inputs.each(), self._planners[stage].plans(inputs, outputs), strict=True)
        ):
            if steps:
                later = self._engine.encoder.observe(account, max(steps, key=lambda step: step.probability).observed)
                followed[later.observed][row] = later
        for group in followed.values():
            rows = np.array(list(group))
            for next_stage, places, _, numbers in self._engine.decide(InputRows.of(list(group.values())))[0]:
                slots = next_stage.adverse_slots[numbers[:, CHOICE].astype(np.int64)]
                yield from rows[places[numbers[np.arange(len(slots)), slots] == 1]].tolist()

    def along(self, limits: Mapping[str, float]) -> Change | None:
        """The least move of these numbers, all by the same share of the way to their limits."""

        def at(share: float, digits: int = 12) -> dict[str, Value]:
            moved = {name: self._moved(name, limit, share, digits) for name, limit in limits.items()}
            return {name: value for name, value in moved.items() if value != self._now[name]}

        share = first_where(
            lambda shares: np.array([bool(each) for each in self.tipped(list(map(at, shares.tolist())))])
        )
        return None if share is None else self.first([at(share, digits) for digits in (3, 4, 6, 12)])

    def first(self, changes: list[dict[str, Value]]) -> Change | None:
        for change, option in zip(changes, self.tipped(changes), strict=True):
            if option:
                return Change(change, option, sum(self._size(name, value) for name, value in change.items()))
        return None

    def _differs(self, action: str, adverse: bool) -> bool:
        return not adverse if self._adverse else adverse or action != self._action

    def _moved(self, name: str, limit: float, share: float, digits: int) -> float:
        """The moved value, rounded away from the current one to a number that a person can use."""
        start = float(self._now[name] or 0)
        context = Context(digits, ROUND_CEILING if limit > start else ROUND_FLOOR)
        value = context.create_decimal(f"{start + share * (limit - start):.14g}")
        if self._engine.definition.inputs[name].kind == "integer":
            value = value.to_integral_value(context=context)
        return (min if limit > start else max)(float(value), limit)

    def _size(self, name: str, value: Value) -> float:
        start = self._now[name]
        if isinstance(value, str | bool) or not start:
            return 1.0
        return abs(value / float(start) - 1)


def smallest_changes(
    engine: Engine, stage: Stage, planner: Planner, account: InputRow, numbers: Sequence[float]
) -> list[Change]:
    """For each changeable input, the least change that tips the outcome, smallest first.

    If no single input does, pairs are tried. There are no changes if the policy itself already gives another outcome
    than the logged one, as after an override.
    """
    definition = engine.definition
    given = engine.values(stage, account.row, account.new_words)
    now = {name: field.default if given[name] is None else given[name] for name, field in definition.inputs.items()}
    taken = stage.layout.options[int(numbers[CHOICE])]
    search = _ChangeSearch(engine, {stage: planner}, account, taken.action, numbers[taken.adverse] == 1, now)
    if any(search.tipped([{}])):
        return []
    found = []
    limits: list[tuple[str, float]] = []
    for name, field in definition.inputs.items():
        if not (direction := field.changeable):
            continue
        if field.kind in ("boolean", "category"):
            states = field.values or (field.states if field.kind == "boolean" else ())
            found.append(search.first([{name: state} for state in states if state != now[name]]))
            continue
        start = float(now[name] or 0)
        reach = 4 * max(abs(start), abs(float(field.typical or 0)), 1)
        ends = {
            "down": start - reach if field.minimum is None else field.minimum,
            "up": start + reach if field.maximum is None else field.maximum,
        }
        limits += [(name, end) for side, end in ends.items() if direction in (True, side) and end != start]
    found += [search.along(dict([limit])) for limit in limits]
    if not any(found):
        found = [search.along(dict(pair)) for pair in combinations(limits, 2) if pair[0][0] != pair[1][0]]
    return sorted(filter(None, found), key=lambda change: change.size)
