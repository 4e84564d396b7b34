"""What a subject's later decisions have shown, such as a bankruptcy, and which legal rules that brings into force."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from decision.engine.run.inputs import InputRow, InputRows
from decision.pipeline.archive import Archive
from decision.pipeline.decision import Decision
from decision.policy.definition import Rule


def broken_by_later_facts(archive: Archive, logged: Decision, decision: Decision, case: InputRow) -> list[Rule]:
    """The legal rules that forbid the chosen option with the inputs that any later decision was given.

    `decision` is `logged` with its policy, and `case` is its account at the time in question.
    """
    engine = decision.source.policy.engine
    slots = decision.chosen.rules
    rules = [
        rule for rule in decision.source.stage.choice.rules if rule.legal and rule.opens is None and rule.name in slots
    ]
    read = {name for rule in rules for name in rule.removes.direct_inputs}
    columns = list(engine.definition.inputs)
    variants = {}
    for facts in _later_inputs(archive, logged, decision):
        variant = case._replace(row=list(case.row), new_words=list(case.new_words))
        for name in read.intersection(facts):
            with suppress(ValueError):  # another policy's input of the same name may have another type
                if (value := engine.definition.inputs[name].convert(facts[name])) is not None:
                    variant.row[columns.index(name)] = engine.encoder.number(value, variant.new_words)
        if variant.row != case.row:
            variants[tuple(variant.row)] = variant
    if not variants:
        return []
    outputs = engine.outputs(decision.source.stage.program, InputRows.of(list(variants.values())))
    return [rule for rule in rules if (outputs[:, slots[rule.name]] != 0).any()]


def _later_inputs(archive: Archive, logged: Decision, decision: Decision) -> Iterator[dict[str, Any]]:
    """For each decision on the subject since this case began, its inputs that bear on this account."""
    if not logged.subject_id:
        return
    own = [*archive.ancestors(logged), logged]
    own_ids = {each.id for each in own}
    specs = decision.source.policy.definition.spec.inputs
    for later in map(archive.unpack, archive.journal.of_subject(logged.subject_id, own[0].entry.time)):
        if later.id in own_ids:
            continue
        inputs = later.inputs
        if later.payload.previous_decision_id:  # what it inherited is no news
            inputs = {name: value for name, value in inputs.items() if name in later.payload.amended}
        same_account = later.account_id == logged.account_id or "" in (later.account_id, logged.account_id)
        scopes: set[str | None] = {"subject"}
        if same_account:
            scopes |= {"account", None} if later.policy == decision.policy else {"account"}
        yield {name: value for name, value in inputs.items() if name in specs and specs[name].holds_for in scopes}
