"""Timelines and history values against a plain count of the same events."""

import math
import random
import sys

import pytest

from decision.policy.history import HistoryFeature
from decision.policy.timeline import Timeline


@pytest.mark.parametrize("seed", range(5))
def test_every_earlier_timeline_stays_as_it_was(seed):
    rng = random.Random(seed)
    versions = [(Timeline(), [])]
    for _ in range(400):
        timeline, events = versions[-1] if rng.random() < 0.8 else rng.choice(versions)
        if events and rng.random() < 0.2:
            event = rng.choice(events)
            events = events.copy()
            events.remove(event)
            versions.append((timeline.without_event(*event), events))
        else:
            time = rng.choice([rng.randrange(100), len(versions) // 4])
            event = (time, rng.choice([0.0, 0.1, 1e16, -1e16, rng.uniform(-5, 5)]))
            versions.append((timeline.with_event(*event), [*events, event]))
    for timeline, events in versions:
        since, until = sorted(rng.sample(range(-5, 105), 2))
        part = timeline.after(since).up_to(until)
        times = sorted(time for time, _ in events if since < time <= until)
        assert part.count() == len(times)
        assert part.total() == math.fsum(amount for time, amount in events if since < time <= until)
        assert bool(part) == bool(times)
        if times:
            assert (part.first(), part.last(), part.latest(3)) == (times[0], times[-1], times[-3:])


def test_a_sum_beyond_the_largest_number_is_the_largest_number():
    assert Timeline.of([(1, 1.7e308), (2, 1.7e308)]).total() == sys.float_info.max
    assert Timeline.of([(1, 1.7e308), (2, 1.7e308), (3, 0.25)]).after(2).total() == 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_count_of_contacts_is_that_of_the_fullest_window_and_holds_until_its_next_jump(seed):
    rng = random.Random(seed)
    window = 10
    calls = HistoryFeature("calls", "count", ("call",), window, False, (), ())

    def plain_count(times, now, clock):
        starts = range(now - window + 1, max(now, clock) + 1)
        return max(sum(start <= time < start + window for time in times) for start in starts)

    for _ in range(200):
        times = [rng.randrange(50) for _ in range(rng.randrange(1, 30))]
        history = {calls.counted: Timeline.of((time, 0.0) for time in times)}
        now = rng.randrange(50)
        clock = rng.randrange(50)
        assert calls.at(history, now, clock)[0] == plain_count(times, now, clock)
        count, jump = calls.at(history, now, now, largest_threshold=2)
        if sum(now - window < time <= now for time in times) > 2:
            assert count > 2
            assert all(plain_count(times, later, later) > 2 for later in range(now, jump))
