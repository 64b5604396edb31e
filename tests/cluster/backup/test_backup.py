"""One control-plane node and a worker, with the add-ons and encryption. Each test goes on from where the last one ended."""

import json
import shutil

import pytest

from lab import faults, programs
from lab.addons import Addons
from lab.archives import Identity
from lab.host import run, wait_for
from lab.pods import workloads
from lab.pods.cluster import PodsCluster
from lab.pods.stored_secrets import StoredSecrets, keys_in_etcd
from lab.site import PKI
from tests.support.backups import back_up, identity_for, restore, start_backup
from tests.support.helpers import preflight, secrets_in
from tests.support.repairing import PROMETHEUS, rotate

EVERYTHING = "cluster,front_proxy,etcd,service_account,encryption"
TRANSFER = "/var/lib/kubetrust-pki-transfer"
ON_THE_HOST = ("login_user", "job")
"""No archive holds a person's kubeconfig, and nothing replaces a Job's pod."""


@pytest.fixture(scope="session")
def cluster():
    with PodsCluster("backup", masters=1, workers=1) as running:
        running.install()
        rotate(running, "encrypt", "encryption", cert_rotate_until="retire").finish()
        yield running


@pytest.fixture(scope="session")
def addons(cluster):
    return Addons(cluster).install()


@pytest.fixture(scope="session")
def stored(cluster):
    return StoredSecrets(cluster, 20)


def revision_of(cluster):
    return int(cluster.api.get("/api/v1/namespaces")["metadata"]["resourceVersion"])


def assert_works(cluster, addons, stored, *, but_for=()):
    assert stored.read_wrongly() == [] and workloads.nodes_that_run_pods(cluster) == ["m1", "w1"]
    addons.wait_until_working(*(name for name in addons if name not in but_for), seconds=60)


def test_age_tar_and_etcdutl_open_the_archive_and_the_metrics_give_its_time(cluster, addons, stored, tmp_path):
    m1 = cluster["m1"]
    m1.path("/usr/local/bin/etcdctl").rename(m1.path("/root/etcdctl"))
    try:
        output = start_backup(cluster, "-vvvv").finish().output
    finally:
        m1.path("/root/etcdctl").rename(m1.path("/usr/local/bin/etcdctl"))
    archive = max((cluster.folder / "archives").iterdir())
    assert f"Saved {archive}" in output and secrets_in(output, cluster) == [] and not m1.path(TRANSFER).exists()
    folder = identity_for(cluster).unpack(archive, tmp_path)
    run(programs.etcd() / "etcdutl", "snapshot", "restore", folder / "etcd/etcd.db", f"--data-dir={folder}/data")
    for name in ("ca.key", "sa.key", "etcd/ca.key", "front-proxy-ca.key", "encryption.yaml"):
        assert (folder / f"nodes/m1{PKI}/{name}").read_bytes() == m1.path(f"{PKI}/{name}").read_bytes()
    taken = json.loads((folder / "contents.json").read_text())["taken"]
    preflight(cluster, succeeds=True)
    assert (
        f"kubetrust_last_backup_seconds {int(taken)}" in (cluster.folder / "kubetrust-report/report.prom").read_text()
    )


def test_a_full_disk_and_a_kill_leave_no_file(cluster, addons):
    m1, archives = cluster["m1"], cluster.folder / "archives"
    before = sorted(archives.iterdir())
    m1.run("sh", "-c", f"mkdir {TRANSFER} && mount -t tmpfs -o size=64k tmpfs {TRANSFER}")
    try:
        assert "write_failed" in start_backup(cluster).finish(succeeds=False).output
        assert m1.run("ls", "-A", TRANSFER) == ""
    finally:
        m1.run("umount", TRANSFER)
    play = start_backup(cluster)
    play.await_output("write the archive")
    wait_for(lambda: m1.pid_of("age"), "age", longest_pause=0.01)
    m1.run("pkill", "-KILL", "--uid=0", "--full", "^[^ ]*python[0-9.]*$")
    play.kill()
    assert m1.run("ls", "-A", TRANSFER) == "" and sorted(archives.iterdir()) == before


