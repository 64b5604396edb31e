"""cert_backup and cert_restore, on file trees."""

import json
import shutil
import tarfile
import time
from dataclasses import replace

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._executor.archive import awaiting
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._model import archive_steps, codec
from ansible_collections.kubetrust.pki.plugins.plugin_utils._driver import archive_file

from lab import ageing, pki
from lab.archives import Identity, edit_contents
from lab.simulation import failure
from lab.trees import HOME, KUBELET_PKI, PKI
from tests.support.archiving import DATA, Archived, set_image
from tests.support.operating import repair_goal
from tests.support.simulation import EVERYTHING, Killed, expire_everything

MASTERS = ("m1", "m2", "m3")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    simulation = Archived(tmp_path, monkeypatch)
    assert simulation.back_up() == {}
    return simulation


@pytest.fixture
def single(tmp_path, monkeypatch):
    simulation = Archived(tmp_path, monkeypatch, ("m1", "w1"))
    simulation.replace("encryption", name="encrypt")
    assert simulation.back_up() == {}
    return simulation


def refusal(cluster, archive=None, **options):
    """Returns what a restore says when it refuses, which must change nothing."""
    before = cluster.everything()
    assert cluster.restore(archive, **options) and cluster.everything() == before
    assert "This run changed nothing." in "\n".join(cluster.block)
    return "\n".join(cluster.block)


def test_age_and_tar_open_the_archive_and_the_controller_sees_no_key(cluster, tmp_path):
    site = cluster.site
    folder = cluster.identity.unpack(cluster.newest, tmp_path / "unpacked")
    for name, content in site.files().items():
        if name.startswith(MASTERS) and not name.endswith(("hostname", "-2030.pem")):
            assert (folder / "nodes" / name).read_bytes() == content
    contents = json.loads((folder / "contents.json").read_text())
    assert contents["version"] == 1 and [node["name"] for node in contents["nodes"]] == list(MASTERS)
    assert contents["snapshots"][0]["size"] == (folder / "etcd/etcd.db").stat().st_size
    assert [file.name for file in cluster.archives.iterdir()] == [cluster.newest.name]
    assert cluster.newest.stat().st_mode & 0o077 == 0 and not list(site.folder.glob("*/var/lib/*-transfer"))
    assert "PRIVATE KEY" not in codec.encode(cluster.last_run) and cluster.restarts == []
    assert all(cluster.snapshot(host).last_backup.taken == contents["taken"] for host in MASTERS)


def test_check_mode_writes_nothing(cluster):
    shutil.rmtree(cluster.site.path("m2", PKI))
    before, archives = cluster.everything(), list(cluster.archives.iterdir())
    assert cluster.back_up(check_mode=True) == {} and cluster.restore(etcd=True, check_mode=True) == {}
    assert cluster.everything() == before and list(cluster.archives.iterdir()) == archives
    assert any("m2: put back" in line for line in cluster.said) and any(
        "The API stops" in line for line in cluster.said
    )


def test_only_this_clusters_oldest_archives_go_and_none_after_a_backup_with_a_gap(cluster):
    family = cluster.newest.name.rpartition("-")[0]
    own = [f"{family}-2020010{day}T000000Z.tar.age" for day in (1, 2)]
    others = ["cluster-22222222-20200101T000000Z.tar.age", f"{family}-before-the-upgrade.tar.age"]
    cluster.newest.unlink()
    for name in (*own, *others):
        (cluster.archives / name).touch()
    cluster.away = {"m3"}
    assert cluster.back_up(keep=1)["m1"] == {"unreachable"} and len(list(cluster.archives.iterdir())) == 5
    cluster.newest.unlink()
    cluster.away = set()
    (cluster.site.folder / "m3").rename(cluster.folder / "aside")
    cluster.site.put("m3", "/etc/hostname", "m3")
    assert cluster.back_up(keep=1)["m1"] == {"no_layout"} and len(list(cluster.archives.iterdir())) == 5
    shutil.rmtree(cluster.site.folder / "m3")
    (cluster.folder / "aside").rename(cluster.site.folder / "m3")
    cluster.newest.unlink()
    cluster.away = {"w1"}
    assert cluster.back_up(keep=2) == {}
    assert {file.name for file in cluster.archives.iterdir()} == {own[1], cluster.newest.name, *others}


def test_no_archive_is_kept_of_data_that_its_keys_cannot_read(single):
    single.newest.unlink()
    single.stored["secrets", "default/foreign"] = "aescbc/lost#2-abcdef"
    assert single.back_up()["m1"] == {"encryption_key_missing"} and list(single.archives.iterdir()) == []
    assert not list(single.site.folder.glob("*/var/lib/*-transfer/*"))


def _cut(cluster):
    cluster.newest.write_bytes(cluster.newest.read_bytes()[:-40])
    return cluster.newest


