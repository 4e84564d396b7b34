"""Runs logged decisions again, and checks that their own versions still reproduce them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import msgspec
import numpy as np

from decision.analysis.portfolio import policy_specs
from decision.analysis.results import AnalysisResult, ReportSection, ReportTable
from decision.engine.run.inputs import InputRow
from decision.errors import DecisionError, InputError
from decision.garbage import rarely_collected
from decision.journal.journal import Journal
from decision.pipeline.archive import Archive
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer, decide_rows
from decision.pipeline.decision import Decision
from decision.pipeline.history.logged_cases import values_at_the_time
from decision.policy.names import Namespace

_CHUNK = 5000
_pack = msgspec.msgpack.Encoder().encode


def logged_chunks(journal: Journal, policy: str) -> Iterator[list[Decision]]:
    logged = map(Archive(journal).unpack, journal.decisions_of(policy))
    while chunk := list(islice(logged, _CHUNK)):
        yield chunk


def rerun_candidate(archive: Archive, policy: CompiledPolicy, decisions: Sequence[Decision]) -> list[Answer]:
    """For first decisions. A history value that their own version did not have in this form is worked out afresh."""
    fresh: list[dict[str, float]] = [{} for _ in decisions]
    for version in {each.policy_version for each in decisions} if policy.definition.history else ():
        logged = {each.name: each.meaning for each in Namespace.of(archive.journal.bundle(version)).history}
        if features := [each for each in policy.definition.history if logged.get(each.name) != each.meaning]:
            rows = [row for row, each in enumerate(decisions) if each.policy_version == version]
            values = values_at_the_time(archive, policy, features, [decisions[row] for row in rows])
            for row, own in zip(rows, values.T.tolist(), strict=True):
                fresh[row] = {feature.name: value for feature, value in zip(features, own, strict=True)}
    return rerun(policy, decisions, fresh)


def rerun(
    policy: CompiledPolicy, decisions: Sequence[Decision], fresh: Sequence[dict[str, float]] = ()
) -> list[Answer]:
    """Decides again from the logged inputs, history, time and remote scores. `fresh` has each one's other history values."""
    encoder = policy.encoder
    spec = policy.definition.spec
    cases: list[InputRow | DecisionError] = []
    for each, other in zip_longest(decisions, fresh):
        history = dict(zip(each.layout.history, each.payload.history, strict=True)) | (other or {})
        try:
            case = encoder.encode(
                {name: value for name, value in each.inputs.items() if name in spec.inputs}, each.payload.observed
            )
            cases.append(
                encoder.as_logged(
                    case,
                    each.entry.as_of,
                    each.clock,
                    [history.get(name, np.nan) for name in spec.history],
                    dict(each.payload.remote_scores),
                )
            )
        except InputError as error:
            cases.append(error)
    return decide_rows(policy, cases)


@rarely_collected()
def check(journal: Journal, policy: str) -> AnalysisResult:
    policy_specs(journal, policy)
    archive = Archive(journal)
    total = 0
    differences = []
    for chunk in logged_chunks(journal, policy):
        by_version = defaultdict(list)
        for logged in chunk:
            by_version[logged.policy_version].append(logged)
        for version, group in by_version.items():
            total += len(group)
            for logged, again in zip(group, rerun(archive.policy(version), group), strict=True):
                if cause := _difference(logged, again):
                    differences.append({"decision": logged.id, "difference": cause})
    section = ReportSection(
        "Under their own versions", counts={"replayed": total, "reproduced": total - len(differences)}
    )
    section.tables.append(ReportTable("Differences", differences[:100], "At most the first 100 are listed."))
    return AnalysisResult(
        f"Replay of {policy}", [], "red" if differences else "green" if total else "grey", [], [section]
    )


def _difference(logged: Decision, again: Answer) -> str:
    payload = logged.payload
    if isinstance(again, DecisionError):
        return f"it now fails: {again}"
    recommended = payload.trial.recommended if payload.trial and payload.trial.recommended else logged.option
    if (
        payload.allocated and not logged.fallback
    ):  # the run's assignment is among the decision's facts, like its history
        if not any(each.option == recommended and each.allowed for each in again.alternatives):
            return f"'{recommended}', which its run assigned, is now forbidden"
    elif again.option != recommended and not payload.override:
        return f"'{recommended}' is now '{again.option}'"
    facts = slice(logged.layout.first_fact, None)
    if _pack(logged.numbers[facts]) == _pack(again.numbers[facts]):  # packed, NaN equals NaN; NumPy is slow on one row
        return ""
    for old, new in zip(logged.alternatives, again.alternatives, strict=True):
        for name, (a, b) in {
            "value": (old.expected_value, new.expected_value),
            "rules": (old.rules, new.rules),
            **_paired(old.scores | old.terms, new.scores | new.terms),
        }.items():
            if a != b and not (isinstance(a, float) and isinstance(b, float) and np.isclose(a, b, 1e-9, 1e-9)):
                return f"the {name} of '{old.option}' was {a} and is now {b}"
    return ""


def _paired(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (old.get(name), new.get(name)) for name in old | new}
