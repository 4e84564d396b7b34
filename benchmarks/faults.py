"""Kills replicas and their database under load, while the policy is edited, and then audits the journal.

Run as `python -m benchmarks.faults [ROUNDS]`. The seed fixes the faults and the callers' choices, not their timing.
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import grpc

from decision.journal.journal import Journal
from decision.pipeline.archive import Archive
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.postgres import Cluster, query
from tests.server.calls import eventually

LIMIT = 3
POLICY = f"""
policy: dial
history: {{calls: {{count: call}}}}
decisions:
  step: {{options: {{wait: {{action: no_action}}, call: {{action: contact, channel: call}}}}}}
rules: {{limit: {{when: calls >= {LIMIT}, forbid: [call]}}}}
utilities: {{gain: (step == "call") * 1}}
"""
BROKEN_POLICIES = (POLICY[:-4], POLICY.replace("calls >=", "cals >="), "")
CALLERS = 8
TICK_SECONDS = 0.04
REQUESTS_A_SUBJECT = 3 * LIMIT
PATIENCE_SECONDS = 120


class Answer(NamedTuple):
    id: str
    subject: str
    option: str
    version: str


def audit(store, answers):
    """What is wrong with the journal, given the set of answers that each request id got."""
    with closing(Journal(store, create=False)) as journal:
        logged = list(map(Archive(journal).unpack, list(journal.decisions_of("dial"))))
    rows = query(store, "SELECT id, subject_id, option, version FROM decisions")
    stored = set(map(Answer._make, rows))
    request_of = {each.id: each.payload.request_id for each in logged}
    reserved = Counter(query(store, "SELECT id, subject_id, kind FROM events WHERE state = 'reserved'"))
    contacts = Counter((each.id, each.subject, "call") for each in stored if each.option == "call")
    asked = Counter(each.subject for each in stored)
    called = Counter(subject for _, subject, _ in contacts)
    found = {
        "lost or changed": [
            request
            for request, given in answers.items()
            if any(each not in stored or request_of.get(each.id) != request for each in given)
        ],
        "answered in two ways": [request for request, given in answers.items() if len(given) > 1],
        "decided twice": [request for request, count in Counter(request_of.values()).items() if count > 1],
        "over the limit": [subject for subject in asked if called[subject] > LIMIT],
        "refused under the limit": [subject for subject in asked if called[subject] < min(asked[subject], LIMIT)],
        "contacts without a reservation": list(contacts - reserved),
        "reservations without a contact": list(reserved - contacts),
    }
    violations = [f"{len(cases)} {kind}, such as {cases[0]}" for kind, cases in found.items() if cases]
    command = [sys.executable, "-m", "decision", "verify", "--store", str(store)]
    verified = subprocess.run(command, capture_output=True, text=True, check=False)
    if verified.returncode:
        violations.append(f"decision verify failed: {verified.stdout}{verified.stderr}")
    return violations


class Replica:
    def __init__(self, policy, store, log):
        self._policy = policy
        self._store = store
        self._log = log
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._stub = None
        self.answered = 0

    def start(self):
        server = running_server([self._policy], self._store, "--reload-every", 0.1, stderr=self._log)
        address, self._process, _ = self._stack.enter_context(server)
        channel = self._stack.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
        self._stub = DecisionServiceStub(channel)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.close()

    def send(self, request):
        """A future, or None while it is down."""
        with self._lock:
            return self._stub and self._stub.Decide.future(request, timeout=PATIENCE_SECONDS)

    def close(self):
        with self._lock:
            self._stub = None
        self._stack.close()


class Traffic:
    """The callers, and someone who keeps editing the policy."""

    def __init__(self, replicas, policy, log):
        self._replicas = replicas
        self._policy = policy
        self._log = log
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self.ending = threading.Event()
        self.answers = defaultdict(set)
        self.counts = Counter()
        self.errors = Counter()
        self.versions = set()
        self.policy_is_sound = threading.Lock()  # held to restart a replica, which a broken policy would prevent

    def call(self, rng):
        sent = []
        while not self.ending.is_set():
            time.sleep(-time.monotonic() % TICK_SECONDS)  # all on one beat, so that they race for the same subjects
            if sent and rng.random() < 0.05:  # perhaps from before a kill or a reload
                self._count("repeated later")
                request = rng.choice(sent)
            else:
                number = next(self._numbers)
                subject = f"s{number // REQUESTS_A_SUBJECT + rng.randrange(2)}"
                sent.append(request := pb.DecideRequest(policy="dial", request_id=f"r{number}", subject_id=subject))
            self._insist(request, rng.sample(self._replicas, 2), at_once=rng.random() < 0.15)

    def edit(self, rng):
        for number in itertools.count(2):
            with self.policy_is_sound:
                if number % 2:
                    refused = self.refusals()
                    self._write(rng.choice(BROKEN_POLICIES), "broken edits")
                    self._allow_time(self.refusals, refused)
                served = len(self.versions)
                self._write(POLICY.replace("* 1", f"* {number}"), "good edits")
            self._allow_time(lambda: len(self.versions), served)
            if self.ending.is_set():
                return

    def refusals(self):
        """Of broken policies, as opposed to good ones that came while the database was down."""
        return sum("cannot be used" in line and "the journal" not in line for line in self._log.read_text().split("\n"))

    def _write(self, text, kind):
        (draft := self._policy.with_suffix(".draft")).write_text(text)
        draft.replace(self._policy)
        self._count(kind)

    def _allow_time(self, measure, before):
        """A file that never stands still is never loaded, so each edit is given a while to show."""
        for _ in range(10):
            if self.ending.wait(0.4) or measure() > before:
                return

    def _insist(self, request, replicas, at_once):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            calls = [(each, call) for each in replicas[: 1 + at_once] if (call := each.send(request))]
            self._count("sent to both at once", len(calls) == 2)
            if sum(self._receive(request, *each) for each in calls):
                return
            replicas.reverse()
            time.sleep(TICK_SECONDS * bool(calls) or 0.001)
        raise TimeoutError(f"{request.request_id} was never answered")

    def _receive(self, request, replica, call):
        error = call.exception()
        with self._lock:
            if error:
                self.errors[error.code().name] += 1
                return False
            made = call.result().decision
            given = self.answers[request.request_id]
            self.counts["held back by the limit"] += not given and made.option == "wait"
            given.add(Answer(made.id, request.subject_id, made.option, made.policy_version))
            self.versions.add(made.policy_version)
            replica.answered += 1
            return True

    def _count(self, what, count=1):
        with self._lock:
            self.counts[what] += count


def run(cluster, folder, rounds, seed=0):
    """Returns counts and violations. Raises TimeoutError if the service does not recover by itself."""
    rng = random.Random(seed)
    store = cluster.new_database()
    policy = folder / "policy.yaml"
    log = folder / "log"
    policy.write_text(POLICY)
    kills = Counter()
    with ExitStack() as stack:
        log_file = stack.enter_context(log.open("a"))
        pool = ThreadPoolExecutor(CALLERS + 1)
        replicas = [stack.enter_context(closing(Replica(policy, store, log_file))) for _ in range(2)]
        list(stack.enter_context(pool).map(Replica.start, replicas))  # together, as they race to create the tables
        traffic = Traffic(replicas, policy, log)
        stack.callback(traffic.ending.set)
        tasks = [pool.submit(work, random.Random(rng.random())) for work in [traffic.call] * CALLERS + [traffic.edit]]

        def await_more(measure, more, what):
            goal = measure() + more
            eventually(lambda: any(task.result() for task in tasks if task.done()) or measure() >= goal, what)

        def await_full_service():
            for replica in replicas:
                await_more(lambda replica=replica: replica.answered, 50, "both replicas answer")
            await_more(lambda: traffic.counts["held back by the limit"], 20, "the limit binds")
            await_more(lambda: len(traffic.versions), 1, "a new version is served")

        def await_calls_under_way():
            time.sleep(-time.monotonic() % TICK_SECONDS + rng.uniform(0.002, 0.012))

        victims = [("replica", "database")[number % 2] for number in range(rounds)]
        rng.shuffle(victims)
        await_full_service()
        for victim in victims:
            time.sleep(rng.uniform(0, 0.5))
            if victim == "replica":
                with traffic.policy_is_sound:
                    await_calls_under_way()
                    (replica := rng.choice(replicas)).kill()
                    replica.start()
            else:
                await_calls_under_way()
                cluster.kill()
                time.sleep(rng.uniform(0.1, 1))
                cluster.start()
            kills[f"{victim} kills"] += 1
            await_full_service()
        eventually(traffic.refusals, "a broken edit is refused")
        traffic.ending.set()
        for task in tasks:
            task.result()
    counts = {
        **kills,
        "acknowledged": len(traffic.answers),
        "stored": query(store, "SELECT count(*) FROM decisions")[0][0],
        "failed calls": traffic.errors.total(),
        **traffic.counts,
        "versions served": len(traffic.versions),
    }
    violations = audit(store, traffic.answers)
    if counts["stored"] != counts["acknowledged"]:  # each request was tried until it was answered
        violations.append("the journal does not hold exactly the acknowledged decisions")
    # CANCELLED is ours, from closing the channel to a killed replica.
    violations += [
        f"{count} calls failed with {code}"
        for code, count in traffic.errors.items()
        if code not in ("UNAVAILABLE", "CANCELLED")
    ]
    violations += [f"a replica logged {line}" for line in log.read_text().splitlines() if '"exception"' in line][:3]
    return counts, violations


def main(rounds=20):
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # or gRPC prints a notice each time PostgreSQL is started
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        counts, violations = run(cluster, Path(folder), rounds)
    print(f"{rounds} rounds: {', '.join(f'{count:,} {what}' for what, count in counts.items())}.")
    print("\n".join(violations) or "No violations.")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
