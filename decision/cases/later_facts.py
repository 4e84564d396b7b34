"""Finds the legal rules that forbid an option because of what has become known since the decision was made."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from decision.engine.compile.layout import OptionLayout
from decision.engine.history.columns import IS_CLEARED, IS_RESERVED
from decision.engine.run.inputs import InputRow, InputRows
from decision.errors import InputError
from decision.pipeline.archive import Archive
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.history.logged_cases import history_of_case
from decision.policy.definition import Rule


def broken_under_served_version(
    decider: Decider, logged: Decision, channel: str | None, as_of: int, clock: int
) -> list[Rule]:
    """The legal rules by which the version that is served now forbids this channel, if the case has an older one.

    A pack may have gained a rule since. A rule that cannot be checked from the case's inputs is ignored.
    """
    policy = decider.active.by_name.get(logged.policy)
    if policy is None or channel is None or policy.version == logged.policy_version:
        return []
    stage = policy.engine.usual_stages[0]
    options = [option for option in stage.layout.options if option.channel == channel]
    known = {}
    for name in logged.inputs.keys() & policy.definition.spec.inputs.keys():
        with suppress(InputError):
            policy.encoder.encode({name: logged.inputs[name]}, None)
            known[name] = logged.inputs[name]
    history = history_of_case(decider.archive, policy, logged, as_of, replaced=IS_RESERVED | IS_CLEARED)
    row = policy.encoder.dated(policy.encoder.encode(known, None), as_of, history, clock)
    row = row._replace(row=row.row + [float("nan")] * len(stage.observed), observed=tuple(stage.observed))
    (numbers,) = policy.engine.outputs(stage.program, InputRows.of([row]))
    return [
        rule
        for rule in stage.choice.rules
        if rule.legal and rule.opens is None and options
        if all(rule.name in option.rules and numbers[option.rules[rule.name]] == 1 for option in options)
    ]


def broken_by_later_facts(
    archive: Archive, logged: Decision, decision: Decision, account: InputRow, options: Sequence[OptionLayout]
) -> list[Rule]:
    """The legal rules that forbid any of these options with the inputs that any later decision was given.

    `decision` is `logged` with its policy, and `account` holds its inputs at the time in question.
    """
    engine = decision.source.policy.engine
    slots = {
        rule.name: [option.rules[rule.name] for option in options if rule.name in option.rules]
        for rule in decision.source.stage.choice.rules
    }
    rules = [
        rule for rule in decision.source.stage.choice.rules if rule.legal and rule.opens is None and slots[rule.name]
    ]
    read = {name for rule in rules for name in rule.removes.direct_inputs}
    columns = list(engine.definition.inputs)
    variants = {}
    for facts in _later_inputs(archive, logged, decision):
        variant = account._replace(row=list(account.row), new_words=list(account.new_words))
        for name in read.intersection(facts):
            with suppress(ValueError):  # another policy's input of the same name may have another type
                if (value := engine.definition.inputs[name].convert(facts[name])) is not None:
                    variant.row[columns.index(name)] = engine.encoder.number(value, variant.new_words)
        if variant.row != account.row:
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
        if later.payload.previous_decision_id:  # the inputs that it inherited are not new facts
            inputs = {name: value for name, value in inputs.items() if name in later.payload.amended}
        same_account = later.account_id == logged.account_id or "" in (later.account_id, logged.account_id)
        scopes: set[str | None] = {"subject"}
        if same_account:
            scopes |= {"account", None} if later.policy == decision.policy else {"account"}
        yield {name: value for name, value in inputs.items() if name in specs and specs[name].holds_for in scopes}
