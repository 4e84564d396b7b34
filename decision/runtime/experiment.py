"""Champion and challengers, shadows, a holdout and exploration, and the chance that each option had."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from decision.engine.layout import CHOICE, EXPECTED_VALUE
from decision.errors import DecisionError, PolicyError, suggest
from decision.policy.bundle import MAIN, Bundle
from decision.policy.document import Place
from decision.policy.schema import ExperimentSpec, VariantSpec
from decision.runtime.archive import Trial
from decision.runtime.policy import Decision, Policy

CHAMPION, HOLDOUT = "champion", "holdout"
_random = random.SystemRandom()


class Assigned(NamedTuple):
    decision: Decision
    trial: Trial


class Experiment:
    """It acts on a policy's first decision. A follow-up stays with the version that made that."""

    def __init__(self, champion: Policy, spec: ExperimentSpec) -> None:
        self._spec, place = spec, champion.definition.place / "experiment"
        self._first = champion.definition.choices[0]
        for name in spec.challengers.keys() & {CHAMPION, HOLDOUT, *spec.shadows}:
            raise (place / "challengers" / name).key_error(f"the name '{name}' is taken")
        self.variants = {
            name: _variant(champion, each, place / section / name)
            for section in ("challengers", "shadows")
            for name, each in getattr(spec, section).items()
        }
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
        draw = int.from_bytes(hashlib.sha256(f"{self._spec.name}\0{subject}".encode()).digest()[:8], "big") / 2**64
        for arm, share in self._shares.items():
            if (draw := draw - share) < 0:
                return arm
        return CHAMPION

    def assign(self, subject: str, results: Mapping[str, Decision | DecisionError]) -> Assigned | DecisionError:
        """`results` holds what the champion and each variant made of the account."""
        by_arm = {arm: results[CHAMPION if arm == HOLDOUT else arm] for arm in self._shares}
        arm = self.arm_of(subject)
        if isinstance(own := by_arm[arm], DecisionError):
            return own
        chances = {name: self._chances(name, each) for name, each in by_arm.items() if isinstance(each, Decision)}
        overall: dict[str, float] = defaultdict(float)
        for name, each in chances.items():
            for option, chance in each.items():
                overall[option] += chance * self._shares[name] / sum(self._shares[other] for other in chances)
        (option,) = _random.choices(list(chances[arm]), list(chances[arm].values()))
        shadows = {name: getattr(results[name], "option", None) for name in self._spec.shadows}
        index = [each.name for each in own.layout.options].index(option)
        numbers = list(own.numbers)
        numbers[CHOICE], numbers[EXPECTED_VALUE] = index, numbers[own.layout.options[index].value]
        trial = Trial(arm, {name: chance for name, chance in overall.items() if chance > 0}, own.option, shadows)
        return Assigned(Decision(own.source, own.step, own.case, numbers), trial)

    def _chances(self, arm: str, decision: Decision) -> dict[str, float]:
        """After the rules: no arm ever takes an option that they removed."""
        numbers, explore = decision.numbers, self._spec.explore
        allowed = [each for each in decision.layout.options if numbers[each.allowed] and decision.step.due == 0]
        if arm == HOLDOUT and self._spec.holdout:
            return {
                next((each.name for each in allowed if each.name == self._spec.holdout.option), decision.option): 1.0
            }
        if explore is None or not allowed:
            return {decision.option: 1.0}
        tried = [
            each.name
            for each in allowed
            if (each.name in explore.options if explore.options else not numbers[each.adverse])
            and numbers[each.value] >= numbers[EXPECTED_VALUE] - explore.within
        ] or [decision.option]
        chances = dict.fromkeys(tried, explore.share / len(tried))
        return chances | {decision.option: chances.get(decision.option, 0) + 1 - explore.share}


def experiment_of(policy: Policy) -> Experiment | None:
    spec = policy.definition.spec.experiment
    return None if spec is None else Experiment(policy, spec)


def without_variants(policies: list[Policy]) -> list[Policy]:
    """A challenger's or a shadow's file shares its champion's name, and is served only through it."""
    variants = {
        (bundle.folder / each.file).resolve()
        for policy in policies
        if (spec := policy.definition.spec.experiment) and (bundle := policy.definition.bundle).folder
        for each in (*spec.challengers.values(), *spec.shadows.values())
        if each.file and bundle.folder
    }
    return [policy for policy in policies if Path(policy.definition.bundle.label).resolve() not in variants]


def _variant(champion: Policy, spec: VariantSpec, place: Place) -> Policy:
    ours = champion.definition
    if spec.file is None and not spec.parameters:
        raise place.key_error("give it a `file` or `parameters`")
    try:
        text = ours.bundle.files[MAIN] if spec.file is None else Bundle("", {}, ours.bundle.folder).read(spec.file)
    except PolicyError as error:
        raise (place / "file").error(str(error)) from None
    variant = Policy(Bundle(spec.file or ours.bundle.label, {MAIN: text}, ours.bundle.folder, spec.parameters))
    theirs = variant.definition
    alike = {
        "name": (champion.name, variant.name),
        "inputs": (set(ours.spec.inputs), set(theirs.spec.inputs)),
        "history": (set(ours.history), set(theirs.history)),
    }
    for what, (first, second) in alike.items():
        if first != second:
            raise place.key_error(f"it must have the same {what} as this policy")
    return variant
