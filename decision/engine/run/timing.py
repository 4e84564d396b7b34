"""Finds when a permitted contact stops being permitted, and when an option that only time forbids opens.

The circuit says when each rule's result can next change. The rules are run again for that time, until one does.
"""

import math
from collections import defaultdict
from dataclasses import replace

import msgspec
import numpy as np

from decision.circuit.graph import ONE, UNKNOWN, ZERO, Graph, Ref
from decision.circuit.kernel import Ints, Mask, Op, Reals
from decision.circuit.program import assemble
from decision.engine.compile.layout import CHOICE
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.permissions import permissions
from decision.engine.compile.stage import Stage
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import InputRow, InputRows
from decision.policy.definition import NOW, Rule
from decision.policy.history.feature import UNITS
from decision.times import DAY, EARLIEST, HOUR, LATEST

_NO_FLIP = EARLIEST - 1
_MOST_LOOKS = 200
HORIZON = 400 * DAY
_INSTANT = 1000  # microseconds


class Timing(msgspec.Struct, frozen=True, array_like=True):
    valid_until: int | None = None
    opens_at: dict[str, int] = {}


UNTIMED = Timing()


class Timer:
    """Runs the rules that read the clock or the history at later times, for each option that they apply to."""

    def __init__(self, engine: Engine, stage: Stage) -> None:
        self._engine = engine
        self._stage = stage
        definition = stage.definition
        graph = Graph(stage.words)
        options = stage.layout.options
        lowering = Lowering(definition, graph, stage.observed, stage.due, math.inf)
        columns = list(definition.inputs)
        rates = {
            graph.input(columns.index(each.name)): 1 / UNITS[each.measure]
            for each in definition.history
            if each.measure in UNITS
            if any(each.name in rule.removes.direct_inputs for rule in stage.choice.rules)
        }
        now = graph.input(columns.index(NOW)) if NOW in columns else UNKNOWN
        moving = {NOW, *(each.name for each in definition.history)}
        watched = [
            (option, rule, removal.ref)
            for option, removals in enumerate(permissions(lowering, stage.choice).removals)
            for rule, removal in removals
            if moving & rule.removes.inputs
        ]
        removed = [ref for _, _, ref in watched]
        changes = [_next_change(graph, ref, now, rates | {now: 1.0}) for ref in removed]
        self._program = assemble(graph, removed + changes, len(columns) + len(stage.observed))
        self._largest_thresholds = {
            each.name: _largest_threshold(graph, removed, graph.input(columns.index(each.name)))
            for each in definition.history
            if each.measure == "count"
        }
        self._rules = [rule for _, rule, _ in watched]
        self._bears_on = np.arange(len(options))[:, None] == np.array([option for option, _, _ in watched])
        self._legal = np.array([rule.legal for rule in self._rules], bool)
        # By the place of each history value that is followed through time, the rules that read it. A score's drift is not.
        self._reads = {
            place: readers
            for place, each in enumerate(definition.history)
            if (readers := [index for index, rule in enumerate(self._rules) if each.name in rule.removes.direct_inputs])
            if each.is_foreseen
        }
        self._is_contact = np.array([option.is_contact for option in options])
        # By option that time may open: the slots of its other rules, which say the same at any time.
        self._fixed = {
            index: [slot for name, slot in option.rules.items() if name not in timed]
            for index, option in enumerate(options)
            if (timed := {rule.name for each, rule, _ in watched if each == index})
        }

    def timings(self, accounts: InputRows, outputs: Reals, legal_only: bool = False) -> list[Timing]:
        if not self._rules and self._stage.contacts.isdisjoint(outputs[:, CHOICE].tolist()):
            return [UNTIMED] * len(accounts)
        options = self._stage.layout.options
        lifetime = round(self._stage.choice.contact_valid_hours * HOUR)
        chosen = outputs[:, CHOICE].astype(np.int64)
        timings = [UNTIMED] * len(accounts)
        contacts = np.flatnonzero(self._is_contact[chosen])
        ends = accounts.now[contacts] + lifetime
        opens = defaultdict[int, dict[str, int]](dict)
        if self._rules:
            closed = np.zeros((len(accounts), len(options)), bool)
            for option, slots in self._fixed.items():
                closed[:, option] = (outputs[:, options[option].allowed] == 0) & (outputs[:, slots] == 0).all(1)
            closed[np.arange(len(accounts)), chosen] = False
            rows, waiting = closed.nonzero()
            flips = self._flips(
                accounts,
                np.concatenate([contacts, rows]),
                np.concatenate([chosen[contacts], waiting]),
                np.arange(len(contacts) + len(rows)) >= len(contacts),
                np.concatenate([ends, accounts.now[rows] + HORIZON]),
                legal_only,
            )
            closes = flips[: len(contacts)]
            times = flips[len(contacts) :]
            ends = np.where(closes == _NO_FLIP, ends, closes)
            later = times > accounts.now[rows]
            for row, option, time in zip(*(each[later].tolist() for each in (rows, waiting, times)), strict=True):
                opens[row][options[option].name] = time
        for row, end in zip(contacts.tolist(), ends.tolist(), strict=True):
            timings[row] = Timing(end, opens.pop(row, UNTIMED.opens_at))
        for row, each in opens.items():
            timings[row] = Timing(None, each)
        return timings

    def rules_against(self, account: InputRow, option: int) -> list[Rule]:
        """The rules of time and history that remove an option now, or cannot be checked."""
        removals = self._engine.outputs(self._program, InputRows.of([account]))[0, : len(self._rules)]
        return [self._rules[index] for index in np.flatnonzero(self._bears_on[option] & (removals != 0))]

    def next_change(self, account: InputRow, option: int, opening: bool, limit: int, legal_only: bool) -> int | None:
        rows, options, openings, limits = (np.array([each]) for each in (0, option, opening, limit))
        (time,) = self._flips(InputRows.of([account]), rows, options, openings, limits, legal_only).tolist()
        return None if time == _NO_FLIP else time

    def _flips(
        self, accounts: InputRows, rows: Ints, options: Ints, opening: Mask, limits: Ints, legal_only: bool
    ) -> Ints:
        """Each probe is a row, an option, whether to wait for it to open or else to close, and a time to look up to."""
        found = np.full(len(rows), _NO_FLIP)
        times = accounts.now[rows]
        watched = self._bears_on[options] & (self._legal | (not legal_only))
        active = np.flatnonzero(watched.any(1))
        for _ in range(_MOST_LOOKS):
            if not len(active):
                break
            removals, changes = self._look(accounts, rows[active], times[active])
            against = watched[active] & (removals != 0)
            to_open = opening[active]
            flipped = to_open != against.any(1)
            found[active[flipped]] = times[active[flipped]]
            # To open, every rule against it must change. To close, any rule will do.
            then = np.where(
                to_open,
                changes.max(1, where=against, initial=EARLIEST),
                changes.min(1, where=watched[active], initial=LATEST),
            )
            times[active] = then
            active = active[~flipped & (then < np.minimum(limits[active], LATEST))]
        closing = active[~opening[active]]
        found[closing] = times[closing]  # the search gave up, so the contact is valid only as far as it looked
        return found

    def _look(self, accounts: InputRows, rows: Ints, times: Ints) -> tuple[Reals, Reals]:
        """By probe and rule, whether the rule removes the option at that time, and when that can next change."""
        _, distinct, spread = np.unique(rows + 1j * times, return_index=True, return_inverse=True)
        moved = accounts[rows[distinct]]
        # Once a later time has come, the real clock shows it too.
        clock = np.where(times[distinct] > moved.now, np.maximum(moved.clock, times[distinct]), moved.clock)
        moved = replace(moved, now=times[distinct], clock=clock)
        jumps = self._engine.encoder.date_all(moved, list(self._reads), self._largest_thresholds)
        outputs = self._engine.outputs(self._program, moved)
        removals = outputs[:, : len(self._rules)]
        changes = outputs[:, len(self._rules) :]
        all_readers = list(self._reads.values())
        for index in np.flatnonzero((jumps < LATEST).any(0)):
            readers = all_readers[index]
            changes[:, readers] = np.minimum(changes[:, readers], jumps[:, index, None])
        return removals[spread], changes[spread]


