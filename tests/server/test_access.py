import ssl
from contextlib import suppress
from queue import SimpleQueue

import psutil
import pytest
import trustme

import decision
from decision.server.access import OPERATIONS, add_token
from decision.server.http import PATHS
from decision.server.lifecycle.child import running_server
from tests.server.calls import eventually, http

POLICY = "account-treatment"


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self.ca = trustme.CA()
        self.pem = folder / "ca.pem"
        self.ca.cert_pem.write_to_path(self.pem)

    def issue(self, name):
        issued = self.ca.issue_cert(name)
        files = {"cert": self.folder / f"{name}.pem", "key": self.folder / f"{name}.key"}
        issued.cert_chain_pems[0].write_to_path(files["cert"])
        issued.private_key_pem.write_to_path(files["key"])
        return files

    def serving(self):
        own = self.issue("127.0.0.1")
        return "--tls-cert", own["cert"], "--tls-key", own["key"], "--http", "127.0.0.1:0", "--reload-every", "0.1"

    def context(self, cert=None, key=None):
        context = ssl.create_default_context(cafile=self.pem)
        if cert:
            context.load_cert_chain(cert, key)
        return context


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, treatment_text, conformance):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "policy.yaml").write_text(treatment_text)
    scopes = {"admin": (["*"], ["*"]), "lender": (["*"], ["loan-offer"]), "dialer": (["Decide"], [POLICY])}
    authority = Authority(folder)
    tokens = {name: add_token(folder / "callers.yaml", name, *scope) for name, scope in scopes.items()}
    options = "--callers", folder / "callers.yaml", *authority.serving()
    with running_server([folder, conformance / "loan-offer.yaml"], folder / "j.db", *options) as server:
        yield server, authority, tokens


@pytest.fixture
def as_caller(guarded):
    server, authority, tokens = guarded
    return lambda name: decision.Client(server.address, token=tokens.get(name, name), ca=authority.pem)


def test_no_operation_is_open_to_a_stranger(guarded, as_caller):
    server, authority, tokens = guarded
    assert {*PATHS.values(), "DecideStream"} == set(OPERATIONS)
    for path in PATHS:
        for proof in ({}, {"authorization": "Bearer wrong"}, {"authorization": f"Basic {tokens['admin']}"}):
            assert http(server.also["http"], path, {}, proof, authority.context())[0] == 401
    for token in (None, "wrong"):
        with as_caller(token) as client, pytest.raises(decision.AccessError, match=r"token|TOKEN"):
            client.list_policies()
    with (
        decision.Client(server.address, timeout=0.5, token=tokens["admin"]) as plain,
        pytest.raises(decision.ServiceError),
    ):
        plain.list_policies()
    stored = (authority.folder / "callers.yaml").read_text()
    assert not any(token in stored for token in tokens.values())


def test_the_caller_is_logged_and_has_request_ids_of_its_own(as_caller, account):
    with as_caller("admin") as admin, as_caller("dialer") as dialer:
        made = [client.decide(POLICY, account, request_id="same") for client in (admin, dialer)]
        assert [admin.get_decision(each.id).caller for each in made] == ["admin", "dialer"]
        assert (
            admin.get_decision(admin.record_override(made[1].id, "block", "who", "why", "because").id).caller == "admin"
        )
        with pytest.raises(decision.AccessError, match="may not call GetDecision"):
            dialer.get_decision(made[1].id)


