"""The one function that decides: from a block of requests in columns to their decisions in columns."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE, Layout
from decision.engine.compile.stage import Stage
from decision.engine.explain.reasons import Reason
from decision.engine.run.allocation import BY_PRICE, Allocation, allocate
from decision.engine.run.inputs import InputRow, InputRows, Objects, objects
from decision.engine.run.plan import PlanStep
from decision.engine.run.timing import UNTIMED, Timing
from decision.errors import DecisionError, InputError
from decision.journal.payload import Trial
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision, LogEntry, Source
from decision.pipeline.history.new_events import Added
from decision.pipeline.requests import Requests
from decision.pipeline.selection.experiment import CHAMPION, HOLDOUT, Experiment

Answer = Decision | DecisionError
_NO_REASONS: list[Reason] = []
_NO_PLAN: list[PlanStep] = []


@dataclass(eq=False)
class Decisions:
    """Decisions that share a layout, in columns. They are fresh and have a source, or logged and have entries, or both."""

    layout: Layout
    places: Ints
    numbers: Reals
    new_words: Objects
    trials: Sequence[Trial | None]
    source: tuple[CompiledPolicy, Stage, InputRows] | None = None
    entries: Sequence[LogEntry] = ()

    @classmethod
    def of(cls, decisions: Sequence[Decision], places: Iterable[int] | None = None) -> "Decisions":
        first = decisions[0]
        block = cls(
            layout=first.layout,
            places=np.arange(len(decisions)) if places is None else np.fromiter(places, np.int64),
            numbers=np.array([each.numbers for each in decisions]),
            new_words=objects(each.new_words for each in decisions),
            trials=[each.payload.trial if each.is_logged else None for each in decisions],
        )
        if first.is_logged:
            block.entries = [each.entry for each in decisions]
        else:
            block.source = (
                first.source.policy,
                first.source.stage,
                InputRows.of([each.source.row for each in decisions]),
            )
        return block

    def at(self, places: Container[int]) -> "Decisions":
        """Those of these fresh decisions that stand at any of the places."""
        assert self.source is not None
        policy, stage, inputs = self.source
        rows = [row for row, place in enumerate(self.places.tolist()) if place in places]
        if len(rows) == len(self.places):
            return self
        trials = [self.trials[row] for row in rows]
        source = (policy, stage, inputs[rows])
        return Decisions(self.layout, self.places[rows], self.numbers[rows], self.new_words[rows], trials, source)

    def events_added(self, previous_ids: Sequence[str]) -> list[Added]:
        """What each fresh decision adds to the history."""
        assert self.source is not None
        events_added = self.source[0].events_added
        stage = self.layout.decision
        options = (self.layout.options[int(index)] for index in self.numbers[:, CHOICE].tolist())
        pairs = zip(options, previous_ids, strict=True)
        return [events_added(stage, option.name, option.channel, bool(previous_id)) for option, previous_id in pairs]

    def rows(self) -> list[Decision]:
        layout = self.layout
        if self.entries:
            return [Decision(layout, each.payload.numbers, each.payload.new_words, None, each) for each in self.entries]
        assert self.source is not None
        policy, stage, inputs = self.source
        pairs = zip(self.numbers.tolist(), inputs.each(), strict=True)
        return [Decision(layout, numbers, row.new_words, Source(policy, stage, row)) for numbers, row in pairs]

    @cached_property
    def reasons(self) -> list[list[Reason]]:
        if self.source is None:
            return [each.payload.reasons for each in self.entries]
        policy, stage, inputs = self.source
        found = [_NO_REASONS] * len(self.places)
        slots = stage.adverse_slots[self.numbers[:, CHOICE].astype(np.int64)]
        (adverse,) = self.numbers[np.arange(len(slots)), slots].nonzero()
        if len(adverse):
            reasons = policy.reasoner(stage).reasons(inputs[adverse], self.numbers[adverse])
            for row, own in zip(adverse.tolist(), reasons, strict=True):
                found[row] = own
        return found

    @cached_property
    def plans(self) -> list[list[PlanStep]]:
        if self.source is None:
            return [each.payload.plan for each in self.entries]
        policy, stage, inputs = self.source
        if not any(stage.leads_on[index] for index in self._options_taken):
            return [_NO_PLAN] * len(self.places)
        return policy.planner(stage).plans(inputs, self.numbers)

    @cached_property
    def timings(self) -> list[Timing]:
        if self.source is None:
            return [each.payload.timing for each in self.entries]
        policy, stage, inputs = self.source
        if stage.contacts.isdisjoint(self._options_taken) and not policy.definition.has_context:
            return [UNTIMED] * len(self.places)
        return policy.timer(stage).timings(inputs, self.numbers)

    @property
    def _options_taken(self) -> Iterable[int]:
        return map(int, set(self.numbers[:, CHOICE].tolist()))


@dataclass
class Results:
    """Each request's place is in one of the parts or among the errors."""

    parts: list[Decisions] = field(default_factory=list)
    errors: dict[int, DecisionError] = field(default_factory=dict)

    def extend(self, other: "Results") -> None:
        self.parts += other.parts
        self.errors |= other.errors

    def at(self, places: Container[int]) -> "Results":
        errors = {place: error for place, error in self.errors.items() if place in places}
        return Results([part.at(places) for part in self.parts], errors)

    def add_rows(self, answers: Mapping[int, Answer]) -> None:
        groups: dict[Layout, dict[int, Decision]] = defaultdict(dict)
        for place, answer in answers.items():
            if isinstance(answer, Decision):
                groups[answer.layout][place] = answer
            else:
                self.errors[place] = answer
        self.parts += [Decisions.of(list(group.values()), group) for group in groups.values()]

    def rows(self) -> dict[int, Answer]:
        answers: dict[int, Answer] = dict(self.errors)
        for part in self.parts:
            answers.update(zip(part.places.tolist(), part.rows(), strict=True))
        return answers


