"""Every public function documents its parameters, and has an example that runs."""

import inspect

import pytest

import decision
import decision.spark
from decision.server.lifecycle.child import running_server
from tests.examples import ROOT, run_example


def public_functions():
    for name in decision.__all__:
        found = getattr(decision, name)
        if inspect.isfunction(found):
            yield found
        elif not issubclass(found, Exception):
            yield found
            yield from (each for name, each in vars(found).items() if inspect.isfunction(each) and name[0] != "_")
    yield decision.spark.decide


# These belong to the journal, the server and the batches, and the manual does not show them.
INTERNAL = {"Decision.terms_of", "Decision.scores_of", "Decision.rules_against", "Decision.with_option"}
PUBLIC = [each for each in public_functions() if each.__qualname__ not in INTERNAL]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    policies = [ROOT / "policies" / name for name in ("origination", "collections", "fraud")]
    store = tmp_path_factory.mktemp("examples") / "journal.db"
    with running_server(policies, store) as server, decision.Client(server.address) as connected:
        yield connected


@pytest.mark.parametrize("function", PUBLIC, ids=lambda each: each.__qualname__)
def test_each_parameter_is_documented(function):
    if function not in (decision.Decision, decision.Policy):  # users are given these, and never make one
        text = (function.__doc__ or "") + (function.__init__.__doc__ or "" if inspect.isclass(function) else "")
        names = inspect.signature(function).parameters.keys() - {"self"}
        assert text
        assert [name for name in names if f"{name}:" not in text] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [each for each in PUBLIC if each is not decision.spark.decide], ids=lambda each: each.__qualname__
)
def test_each_example_runs(function, request):
    names = {"client": request.getfixturevalue("client")} if function.__qualname__.startswith("Client") else {}
    run_example(function, **names)
