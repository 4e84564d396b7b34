"""Runs the tests that stand in a policy's own file, and the checks that its packs require."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from decision.authoring.prohibited_bases import prohibited_uses
from decision.authoring.unworded_reasons import unworded_reasons
from decision.errors import InputError, PolicyError, Position, ServiceError, shown, suggest
from decision.pipeline.policy import Policy, load
from decision.pipeline.selection.experiment import experiment_of
from decision.policy.definition import NOW
from decision.policy.text.schema import TestSpec
from decision.times import parse_timestamp, to_datetime

TOLERANCE = 1e-6


@dataclass(frozen=True)
class Failure:
    position: Position | None
    test: str | None  # None for what a pack requires
    cause: str

    def __str__(self) -> str:
        if self.test is None:
            return f"{self.position}: {self.cause}"
        return f"{self.position}: test '{self.test}': {self.cause}"


def run_tests(policy: Policy) -> list[Failure]:
    document = policy.definition.place.document
    return unmet_requirements(policy) + [
        Failure(document.position(("tests", index)), test.name, cause)
        for index, test in enumerate(policy.definition.spec.tests)
        for cause in _differences(policy, test)
    ]


def unmet_requirements(policy: Policy) -> list[Failure]:
    """What the packs require of a policy and its variants before they go live. A stored version is not held to it."""
    experiment = experiment_of(policy)  # its faults also show here, and not first in a server
    policies = [policy, *(experiment.variants.values() if experiment else ())]
    faults = [fault for each in policies for fault in (*prohibited_uses(each.definition), *unworded_reasons(each))]
    return list(dict.fromkeys(Failure(fault.position, None, fault.cause) for fault in faults))


def require_met(policy: Policy) -> None:
    """For a policy that is about to log decisions without having been through its tests."""
    if failures := unmet_requirements(policy):
        raise PolicyError("\n".join([f"'{policy.name}' fails its checks", *map(str, failures)]))


def load_tested(path: Path) -> Policy:
    policy = load(path)
    if failures := run_tests(policy):
        heading = "fails its own tests" if all(each.test is not None for each in failures) else "fails its checks"
        raise PolicyError("\n".join([f"{path} {heading}", *map(str, failures)]))
    return policy


def _differences(policy: Policy, test: TestSpec) -> Iterator[str]:
    expect = test.expect
    if not expect.model_fields_set:
        yield "it expects nothing: list at least one result under `expect`"
    as_of = test.as_of or policy.definition.spec.tests_as_of
    if as_of is None and (NOW in policy.definition.inputs or expect.valid_until):
        yield "the policy reads the clock, so fix the time with `as_of` here or `tests_as_of` for all tests"
        return
    try:
        decision = policy.decide(test.inputs, test.observed, as_of, test.events)
    except (InputError, ServiceError) as error:
        if expect.error is None or expect.error.casefold() not in str(error).casefold():
            yield f"the account failed: {error}"
        return
    if expect.error is not None:
        yield f"expected an error about '{expect.error}', got the option '{decision.option}'"
    for key in ("option", "action", "adverse", "expected_value", "fallback"):
        if key in expect.model_fields_set:
            yield from _compare(key, getattr(expect, key), getattr(decision, key))
    times = {f"opens_at.{name}": (time, decision.timing.opens_at.get(name)) for name, time in expect.opens_at.items()}
    if expect.valid_until is not None:
        times["valid_until"] = expect.valid_until, decision.timing.valid_until
    for key, (stated, time) in times.items():
        try:
            wanted = None if stated is None else parse_timestamp(stated, key)
            yield from _compare(
                key, *(None if each is None else to_datetime(each).isoformat() for each in (wanted, time))
            )
        except ValueError as error:
            yield str(error)
    if expect.reasons is not None:
        yield from _compare(
            "reasons", expect.reasons, [each.code for each in decision.reasons][: len(expect.reasons) or None]
        )
    if expect.forbidden is not None:
        # Such a rule removes nearly every adverse option that is not chosen, so a test need not list those.
        comparing = {rule.name for rule in decision.source.stage.choice.rules if rule.opens is not None}
        unlisted = {each.option for each in decision.alternatives if each.rules and comparing >= set(each.rules)}
        unlisted -= set(expect.forbidden)
        forbidden = sorted({each.option for each in decision.alternatives if not each.allowed} - unlisted)
        yield from _compare("forbidden", sorted(expect.forbidden), forbidden)
    values = {each.option: each.expected_value for each in decision.alternatives}
    for key, expected, actual in (
        ("alternatives", expect.alternatives, values),
        ("terms", expect.terms, decision.terms),
    ):
        for name, value in expected.items():
            if name in actual:
                yield from _compare(f"{key}.{name}", value, actual[name])
            else:
                yield f"{key} has no '{name}'{suggest(name, actual)}"


def _compare(what: str, expected: object, actual: object) -> Iterator[str]:
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        same = math.isclose(expected, actual, rel_tol=1e-12, abs_tol=TOLERANCE)
    else:
        same = expected == actual
    if not same:
        yield f"{what}: expected {shown(expected)}, got {shown(actual)}"
