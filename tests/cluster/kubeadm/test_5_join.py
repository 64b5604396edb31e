"""csr_approve, and what kubeadm must still be able to do after a rotation."""

import pytest

from lab import faults, plays
from lab.pods import workloads
from tests.support.helpers import Play
from tests.support.repairing import repair


def test_a_node_joins_and_runs_pods(cluster, addons):
    cluster.join(cluster["w2"])
    cluster.spare = ()
    assert not cluster.reaches_kubelet("w2")
    options = {"csr_approve_kubeconfig": "/etc/kubernetes/admin.conf", "csr_approve_delegates": ["m1"]}
    output = (
        Play("kubetrust.pki.approve", plays.inventory(cluster), "--limit=w2", "--become", **options).finish().output
    )
    assert "w2: approved serving CSR" in output
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "m3", "w1", "w2"]
    addons.wait_until_working("network", "dns", seconds=30)


@pytest.mark.long
def test_kubeadm_renews_and_upgrades(cluster, addons):
    m1 = cluster["m1"]
    m1.run("kubeadm", "certs", "renew", "all")
    faults.wait_until_served(m1)
    assert "w2" in m1.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "get", "nodes")
    assert "SUCCESS!" in cluster.upgrade_in_place(m1)
    # kubeadm restarts no component whose manifest stays the same, so one may still use its former certificate.
    repair(cluster, "restarts")
    addons.wait_until_working()
