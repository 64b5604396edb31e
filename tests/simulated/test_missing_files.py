"""The repair's `missing_files`, on file trees."""

import json
import re
import shutil

import pytest
import yaml
from ansible_collections.kubetrust.pki.plugins.module_utils._model import codec
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.undo import Undo

from lab import ageing, pki
from lab.trees import HOME, HOST_ETCD, KUBELET_PKI, PKI, Trees
from tests.support.operating import repair_goal as repair
from tests.support.simulation import Simulation, age, backup_name, rotate, run_with_a_kill_after_every_step

SHARED = ("ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key")
DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3]),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


def files_of_trust(site, host):
    paths = [path for folder in (PKI, KUBELET_PKI) for path in site.path(host, folder).rglob("*") if path.is_file()]
    return [*paths, *site.path(host, HOME).glob("*.conf")]


def in_use(site, host, path):
    """A kubelet's new certificate gets a new file, behind the same link."""
    if kubelets := re.fullmatch(r"(kubelet-(client|server))-.*\.pem", path.name):
        path = path.with_name(f"{kubelets[1]}-current.pem")
    return site.path(host, str(KUBELET_PKI / path.readlink())) if path.is_symlink() else path


def assert_whole(simulation, host="m2"):
    site = simulation.site
    assert simulation.found() == set() and simulation.broken_links() == []
    for name in SHARED:
        assert site.path(host, f"{PKI}/{name}").read_bytes() == site.path("m1", f"{PKI}/{name}").read_bytes()
    assert all(path.stat().st_mode & 0o077 == 0 for path in site.path(host, PKI).rglob("*.key"))


def test_a_whole_folder_comes_back_and_its_keys_travel_sealed(tmp_path):
    site = Trees(tmp_path)
    simulation = Simulation(site)
    simulation.skips_waits = True
    assert simulation.run(rotate("retire", ("encryption",)), joins_rounds=True) == {}
    others = {path: data for path, data in site.files().items() if not path.startswith("m2/")}
    shutil.rmtree(site.path("m2", PKI))
    fixes = {finding.fix for _host, finding in simulation.judged() if finding.code == "unreadable"}
    assert len(fixes) == 1 and fixes.pop().endswith("cert_repair_actions=missing_files")

    assert simulation.run(repair("all"), check_mode=True) == {} and not site.path("m2", PKI).exists()
    simulation.restarts.clear()
    assert simulation.run(repair("all"), joins_rounds=True) == {}
    assert_whole(simulation)
    assert simulation.files_of("m2").encryption == simulation.files_of("m1").encryption
    assert {host for host, _component in simulation.restarts} == {"m2"}
    assert {"etcd", "kube-apiserver", "kube-controller-manager", "kubelet"} <= {name for _, name in simulation.restarts}
    assert others.items() <= site.files().items()
    served = simulation.files_of("m2").serving[0].leaf
    assert served.missing(["m1", site.addresses["m1"], "m2", site.addresses["m2"]]) == ["m1", site.addresses["m1"]]
    traffic = codec.encode([call for _host, call in simulation.calls])
    assert pki.b64(site.path("m1", f"{PKI}/ca.key").read_text())[:80] not in traffic


@pytest.mark.parametrize("damage", DAMAGES)
def test_every_file_of_a_control_plane_node_and_a_worker_at_once(tmp_path, damage):
    site = Trees(tmp_path)
    simulation = Simulation(site)
    for path in (*files_of_trust(site, "m2"), *files_of_trust(site, "w1")):
        if path.name != "kubelet.conf" or damage != "missing":  # Without any of its files, a host is not a node.
            DAMAGES[damage](path)
    assert simulation.run(repair("missing_files"), joins_rounds=True) == {}
    assert_whole(simulation)


