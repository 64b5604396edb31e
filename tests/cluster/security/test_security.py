"""What a security team asks for, on a cluster with pods. The tests build on each other."""

import re
import shutil

import pytest
import yaml

from lab import faults, pki
from lab.addons import Addons
from lab.api import Api
from lab.pods import workloads
from lab.pods.host import LOGIN, LOGIN_ID
from lab.site import ENDPOINT, PKI
from tests.support.helpers import preflight
from tests.support.pages import commands_of, in_a_shell
from tests.support.repairing import paste, repair

EVERYTHING = "cluster,front_proxy,etcd,service_account,encryption"
SECRETS = "/api/v1/namespaces/default/secrets"
POLICY = {"kubetrust_key_type": "ecdsa-p256", "kubetrust_leaf_days": 90}


@pytest.fixture(scope="session")
def cluster(pods_cluster):
    return pods_cluster


def key_and_days(host, name):
    text = host.run("openssl", "x509", "-noout", "-text", "-in", f"{PKI}/{name}.crt")
    leaf = pki.Pair.load(host.path(f"{PKI}/{name}.crt")).certificate
    return "NIST CURVE: P-256" in text, (leaf.not_valid_after_utc - leaf.not_valid_before_utc).days


def test_one_command_moves_to_ecdsa_and_90_days_and_kubeadm_keeps_to_it(cluster):
    m1, names = cluster["m1"], ("apiserver", "etcd/peer", "front-proxy-client", "apiserver-etcd-client")
    with workloads.outside_client(cluster) as calls:
        repair(cluster, "all", **POLICY)
    assert calls.refusals == []
    assert {key_and_days(host, name) for host in cluster.masters for name in names} == {(True, 90)}
    stored = cluster.api.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")["data"]["ClusterConfiguration"]
    assert yaml.safe_load(stored)["encryptionAlgorithm"] == "ECDSA-P256"

    before = faults.files_of(cluster)
    repair(cluster, "renew,restarts", **POLICY)
    assert faults.files_of(cluster) == before

    m1.run("kubeadm", "certs", "renew", "apiserver")
    faults.wait_until_served(m1)
    assert faults.files_of(cluster) != before and key_and_days(m1, "apiserver") == (True, 90)


def test_the_page_on_a_leak_ends_with_nothing_left_over(cluster):
    m1, own = cluster["m1"], f"/home/{LOGIN}/own.conf"
    shutil.copy(cluster.admin_kubeconfig, leaked := cluster.folder / "leaked.conf")
    old_ca = faults.authority(m1)
    addons = Addons(cluster).install()
    cluster.kubectl("delete", "jobs", "--all", "--namespace=addons")  # A Job's pod is never evicted.
    m1.run("kubeadm", "token", "create", "--ttl=0")
    planted = pki.issue("support", old_ca, organizations=["system:masters"], purposes=[pki.CLIENT])
    data = {"tls.crt": pki.b64(planted.pem), "tls.key": pki.b64(planted.key_pem)}
    cluster.api.call("POST", SECRETS, {"metadata": {"name": "cache"}, "data": data})
    m1.path("/etc/kubernetes/super-admin.conf").unlink()  # as after the first control-plane node was replaced

    blocks = commands_of("docs/leaked.md", cluster, NODE="m1", PERSON=LOGIN, AUTHORITIES=EVERYTHING)
    tokens, binding, plan, rotation, *afterwards = blocks
    planned = in_a_shell(tokens + binding + plan, cluster)
    assert "  Secret/default/cache: the user support in system:masters, from CN=kubernetes" in planned
    (entries,) = re.findall(r"-e cert_rotate_reissue=(\S+)", planned)
    assert set(entries.split(",")) == {"Secret/default/cache", "Secret/addons/prometheus"}
    blocked = in_a_shell(rotation.replace("KNOWN", "Secret/addons/prometheus"), cluster, succeeds=False)
    assert "Secret/default/cache holds a certificate" in blocked and cluster.api.get(f"{SECRETS}/cache")["data"] == data
    assert "Finish the rotation first" in repair(cluster, "bindings", succeeds=False).output
    cluster.api.call("DELETE", f"{SECRETS}/cache")
    paste(blocked, "Then:").finish()
    in_a_shell("".join(afterwards), cluster)
    m1.run(
        "kubeadm", "init", "phase", "kubeconfig", "super-admin", "--config=/root/kubeadm.yaml"
    )  # for the lab's clients
    cluster.fetch_admin_kubeconfig()
    addons["job"].restart()
    addons.wait_until_working()

    assert Api(leaked, ENDPOINT, ca_file=m1.path(f"{PKI}/ca.crt")).send("GET", "/api/v1/nodes")[0] == 401
    assert m1.run("kubectl", f"--kubeconfig={own}", "auth", "can-i", "*", "*").strip() == "yes"
    assert (m1.path(own).stat().st_uid, m1.path(own).stat().st_mode & 0o777) == (LOGIN_ID, 0o600)
    assert m1.run("kubeadm", "token", "list").strip() == ""
    folders = ("/etc/kubernetes", "/var/lib/kubetrust-pki")
    files = [path for host in cluster.joined for folder in folders for path in host.path(folder).rglob("*")]
    texts = {path: path.read_text() for path in files if path.is_file() and path.name != "rotation.json"}
    assert [path for path, text in texts.items() if faults.holds_something_of(old_ca, text)] == []
    audit = preflight(cluster, succeeds=True, playbook="kubetrust.pki.audit")
    assert {one["code"] for one in audit.report["findings"]} <= {"admin_credential", "lasting_token"}, audit.output
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "m3", "w1"]
