"""cert_repair on the true cluster: break, see the preflight fail, repair, and ask kubectl or a pod.

The tests share one cluster, which each leaves sound, and the last ones take it apart.
"""

import re
import time

import pytest

from lab import ageing, faults, pki, plays
from lab.host import succeeds, wait_for
from lab.pods import workloads
from lab.pods.restoring import pids_of
from lab.site import PKI, SPARE_ENDPOINT
from tests.helpers import Play, accepts, preflight, secrets_in, token_from

HOME, KUBELET_PKI = "/etc/kubernetes", "/var/lib/kubelet/pki"
FRONT_PROXY = f"{PKI}/front-proxy-client.crt"


@pytest.fixture
def cluster(pods_cluster):
    return pods_cluster


def repair(cluster, actions, *arguments, succeeds=True, inventory=None, **variables):
    play = Play(
        "kubetrust.pki.repair",
        inventory or plays.inventory(cluster),
        *arguments,
        cert_repair_actions=actions,
        **variables,
    )
    return play.finish(succeeds=succeeds)


def expire_everything_and_reboot(cluster):
    name = f"kept-{time.time_ns()}"
    kept = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"data": "whole"}}
    workloads.apply(cluster, kept)
    for host in cluster.joined:
        ageing.age(host, *ageing.leaves_below(host.folder), master=cluster["m1"])
        host.reboot()
    assert not cluster.api.answers("/readyz")
    return name


def assert_recovered(cluster, config_map, nodes):
    cluster.fetch_admin_kubeconfig()
    assert workloads.nodes_that_run_pods(cluster) == nodes
    assert cluster.kubectl("get", "configmap", config_map, "--output=jsonpath={.data.data}") == "whole"


def test_each_action_with_no_client_refused(cluster):
    m1, m2, m3, w1 = cluster.joined
    faults.set_server(w1, f"{HOME}/kubelet.conf", "https://m1:6443")
    w1.path(f"{KUBELET_PKI}/kubelet-client-current.pem").unlink()
    ageing.age(w1, f"{KUBELET_PKI}/kubelet-server-current.pem", master=m1)
    w1.systemctl("restart", "kubelet")
    m1.run("kubeadm", "certs", "renew", "scheduler.conf")
    m2.write(f"{PKI}/sa.key", pki.private_pem(key := pki.new_key()))
    m2.write(f"{PKI}/sa.pub", m2.path(f"{PKI}/sa.pub").read_text() + pki.public_pem(key))
    ageing.age(m3, FRONT_PROXY, f"{PKI}/etcd/peer.crt", days=ageing.EXPIRING)
    path = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
    former = re.sub(
        r"(?<=authority-data: )\S+", pki.b64(pki.authority().pem), cluster.api.get(path)["data"]["kubeconfig"]
    )
    cluster.api.call("PATCH", path, {"data": {"kubeconfig": former}})
    names = {"cert_preflight_extra_names": ["more.lab.test"]}
    assert preflight(cluster, succeeds=False, **names).found >= {
        ("w1", "unreadable"), ("w1", "expired"), ("w1", "pinned_to_master"), ("m1", "stale_process"), ("m2", "sa_key_mismatch"),
        ("m3", "expiring"), ("m3", "san_missing"), ("(cluster)", "stale_cluster_object"),
    }  # fmt: skip

    before = faults.files_of(cluster)
    plan = repair(cluster, "all", "--check", cert_repair_extra_names=["more.lab.test"]).output
    assert "m1: restart kube-apiserver, kube-scheduler" in plan and faults.files_of(cluster) == before
    with workloads.outside_client(cluster) as calls:
        play = repair(cluster, "all", "-vvvv", cert_repair_extra_names=["more.lab.test"])
    assert calls.refusals == [] and calls.longest_gap < 15 and secrets_in(play.output, cluster) == []
    assert preflight(cluster, succeeds=True, **names).report["findings"] == []
    assert all(accepts(cluster, master, token_from(cluster, m2)) for master in cluster.masters)
    assert cluster.kubectl("--tls-server-name=more.lab.test", "get", "--raw=/api/v1/nodes/w1/proxy/healthz") == "ok"
    assert "more.lab.test" in cluster.kubectl(
        "get", "configmap", "kubeadm-config", "--namespace=kube-system", "--output=yaml"
    )


