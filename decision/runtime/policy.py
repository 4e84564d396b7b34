"""The object that `decision.load` returns."""

import glob
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from decision.circuit.kernel import Ints, Reals
from decision.engine.allotment import Allotment, allot
from decision.engine.cases import Case, Cases
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE
from decision.engine.plan import Planner, Step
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

    from decision.runtime.archive import Trial


_NO_REASONS: list[Reason] = []


class Decision(Recommendation):
    """A recommendation that still has its account and policy, and so can say more when asked."""

    def __init__(self, source: "Policy", step: Stage, case: Case, numbers: list[float]) -> None:
        super().__init__(step.layout, numbers, case.new_words)
        self.source, self.step, self.case = source, step, case

    @cached_property
    def reasons(self) -> list[Reason]:
        return list(Decisions.of([self]).reasons[0]) if self.adverse else []

    @cached_property
    def plan(self) -> list[Step]:
        return Decisions.of([self]).plans[0]

    @cached_property
    def utilities(self) -> dict[str, dict[str, float | None]]:
        """For each option, what each utility adds to its value."""
        return self.source.engine.utilities(self.step, self.case)

    def explain(self) -> Explanation:
        engine, reasoner = self.source.engine, self.source.reasoner(self.step)
        return Explanation(
            list(
                break_evens(
                    engine, reasoner.what_if, self.case, self, int(reasoner.asked.of(np.array([self.numbers]))[0])
                )
            ),
            list(information(engine, self.step, self.case, list(self.numbers))),
            smallest_changes(engine, self.step, self.case, self),
        )

    @cached_property
    def timing(self) -> Timing:
        return Decisions.of([self]).timings[0]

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


class Decisions:
    """Decisions of one stage, in columns. `places` says which rows of their block they are."""

    def __init__(self, source: "Policy", step: Stage, places: Ints, cases: Cases, numbers: Reals) -> None:
        self.source, self.step, self.places, self.cases, self.numbers = source, step, places, cases, numbers
        self.trials: list[Trial | None] = [None] * len(places)

    @classmethod
    def of(cls, decisions: Sequence[Decision], places: Sequence[int] = ()) -> "Decisions":
        cases, numbers = Cases.of([each.case for each in decisions]), np.array([each.numbers for each in decisions])
        return cls(decisions[0].source, decisions[0].step, np.array(places or range(len(cases))), cases, numbers)

    def each(self) -> list[Decision]:
        return list(map(partial(Decision, self.source, self.step), self.cases.each(), self.numbers.tolist()))

    @cached_property
    def reasons(self) -> list[list[Reason]]:
        flags = self.numbers[:, self.step.adverse_slots]
        adverse, found = (
            flags[np.arange(len(flags)), self.numbers[:, CHOICE].astype(np.int64)].nonzero()[0],
            [_NO_REASONS] * len(flags),
        )
        if len(adverse):
            reasons = self.source.reasoner(self.step).reasons(self.cases[adverse], self.numbers[adverse])
            for row, own in zip(adverse.tolist(), reasons, strict=True):
                found[row] = own
        return found

    @cached_property
    def plans(self) -> list[list[Step]]:
        return self.source.planner(self.step).plans(self.cases, self.numbers)

    @cached_property
    def timings(self) -> list[Timing]:
        return self.source.timer(self.step).timings(self.cases, self.numbers)


def _call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    from decision.runtime.remote import call_remote  # most policies need no gRPC

    return call_remote(spec, features)


def moment(as_of: datetime | str | None) -> int:
    try:
        return now() if as_of is None else parse_timestamp(as_of, "as_of")
    except ValueError as error:
        raise InputError.on("as_of", str(error)) from None


