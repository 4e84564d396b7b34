"""Tells the demo's story, with one server for the real loans and the four templates."""

import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from decision.authoring.templates import shipped
from decision.batches.past_events import load_past_requests
from decision.client.client import Client
from decision.demo.books import AS_OF, BOOKS
from decision.demo.german_credit import GermanCredit, without_errors
from decision.errors import DataError, ServiceError
from decision.journal.journal import Journal
from decision.policy.names import Namespace
from decision.policy.text.bundle import Bundle
from decision.policy.text.schema import ACTIONS
from decision.server.lifecycle.child import running_server
from decision.sheets import Sheet
from decision.tables.table import Table

_SIMULATED_ACCOUNTS = 500
_IDS = ("card", "device", "merchant_id")
_CLIENT_SCRIPT = """\
import json
import sys
from pathlib import Path

import decision

account = json.loads((Path(__file__).parent / "origination" / "account.json").read_text())
with decision.Client(sys.argv[1]) as client:
    answer = client.decide("origination", account, subject_id="c-1041")
print(f"Decision {answer.id}: {answer.option}")
for reason in answer.reasons:
    print(f"  {reason.text}")
"""


def run(directory: Path | None) -> Iterator[Sheet]:
    directory = directory or Path(tempfile.mkdtemp(prefix="decision-demo-"))
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise DataError(f"{directory} is not an empty folder")
    for name in ("german-credit", *BOOKS):
        shutil.copytree(shipped(name), directory / name, copy_function=shutil.copyfile)
    store = directory / "decision.db"
    loans = GermanCredit(directory / "german-credit")
    yield loans.describe_training()
    log_path = directory / "server.log"
    with log_path.open("w") as log, ExitStack() as stack:
        try:
            server = stack.enter_context(running_server([directory], store, stderr=log))
        except ServiceError as error:
            raise ServiceError(f"{error}; its log is in {log_path}") from None
        client = stack.enter_context(Client(server.address, timeout=60))
        yield from loans.decide_and_backtest(client, store, directory / "report.html")
        yield _simulated(client, directory, store)
    (directory / "ask.py").write_text(_CLIENT_SCRIPT)
    yield _next_steps(directory, store)


def _next_steps(directory: Path, store: Path) -> Sheet:
    serve = [sys.executable, "-m", "decision", "serve", str(directory), "--store", str(store)]
    call = [sys.executable, str(directory / "ask.py"), "127.0.0.1:50051"]
    return Sheet(
        "6. Try it yourself",
        [
            f"Open {directory / 'report.html'} for the full backtest, with its charts.",
            f"Read {directory / 'german-credit' / 'policy.yaml'} to see the policy that decided the loans.",
            "To start the server again, run:",
            f"  {shlex.join(serve)}",
            "Then, in another terminal, run this short Python program to ask it for a decision:",
            f"  {shlex.join(call)}",
        ],
    )


def _as_reported(event: dict[str, Any], subject: str, inputs: dict[str, Any]) -> dict[str, Any]:
    """A stated event has the request's subject and ids unless it names others. A reported one must name them all."""
    return {
        "kind": event["kind"],
        "subject_id": event.get("subject", subject),
        "time": AS_OF - timedelta(hours=event["hours_ago"]),
        "amount": event.get("amount", 0),
        "ids": {name: inputs[name] for name in _IDS if name in inputs} | event.get("ids", {}),
    }


def _load_frauds(events: list[dict[str, Any]], policy: Path, store: Path) -> None:
    """A fraud is the outcome of a transaction, so each is loaded as a past request."""
    rows = [
        {"subject_id": each["subject_id"], "as_of": each["time"], "amount": 0, "was_fraud": True} | each["ids"]
        for each in events
    ]
    table = Table(pl.DataFrame(rows).with_columns(was_fraud_at="as_of"))
    with closing(Journal(store)) as journal:
        load_past_requests(journal, Namespace.of(Bundle.at(policy)), table, "demo")


def _simulated(client: Client, directory: Path, store: Path) -> Sheet:
    rows = []
    notes = [
        "Four fuller policies come as templates, which `decision init` copies for you.",
        f"Each now decides {_SIMULATED_ACCOUNTS} simulated accounts, and the table counts the actions that it chose.",
    ]
    for name, book in BOOKS.items():
        requests = {
            f"simulated-{name}-{index}": each for index, each in enumerate(book.requests(_SIMULATED_ACCOUNTS, seed=1))
        }
        events = [
            _as_reported(event, subject, each["inputs"])
            for subject, each in requests.items()
            for event in each["events"]
            for _ in range(event["times"])
        ]
        without_errors(client.record_events(each for each in events if each["kind"] != "was_fraud"))
        if frauds := [each for each in events if each["kind"] == "was_fraud"]:
            _load_frauds(frauds, directory / name, store)
        calls = (
            {"policy": name, "inputs": each["inputs"], "subject_id": subject, "as_of": AS_OF}
            for subject, each in requests.items()
        )
        decisions = without_errors(client.decide_batch(calls))
        counts = Counter(decision.action for decision in decisions)
        rows.append([name, *(str(counts[action] or "-") for action in ACTIONS)])

    return Sheet("5. Decide other kinds of account", notes, ["Policy", *ACTIONS], rows)
