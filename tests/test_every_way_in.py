"""The same account gets the same decision, to the last bit, however it is asked for."""

import json
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.server.lifecycle.child import running_server
from tests.server.calls import http

pytestmark = pytest.mark.slow
COUNT = 60


@pytest.fixture(scope="module")
def store_file(tmp_path_factory):
    return tmp_path_factory.mktemp("ways") / "journal.db"


@pytest.fixture(scope="module")
def server(store_file):
    with running_server([shipped(name) for name in BOOKS], store_file, "--http", "127.0.0.1:0") as running:
        yield running


def simulated_accounts(policy, seed):
    """Each has its own time, so a way in that ignores `as_of` gets the rules on hours wrong."""
    frame = BOOKS[policy.name].draw(COUNT, seed)
    hours = np.random.default_rng(seed).integers(1, 24 * 7, COUNT).tolist()
    today = datetime.now(UTC).replace(microsecond=0)
    inputs = frame.select(name for name in frame.columns if name in policy.definition.spec.inputs)
    missing = dict.fromkeys(policy.definition.spec.inputs.keys() - inputs.columns)
    return inputs.with_columns(**missing), [today - timedelta(hours=each) for each in hours]


def wait_if_the_hour_is_about_to_change():
    seconds_left = 3600 - time.time() % 3600
    if seconds_left < 20:
        time.sleep(seconds_left)


def as_inputs(frame):
    return [{key: value for key, value in row.items() if value is not None} for row in frame.to_dicts()]


def essentials(made):
    return made.option, made.expected_value, [reason.text for reason in made.reasons]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", BOOKS)
def test_every_way_in_gives_the_same_answer(name, seed, server, store_file, tmp_path, cli):
    policy = decision.load(shipped(name))
    frame, times = simulated_accounts(policy, seed)
    accounts = as_inputs(frame)
    alone = [policy.decide(account, as_of=at, events=[]) for account, at in zip(accounts, times, strict=True)]
    expected = list(map(essentials, alone))
    assert len({each.option for each in alone}) > 1

    history = pl.DataFrame([each.history for each in alone], infer_schema_length=None)
    table = policy.decide_table(frame.with_columns(*history, as_of=pl.Series(times)))
    assert table.select("option", "expected_value").rows() == [each[:2] for each in expected]

    def with_own_ids(way):
        """Otherwise the accounts that one way logs would be history for the next."""
        return frame.with_columns(pl.col(each) + f" {way} {name} {seed}" for each in policy.definition.spec.ids)

    def batch(**options):
        subjects = pl.Series([f"batch {name} {seed} {row}" for row in range(COUNT)])
        with_own_ids("batch").with_columns(as_of=pl.Series(times), subject_id=subjects).write_parquet(
            tmp_path / "in.parquet"
        )
        decision.batch(policy, tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
        return pl.read_parquet(tmp_path / "out.parquet").select("option", "expected_value", "reasons").rows()

    def requests(way, **fields):
        return [
            {"policy": name, "inputs": account, "as_of": at, "subject_id": f"{way} {name} {seed} {row}", **fields}
            for row, (account, at) in enumerate(zip(as_inputs(with_own_ids(way)), times, strict=True))
        ]

    def by_http(request):
        body = json.dumps(request | {"as_of": request["as_of"].isoformat()}, default=str)
        status, reply = http(server.also["http"], "/v1/decide", body)
        assert status == 200, reply
        made = reply["decision"]
        return made["option"], made.get("expected_value"), [reason["text"] for reason in made.get("reasons", [])]

    with decision.Client(server.address) as client:
        ways = {
            "Decide": lambda some: [essentials(client.decide(**each)) for each in some],
            "DecideBatch": lambda some: list(map(essentials, client.decide_batch(some))),
            "HTTP": lambda some: list(map(by_http, some)),
        }
        assert batch() == expected
        for way, ask in ways.items():
            assert ask(requests(way, dry_run=True)) == expected, way

        # A logged decision also goes by the real clock, so these are compared with one another and with a replay.
        wait_if_the_hour_is_about_to_change()
        logged = batch(store=store_file)
        for way, ask in ways.items():
            assert ask(requests(way)) == logged, way
    if name != "collections":  # whose calling hours are the only rules that read the real clock
        assert logged == expected
    cli("replay", name, "--store", store_file)  # it exits with 1 if any decision differs
