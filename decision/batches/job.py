"""What a run is asked to do, and how the rows of a user's table become its requests."""

import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.kernel import Ints
from decision.engine.history.needs import Needs
from decision.errors import DataError, InputError
from decision.ids import LONGEST_ID, check_id
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.requests import NO_DETAILS, Request, RequestDetails, Requests, run_prefix
from decision.pipeline.selection.experiment import experiment_of
from decision.pipeline.table.inputs import AS_OF, TableInputs
from decision.tables import cells
from decision.tables.table import Table
from decision.times import latest_plausible, now, require_plausible, to_datetime, too_far_ahead

REQUEST_ID = "request_id"
PREVIOUS_ID = "previous_decision_id"
FILE_ROW = " file row"  # a working column, where the rows are not decided in the order of the file


def run_name(given: str | None) -> str:
    """The user's name for the run, checked, or else a new one."""
    check_id("run", given or "")
    return given or f"{to_datetime(now()):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Job:
    policy: CompiledPolicy
    as_of: int
    run: str
    store: str | None  # a dry run may have none
    dry_run: bool
    subject: str | None = None  # the columns, if they are not subject_id and account_id
    account: str | None = None
    follows_up: bool = False  # the table has a column of previous decisions
    is_for_the_present: bool = False  # `as_of` was not stated, and is when the run began

    def __post_init__(self) -> None:
        if not self.dry_run:
            require_plausible(self.as_of, now(), AS_OF)

    def fitted_to(self, table: Table) -> "Job":
        return replace(self, follows_up=table.find(PREVIOUS_ID) is not None)

    @property
    def needs_details(self) -> bool:
        """Otherwise all the work is on columns."""
        return not self.dry_run or self.follows_up or bool(self.policy.needs_subject)

    @cached_property
    def needs(self) -> Needs:
        """What the policy and its experiment's arms read of the history."""
        return (experiment_of(self.policy) or self.policy).needs

    @property
    def present(self) -> int | None:
        return self.as_of if self.is_for_the_present else None

    def subjects(self, table: Table) -> pl.Series | None:
        column = table.column(self.subject) if self.subject else table.find("subject_id")
        if column is None and self.policy.needs_subject and not self.follows_up:
            raise DataError(f"{self.policy.needs_subject}, and {table.name} has no such column: name it as the subject")
        return column

    def accounts(self, table: Table) -> pl.Series | None:
        return table.column(self.account) if self.account else table.find("account_id")

    def inputs(self, table: Table, following: bool = False) -> TableInputs:
        """When `following` earlier decisions, the findings are read too, and any input may be left out."""
        definition = self.policy.definition
        for name in definition.spec.history:
            if (column := table.find(name)) is not None:
                raise DataError(f"'{name}' is read from the journal: rename or remove the column '{column.name}'")
        choices = definition.choices if following else definition.choices[:1]
        observed = {node for choice in choices for node in choice.observes}
        read = TableInputs(self.policy, table, list(observed), self.as_of, partial=following)
        if not self.dry_run:
            read.inputs.clock[:] = now()
            too_late = np.flatnonzero(read.inputs.now > latest_plausible(now())).tolist()
            read.errors = dict.fromkeys(too_late, too_far_ahead(AS_OF)) | read.errors
        return read

    def requests(self, table: Table, numbers: Ints) -> tuple[Requests, dict[int, str]]:
        """The rows that can be asked about, and by place, what is wrong with the others.

        `numbers` counts the rows from the start of the run.
        """
        read = self.inputs(table)
        requests = read.requests(self._details(table, read, numbers) if self.needs_details else NO_DETAILS)
        return replace(requests, dry_run=self.dry_run, run=self.run, present=self.present), read.errors

    def ids(self, table: Table, errors: dict[int, str]) -> tuple[list[str], list[str], list[str]]:
        """Each row's subject, account and request. Adds to `errors` the rows whose id the service would refuse."""
        return (
            _ids("subject_id", self.subjects(table), table, errors),
            _ids("account_id", self.accounts(table), table, errors),
            _ids(REQUEST_ID, table.find(REQUEST_ID), table, errors),
        )

    def keys(self, table: Table, numbers: Ints) -> list[bytes]:
        """What makes each row of the run be logged once only."""
        if FILE_ROW in table.frame.columns:
            numbers = table.frame[FILE_ROW].to_numpy()
        prefix = run_prefix(self.run)
        return [prefix + number.to_bytes(5) for number in numbers.tolist()]

    def _details(self, table: Table, read: TableInputs, numbers: Ints) -> RequestDetails:
        count = len(numbers)
        subjects, accounts, request_ids = self.ids(table, read.errors)
        if self.policy.needs_subject and "" in subjects:
            nameless = [place for place, subject in enumerate(subjects) if not subject]
            read.errors = dict.fromkeys(nameless, self.policy.needs_subject) | read.errors

        def rows(names: list[str]) -> list[tuple[Any, ...]]:
            values = [read.values[name].to_list() if name in read.values else [None] * count for name in names]
            return list(zip(*values, strict=True)) or [()] * count

        id_names = self.policy.definition.ids
        for name in id_names:
            _ids(name, read.values.get(name), table, read.errors)
        names = list(self.policy.definition.spec.inputs)
        nodes = list(read.inputs.observed)
        inputs = rows(names)
        observed = [dict(zip(nodes, row, strict=True)) for row in rows(nodes)] if nodes else [{}] * count
        keys: list[bytes | None] = [None] * count if self.dry_run else list(self.keys(table, numbers))
        fingerprints = [b""] * count
        for place in compress(range(count), () if self.dry_run else request_ids):
            # Such a row is the request that the service would get.
            given = {name: value for name, value in zip(names, inputs[place], strict=True) if value is not None}
            as_of = int(read.inputs.now[place])
            ids = (request_ids[place], subjects[place], accounts[place])
            request = Request(self.policy.name, given, observed[place], *ids, None if as_of == self.as_of else as_of)
            keys[place] = request.key()
            fingerprints[place] = request.fingerprint()
        return RequestDetails(
            subject_ids=subjects,
            account_ids=accounts,
            ids=[{name: text for name, text in zip(id_names, row, strict=True) if text} for row in rows(id_names)]
            if id_names
            else [{}] * count,
            inputs=inputs,
            observed=observed,
            keys=keys,
            request_ids=request_ids,
            fingerprints=fingerprints,
            callers=[""] * count,
            previous_ids=[""] * count,
            first_ids=[""] * count,
            amended=[{}] * count,
            trials=[None] * count,
            overrides=[None] * count,
        )


def _ids(name: str, column: pl.Series | None, table: Table, errors: dict[int, str]) -> list[str]:
    if column is None:
        return [""] * len(table.frame)
    read = cells.ids(column, table.decimal_mark)
    text = read.values.fill_null("")
    errors |= refused_ids(name, text) | read.problems | errors
    return text.to_list()


def refused_ids(name: str, ids: pl.Series) -> dict[int, str]:
    """By row, why the service would refuse its id."""
    errors = {}
    for place in (ids.str.contains(r"^\s|\s$|\p{Cc}") | (ids.str.len_bytes() > LONGEST_ID)).arg_true():
        try:
            check_id(name, ids[place])
        except InputError as error:
            errors[place] = str(error)
    return errors
