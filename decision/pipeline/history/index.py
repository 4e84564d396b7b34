"""One subject's events, arranged for the history values of one policy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from decision.journal.records import Event
from decision.policy.history import Selection
from decision.policy.timeline import Timeline

_Key = tuple[Selection, str | None]  # and the account that the events name, or None for those of all accounts
_EMPTY = Timeline()


class EventIndex:
    def __init__(self, selections: Sequence[Selection], events: Iterable[Event] = ()) -> None:
        self._selections = selections
        groups: dict[_Key, list[tuple[int, float]]] = defaultdict(list)
        for event in events:
            for key in self._keys(event):
                groups[key].append((event.time, event.amount))
        self._timelines = {key: Timeline.of(group) for key, group in groups.items()}

    def copy(self) -> "EventIndex":
        other = EventIndex(self._selections)
        other._timelines = self._timelines.copy()
        return other

    def add(self, event: Event) -> None:
        for key in self._keys(event):
            self._timelines[key] = self._timelines.get(key, _EMPTY).with_event(event.time, event.amount)

    def remove(self, event: Event) -> None:
        for key in self._keys(event):
            self._timelines[key] = self._timelines.get(key, _EMPTY).without_event(event.time, event.amount)

    def add_to(self, history: dict[Selection, Timeline], accounts: Sequence[str]) -> None:
        """Adds what a decision sees. `accounts` has the names of its account, and none if it is about all of them."""
        for selection in self._selections:
            if (selection, None) not in self._timelines:
                continue
            names: Sequence[str | None] = (None,)
            # An event that names no account counts for each. A reset of one account must leave the others as they are.
            if selection.per_account and (accounts or selection.is_reset):
                names = ("", *accounts)
            for name in names:
                if timeline := self._timelines.get((selection, name)):
                    history[selection] = history[selection] + timeline if selection in history else timeline

    def _keys(self, event: Event) -> Iterator[_Key]:
        for selection in self._selections:
            if selection.includes(event.kind, event.result):
                yield selection, None
                if selection.per_account:
                    yield selection, event.account_id
