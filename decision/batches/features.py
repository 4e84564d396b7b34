"""Adds history values to a table of past requests, as the service would have worked them out at the time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from decision.batches.past_requests import PastRequests
from decision.cases.reports.event_file import events_in
from decision.cases.reports.event_kinds import EventKinds
from decision.circuit.graph import Graph
from decision.circuit.kernel import Ints, Reals
from decision.circuit.program import assemble
from decision.engine.history.event_set import lowered, split_settled, stable_order
from decision.engine.history.needs import Needs
from decision.engine.history.network import thinned
from decision.engine.history.source import HistorySource, KnownEvents, Requesters
from decision.errors import DataError, InputError, PolicyError, suggest
from decision.journal.history.event_keys import rows_of
from decision.pipeline.table.decide import TIMESTAMP, typed_column
from decision.pipeline.table.inputs import AS_OF
from decision.policy.definition import CLOCKS
from decision.policy.expressions.expression import NUMERIC
from decision.policy.history.feature import HistoryFeature, Network
from decision.policy.names import Namespace
from decision.policy.text.bundle import Bundle
from decision.tables import cells
from decision.tables.read import read_table
from decision.tables.table import Table
from decision.times import DAY, now, parse_date, parse_timestamp

_ROWS_AT_ONCE = 16_384


def features(
    policy: str | PathLike[str],
    data: Any,
    *,
    events: Any = None,
    values: Sequence[str] = (),
    outcome: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    subject: str | None = None,
    account: str | None = None,
    time: str | None = None,
) -> pl.DataFrame:
    """Works out each row's history values from the rows before it, and from the outcomes that were known by then.

    Args:
        policy: The path of a policy. Its models need not exist yet.
        data: A file, or a Polars, Arrow or pandas table, with `subject_id`, `as_of` and the inputs that history reads.
            An outcome is a column of its name, with `<name>_at` for when it became known.
        events: A file or a table of other events, with the columns that `decision events` reads.
        values: The names of the policy's `values` to add as well.
        outcome: Keep only the rows and columns that are needed to train a model of this outcome.
        since: Keep only the rows from this time on. The earlier rows still count as history.
        until: Keep only the rows before this time.
        subject: The column that identifies the customer, if it is not `subject_id`.
        account: The column that identifies the account, if it is not `account_id`.
        time: The column of each row's time, if it is not `as_of`.

    Returns:
        The table in its own order, with a column for each history value.

    Raises:
        PolicyError: The policy's inputs, events or history are not valid.
        DataError: A file cannot be read, a column is missing or a cell is bad.

    Example:
        >>> import decision
        >>> import polars as pl
        >>> past = pl.DataFrame({
        ...     "subject_id": ["a", "b"], "as_of": ["2026-03-01T10:00:00Z", "2026-03-01T10:05:00Z"],
        ...     "amount": [20, 35], "card": ["c-1", "c-2"], "device": ["d-1", "d-1"], "merchant_id": ["m-1", "m-2"],
        ...     "was_fraud": [False, False], "was_fraud_at": [None, None]})
        >>> decision.features("policies/fraud", past)["device_cards"].to_list()
        [0, 1]
    """
    names = Namespace.of(Bundle.at(Path(policy)))
    table = _table(data)
    if not names.history and not values:
        raise PolicyError(f"{policy} has no `history`, so there is nothing to add")
    for name in (*(each.name for each in names.history), *values):
        if name in table.frame.columns:
            raise DataError(f"{table.name} has a column '{name}' already: rename or remove it")
    past = PastRequests(names, table, subject, account, time)
    found = _history_values(names, past, None if events is None else _table(events))
    added = [typed_column(each.name, found[each.name], each.kind) for each in names.history]
    added += _values(names, past, found, values)
    is_kept = np.ones(len(past.times), bool)
    if since is not None:
        is_kept &= past.times >= _bound(since, "since")
    if until is not None:
        is_kept &= past.times < _bound(until, "until")
    if outcome is None:
        frame = table.frame.with_columns(added)
        return frame if is_kept.all() else frame.filter(is_kept)
    return _training_table(names, table, past, added, outcome).filter(is_kept).drop_nulls(outcome)


def _bound(time: datetime | str, name: str) -> int:
    """A bare date is the start of that day in UTC."""
    with suppress(ValueError):
        return parse_date(time, name)
    try:
        return parse_timestamp(time, name)
    except ValueError as error:
        raise InputError.on(name, str(error)) from None


def _table(data: Any) -> Table:
    return read_table(Path(data)) if isinstance(data, str | PathLike) else Table.of(data)


def _history_values(names: Namespace, past: PastRequests, reported: Table | None) -> dict[str, Reals]:
    if not names.history:
        return {}
    needs = Needs(names.history)
    columns = needs.columns
    codes = past.codes(columns)
    matrices = [columns.matrix_of_parts(list(past.events(columns, needs.kinds, codes)))]
    if reported is not None:
        records = (rows_of(event)[0][-1] for event in events_in(reported, EventKinds([names])))
        matrices.append(columns.unpack(b"".join(records)))
    events = columns.joined(matrices)
    settled, recent = split_settled(columns, events)
    requesters = Requesters.of(codes, past.turns)
    found = {each.name: np.empty(len(past.times)) for each in names.history}

    def work_out(own: Sequence[HistoryFeature], source: HistorySource, rows: Ints) -> None:
        times = past.times[rows]
        for feature, (values, _) in zip(own, source.values(own, rows, times, times), strict=True):
            found[feature.name][rows] = values

    def of_entity(entity: str) -> None:
        own = [each for each in names.history if each.entity == entity and not each.network]
        source = HistorySource(columns, {entity: KnownEvents(recent, settled)}, requesters)
        # A few entities at a time keep the work within the processor's cache.
        order = stable_order(codes[entity])
        for first in range(0, len(order), _ROWS_AT_ONCE):
            work_out(own, source, order[first : first + _ROWS_AT_ONCE])

    def of_network(network: Network) -> None:
        source = HistorySource(columns, {network: KnownEvents(thinned(network, columns, events))}, requesters)
        work_out(needs.networks[network], source, np.arange(len(past.times)))

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        tasks = [pool.submit(of_network, network) for network in needs.networks]
        tasks += [pool.submit(of_entity, need.entity) for need in needs.entities]
    for task in tasks:
        task.result()
    return found


def _values(names: Namespace, past: PastRequests, history: dict[str, Reals], wanted: Sequence[str]) -> list[pl.Series]:
    expressions = []
    for name in wanted:
        if name not in names.spec.values:
            raise DataError(f"the policy has no value '{name}'{suggest(name, names.spec.values)}")
        expressions.append(expression := names.single(name))
        if expression.nodes or expression.models or expression.type.kind not in NUMERIC:
            raise DataError(f"'{name}' must be a number or a truth value that reads only inputs and history")
    if not expressions:
        return []
    graph = Graph()
    program = assemble(graph, [lowered(graph, each) for each in expressions], len(names.inputs))
    read = frozenset[str]().union(*(each.inputs for each in expressions))
    rows = np.full((len(past.times), len(names.inputs)), np.nan, order="F")
    for column, (name, field) in enumerate(names.inputs.items()):
        if name in history or name in CLOCKS:
            rows[:, column] = history.get(name, past.times)
        elif name in read and field.kind == "category":
            words = past.words(field)
            rows[:, column] = cells.coded(words, {word: graph.code(word) for word in words.drop_nulls().unique()})
        elif name in read:
            rows[:, column] = past.numbers(field)
    outputs = program.run(rows, "F").T
    return [
        typed_column(name, own, each.type.kind) for name, own, each in zip(wanted, outputs, expressions, strict=True)
    ]


def _training_table(
    names: Namespace, table: Table, past: PastRequests, added: list[pl.Series], outcome: str
) -> pl.DataFrame:
    """It has no ids, no protected inputs and nothing that was known only afterwards."""
    if outcome not in names.spec.outcomes:
        raise DataError(f"the policy declares no outcome '{outcome}'{suggest(outcome, names.spec.outcomes)}")
    spec = names.spec.outcomes[outcome]
    inputs = [
        column.alias(name)
        for name, each in names.spec.inputs.items()
        if each.type != "id" and not each.protected and (column := table.find(name)) is not None
    ]
    label = past.label(outcome).alias(outcome)
    if spec.if_unreported is not None:
        # Nothing could have been reported of a request that was blocked.
        label = label.set(label.is_null() & ~past.were_blocked(), spec.if_unreported)
    # Among young rows, only the early bad outcomes are known, so they would overstate the risk.
    is_young = past.times + round(spec.after_days * DAY) > now()
    return pl.DataFrame(
        [pl.Series(AS_OF, past.times).cast(TIMESTAMP), *inputs, *added, label.set(pl.Series(is_young), None)]
    )
