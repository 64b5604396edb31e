"""What must hold on every supported version. `make matrix` runs it on each."""

import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from lab import PROJECT, faults, pki, plays
from lab.host import run, wait_for
from lab.interposer import Interposer
from lab.simulated import Kubelets
from tests.support.helpers import EXAMPLES, Play, approve, codes, module, preflight, works, write_json

OPENSHIFT = [
    f"system:serviceaccount:{space}:node-bootstrapper"
    for space in ("openshift-infra", "openshift-machine-config-operator")
]


@pytest.fixture(scope="module", autouse=True)
def _others_may_ask(cluster):
    cluster.bind("system:node-bootstrapper", group="others")


@pytest.mark.long
def test_a_real_kubelet_joins_through_the_role(cluster):
    cluster.start_kubelet("w1")
    Play(
        "kubetrust.pki.approve", plays.inventory(cluster), "--limit=w1", csr_approve_kubeconfig=cluster.admin_kubeconfig
    ).finish()
    assert works(cluster, "w1")


@pytest.mark.parametrize("user", OPENSHIFT)
def test_openshifts_requestors_with_an_old_kubelets_csr_and_no_lease(cluster, user):
    old_names = [pki.x509.DNSName(""), *(["169.254.1.1"] if cluster.minor < 18 else [])]
    with Kubelets(cluster, ["n0"], bootstrapper=(user, "others"), has_leases=False, extra_names=old_names) as kubelets:
        kubelets.start()
        result = approve(cluster, ["n0"])
        assert result["findings"] == [] and len(result["approved"]) == 2
        assert approve(cluster, ["n0"])["nodes"]["n0"]["done"]


def test_system_admin_must_be_named(cluster):
    with Kubelets(cluster, ["n0"], bootstrapper=("system:admin", "others")) as kubelets:
        kubelets.start()
        wait_for(cluster.csr_states, "the client CSR")
        result = approve(cluster, ["n0"], wait_timeout=1)
        assert codes(result) == ["csr_refused"] and "bootstrap_users" in result["msg"]
        assert approve(cluster, ["n0"], bootstrap_users=["system:admin"])["nodes"]["n0"]["done"]


def test_a_server_without_the_lease_api(cluster):
    with Interposer(cluster, lambda request: (404, {}) if "coordination" in request.path else None) as between:
        with Kubelets(cluster, ["n0"], has_leases=False) as kubelets:
            kubelets.start()
            assert approve(cluster, ["n0"], kubeconfig=between.kubeconfig)["nodes"]["n0"]["done"]
        assert codes(approve(cluster, ["n0"], kubeconfig=between.kubeconfig, wait_timeout=3)) == ["stale_ready"]


def test_callers_are_identified(cluster):
    path = "/etc/kubernetes/bootstrap-kubelet.conf"
    host = cluster["w2"]
    for token, identity in ((cluster.bootstrap_token, "system:bootstrap:labtok"), ("labtok.0000000000000000", None)):
        host.write(path, yaml.dump(cluster.kubeconfig({"token": token})))
        result = module("kubeconfig_verify", host, path=path)
        assert (result["identity"] or {}).get("username") == identity and codes(result) == (
            [] if identity else ["unauthorized"]
        )
    host.path(path).unlink()
    assert (
        module("kubeconfig_verify", cluster["m1"], path="/etc/kubernetes/admin.conf")["identity"]["username"]
        == "kubernetes-admin"
    )


@pytest.mark.long
def test_preflight_and_repair(cluster):
    with faults.undone_afterwards(cluster):
        faults.dangle_user(cluster["m2"])
        faults.reissue(cluster["m2"], "apiserver", without=["api.lab.test"], days=(-360, 5))
        faults.reissue(cluster["m2"], "etcd/peer", ca="etcd/ca", days=(-360, 5))
        faults.wait_until_served(cluster["m2"])
        options = {"cert_preflight_ignore": ["not_loopback"]}  # kubeadm's own choice before 1.19
        broken = preflight(cluster, "--limit=m2", succeeds=False, **options)
        assert broken.found == {("m2", code) for code in ("dangling_user", "san_missing", "expiring")}, broken.output
        Play(EXAMPLES / "repair.yml", plays.inventory(cluster), "--limit=m2").finish()
        assert preflight(cluster, "--limit=m2", succeeds=True, **options).found == set()


@pytest.mark.long
def test_a_rotation(cluster):
    authority = "/etc/kubernetes/pki/front-proxy-ca.crt"
    old = cluster["m1"].path(authority).read_text()
    wanted = {"cert_rotate_id": "matrix", "cert_rotate_authorities": "front_proxy", "cert_rotate_until": "retire"}
    # These control-plane nodes have no kubelet, so their components are restarted as services.
    options = {"cert_rotate_restart_tasks": EXAMPLES / "tasks/restart.yml", "cert_preflight_ignore": ["not_loopback"]}
    Play("kubetrust.pki.rotate", plays.inventory(cluster), **wanted, **options).finish()
    (new,) = {host.path(authority).read_text() for host in cluster.masters}
    published = cluster.api.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
    assert old not in new and published["data"]["requestheader-client-ca-file"].strip() == new.strip()


