"""Decides the parts of a run. A batch's workers and Spark's tasks each have one."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import polars as pl

from decision.circuit.kernel import Ints
from decision.engine.allotment import BY_PRICE, Allotment
from decision.engine.cases import objects
from decision.journal.journal import Journal
from decision.journal.records import Event
from decision.portfolio import rationing, usage
from decision.portfolio.decided import Decided
from decision.portfolio.follow_ups import Rows, read_rows, under_limits_of
from decision.portfolio.job import REQUEST_ID, Job
from decision.runtime.archive import Logged
from decision.runtime.blocks import Answer, evaluate, read_pasts, rehearse
from decision.runtime.decider import Decider
from decision.runtime.experiment import Experiment, experiment_of
from decision.runtime.policy import Policy
from decision.runtime.requests import Block
from decision.runtime.table import TIMESTAMP, in_order, result_columns
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now

_ROWS_ALONE, _ROWS_BESIDE_A_SERVER = 10_000, 200  # a commit, during which live calls wait
Task = Callable[..., pl.DataFrame]  # Desk.survey, Desk.rehearse or Desk.decide
RESUMED = " resumed"  # a working column: no name in a policy starts with a space


class Desk:
    """For one thread at a time, unless the job needs no requests."""

    def __init__(self, job: Job, journal: Journal | None = None) -> None:
        self.job, self._journal, policy = job, journal, job.policy
        self._decider = Decider([] if job.dry_run else [policy], journal) if journal else None
        logs = self._decider is not None and not job.dry_run
        self._experiment = self._decider.experiments.get(policy) if self._decider and logs else experiment_of(policy)
        variants = self._experiment.variants.values() if self._experiment else ()
        self._policies = {each.version: each for each in (policy, *variants)}
        self._scores = list({name: None for each in self._policies.values() for name in each.definition.scores})
        self._is_remote = any(each.is_remote for each in self._policies.values())
        self._rehearsed, self._last_rehearsed = defaultdict[str, list[Event]](list), -1

    @cached_property
    def schema(self) -> pl.Schema:
        """Of the results, whatever the rows turn out to hold."""
        only_first = not self.job.follows_up
        frames = [
            result_columns(stage.layout, np.empty((0, stage.program.width)), objects([]), self._scores)
            for policy in self._policies.values()
            for stage in policy.engine.usual_stages[
                : 1 if only_first and policy.definition.choices[0].when is None else None
            ]
        ]
        more: dict[str, Any] = {
            **({"stage": pl.String} if self.job.follows_up else {}),
            **dict.fromkeys(["reasons", "reason_codes"], pl.List(pl.String)),
            "valid_until": TIMESTAMP,
            **dict.fromkeys(["arm"] * bool(self._experiment) + ["decision_id", "policy_version", "error"], pl.String),
        }
        return pl.Schema(pl.concat(frames, how="diagonal_relaxed").schema | more)

    @cached_property
    def survey_schema(self) -> pl.Schema:
        return rationing.survey_schema(self.job.policy.definition.limits, self._most_options)

    @cached_property
    def _most_options(self) -> int:
        return max(len(choice.options) for each in self._policies.values() for choice in each.definition.choices)

    def carried(self, table: Table, with_inputs: bool) -> dict[str, str]:
        """The table's columns that go into the output, with their names there. Raises if it lacks any that is needed."""
        head = replace(table, frame=table.frame.clear(), problems={})
        ids = {each.name for each in (self.job.subjects(head), self.job.accounts(head)) if each is not None}
        inputs = self.job.cases(head, self.job.follows_up).columns_read - ids
        taken, names = {name.casefold() for name in self.schema}, {}
        for column in table.frame.columns:
            if with_inputs or column not in inputs:
                name = column
                while (
                    name.casefold() in taken or name.startswith(" ") or (name != column and name in table.frame.columns)
                ):
                    name = f"input_{name}"
                names[column] = name
        return names

    def survey(self, table: Table, numbers: Ints) -> pl.DataFrame:
        """Row for row, what each option is worth and uses of the limits. Nothing is logged."""
        rows = self._rows(table, numbers)
        parts = Decided.logged(rows.logged)
        errors = dict(rows.errors)
        subjects: list[str | None] = [None] * len(numbers)
        remote: list[bytes | None] = [None] * len(numbers)
        for block, places in rows.blocks:
            done = self._logged_before(block)
            rest = np.flatnonzero(~np.isin(places, list(done)))
            fresh, failures = self._evaluate(block[rest] if done else block, places[rest])
            parts += Decided.logged({place: each for place, each in done.items() if each}) + fresh
            errors |= failures | {place: "erased" for place, each in done.items() if not each}
            for entry in block.entries if block.policy.horizons else ():
                subjects[entry.place] = entry.subject_id
            for place, scores in (
                zip(places, block.cases.remote_scores, strict=True) if self._asks_remote(block) else ()
            ):
                remote[place] = msgspec.msgpack.encode(scores)
        frames = [(each.places, rationing.surveyed(each, self._policy_of(each), self.job.policy)) for each in parts]
        survey = in_order(frames, errors).with_columns(
            subject=_hashed(pl.Series(subjects, dtype=pl.String)), remote=pl.Series(remote, dtype=pl.Binary)
        )
        if (column := table.find(REQUEST_ID)) is not None:
            survey = survey.with_columns(request=_hashed(cells.ids(column, table.decimal_mark).values))
        return _conformed(survey, self.survey_schema)

    def rehearse(self, table: Table, numbers: Ints, allotment: Allotment) -> pl.DataFrame:
        """For each row that was given an option: whether its subject's earlier rows would leave it `refused`."""
        if len(numbers):
            self._rehearsed = self._rehearsed if numbers[0] > self._last_rehearsed else defaultdict(list)
            self._last_rehearsed = numbers[-1]
        refused = np.zeros(len(numbers), bool)
        for block, places in self._rows(table, numbers, allotment).blocks:
            wanted = (allotment.options[places] != BY_PRICE) & ~np.isin(places, list(self._logged_before(block)))
            block = block[np.flatnonzero(wanted)]
            if not block.entries:
                continue
            pasts = read_pasts(self._journal, [block])
            pasts.add(
                event for subject in {each.subject_id for each in block.entries} for event in self._rehearsed[subject]
            )
            for entry, logged, events in rehearse(block, pasts, self._experiment_for(block)):
                self._rehearsed[entry.subject_id] += events
                given = logged.decision.layout.options[allotment.options[entry.place]]
                refused[entry.place] = not logged.decision.numbers[given.allowed]
        return pl.DataFrame({"refused": refused})

    def decide(self, table: Table, numbers: Ints, allotment: Allotment | None = None) -> pl.DataFrame:
        """Row for row: the columns of `schema`, then working ones for the summary."""
        started = now()
        rows = self._rows(table, numbers, allotment)
        parts = Decided.logged(rows.logged)
        errors = dict(rows.errors)
        for block, places in rows.blocks:
            if self._decider and not self.job.dry_run:
                decided, failures = self._log(self._decider, block)
            else:
                decided, failures = self._evaluate(block, places)
            parts += decided
            errors |= failures
        frames = []
        for part in parts:
            frame = part.columns(self._scores, self._experiment is not None)
            if isinstance(part.source, list):
                frame = frame.with_columns(pl.Series(RESUMED, [each.time < started for each in part.source]))
            frames.append((part.places, frame.hstack(usage.used(part, self._policy_of(part)))))
        working = {RESUMED: pl.Boolean, **usage.used_schema(self.job.policy.definition.limits)}
        return _conformed(in_order(frames, errors), {**self.schema, **working})

    def _rows(self, table: Table, numbers: Ints, allotment: Allotment | None = None) -> Rows:
        rows = read_rows(self.job, self._decider, table, numbers)
        blocks = []
        for block, places in rows.blocks:
            widest = max(len(choice.options) for choice in block.policy.definition.choices)
            if self.job.policy.definition.limits and widest > self._most_options:
                cause = f"the case's version {block.policy.version} has more options than this run's limits allow for"
                rows.errors |= dict.fromkeys(places.tolist(), cause)
                continue
            if self._asks_remote(block):
                known = allotment.remote_scores if allotment else None
                packed = [None] * len(places) if known is None else known[places]
                block.cases.remote_scores[:] = objects(msgspec.msgpack.decode(each) if each else {} for each in packed)
            blocks.append((replace(block, allotment=allotment and allotment[places]), places))
        return replace(rows, blocks=blocks)

    def _asks_remote(self, block: Block) -> bool:
        return self._is_remote or block.policy.is_remote

    def _experiment_for(self, block: Block) -> Experiment | None:
        return self._experiment if block.policy is self.job.policy else None

    def _logged_before(self, block: Block) -> dict[int, Logged | None]:
        if self._decider is None or self.job.dry_run:
            return {}
        earlier = self._decider.archive.by_request([each.key for each in block.entries])
        return {each.place: earlier[each.key] for each in block.entries if each.key in earlier}

    def _evaluate(self, block: Block, places: Ints) -> tuple[list[Decided], dict[int, str]]:
        if not len(places):
            return [], {}
        parts, errors = evaluate(block, read_pasts(self._journal, [block]), self._experiment_for(block))
        return [Decided.fresh(each, places) for each in parts], {places[row]: str(each) for row, each in errors.items()}

    def _log(self, decider: Decider, block: Block) -> tuple[list[Decided], dict[int, str]]:
        answers, done = dict[int, Answer](), 0
        while done < len(block.entries):
            start, is_shared = time.perf_counter(), decider.archive.journal.is_served()
            rows = np.arange(
                done, min(done + (_ROWS_BESIDE_A_SERVER if is_shared else _ROWS_ALONE), len(block.entries))
            )
            answers |= decider.decide_block(block[rows])
            done += len(rows)
            if is_shared:  # the store's lock is not fair, so the server is left half of the time
                time.sleep(time.perf_counter() - start)
        logged = {place: each for place, each in answers.items() if isinstance(each, Logged)}
        return Decided.logged(logged), {place: str(answers[place]) for place in answers.keys() - logged}

    def _policy_of(self, part: Decided) -> Policy:
        """The version that decided these rows. For follow-ups, it is under this run's limits."""
        if not isinstance(part.source, list):
            return part.source.source
        assert self._decider is not None
        own = self._decider.policy_at(part.layout.version)
        is_first = part.layout.decision == own.definition.choices[0].name
        return own if is_first else under_limits_of(own, self.job.policy)


@contextmanager
def open_desk(job: Job) -> Iterator[Desk]:
    if job.store is None or (job.dry_run and not job.policy.horizons and not job.follows_up):
        yield Desk(job)
        return
    with closing(Journal(job.store, create=not job.dry_run)) as journal:
        yield Desk(job, journal)


def _hashed(ids: pl.Series) -> pl.Series:
    return ids.hash().reinterpret(signed=True).set(ids.is_null(), None)


def _conformed(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    blank = pl.Series([None]).new_from_index(0, len(frame))
    return pl.DataFrame(
        {name: frame.get_column(name, default=blank).cast(kind, strict=False) for name, kind in schema.items()}
    )
