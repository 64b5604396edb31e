"""cert_repair: break, see the preflight fail, repair, and ask kubectl, a pod and the add-ons."""

import re

from lab import ageing, faults, pki
from lab.pods import workloads
from lab.site import PKI
from tests.support.helpers import accepts, preflight, secrets_in, token_from
from tests.support.pages import commands_of, in_a_shell
from tests.support.repairing import assert_recovered, expire_everything_and_reboot, repair

HOME, KUBELET_PKI = "/etc/kubernetes", "/var/lib/kubelet/pki"
FRONT_PROXY = f"{PKI}/front-proxy-client.crt"


def test_each_action_with_no_client_refused(cluster, addons):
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
    addons.wait_until_working(seconds=30)


def test_every_leaf_has_expired_and_the_hosts_were_rebooted(cluster, addons):
    config_map = expire_everything_and_reboot(cluster)
    plan, renewal, fetch, check = commands_of("docs/expired.md", cluster, NODE="m1")
    assert "The plan has" in in_a_shell(plan, cluster)
    assert "on all its hosts at once" in in_a_shell(renewal, cluster)
    in_a_shell(fetch, cluster)
    fetched = cluster.folder / "renewed.conf"
    assert fetched.read_text() == cluster["m1"].path(f"{HOME}/admin.conf").read_text()
    assert fetched.stat().st_mode & 0o777 == 0o600
    assert_recovered(cluster, config_map, ["m1", "m2", "m3", "w1"])
    addons["job"].restart()  # the reboot ended it
    addons.wait_until_working()
    assert "0 errors, 0 warnings" in in_a_shell(check, cluster)
    assert preflight(cluster, succeeds=True).report["findings"] == []
    before, again = faults.files_of(cluster), repair(cluster, "all")
    assert faults.files_of(cluster) == before and not any(again.count(host.name, "changed") for host in cluster.joined)
    assert "renewed" in cluster["m1"].run("kubeadm", "certs", "renew", "apiserver-kubelet-client")
