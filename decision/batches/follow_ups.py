"""The rows of a run that follow up earlier decisions, as the requests that the service would get."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from decision.batches.allocation.survey import measures
from decision.batches.job import PREVIOUS_ID, Job
from decision.circuit.kernel import Ints
from decision.errors import DecisionError, InputError, LimitError, PolicyError
from decision.pipeline.commit import answer_to_retry, closed_cases
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request, Requests
from decision.policy.text.bundle import MAIN
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now


@dataclass
class Chunk:
    """Some rows of a run. Each of their places is in one of these three."""

    blocks: list[Requests] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    logged: dict[int, Decision] = field(default_factory=dict)  # follow-ups that were decided before


def read_chunk(job: Job, decider: Decider | None, table: Table, numbers: Ints) -> Chunk:
    """`numbers` counts the rows from the start of the run."""
    if not job.follows_up:
        block, errors = job.requests(table, numbers)
        return Chunk([block], errors)
    previous_ids = cells.words(table.column(PREVIOUS_ID)).values.fill_null("")
    chunk = Chunk()
    requests = _requests(job, table, previous_ids.to_list(), chunk.errors)
    first_places = np.setdiff1d((previous_ids == "").arg_true().to_numpy(), list(chunk.errors)).astype(np.int64)
    if len(first_places):
        _add_first_decisions(chunk, job, table, numbers, first_places)
    if decider is None:
        chunk.errors |= dict.fromkeys(requests, "a follow-up needs the store that holds the previous decision")
    else:
        _add_follow_ups(chunk, job, decider, requests, job.keys(table, numbers))
    return chunk


@lru_cache(16)
def under_limits_of(own: CompiledPolicy, run: CompiledPolicy) -> CompiledPolicy:
    """A follow-up is decided by its case's own version, but uses up the limits of the run that decides it."""
    if not run.definition.limits or measures(own) == measures(run):
        return own
    limits = {
        name: run.definition.spec.limits[name].model_dump(exclude_defaults=True, exclude={"price"})
        | {limit.side: limit.bound}
        for name, limit in run.definition.limits.items()
    }
    bundle = own.definition.bundle
    text = json.dumps(own.definition.place.document.data | {"limits": limits}, ensure_ascii=False)
    try:
        return CompiledPolicy(replace(bundle, files=bundle.files | {MAIN: text}), version=own.version)
    except PolicyError as error:
        raise LimitError(f"this run's limits do not fit the case's version {own.version}: {error.cause}") from None


def _requests(job: Job, table: Table, previous_ids: list[str], errors: dict[int, str]) -> dict[int, Request]:
    """By place. An empty cell leaves an input as it was, and a finding unobserved."""
    read = job.inputs(table, following=True)
    subjects, accounts, request_ids = job.ids(table, read.errors)
    columns = {name: values.to_list() for name, values in read.values.items()}
    findings = set(read.inputs.observed) - set(job.policy.definition.choices[0].observes)
    requests = {}
    for place, as_of in enumerate(read.inputs.now.tolist()):
        given = {name: values[place] for name, values in columns.items() if values[place] is not None}
        if place in read.errors:
            errors[place] = read.errors[place]
        elif previous_ids[place]:
            requests[place] = Request(
                policy=job.policy.name,
                inputs={name: value for name, value in given.items() if name not in read.inputs.observed},
                observed={name: value for name, value in given.items() if name in read.inputs.observed},
                request_id=request_ids[place],
                subject_id=subjects[place],
                account_id=accounts[place],
                as_of=None if as_of == job.as_of else as_of,
                previous_decision_id=previous_ids[place],
                dry_run=job.dry_run,
            )
        elif stray := sorted(findings.intersection(given)):
            errors[place] = f"the finding '{stray[0]}' needs the {PREVIOUS_ID} of the decision that asked for it"
    return requests


def _add_first_decisions(chunk: Chunk, job: Job, table: Table, numbers: Ints, places: Ints) -> None:
    try:
        block, errors = job.requests(table.rows_at(places.tolist()), numbers[places])
    except DecisionError as error:  # a table of follow-ups need not have every input
        chunk.errors |= dict.fromkeys(places.tolist(), f"{PREVIOUS_ID} is empty, and {error}")
        return
    chunk.blocks.append(replace(block, places=places[block.places]))
    chunk.errors |= {int(places[place]): error for place, error in errors.items()}


def _add_follow_ups(
    chunk: Chunk, job: Job, decider: Decider, requests: dict[int, Request], row_keys: list[bytes]
) -> None:
    keys: list[bytes | None] = [None] * len(row_keys)
    closed = {}
    if not job.dry_run:
        for place, request in requests.items():
            keys[place] = request.key() or row_keys[place]
        # Cases that cannot go on are turned away now, so that the run's limits keep no room for them.
        closed = closed_cases(decider.journal, [each.previous_decision_id for each in requests.values()])
    earlier = decider.archive.by_request(keys)
    answers: dict[int, Answer] = {}
    fresh = {}
    for place, request in requests.items():
        if keys[place] in earlier:
            answers[place] = answer_to_retry(request.fingerprint(), request.request_id, earlier[keys[place]])
        elif request.previous_decision_id in closed:
            answers[place] = closed[request.previous_decision_id]
        else:
            fresh[place] = request
            closed[request.previous_decision_id] = InputError.on(PREVIOUS_ID, "an earlier row follows up that decision")
    blocks, errors = decider.to_blocks(fresh, keys, now(), job.as_of, job.run)
    for block in blocks:
        try:
            chunk.blocks.append(replace(block, policy=under_limits_of(block.policy, job.policy), present=job.present))
        except LimitError as error:
            errors |= dict.fromkeys(block.places.tolist(), error)
    for place, answer in (answers | errors).items():
        if isinstance(answer, Decision):
            chunk.logged[place] = answer
        else:
            chunk.errors[place] = str(answer)
