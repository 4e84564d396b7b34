from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import decision

NOON = datetime(2027, 3, 12, 12, tzinfo=UTC)
HISTORY = """
reported_events: [spend]
history:
  spent: {sum: spend, hours: 1}
  contacts: {count: contact, days: 7}
  quiet_days: {days_since: [call, conversation]}
  last_call: {last: call}
decisions: {d: {options: {c: {action: contact, channel: call}, n: {action: no_action}}}}
rules: {rest: {when: quiet_days < 3, forbid: [call]}}
"""


def test_history_values_and_never(policy):
    loaded = policy(HISTORY)
    events = [
        {"kind": "spend", "amount": 5, "times": 2},
        {"kind": "spend", "amount": 99, "hours_ago": 1},
        {"kind": "call", "days_ago": 2},
        {"kind": "letter"},
    ]
    result = loaded.decide(as_of=NOON, events=events)
    assert result.history == {"spent": 10, "contacts": 2, "quiet_days": 2, "last_call": "2027-03-10T12:00:00Z"}
    assert result.opens_at == {"c": NOON + timedelta(days=1)}
    never = loaded.decide(as_of=NOON, events=[])
    assert (never.option, never.history["quiet_days"], never.valid_until) == ("c", 36_500, NOON + timedelta(days=1))
    unknown = loaded.decide(as_of=NOON)
    assert (unknown.option, unknown.unchecked, unknown.opens_at) == ("n", ["rest"], {})
    assert loaded.decide_table(pl.DataFrame({"quiet_days": [1, 4, None]}))["option"].to_list() == ["n", "c", "n"]


TIMES = """
inputs: {due: {type: date}, seen: {type: timestamp}, zones: {type: time_zones}}
decisions: {d: {options: {c: {action: contact, channel: call, since: seen, by: due}, n: {action: no_action}}}}
rules:
  hours: {when: "not within_hours(zones, 9.5, 17)", forbid: [call]}
  early: {when: "now < due or min(hours_since(seen), 99) * 2 < 60", forbid: [call]}
  late: {when: "floor(days_since(due)) == 2 or local_days_since(seen, zones) == 4", forbid: [call]}
"""
ACCOUNT = {"due": "2027-03-11", "seen": "2027-03-01T00:00:00+01:00", "zones": "UTC"}


def test_times_come_as_text_objects_or_columns(policy):
    loaded = policy(TIMES)
    typed = {"due": date(2027, 3, 11), "seen": datetime(2027, 2, 28, 23, tzinfo=UTC), "zones": ["UTC"]}
    for account in (ACCOUNT, typed):
        assert loaded.decide(account, as_of=NOON).terms == {"since": "2027-02-28T23:00:00Z", "by": "2027-03-11"}
        row = loaded.decide_table(pl.DataFrame([account]), as_of=NOON).row(0, named=True)
        assert (row["term_since"], row["term_by"]) == (typed["seen"], typed["due"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"due": "03/04/2027"}, "a date such as"),
        ({"seen": "2027-03-01T00:00:00"}, "with its offset"),
        ({"seen": "9999-03-01T00:00:00Z"}, "1900 to 2199"),
        ({"zones": ["America/New York"]}, "did you mean 'America/New_York'"),
        ({"zones": ["../../etc/passwd"]}, "not a time zone"),
        ({"now": "2027-03-01T00:00:00Z"}, "unknown input"),
    ],
)
def test_an_unclear_time_is_refused(policy, change, cause):
    with pytest.raises(decision.InputError, match=cause):
        policy(TIMES).decide(ACCOUNT | change)


def test_the_stated_times_agree_with_trying_every_quarter_hour(policy):
    loaded, rng, quarter = policy(TIMES), np.random.default_rng(0), timedelta(minutes=15)
    zones = ["America/New_York", "America/Phoenix", "America/Chicago", "America/St_Johns", "Europe/London"]
    for _ in range(40):
        start = NOON + int(rng.integers(400)) * quarter
        account = {
            "due": start.date() + timedelta(int(rng.integers(-3, 2))),
            "seen": start - int(rng.integers(500)) * quarter,
            "zones": rng.choice(zones, 2).tolist(),
        }
        result = loaded.decide(account, as_of=start)
        flip = next(
            time
            for step in range(1, 2000)
            if loaded.decide(account, as_of=(time := start + step * quarter)).option != result.option
        )
        assert (result.valid_until if result.option == "c" else result.opens_at["c"]) == flip
