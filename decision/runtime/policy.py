"""The object that `decision.load` returns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.cases import Case
from decision.engine.engine import Engine
from decision.engine.plan import Step, plans
from decision.engine.reasons import Reason, Reasoner
from decision.engine.recommendation import Recommendation
from decision.engine.sensitivity import Explanation, break_evens, information, smallest_changes
from decision.engine.stage import Stage
from decision.errors import DecisionError, PolicyError
from decision.policy.bundle import Bundle
from decision.policy.checker import check_policy
from decision.policy.schema import RemoteSpec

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

    def with_numbers(self, numbers: list[float]) -> "Decision":
        return Decision(self.source, self.step, self.case, numbers)


def work_out_together(decisions: Iterable[Decision]) -> None:
    """Fills in the plans and reasons of many decisions, which is much quicker than asking each for its own."""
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
        if adverse:
            found = policy.reasoner(step).reasons([each.case for each in adverse], [each.numbers for each in adverse])
            for decision, reasons in zip(adverse, found, strict=True):
                decision.reasons = reasons


def _call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    from decision.runtime.remote import call_remote  # most policies need no gRPC

    return call_remote(spec, features)


class Policy:
    """A compiled policy. It is safe to share between threads."""

    def __init__(self, bundle: Bundle) -> None:
        self.definition = check_policy(bundle)
        self.engine = Engine(self.definition, _call_remote)
        self.reasoner = lru_cache(64)(partial(Reasoner, self.engine))
        self.name = self.definition.spec.policy
        self.version = self.definition.version

    def decide(self, inputs: Mapping[str, Any] | None = None, observed: Mapping[str, Any] | None = None) -> Decision:
        case = self.engine.encoder.encode(inputs or {}, observed)
        (result,) = self.engine.run([case])
        if isinstance(result, DecisionError):
            raise result
        return Decision(self, result[0], case, result[1])

    def warm_up(self) -> None:
        """Compiles now what the first adverse decision would otherwise wait for."""
        for stage in self.engine.usual_stages:
            self.reasoner(stage)
        for score in self.definition.scores.values():
            if score.attribution:
                score.attribution(np.zeros((1, len(score.features))))

    @property
    def simulated(self) -> bool:
        return any(score.model and score.model.card.simulated for score in self.definition.scores.values())

    def decide_table(self, frame: Any, observed: Sequence[str] = (), threads: int | None = None) -> "pl.DataFrame":
        """Decide each row of a Polars, Arrow or pandas table. `observed` names columns that hold nodes."""
        from decision.runtime.table import decide_table  # Polars is slow to import, and a server needs none

        return decide_table(self.engine, frame, observed, threads)

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} version {self.version}>"


def load(path: str | PathLike[str], parameters: Mapping[str, object] | None = None) -> Policy:
    """Compile a policy file, or a folder's policy.yaml. `parameters` overrides constants for a what-if."""
    return Policy(Bundle.at(Path(path), parameters))


def find_policies(paths: Sequence[Path]) -> list[Path]:
    """Each file named, and each YAML file under a folder named. Hidden files and folders are passed over."""
    found = []
    for path in paths:
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix in (".yaml", ".yml")
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if path.is_dir() and not inside:
            raise PolicyError(f"there is no policy file in {path}")
        found += inside or [path]
    return list(dict.fromkeys(found))
