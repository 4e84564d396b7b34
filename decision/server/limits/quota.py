"""Shares out something scarce, such as bytes or batch items, between callers."""

from collections import Counter

from decision.errors import OverloadError

_SHARES = 3


class Quota:
    """Each caller may hold one share, and all callers together three. The call that crosses a limit is still let in.

    Small calls are not counted, so large ones can never crowd them out.
    """

    def __init__(self, share: int) -> None:
        self._share = share
        self._held = Counter[str]()

    def take(self, caller: str, amount: int, held_by_this_call: int = 0) -> None:
        own = self._held[caller] - held_by_this_call
        everyones = self._held.total() - held_by_this_call
        if own >= self._share or everyones >= _SHARES * self._share:
            raise OverloadError
        self._held[caller] += amount

    def give_back(self, caller: str, amount: int) -> None:
        self._held[caller] -= amount
        if not self._held[caller]:
            del self._held[caller]
