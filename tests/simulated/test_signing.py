"""Nothing gets a name from a CA that we cannot vouch for."""

import re

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._checks import rights
from ansible_collections.kubetrust.pki.plugins.module_utils._collect import holding
from ansible_collections.kubetrust.pki.plugins.module_utils._location import Location
from ansible_collections.kubetrust.pki.plugins.module_utils._model import steps
from ansible_collections.kubetrust.pki.plugins.module_utils._model.holders import Kind, Stored
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.repair.actions import Action
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.repair.procedure import Repair

from lab import ageing, pki
from lab.trees import BOTH, HOME, HOST_ETCD, KUBELET_PKI, PKI, Trees
from tests.support.meddling import administrators_on, plant_pair
from tests.support.operating import REPAIR, commands_in, next_command, repair_command, rotate_command, run
from tests.support.simulation import Simulation, age

CLIENT, SERVER = (f"{KUBELET_PKI}/kubelet-{kind}-current.pem" for kind in ("client", "server"))
COPIES = " -e cert_rotate_update_copies=true"
HOSTS = ("m1", "w1", "w2")


def leaf_in(site, host, path):
    return pki.x509.load_pem_x509_certificate(site.path(host, path).read_bytes())


@pytest.mark.parametrize("path", [CLIENT, SERVER])
def test_a_kubelet_that_is_also_an_administrator_is_named_and_repaired(tmp_path, path):
    site = Trees(tmp_path, HOSTS)
    groups, names = ["system:nodes", "system:masters"], ["w1", site.addresses["w1"]]
    site.save("w1", path, pki.issue("system:node:w1", site.ca, organizations=groups, names=names, purposes=BOTH))
    simulation = Simulation(site)
    ((host, finding),) = simulation.judged()
    assert (host, str(finding.code)) == ("w1", "wrong_identity") and "system:masters" in finding.message
    assert run(simulation, next_command(simulation, {})) == {} and simulation.found() == set()
    assert [leaf for leaf in administrators_on(site, "w1") if leaf == leaf_in(site, "w1", path)] == []


def test_a_rotation_gives_a_kubelet_only_its_nodes_name_and_group(tmp_path):
    simulation = Simulation(site := Trees(tmp_path, HOSTS))
    assert run(simulation, rotate_command("cluster", "trust")) == {}
    site.save("w1", CLIENT, site.client("system:node:w1", "system:nodes", "system:masters"))
    assert run(simulation, rotate_command("cluster", "retire")) == {} and administrators_on(site, "w1") == set()
    assert leaf_in(site, "w1", CLIENT).subject.rfc4514_string() == "CN=system:node:w1,O=system:nodes"


def server(site, *names):
    return pki.issue("server", site.ca, names=names, purposes=[pki.SERVER])


ON_A_WORKER = {
    "an administrator": (lambda site: site.client("eve", "system:masters"), "eve in system:masters"),
    "another node": (lambda site: site.client("system:node:w2", "system:nodes"), "system:node:w2"),
    "its node, with more": (lambda site: site.client("system:node:w1", "system:nodes", "ops"), "ops"),
    "the API's name": (lambda site: server(site, "kubernetes.default.svc"), "kubernetes.default.svc"),
    "a wildcard over the endpoint": (lambda site: server(site, "*.example.test"), "*.example.test"),
    "another node's name": (lambda site: server(site, "w2"), "a server for w2"),
}


@pytest.mark.parametrize("kind", ON_A_WORKER)
def test_a_copy_on_a_worker_is_signed_only_from_the_list_that_the_plan_prints(tmp_path, kind):
    site, (make, words) = Trees(tmp_path, HOSTS), ON_A_WORKER[kind]
    path = plant_pair(site, "w1", planted := make(site))
    simulation, command = Simulation(site), rotate_command("cluster", "retire") + COPIES
    assert run(simulation, command)["w1"] == {"rotation_blocked"} and leaf_in(site, "w1", path) == planted.certificate
    before_any_change = "\n".join(simulation.said).partition("make the new cluster CA")[0]
    (option,) = re.findall(r"-e cert_rotate_reissue=\S+", before_any_change)
    assert words in before_any_change and option.endswith(f"=w1:{path}")
    assert "cert_rotate_reissue" not in next_command(simulation, True)
    assert run(simulation, f"{command} {option}") == {} and leaf_in(site, "w1", path) != planted.certificate