@pytest.mark.long
@pytest.mark.parametrize("damage", DAMAGES)
def test_each_file_by_itself(tmp_path, damage):
    model = Trees(tmp_path / "model")
    for number, path_in_model in enumerate((*files_of_trust(model, "m2"), *files_of_trust(model, "w1"))):
        if (damage, path_in_model.name) == ("missing", "healthcheck-client.crt"):
            continue  # No flag names etcdctl's pair, so nothing shows that its certificate was ever there.
        simulation = Simulation(Trees(tmp_path / str(number)))
        path = simulation.site.folder / path_in_model.relative_to(model.folder)
        DAMAGES[damage](path)
        assert simulation.run(repair("all"), joins_rounds=True) == {}, path
        assert simulation.found() == set() and simulation.broken_links() == [], path
        host = path.relative_to(simulation.site.folder).parts[0]
        assert in_use(simulation.site, host, path).read_bytes().strip(b"\0"), path


def test_it_can_be_killed_after_every_step_and_renews_what_has_expired(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    simulation = Simulation(site)
    shutil.rmtree(site.path("m2", f"{PKI}/etcd"))
    age(site, "m2", f"{PKI}/apiserver.crt", ageing.EXPIRED)
    simulation.boot("m2")
    assert run_with_a_kill_after_every_step(simulation, repair("all"))[0] == {}
    assert_whole(simulation)


@pytest.mark.parametrize("name", ["sa.key", "front-proxy-ca.crt"])
def test_peers_that_disagree_are_named_and_nothing_is_guessed(tmp_path, name):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    site.put("m3", f"{PKI}/sa.key", pki.private_pem(pki.new_key()))
    site.save("m3", f"{PKI}/front-proxy-ca.crt", pki.authority("front-proxy-ca"))
    simulation = Simulation(site)
    site.path("m2", f"{PKI}/{name}").unlink()
    site.path("m2", f"{PKI}/apiserver.crt").unlink()
    before = site.files()
    assert simulation.run(repair("missing_files")) == {"m2": {"manual_repair"}}
    assert "one version of this file on m1, and another on m3" in simulation.findings["m2"][0].message
    assert site.files() == before and simulation.restarts == []


def test_a_worker_that_poses_as_a_control_plane_node_gets_no_key(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    shutil.copytree(site.path("m1", f"{HOME}/manifests"), site.path("w1", f"{HOME}/manifests"), dirs_exist_ok=True)
    simulation = Simulation(site)
    simulation.run(repair("missing_files"))
    assert not list(site.path("w1", PKI).rglob("*.key")) and not site.path("w1", f"{HOME}/admin.conf").exists()


def test_the_only_control_plane_node_makes_what_it_can_and_names_what_it_cannot(tmp_path):
    site = Trees(tmp_path, ("m1",))
    simulation = Simulation(site)
    for name in ("pki/ca.crt", "pki/sa.pub", "pki/apiserver.crt", "pki/etcd/peer.key", "scheduler.conf", "admin.conf"):
        site.path("m1", f"{HOME}/{name}").unlink()
    assert simulation.run(repair("all")) == {} and simulation.found() == set()
    assert site.path("m1", f"{PKI}/ca.crt").read_text() == site.ca.pem
    site.path("m1", f"{PKI}/sa.key").unlink()
    assert simulation.run(repair("missing_files")) == {"m1": {"manual_repair"}}
    assert "backup" in simulation.findings["m1"][0].fix


def test_a_file_that_is_wrong_but_whole_and_a_key_that_is_kept_away_are_left_alone(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    site.put("m2", f"{PKI}/apiserver.key", "a note in place of the key\n")
    for host in ("m2", "m3"):
        site.path(host, f"{PKI}/front-proxy-ca.key").unlink()
    before = site.files()
    Simulation(site).run(repair("missing_files"))
    assert site.files() == before


def test_a_kubeconfig_in_yaml_that_is_cut_anywhere(tmp_path):
    site = Trees(tmp_path, ("m1",))
    path = site.path("m1", f"{HOME}/scheduler.conf")
    whole = yaml.safe_dump(json.loads(path.read_text()))
    simulation = Simulation(site)
    ends_of_lines = [found.end() for found in re.finditer("\n", whole)][:-1]
    for length in (*ends_of_lines, *range(1, len(whole) - 60, 97)):
        path.write_text(whole[:length])
        assert list(simulation.files_of("m1").lost_files) == [f"{HOME}/scheduler.conf"], whole[:length][-80:]


def test_a_node_that_does_not_come_back_keeps_its_new_files_and_no_undo_takes_them(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    simulation = Simulation(site)
    shutil.rmtree(site.path("m2", PKI))
    simulation.crashes = lambda _host, component: component == "kube-controller-manager"
    assert simulation.run(repair("all"))["m2"] == {"repair_failed"}
    simulation.crashes = lambda _host, _component: False
    assert simulation.files_of("m2").lost_files == {}
    assert simulation.run(repair("all")) == {}
    assert set(simulation.run(Undo(backup_name(1)))["m2"]) == {"invalid_input"}


def test_a_folder_of_the_operators_own_choice(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"), pki_folder="/etc/certs")
    simulation = Simulation(site)
    shutil.rmtree(site.path("m2", site.pki))
    assert simulation.run(repair("all"), joins_rounds=True) == {} and simulation.found() == set()


def test_kubesprays_files_for_etcd(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"), layout="kubespray")
    simulation = Simulation(site)
    for folder in (site.pki, HOST_ETCD):
        shutil.rmtree(site.path("m2", folder))
    assert simulation.run(repair("all")) == {} and simulation.found() == set()
    assert not site.path("m2", f"{HOST_ETCD}/ca-key.pem").exists()


def test_in_a_rotation_that_rests_at_switch(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    simulation = Simulation(site)
    simulation.skips_waits = True
    assert simulation.run(rotate("switch"), joins_rounds=True) == {}
    shutil.rmtree(site.path("m2", PKI))
    assert simulation.run(repair("all"), joins_rounds=True) == {}
    assert {code for _host, code in simulation.found()} == {"rotation_in_progress"}
    assert simulation.run(rotate("retire"), joins_rounds=True) == {}
    assert_whole(simulation)


@pytest.mark.parametrize(("layout", "folder"), [("kubespray", HOST_ETCD), ("kubeadm", PKI)])
def test_a_host_that_runs_only_etcd_gets_its_whole_folder_back(tmp_path, layout, folder):
    site = Trees(tmp_path, ("m1", "e1", "e2", "e3"), layout=layout)
    simulation = Simulation(site)
    shutil.rmtree(site.path("e2", folder))
    fixes = {finding.fix for _host, finding in simulation.judged() if finding.code == "unreadable"}
    assert len(fixes) == 1 and fixes.pop().endswith("cert_repair_actions=missing_files")
    assert simulation.run(repair("missing_files"), joins_rounds=True) == {}
    assert simulation.found() == set() and simulation.broken_links() == []
    assert {host for host, _component in simulation.restarts} == {"e2"}


def test_a_worker_that_runs_etcd_gets_no_key_of_the_cluster(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "e1"), layout="kubespray")
    site.put("e1", f"{site.pki}/ca.crt", site.ca.pem)
    before = site.files()
    Simulation(site).run(repair("missing_files"))
    assert site.files() == before


def test_nothing_restarts_while_a_file_of_the_operators_own_is_still_missing(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    site.save("m2", "/etc/certs/server.crt", site.serving("m2", more=["own.example.test"]))
    site.add_flags(
        "m2", "kube-apiserver", "--tls-sni-cert-key=/etc/certs/server.crt,/etc/certs/server.key:own.example.test"
    )
    simulation = Simulation(site)
    site.path("m2", "/etc/certs/server.crt").unlink()
    age(site, "m2", f"{PKI}/front-proxy-client.crt")
    assert simulation.run(repair("missing_files")) == {"m2": {"manual_repair"}}
    assert "unreadable" in simulation.run(repair("all"))["m2"] and simulation.restarts == []


def test_a_folder_that_links_into_a_missing_volume_is_not_filled(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    simulation = Simulation(site)
    shutil.rmtree(site.path("m2", PKI))
    site.path("m2", PKI).symlink_to("/mnt/secrets/pki")
    simulation.run(repair("missing_files"))
    assert not site.path("m2", "/mnt").exists()
