"""Champion and challengers, shadows, a holdout and exploration, and the chance that each option had."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from decision.engine.allotment import BY_PRICE, Allotment
from decision.engine.cases import Cases, objects
from decision.engine.stage import Stage
from decision.errors import DecisionError, InputError, PolicyError, suggest
from decision.policy.bundle import MAIN, Bundle
from decision.policy.document import Place
from decision.policy.includes import read_policy
from decision.policy.schema import ExperimentSpec, VariantSpec
from decision.runtime.archive import Trial
from decision.runtime.policy import Decision, Decisions, Policy
from decision.runtime.requests import Block

CHAMPION, HOLDOUT = "champion", "holdout"
_random = random.SystemRandom()
Result = Decision | DecisionError


class Experiment:
    """It acts on a policy's first decision. A follow-up stays with the version that made that."""

    def __init__(self, champion: Policy, spec: ExperimentSpec) -> None:
        self._spec, place = spec, champion.definition.place / "experiment"
        self._first = champion.definition.choices[0]
        for name in spec.challengers.keys() & {CHAMPION, HOLDOUT, *spec.shadows}:
            raise (place / "challengers" / name).key_error(f"the name '{name}' is taken")
        self.variants = {
            name: _variant(champion, name, each, place / section / name)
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
        draw = _uniform(f"{self._spec.name}\0{subject}".encode())
        for arm, share in self._shares.items():
            if (draw := draw - share) < 0:
                return arm
        return CHAMPION

    def evaluate(self, block: Block) -> tuple[list[Decisions], dict[int, DecisionError]]:
        """Every arm decides every account, since an option's chance is over all of them."""
        arms = [self.arm_of(entry.subject_id) for entry in block.entries]
        policies = {CHAMPION: block.policy, **self.variants}
        results = {
            name: _results(policy, block, [arm == name or (arm, name) == (HOLDOUT, CHAMPION) for arm in arms])
            for name, policy in policies.items()
        }
        groups: dict[Stage, list[tuple[int, Decision, Trial | None]]] = defaultdict(list)
        errors: dict[int, DecisionError] = {}
        for row, (entry, arm) in enumerate(zip(block.entries, arms, strict=True)):
            # A run's two passes over an account must draw alike.
            seed = f"{block.run}\0{entry.subject_id}\0{entry.account_id}"
            draw = _uniform(seed.encode()) if block.run else _random.random()
            decision, trial = (
                (results[CHAMPION][row], None)
                if entry.previous_decision_id
                else self._assign(arm, draw, {name: each[row] for name, each in results.items()})
            )
            if isinstance(decision, DecisionError):
                errors[row] = decision
            else:
                groups[decision.step].append((row, decision, trial))
        parts = []
        for group in groups.values():
            rows, decisions, trials = zip(*group, strict=True)
            parts.append(Decisions.of(decisions, rows))
            parts[-1].trials = list(trials)
        return parts, errors

    def _assign(self, arm: str, draw: float, results: Mapping[str, Result]) -> tuple[Result, Trial | None]:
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
        return Decision(own.source, own.step, own.case, own.numbers_with(index)), trial

    def _imposed(self, arm: str, decision: Decision) -> tuple[float, list[str]]:
        """How often this arm sets its recommendation aside, and for which options. Never for one that the rules removed."""
        numbers, explore = decision.numbers, self._spec.explore
        allowed = [each for each in decision.layout.options if numbers[each.allowed] and decision.step.due == 0]
        if arm == HOLDOUT and self._spec.holdout:
            share, options = 1.0, [each.name for each in allowed if each.name == self._spec.holdout.option]
        elif explore and allowed:
            least = max(numbers[each.value] for each in allowed) - explore.within
            share, options = (
                explore.share,
                [
                    each.name
                    for each in allowed
                    if (each.name in explore.options if explore.options else not numbers[each.adverse])
                    and numbers[each.value] >= least
                ],
            )
        else:
            return 0.0, []
        return share if options else 0.0, options


def _uniform(seed: bytes) -> float:
    return (int.from_bytes(hashlib.sha256(seed).digest()[:8], "big") >> 11) / 2**53


def _results(policy: Policy, block: Block, in_its_arm: list[bool]) -> dict[int, Result]:
    """What one version makes of each row. A run's assignment holds for the row's own arm; the others go by its prices."""
    results: dict[int, Result] = {}
    cases, encoder, names = block.cases, policy.engine.encoder, block.policy.definition.spec.inputs
    rows = list(range(len(cases)))
    if policy is not block.policy:
        own = {}
        for row, entry, case in zip(rows, block.entries, cases.each(), strict=True):
            try:
                encoded = encoder.encode(dict(zip(names, entry.inputs, strict=True)), entry.observed)
                own[row] = encoder.dated(encoded, case.now, case.past, case.clock)
            except InputError as error:
                results[row] = error
        if not (rows := list(own)):
            return results
        cases = Cases.of(list(own.values()))
    if block.run and policy.is_remote:  # a run keeps, for its later passes, the remote scores of each row's own arm
        kept = block.cases.remote_scores
        cases = replace(cases, remote_scores=objects(kept[row] if in_its_arm[row] else {} for row in rows))
    given = block.allotment
    allotment = given and Allotment(given.prices, np.where(in_its_arm, given.options, BY_PRICE)[rows])
    parts, errors = policy.decide_block(cases, allotment)
    for part in parts:
        results |= {rows[place]: decision for place, decision in zip(part.places.tolist(), part.each(), strict=True)}
    return results | {rows[place]: error for place, error in errors.items()}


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


def _variant(champion: Policy, name: str, spec: VariantSpec, place: Place) -> Policy:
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
    variant = Policy(champion.variant_bundles[name])
    theirs = variant.definition
    alike = {
        "name": (champion.name, variant.name),
        "inputs": (set(ours.spec.inputs), set(theirs.spec.inputs)),
        "history": (set(ours.history), set(theirs.history)),
        "limits": tuple(
            [(name, each.sign, each.bound, one.spec.limits[name].per) for name, each in one.limits.items()]
            for one in (ours, theirs)
        ),
    }
    for what, (first, second) in alike.items():
        if first != second:
            raise place.key_error(f"it must have the same {what} as this policy")
    return variant
