"""When a permitted contact stops being so, and when an option that only time forbids opens.

The circuit says when each rule can next change its mind. The rules are tried again then, until the answer flips.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from decision.circuit.graph import ONE, UNKNOWN, ZERO, Graph, Ref
from decision.circuit.kernel import Op
from decision.circuit.program import assemble
from decision.engine.cases import Case
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE
from decision.engine.lowering import Lowering
from decision.engine.permissions import permissions
from decision.engine.stage import Stage
from decision.policy.definition import NOW, Rule
from decision.policy.history import UNITS
from decision.times import DAY, HOUR, LATEST

_MOST_LOOKS = 200
HORIZON = 400 * DAY
_INSTANT = 1000  # microseconds


class Timing(msgspec.Struct, frozen=True, array_like=True):
    valid_until: int | None = None
    opens_at: dict[str, int] = {}


class _Watched(NamedTuple):
    """A rule that reads the clock or the history, as it bears on one option."""

    rule: Rule
    column: int  # of its removal. The next holds when that can change
    lookbacks: list[int]


class Timer:
    def __init__(self, engine: Engine, stage: Stage) -> None:
        self._engine, self._stage = engine, stage
        definition, graph = stage.definition, Graph(stage.words)
        lowering, columns = Lowering(definition, graph, stage.observed, stage.due, math.inf), list(definition.inputs)
        rates = {
            graph.input(columns.index(each.name)): 1 / UNITS[each.measure]
            for each in definition.history
            if each.measure in UNITS
        }
        now = graph.input(columns.index(NOW)) if NOW in columns else UNKNOWN
        outputs: list[Ref] = []
        self._watched: list[list[_Watched]] = []
        for removals in permissions(lowering, stage.choice).removals:
            self._watched.append([])
            for rule, removal in removals:
                lookbacks = [index for index, each in enumerate(definition.history) if each.name in rule.removes.inputs]
                if lookbacks or NOW in rule.removes.inputs:
                    self._watched[-1].append(_Watched(rule, len(outputs), lookbacks))
                    outputs += [removal.ref, _next_change(graph, removal.ref, now, rates | {now: 1.0})]
        self._program = assemble(graph, outputs, len(columns) + len(stage.observed))
        # The other rules' slots, which say the same at any time.
        self._fixed = [
            [slot for name, slot in option.rules.items() if all(each.rule.name != name for each in watched)]
            for option, watched in zip(stage.layout.options, self._watched, strict=True)
        ]

    def timings(
        self, cases: Sequence[Case], outputs: Sequence[Sequence[float]], legal_only: bool = False
    ) -> list[Timing]:
        options, lifetime = self._stage.layout.options, round(self._stage.choice.contact_valid_hours * HOUR)
        probes, ends = [], {}
        for index, (case, numbers) in enumerate(zip(cases, outputs, strict=True)):
            chosen = int(numbers[CHOICE])
            if options[chosen].is_contact:
                ends[index] = case.now + lifetime
                probes.append((index, chosen, False, ends[index]))
            for option, layout in enumerate(options):
                if (
                    self._watched[option]
                    and not numbers[layout.allowed]
                    and option != chosen
                    and not any(numbers[slot] != 0 for slot in self._fixed[option])
                ):
                    probes.append((index, option, True, case.now + HORIZON))
        opens: list[dict[str, int]] = [{} for _ in cases]
        for (index, option, opening, _), flip in zip(probes, self.flips(cases, probes, legal_only), strict=True):
            if flip is not None and opening and flip > cases[index].now:
                opens[index][options[option].name] = flip
            elif flip is not None and not opening:
                ends[index] = flip
        return [Timing(ends.get(index), each) for index, each in enumerate(opens)]

    def standing(self, case: Case, option: int) -> list[tuple[Rule, float]]:
        """The rules of time and history that remove an option now: 1 where one does, unknown where it cannot be checked."""
        (outputs,) = self._engine.outputs(self._program, [case]).tolist()
        return [(each.rule, outputs[each.column]) for each in self._watched[option] if outputs[each.column] != 0]

    def flips(
        self, cases: Sequence[Case], probes: Sequence[tuple[int, int, bool, int]], legal_only: bool
    ) -> list[int | None]:
        """A probe is a case, an option, whether to wait for it to open or else to close, and a time to look up to."""
        found: list[int | None] = [None] * len(probes)
        active = {number: cases[probe[0]].now for number, probe in enumerate(probes) if self._watched[probe[1]]}
        for _ in range(_MOST_LOOKS):
            if not active:
                return found
            moments = list(dict.fromkeys((probes[number][0], time) for number, time in active.items()))
            moved = [self._engine.encoder.at(cases[index], time) for index, time in moments]
            looks = dict(
                zip(moments, zip(moved, self._engine.outputs(self._program, moved).tolist(), strict=True), strict=True)
            )
            pending, active = active, {}
            for number, time in pending.items():
                index, option, opening, limit = probes[number]
                case, outputs = looks[index, time]
                watched = [each for each in self._watched[option] if each.rule.legal or not legal_only]
                against = [each for each in watched if outputs[each.column] != 0]
                if opening != bool(against):
                    found[number] = time
                    continue
                # To open, every rule against it must change. To close, any rule will do.
                changes = [
                    min([outputs[each.column + 1], *(case.history_changes[i] for i in each.lookbacks)])
                    for each in (against if opening else watched)
                ]
                if (then := (max if opening else min)(changes, default=limit)) < min(limit, LATEST):
                    active[number] = int(then)
        for number, time in active.items():  # what is not known to hold any longer is not promised
            found[number] = None if probes[number][2] else time
        return found


def _next_change(graph: Graph, root: Ref, now: Ref, rates: dict[Ref, float]) -> Ref:
    """The next time at which a step of the clock, or a comparison that moves with it, could change `root`."""
    never, instant = graph.constant(LATEST), graph.constant(_INSTANT)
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
