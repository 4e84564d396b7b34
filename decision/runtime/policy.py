"""The object that `decision.load` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decision.circuit.kernel import Reals
from decision.engine.cases import Case
from decision.engine.engine import Engine
from decision.engine.plan import Step, plans
from decision.engine.reasons import Reason, reasons
from decision.engine.recommendation import Recommendation
from decision.engine.stage import Stage
from decision.errors import DecisionError, PolicyError
from decision.policy.bundle import Bundle
from decision.policy.checker import check_policy
from decision.policy.schema import RemoteSpec

if TYPE_CHECKING:
    import polars as pl


class Decision(Recommendation):
    """A recommendation that still has its account and policy, and so can say more when asked."""

    def __init__(self, engine: Engine, stage: Stage, case: Case, numbers: list[float]) -> None:
        super().__init__(stage.layout, numbers, case.new_words)
        self._engine, self._stage, self._case = engine, stage, case

    @cached_property
    def reasons(self) -> list[Reason]:
        return reasons(self)

    @cached_property
    def plan(self) -> list[Step]:
        return plans(self._engine, self._stage, [(self._case, self.numbers)])[0]

    @cached_property
    def utilities(self) -> dict[str, dict[str, float | None]]:
        """For each option, what each utility adds to its value."""
        return self._engine.utilities(self._stage, self._case)


def _call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    from decision.runtime.remote import call_remote  # most policies need no gRPC

    return call_remote(spec, features)


class Policy:
    """A compiled policy. It is safe to share between threads."""

    def __init__(self, bundle: Bundle) -> None:
        self.definition = check_policy(bundle)
        self.engine = Engine(self.definition, _call_remote)
        self.name = self.definition.spec.policy
        self.version = self.definition.version

    def decide(self, inputs: Mapping[str, Any] | None = None, observed: Mapping[str, Any] | None = None) -> Decision:
        case = self.engine.encoder.encode(inputs or {}, observed)
        (result,) = self.engine.run([case])
        if isinstance(result, DecisionError):
            raise result
        return Decision(self.engine, result[0], case, result[1])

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
