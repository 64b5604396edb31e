"""From any state, the command that the last message gives makes progress."""

import json
import shutil

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._model import steps
from ansible_collections.kubetrust.pki.plugins.module_utils._model.records import Phase
from hypothesis import Phase as HypothesisPhase
from hypothesis import given, settings
from hypothesis import strategies as st

from lab import ageing, pki
from lab.trees import PKI, Trees
from tests.support.operating import (
    REPAIR,
    count_of_steps,
    follow_the_messages,
    invocation_of,
    next_command,
    rotate_command,
    run,
)
from tests.support.simulation import Simulation

STATE = "/var/lib/kubetrust-pki"
EVERYTHING = "cluster,front_proxy,etcd,service_account"
ROTATE = rotate_command(EVERYTHING)


def authorities_in(site):
    """Every CA that signs or has signed, by the keys that the hosts hold."""
    keys = [pki.serialization.load_pem_private_key(path.read_bytes(), None) for path in site.folder.rglob("*ca.key*")]
    keys += [site.ca.key, site.proxy_ca.key, site.etcd_ca.key]
    held = {
        one
        for path in site.folder.glob("*/etc/**/*ca.crt")
        for one in pki.x509.load_pem_x509_certificates(path.read_bytes())
    }
    return [pki.Pair(one, key) for one in held for key in keys if key.public_key() == one.public_key()]


def expire_leaves(site):
    known = authorities_in(site)
    for host in site.hosts:
        for path in ageing.leaves_below(site.folder / host):
            ageing.redate(site.path(host, path), known, ageing.EXPIRED)


def expire_cas(simulation, names):
    site = simulation.site
    expired = ageing.expired([getattr(site, one) for one in names])
    ageing.replace_authorities(map(site.folder.joinpath, site.hosts), expired)
    for record in site.folder.glob(f"*{STATE}/rotation.json"):
        for old, new in expired.items():
            record.write_text(record.read_text().replace(json.dumps(old), json.dumps(new)))


DAMAGE = {
    "all is lost": lambda folder: shutil.rmtree(folder, ignore_errors=True),
    "the records are lost": lambda folder: [path.unlink() for path in folder.glob("*.json")],
    "the records are cut off": lambda folder: [
        path.write_text(path.read_text()[:40]) for path in folder.glob("*.json")
    ],
    "a value has the wrong type": lambda folder: [
        path.write_text(json.dumps(json.loads(path.read_text()) | {"serial": "7", "paths": 7}))
        for path in folder.glob("*.json")
        if path.read_text().endswith("}")
    ],
}
MISHAPS = {
    "rotated_for": st.none() | st.integers(1, 48),
    "cas": st.sets(st.sampled_from(["ca", "proxy_ca", "etcd_ca"])),
    "leaves": st.booleans(),
    "lost": st.sets(st.sampled_from(["m3", "w1"])),
    "kills": st.lists(st.integers(1, 14), max_size=2),
    "damage": st.sampled_from(sorted(DAMAGE)),
    "damaged": st.sampled_from([(), ("m1",), ("m2", "w1"), ("m1", "m2", "m3", "w1")]),
}


def recover_from(folder, rotated_for, cas, leaves, lost, kills, damage, damaged):
    site = Trees(folder)
    simulation, command = Simulation(site), REPAIR
    if rotated_for:
        run(simulation, f"{ROTATE} -e cert_rotate_until=retire", rotated_for)
    if leaves:
        expire_leaves(site)
    expire_cas(simulation, sorted(cas))
    for host in site.hosts if leaves or cas else ():
        simulation.boot(host)
    simulation.away |= lost
    for kill_after in (*kills, 10**6):
        failures = run(simulation, command, kill_after)
        command = command if failures is None else next_command(simulation, failures)
        for host in damaged if kill_after in kills or not kills else ():
            DAMAGE[damage](site.path(host, STATE))
    simulation.away.clear()
    follow_the_messages(simulation, command)
    assert simulation.broken_links() == []


