"""Decides several requests about one subject, each on the history that those before it leave.

To take them one at a time would be slow. So each request's choice is guessed, and many are decided together on the events
that those choices would add. A decision is kept only if all the guesses before it added the right events. The others are
tried again with the better guesses that this gave, so the result is exactly that of taking them one at a time.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from decision.journal.records import Event
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Results, decide
from decision.pipeline.history.histories import Histories
from decision.pipeline.history.new_events import Chosen, new_events
from decision.pipeline.requests import Requests
from decision.pipeline.selection.experiment import Experiment

Experiments = Mapping[CompiledPolicy, Experiment]
_TRIES = 3  # at one number of requests a subject, before that number is halved


@dataclass(eq=False)
class _Turn:
    place: int
    block: int
    row: int
    guess: Chosen | None = None  # None adds no events
    events: list[Event] = field(default_factory=list)
    is_tried: bool = False


class Turns:
    """`watched` has the subjects whose history is read."""

    def __init__(self, blocks: Sequence[Requests], watched: set[str], experiments: Experiments, time: int) -> None:
        self._blocks = blocks
        self._experiments = experiments
        self._time = time
        turns = [
            _Turn(place, index, row)
            for index, block in enumerate(blocks)
            for row, place in enumerate(block.places.tolist())
        ]
        self._queues: dict[str | int, deque[_Turn]] = defaultdict(deque)  # by subject, or else alone by place
        for turn in sorted(turns, key=lambda turn: turn.place):
            subject = blocks[turn.block].details.subject_ids[turn.row]
            self._queues[subject if subject in watched else turn.place].append(turn)
        self._last_chosen: dict[tuple[str | int, int], Chosen | None] = {}  # by queue and block

    def decide(self, histories: Histories) -> Iterator[tuple[Results, Requests]]:
        """The caller adds the events of each result to the histories before it asks for the next."""
        depth = 1
        tries = 0
        while self._queues:
            heads = {name: list(islice(queue, depth)) for name, queue in self._queues.items()}
            decided = self._decide_on_guesses(heads, histories)
            parts = [part for results, _ in decided for part in results.parts]
            chosen = {
                place: each for part in parts for place, each in zip(part.places.tolist(), part.chosen(), strict=True)
            }
            kept = {place for name, turns in heads.items() for place in self._keep(name, turns, chosen)}
            for results, requests in decided:
                yield results.at(kept), requests
            tries += 1
            if 2 * len(kept) > sum(map(len, heads.values())):
                depth *= 2
                tries = 0
            elif tries == _TRIES:
                depth = max(depth // 2, 1)
                tries = 0

    def _decide_on_guesses(
        self, heads: Mapping[str | int, list[_Turn]], histories: Histories
    ) -> list[tuple[Results, Requests]]:
        guessed = histories.copy(name for name in heads if isinstance(name, str))
        rows: dict[int, list[int]] = defaultdict(list)
        for name, turns in heads.items():
            for turn in turns:
                block = self._blocks[turn.block]
                details = block.details
                ids = (details.subject_ids[turn.row], details.account_ids[turn.row], details.previous_ids[turn.row])
                block.inputs.histories[turn.row] = guessed.of(block.policy, *ids)
                rows[turn.block].append(turn.row)
                if turn is not turns[-1]:
                    if not turn.is_tried:
                        self._guess(turn, self._last_chosen.get((name, turn.block)))
                    guessed.add(turn.events)
        decided = []
        for index, some in rows.items():
            requests = self._blocks[index][np.array(sorted(some))]
            if requests.policy.definition.has_context:
                requests.policy.encoder.date_all(requests.inputs)
            decided.append((decide(requests, None, self._experiments.get(requests.policy)), requests))
        return decided

    def _keep(self, name: str | int, turns: list[_Turn], chosen: Mapping[int, Chosen]) -> list[int]:
        """The places of the decisions that saw the right history. They leave the queue."""
        kept = []
        is_right = True
        for turn in turns:
            if is_right:
                kept.append(self._queues[name].popleft().place)
            own = chosen.get(turn.place)
            turn.is_tried = turn is not turns[-1]  # nothing depended on the last, so it had no guess
            if turn.is_tried and (own and own.option) is not (turn.guess and turn.guess.option):
                guessed_events = turn.events
                self._guess(turn, own)
                is_right = is_right and turn.events == guessed_events
            self._last_chosen[name, turn.block] = own
        if not self._queues[name]:
            del self._queues[name]
        return kept

    def _guess(self, turn: _Turn, guess: Chosen | None) -> None:
        turn.guess = guess
        turn.events = new_events(self._blocks[turn.block], turn.row, guess, self._time) if guess else []