class Policy:
    """A compiled policy. It is safe to share between threads."""

    def __init__(self, bundle: Bundle, version: str | None = None) -> None:
        """`version` is for a bundle that decides as that version does, and differs only in its limits."""
        self.definition = check_policy(bundle)
        if version is not None:
            self.definition = replace(self.definition, version=version)
        self.engine = Engine(self.definition, _call_remote)
        self.reasoner = lru_cache(64)(partial(Reasoner, self.engine))
        self.planner = lru_cache(64)(partial(Planner, self.engine))
        self.timer = lru_cache(64)(partial(Timer, self.engine))
        self.horizons = horizons(self.definition.history)
        self.is_remote = any(score.model is None for score in self.definition.scores.values())
        self.name = self.definition.spec.policy
        self.version = self.definition.version
        self.variant_bundles: dict[str, Bundle] = {}  # of an experiment's challengers and shadows, once they are read
        cause = (
            "reads the subject's history" if self.horizons else self.definition.spec.experiment and "runs an experiment"
        )
        self.needs_subject = f"subject_id is required, as '{self.name}' {cause}" if cause else ""

    def decide(
        self,
        inputs: Mapping[str, Any] | None = None,
        observed: Mapping[str, Any] | None = None,
        as_of: datetime | str | None = None,
        events: Iterable[Mapping[str, Any] | EventSpec] | None = None,
    ) -> Decision:
        """`as_of` is now unless given. Without `events`, even an empty list, the history is unknown."""
        time = moment(as_of)
        past = None if events is None else self._past(events, time)
        case = self.engine.encoder.dated(self.engine.encoder.encode(inputs or {}, observed, time), time, past)
        result = self.engine.run_one(case)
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

    def decide_block(
        self, cases: Cases, allotment: Allotment | None = None
    ) -> tuple[list[Decisions], dict[int, DecisionError]]:
        """The decisions, and by row, the failures. With an allotment, a run's limits choose among the options."""
        parts, errors = self.engine.decide(cases)
        for stage, places, own, numbers in parts:
            if allotment and stage.layout.limits:
                allot(stage.layout, numbers, own.new_words, allotment[places])
        return [Decisions(self, *part) for part in parts if len(part[1])], errors

    def warm_up(self) -> None:
        """Compiles now what the first adverse decision or review would otherwise wait for."""
        for stage in self.engine.usual_stages:
            self.reasoner(stage)
            self.timer(stage)
            self.planner(stage).warm_up()
        for score in self.definition.scores.values():
            if self.definition.spec.ranked_reasons and score.attribution:
                score.attribution(np.zeros((1, len(score.features))))

    @property
    def simulated(self) -> bool:
        return any(score.model and score.model.card.simulated for score in self.definition.scores.values())

    def decide_table(
        self, frame: Any, observed: Sequence[str] = (), threads: int | None = None, as_of: datetime | str | None = None
    ) -> "pl.DataFrame":
        """Decide each row of a Polars, Arrow or pandas table. `observed` names columns that hold nodes."""
        from decision.runtime.table import decide_table  # Polars is slow to import, and a server needs none

        return decide_table(self, frame, observed, threads, moment(as_of))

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

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to other processes and machines as text, and needs none of its files there."""
        return _restored, (pickle.dumps((self.definition.bundle, self.variant_bundles)),)

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} version {self.version}>"


@lru_cache(8)
def _restored(bundles: bytes) -> Policy:
    own, variants = pickle.loads(bundles)
    policy = Policy(own)
    policy.variant_bundles = variants
    return policy


def load(path: str | PathLike[str], parameters: Mapping[str, object] | None = None) -> Policy:
    """Compile a policy file, or a folder's policy.yaml. `parameters` overrides constants for a what-if."""
    return Policy(Bundle.at(Path(path), parameters))


def find_policies(paths: Sequence[Path]) -> list[Path]:
    """Each file named, and each YAML file under a folder named. Packs, callers and hidden files are passed over."""
    found = []
    for path in paths:
        # Unlike Path.rglob, this follows linked folders, of which a ConfigMap is made.
        names = sorted(glob.glob("**/*.y*ml", root_dir=path, recursive=True))  # noqa: PTH207
        files = [path / name for name in names if name.endswith((".yaml", ".yml"))]
        inside = [file for file in files if not re.search("(?m)^(pack|callers):", read_text(file, PolicyError))]
        if path.is_dir() and not inside:
            raise PolicyError(f"there is no policy file in {path}")
        found += inside or [path]
    return list(dict.fromkeys(found))
