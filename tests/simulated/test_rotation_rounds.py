"""cert_rotate's procedure and executor, on file trees."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._model import steps
from ansible_collections.kubetrust.pki.plugins.module_utils._model.census import Pod, TokenSecret
from ansible_collections.kubetrust.pki.plugins.module_utils._model.records import Phase, Rotation
from ansible_collections.kubetrust.pki.plugins.module_utils._x509 import keys

from lab import PROJECT, ageing, pki
from lab.simulation import parsed
from lab.trees import HOME, PKI, Trees
from tests.support.simulation import (
    EVERYTHING,
    Killed,
    Simulation,
    keeping_links_whole,
    rotate,
    run_with_a_kill_after_every_step,
)
from tests.support.variations import first_in_make_test

SHAPES = {
    "one master": {"hosts": ("m1", "w1")},
    "three masters": {},
    "five masters": {"hosts": ("m1", "m2", "m3", "m4", "m5", "w1")},
    "external etcd": {"hosts": ("e1", "e2", "e3", "m1", "m2", "w1")},
    "kubespray": {"hosts": ("e1", "m1", "m2", "w1"), "layout": "kubespray"},
}
SMALL = ("m1", "w1")


def old_kubeconfig(simulation):
    """Someone's copy of admin.conf, which the rotation cannot reach."""
    master, path = simulation.files_of("m1"), f"{HOME}/admin.conf"
    return replace(master, api_server=None, etcds={}, uses=tuple(use for use in master.uses if use.kubeconfig == path))


def holders_of_old_authorities(simulation):
    site = simulation.site
    olds = {one.key_id for one in parsed(site.ca, site.proxy_ca, site.etcd_ca)} | {
        keys.key_id(keys.public_der(site.account_key.public_key()))
    }
    stored = [file for one in simulation.objects.values() for file in one.bundles]
    return [
        file.location
        for host in simulation.cluster().hosts.values()
        for file in (*host.ca_files, *host.key_files, *stored)
        if olds & set(file.ids if hasattr(file, "ids") else [file.key_id, *(one.key_id for one in file.certificates)])
    ]


def test_retire_removes_only_the_old_cas_superseded_kubelet_certificates(tmp_path):
    site = Trees(tmp_path, SMALL)
    old, foreign, broken = (f"/var/lib/kubelet/pki/kubelet-client-{year}.pem" for year in (2021, 2022, 2023))
    site.save("w1", old, site.client("system:node:w1", "system:nodes"))
    site.save("w1", foreign, site.client("system:node:w1", "system:nodes", ca=pki.authority("other")))
    site.put("w1", broken, "")
    simulation = Simulation(site)
    assert simulation.run(rotate("retire", ("cluster",)), check_mode=True) == {}
    assert simulation.run(rotate("switch", ("cluster",))) == {} and site.path("w1", old).exists()
    assert simulation.run(rotate("retire", ("cluster",))) == {} and simulation.found() == set()
    assert [site.path("w1", one).exists() for one in (old, foreign, broken)] == [False, True, True]


@pytest.mark.parametrize("shape", first_in_make_test(SHAPES))
def test_every_state_between_two_steps_keeps_every_link_whole(tmp_path, shape):
    site = Trees(tmp_path, **SHAPES[shape])
    simulation, before = Simulation(site), site.files()
    outsider = old_kubeconfig(simulation)
    assert simulation.run(rotate(), after_step=keeping_links_whole(simulation, outsider)) == {}
    assert {code for _host, code in simulation.found()} == {"rotation_in_progress"}
    assert any("will pause" in line for line in simulation.said) == (shape in ("one master", "kubespray"))

    assert simulation.run(rotate("retire"), after_step=keeping_links_whole(simulation)) == {}
    assert (
        simulation.found() == set()
        and holders_of_old_authorities(simulation) == []
        and simulation.broken_links(outsider)
    )
    after = site.files()
    assert after.keys() == before.keys() and all(after[path] == before[path] for path in after if "manifests" in path)
    assert not list(tmp_path.glob("*/var/lib/kubetrust-pki/rotation/*")) and "backups on" in simulation.notes[-1]
    assert {(component, count) for (_host, component), count in Counter(simulation.restarts).items()} == {
        ("etcd", 2), ("kube-apiserver", 3), ("kube-controller-manager", 3), ("kube-scheduler", 3), ("kubelet", 3),
        *([("etcd-events", 2)] if shape == "kubespray" else []),
    }  # fmt: skip
    assert simulation.run(rotate("retire")) == {} and site.files() == after


