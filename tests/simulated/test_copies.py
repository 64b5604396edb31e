"""Copies on the hosts, and what a rotation and a repair do with them."""

import base64
import json
import os
from dataclasses import replace

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._checks.judge import judge
from ansible_collections.kubetrust.pki.plugins.module_utils._location import Location
from ansible_collections.kubetrust.pki.plugins.module_utils._model.census import Pod
from ansible_collections.kubetrust.pki.plugins.module_utils._model.holders import Holder, Kind, Stored, Trust
from ansible_collections.kubetrust.pki.plugins.module_utils._model.records import Phase
from ansible_collections.kubetrust.pki.plugins.module_utils._x509 import keys
from ansible_collections.kubetrust.pki.plugins.module_utils._x509.names import Endpoint
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.repair.actions import ALL, Action
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.repair.procedure import Repair
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.rotation.holders import Carrying
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.rotation.procedure import Rotate

from lab import ageing, faults, pki
from lab.simulation import failure, parsed
from lab.trees import BOTH, HOME, HOST_ETCD, PKI, Trees, kubeconfig
from tests.support.simulation import Simulation, run_with_a_kill_after_every_step

CNI, COPY, AGENT = "/etc/cni/net.d/some-kubeconfig", "/etc/nightly/kubeconfig", "/etc/agent/own.conf"
CARRIED = Carrying(updates_copies=True)


def rotate(until="retire", authorities=("cluster",), **options):
    return Rotate("one", authorities, Phase(until), **options)


def of_holders(simulation, **settings):
    results = judge(simulation.cluster(**settings)).results
    found = (one for one in results if one.finding and one.check == "other holders")
    return {(one.host, one.finding.subject, str(one.finding.code), one.finding.severity) for one in found}


def token(key, pod="kube-system/plugin"):
    namespace, _slash, name = pod.partition("/")
    header = {"alg": "ES256", "kid": keys.key_id(keys.public_der(key.public_key()))}
    claims = {"sub": "system:serviceaccount:a:b", "kubernetes.io": {"namespace": namespace, "pod": {"name": name}}}
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") for one in (header, claims, 0)
    )


def add_network_plugin(site, host, key):
    site.put(host, CNI, kubeconfig("https://10.96.0.1:443", site.ca.pem, {"token": token(key)}))
    site.put(host, "/etc/cni/net.d/10-some.conflist", {"kubeconfig": CNI})


def add_agent(site, host):
    config = kubeconfig(site.endpoint, "", site.client("agent").as_user)
    config["clusters"][0]["cluster"] = {"server": site.endpoint, "certificate-authority": "/pki/ca.crt"}
    site.put(host, AGENT, config)
    folders = {"own": "/etc/agent", "pki": PKI}
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in folders]
    container = {"name": "agent", "args": ["--kubeconfig", "/own/own.conf"], "volumeMounts": mounts}
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    site.put(host, f"{HOME}/manifests/agent.yaml", {"spec": {"containers": [container], "volumes": volumes}})


def copy_admin_conf(site, host, path):
    site.put(host, path, f"# mine\n{site.path('m1', f'{HOME}/admin.conf').read_text()}")


def traces_of(site, authority):
    files = (path for path in site.folder.rglob("*") if path.is_file() and "kubetrust-pki" not in path.parts)
    return [str(path) for path in files if faults.holds_something_of(authority, path.read_text())]


def test_healthy_copies_and_other_clusters_files_give_no_finding(tmp_path):
    site, other = Trees(tmp_path, ("m1", "w1")), pki.authority("kubernetes")
    add_network_plugin(site, "w1", site.account_key)
    add_agent(site, "m1")
    copy_admin_conf(site, "m1", "/home/someone/.kube/config")
    for name, server in (("far", "https://far.example.test:6443"), ("kind", "https://127.0.0.1:6443")):
        user = site.client("kubernetes-admin", ca=other, days=ageing.EXPIRED).as_user
        site.put("m1", f"/home/someone/.kube/{name}", kubeconfig(server, other.pem, user))
    site.put("m1", COPY, kubeconfig(site.endpoint, site.ca.pem, site.client("short", days=(-0.7, 0.3)).as_user))
    assert of_holders(Simulation(site)) == set()


