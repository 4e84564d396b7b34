import pytest

import decision
from decision.server.lifecycle.child import running_server

OUTCOMES = """
outcomes:
  defaulted: {type: boolean, tests: p_bad, after_days: 365}
  profit: {type: number, reward: true}
"""


@pytest.fixture(scope="session")
def treatment_text(conformance):
    return (conformance / "account-treatment.yaml").read_text() + OUTCOMES


@pytest.fixture
def policy_file(tmp_path, treatment_text):
    (tmp_path / "policy.yaml").write_text(treatment_text)
    return tmp_path / "policy.yaml"


@pytest.fixture(scope="module")
def server(tmp_path_factory, treatment_text, conformance, new_store):
    folder = tmp_path_factory.mktemp("server")
    (folder / "policy.yaml").write_text(treatment_text)
    with running_server([folder, conformance / "loan-offer.yaml"], new_store()) as running:
        yield running


@pytest.fixture
def client(server):
    with decision.Client(server.address) as connected:
        yield connected


@pytest.fixture
def account():
    return {"p_bad": 0.3, "exposure": 600, "monthly_margin": 20, "months_left": 24, "bankrupt": False}