def examples_as_playbook(folder):
    def of_module(name):
        return yaml.safe_load(
            importlib.import_module(f"ansible_collections.kubetrust.pki.plugins.modules.{name}").EXAMPLES
        )

    documented = [yaml.safe_load(path.read_text()) for path in sorted((PROJECT / "plugins/filter").glob("[a-z]*.yml"))]
    filters = [task for one in documented for task in yaml.safe_load(one["EXAMPLES"])]
    # The first of kubeconfig_loopback's is for a master, and the second for a worker.
    on_master, on_worker = of_module("kubeconfig_loopback")
    tasks = {
        "localhost": of_module("csr_approve_wait"),
        "w1": [*of_module("kubeconfig_verify"), on_worker],
        "m1": [of_module("cert_san_verify")[0], on_master, *of_module("cluster_pki_info"), *filters],
    }
    return write_json(
        folder / "examples.yml", [{"hosts": host, "gather_facts": False, "tasks": own} for host, own in tasks.items()]
    )


def test_the_documented_examples_run(cluster, tmp_path):
    cluster.start_kubelet("w1")
    cluster.start_kubelet("w2")
    authority = faults.authority(cluster["m1"])
    variables = {
        "admin_kubeconfig": cluster.admin_kubeconfig,
        "api_endpoint": "https://api.lab.test",
        "certificate": pki.issue("x", authority, names=["api.example.test", "192.0.2.9"]).pem,
        "kubeconfig": yaml.dump(cluster.kubeconfig({})),
        "csrs": [pki.csr_object("w9", "serving")],
    }
    output = Play(examples_as_playbook(tmp_path), plays.inventory(cluster), **variables).finish().output
    assert works(cluster, "w2")
    for text in (
        '"192.0.2.9"',
        '"10.96.0.1"',
        '"kubernetes.default.svc.cluster.local"',
        '"https://api.lab.test:443"',
        '"node": "w9"',
        '"msg": []',
    ):
        assert text in output

    (commands,) = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/ad-hoc.md").read_text(), re.DOTALL)
    shutil.copy(plays.inventory(cluster), tmp_path / "inventory")
    environment = os.environ | {
        "KUBECONFIG": str(cluster.admin_kubeconfig),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    printed = run("sh", "-ec", f"cd {tmp_path}\n{commands}", env=environment)
    assert len(re.findall(r"\| (?:SUCCESS|CHANGED)", printed)) == 10


@pytest.mark.long
def test_joining_is_judged_by_what_this_versions_kubeadm_sets_up(cluster):
    m1, renewals = cluster["m1"], "clusterrolebinding/kubeadm:node-autoapprove-certificate-rotation"
    options = {"cert_preflight_ignore": ["not_loopback"]}

    def stored():
        kinds = "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,secrets"
        items = json.loads(cluster.kubectl("get", kinds, "--all-namespaces", "--output=json"))["items"]
        return {(item["kind"], item["metadata"]["name"], item["metadata"].get("namespace", "")) for item in items}

    before = stored()
    try:
        m1.run("kubeadm", "init", "phase", "bootstrap-token", "--config=/tmp/kubeadm.yaml")
        # This phase stores both ConfigMaps. Some versions then wait for a Node, which this host does not have.
        m1.run("sh", "-c", "timeout 10 kubeadm init phase upload-config all --config=/tmp/kubeadm.yaml || true")
        for kind, name, namespace in stored() - before:
            if kind == "Secret":  # This cluster's controller-manager does not sign cluster-info.
                cluster.kubectl("delete", kind, name, f"--namespace={namespace}")
        assert preflight(cluster, "--limit=m1", succeeds=True, **options).found == set()

        cluster.kubectl("delete", renewals)
        findings = preflight(cluster, "--limit=m1", succeeds=False, **options).report["findings"]
        (fix,) = (finding["fix"] for finding in findings if finding["code"] == "renewal_broken")
        m1.run("sh", "-c", fix.removeprefix("On m1, run: "))
        assert cluster.kubectl("get", renewals)

        if cluster.minor >= 18:  # From that version an approver needs a right for each signer.
            cluster.kubectl("delete", renewals, "clusterrolebinding/kubeadm:node-autoapprove-bootstrap")
            cluster.kubectl("create", f"--filename={EXAMPLES / 'approver-role.yml'}")
            cluster.bind("kubetrust-approver", group="approvers")
            assert preflight(cluster, "--limit=m1", succeeds=True, **options).found == set()
    finally:
        for kind, name, namespace in stored() - before:
            cluster.kubectl("delete", kind, name, f"--namespace={namespace}")
