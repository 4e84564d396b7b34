"""One server for the real loans and the four shipped policies."""

import json
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from decision.authoring.templates import shipped
from decision.client.client import Client
from decision.demo.books import AS_OF, BOOKS
from decision.demo.german_credit import GermanCredit, without_errors
from decision.errors import DataError
from decision.policy.text.schema import ACTIONS
from decision.server.lifecycle.child import running_server
from decision.sheets import Sheet

_SIMULATED_ACCOUNTS = 500


def run(directory: Path | None) -> Iterator[Sheet]:
    directory = directory or Path(tempfile.mkdtemp(prefix="decision-demo-"))
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise DataError(f"{directory} is not an empty folder")
    for name in ("german-credit", *BOOKS):
        shutil.copytree(shipped(name), directory / name, copy_function=shutil.copyfile)
    store = directory / "decision.db"
    loans = GermanCredit(directory / "german-credit")
    with running_server([directory], store) as server, Client(server.address, timeout=60) as client:
        yield _simulated(client)
        yield from loans.decide_and_judge(client, store, directory / "report.html")

    request = {"policy": "origination", "inputs": json.loads((directory / "origination" / "account.json").read_text())}
    serve = [sys.executable, "-m", "decision", "serve", str(directory), "--store", str(store)]
    call = ["grpcurl", "-plaintext", "-d", json.dumps(request), "127.0.0.1:50051", "decision.v1.DecisionService/Decide"]
    notes = [f"The policies, the journal and report.html are in {directory}. Start the server again:"]
    yield Sheet("Try it", [*notes, f"  {shlex.join(serve)}", "and call it:", f"  {shlex.join(call)}"])


def _simulated(client: Client) -> Sheet:
    rows = []
    notes = []
    for name, book in BOOKS.items():
        requests = {
            f"simulated-{name}-{index}": each for index, each in enumerate(book.requests(_SIMULATED_ACCOUNTS, seed=1))
        }
        events = [
            {"kind": event["kind"], "subject_id": subject, "time": AS_OF - timedelta(hours=event["hours_ago"])}
            for subject, each in requests.items()
            for event in each["events"]
            for _ in range(event["times"])
        ]
        without_errors(client.record_events(events))
        calls = (
            {"policy": name, "inputs": each["inputs"], "subject_id": subject, "as_of": AS_OF}
            for subject, each in requests.items()
        )
        decisions = without_errors(client.decide_batch(calls))
        counts = Counter(decision.action for decision in decisions)
        rows.append([name, *(str(counts[action] or "-") for action in ACTIONS)])
        for decision in [each for each in decisions if each.adverse and name == "origination"][:1]:
            notes.append(
                f"One adverse decision there, '{decision.option}', gives: "
                + "; ".join(each.text for each in decision.reasons)
            )
    title = f"Simulated books: the four shipped policies each decide {_SIMULATED_ACCOUNTS} simulated accounts over gRPC"
    return Sheet(title, notes, ["Policy", *ACTIONS], rows)
