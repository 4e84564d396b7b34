"""The rows of a run that follow up earlier decisions, as the requests that the service would get."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.cases import Case, Cases
from decision.errors import DecisionError, InputError, LimitError, PolicyError
from decision.policy.bundle import MAIN
from decision.portfolio.job import PREVIOUS_ID, Job
from decision.portfolio.rationing import measures
from decision.runtime.archive import Logged
from decision.runtime.blocks import closed_cases, repeat
from decision.runtime.decider import Decider
from decision.runtime.policy import Policy
from decision.runtime.requests import Block, Entry, Request
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now


@dataclass
class Rows:
    """A part of a run. Each of its places is in one of these three."""

    blocks: list[tuple[Block, Ints]] = field(default_factory=list)  # each with its rows' places
    errors: dict[int, str] = field(default_factory=dict)
    logged: dict[int, Logged] = field(default_factory=dict)  # follow-ups that were decided before


def read_rows(job: Job, decider: Decider | None, table: Table, numbers: Ints) -> Rows:
    """`numbers` counts the rows from the start of the run."""
    if not job.follows_up:
        block, places, errors = job.block(table, numbers)
        return Rows([(block, places)], errors)
    previous_ids = cells.words(table.column(PREVIOUS_ID)).values.fill_null("")
    rows = Rows()
    requests = _requests(job, table, previous_ids.to_list(), rows.errors)
    first_places = np.setdiff1d((previous_ids == "").arg_true().to_numpy(), list(rows.errors)).astype(np.int64)
    if len(first_places):
        _add_first_decisions(rows, job, table, numbers, first_places)
    if decider is None:
        rows.errors |= dict.fromkeys(requests, "a follow-up needs the store that holds the previous decision")
    else:
        _add_follow_ups(rows, job, decider, requests, job.keys(numbers))
    return rows


@lru_cache(16)
def under_limits_of(own: Policy, run: Policy) -> Policy:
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
        return Policy(replace(bundle, files=bundle.files | {MAIN: text}), version=own.version)
    except PolicyError as error:
        raise LimitError(f"this run's limits do not fit the case's version {own.version}: {error.cause}") from None


def _requests(job: Job, table: Table, previous_ids: list[str], errors: dict[int, str]) -> dict[int, Request]:
    """By place. An empty cell leaves an input as it was, and a finding unobserved."""
    read = job.cases(table, following=True)
    subjects, accounts, request_ids = job.ids(table, read.errors)
    columns = {name: values.to_list() for name, values in read.values.items()}
    findings = set(read.cases.observed) - set(job.policy.definition.choices[0].observes)
    requests = {}
    for place, as_of in enumerate(read.cases.now.tolist()):
        given = {name: values[place] for name, values in columns.items() if values[place] is not None}
        if place in read.errors:
            errors[place] = read.errors[place]
        elif previous_ids[place]:
            requests[place] = Request(
                policy=job.policy.name,
                inputs={name: value for name, value in given.items() if name not in read.cases.observed},
                observed={name: value for name, value in given.items() if name in read.cases.observed},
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


def _add_first_decisions(rows: Rows, job: Job, table: Table, numbers: Ints, places: Ints) -> None:
    try:
        block, own_places, errors = job.block(table.rows_at(places.tolist()), numbers[places])
    except DecisionError as error:  # a table of follow-ups need not have every input
        rows.errors |= dict.fromkeys(places.tolist(), f"{PREVIOUS_ID} is empty, and {error}")
        return
    for entry in block.entries:
        entry.place = int(places[entry.place])
    rows.blocks.append((block, places[own_places]))
    rows.errors |= {int(places[place]): error for place, error in errors.items()}


def _add_follow_ups(
    rows: Rows, job: Job, decider: Decider, requests: dict[int, Request], row_keys: list[bytes]
) -> None:
    keys = {place: None if job.dry_run else request.key() or row_keys[place] for place, request in requests.items()}
    earlier = decider.archive.by_request(list(keys.values()))
    # Cases that cannot go on are turned away now, so that the run's limits keep no room for them.
    closed = (
        {}
        if job.dry_run
        else closed_cases(decider.archive.journal, [each.previous_decision_id for each in requests.values()])
    )
    groups: dict[tuple[Policy, tuple[str, ...]], list[tuple[Case, Entry]]] = defaultdict(list)
    for place, request in requests.items():
        try:
            if keys[place] in earlier:
                rows.logged[place] = _logged_before(request, earlier[keys[place]])
            elif request.previous_decision_id in closed:
                raise closed[request.previous_decision_id]
            else:
                own, case, entry = decider.prepare(place, keys[place], request, now(), job.as_of)
                groups[under_limits_of(own, job.policy), case.observed].append((case, entry))
                closed[request.previous_decision_id] = InputError.on(
                    PREVIOUS_ID, "an earlier row follows up that decision"
                )
        except DecisionError as error:
            rows.errors[place] = str(error)
    for (policy, _), group in groups.items():
        entries = [entry for _, entry in group]
        block = Block(policy, Cases.of([case for case, _ in group]), entries, job.run)
        rows.blocks.append((block, np.array([entry.place for entry in entries])))


def _logged_before(request: Request, first: Logged | None) -> Logged:
    answer = repeat(request.fingerprint(), request.request_id, first)
    if isinstance(answer, DecisionError):
        raise answer
    return answer
