"""A rotation beside kubeadm's own renewal, and beside CAs that are someone else's."""

from dataclasses import replace

from ansible_collections.kubetrust.pki.plugins.module_utils import _commands
from ansible_collections.kubetrust.pki.plugins.module_utils._model import steps
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.rotation.holders import Carrying

from lab import pki
from lab.trees import BOTH, PKI, Trees
from tests.support.simulation import Simulation, rotate

API, CAS = "kube-apiserver", ("cluster", "etcd")


def errors(simulation):
    return [(host, finding) for host, finding in simulation.judged() if finding.severity == "error"]


def test_a_renewal_by_kubeadm_at_switch_is_found_and_the_same_rotation_mends_it(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3"))
    simulation, goal = Simulation(site), rotate(authorities=CAS)

    def gives_no_false_alarm(_host, taken):
        if isinstance(taken[0], steps.Write):
            assert "incomplete_chain" not in {finding.code for _host, finding in errors(simulation)}

    assert simulation.run(goal, joins_rounds=True, after_step=gives_no_false_alarm) == {}
    new_ca, new_etcd_ca = (pki.Pair.load(site.path("m2", f"{PKI}/{name}.crt")) for name in ("ca", "etcd/ca"))
    site.save("m2", f"{PKI}/apiserver.crt", site.serving("m2", new_ca))
    site.save("m2", f"{PKI}/etcd/server.crt", pki.issue("m2", new_etcd_ca, names=["127.0.0.1"], purposes=BOTH))
    assert [(host, finding.code, finding.subject) for host, finding in errors(simulation)] == [
        ("m2", "incomplete_chain", f"{PKI}/apiserver.crt"),
        ("m2", "incomplete_chain", f"{PKI}/etcd/server.crt"),
    ]
    assert errors(simulation)[0][1].fix.endswith(_commands.rotate("first", CAS))
    restarts = len(simulation.restarts)
    assert simulation.run(replace(goal, preflight_errors=("m2 (incomplete_chain)",))) == {}
    assert errors(simulation) == [] and len(simulation.restarts) == restarts


def test_a_rotation_leaves_a_providers_ca_alone_and_carries_a_copy_of_the_clusters(tmp_path):
    site, theirs = Trees(tmp_path, ("m1",)), pki.authority("kubernetes").pem
    files = {"caBundle": "/srv/egress/ca.crt"}
    egress = {"egressSelections": [{"name": "cluster", "connection": {"transport": {"tcp": {"tlsConfig": files}}}}]}
    site.put("m1", f"{PKI}/oidc.crt", theirs)
    site.put("m1", "/srv/egress/ca.crt", site.ca.pem)
    site.put("m1", "/srv/egress/config", egress)
    site.add_flags("m1", API, f"--oidc-ca-file={PKI}/oidc.crt", "--egress-selector-config-file=/srv/egress/config")
    simulation = Simulation(site)
    simulation.skips_waits = True
    assert simulation.run(rotate("retire", ("cluster",), carrying=Carrying(updates_copies=True))) == {}
    assert site.path("m1", f"{PKI}/oidc.crt").read_text() == theirs and simulation.found() == set()
    assert (
        site.path("m1", "/srv/egress/ca.crt").read_text() == site.path("m1", f"{PKI}/ca.crt").read_text() != site.ca.pem
    )


def test_a_rotation_says_that_an_outside_signer_holds_the_token_key(tmp_path):
    site = Trees(tmp_path, ("m1",))
    site.add_flags("m1", "kube-apiserver", "--service-account-signing-endpoint=@signer")
    simulation, before = Simulation(site), site.files()
    assert simulation.run(rotate("retire", ("service_account",))) == {"m1": {"manual_repair"}}
    assert "An outside signer" in simulation.findings["m1"][0].message and site.files() == before


def test_a_second_manifest_stops_a_rotation_that_has_begun(tmp_path):
    simulation = Simulation(site := Trees(tmp_path, ("m1",)))
    assert simulation.run(rotate("trust", ("encryption",))) == {}
    manifest = site.path("m1", "/etc/kubernetes/manifests/kube-apiserver.yaml")
    manifest.with_suffix(".bak").write_text(manifest.read_text())
    simulation.restarts.clear()
    assert (
        simulation.run(rotate("retire", ("encryption",))) == {"m1": {"duplicate_manifest"}} and not simulation.restarts
    )
