"""What can be known of the manifests without a cluster."""

import json

import kubernetes_validate
import pytest

from decision.server.settings import DRAIN_SECONDS
from tests.deployment.pods import pod_template

SERVER = "Deployment", "decision"
WORKLOADS = [SERVER, ("Job", "decision-migrate"), ("CronJob", "decision-backtest")]


def selected(manifests, labels):
    return [each for each in WORKLOADS if labels.items() <= pod_template(manifests[each])["metadata"]["labels"].items()]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_manifest_fits_the_kubernetes_schemas(manifests, version):
    checked = {kubernetes_validate.validate(each, version, strict=True) for each in manifests.values()}
    assert checked == {version}


def test_the_schemas_catch_a_misspelt_field(manifests):
    misspelt = json.loads(json.dumps(manifests[SERVER]).replace("readOnlyRootFilesystem", "readonlyRootFilesystem"))
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, "1.37", strict=True)


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda each: each[0])
def test_pods_have_no_privileges(manifests, image, workload):
    pod = pod_template(manifests[workload])["spec"]
    context = pod["securityContext"]
    assert context["runAsNonRoot"] and image.user == f"{context['runAsUser']}:{context['runAsGroup']}"
    assert pod["automountServiceAccountToken"] is False
    assert pod["containers"][0]["securityContext"] == {
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }


def test_secrets_are_only_referred_to_and_nothing_is_insecure(manifests):
    assert "Secret" not in {kind for kind, _ in manifests}
    assert "--allow-insecure" not in json.dumps(list(manifests.values()))


def test_the_policies_fit_in_a_config_map(manifests):
    assert sum(len(text.encode()) for text in manifests["ConfigMap", "decision-policies"]["data"].values()) < 2**20


def test_services_and_the_budget_select_the_server_and_no_job(manifests):
    ports = {each["name"] for each in pod_template(manifests[SERVER])["spec"]["containers"][0]["ports"]}
    for name in ("decision", "decision-headless"):
        service = manifests["Service", name]["spec"]
        assert selected(manifests, service["selector"]) == [SERVER]
        assert {each["targetPort"] for each in service["ports"]} <= ports - {"probes", "metrics"}
    budget = manifests["PodDisruptionBudget", "decision"]["spec"]
    assert selected(manifests, budget["selector"]["matchLabels"]) == [SERVER]


def test_the_autoscaler_alone_sets_the_replicas(manifests):
    target = manifests["HorizontalPodAutoscaler", "decision"]["spec"]["scaleTargetRef"]
    assert "replicas" not in manifests[target["kind"], target["name"]]["spec"]


def test_every_pod_is_closed_but_to_the_servers_callers(manifests):
    closed, opened = (manifests["NetworkPolicy", name]["spec"] for name in ("decision", "decision-callers"))
    assert selected(manifests, closed["podSelector"]["matchLabels"]) == WORKLOADS
    assert closed["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in closed
    assert selected(manifests, opened["podSelector"]["matchLabels"]) == [SERVER]
    assert "app.kubernetes.io/name" not in json.dumps(opened["ingress"])  # which no caller would have


def test_a_pod_has_time_to_drain(manifests):
    pod = pod_template(manifests[SERVER])["spec"]
    pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + DRAIN_SECONDS
