"""Decides the parts of a run. A batch's workers and Spark's tasks each have one."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import polars as pl

from decision.batches.allocation import survey, usage
from decision.batches.columns import output_columns
from decision.batches.follow_ups import Chunk, read_chunk, under_limits_of
from decision.batches.job import REQUEST_ID, Job
from decision.cases.reports.past_outcomes import past_event_id
from decision.circuit.kernel import Ints
from decision.engine.run.allocation import BY_PRICE, Allocation
from decision.engine.run.inputs import objects
from decision.errors import ConflictError
from decision.journal.journal import Journal
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer, Decisions, Results, decide_dated
from decision.pipeline.decider import Decider
from decision.pipeline.history.dry_run import DryRunReader
from decision.pipeline.history.histories import Histories
from decision.pipeline.requests import Requests
from decision.pipeline.selection.active import ActivePolicies
from decision.pipeline.selection.experiment import needs_of
from decision.pipeline.table.decide import TIMESTAMP, in_order, result_columns
from decision.pipeline.turns import Turns
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now

# The rows of one commit, during which live calls wait.
_ROWS_ALONE = 10_000
_ROWS_BESIDE_A_SERVER = 200
_MOST_PARTS = 10
Task = Callable[..., pl.DataFrame]  # ChunkDecider.survey, simulate_contacts or ChunkDecider.decide
RESUMED = " resumed"  # a working column: no name in a policy starts with a space


class ChunkDecider:
    """For one thread at a time, unless the job needs no details of its requests."""

    def __init__(self, job: Job, journal: Journal | None = None) -> None:
        self.job = job

        self._active = ActivePolicies.of([job.policy])
        self._decider = Decider([], journal) if journal else None
        self._events = self._decider.archive.events if self._decider else None
        if self._decider:
            self._decider.use(self._active)
            if not job.dry_run:
                self._active.store_versions(self._decider.journal)
        self._policies = list(dict.fromkeys([job.policy, *self._active.by_version.values()]))
        self._scores = list({name: None for each in self._policies for name in each.definition.scores})
        self._dry_run_reader = DryRunReader(self._events)
        self._last_number = -1

    @cached_property
    def schema(self) -> pl.Schema:
        """Of the results, whatever the rows turn out to hold."""
        only_first = not self.job.follows_up
        frames = [
            result_columns(stage.layout, np.empty((0, stage.program.width)), objects([]), self._scores)
            for policy in self._policies
            for stage in policy.engine.usual_stages[
                : 1 if only_first and policy.definition.choices[0].when is None else None
            ]
        ]
        more: dict[str, Any] = {
            **({"stage": pl.String} if self.job.follows_up and "stage" not in self._scores else {}),
            **dict.fromkeys(["reasons", "reason_codes"], pl.List(pl.String)),
            "valid_until": TIMESTAMP,
            **dict.fromkeys(
                ["arm"] * bool(self._active.experiments) + ["decision_id", "policy_version", "error"], pl.String
            ),
        }
        return pl.Schema(pl.concat(frames, how="diagonal_relaxed").schema | more)

    @cached_property
    def survey_schema(self) -> pl.Schema:
        return survey.survey_schema(self.job.policy.definition.limits, self._most_options)

    @cached_property
    def _most_options(self) -> int:
        return max(len(choice.options) for each in self._policies for choice in each.definition.choices)

    def carried(self, table: Table, with_inputs: bool) -> dict[str, str]:
        """The table's columns that go into the output, with their names there. Raises if it lacks any that is needed."""
        head = replace(table, frame=table.frame.clear(), problems={})
        ids = {each.name for each in (self.job.subjects(head), self.job.accounts(head)) if each is not None}
        inputs = self.job.inputs(head, self.job.follows_up).columns_read - ids
        taken = {name.casefold() for name in self.schema}
        names = {}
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
        chunk = self._read(table, numbers)
        results = Results()
        results.add_rows(chunk.logged)
        subjects: list[str | None] = [None] * len(numbers)
        remote: list[bytes | None] = [None] * len(numbers)
        for block in chunk.blocks:
            done = self._logged_before(block)
            results.add_rows(done)
            results.extend(self._dry_run(_without(block, done), before_allocation=True))
            if block.policy.definition.history:
                for place, subject in zip(block.places.tolist(), block.details.subject_ids, strict=True):
                    subjects[place] = subject
            if self._asks_remote(block):
                for place, scores in zip(block.places.tolist(), block.inputs.remote_scores, strict=True):
                    remote[place] = msgspec.msgpack.encode(scores)
        frames = [
            (each.places, survey.surveyed(each, self._policy_of(each), self.job.policy)) for each in results.parts
        ]
        surveyed = in_order(frames, chunk.errors | results.errors).with_columns(
            subject=_hashed(pl.Series(subjects, dtype=pl.String)), remote=pl.Series(remote, dtype=pl.Binary)
        )
        if (column := table.find(REQUEST_ID)) is not None:
            surveyed = surveyed.with_columns(request=_hashed(cells.ids(column, table.decimal_mark).values))
        return _conformed(surveyed, self.survey_schema)

    def simulate_contacts(self, table: Table, numbers: Ints, allocation: Allocation) -> pl.DataFrame:
        """For each row that was given an option: whether it would be `refused` after its subject's earlier rows."""
        refused = np.zeros(len(numbers), bool)
        for block in self._read(table, numbers, allocation).blocks:
            if not self.job.needs.crosses_subjects:  # then no other row bears on those that were given an option
                block = block[np.flatnonzero(allocation.options[block.places] != BY_PRICE)]
            for part in self._dry_run(_without(block, self._logged_before(block))).parts:
                given = allocation.options[part.places]
                (rows,) = (given != BY_PRICE).nonzero()
                slots = np.array([option.allowed for option in part.layout.options])[given[rows]]
                refused[part.places[rows]] = part.numbers[rows, slots] == 0
        return pl.DataFrame({"refused": refused})

    def decide(self, table: Table, numbers: Ints, allocation: Allocation | None = None) -> pl.DataFrame:
        """Row for row: the columns of `schema`, then working ones for the summary."""
        started = now()
        chunk = self._read(table, numbers, allocation)
        results = Results()
        results.add_rows(chunk.logged)
        for block in chunk.blocks:
            results.extend(
                self._log(self._decider, block) if self._decider and not block.dry_run else self._dry_run(block)
            )
        frames = []
        for part in results.parts:
            frame = output_columns(part, self._scores)
            if part.entries:
                frame = frame.with_columns(pl.Series(RESUMED, [each.time < started for each in part.entries]))
            frames.append((part.places, frame.hstack(usage.used(part, self._policy_of(part)))))
        working = {RESUMED: pl.Boolean, **usage.used_schema(self.job.policy.definition.limits)}
        return _conformed(in_order(frames, chunk.errors | results.errors), {**self.schema, **working})

    def _read(self, table: Table, numbers: Ints, allocation: Allocation | None = None) -> Chunk:
        if len(numbers) and self.job.needs_details:
            if numbers[0] <= self._last_number:  # a new pass over the file has begun
                self._dry_run_reader = DryRunReader(self._events)
            self._last_number = numbers[-1]
        chunk = read_chunk(self.job, self._decider, table, numbers)
        blocks = []
        for block in chunk.blocks:
            widest = max(len(choice.options) for choice in block.policy.definition.choices)
            if self.job.policy.definition.limits and widest > self._most_options:
                cause = f"the case's version {block.policy.version} has more options than this run's limits allow for"
                chunk.errors |= dict.fromkeys(block.places.tolist(), cause)
                continue
            if self._decider and not block.dry_run and (loaded := _loaded_as_history(self._decider.journal, block)):
                cause = "this request was loaded as history with `decision events`, so logging it would count it twice"
                chunk.errors |= dict.fromkeys(loaded, cause)
                block = _without(block, loaded)
            if self._asks_remote(block):
                known = allocation.remote_scores if allocation else None
                packed = [None] * len(block) if known is None else known[block.places]
                block.inputs.remote_scores[:] = objects(msgspec.msgpack.decode(each) if each else {} for each in packed)
            blocks.append(replace(block, allocation=allocation and allocation[block.places]))
        return replace(chunk, blocks=blocks)

    def _asks_remote(self, block: Requests) -> bool:
        return any(each.definition.is_remote for each in (block.policy, *self._policies))

    def _logged_before(self, block: Requests) -> dict[int, Answer]:
        if self._decider is None or block.dry_run:
            return {}
        earlier = self._decider.archive.by_request(block.details.keys)
        keys = zip(block.places.tolist(), block.details.keys, strict=True)
        return {place: earlier[key] or ConflictError("it was erased") for place, key in keys if key in earlier}

    def _dry_run(self, block: Requests, before_allocation: bool = False) -> Results:
        """Each row sees what the rows before it would have added, as it would if they were logged."""
        if not len(block):
            return Results()
        experiments = self._active.experiments
        needs = needs_of(block.policy, experiments)
        if not needs.features:
            results = decide_dated(block, experiments.get(block.policy))
        else:
            self._dry_run_reader.begin(block)
            histories = Histories(self._dry_run_reader, [block], experiments)
            histories.attach()
            turns = Turns(histories, experiments, simulated=True)
            results = Results()
            for some, _ in (
                turns.decide_before_allocation([block]) if before_allocation else turns.decide([block], True)
            ):
                results.extend(some)
            self._dry_run_reader.add(needs.columns, histories.added(needs.columns))
        return replace(results, parts=[each for each in results.parts if len(each.places)])

    def _log(self, decider: Decider, block: Requests) -> Results:
        results = Results()
        done = 0
        while done < len(block):
            start = time.perf_counter()
            is_shared = decider.journal.has_recent_heartbeat()
            rows = np.arange(done, min(done + (_ROWS_BESIDE_A_SERVER if is_shared else _ROWS_ALONE), len(block)))
            results.extend(decider.log(block[rows]))
            done += len(rows)
            if is_shared:  # the store's lock is not fair, so the server is left half of the time
                time.sleep(time.perf_counter() - start)
        if len(results.parts) > _MOST_PARTS:  # making the output's columns has a fixed cost for each part
            rows_by_place = results.rows()
            results = Results()
            results.add_rows(rows_by_place)
        return results

    def _policy_of(self, part: Decisions) -> CompiledPolicy:
        """The version that decided these rows. For follow-ups, it is under this run's limits."""
        if part.source:
            return part.source[0]
        assert self._decider is not None
        own = self._decider.archive.policy(part.layout.version)
        is_first = part.layout.decision == own.definition.choices[0].name
        return own if is_first else under_limits_of(own, self.job.policy)


