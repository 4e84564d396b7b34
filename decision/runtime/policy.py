"""The object that `decision.load` returns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from decision.circuit.kernel import Reals
from decision.engine.cases import Case
from decision.engine.engine import Engine
from decision.engine.plan import Step, plans
from decision.engine.reasons import Reason, Reasoner
from decision.engine.recommendation import Recommendation
from decision.engine.sensitivity import Explanation, break_evens, information, smallest_changes
from decision.engine.stage import Stage
from decision.engine.timing import Timer, Timing
from decision.errors import DecisionError, InputError, PolicyError, suggest
from decision.files import read_text
from decision.policy.bundle import Bundle
from decision.policy.checker import check_policy
from decision.policy.expression import Value
from decision.policy.history import BUILT_IN_KINDS, Past, horizons, stated_past
from decision.policy.schema import EventSpec, RemoteSpec
from decision.times import now, parse_timestamp, to_datetime

if TYPE_CHECKING:
    import polars as pl


class Decision(Recommendation):
    """A recommendation that still has its account and policy, and so can say more when asked."""

    def __init__(self, source: "Policy", step: Stage, case: Case, numbers: list[float]) -> None:
        super().__init__(step.layout, numbers, case.new_words)
        self.source, self.step, self.case = source, step, case

    @cached_property
    def reasons(self) -> list[Reason]:
        return self.source.reasoner(self.step).reasons([self.case], [self.numbers])[0] if self.adverse else []

    @cached_property
    def plan(self) -> list[Step]:
        return plans(self.source.engine, self.step, [(self.case, self.numbers)])[0]

    @cached_property
    def utilities(self) -> dict[str, dict[str, float | None]]:
        """For each option, what each utility adds to its value."""
        return self.source.engine.utilities(self.step, self.case)

    def explain(self) -> Explanation:
        engine, reasoner = self.source.engine, self.source.reasoner(self.step)
        return Explanation(
            list(break_evens(engine, reasoner.what_if, self.case, self, reasoner.asked(self.numbers))),
            list(information(engine, self.step, self.case, list(self.numbers))),
            smallest_changes(engine, self.step, self.case, self),
        )

    @cached_property
    def timing(self) -> Timing:
        return self.source.timer(self.step).timings([self.case], [self.numbers])[0]

    @property
    def valid_until(self) -> datetime | None:
        """For a contact, the time from which it may no longer be made."""
        return None if self.timing.valid_until is None else to_datetime(self.timing.valid_until)

    @property
    def opens_at(self) -> dict[str, datetime]:
        """For each option that only time forbids, when it will be allowed if nothing else happens."""
        return {option: to_datetime(time) for option, time in self.timing.opens_at.items()}

    @property
    def history_numbers(self) -> list[float]:
        return self.case.row[len(self.layout.inputs) : len(self.layout.inputs) + len(self.layout.history)]

    @property
    def history(self) -> dict[str, Value | None]:
        return self.history_from(self.history_numbers)


def work_out_together(decisions: Iterable[Decision]) -> None:
    """Fills in the plans, timings and reasons of many decisions, which is much quicker than asking each for its own."""
    by_step: dict[Stage, list[Decision]] = defaultdict(list)
    for decision in decisions:
        by_step[decision.step].append(decision)
    for step, group in by_step.items():
        policy, adverse = group[0].source, []
        for decision, plan in zip(
            group, plans(policy.engine, step, [(each.case, each.numbers) for each in group]), strict=True
        ):
            decision.plan, decision.reasons = plan, []
            if decision.adverse:
                adverse.append(decision)
        timings = policy.timer(step).timings([each.case for each in group], [each.numbers for each in group])
        for decision, timing in zip(group, timings, strict=True):
            decision.timing = timing
        if adverse:
            found = policy.reasoner(step).reasons([each.case for each in adverse], [each.numbers for each in adverse])
            for decision, reasons in zip(adverse, found, strict=True):
                decision.reasons = reasons


def _call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    from decision.runtime.remote import call_remote  # most policies need no gRPC

    return call_remote(spec, features)


def _moment(as_of: datetime | str | None) -> int:
    try:
        return now() if as_of is None else parse_timestamp(as_of, "as_of")
    except ValueError as error:
        raise InputError.on("as_of", str(error)) from None


class Policy:
    """A compiled policy. It is safe to share between threads."""

    def __init__(self, bundle: Bundle) -> None:
        self.definition = check_policy(bundle)
        self.engine = Engine(self.definition, _call_remote)
        self.reasoner = lru_cache(64)(partial(Reasoner, self.engine))
        self.timer = lru_cache(64)(partial(Timer, self.engine))
        self.horizons = horizons(self.definition.history)
        self.name = self.definition.spec.policy
        self.version = self.definition.version

    def decide(
        self,
        inputs: Mapping[str, Any] | None = None,
        observed: Mapping[str, Any] | None = None,
        as_of: datetime | str | None = None,
        events: Iterable[Mapping[str, Any] | EventSpec] | None = None,
    ) -> Decision:
        """`as_of` is now unless given. Without `events`, even an empty list, the history is unknown."""
        time = _moment(as_of)
        past = None if events is None else self._past(events, time)
        case = self.engine.encoder.dated(self.engine.encoder.encode(inputs or {}, observed), time, past)
        (result,) = self.engine.run([case])
        if isinstance(result, DecisionError):
            raise result
        return Decision(self, result[0], case, result[1])

    def decide_cases(self, cases: Sequence[Case | DecisionError]) -> list[Decision | DecisionError]:
        """An error keeps its place."""
        results = iter(self.engine.run([case for case in cases if isinstance(case, Case)]))
        return [
            case
            if not isinstance(case, Case)
            else Decision(self, result[0], case, result[1])
            if isinstance(result := next(results), tuple)
            else result
            for case in cases
        ]

    def warm_up(self) -> None:
        """Compiles now what the first adverse decision would otherwise wait for."""
        for stage in self.engine.usual_stages:
            self.reasoner(stage)
            self.timer(stage)
        for score in self.definition.scores.values():
            if score.attribution:
                score.attribution(np.zeros((1, len(score.features))))

    @property
    def simulated(self) -> bool:
        return any(score.model and score.model.card.simulated for score in self.definition.scores.values())

    def decide_table(
        self, frame: Any, observed: Sequence[str] = (), threads: int | None = None, as_of: datetime | str | None = None
    ) -> "pl.DataFrame":
        """Decide each row of a Polars, Arrow or pandas table. `observed` names columns that hold nodes."""
        from decision.runtime.table import decide_table  # Polars is slow to import, and a server needs none

        return decide_table(self.engine, frame, observed, threads, _moment(as_of))

    def _past(self, events: Iterable[Mapping[str, Any] | EventSpec], time: int) -> Past:
        try:
            past = stated_past(map(EventSpec.model_validate, events), time)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError.on("events", f"in an event, {'.'.join(map(str, first['loc']))} {first['msg']}") from None
        except ValueError as error:
            raise InputError.on("events", str(error)) from None
        for kind in past.keys() - {*self.horizons, *BUILT_IN_KINDS}:
            raise InputError.on(
                "events", f"no kind of event '{kind}'{suggest(kind, [*self.horizons, *BUILT_IN_KINDS])}"
            )
        return past

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} version {self.version}>"


def load(path: str | PathLike[str], parameters: Mapping[str, object] | None = None) -> Policy:
    """Compile a policy file, or a folder's policy.yaml. `parameters` overrides constants for a what-if."""
    return Policy(Bundle.at(Path(path), parameters))


def find_policies(paths: Sequence[Path]) -> list[Path]:
    """Each file named, and each YAML file under a folder named. Packs and hidden files are passed over."""
    found = []
    for path in paths:
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix in (".yaml", ".yml")
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
            and not re.search("(?m)^pack:", read_text(file, PolicyError))
        ]
        if path.is_dir() and not inside:
            raise PolicyError(f"there is no policy file in {path}")
        found += inside or [path]
    return list(dict.fromkeys(found))