def test_a_copy_of_a_nodes_own_certificate_and_a_harmless_server_need_no_entry(tmp_path):
    site = Trees(tmp_path, HOSTS)
    plant_pair(site, "w1", site.client("system:node:w1", "system:nodes"))
    plant_pair(site, "w2", server(site, "w2", "localhost", "shop.example.test"))
    assert run(Simulation(site), rotate_command("cluster", "retire") + COPIES) == {}


def test_a_worker_cannot_pass_an_administrator_off_as_its_pair_for_etcd(tmp_path):
    site = Trees(tmp_path, ("e1", "m1", "w1"), layout="kubespray")
    site.save("e1", f"{HOST_ETCD}/node-w1.pem", site.client("etcd-node-w1", ca=site.etcd_ca))
    path = plant_pair(site, "w1", planted := site.client("etcd-node-w1", "system:masters"))
    assert run(Simulation(site), rotate_command("cluster", "retire") + COPIES)
    assert leaf_in(site, "w1", path) == planted.certificate


def store(simulation, **pairs):
    holders = []
    for name, pair in pairs.items():
        subject = f"Secret/shop/{name}"
        values = {Location(subject, "tls.crt"): pair.pem.encode(), Location(subject, "tls.key"): pair.key_pem.encode()}
        holders.append(holding.holder(subject, Kind.TLS_SECRET, values))
    simulation.census = simulation.census._replace(stored=Stored(tuple(holders)))


def updated_objects(simulation):
    taken = [step for steps_by_host in simulation.rounds for taken in steps_by_host.values() for step in taken]
    return {step.subject.rpartition("/")[2] for step in taken if isinstance(step, steps.UpdateCopy)}


def test_of_the_secrets_only_a_server_for_its_own_namespace_and_the_named_client_are_signed(tmp_path):
    simulation = Simulation(site := Trees(tmp_path, ("m1",)))
    store(
        simulation,
        webhook=server(site, "hook.shop.svc"),
        foreign=server(site, "hook.kube-system.svc"),
        planted=site.client("eve", "system:masters"),
        anything=pki.issue("eve", site.ca, organizations=["system:masters"], purposes=[]),
        named=site.client("backup"),
    )
    assert run(simulation, rotate_command("cluster") + COPIES + " -e cert_rotate_reissue=Secret/shop/named") == {}
    assert updated_objects(simulation) == {"webhook", "named"}
    assert "  Secret/shop/named: the user backup in no group, from CN=kubernetes" in simulation.said


def test_the_repair_renews_an_administrator_in_a_secret_only_if_it_is_named(tmp_path):
    simulation = Simulation(site := Trees(tmp_path, ("m1",)))
    store(simulation, old=site.client("kubernetes-admin", "kubeadm:cluster-admins", days=ageing.EXPIRED))
    run(simulation, repair_command("copies"))
    assert updated_objects(simulation) == set()
    run(simulation, repair_command("copies", reissue=["Secret/shop/old"]))
    assert updated_objects(simulation) == {"old"}


def rename(site, host, name):
    site.put(host, "/var/lib/kubelet/kubeadm-flags.env", f'KUBELET_KUBEADM_ARGS="--hostname-override={name}"')


def test_a_new_node_name_is_signed_only_on_request(tmp_path):
    site = Trees(tmp_path, HOSTS)
    rename(site, "w1", "w1-x7k2")
    for host in ("w1", "w2"):
        age(site, host, CLIENT, ageing.EXPIRED)
    simulation, before = Simulation(site), leaf_in(site, "w1", CLIENT)
    assert run(simulation, REPAIR)["w1"] == {"host_renamed"} and leaf_in(site, "w1", CLIENT) == before
    assert simulation.restarts == [("w2", "kubelet")]
    assert "The host was renamed" in " ".join(simulation.block) and "--hostname-override to w1" in " ".join(
        simulation.block
    )
    assert not any("cert_repair_rename" in command for command in commands_in(simulation.block))
    assert run(simulation, repair_command("kubelets", rename=["w1"])) == {}
    assert leaf_in(site, "w1", CLIENT).subject.rfc4514_string() == "CN=system:node:w1-x7k2,O=system:nodes"