@contextmanager
def open_chunk_decider(job: Job) -> Iterator[ChunkDecider]:
    if job.store is None or (job.dry_run and not job.needs.features and not job.follows_up):
        yield ChunkDecider(job)
        return
    with closing(Journal(job.store, create=not job.dry_run)) as journal:
        yield ChunkDecider(job, journal)


def _loaded_as_history(journal: Journal, block: Requests) -> list[int]:
    """The places of the rows that the journal holds as past requests."""
    if not block.policy.definition.generated_events:
        return []
    details = block.details
    rows = zip(block.places.tolist(), details.request_ids, details.subject_ids, block.inputs.now.tolist(), strict=True)
    keys = {
        place: past_event_id(request_id, subject, as_of)
        for place, request_id, subject, as_of in rows
        if request_id or as_of != block.present
    }
    loaded = {event.id for event in journal.events_by_id(list(keys.values()))}
    return [place for (place, key) in keys.items() if key in loaded]


def _without(block: Requests, places: Collection[int]) -> Requests:
    return block[np.flatnonzero(~np.isin(block.places, list(places)))] if places else block


def _hashed(ids: pl.Series) -> pl.Series:
    return ids.hash().reinterpret(signed=True).set(ids.is_null(), None)


def _conformed(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    blank = pl.Series([None]).new_from_index(0, len(frame))
    return pl.DataFrame(
        {name: frame.get_column(name, default=blank).cast(kind, strict=False) for name, kind in schema.items()}
    )