def test_it_can_be_killed_after_every_step(tmp_path):
    simulation = Simulation(Trees(tmp_path, ("e1", "m1", "m2", "w1")))
    failures, kills = run_with_a_kill_after_every_step(simulation, rotate("retire"), keeping_links_whole(simulation))
    assert (
        failures == {} and kills > 50 and simulation.found() == set() and holders_of_old_authorities(simulation) == []
    )
    assert max(Counter(simulation.restarts).values()) == 3


@pytest.mark.parametrize(
    ("authority", "restarted"),
    [
        ("front_proxy", {"kube-apiserver": 1}),
        ("etcd", {"etcd": 2, "kube-apiserver": 3}),
        ("service_account", {"kube-apiserver": 3, "kube-controller-manager": 1}),
    ],
)
def test_one_authority_restarts_only_what_it_must(tmp_path, authority, restarted):
    simulation = Simulation(Trees(tmp_path, SMALL))
    assert simulation.run(rotate("retire", (authority,)), after_step=keeping_links_whole(simulation)) == {}
    assert Counter(component for _host, component in simulation.restarts) == restarted and simulation.found() == set()


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_rollback_works_from_any_point_before_retire(tmp_path, writes):
    site = Trees(tmp_path, ("e1", "m1", "w1"))
    simulation, before, left = Simulation(site), site.files(), [writes]

    def kill(_host, own):
        left[0] -= isinstance(own[0], steps.Write)
        if not left[0]:
            raise Killed

    with pytest.raises(Killed):
        simulation.run(rotate(), after_step=kill)
    assert (
        simulation.run(rotate("rollback"), after_step=keeping_links_whole(simulation)) == {}
        and simulation.found() == set()
    )
    after = site.files()
    assert after.keys() == before.keys()
    assert all(
        after[path] == before[path]
        for path in after
        if path.endswith(("ca.crt", "ca.key", "sa.key", "sa.pub", ".yaml"))
    )
    assert simulation.run(rotate())["m1"] == {"rotation_blocked"} and site.files() == after


def test_retire_stops_at_what_still_needs_the_old_authority(tmp_path):
    site = Trees(tmp_path, SMALL)
    simulation, old_key = Simulation(site), keys.key_id(keys.public_der(site.account_key.public_key()))
    assert simulation.run(rotate()) == {}
    token = pki.b64(f'{{"kid": "{old_key}"}}') + ".e30.x"
    site.put("w1", "/var/lib/kubelet/pods/late/volumes/kubernetes.io~projected/access/token", token)
    pods = (
        Pod("a/old", "1", 0, 0),
        Pod("a/bare", "2", 0, 0, "nothing would replace it"),
        Pod("a/late", "late", 9e9, 9e9),
        Pod("a/new", "3", 9e9, 9e9),
    )
    free = simulation.census
    simulation.census = free._replace(
        nodes=(*free.nodes, "away"), pods=pods, secrets=(TokenSecret("a/token", old_key, 0),)
    )
    before, goal = site.files(), rotate("retire")
    assert (
        simulation.run(goal)["w1"] == {"rotation_blocked"}
        and site.files() == before
        and len(simulation.census.pods) == 4
    )
    message, status = simulation.findings["m1"][0].message_with_items, goal.status(simulation.last_run.state)
    assert (
        all(name in message for name in ("a/old", "a/bare", "a/late", "a/token", "node away"))
        and "a/new" not in message
    )
    assert status["etcd"]["blockers"] == ["node away is not in the play"] and status["etcd"]["phase"] == "switch"

    assert simulation.run(rotate("retire", restarts_pods=True))["w1"] == {"rotation_blocked"}
    assert [pod.name for pod in simulation.census.pods] == ["a/bare", "a/new"]
    simulation.census = free
    assert simulation.run(goal) == {} and simulation.run(rotate("rollback"))["m1"] == {"rotation_blocked"}


