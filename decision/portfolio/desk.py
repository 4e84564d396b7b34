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
from decision.portfolio.job import REQUEST_ID, Job
from decision.runtime.archive import Logged
from decision.runtime.blocks import Answer, evaluate, read_pasts, rehearse
from decision.runtime.decider import Decider
from decision.runtime.experiment import experiment_of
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
        self._decider = Decider([policy], journal) if journal and not job.dry_run else None
        self._experiment = self._decider.experiments.get(policy) if self._decider else experiment_of(policy)
        variants = self._experiment.variants.values() if self._experiment else ()
        self._policies = {each.version: each for each in (policy, *variants)}
        self._scores = list({name: None for each in self._policies.values() for name in each.definition.scores})
        self._is_remote = any(each.is_remote for each in self._policies.values())
        self._rehearsed, self._last_rehearsed = defaultdict[str, list[Event]](list), -1

    @cached_property
    def schema(self) -> pl.Schema:
        """Of the results, whatever the rows turn out to hold."""
        frames = [
            result_columns(stage.layout, np.empty((0, stage.program.width)), objects([]), self._scores)
            for policy in self._policies.values()
            for stage in policy.engine.usual_stages[: 1 if policy.definition.choices[0].when is None else None]
        ]
        more: dict[str, Any] = {
            **dict.fromkeys(["reasons", "reason_codes"], pl.List(pl.String)),
            "valid_until": TIMESTAMP,
            **dict.fromkeys(["arm"] * bool(self._experiment) + ["decision_id", "policy_version", "error"], pl.String),
        }
        return pl.Schema(pl.concat(frames, how="diagonal_relaxed").schema | more)

    @cached_property
    def survey_schema(self) -> pl.Schema:
        options = max(len(each.definition.choices[0].options) for each in self._policies.values())
        return rationing.survey_schema(self.job.policy.definition.limits, options)

    def carried(self, table: Table, with_inputs: bool) -> dict[str, str]:
        """The table's columns that go into the output, with their names there. Raises if it lacks any that is needed."""
        head = replace(table, frame=table.frame.clear(), problems={})
        ids = {each.name for each in (self.job.subjects(head), self.job.accounts(head)) if each is not None}
        inputs = self.job.cases(head).columns_read - ids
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
        block, places, errors = self._block(table, numbers)
        done, policy = self._logged_before(block), self.job.policy
        rest = np.flatnonzero(~np.isin(places, list(done)))
        fresh, failures = self._evaluate(block[rest] if done else block, places[rest])
        logged = Decided.logged({place: each for place, each in done.items() if each})
        frames = [
            (each.places, rationing.surveyed(each, self._policy_at(each.layout.version), policy))
            for each in logged + fresh
        ]
        survey = in_order(frames, errors | failures | {place: "erased" for place, each in done.items() if not each})
        ids = {"subject": self.job.subjects(table) if policy.horizons else None, "request": table.find(REQUEST_ID)}
        for name, column in ids.items():
            if column is not None:
                words = cells.words(column).values
                survey = survey.with_columns(
                    words.hash().reinterpret(signed=True).set(words.is_null(), None).alias(name)
                )
        if self._is_remote:
            packed = pl.Series(list(map(msgspec.msgpack.encode, block.cases.remote_scores)), dtype=pl.Binary)
            survey = survey.with_columns(
                remote=pl.Series([None] * len(survey), dtype=pl.Binary).scatter(places, packed)
            )
        return _conformed(survey, self.survey_schema)

    def rehearse(self, table: Table, numbers: Ints, allotment: Allotment) -> pl.DataFrame:
        """For each row that was given an option: whether its subject's earlier rows would leave it `refused`."""
        if len(numbers):
            self._rehearsed = self._rehearsed if numbers[0] > self._last_rehearsed else defaultdict(list)
            self._last_rehearsed = numbers[-1]
        block, places, _ = self._block(table, numbers, allotment)
        wanted = (allotment.options[places] != BY_PRICE) & ~np.isin(places, list(self._logged_before(block)))
        block, refused = block[np.flatnonzero(wanted)], np.zeros(len(numbers), bool)
        if block.entries:
            pasts = read_pasts(self._journal, [block])
            pasts.add(
                event for subject in {each.subject_id for each in block.entries} for event in self._rehearsed[subject]
            )
            for entry, logged, events in rehearse(block, pasts, self._experiment):
                self._rehearsed[entry.subject_id] += events
                given = logged.decision.layout.options[allotment.options[entry.place]]
                refused[entry.place] = not logged.decision.numbers[given.allowed]
        return pl.DataFrame({"refused": refused})

    def decide(self, table: Table, numbers: Ints, allotment: Allotment | None = None) -> pl.DataFrame:
        """Row for row: the columns of `schema`, then working ones for the summary."""
        started = now()
        block, places, errors = self._block(table, numbers, allotment)
        parts, failures = self._log(self._decider, block) if self._decider else self._evaluate(block, places)
        frames = []
        for part in parts:
            frame = part.columns(self._scores, self._experiment is not None)
            if isinstance(part.source, list):
                frame = frame.with_columns(pl.Series(RESUMED, [each.time < started for each in part.source]))
            frames.append((part.places, frame.hstack(usage.used(part, self._policy_at(part.layout.version)))))
        working = {RESUMED: pl.Boolean, **usage.used_schema(self.job.policy.definition.limits)}
        return _conformed(in_order(frames, errors | failures), {**self.schema, **working})

    def _block(
        self, table: Table, numbers: Ints, allotment: Allotment | None = None
    ) -> tuple[Block, Ints, dict[int, str]]:
        block, places, errors = self.job.block(table, numbers)
        if self._is_remote:
            known = (
                [None] * len(places)
                if allotment is None or allotment.remote_scores is None
                else allotment.remote_scores[places]
            )
            block.cases.remote_scores[:] = objects(msgspec.msgpack.decode(each) if each else {} for each in known)
        return replace(block, allotment=allotment and allotment[places]), places, errors

    def _logged_before(self, block: Block) -> dict[int, Logged | None]:
        earlier = self._decider.archive.by_request([each.key for each in block.entries]) if self._decider else {}
        return {each.place: earlier[each.key] for each in block.entries if each.key in earlier}

    def _evaluate(self, block: Block, places: Ints) -> tuple[list[Decided], dict[int, str]]:
        if not len(places):
            return [], {}
        parts, errors = evaluate(block, read_pasts(self._journal, [block]), self._experiment)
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

    def _policy_at(self, version: str) -> Policy:
        return self._decider.policy_at(version) if self._decider else self._policies[version]


@contextmanager
def open_desk(job: Job) -> Iterator[Desk]:
    if job.store is None or (job.dry_run and not job.policy.horizons):
        yield Desk(job)
        return
    with closing(Journal(job.store, create=not job.dry_run)) as journal:
        yield Desk(job, journal)


def _conformed(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    blank = pl.Series([None]).new_from_index(0, len(frame))
    return pl.DataFrame(
        {name: frame.get_column(name, default=blank).cast(kind, strict=False) for name, kind in schema.items()}
    )
