"""Check, join and repair on kubespray's shape. The tests share one cluster, and each leaves it sound."""

from functools import partial

import pytest

from lab import LabError, faults, pki, plays
from lab.host import succeeds, wait_for
from lab.kubespray import etcd
from lab.kubespray.cluster import HOME, LOCAL_PROXY, KubesprayCluster
from lab.pods import workloads
from tests.support.backups import back_up, restore
from tests.support.helpers import Play, preflight, secrets_in, works
from tests.support.repairing import assert_recovered, expire_everything_and_reboot, repair, run_the_command_in


@pytest.fixture(scope="session")
def cluster():
    with KubesprayCluster("kubespray", workers=2) as running:
        running.install(leaving_out=("w2",))
        running.wait_until_whole()
        yield running


def found(play):
    return sorted((one["host"], one["code"], one["subject"]) for one in play.report["findings"])


def main_pids(host):
    return [host.run("systemctl", "show", "--property=MainPID", "--value", store.unit) for store in etcd.STORES]


def assert_both_stores_work(cluster):
    for store in etcd.STORES:
        assert cluster.etcdctl(cluster["e1"], "endpoint", "health", "-wjson", store=store).count('"health":true') == 3
    event = {"metadata": {"generateName": "trial-"}, "involvedObject": {"namespace": "default"}}
    name = cluster.api.call("POST", "/api/v1/namespaces/default/events", event)["metadata"]["name"]
    assert name in cluster.etcdctl(
        cluster["e1"], "get", f"/registry/events/default/{name}", "--keys-only", store=etcd.EVENTS
    )


def assert_calicos_links_work(cluster):
    files = [
        f"--{flag}={etcd.CALICO}/{name}"
        for flag, name in (("cacert", "ca_cert.crt"), ("cert", "cert.crt"), ("key", "key.pem"))
    ]
    assert cluster["w1"].run(
        "curl",
        "-fsSm5",
        *(word for one in files for word in one.split("=")),
        f"https://{cluster['e1'].address}:2379/health",
    )
    assert cluster["w1"].path(f"{etcd.CALICO}/cert.crt").samefile(cluster["w1"].path(f"{etcd.FOLDER}/node-w1.pem"))


def test_a_new_cluster_has_only_the_second_masters_pinned_kubeconfigs(cluster):
    before, play = faults.files_of(cluster), preflight(cluster, "-vvvv", succeeds=True)
    assert found(play) == [("m2", "pinned_to_master", path) for path in (f"{HOME}/admin.conf", "/root/.kube/config")]
    assert {row["layout"] for row in play.report["hosts"].values()} == {"kubespray"}
    assert [play.report["hosts"][name]["checks"]["etcd"] for name in ("m1", "m2", "e1")] == ["ok"] * 3
    assert faults.files_of(cluster) == before and secrets_in(play.output, cluster) == []


def test_a_worker_joins_through_its_local_proxy(cluster):
    w2 = cluster["w2"]
    cluster.set_up_kubelet(w2, asks_for_serving=True)
    cluster.join(w2)
    cluster.spare = ()
    options = {"csr_approve_kubeconfig": f"{HOME}/admin.conf", "csr_approve_delegates": ["m2"], "target": "k8s_cluster"}
    output = Play("kubetrust.pki.approve", plays.inventory(cluster), "--become", **options).finish().output
    assert "w2: approved serving CSR" in output and works(cluster, "w2")
    assert LOCAL_PROXY in w2.path(f"{HOME}/kubelet.conf").read_text()


@pytest.mark.long
def test_each_etcd_is_judged_and_restarted_by_its_own_unit(cluster):
    m2, e1 = cluster["m2"], cluster["e1"]
    e1.systemctl("stop", etcd.EVENTS.unit)
    m2.write(f"{etcd.FOLDER}/ca.pem", m2.path(f"{etcd.FOLDER}/ca.pem").read_text() + pki.authority("next").pem)
    m2.systemctl("restart", etcd.MAIN.unit)  # so that etcd-events has the older process
    errors = [one for one in preflight(cluster, succeeds=False).report["findings"] if one["severity"] == "error"]
    assert sorted((one["host"], one["code"], one["subject"]) for one in errors) == [
        ("e1", "etcd_unhealthy", "etcd-events"),
        ("m2", "stale_process", "etcd-events"),
    ]
    before = main_pids(m2)
    assert "etcd-events on m2" in repair(cluster, "restarts", succeeds=False).output and main_pids(m2) == before

    e1.systemctl("start", etcd.EVENTS.unit)
    repair(cluster, "restarts")
    assert [old == new for old, new in zip(before, main_pids(m2))] == [True, False]
    assert_both_stores_work(cluster)


def test_every_leaf_has_expired_and_the_hosts_were_rebooted(cluster):
    config_map = expire_everything_and_reboot(cluster)
    assert not succeeds(lambda: cluster.etcdctl(cluster["e1"], "endpoint", "health"))
    key = cluster["e1"].path(f"{etcd.FOLDER}/member-e1-key.pem")
    old_key, old_stat = key.read_text(), key.stat()
    repair(cluster, "all", cert_repair_wait_timeout=300)  # other suites share the two cores
    assert_recovered(cluster, config_map, ["m1", "m2", "w1", "w2"])
    assert_both_stores_work(cluster)
    assert key.read_text() != old_key and (key.stat().st_uid, key.stat().st_mode) == (old_stat.st_uid, old_stat.st_mode)
    assert LOCAL_PROXY in cluster["w1"].path(f"{HOME}/kubelet.conf").read_text()
    assert found(preflight(cluster, succeeds=True)) == []
    assert_calicos_links_work(cluster)


