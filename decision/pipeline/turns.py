"""Decides several requests together, each on the history that those before it leave.

To take them one at a time would be slow. So what each will add is guessed, and all are decided on those guesses. Where a
guess was wrong, the requests whose history values change are decided again. When no guess is wrong, the result is exactly
that of taking them one at a time.
"""

from collections.abc import Sequence

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.source import history_values
from decision.pipeline.decide import Results, decide, decide_dated
from decision.pipeline.history.histories import Histories
from decision.pipeline.history.new_events import Added
from decision.pipeline.requests import Requests
from decision.pipeline.selection.experiment import Experiments, needs_of

_TRIES = 4  # over one stretch of the requests, before the stretch is halved


class Turns:
    """Dry runs add no events, unless they are `simulated`."""

    def __init__(self, histories: Histories, experiments: Experiments, simulated: bool = False) -> None:
        self._histories = histories
        self._experiments = experiments
        self._simulated = simulated

    def decide(self, blocks: Sequence[Requests], more_follow: bool = False) -> list[tuple[Results, Requests]]:
        """With `more_follow`, the histories are left with all that these requests add."""
        if not self._histories.are_independent(blocks):
            return self._decide_in_turn(blocks)
        decided = self._decide_each(blocks)
        for results, block in decided if more_follow else ():
            self._histories.set_added(self._added(results, block))
        return decided

    def decide_before_allocation(self, blocks: Sequence[Requests]) -> list[tuple[Results, Requests]]:
        """While their options are still open, requests see only the events that are added whatever is chosen."""
        self._guess(blocks)
        return self._decide_each(blocks)

    def _decide_each(self, blocks: Sequence[Requests]) -> list[tuple[Results, Requests]]:
        return [(decide_dated(block, self._experiments.get(block.policy)), block) for block in blocks]

    def _decide_in_turn(self, blocks: Sequence[Requests]) -> list[tuple[Results, Requests]]:
        self._guess(blocks)
        order = np.sort(np.concatenate([block.places for block in blocks]))
        seen: dict[int, bytes] = {}  # by place, the history values that it was last decided on
        latest: dict[int, int] = {}  # by place, the index of its last decision
        decided: list[tuple[Results, Requests]] = []
        start = 0
        length = len(order)
        tries = 0
        while start < len(order):
            stretch = order[start : start + length]
            added: dict[int, Added] = {}
            for block in blocks:
                if stale := self._stale(block, stretch, seen):
                    results = decide(stale, self._experiments.get(stale.policy))
                    latest.update(dict.fromkeys(stale.places.tolist(), len(decided)))
                    decided.append((results, stale))
                    added |= self._added(results, stale)
            wrong = self._histories.set_added(added)
            tries += 1
            if not wrong:
                start += length
                length *= 2
                tries = 0
                continue
            start = int(np.searchsorted(order, min(wrong))) + 1
            if tries == _TRIES:
                length = max(length // 2, 1)
                tries = 0
        if len(latest) == sum(len(block) for _, block in decided):
            return decided
        return [
            (results.at({place for place in block.places.tolist() if latest[place] == index}), block)
            for index, (results, block) in enumerate(decided)
        ]

    def _stale(self, block: Requests, stretch: Ints, seen: dict[int, bytes]) -> Requests | None:
        """The requests in the stretch that have not yet been decided on the history values that they now have."""
        (rows,) = ((block.places >= stretch[0]) & (block.places <= stretch[-1])).nonzero()
        if not len(rows):
            return None
        some = block if len(rows) == len(block) else block[rows]
        policy = some.policy
        inputs = some.inputs
        policy.encoder.date_all(inputs)
        first = len(policy.definition.spec.inputs)
        own = len(policy.definition.history)
        values = inputs.rows[:, first : first + own]
        if of_other_arms := needs_of(policy, self._experiments).features[own:]:
            found = history_values(of_other_arms, inputs.histories.tolist(), inputs.now, inputs.clock)
            values = np.hstack([values, found[:, 0].T])
        now_seen = dict(zip(some.places.tolist(), map(bytes, np.ascontiguousarray(values)), strict=True))
        stale = [row for row, (place, each) in enumerate(now_seen.items()) if seen.get(place) != each]
        seen.update(now_seen)
        return some if len(stale) == len(some) else some[np.array(stale, np.int64)]

    def _guess(self, blocks: Sequence[Requests]) -> None:
        guesses: dict[int, Added] = {}
        for block in filter(self._adds_events, blocks):
            always = block.policy.events_added("", "", None, False)
            pairs = zip(block.places.tolist(), block.details.previous_ids, strict=True)
            guesses.update((place, always) for place, previous_id in pairs if not previous_id)
        self._histories.set_added(guesses)

    def _added(self, results: Results, block: Requests) -> dict[int, Added]:
        if not self._adds_events(block):
            return {}
        places = block.places.tolist()
        added: dict[int, Added] = dict.fromkeys(places, ())
        previous_ids = dict(zip(places, block.details.previous_ids, strict=True))
        for part in results.parts:
            own = part.places.tolist()
            added.update(zip(own, part.events_added([previous_ids[place] for place in own]), strict=True))
        return added

    def _adds_events(self, block: Requests) -> bool:
        return self._simulated or not block.dry_run
