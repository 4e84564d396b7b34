"""The quick ways through a long history give what the slow ways give."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from decision.cases.audit.erasure import erase, prune
from decision.cases.reports.events import EventReport, record_events
from decision.errors import DecisionError
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.history.reader import Background
from decision.pipeline.requests import Request
from decision.times import DAY, HOUR, now

POLICY = """
inputs: {amount: {type: number, min: 0}}
events:
  purchase: {amount: amount}
  refusal: {options: [block]}
history:
  spent: {sum: purchase, hours: 5}
  refusals: {count: refusal, per: account, hours: 9}
  texts: {count: text, per: account, days: 1}
  stops: {count: stop_text, reset_by: allow_text, per: account}
  quiet: {hours_since: [purchase, text], days: 30}
decisions: {screen: {options: {approve: {action: approve}, ask: {action: contact, channel: text}, block: {action: block}}}}
utilities:
  gain: amount - spent / 40 + refusals / 3 if screen == "approve" else (amount / 2 - 1 if screen == "ask" else 0)
rules:
  few-texts: {when: texts >= 4 or stops > 0, forbid: [ask]}
"""


def essentials(answer):
    if isinstance(answer, DecisionError):
        return str(answer)
    return answer.option, answer.expected_value, answer.history, answer.opens_at, answer.valid_until


def simulated_request(rng, subjects, **fields):
    return Request(
        "test",
        {"amount": round(rng.uniform(-0.5, 10), 2)},
        subject_id=rng.choice(subjects),
        account_id=rng.choice(["", "a", "b"]),
        as_of=now() + rng.choice([0, 0, rng.randrange(-20 * HOUR, 20 * HOUR)]),
        **fields,
    )


@pytest.mark.parametrize("seed", range(4))
def test_requests_in_one_batch_are_decided_as_if_one_at_a_time(policy, tmp_path, real_clock, seed):
    rng = random.Random(seed)
    loaded = policy(POLICY)
    subjects = ["ann", "ann", "ann", "bo", "cy"][: 1 + 2 * seed]
    requests = [simulated_request(rng, subjects, dry_run=rng.random() < 0.1) for _ in range(300)]
    with closing(Journal(tmp_path / "together.db")) as first, closing(Journal(tmp_path / "alone.db")) as second:
        together = Decider([loaded], first).decide(requests)
        decider = Decider([loaded], second)
        alone = [decider.decide([request])[0] for request in requests]
    assert list(map(essentials, together)) == list(map(essentials, alone))
    assert {getattr(each, "option", "error") for each in alone} == {"approve", "ask", "block", "error"}


def test_a_history_that_is_kept_in_memory_follows_every_change(policy, store, real_clock):
    rng = random.Random(0)
    loaded = policy(POLICY)
    with closing(Journal(store)) as first, closing(Journal(store)) as second:
        replicas = [Decider([loaded], first), Decider([loaded], second)]
        contacts = []

        def add_events(decider, count):
            kinds = ["purchase"] * 20 + ["refusal", "text", "stop_text", "allow_text", "allow_text"]
            reports = [
                EventReport(rng.choice(kinds), "ann", rng.choice(["", "a", "b"]), now() - rng.randrange(3 * DAY), 0.01)
                for _ in range(count)
            ]
            assert all(each is True for each in record_events(decider, reports))

        def decide(decider):
            answers = decider.decide([simulated_request(rng, ["ann"]) for _ in range(3)])
            contacts.extend(each.id for each in answers if getattr(each, "channel", None))

        def settle(decider):
            if contacts:
                record_events(decider, [EventReport(rng.choice(["confirm", "release"]), decision_id=contacts.pop())])

        def roll_back(decider):
            with suppress(ZeroDivisionError), decider.journal.transaction(["ann"]):
                add_events(decider, 5)
                decider.decide([simulated_request(rng, ["ann"], dry_run=True)])  # it sees what will never be committed
                raise ZeroDivisionError

        def forget(decider):
            erase(decider.journal, "ann", "test") if rng.random() < 0.5 else prune(decider.journal, 2, "test")
            add_events(decider, 1200)

        add_events(replicas[0], 1200)
        steps = [decide, decide, settle, roll_back, lambda decider: add_events(decider, 4)]
        for step in [*rng.choices(steps, k=30), forget] * 3:
            step(rng.choice(replicas))
            request = simulated_request(rng, ["ann"], dry_run=True)
            with closing(Journal(store)) as third:
                afresh = essentials(Decider([loaded], third).decide([request])[0])
            assert essentials(rng.choice(replicas).decide([request])[0]) == afresh
        assert first.store.execute("SELECT * FROM busy_entities"), "the subject must have been kept in memory"
        erase(first, "ann", "test")
        assert not first.events_of_subject("ann")


@pytest.mark.parametrize("most_kept", [0, 10**6])
def test_a_long_history_is_read_and_settled_in_the_background_while_others_are_decided(policy, store, most_kept):
    def ask(*subjects):
        return decider.decide([Request("test", {"amount": 0.0}, subject_id=each) for each in subjects])

    def buy(count):
        record_events(decider, [EventReport("purchase", "ann", amount=1.0)] * count)

    with closing(Journal(store)) as journal, ThreadPoolExecutor(1) as executor:
        decider = Decider([policy(POLICY)], journal)
        decider.archive.events.background = Background(executor, lambda: Journal(store))
        decider.archive.events.most_kept = most_kept
        buy(6000)
        may_go_on = threading.Event()
        executor.submit(may_go_on.wait, 60)
        waiting, other = ask("ann", "bo")
        assert other.history["spent"] == 0
        buy(300)  # after the revision that is being read
        may_go_on.set()
        waiting.preparation.result()
        for bought in (6300, 6600, 6900):  # each time, there are enough recent events to settle them
            assert ask("ann")[0].history["spent"] == bought
            buy(300)
            executor.submit(int).result()
