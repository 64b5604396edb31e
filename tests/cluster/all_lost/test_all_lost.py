"""All three control-plane nodes lose their disks, long after the backup."""

from lab import ageing
from lab.addons import Addons
from lab.pods import workloads
from lab.pods.stored_secrets import StoredSecrets
from tests.support.backups import back_up, identity_for
from tests.support.helpers import preflight, secrets_in
from tests.support.pages import commands_of, in_a_shell


def test_one_archive_brings_all_three_back_and_its_expired_leaves_are_renewed(pods_cluster):
    cluster = pods_cluster
    addons, stored = Addons(cluster).install(), StoredSecrets(cluster, 20)
    authorities = ageing.authorities_of(cluster["m1"])

    def expire_leaves(folder):
        for node in (folder / "nodes").iterdir():
            for path in ageing.leaves_below(node):
                ageing.redate(node / path[1:], authorities, ageing.EXPIRED)

    archive = identity_for(cluster).rewritten(back_up(cluster), expire_leaves)
    for master in cluster.masters:
        cluster.replace_disk(master)
    commands, _repair = commands_of(
        "docs/restore.md", cluster, {"identity.txt": identity_for(cluster).file}, ARCHIVE=archive
    )
    output = in_a_shell(commands, cluster)
    cluster.fetch_admin_kubeconfig()
    assert stored.read_wrongly() == [] and workloads.nodes_that_run_pods(cluster) == ["m1", "m2", "m3", "w1"]
    assert len(cluster.etcdctl(cluster["m2"], "member", "list").splitlines()) == 3
    addons.wait_until_working(*(name for name in addons if name not in ("login_user", "job")), seconds=60)
    assert preflight(cluster, succeeds=True).report["findings"] == [] and secrets_in(output, cluster) == []