def test_a_rollback_and_an_undo(cluster, tmp_path):
    m1 = cluster["m1"]
    ageing.age(m1, f"{HOME}/scheduler.conf", days=ageing.EXPIRING)
    before = faults.files_of(cluster)
    (tmp_path / "restart.yml").write_text("[{debug: {msg: It restarts nothing.}}]")
    output = repair(
        cluster,
        "renew",
        "--limit=m1",
        succeeds=False,
        cert_repair_restart_tasks=tmp_path / "restart.yml",
        cert_repair_wait_timeout=3,
    ).output
    assert "its files were restored" in output and "has no new process" in output and faults.files_of(cluster) == before

    repair(cluster, "renew", "--limit=m1")
    renewed, scheduler = faults.files_of(cluster), m1.pid_of("kube-scheduler")
    repair(cluster, [], "--limit=m1", cert_repair_undo="last")
    assert renewed != before == faults.files_of(cluster) and m1.pid_of("kube-scheduler") not in (scheduler, None)


def test_every_leaf_has_expired_and_the_hosts_were_rebooted(cluster):
    config_map = expire_everything_and_reboot(cluster)
    assert "on all its hosts at once" in repair(cluster, "all").output
    assert_recovered(cluster, config_map, ["m1", "m2", "m3", "w1"])
    assert preflight(cluster, succeeds=True).report["findings"] == []
    before, again = faults.files_of(cluster), repair(cluster, "all")
    assert faults.files_of(cluster) == before and not any(again.count(host.name, "changed") for host in cluster.joined)
    assert "renewed" in cluster["m1"].run("kubeadm", "certs", "renew", "apiserver-kubelet-client")


def test_the_endpoint_moves_and_a_node_joins_at_the_new_one(cluster):
    workloads.start_caller_pod(cluster)
    with workloads.outside_client(cluster) as calls:
        repair(cluster, "endpoint", cert_repair_endpoint=SPARE_ENDPOINT)
    assert calls.refusals == workloads.caller_pod_calls(cluster).refusals == [] and calls.longest_gap < 15
    cluster.kubectl("delete", "deployment", "caller")
    report = preflight(cluster, succeeds=True).report
    assert (report["endpoint"], report["findings"]) == (SPARE_ENDPOINT, [])
    cluster.join(cluster["w2"])
    cluster.approve_by_hand()
    cluster.spare = ()
    assert SPARE_ENDPOINT in cluster["w2"].path(f"{HOME}/kubelet.conf").read_text()
    assert SPARE_ENDPOINT in cluster.kubectl(
        "get", "configmap", "kube-proxy", "--namespace=kube-system", "--output=yaml"
    )


def test_with_one_master_of_three_gone_etcd_is_not_restarted_and_the_cluster_still_recovers(cluster):
    m1, _m2, m3 = cluster.masters
    m3.shut_down()
    inventory = plays.inventory(cluster, down=("m3",))
    wait_for(lambda: cluster.api.answers("/readyz"), "the other two")
    m1.write(f"{PKI}/etcd/ca.crt", m1.path(f"{PKI}/etcd/ca.crt").read_text() + pki.authority("next").pem)
    play = preflight(cluster, inventory=inventory, succeeds=False)
    assert {
        ("m1", "stale_process"),
        ("m3", "unreachable"),
    } <= play.found and "does not survive one more loss" in play.output
    before, running = faults.files_of(cluster), pids_of(m1)
    assert "[quorum_at_risk]" in repair(cluster, "restarts", inventory=inventory, succeeds=False).output
    assert faults.files_of(cluster) == before and pids_of(m1) == running

    config_map = expire_everything_and_reboot(cluster)
    play = repair(cluster, "all", inventory=plays.inventory(cluster, down=("m3",)), succeeds=False)
    assert [name for name in cluster.hosts if play.count(name, "failed")] == ["m3"], play.output
    assert_recovered(cluster, config_map, ["m1", "m2", "w1", "w2"])


def test_a_cluster_with_one_master_recovers(cluster):
    m1, m2, m3 = cluster.masters
    members = [line.split(", ") for line in cluster.etcdctl(m1, "member", "list").splitlines()]
    for host in (m3, m2):
        cluster.kubectl("delete", "node", host.name)
        removal = ("member", "remove", next(member[0] for member in members if member[2] == host.name))
        wait_for(lambda removal=removal: succeeds(lambda: cluster.etcdctl(m1, *removal)), "etcd to shrink")
    m2.shut_down()
    cluster.spare += ("m2", "m3")
    config_map = expire_everything_and_reboot(cluster)
    repair(cluster, "all")
    assert_recovered(cluster, config_map, ["m1", "w1", "w2"])
    assert preflight(cluster, succeeds=True).report["findings"] == []
