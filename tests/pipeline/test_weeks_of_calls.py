"""Three weeks of a dialer's work, on a real clock that the test moves."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from decision.cases.contacts import check_contact
from decision.cases.reports.events import EventReport, record_events
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import from_datetime
from tests.server.test_contacts import DEBT, POLICY


def breaches(made, told):
    """A plain reading of the rules, on what the dialer really did and was told. It shares no code with the product."""
    for (subject, account), contacts in made.items():
        facts = [(kind, time) for kind, time, scope in told[subject] if scope in ("", account)]
        for channel, time, inputs in contacts:
            clocks = [time.astimezone(ZoneInfo(zone)) for zone in inputs["time_zones"]]
            week = [
                kind
                for kind, when in [*facts, *(each[:2] for each in contacts)]
                if time - timedelta(days=7) < when <= time
            ]
            before = [(kind, when) for kind, when in facts if when <= time]
            stops = [kind for kind, _ in sorted(before, key=lambda fact: fact[1]) if kind in ("cease", "cease_lifted")]
            talks = [
                (clock.date() - when.astimezone(clock.tzinfo).date()).days
                for clock in clocks
                for kind, when in before
                if kind == "conversation"
            ]
            found = {
                "hours": not all(8 <= clock.hour < 21 for clock in clocks),
                "eighth call": channel == "call" and week.count("call") > 7,
                "massachusetts": inputs["state"] == "MA" and week.count("call") + week.count("text") > 2,
                "conversation": channel == "call" and min(talks, default=7) < 7,
                "cease": stops[-1:] == ["cease"],
                "medium": any(kind == f"stop_{channel}" for kind, _ in before),
            }
            yield from ((rule, subject, time) for rule, broken in found.items() if broken)


@pytest.mark.parametrize("seed", range(3))
def test_random_requests_events_and_clocks_breach_no_rule(policy, store, real_clock, seed):
    decider = Decider([policy(POLICY.replace("policy: dial", ""))], Journal(store))
    rng, clock = np.random.default_rng(seed), datetime(2027, 3, 4, tzinfo=UTC)  # the clocks change on the 14th
    homes = [
        ("NY", ["America/New_York"]),
        ("MA", ["America/New_York"]),
        ("AZ", ["America/Phoenix", "America/Denver", "Pacific/Honolulu"]),
    ]
    made, told, waiting, refused = defaultdict(list), defaultdict(list), [], set()
    for _ in range(700):
        clock += timedelta(minutes=int(rng.integers(1, 90)))
        real_clock.time = clock
        person, account, draw = (
            int(rng.integers(3)),
            str(rng.choice(["a", "b"])),
            rng.random(),
        )
        subject = f"random-{seed}-{person}"
        if draw < 0.4:
            inputs = DEBT | {
                "state": homes[person][0],
                "time_zones": homes[person][1],
                "prefer": str(rng.choice(["call", "call", "text"])),
            }
            skew = timedelta(hours=float(rng.choice([0, 0, 0, 0, -3, 8, -200, 30])))
            request = Request("test", inputs, subject_id=subject, account_id=account, as_of=from_datetime(clock + skew))
            for result in decider.decide([request] * int(rng.integers(1, 4))):
                if result.channel:
                    waiting.append((result, subject, account, inputs))
                refused.update(rule for each in result.alternatives for rule in each.rules)
        elif draw < 0.94 and waiting:
            result, subject, account, inputs = waiting.pop(rng.integers(len(waiting)))
            dialled = not check_contact(decider, result.id).against
            if dialled:
                made[subject, account].append((result.channel, clock, inputs))
            if not dialled or rng.random() < 0.7:  # a dialer may forget to confirm
                claimed = from_datetime(clock - timedelta(days=int(rng.choice([0, 0, 30]))))
                report = EventReport("confirm" if dialled else "release", decision_id=result.id, time=claimed)
                assert record_events(decider, [report]) == [True]
        elif draw >= 0.94:
            kind = str(
                rng.choice(
                    ["call", "conversation", "cease", "cease_lifted", "stop_text"], p=[0.45, 0.1, 0.1, 0.3, 0.05]
                )
            )
            scope = str(rng.choice([account, ""]))
            assert record_events(decider, [EventReport(kind, subject, scope)]) == [True]
            told[subject].append((kind, clock, scope))
    decider.journal.close()
    assert list(breaches(made, told)) == []
    assert sum(map(len, made.values())) > 30
    assert refused >= {"seven-calls", "collection-hours", "massachusetts-two-a-week"}