def _largest_threshold(graph: Graph, roots: list[Ref], count: Ref) -> float:
    """The roots are the same for any count above this. It is infinite if they do more than compare it with constants."""
    largest = math.inf if count in roots else 0.0
    for ref in graph.needed_for(roots):
        op, operands, _ = graph.nodes[ref]
        if count in operands and op != Op.MISSING:
            others = [graph.value_of(operand) for operand in operands[:2] if operand != count]
            if op not in (Op.LESS, Op.EQUAL) or None in others:
                return math.inf
            # Comparisons have a tolerance, so a threshold just below a whole number counts as that number.
            largest = max([largest, *(math.ceil(each) for each in others if each is not None and each > 0)])
    return largest


def _next_change(graph: Graph, root: Ref, now: Ref, rates: dict[Ref, float]) -> Ref:
    """The next time at which a step of the clock, or a comparison that moves with it, could change `root`."""
    never = graph.constant(LATEST)
    instant = graph.constant(_INSTANT)
    rate: dict[Ref, Ref] = {ref: graph.constant(value) for ref, value in rates.items()}
    times = []
    for ref in graph.needed_for([root]):
        op, operands, _ = graph.nodes[ref]
        if ref in graph.steps:
            times.append(graph.steps[ref])
        if ref in rate or not any(operand in rate for operand in operands):
            continue
        a, b, c = (*operands, ZERO, ZERO)[:3]
        da, db, dc = (rate.get(operand, ZERO) for operand in (a, b, c))
        match op:
            case Op.ADD | Op.SUBTRACT:
                rate[ref] = graph.apply(op, da, db)
            case Op.MULTIPLY:
                rate[ref] = graph.add(graph.multiply(da, b), graph.multiply(a, db))
            case Op.DIVIDE if db == ZERO:
                rate[ref] = graph.divide(da, b)
            case Op.IF | Op.PICK:
                rate[ref] = graph.pick(a, db, dc)
            case Op.MIN | Op.MAX | Op.LESS | Op.EQUAL:
                wait = graph.divide(graph.subtract(b, a), graph.subtract(da, db))
                wait = graph.apply(Op.FLOOR, graph.add(wait, graph.constant(0.5)))
                # A strict comparison flips just after its sides meet.
                times.append(graph.add(now, graph.pick(graph.equal(wait, ZERO), instant, wait)))
                if op in (Op.MIN, Op.MAX):
                    rate[ref] = graph.pick(graph.equal(ref, a, 0), da, db)
            case Op.FLOOR:
                wait = graph.divide(graph.subtract(graph.add(ref, ONE), a), da)
                times.append(
                    graph.add(
                        now, graph.apply(Op.MAX, graph.apply(Op.FLOOR, graph.add(wait, graph.constant(0.5))), instant)
                    )
                )
    return graph.fold(Op.MIN, (graph.pick(graph.less(now, time, 0), time, never) for time in times), never)