def decide(requests: Requests, experiment: Experiment | None = None, threads: int | None = 1) -> Results:
    """The inputs must hold their history values and times already. Nothing is logged."""
    policy = requests.policy
    if experiment is not None:
        return _decide_by_arm(requests, experiment)
    parts, errors = policy.engine.decide(requests.inputs, threads)
    results = Results([], {int(requests.places[row]): error for row, error in errors.items()})
    for stage, rows_decided, inputs, numbers in parts:
        if requests.allocation and stage.layout.limits:
            allocate(stage.layout, numbers, inputs.new_words, requests.allocation[rows_decided])
        places = requests.places[rows_decided]
        source = (policy, stage, inputs)
        results.parts.append(Decisions(stage.layout, places, numbers, inputs.new_words, [None] * len(places), source))
    return results


def decide_dated(requests: Requests, experiment: Experiment | None) -> Results:
    """First works out each request's history values, and writes them and its times into its inputs."""
    if requests.policy.definition.has_context:
        requests.policy.encoder.date_all(requests.inputs)
    return decide(requests, experiment)


def decide_rows(policy: CompiledPolicy, rows: Sequence[InputRow | DecisionError]) -> list[Answer]:
    """For rows that are complete, and may have observed different nodes. An error keeps its place."""
    groups: dict[tuple[str, ...], dict[int, InputRow]] = defaultdict(dict)
    answers: dict[int, Answer] = {}
    for place, row in enumerate(rows):
        if isinstance(row, DecisionError):
            answers[place] = row
        else:
            groups[row.observed][place] = row
    for group in groups.values():
        answers |= decide(Requests(policy, InputRows.of(list(group.values())), np.array(list(group)))).rows()
    return [answers[place] for place in range(len(rows))]


def _decide_by_arm(requests: Requests, experiment: Experiment) -> Results:
    """Every arm decides every account, since an option's chance of being taken is over all of them."""
    details = requests.details
    arms = [experiment.arm_of(subject) for subject in details.subject_ids]
    by_policy = {}
    for name, policy in {CHAMPION: requests.policy, **experiment.variants}.items():
        in_its_arm = [arm == name or (arm, name) == (HOLDOUT, CHAMPION) for arm in arms]
        by_policy[name] = _decide_as(policy, requests, in_its_arm)
    answers: dict[int, Answer] = {}
    trials: dict[int, Trial | None] = {}
    for row, place in enumerate(requests.places.tolist()):
        if details.previous_ids[row]:
            answers[place] = by_policy[CHAMPION][place]
            continue
        draw = experiment.draw(requests.run, details.subject_ids[row], details.account_ids[row])
        own = {name: each[place] for name, each in by_policy.items()}
        answers[place], trials[place] = experiment.assign(arms[row], draw, own)
    results = Results()
    results.add_rows(answers)
    for part in results.parts:
        part.trials = [trials.get(place) for place in part.places.tolist()]
    return results


def _decide_as(policy: CompiledPolicy, requests: Requests, in_its_arm: list[bool]) -> dict[int, Answer]:
    """What one version makes of each request. A run's allocation holds for a row's own arm; the others go by its prices."""
    answers: dict[int, Answer] = {}
    inputs = requests.inputs
    rows = list(range(len(requests)))
    if policy is not requests.policy:
        names = requests.policy.definition.spec.inputs
        encoded = {}
        for row, given in enumerate(inputs.each()):
            try:
                sent = dict(zip(names, requests.details.inputs[row], strict=True))
                own = policy.encoder.encode(sent, requests.details.observed[row])
                encoded[row] = policy.encoder.dated(own, given.now, None, given.clock)._replace(history=given.history)
            except InputError as error:
                answers[int(requests.places[row])] = error
        if not (rows := list(encoded)):
            return answers
        inputs = InputRows.of(list(encoded.values()))
        policy.encoder.date_all(inputs)
    if (
        requests.run and policy.definition.is_remote
    ):  # a run keeps the remote scores of a row's own arm for later passes
        kept = requests.inputs.remote_scores
        inputs = replace(inputs, remote_scores=objects(kept[row] if in_its_arm[row] else {} for row in rows))
    allocation = requests.allocation
    if allocation:
        allocation = Allocation(allocation.prices, np.where(in_its_arm, allocation.options, BY_PRICE)[rows])
    return answers | decide(Requests(policy, inputs, requests.places[rows], allocation=allocation)).rows()