def test_a_void_token_of_the_network_plugin_is_an_error_that_the_repair_ends_with(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    add_network_plugin(site, "w1", pki.new_key())
    site.put("m1", COPY, kubeconfig(site.endpoint, pki.authority("kubernetes").pem, site.client("job").as_user))
    simulation = Simulation(site)
    assert of_holders(simulation) == {("w1", CNI, "stale_copy", "error"), ("m1", COPY, "stale_copy", "warning")}
    assert simulation.run(Repair((Action.RENEW,))) == {}
    assert simulation.run(Repair(ALL, fixes_all=True)) == {"w1": {"stale_copy"}}
    assert "delete pod plugin" in simulation.findings["w1"][0].fix


def test_each_copy_blocks_retire_by_name_or_is_carried_along(tmp_path):
    site = Trees(tmp_path, ("m1", "w1"))
    add_agent(site, "m1")
    copy_admin_conf(site, "m1", COPY)
    copy_admin_conf(site, "w1", COPY)
    simulation, old_key = Simulation(site), site.path("m1", COPY).read_text().partition("client-key-data")[2]
    assert simulation.run(rotate())["m1"] == {"rotation_blocked"}
    assert any("These copies will block retire" in line and AGENT in line for line in simulation.said)
    assert simulation.block[1].endswith("These still depend on the old keys: [rotation_blocked]")
    blockers = [line.strip() for line in simulation.block if line.strip().startswith("- ")]
    published = simulation.findings["m1"][0].as_dict()["message"]
    for name in (f"{AGENT} on m1", f"{COPY} on m1", f"{COPY} on w1"):
        assert any(line.startswith(f"- {name}") for line in blockers) and name in published

    assert simulation.run(rotate(carrying=CARRIED))["m1"] == {"rotation_blocked"}
    assert "on m1" not in " ".join(simulation.block) and "nobody has vouched for the user kubernetes-admin" in " ".join(
        simulation.block
    )
    site.path("w1", COPY).unlink()
    assert run_with_a_kill_after_every_step(simulation, rotate(carrying=CARRIED))[0] == {}
    assert of_holders(simulation) == simulation.found() == set() and traces_of(site, site.ca) == []
    text = site.path("m1", COPY).read_text()
    assert text.startswith("# mine\n") and old_key not in text and ("m1", "agent") in simulation.restarts


def test_an_ignored_copy_is_left_alone_and_then_stale(tmp_path):
    site = Trees(tmp_path, ("m1",))
    copy_admin_conf(site, "m1", COPY)
    simulation, before = Simulation(site), site.path("m1", COPY).read_text()
    assert (
        simulation.run(rotate(carrying=Carrying(True, (COPY,)))) == {} and site.path("m1", COPY).read_text() == before
    )
    assert of_holders(simulation) == {("m1", COPY, "stale_copy", "warning")}
    assert simulation.run(Repair((Action.COPIES,))) == {}
    assert site.path("m1", COPY).read_text().partition("client-")[2] == before.partition("client-")[2]


def test_a_rollback_carries_copies_back_or_names_them(tmp_path):
    site = Trees(tmp_path, ("m1",))
    copy_admin_conf(site, "m1", COPY)
    simulation = Simulation(site)
    assert simulation.run(rotate("switch", carrying=CARRIED)) == {}
    assert simulation.run(rotate("rollback")) == {"m1": {"rotation_blocked"}} and COPY in " ".join(simulation.block)
    assert simulation.run(rotate("rollback", carrying=CARRIED)) == {} and of_holders(simulation) == set()


def test_a_managed_object_and_one_that_was_not_read_block_retire(tmp_path):
    site, subject = Trees(tmp_path, ("m1",)), "Secret/monitoring/etcd"
    simulation = Simulation(site)
    holder = Holder(
        subject, Kind.OBJECT, (Trust(Location(subject, "ca.crt"), parsed(site.ca)),), owner="the Helm release x"
    )
    simulation.census = simulation.census._replace(stored=Stored((holder,), unread=(failure(),)))
    assert simulation.run(rotate(carrying=CARRIED)) == {"m1": {"rotation_blocked"}}
    assert f"{subject} trusts only the old cluster CA (it is managed by the Helm release x)" in " ".join(
        simulation.block
    )
    assert "somewhere: It does not answer" in " ".join(simulation.block) and not any(
        subject in one for one in simulation.details
    )
    assert simulation.run(rotate(carrying=Carrying(True, (subject, "somewhere")))) == {}


def test_the_repair_refreshes_a_copy_that_a_renewal_left_stale_and_no_other(tmp_path):
    site, own = Trees(tmp_path, ("m1",)), "/etc/nightly/kube-own"
    copy_admin_conf(site, "m1", COPY)
    ageing.redate(site.path("m1", COPY), [site.ca], ageing.EXPIRED)
    site.put("m1", own, kubeconfig(site.endpoint, site.ca.pem, site.client("someone", days=ageing.EXPIRED).as_user))
    simulation, both = Simulation(site), {("m1", path, "expired", "warning") for path in (COPY, own)}
    assert simulation.run(Repair(ALL, fixes_all=True)) == {} and of_holders(simulation) == both
    assert simulation.run(Repair((Action.COPIES,))) == {} and of_holders(simulation) == {
        ("m1", own, "expired", "warning")
    }


def test_kubesprays_own_copies_are_all_replaced(tmp_path):
    site, root = Trees(tmp_path, ("e1", "m1", "w1"), layout="kubespray"), "/usr/local/share/ca-certificates/etcd-ca.crt"
    pair = site.client("etcd-node-w1", ca=site.etcd_ca)
    for host in ("e1", "w1"):
        site.save(host, f"{HOST_ETCD}/node-w1.pem", pair)
        site.put(host, root, site.etcd_ca.pem)
    site.put("w1", f"{HOST_ETCD}/ca.pem", site.etcd_ca.pem)
    links = {
        "/etc/some/certs/ca": "ca.pem",
        "/etc/some/certs/cert": "node-w1.pem",
        "/etc/some/certs/key": "node-w1-key.pem",
    }
    site.path("w1", "/etc/some/certs").mkdir(parents=True)
    for link, original in links.items():
        os.link(site.path("w1", f"{HOST_ETCD}/{original}"), site.path("w1", link))
    simulation = Simulation(site)
    plugin = Pod("a/plugin", "1", 0, 1, node="w1", mounts_trust=False, host_paths=("/etc/some/certs",))
    simulation.census = simulation.census._replace(pods=(plugin, plugin._replace(name="a/exporter", host_paths=("/",))))
    assert (
        simulation.run(rotate(authorities=("etcd",), restarts_pods=True)) == {} and traces_of(site, site.etcd_ca) == []
    )
    assert all(site.path("w1", link).samefile(site.path("w1", f"{HOST_ETCD}/{one}")) for link, one in links.items())
    assert site.path("w1", "/etc/some/certs/cert").read_text() != pair.pem
    assert [pod.name for pod in simulation.census.pods] == ["a/exporter"]


@pytest.mark.parametrize(
    ("issuer", "stops"), [("https://keys.example.org/one", True), ("https://api.example.test", False)]
)
def test_keys_that_are_published_elsewhere_stop_the_rotation_at_trust(tmp_path, issuer, stops):
    site, only = Trees(tmp_path, ("m1",)), ("service_account",)
    site.edit_manifest(
        "m1",
        "kube-apiserver",
        lambda spec: spec["containers"][0]["command"].insert(1, f"--service-account-issuer={issuer}"),
    )
    simulation, goal = Simulation(site), rotate("switch", only)
    assert bool(simulation.run(goal)) == stops
    assert goal.status(simulation.last_run.state)["service_account"]["phase"] == ("trust" if stops else "switch")
    assert simulation.run(replace(goal, are_keys_published=True)) == {}


def test_a_move_of_the_endpoint_names_the_copies_of_the_address(tmp_path):
    simulation = Simulation(Trees(tmp_path, ("m1",)))
    holder = Holder("ConfigMap/kube-system/some-endpoint", Kind.OBJECT, api_host="api.example.test")
    simulation.census = simulation.census._replace(stored=Stored((holder,)))
    assert simulation.run(Repair((Action.ENDPOINT,)), given_endpoint=Endpoint("new.example.test", 443)) == {}
    assert [(one.subject, one.code) for one in simulation.findings["m1"]] == [(holder.subject, "stale_copy")]


def test_a_move_of_kubesprays_endpoint_gives_the_inventorys_variables(tmp_path):
    simulation = Simulation(Trees(tmp_path, ("e1", "m1"), layout="kubespray"))
    assert simulation.run(Repair((Action.ENDPOINT,)), given_endpoint=Endpoint("new.example.test", 443)) == {}
    variables = 'apiserver_loadbalancer_domain_name: "new.example.test" and loadbalancer_apiserver: {"port": 443}'
    assert any(finding.fix.endswith(variables) for finding in simulation.findings["m1"])


def test_a_repair_names_the_hard_link_whose_pod_holds_the_former_pair(tmp_path):
    site, original, link = (
        Trees(tmp_path, ("e1", "m1"), layout="kubespray"),
        f"{HOST_ETCD}/node-m1.pem",
        "/etc/calico/certs/cert.crt",
    )
    ageing.redate(site.path("m1", original), [site.etcd_ca], ageing.EXPIRING)
    site.path("m1", link).parent.mkdir(parents=True)
    os.link(site.path("m1", original), site.path("m1", link))
    simulation = Simulation(site)
    assert simulation.run(Repair(ALL, fixes_all=True)) == {}
    assert [(finding.subject, finding.code) for finding in simulation.findings["m1"]] == [(link, "stale_pod")]


def test_a_kubelets_drop_ins_and_etcds_client_files_are_read(tmp_path):
    site = Trees(tmp_path)
    site.put("w1", "/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--config-dir=/etc/kubelet.d"\n')
    site.put("w1", "/etc/kubelet.d/50-own.conf", {"authentication": {"x509": {"clientCAFile": "/etc/own.crt"}}})
    site.put("w1", "/etc/own.crt", pki.authority().pem)
    names = {"names": ["m2", site.addresses["m2"]]}
    site.save("m2", f"{PKI}/etcd/peer.crt", pki.issue("m2", site.etcd_ca, purposes=BOTH[:1], **names))
    site.save("m2", "/etc/peer-client.crt", site.client("m2", ca=site.etcd_ca, **names))
    site.save("m2", "/etc/client.crt", site.client("m2", ca=site.etcd_ca, days=ageing.EXPIRING))
    site.add_flags("m2", "etcd", "--peer-client-cert-file=/etc/peer-client.crt", "--client-cert-file=/etc/client.crt")
    assert Simulation(site).found() == {("w1", "ca_mismatch"), ("m2", "expiring")}
