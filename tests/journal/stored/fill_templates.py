"""Fills the store at the address given, with all four templates and with all that schema 2 let callers get wrong.

It runs only under commit 6e2c0e6, which wrote the `templates` files beside it. The accounts are simulated.
"""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

import decision
from decision.authoring.templates import TEMPLATES, shipped
from decision.demo.books import AS_OF, BOOKS
from decision.server.lifecycle.child import running_server

store, heads = sys.argv[1:]
CLEAR = {"concern": False, "documents_arrive": False}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "decision", *map(str, arguments), "--store", store], check=True)


def year(number):
    return datetime(number, 1, 5, 18, tzinfo=UTC)


with running_server(list(map(shipped, TEMPLATES)), store) as server, decision.Client(server.address) as client:
    first = {}
    for name in TEMPLATES:
        accounts = [each["inputs"] for each in BOOKS[name].requests(60, seed=7)]
        first[name] = accounts[0]
        for number, inputs in enumerate(accounts):
            made = client.decide(name, inputs, subject_id=f"{name}-{number % 20}", account_id="1", as_of=AS_OF)
            if made.plan:
                findings = made.plan[number % len(made.plan)].observed
                client.decide(name, previous_decision_id=made.id, observed=findings, as_of=AS_OF)
            elif made.channel:
                client.record_event("confirm" if number % 2 else "release", decision_id=made.id)
            elif number % 5 == 0 and name in ("origination", "fraud"):
                client.record_override(made.id, "review", "analyst", "a doubt", as_of=AS_OF)
    sound = first["origination"] | {"fraud_alert": False, "documents_complete": True, "late_payments": 0}
    assert client.decide("origination", sound | {"age": 17}, subject_id="minor", as_of=year(1970)).action == "approve"
    review = client.decide("origination", sound | {"fraud_alert": True}, subject_id="twins")
    for concern in (True, False):
        client.decide("origination", previous_decision_id=review.id, observed=CLEAR | {"concern": concern})
    client.decide("fraud", first["fraud"], subject_id="far ahead", as_of=year(2199))
    for subject in ("9001.0", "9002.0", "9003.0"):
        client.decide("retention", first["retention"], subject_id=subject, as_of=AS_OF)
        client.record_event("cease", subject_id=subject, account_id="7.0")
    client.record_event("cease", subject_id="lifted ahead")
    client.record_event("cease_lifted", subject_id="lifted ahead", time=year(2150))
    client.record_event("call", subject_id="called ahead", time=year(2150))

command("erase", "9002.0")
command("hold", "9003.0", "--why", "case 1")
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch, "limited")
    subprocess.run([sys.executable, "-m", "decision", "init", folder, "--template", "collections"], check=True)
    with (folder / "policy.yaml").open("a") as file:
        file.write("limits: {agents: {count: [call, review], at_most: 8}}\n")
    accounts = BOOKS["collections"].draw(40, seed=8).with_columns(subject_id=pl.format("run-{}", pl.int_range(40)))
    accounts.write_parquet(Path(scratch, "in.parquet"))
    command(
        "batch",
        folder,
        Path(scratch, "in.parquet"),
        "--output",
        Path(scratch, "out.parquet"),
        "--as-of",
        AS_OF.isoformat(),
    )
    made = pl.read_parquet(Path(scratch, "out.parquet")).filter(option="specialist")["decision_id"]
    with running_server([folder], store) as server, decision.Client(server.address) as client:
        for key in made:
            client.decide("limited", previous_decision_id=key, observed={"found_hardship": True}, as_of=AS_OF)
command("verify", "--export-heads", heads)
