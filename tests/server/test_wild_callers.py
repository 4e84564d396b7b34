"""Several callers at once, on two servers, send whatever they like. A plain checker then reads what came of it."""

import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta

import pytest

import decision
from decision.cases.audit.erasure import erase
from decision.journal.journal import Journal
from decision.policy.text.includes import shipped_packs
from decision.server.lifecycle.child import running_server
from tests.postgres import query
from tests.server.calls import zone_where

# The shipped pack's rules without its retention period, which would leave nothing to erase.
POLICY = """
policy: wild
include: [pack.yaml]
inputs: {prefer: {type: category}}
chance: {found: {probability: 0.5}}
decisions:
  first:
    options: &options
      wait: {action: no_action}
      call: {action: contact, channel: call}
      review: {action: review}
  second: {observes: [found], options: *options}
utilities: {u: 2 * (first == prefer) + (second == "call") * found}
"""
REFUSALS = (decision.InputError, decision.ForbiddenError, decision.NotFoundError)


@pytest.fixture(scope="module")
def world(new_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wild")
    pack = shipped_packs()["us-collections"].read_text()
    (folder / "pack.yaml").write_text(pack.replace("retention:", "#"))
    (folder / "policy.yaml").write_text(POLICY)
    store = new_store()
    with ExitStack() as stack:
        servers = [stack.enter_context(running_server([folder], store)) for _ in range(2)]
        yield store, [stack.enter_context(decision.Client(each.address, timeout=60)) for each in servers]


def inputs(prefer, hour=12, **facts):
    zones = [zone_where(datetime.now(UTC), hour)]
    plain = {"bankrupt": False, "has_attorney": False, "dispute_open": False}
    return {"prefer": prefer, "time_zones": zones, "state": "NY", **plain, **facts}


class Callers:
    """Each step notes what it was told, with the real times before and after."""

    def __init__(self, store, clients, seed):
        self.store = store
        self.clients = clients
        self.seed = seed
        self.decisions = []
        self.successors = defaultdict(set)
        self.dialled = []
        self.bars = []
        self.erasures = []
        self.refusals = Counter()
        self.lines = defaultdict(threading.Lock)

    def work(self, caller):
        rng = random.Random(f"{self.seed} {caller}")
        steps = [self.decide, self.follow_up, self.override, self.dial, self.report, self.erase]
        for _ in range(250):
            (step,) = rng.choices(steps, [30, 15, 15, 36, 3, 1] if self.decisions else [1, 0, 0, 0, 0, 0])
            try:
                step(rng, rng.choice(self.clients))
            except REFUSALS as error:
                self.refusals[type(error)] += 1

    def person(self, rng):
        return 1000 * (self.seed + 1) + len(self.decisions) // 60 * 2 + rng.randrange(3)

    def wild_time(self, rng):
        days = rng.choice([None, None, None, 0, 0, -8, -30, -20_000, 8, 30, 3650, 60_000])
        return None if days is None else datetime.now(UTC) + timedelta(days=days)

    def decide(self, rng, client):
        person = self.person(rng)
        hour = 2 if person % 7 == 0 else 12
        bankrupt = rng.random() < 0.005
        sent = inputs(rng.choice(["call", "call", "review"]), hour, bankrupt=bankrupt)
        as_of = self.wild_time(rng)
        if as_of and hour == 2:  # so that the call is planned for a lawful hour
            as_of += timedelta(hours=10)
        start = datetime.now(UTC)
        made = client.decide("wild", sent, subject_id=rng.choice([person, f"{person}.0"]), as_of=as_of)
        self.decisions.append((made.id, made.option, person, start))
        if bankrupt:
            assert made.option != "call"
            self.bars.append((person, datetime.now(UTC), "bankrupt"))

    def follow_up(self, rng, client):
        key, _, person, start = rng.choice(self.decisions[-4:])
        made = client.decide("wild", previous_decision_id=key, observed={"found": True}, as_of=self.wild_time(rng))
        self.successors[key].add(made.id)
        self.decisions.append((made.id, made.option, person, start))

    def override(self, rng, client):
        key, _, person, start = rng.choice(self.decisions[-4:])
        made = client.record_override(key, rng.choice(["call", "wait"]), "who", "why", as_of=self.wild_time(rng))
        self.successors[key].add(made.id)
        self.decisions.append((made.id, made.option, person, start))

    def dial(self, rng, client):
        key, _, person, decided = rng.choice(
            [each for each in self.decisions[-30:] if each[1] == "call"] or self.decisions
        )
        with self.lines[key]:  # one dialer works on a call at a time
            start = datetime.now(UTC)
            if not client.check_contact(key, rng.choice([None, None, self.wild_time(rng)])).allowed:
                if rng.random() < 0.5:
                    client.record_event("release", decision_id=key)
                return
            self.dialled.append((person, start, decided))
            try:
                client.record_event("confirm", decision_id=key, time=self.wild_time(rng), result="unanswered")
            except decision.InputError:
                client.record_event("confirm", decision_id=key)

    def report(self, rng, client):
        person = self.person(rng)
        kind = rng.choice(["cease", "do_not_call", "dispute", "conversation"])
        with suppress(decision.InputError):
            client.record_event("cease_lifted", subject_id=person, time=datetime.now(UTC) + timedelta(days=1))
        client.record_event(kind, subject_id=person, time=None if kind == "conversation" else self.wild_time(rng))
        self.bars.append((person, datetime.now(UTC), kind))

    def erase(self, rng, _):
        person = self.person(rng)
        before = {key for key, _, subject, _ in list(self.decisions) if subject == person}
        with closing(Journal(self.store)) as journal:
            assert not erase(journal, str(person), "tester").kept
        self.erasures.append((person, before, datetime.now(UTC)))


def breaches(callers):
    """It shares no code with the product, and knows no time but the real one. The whole test lies within one week."""
    for person, count in Counter(person for person, _, _ in callers.dialled).items():
        if count > 7:
            yield "more than seven calls", person
    for person, time, decided in callers.dialled:
        if person % 7 == 0:
            yield "a call at night", person
        for barred, since, kind in callers.bars:
            # A new decision's own inputs are the latest word on a bankruptcy.
            if barred == person and since < time and (kind != "bankrupt" or decided < since - timedelta(seconds=1)):
                yield f"a call after {kind}", person
    for key, later in callers.successors.items():
        if len(later) > 1:
            yield "a second answer", key
    rows = query(callers.store, "SELECT id, previous_id, payload IS NOT NULL FROM decisions")
    for key, count in Counter(previous for _, previous, _ in rows if previous).items():
        if count > 1:
            yield "a second successor in the store", key
    whole = {key for key, _, is_whole in rows if is_whole}
    for key, previous, _ in rows:
        if key in whole and previous and previous not in whole:
            yield "an erased case was written back", key
    for person, before, _ in callers.erasures:
        if before & whole:
            yield "a decision outlived its erasure", person


@pytest.mark.parametrize("seed", range(2))
def test_no_second_answer_and_no_breach(world, seed, cli):
    store, clients = world
    callers = Callers(store, clients, seed)
    with ThreadPoolExecutor(6) as pool:
        # How much gets done depends on how the threads interleave, so they go on until there is enough to check.
        for first in range(0, 30, 6):
            list(pool.map(callers.work, range(first, first + 6)))
            if len(callers.dialled) > 20 and len(callers.successors) > 50:
                break
    assert list(breaches(callers)) == []
    assert len(callers.dialled) > 20
    assert len(callers.successors) > 50
    assert callers.erasures
    assert callers.refusals.keys() == set(REFUSALS)
    assert cli("verify", "--store", store).startswith("ok")
    assert "Differences" not in cli("replay", "wild", "--store", store)


def test_of_a_follow_up_and_an_override_that_race_one_wins_and_the_other_is_told_which(world):
    _, clients = world

    def attempt(side, key):
        try:
            if side == 0:
                return clients[0].decide("wild", previous_decision_id=key, observed={"found": False})
            return clients[1].record_override(key, "wait", "who", "why")
        except decision.ForbiddenError as error:
            return error

    with ThreadPoolExecutor(2) as pool:
        for number in range(60):
            key = clients[0].decide("wild", inputs("review"), subject_id=f"race-{number}").id
            winner, loser = sorted(pool.map(attempt, (0, 1), (key, key)), key=lambda each: isinstance(each, Exception))
            assert winner.id in str(loser)
            assert isinstance(loser, decision.ForbiddenError)


def test_retries_and_dry_runs_of_a_follow_up_are_answered(world):
    _, clients = world
    first = clients[0].decide("wild", inputs("review"), subject_id="retried")
    request = {"policy": "wild", "previous_decision_id": first.id, "observed": {"found": False}}
    with ThreadPoolExecutor(6) as pool:
        made = set(pool.map(lambda n: clients[n % 2].decide(**request, request_id="once").id, range(6)))
    assert len(made) == 1
    assert clients[0].decide(**request, dry_run=True).id == ""
    second = clients[0].decide("wild", inputs("review"), subject_id="twice")
    won, lost = clients[0].decide_batch([request | {"previous_decision_id": second.id}] * 2)
    assert won.id in str(lost)