REFUSALS = {
    "a preflight error": ("rotation_blocked", lambda _simulation: {"goal": rotate(preflight_errors=("m1 (expired)",))}),
    "a member down": ("quorum_at_risk", lambda simulation: simulation.running["m2"].pop("etcd") and {}),
    "an API server down": ("quorum_at_risk", lambda simulation: simulation.running["m2"].pop("kube-apiserver") and {}),
    "a host away": ("rotation_blocked", lambda simulation: simulation.away.add("w1") or {}),
    "a master outside the play": ("rotation_blocked", lambda _simulation: {"batch": ["m1", "m2", "w1"]}),
    "a node outside the play": ("rotation_blocked", lambda simulation: simulation.site.hosts.remove("w1") or {}),
    "an external CA": (
        "rotation_blocked",
        lambda simulation: (
            [path.unlink() for path in simulation.site.folder.glob("*/etc/kubernetes/pki/ca.key")] and {}
        ),
    ),
    "nothing to roll back": ("invalid_input", lambda _simulation: {"goal": rotate("rollback")}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_it_refuses_to_start_and_changes_nothing(tmp_path, cause):
    simulation, (code, spoil) = Simulation(Trees(tmp_path)), REFUSALS[cause]
    options = {"goal": rotate()} | spoil(simulation)
    before = simulation.site.files()
    assert simulation.run(**options)["m1"] == {code} and simulation.site.files() == before
    assert not list(tmp_path.glob("*/var/lib/kubetrust-pki"))


def test_another_rotation_waits_for_the_first_and_an_old_name_does_nothing(tmp_path):
    simulation, only = Simulation(Trees(tmp_path, SMALL)), ("front_proxy",)
    assert simulation.run(rotate("trust", only)) == {}
    assert simulation.run(rotate("trust", only, "second"))["m1"] == {"rotation_blocked"}
    assert simulation.run(rotate("switch", ("etcd",)))["m1"] == {"invalid_input"}
    assert simulation.run(rotate("retire", only)) == simulation.run(rotate("retire", only, "second")) == {}
    after = simulation.site.files()
    assert simulation.run(rotate("retire", only)) == {} and simulation.site.files() == after


@pytest.mark.parametrize("days", [ageing.EXPIRING, ageing.EXPIRED])
def test_keep_key_extends_a_ca_and_reissues_no_leaf(tmp_path, days):
    site = Trees(tmp_path)
    site.ca = pki.authority("kubernetes", days=days)
    for host in site.hosts:
        site.install(host)
    simulation = Simulation(site)
    leaves = {host: {pair.leaf for pair in one.pairs} for host, one in simulation.cluster().hosts.items()}
    assert (
        simulation.found()
        and simulation.run(rotate(authorities=EVERYTHING[:1], keeps_key=True)) == {}
        and simulation.found() == set()
    )
    assert {host: {pair.leaf for pair in one.pairs} for host, one in simulation.cluster().hosts.items()} == leaves


def test_check_mode_prints_the_whole_plan(tmp_path):
    simulation = Simulation(Trees(tmp_path))
    before = simulation.site.files()
    assert simulation.run(rotate("retire"), check_mode=True) == {} and simulation.site.files() == before
    assert "[switch] m2: restart kube-apiserver, kube-controller-manager, kube-scheduler, kubelet" in simulation.said
    assert simulation.said[-1] == "[retire] m1, m2, m3: record that retire is complete"


def test_keys_pass_the_controller_only_sealed(tmp_path):
    simulation, seen = Simulation(Trees(tmp_path)), []
    assert simulation.run(rotate(), joins_rounds=True, after_step=lambda _host, own: seen.extend(own)) == {}
    assert any(isinstance(step, steps.Unseal) for step in seen) and "PRIVATE" not in repr(seen) + repr(
        simulation.last_run
    )
    assert (
        len(
            {
                simulation.site.path(host, f"{PKI}/ca.key.kubetrust-signer").read_text()
                for host in simulation.site.masters
            }
        )
        == 1
    )
    shutil.rmtree(simulation.site.path("m1", "/var/lib/kubetrust-pki"))  # a master's state comes back from the others
    assert simulation.run(rotate("retire")) == {} and simulation.found() == set()


def test_a_stored_record_opens_whole():
    stored = (PROJECT / "tests/support/stored/rotation.json").read_bytes()
    rotation = Rotation.load(stored, "")
    assert (rotation.phase, rotation.names) == (Phase.SWITCH, list(EVERYTHING)) and rotation.dump() == stored


def test_a_worker_gets_no_key_and_no_certificate_but_its_own(tmp_path):
    site = Trees(tmp_path, SMALL)
    site.put("w1", f"{PKI}/ca.key", site.ca.key_pem)
    simulation = Simulation(site)
    assert simulation.run(rotate())["m1"] == {"rotation_blocked"}
    site.path("w1", f"{PKI}/ca.key").unlink()
    site.put("w1", f"{HOME}/admin.conf", site.path("m1", f"{HOME}/admin.conf").read_text())
    assert simulation.run(rotate("retire"))["m1"] == {"rotation_blocked"}
    assert "admin.conf on w1 must be replaced by hand" in simulation.findings["m1"][0].message_with_items