@settings(max_examples=5)
@given(**MISHAPS)
def test_following_the_messages_ends_in_a_healthy_cluster(tmp_path_factory, **mishaps):
    recover_from(tmp_path_factory.mktemp("site"), **mishaps)


@pytest.mark.long
@settings(max_examples=100, phases=[HypothesisPhase.generate])
@given(**MISHAPS)
def test_the_same_for_many_more_mishaps(tmp_path_factory, **mishaps):
    recover_from(tmp_path_factory.mktemp("site"), **mishaps)


@pytest.mark.parametrize("damage", ["the records are lost", "all is lost"])
def test_a_rotation_whose_record_is_lost_at_switch_is_named_and_finished(tmp_path, damage):
    site = Trees(tmp_path)
    simulation = Simulation(site)
    assert run(simulation, ROTATE) == {}
    new_key = site.path("m1", f"{PKI}/ca.key.kubetrust-signer").read_text()
    for master in site.masters:
        DAMAGE[damage](site.path(master, STATE))
    assert simulation.found() == {(master, "rotation_in_progress") for master in site.masters}
    command = next_command(simulation, {})
    assert ("service_account" in command) == (damage == "the records are lost")
    assert run(simulation, command) == {} and simulation.found() == set()
    assert any("its record is lost" in line for line in simulation.said)
    assert site.path("m2", f"{PKI}/ca.key").read_text() == new_key and site.ca.pem.encode() not in b"".join(
        site.files().values()
    )


def test_a_rotation_goes_on_when_its_old_cas_expire_at_switch(tmp_path):
    """The API servers then take those CAs out of extension-apiserver-authentication."""
    simulation = Simulation(Trees(tmp_path))
    assert run(simulation, ROTATE) == {}
    expire_cas(simulation, ["ca", "proxy_ca", "etcd_ca"])
    for host in simulation.site.hosts:
        simulation.boot(host)
    assert run(simulation, ROTATE) == {}
    assert run(simulation, f"{ROTATE} -e cert_rotate_until=retire") == {}
    assert simulation.broken_links() == []


@pytest.mark.parametrize("goal", ["switch", "retire"])
def test_the_plan_of_an_undisturbed_rotation_has_every_step(tmp_path, goal):
    simulation = Simulation(Trees(tmp_path))
    assert run(simulation, f"{ROTATE} -e cert_rotate_until={goal}") == {}
    steps = [line for line in simulation.said if "waiting for" not in line]
    assert count_of_steps("\n".join(steps)) > 15


def test_a_worker_cannot_make_a_ca_of_its_own_pass_for_a_successor(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    own = pki.authority("kubernetes@2030-01-01T00:00:00Z")
    site.put("w1", f"{PKI}/ca.crt", site.ca.pem + own.pem)
    assert run(Simulation(site), ROTATE) == {} and own.pem not in site.path("m1", f"{PKI}/ca.crt").read_text()


def test_a_rollback_that_has_lost_the_old_key_can_go_forward_again(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    simulation = Simulation(site)
    assert run(simulation, ROTATE) == {} and run(simulation, f"{ROTATE} -e cert_rotate_until=rollback", 0) is None
    (saved,) = simulation.rounds[-1]["m1"]
    assert isinstance(saved, steps.SaveRotation) and saved.rotation.phase is Phase.REVERT
    shutil.rmtree(site.path("m1", f"{STATE}/rotation"))
    follow_the_messages(simulation, f"{ROTATE} -e cert_rotate_until=rollback")


@pytest.mark.parametrize(
    "command", [REPAIR, ROTATE, f"{REPAIR} -e '{json.dumps({'cert_repair_restart_tasks': '/a b'})}'"]
)
def test_the_next_command_names_only_what_differs_from_the_defaults(command):
    assert invocation_of(command).command == command