def test_a_worker_that_claims_a_control_plane_nodes_name_gets_nothing_and_holds_nothing_up(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    rename(site, "w1", "m1")
    site.save("w1", CLIENT, stolen := site.client("system:node:m1", "system:nodes", days=ageing.EXPIRING))
    age(site, "m1", CLIENT)
    before = leaf_in(site, "m1", CLIENT)
    assert run(Simulation(site), repair_command("kubelets")).keys() == {"w1"}
    assert leaf_in(site, "w1", CLIENT) == stolen.certificate and leaf_in(site, "m1", CLIENT) != before


def test_a_worker_cannot_take_the_name_of_a_host_outside_the_play(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    rename(site, "w1", "w7")
    site.save("w1", CLIENT, shown := site.client("system:node:w7", "system:nodes", days=ageing.EXPIRED))
    site.path("w1", SERVER).unlink()
    assert Simulation(site).run(Repair((Action.KUBELETS,)), inventory=("w7.example.test",)) == {"w1": {"manual_repair"}}
    assert leaf_in(site, "w1", CLIENT) == shown.certificate


def without_rights(simulation, path):
    cluster = simulation.cluster()
    host = cluster.hosts["m1"]
    refused = tuple(pair.location for pair in host.pairs if pair.location.path == path)
    cluster.hosts["m1"] = type(host)(**vars(host) | {"api_server": host.api_server._replace(without_rights=refused)})
    return [result.finding for result in rights.check(cluster)]


def test_admin_conf_that_refers_to_the_kubelets_certificate_is_named(tmp_path):
    site = Trees(tmp_path, ("m1",))
    site.config("m1", "admin", dict.fromkeys(("client-certificate", "client-key"), CLIENT))
    simulation = Simulation(site)
    ((_host, finding),) = simulation.judged()
    assert (str(finding.code), finding.subject) == ("wrong_identity", f"{HOME}/admin.conf")
    assert "kubeadm init phase kubeconfig admin" in finding.fix and without_rights(simulation, CLIENT) == []


@pytest.mark.parametrize(("group", "code"), [("kubeadm:cluster-admins", "forbidden"), ("everyone", "wrong_identity")])
def test_only_kubeadms_own_binding_is_ever_advised(tmp_path, group, code):
    site = Trees(tmp_path, ("m1",))
    site.config("m1", "admin", site.client("someone", group).as_user)
    site.save("m1", f"{PKI}/apiserver-kubelet-client.crt", site.client("someone", group))
    for path in (f"{HOME}/admin.conf", f"{PKI}/apiserver-kubelet-client.crt"):
        (finding,) = without_rights(Simulation(site), path)
        assert str(finding.code) == code and ("cert_repair_actions=bindings" in finding.fix) == (code == "forbidden")
        assert "clusterrolebinding" not in finding.fix


def test_the_administrators_binding_is_not_advised_until_the_old_ca_is_retired(tmp_path):
    simulation = Simulation(Trees(tmp_path, ("m1",)))
    assert run(simulation, rotate_command("cluster")) == {}
    (finding,) = without_rights(simulation, f"{HOME}/admin.conf")
    assert commands_in([finding.fix]) == [] and "Finish the rotation first" in finding.fix


def test_a_server_with_an_absent_nodes_name_is_not_signed(tmp_path):
    site = Trees(tmp_path, HOSTS)
    path = plant_pair(site, "w1", planted := server(site, "w2"))
    simulation = Simulation(site)
    simulation.away.add("w2")
    assert run(simulation, f"{rotate_command('cluster', 'retire')}{COPIES} -e cert_rotate_absent=w2")
    assert leaf_in(site, "w1", path) == planted.certificate and "could pass for w2" in " ".join(simulation.block)
