from types import SimpleNamespace

import pytest
import trustme
from ruamel.yaml import YAML

from tests.deployment.pods import Image, Pod
from tests.programs import ROOT, output, run


@pytest.fixture(scope="session")
def manifests(programs):
    built = YAML(typ="safe").load_all(output(run("kubectl", "kustomize", ROOT / "k8s")))
    return {(each["kind"], each["metadata"]["name"]): each for each in built}


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def credentials(tmp_path_factory, cli):
    folder, authority = tmp_path_factory.mktemp("credentials"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    issued, callers = authority.issue_cert("127.0.0.1"), folder / "callers.yaml"
    token = cli("token", "loans", "--callers", callers, "--operations", "*", "--policies", "*").strip()
    tls = {"tls.crt": issued.cert_chain_pems[0].bytes().decode(), "tls.key": issued.private_key_pem.bytes().decode()}
    secrets = {"decision-tls": tls, "decision-callers": {"callers.yaml": callers.read_text()}}
    return SimpleNamespace(ca=folder / "ca.crt", token=token, secrets=secrets)


@pytest.fixture(scope="session")
def new_pod(manifests, image, credentials, tmp_path_factory):
    def make(kind, name, store):
        secrets = credentials.secrets | {"decision-store": {"url": store}}
        return Pod(manifests[kind, name], image, manifests, secrets, tmp_path_factory.mktemp("pod"))

    return make


@pytest.fixture(scope="session")
def applicant():
    """An adult whom the deployed policy approves."""
    policy = YAML(typ="safe").load(ROOT / "k8s" / "policy" / "policy.yaml")
    return policy["tests"][0]["inputs"] | {"age_in_years": 40}
