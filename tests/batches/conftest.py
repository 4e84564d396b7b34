import numpy as np
import polars as pl
import pytest

import decision

DIAL = """
policy: dial
inputs: {gain: {type: number}, region: {type: category, values: [north, south], default: north}}
history: {calls: {count: call, days: 7}}
decisions:
  step:
    options:
      wait: {action: no_action}
      call: {action: contact, channel: call}
utilities: {u: gain if step == "call" else 0}
rules:
  twice-a-week: {when: calls >= 2, forbid: [call]}
"""


@pytest.fixture
def dial(tmp_path):
    """A policy with a contact limit, and any more text."""

    def load(more=""):
        (tmp_path / "dial.yaml").write_text(DIAL + more)
        return decision.load(tmp_path / "dial.yaml")

    return load


@pytest.fixture
def treatment(tmp_path, conformance):
    def load(more=""):
        text = (conformance / "account-treatment.yaml").read_text().split("\ntests:")[0]
        region = "inputs:\n  region: {type: category, values: [north, south, east], default: north}\n"
        (tmp_path / "policy.yaml").write_text(text.replace("inputs:\n", region, 1) + "\n" + more)
        return decision.load(tmp_path / "policy.yaml")

    return load


@pytest.fixture(scope="session")
def accounts():
    """Simulated, for the treatment policy."""

    def draw(count, seed=0):
        rng = np.random.default_rng(seed)
        return pl.DataFrame(
            {
                "account_id": [f"{number:07}" for number in range(count)],
                "region": rng.choice(["north", "south", "east"], count),
                "p_bad": rng.beta(1, 4, count).round(4),
                "exposure": rng.lognormal(6.5, 0.8, count).round(2),
                "monthly_margin": rng.uniform(5, 40, count).round(2),
                "months_left": rng.integers(1, 36, count),
                "bankrupt": rng.random(count) < 0.1,
                "calls_this_week": rng.integers(0, 9, count),
            }
        )

    return draw


@pytest.fixture
def run(tmp_path):
    """Decides a frame through files, and gives the output and the summary."""

    def decide(policy, frame, **options):
        frame.write_parquet(tmp_path / "in.parquet")
        summary = decision.batch(policy, tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
        return pl.read_parquet(tmp_path / "out.parquet"), summary

    return decide