def test_both_stores_on_the_hosts_go_back_to_a_backup(cluster):
    cluster.kubectl("create", "secret", "generic", "kept", "--from-literal=value=whole")
    archive = back_up(cluster)
    cluster.kubectl("delete", "secret", "kept")
    cluster["e1"].path(f"{etcd.FOLDER}/ca.pem").unlink()
    output = restore(cluster, archive, cert_restore_etcd=True, cert_restore_wait_timeout=300).finish().output
    assert cluster.kubectl("get", "secret", "kept", "--output=jsonpath={.data.value}") == pki.b64("whole")
    assert_both_stores_work(cluster)
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "w1", "w2"] and secrets_in(output, cluster) == []
    assert len(list(cluster["e1"].path("/var/lib").glob("etcd*/member.before-*/snap/db"))) == 2


@pytest.mark.long
def test_a_master_and_an_etcd_host_come_back_on_new_disks(cluster):
    archive = back_up(cluster)
    for host in (cluster["m2"], cluster["e1"]):
        cluster.replace_disk(host)
        host.remove_kubelet_unit()
        host.run("systemctl", "daemon-reload")
    assert "is missing" in restore(cluster, archive, cert_restore_etcd=True).finish(succeeds=False).output
    for host in (cluster["m2"], cluster["e1"]):
        etcd.install_programs(host)
    restore(cluster, archive, cert_restore_etcd=True).finish()
    assert cluster.kubectl("get", "secret", "kept", "--output=jsonpath={.data.value}") == pki.b64("whole")
    assert_both_stores_work(cluster)
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "w1", "w2"]
    assert cluster["e1"].run("systemctl", "is-enabled", etcd.EVENTS.unit).strip() == "enabled"


@pytest.mark.long
def test_all_five_authorities_through_retire_without_a_node_that_is_adopted_later(cluster):
    e1, old_admin = cluster["e1"], "/root/old-admin"
    for ending in (".pem", "-key.pem"):
        e1.write(old_admin + ending, e1.path(f"{etcd.FOLDER}/admin-e1{ending}").read_text())
    wanted = {"id": "all", "authorities": "cluster, front_proxy, etcd, service_account, encryption", "until": "retire"}
    variables = {f"cert_rotate_{name}": value for name, value in wanted.items()}
    variables |= {"cert_rotate_restart_pods": True, "cert_rotate_absent": "w2"}
    cluster["w2"].shut_down()
    old_ca = pki.Pair.load(cluster["m1"].path(f"{etcd.FOLDER}/ca.pem"))
    output = Play("kubetrust.pki.rotate", plays.inventory(cluster, down=("w2",)), **variables).finish().output
    cluster.fetch_admin_kubeconfig()
    cluster["w2"].boot()
    assert not cluster.reaches_kubelet("w2")
    run_the_command_in(output, cluster)
    assert workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "w1", "w2"]
    assert_both_stores_work(cluster)
    cluster.api.call("POST", "/api/v1/namespaces/default/secrets", {"metadata": {"name": "sealed"}})
    assert "k8s:enc:secretbox:v1:key:" in cluster.etcdctl(e1, "get", "/registry/secrets/default/sealed", "-wfields")
    for store in etcd.STORES:
        with pytest.raises(LabError):
            cluster.etcdctl(e1, "endpoint", "health", pair=old_admin, store=store)
    assert_calicos_links_work(cluster)
    for host in (cluster["m2"], cluster["w1"], e1):
        assert old_ca.pem not in host.run("cat", "/etc/ssl/certs/ca-certificates.crt", etcd.SYSTEM_ROOT)
        assert host.run("cat", etcd.SYSTEM_ROOT) in host.run("cat", "/etc/ssl/certs/ca-certificates.crt")
    preflight(cluster, succeeds=True)


def test_after_that_repair_nothing_depends_on_the_first_master(cluster):
    cluster["m1"].shut_down()
    for name, path in (("m2", f"{HOME}/admin.conf"), ("m2", "/root/.kube/config"), ("w1", f"{HOME}/kubelet.conf")):
        ask = partial(cluster[name].run, "kubectl", f"--kubeconfig={path}", "--request-timeout=5s", "get", "node", name)
        assert wait_for(partial(succeeds, ask), f"{path} on {name}")


@pytest.mark.long
def test_the_dead_first_master_is_removed_and_its_new_disk_is_prepared(cluster):
    cluster.replace_disk(cluster["m1"])
    variables = {"control_plane_remove": "m1", "control_plane_add": "m1"}
    output = Play("kubetrust.pki.control_plane", plays.inventory(cluster), **variables).finish().output
    assert "cluster.yml" in output
    m2 = cluster["m2"]
    for store in etcd.STORES:
        members = cluster.etcdctl(cluster["e1"], "member", "list", store=store)
        assert len(members.splitlines()) == 2 and cluster["m1"].address not in members
    kubectl = ("kubectl", f"--kubeconfig={HOME}/admin.conf", "get")
    assert "m1" not in m2.run(*kubectl, "nodes")
    assert cluster["m1"].address not in m2.run(*kubectl, "configmap", "cluster-info", "-nkube-public", "-oyaml")
    assert cluster["m1"].path(f"{HOME}/ssl/sa.key").read_text() == m2.path(f"{HOME}/ssl/sa.key").read_text()
