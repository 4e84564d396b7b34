"""The histories that some requests need: what the journal holds, and what earlier requests among them add."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import IS_NOT_A_CONTACT, Columns
from decision.engine.history.needs import Needs
from decision.engine.history.source import HistorySource, KnownEvents, Requesters, Scope, prepare
from decision.engine.run.inputs import objects
from decision.ids import id_code
from decision.pipeline.history.neighbourhood import Neighbourhood
from decision.pipeline.history.new_events import Added, NewEvents
from decision.pipeline.history.reader import Reader, Reading
from decision.pipeline.requests import Requests
from decision.pipeline.selection.experiment import Experiments, needs_of
from decision.policy.history.kinds import ACCOUNT, SUBJECT
from decision.times import CLOCK_SKEW, EARLIEST, now

_Codes = Mapping[str, Ints]
_PLACES_A_ROUND = 2**32


class Histories:
    """Read it with the subjects and ids locked, so that nobody else can take what it shows as free."""

    def __init__(self, reader: Reader, blocks: Sequence[Requests], experiments: Experiments) -> None:
        self.state: list[object] = []  # it is equal in two readings only if they found the same events
        self._blocks = blocks
        self._new_events = [NewEvents(block) for block in blocks]
        self._turns = [block.places.copy() for block in blocks]
        self._added: dict[int, Added] = {}  # by place
        self._sources: dict[int, HistorySource] = {}  # by block
        self._kinds: set[str] = set()
        self._crosses_subjects = False
        everyone = [each.codes for each in self._new_events]
        for index, block in enumerate(blocks):
            needs = needs_of(block.policy, experiments)
            if needs.features and len(block):
                self._kinds |= needs.kinds
                self._crosses_subjects |= needs.crosses_subjects
                requesters = _requesters(block, everyone[index], self._turns[index])
                names = [*block.details.subject_ids, *block.details.account_ids]
                source = read_source(reader, needs, requesters, block.inputs.now, everyone, names, self.state)
                self._sources[index] = source
        reader.trim()

    def attach(self) -> None:
        """Gives each request its history."""
        for index, source in self._sources.items():
            self._blocks[index].inputs.histories[:] = objects(source.histories())

    def are_independent(self, blocks: Sequence[Requests]) -> bool:
        """Whether none of these requests can see what another of them adds."""
        subjects = [subject for block in blocks for subject in block.details.subject_ids]
        return len(subjects) == 1 or (not self._crosses_subjects and len(set(subjects)) == len(subjects))

    def put_last(self, blocks: Sequence[Requests]) -> None:
        """Gives these requests their turns after all the others."""
        places = np.concatenate([each.places for each in blocks])
        last_round = max(int(turns.max(initial=0)) for turns in self._turns) // _PLACES_A_ROUND
        for block, turns in zip(self._blocks, self._turns, strict=True):
            is_moved = np.isin(block.places, places)
            turns[is_moved] = block.places[is_moved] + (last_round + 1) * _PLACES_A_ROUND

    def set_added(self, added: Mapping[int, Added]) -> list[int]:
        """Says what the requests at some places add. Returns the places at which that changes anybody's history."""
        read = {each: tuple(event for event in each if event.kind in self._kinds) for each in set(added.values())}
        changed = [place for place, events in added.items() if read[events] != self._added.get(place, ())]
        if changed:
            self._added.update((place, read[added[place]]) for place in changed)
            for source in self._sources.values():
                source.add(self.added(source.columns))
        return changed

    def added(self, columns: Columns) -> Ints:
        matrices = []
        for block, new_events, turns in zip(self._blocks, self._new_events, self._turns, strict=True):
            own = [self._added.get(place, ()) for place in block.places.tolist()]
            matrices += new_events.in_columns(columns, own, turns)
        return columns.joined(matrices)


def _requesters(block: Requests, codes: _Codes, turns: Ints) -> Requesters:
    # A request for the present may have waited for its locks, or the holder's clock may be ahead of ours.
    known_until = np.where(block.inputs.now == block.present, now() + CLOCK_SKEW, EARLIEST)
    earlier = np.fromiter(map(id_code, block.details.previous_ids), np.int64, len(block))
    first = np.fromiter(map(id_code, block.details.first_ids), np.int64, len(block))
    return Requesters(codes, turns, known_until, earlier, np.where(earlier != 0, IS_NOT_A_CONTACT, 0), first)


def read_source(
    reader: Reader,
    needs: Needs,
    requesters: Requesters,
    times: Ints,
    everyone: Sequence[_Codes],
    names: Sequence[str],
    state: list[object],
) -> HistorySource:
    """`everyone` has the codes of all the requests that are decided together, and `names` their subjects and accounts."""
    sent: dict[str, set[int]] = defaultdict(set)
    for each in everyone:
        for column in (each.keys() & needs.columns.index.keys()) - {ACCOUNT}:
            sent[column].update(each[column].tolist())
    reading = Reading(int(times.min()), sent, state)
    aliases = _aliases(reader.old_pseudonyms, names)
    known: dict[Scope, KnownEvents] = {}
    for need in needs.entities:
        codes = set(requesters.codes[need.entity].tolist()) - {0}
        arrange = partial(prepare, needs.features, need.entity)
        if need.entity == SUBJECT and aliases:
            events = reader.read(need, codes | aliases.keys(), reading, arrange).all_events(needs.columns)
            known[SUBJECT] = KnownEvents(_renamed(needs.columns, events, aliases))
        else:
            known[need.entity] = reader.read(need, codes, reading, arrange)
    for network, features in needs.networks.items():
        latest = int(max(times.max(), requesters.known_until.max()))
        neighbourhood = Neighbourhood(reader, needs.columns, network, reading, latest)
        known[network] = KnownEvents(neighbourhood.read(features))
    return HistorySource(needs.columns, known, requesters)


def _aliases(old_pseudonyms: frozenset[int], names: Sequence[str]) -> dict[int, int]:
    """Schema 2 hashed an erased id as it was spelt, and pandas spells 9001 as 9001.0. Maps such codes to the right ones."""
    if not old_pseudonyms:
        return {}
    spelt = {id_code(f"{name}.0"): id_code(name) for name in names if name.isdigit()}
    return {old: code for old, code in spelt.items() if old in old_pseudonyms}


def _renamed(columns: Columns, events: Ints, aliases: Mapping[int, int]) -> Ints:
    events = events.copy()
    for column in (events[columns.index[SUBJECT]], events[columns.index[ACCOUNT]]):
        for old, code in aliases.items():
            column[column == old] = code
    return events
