"""Each figure is the median of rounds in which ours and its peers take turns."""

import statistics
import time
from collections.abc import Callable

ROUNDS = 5


def in_turn(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """One round warms up and is not counted."""
    figures = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*figures[1:], strict=True)]


def rate(work: Callable[[], object], count: int) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        work()
        return count / (time.perf_counter() - start)

    return measure


def report(what: str, ours: float, peer_name: str, peer: float, goal: float | None = None, unit: str = "/s") -> None:
    """A rate, or with another unit, a time. The ratio is above 1 where ours is better."""
    ratio, digits = (ours / peer, 0) if unit == "/s" else (peer / ours, 2)
    verdict = "" if goal is None else f"  goal {goal}x {'met' if ratio >= goal else 'MISSED'}"
    print(
        f"{what:<40}{ours:>11,.{digits}f}{unit}   {peer_name:<32}{peer:>9,.{digits}f}{unit} {ratio:>7.2f}x{verdict}",
        flush=True,
    )