def test_check_mode_and_a_wrong_identity_change_nothing(cluster, addons, tmp_path):
    archive, before, etcd = back_up(cluster, cert_backup_keep=1), faults.files_of(cluster), cluster["m1"].pid_of("etcd")
    assert list(archive.parent.iterdir()) == [archive]
    assert "The API stops" in restore(cluster, archive, "--check", cert_restore_etcd=True).finish().output
    stranger = Identity(tmp_path / "stranger").file
    refused = restore(cluster, archive, cert_restore_etcd=True, cert_restore_identity=stranger).finish(succeeds=False)
    assert "This identity is not one" in refused.output and "This run changed nothing" in refused.output
    assert faults.files_of(cluster) == before and cluster["m1"].pid_of("etcd") == etcd


def test_a_lost_folder_comes_back_and_etcd_keeps_its_data(cluster, addons, stored):
    archive = max((cluster.folder / "archives").iterdir())
    cluster.kubectl("create", "configmap", "after-the-backup")
    shutil.rmtree(cluster["m1"].path(PKI))
    restore(cluster, archive).finish()
    assert "after-the-backup" in cluster.kubectl("get", "configmaps")
    assert_works(cluster, addons, stored)


def test_the_only_node_comes_back_on_a_new_disk_though_the_restore_is_killed(cluster, addons, stored):
    archive = back_up(cluster)
    cluster.kubectl("create", "configmap", "lost")
    revision = revision_of(cluster)
    cluster.replace_disk(cluster["m1"])
    assert "cert_restore_etcd=true" in restore(cluster, archive).finish(succeeds=False).output
    killed = restore(cluster, archive, cert_restore_etcd=True)
    killed.await_output("m1: put back")
    killed.kill()
    output = restore(cluster, archive, "-vvvv", cert_restore_etcd=True).finish().output
    assert "An earlier run had given etcd" in output and secrets_in(output, cluster) == []
    assert "lost" not in cluster.kubectl("get", "configmaps") and revision_of(cluster) > revision
    assert_works(cluster, addons, stored, but_for=ON_THE_HOST)


def test_a_snapshot_from_before_a_rotation_of_all_five_authorities(cluster, addons, stored):
    m1, old_ca = cluster["m1"], faults.authority(cluster["m1"])
    cluster.kubectl("delete", "jobs", "--all", "--namespace=addons")  # A Job's pod would block retire.
    archive, old_keys = back_up(cluster), set(keys_in_etcd(cluster))
    options = {"until": "retire", "restart_pods": True, "update_copies": True, "reissue": PROMETHEUS}
    rotate(cluster, "all", EVERYTHING, **{f"cert_rotate_{name}": value for name, value in options.items()}).finish()
    cluster.fetch_admin_kubeconfig()
    newer = {
        name: m1.path(f"{PKI}/{name}").read_text() for name in ("ca.crt", "sa.pub", "etcd/ca.crt", "front-proxy-ca.crt")
    }

    output = restore(cluster, archive, cert_restore_etcd=True).finish(succeeds=False).output
    assert {name: m1.path(f"{PKI}/{name}").read_text() for name in newer} == newer
    assert PROMETHEUS in output and "Secret/addons/token" in output and "stale_pod]" not in output
    assert "cert_restore_etcd" not in output.partition("is not complete")[2]
    assert_works(cluster, addons, stored, but_for=(*ON_THE_HOST, "prometheus", "token"))
    cluster.kubectl("create", "secret", "generic", "afterwards")
    assert set(keys_in_etcd(cluster)) > old_keys and list(m1.path("/var/lib/etcd").glob("member.before-*/snap/db"))
    for name in ("configmap/cluster-info -nkube-public", "configmap/kube-root-ca.crt", "secret/admission -naddons"):
        assert not faults.holds_something_of(old_ca, cluster.kubectl("get", *name.split(), "-ojson"))
