"""Champion and challengers, shadows, a holdout and exploration, and the chance that each option had."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Mapping

from decision.engine.history.needs import Needs
from decision.errors import DecisionError, PolicyError, suggest
from decision.journal.payload import Trial
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision
from decision.policy.text.bundle import MAIN, Bundle
from decision.policy.text.document import Place
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import ExperimentSpec, VariantSpec

CHAMPION = "champion"
HOLDOUT = "holdout"
_random = random.SystemRandom()
Result = Decision | DecisionError


class Experiment:
    """It acts on a policy's first decision. A follow-up stays with the version that made that."""

    def __init__(self, champion: CompiledPolicy, spec: ExperimentSpec) -> None:
        self._spec = spec
        place = champion.definition.place / "experiment"
        self._first = champion.definition.choices[0]
        for name in spec.challengers.keys() & {CHAMPION, HOLDOUT, *spec.shadows}:
            raise (place / "challengers" / name).key_error(f"the name '{name}' is taken")
        self.variants = {
            name: _variant(champion, name, each, place / section / name)
            for section in ("challengers", "shadows")
            for name, each in getattr(spec, section).items()
        }
        arms = (champion, *self.variants.values())
        self.needs = Needs(feature for each in arms for feature in each.definition.history)
        self.is_remote = any(each.definition.is_remote for each in arms)
        self.uses_events = any(each.uses_events for each in arms)
        # The holdout comes first, so that changing a challenger's share moves nobody in or out of it.
        self._shares = ({HOLDOUT: spec.holdout.share} if spec.holdout else {}) | {
            name: each.share for name, each in spec.challengers.items()
        }
        self._shares[CHAMPION] = 1 - sum(self._shares.values())
        if self._shares[CHAMPION] < -1e-12:
            raise place.key_error("the shares add up to more than 1")
        names = [option.name for option in self._first.options]
        for name in [*([spec.holdout.option] if spec.holdout else []), *(spec.explore.options if spec.explore else [])]:
            if name not in names:
                raise place.key_error(f"'{self._first.name}' has no option '{name}'{suggest(name, names)}")

    def arm_of(self, subject: str) -> str:
        draw = _uniform(f"{self._spec.name}\0{subject}".encode())
        for arm, share in self._shares.items():
            if (draw := draw - share) < 0:
                return arm
        return CHAMPION

    def draw(self, run: str, subject: str, account: str) -> float:
        """The random number that settles exploration. A run's two passes over an account must draw alike."""
        return _uniform(f"{run}\0{subject}\0{account}".encode()) if run else _random.random()

    def assign(self, arm: str, draw: float, results: Mapping[str, Result]) -> tuple[Result, Trial | None]:
        """`results` holds what the champion and each variant made of the account."""
        by_arm = {name: results[CHAMPION if name == HOLDOUT else name] for name in self._shares}
        if isinstance(own := by_arm[arm], DecisionError):
            return own, None
        decided = {name: each for name, each in by_arm.items() if isinstance(each, Decision)}
        imposed = {name: self._imposed(name, each) for name, each in decided.items()}
        chances: dict[str, float] = defaultdict(float)
        for name, (share, options) in imposed.items():
            weight = self._shares[name] / sum(self._shares[other] for other in decided)
            chances[decided[name].option] += weight * (1 - share)
            for option in options:
                chances[option] += weight * share / len(options)
        share, options = imposed[arm]
        option = options[int(draw / share * len(options))] if draw < share else own.option
        shadows = {name: getattr(results[name], "option", None) for name in self._spec.shadows}
        trial = Trial(
            arm, {name: each for name, each in chances.items() if each > 0}, own.option, shadows, draw < share
        )
        index = [each.name for each in own.layout.options].index(option)
        return own.with_option(index) if trial.by_chance else own, trial

    def _imposed(self, arm: str, decision: Decision) -> tuple[float, list[str]]:
        """How often this arm sets its recommendation aside, and for which options. Never for one that the rules removed."""
        numbers = decision.numbers
        explore = self._spec.explore
        allowed = [each for each in decision.layout.options if numbers[each.allowed] and decision.source.stage.due == 0]
        if arm == HOLDOUT and self._spec.holdout:
            share = 1.0
            options = [each.name for each in allowed if each.name == self._spec.holdout.option]
        elif explore and allowed:
            least = max(numbers[each.value] for each in allowed) - explore.within
            share = explore.share
            options = [
                each.name
                for each in allowed
                if (each.name in explore.options if explore.options else not numbers[each.adverse])
                and numbers[each.value] >= least
            ]
        else:
            return 0.0, []
        return share if options else 0.0, options


Experiments = Mapping[CompiledPolicy, Experiment]


def needs_of(policy: CompiledPolicy, experiments: Experiments) -> Needs:
    """What the policy and all its arms read. Its own history values come first."""
    return experiments.get(policy, policy).needs


def _uniform(seed: bytes) -> float:
    return (int.from_bytes(hashlib.sha256(seed).digest()[:8], "big") >> 11) / 2**53


def experiment_of(policy: CompiledPolicy) -> Experiment | None:
    spec = policy.definition.spec.experiment
    return None if spec is None else Experiment(policy, spec)


def _variant(champion: CompiledPolicy, name: str, spec: VariantSpec, place: Place) -> CompiledPolicy:
    ours = champion.definition
    if spec.file is None and not spec.parameters:
        raise place.key_error("give it a `file` or `parameters`")
    if name not in champion.variant_bundles:
        try:
            text = ours.bundle.files[MAIN] if spec.file is None else Bundle("", {}, ours.bundle.folder).read(spec.file)
        except PolicyError as error:
            raise (place / "file").error(str(error)) from None
        label = spec.file or ours.bundle.label
        # A what-if on the champion holds for all its arms, but for what an arm sets itself.
        known = (
            read_policy(Bundle(label, {MAIN: text}, ours.bundle.folder)).spec.parameters
            if ours.bundle.parameters
            else {}
        )
        shared = {key: value for key, value in ours.bundle.parameters.items() if key in known}
        champion.variant_bundles[name] = Bundle(label, {MAIN: text}, ours.bundle.folder, shared | spec.parameters)
    variant = CompiledPolicy(champion.variant_bundles[name])
    theirs = variant.definition
    alike = {
        "name": (champion.name, variant.name),
        "inputs": (set(ours.spec.inputs), set(theirs.spec.inputs)),
        "ids": (set(ours.ids), set(theirs.ids)),
        "limits": tuple(
            [(name, each.sign, each.bound, one.spec.limits[name].per) for name, each in one.limits.items()]
            for one in (ours, theirs)
        ),
    }
    for what, (first, second) in alike.items():
        if first != second:
            raise place.key_error(f"it must have the same {what} as this policy")
    return variant