def _flipped(cluster):
    data = bytearray(cluster.newest.read_bytes())
    data[len(data) // 2] ^= 1
    cluster.newest.write_bytes(data)
    return cluster.newest


def _with_member(name, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, "/etc"
    return lambda cluster: cluster.identity.rewritten(cluster.newest, more=member)


def _with_contents(change):
    return lambda cluster: cluster.identity.rewritten(cluster.newest, lambda folder: edit_contents(folder, change))


def _with_file(change, **options):
    path = f"nodes/m1{PKI}/ca.key"
    return lambda cluster: cluster.identity.rewritten(cluster.newest, lambda folder: change(folder / path), **options)


BAD_ARCHIVES = {
    "cut": (_cut, "cut or changed"),
    "changed": (_flipped, "cut or changed"),
    "no age file": (lambda cluster: cluster.identity.file, "no age file"),
    "no tar file": (lambda cluster: cluster.identity.seal(cluster.identity.file, cluster.folder / "other"), "lacks contents.json"),
    "missing": (lambda cluster: cluster.folder / "none", "does not exist"),
    "another member": (_with_file(lambda file: file.write_text("x"), lists_the_change=False), "differ from the archive's list"),
    "a member less": (_with_file(lambda file: file.unlink()), "differ from the archive's list"),
    "dots": (_with_member("nodes/../../x"), "leads outside"),
    "absolute": (_with_member("/etc/passwd"), "leads outside"),
    "link": (_with_member("nodes/m1/link", tarfile.SYMTYPE), "lead outside"),
    "listed dots": (_with_contents(lambda listed: listed["nodes"][0]["files"][0].update(link="/etc/../x")), "leads outside"),
    "later": (_with_contents(lambda listed: listed.update(version=2)), "later release"),
    "shapeless": (_with_contents(lambda listed: listed.update(nodes=3)), "contents.json is damaged"),
}  # fmt: skip


def test_a_bad_archive_or_identity_is_named(cluster, tmp_path):
    whole = cluster.newest.read_bytes()
    for name, (make, words) in BAD_ARCHIVES.items():
        with pytest.raises(Problem, match=words) as raised:
            archive_file.verify(str(make(cluster)), str(cluster.identity.file))
        assert "AGE-SECRET" not in str(raised.value), name
        cluster.newest.write_bytes(whole)
    secret = cluster.identity.file.read_text().split()[-1]
    (tmp_path / "broken").write_text(secret[:-1])
    for identity, words in (
        (Identity(tmp_path / "stranger").file, "not one that"),
        (tmp_path / "broken", "cannot use"),
    ):
        with pytest.raises(Problem, match=words) as raised:
            archive_file.verify(str(cluster.newest), str(identity))
        assert secret[20:40] not in str(raised.value)
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + cluster.identity.file.read_bytes().replace(b"\n", b" \r\n"))
    assert archive_file.verify(str(cluster.newest), str(tmp_path / "saved")).cluster_id == cluster.cluster_id


def test_another_clusters_archive_is_refused(cluster, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    other = Archived(tmp_path / "other", monkeypatch, cluster_id="22222222-bbbb")
    other.identity = cluster.identity
    assert "another cluster's" in refusal(other, cluster.newest, etcd=True)
    other.replace_disk(*MASTERS)
    assert "the CA of w1 is none" in refusal(other, cluster.newest, etcd=True)


@pytest.mark.parametrize(
    ("component", "tag", "words"),
    [
        ("etcd", "3.4.30", "is of version 3.4.30"),
        ("etcd", "3.7.0", "3.7.0"),
        ("kube-apiserver", "v1.33.1", "runs 1.33.1"),
    ],
)
def test_a_version_that_cannot_read_the_snapshot_is_refused(cluster, component, tag, words):
    set_image(cluster.site, "m2", component, tag)
    assert words in refusal(cluster, etcd=True)


def test_a_member_that_would_go_on_running_or_start_empty_is_refused(cluster):
    assert "would leave out m3" in refusal(cluster, etcd=True, batch=("m1", "m2", "w1"))
    cluster.away = {"m3"}
    assert "must be stopped" in refusal(cluster, etcd=True)
    cluster.away = set()
    cluster.replace_disk("m3")
    assert "control_plane_add=m3" in refusal(cluster)
    cluster.replace_disk("m1", "m2")
    assert "cert_restore_etcd=true" in refusal(cluster)
    cluster.site.put("m1", "/etc/hostname", "staging\n")
    assert "the host name m1" in refusal(cluster, etcd=True)


def test_missing_files_come_back_and_no_other_changes(single):
    site, before = single.site, single.site.files()
    modes = {path: path.stat().st_mode for path in site.path("m1", PKI).rglob("*")}
    shutil.rmtree(site.path("m1", PKI))
    site.path("m1", f"{HOME}/admin.conf").write_bytes(b"")
    site.path("m1", f"{HOME}/manifests/kube-scheduler.yaml").write_bytes(b"")
    site.path("m1", f"{KUBELET_PKI}/../config.yaml").write_bytes(b"")
    site.path("m1", f"{KUBELET_PKI}/kubelet-client-current.pem").unlink()
    assert single.restore() == {} and single.found() == set(), single.block
    changed = [name for name, content in before.items() if site.files().get(name) != content]
    assert [name for name in changed if "/pki/kubelet-" not in name] == [] and single.data_of("m1") == "the old data"
    link = site.path("m1", f"{KUBELET_PKI}/kubelet-client-current.pem")
    assert str(link.readlink()) == f"{KUBELET_PKI}/kubelet-client-2030.pem"
    assert all(path.stat().st_mode | mode == mode for path, mode in modes.items())
    assert all(path.stat().st_mode & 0o007 == 0 for path in site.path("m1", PKI).rglob("*.key"))
    single.restarts.clear()
    assert single.restore() == {} and not single.last_run.state.has_changed_anything


def test_half_a_leaf_comes_back_only_if_the_other_half_is_still_the_archives(single):
    unchanged = single.site.path("m1", f"{PKI}/front-proxy-client.key")
    key = unchanged.read_bytes()
    unchanged.unlink()
    single.site.save("m1", f"{PKI}/apiserver.crt", single.site.serving("m1"))
    single.site.path("m1", f"{PKI}/apiserver.key").unlink()
    assert single.restore() == {} and single.found() == set() and unchanged.read_bytes() == key, single.block


def test_older_manifests_do_not_start_on_data_that_was_upgraded(single):
    shutil.rmtree(single.site.path("m1", HOME))
    single.kubelet_version = "1.35.0"
    assert "a later version than the archive's 1.34.3" in refusal(single)


def _until(kind):
    def kill(_host, steps):
        if isinstance(steps[0], kind):
            raise Killed

    return kill


def test_a_member_that_has_lost_the_restored_data_gets_it_again(single):
    with pytest.raises(Killed):
        single.restore(etcd=True, after_step=_until(archive_steps.ReplaceData))
    shutil.rmtree(single.site.path("m1", DATA))
    assert single.restore(etcd=True) == {} and len(single.tool_calls) == 2


def test_a_repair_starts_no_member_of_a_half_restored_etcd(cluster):
    with pytest.raises(Killed):
        cluster.restore(etcd=True, after_step=_until(archive_steps.ReplaceData))
    expire_everything(cluster.site)
    assert cluster.run(repair_goal("all"))["m1"] == {"etcd_unhealthy"} and cluster.restarts == []


def test_the_others_start_again_if_one_node_cannot_be_stopped(cluster):
    def lose_m3(host, steps):
        if host == "m2" and isinstance(steps[0], archive_steps.StopControlPlane):
            cluster.away = {"m3"}

    assert cluster.restore(etcd=True, after_step=lose_m3)["m3"] == {"unreachable"}
    assert all(
        "kube-apiserver" in cluster.running[host] and cluster.data_of(host) == "the old data" for host in MASTERS
    )


def test_a_restore_that_fails_once_the_api_works_leads_on_to_a_repair(single, monkeypatch):
    def not_ready(*_arguments):
        raise Problem(failure())

    monkeypatch.setattr(awaiting, "await_nodes", not_ready)
    assert single.restore(etcd=True) and "kubetrust.pki.repair" in single.block[-1]
    assert single.last_run.state.host_records["m1"].restoring.has_ended


def test_all_three_come_back_on_new_disks_with_the_leaves_that_have_expired_renewed(cluster):
    site = cluster.site

    def expire(folder):
        for host in MASTERS:
            for path in ageing.leaves_below(folder / "nodes" / host):
                ageing.redate(
                    folder / "nodes" / host / path[1:], [site.ca, site.proxy_ca, site.etcd_ca], ageing.EXPIRED
                )

    stored = dict(cluster.stored)
    cluster.stored.clear()
    cluster.replace_disk(*MASTERS)
    assert cluster.restore(cluster.identity.rewritten(cluster.newest, expire), etcd=True) == {}, cluster.block
    assert cluster.found() == set() and cluster.stored == stored
    (token,) = {flags["--initial-cluster-token"] for flags in cluster.tool_calls}
    assert token and {flags["--initial-cluster"].count("=") for flags in cluster.tool_calls} == {3}
    assert all(int(flags["--bump-revision"]) >= 10**9 and "--mark-compacted" in flags for flags in cluster.tool_calls)
    assert "PRIVATE KEY" not in codec.encode(cluster.last_run) and not list(site.folder.glob("*/run/*/keys"))


@pytest.mark.parametrize(
    ("rotations", "replaced"), [(1, ("cluster",)), pytest.param(2, EVERYTHING, marks=pytest.mark.long)]
)
def test_newer_authorities_stay_and_the_snapshots_key_only_reads(tmp_path, monkeypatch, rotations, replaced):
    cluster = Archived(tmp_path, monkeypatch, ("m1", "m2", "m3"))
    cluster.replace("encryption", name="encrypt")
    assert cluster.back_up() == {}
    (old_key,) = set(cluster.stored.values())
    for number in range(rotations):
        cluster.replace(*replaced, "encryption", name=f"rotation-{number}")
    (new_key,) = set(cluster.stored.values())
    newer = {name: cluster.site.path("m1", f"{PKI}/{name}").read_bytes() for name in ("ca.crt", "ca.key", "sa.pub")}
    cluster.replace_disk("m3")
    assert cluster.restore(etcd=True) == {}, cluster.block
    assert set(cluster.stored.values()) == {old_key} and cluster.broken_links() == []
    for host in MASTERS:
        assert {name: cluster.site.path(host, f"{PKI}/{name}").read_bytes() for name in newer} == newer
        assert cluster.snapshot(host).encryption.keys_for("secrets")[:2] == (new_key, old_key)
    assert cluster.site.ca.pem.encode() not in b"".join(cluster.site.files().values())


def test_a_ca_that_only_the_lost_node_trusted_does_not_keep_its_other_files_back(tmp_path, monkeypatch):
    cluster = Archived(tmp_path, monkeypatch, MASTERS)
    site = cluster.site
    site.put("m3", f"{PKI}/etcd/ca.crt", site.etcd_ca.pem + pki.authority("another").pem)
    cluster.boot("m3")
    assert cluster.back_up() == {}
    peer_key = site.path("m3", f"{PKI}/etcd/peer.key").read_bytes()
    cluster.replace_disk("m3")
    assert cluster.restore(etcd=True) == {}, cluster.block
    assert not any("newer authorities" in line for line in cluster.said)
    assert site.path("m3", f"{PKI}/etcd/peer.key").read_bytes() == peer_key
    assert site.path("m3", f"{PKI}/etcd/ca.crt").read_text() == site.etcd_ca.pem


def test_a_second_restore_of_one_archive_gets_higher_revisions(single):
    for began in (time.time(), time.time() + 5):
        assert single.run(replace(single.restore_goal(etcd=True), began=began), joins_rounds=True) == {}
    first, second = (int(flags["--bump-revision"]) for flags in single.tool_calls)
    assert second >= first + 5 * 10**6 and single.data_of("m1").startswith("[")


def test_a_retired_ca_does_not_come_back_when_its_successor_is_lost(single):
    single.replace("cluster")
    shutil.rmtree(single.site.path("m1", HOME))
    assert "no control-plane node has the new one" in refusal(single, etcd=True)


def test_a_restore_that_is_killed_after_any_step_is_finished_and_keeps_the_old_data(tmp_path, monkeypatch):
    cluster = Archived(tmp_path, monkeypatch, ("m1", "m2"))
    assert cluster.back_up() == {}
    shutil.rmtree(cluster.site.path("m2", PKI))
    seen = set()

    def kill_once(host, steps):
        place = host, type(steps[0])
        if place not in seen and place != ("m2", archive_steps.EndRestore):
            seen.add(place)
            raise Killed

    while True:
        try:
            assert cluster.restore(etcd=True, after_step=kill_once) == {}, cluster.block
            break
        except Killed:
            if ("m1", archive_steps.ReplaceData) in seen and ("m2", archive_steps.ReplaceData) not in seen:
                assert "has not reached every member" in refusal(cluster)
    assert len(seen) > 12 and cluster.found() == set() and any("An earlier run" in note for note in cluster.notes)
    for host in ("m1", "m2"):
        aside = [file.read_text() for file in cluster.site.path(host, DATA).glob("member.before-*/snap/db")]
        assert "the old data" in aside and cluster.data_of(host).startswith("[")
        assert not cluster.site.path(host, f"{DATA}/kubetrust-restore").exists()
        assert cluster.last_run.state.host_records[host].restoring.has_ended


def test_an_archive_that_is_replaced_during_the_run_stops_it_before_any_change(cluster):
    goal, before = cluster.restore_goal(etcd=True), cluster.everything()
    later = _with_contents(lambda listed: listed.update(taken=time.time() + 60))(cluster)

    def replace_it(host, steps):
        if host == "m1" and isinstance(steps[0], archive_steps.ReceivePart):
            later.replace(cluster.newest)

    assert cluster.run(goal, after_step=replace_it)["m2"] == {"archive_unfit"}
    assert cluster.everything() == before and all(cluster.running.values())