def test_no_operation_reaches_another_policy(guarded, as_caller, account):
    server, authority, tokens = guarded
    with as_caller("admin") as admin, as_caller("lender") as lender:
        theirs = admin.decide(POLICY, account, subject_id="s").id
        for attempt in (
            lambda: lender.decide(POLICY, account),
            lambda: lender.decide("", previous_decision_id=theirs, observed={"flagged": True}),
            lambda: lender.decide("loan-offer", previous_decision_id=theirs),
            lambda: lender.get_decision(theirs),
            lambda: lender.explain(theirs),
            lambda: lender.check_contact(theirs),
            lambda: lender.record_outcome(theirs, {"profit": 1}),
            lambda: lender.record_override(theirs, "approve", "who", "why"),
            lambda: lender.record_event("release", decision_id=theirs),
            lambda: lender.record_event("cease_lifted", subject_id="s"),
            lambda: list(lender.list_decisions(policy=POLICY)),
        ):
            with pytest.raises(decision.AccessError):
                attempt()
        results = lender.decide_batch([{"policy": POLICY, "inputs": account}, {"previous_decision_id": theirs}])
        assert all(isinstance(each, decision.AccessError) for each in results)
        assert list(lender.list_decisions()) == list(lender.list_decisions(subject_id="s")) == []
        assert [each.name for each in lender.list_policies()] == ["loan-offer"]
    proof = {"authorization": f"Bearer {tokens['lender']}"}
    assert http(server.also["http"], "/v1/get-decision", {"id": theirs}, proof, authority.context())[0] == 403


def test_a_stream_needs_its_own_permission_and_keeps_to_the_callers_policies(as_caller, account):
    requests = [{"policy": POLICY, "inputs": account}]
    for name, cause in ((None, "needs a token"), ("wrong", "not valid"), ("dialer", "may not call DecideStream")):
        with as_caller(name) as client, pytest.raises(decision.AccessError, match=cause):
            list(client.decide_stream(requests))
    with as_caller("lender") as lender, as_caller("admin") as admin:
        assert [type(each) for each in lender.decide_stream(requests)] == [decision.AccessError]
        (made,) = admin.decide_stream(requests)
        assert admin.get_decision(made.id).caller == "admin"


def test_a_token_that_is_revoked_ends_its_open_stream(guarded, as_caller, account):
    def is_let_in():
        with suppress(decision.AccessError):
            return bool(client.list_policies())
        return False

    path = guarded[1].folder / "callers.yaml"
    before = path.read_text()
    queue = SimpleQueue()
    with as_caller(add_token(path, "consumer", ["*"], ["*"])) as client, as_caller("admin") as admin:
        eventually(is_let_in)
        results = client.decide_stream(iter(queue.get, None))
        queue.put({"policy": POLICY, "inputs": account, "subject_id": "revoked"})
        first = next(results)
        path.write_text(before)
        eventually(lambda: not is_let_in())
        queue.put({"policy": POLICY, "inputs": account, "subject_id": "revoked"})
        with pytest.raises(decision.AccessError, match="not valid"):
            next(results)
        assert [each.id for each in admin.list_decisions(subject_id="revoked")] == [first.id]
    queue.put(None)


def test_tokens_come_and_go_without_a_restart(guarded, as_caller, cli):
    def is_let_in():
        with suppress(decision.AccessError), as_caller(token) as client:
            return bool(client.list_policies())
        return False

    path = guarded[1].folder / "callers.yaml"
    before = path.read_text()
    assert "needs --operations" in cli("token", "new", "--callers", path, status=1)
    assert "did you mean 'Decide'" in cli(
        "token", "new", "--callers", path, "--operations", "decide", "--policies", "*", status=1
    )
    token = cli("token", "new", "--callers", path, "--operations", "ListPolicies", "--policies", "*")
    assert "has other operations" in cli("token", "new", "--callers", path, "--operations", "*", status=1)
    eventually(is_let_in)
    path.write_text(before)
    eventually(lambda: not is_let_in())


