"""A cluster of one control-plane node, with no balancer and with self-signed kubelets. The tests build on each other."""

import pytest

from lab.addons.metrics import MetricsServer
from lab.host import NETWORK, succeeds, wait_for
from lab.pods import workloads
from lab.pods.cluster import PodsCluster
from tests.support.helpers import preflight
from tests.support.repairing import paste, repair


class PlainCluster(PodsCluster):
    """As `kubeadm init` makes it when it is given no endpoint."""

    @property
    def endpoint(self):
        return f"https://{self['m1'].address}:6443"

    def kubeadm_settings(self, host):
        settings = super().kubeadm_settings(host)
        settings["kubeadm_cluster"] |= {"apiServer": {}, "controlPlaneEndpoint": ""}
        settings["kubeadm_kubelet"] |= {"serverTLSBootstrap": False}
        return settings


@pytest.fixture(scope="session")
def cluster():
    with PlainCluster("moving", masters=1) as running:
        running.install()
        yield running


def is_verified(cluster, host):
    """As metrics-server verifies a kubelet."""
    command = ("curl", "-sS", "--cacert", "/etc/kubernetes/pki/ca.crt", f"https://{host.address}:10250/healthz")
    return succeeds(lambda: cluster["w1"].run(*command))


def test_kubelets_get_signed_certificates_which_outlive_an_upgrade(cluster):
    hosts = cluster.joined
    assert not any(is_verified(cluster, host) for host in hosts)
    output = repair(cluster, "serving_certificates").output
    assert output.index("m1: approved serving CSR") < output.rindex("w1: turn serverTLSBootstrap on")
    assert "kubetrust.pki.approve_renewals" in output and all(is_verified(cluster, host) for host in hosts)
    metrics = MetricsServer(cluster)
    metrics.install()
    wait_for(lambda: succeeds(metrics.ask), "the metrics API")
    cluster.upgrade_kubelet_config(cluster["w1"])
    assert "serverTLSBootstrap: true" in cluster["w1"].path("/var/lib/kubelet/config.yaml").read_text()
    assert repair(cluster, "serving_certificates").count("m1", "changed") == 0


def test_the_only_node_moves_and_an_upgrade_keeps_its_address(cluster):
    m1, old = cluster["m1"], cluster["m1"].address
    m1.address = f"{NETWORK}.{m1.number + 20}"
    m1.reboot()
    cluster["w1"].run("ip", "route", "replace", "10.244.11.0/24", "via", m1.address)
    output = preflight(cluster, succeeds=False).output
    following = output.partition("address_changed")[2].splitlines()
    paste(next(line for line in following if "ansible-playbook" in line)).finish()
    cluster.fetch_admin_kubeconfig()
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "w1"]
    assert old not in cluster.etcdctl(m1, "member", "list")
    assert old not in cluster.kubectl("get", "configmaps", "--all-namespaces", "--output=json")

    assert "SUCCESS!" in cluster.upgrade_in_place(m1)
    cluster.wait_until_whole()
    assert not any(old in path.read_text() for path in m1.path("/etc/kubernetes/manifests").iterdir())
    preflight(cluster, succeeds=True)