@pytest.mark.parametrize("with_callers", [False, True])
def test_mutual_tls_names_the_caller_and_takes_up_a_renewed_certificate(
    with_callers, policy_file, tmp_path, tmp_path_factory, account
):
    authority, stranger = (Authority(tmp_path_factory.mktemp("ca")) for _ in range(2))
    ours = authority.issue("dialer.bank")
    unlisted = authority.issue("other.bank")
    forged = stranger.issue("dialer.bank")
    (callers := tmp_path / "callers.yaml").write_text(
        "callers: {dialer: {certificates: [dialer.bank], operations: '*', policies: '*'}}"
    )
    options = "--client-ca", authority.pem, *authority.serving(), *(("--callers", callers) if with_callers else ())
    with running_server([policy_file], tmp_path / "j.db", *options) as server:

        def by_http(trusted, files):
            with suppress(OSError):
                return http(
                    server.also["http"],
                    "/v1/decide",
                    {"policy": POLICY, "inputs": account},
                    {},
                    trusted.context(**files),
                )[0]

        def by_grpc(trusted, files):
            with (
                suppress(decision.DecisionError),
                decision.Client(server.address, 1, ca=trusted.pem, **files) as client,
            ):
                return client.decide(POLICY, account)

        assert (by_http(authority, ours), by_http(authority, unlisted)) == (200, 401 if with_callers else 200)
        assert bool(by_grpc(authority, unlisted)) != with_callers
        assert not any(call(authority, files) for call in (by_http, by_grpc) for files in ({}, forged))
        with decision.Client(server.address, ca=authority.pem, **ours) as client:
            client.decide(POLICY, account)
            first, *_, last = client.list_decisions()
            assert first.caller == last.caller == ("dialer" if with_callers else "dialer.bank")
        for kind, path in stranger.issue("127.0.0.1").items():
            path.replace(authority.folder / f"127.0.0.1.{'pem' if kind == 'cert' else 'key'}")
        eventually(lambda: by_http(stranger, ours) == 200 and by_grpc(stranger, ours))
        assert not by_http(stranger, forged)


def test_a_replacement_worker_uses_the_credentials_in_force_while_their_files_are_broken(policy_file, tmp_path, cli):
    def is_let_in(token):
        with (
            suppress(decision.DecisionError),
            decision.Client(server.address, 1, token=token, ca=authority.pem) as client,
        ):
            return bool(client.list_policies())
        return False

    authority = Authority(tmp_path)
    callers = tmp_path / "callers"
    log = tmp_path / "log"
    revoked = add_token(callers, "old", ["*"], ["*"])
    options = "--callers", callers, *authority.serving(), "--workers", 2
    with log.open("w") as stderr, running_server([policy_file], tmp_path / "j.db", *options, stderr=stderr) as server:
        token = add_token(tmp_path / "next", "new", ["*"], ["*"])
        (tmp_path / "next").replace(callers)
        eventually(lambda: log.read_text().count("the callers were reloaded") >= 2)
        callers.write_text("callers: [")
        (tmp_path / "127.0.0.1.key").write_text("not a key")
        for child in psutil.Process(server.process.pid).children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()
        eventually(lambda: is_let_in(token), "a replacement answers")
        assert not is_let_in(revoked)
        assert "the callers on disk cannot be used" in log.read_text()
    cold_start = "serve", policy_file, "--store", tmp_path / "j.db", "--listen", "127.0.0.1:0", "--callers", callers
    assert "not valid YAML" in cli(*cold_start, "--workers", 2, status=1)


def test_the_network_is_refused_without_tls_and_authentication(policy_file, tmp_path, cli):
    serve = ("serve", policy_file, "--store", tmp_path / "j.db")
    tls = Authority(tmp_path).serving()[:4]
    assert "needs TLS (--tls-cert, --tls-key) and authentication" in cli(*serve, "--listen", "0.0.0.0:0", status=1)
    assert "needs authentication" in cli(*serve, "--http", "0.0.0.0:0", *tls, status=1)
    assert "needs TLS" in cli(*serve, "--listen", "0.0.0.0:0", "--callers", "callers.yaml", status=1)
    assert "must be PEM" in cli(
        *serve, "--listen", "127.0.0.1:0", "--tls-cert", tls[1], "--tls-key", policy_file, status=1
    )
    with pytest.raises(decision.ServiceError, match="only over TLS"):
        decision.Client("decision.invalid:50051", token="secret")
