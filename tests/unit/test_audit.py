"""cluster_pki_info and pki_drift, on generated trees of every layout."""

import html.parser
import json
import time

import pytest
from ansible_collections.kubetrust.pki.plugins.filter.pki import pki_drift
from ansible_collections.kubetrust.pki.plugins.module_utils._audit import report, topology
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import error
from ansible_collections.kubetrust.pki.plugins.module_utils._layouts import LAYOUTS
from ansible_collections.kubetrust.pki.plugins.module_utils._repair import plan
from ansible_collections.kubetrust.pki.plugins.module_utils._times import from_rfc3339, rfc3339
from ansible_collections.kubetrust.pki.plugins.plugin_utils import _report_page

from lab import pki
from tests import trees
from tests.core import call

HOSTS = ("m1", "m2", "m3", "w1")
PKI = "/etc/kubernetes/pki"


def read(folder, hosts=HOSTS):
    return {host: call("cluster_pki_info", root=folder / host) for host in hosts}


def faults(infos, **options):
    own = [{"host": host, **finding} for host, info in infos.items() for finding in info.get("findings", ())]
    return sorted(
        (one["host"], one["code"]) for one in own + pki_drift(infos, **options) if one["severity"] != "unchecked"
    )


@pytest.fixture
def kubeadm(tmp_path):
    cluster = trees.Cluster("kubeadm")
    for host in HOSTS:
        cluster.write(tmp_path, host)

    def on(host):
        cluster.root = tmp_path / host
        return cluster

    return on


@pytest.mark.parametrize("layout", trees.LAYOUTS)
def test_a_healthy_cluster_is_quiet_and_every_file_is_read(tmp_path, layout):
    cluster = trees.Cluster(layout)
    roots = [cluster.write(tmp_path, host) for host in HOSTS]
    infos = read(tmp_path)
    assert faults(infos) == faults(infos, endpoint=trees.ENDPOINT) == []
    assert [(info["layout"], info["is_control_plane"]) for info in infos.values()] == [
        (layout, host != "w1") for host in HOSTS
    ]
    assert "PRIVATE" not in json.dumps(infos) and pki.private_pem(cluster.account_key).splitlines()[
        1
    ] not in json.dumps(infos)

    for key in [
        path for path in roots[0].rglob("*") if path.name.endswith(("-key.pem", ".key")) and "public" not in path.name
    ]:
        original = key.read_text()
        key.write_text(pki.private_pem(pki.new_key()))
        assert {code for _host, code in faults(read(tmp_path, HOSTS[:2]))} & {"key_mismatch", "sa_key_mismatch"}, key
        key.write_text(original)


@pytest.mark.parametrize("layout", trees.LAYOUTS)
def test_a_node_of_another_cluster_is_noticed(tmp_path, layout):
    trees.Cluster(layout).write(tmp_path, "m1")
    trees.Cluster(layout).write(tmp_path, "w1")
    assert set(faults(read(tmp_path, ("m1", "w1")))) == {("w1", "ca_mismatch")}


def test_a_master_with_its_own_cas_is_blamed_alone(tmp_path, kubeadm):
    trees.Cluster("kubeadm").write(tmp_path / "other", "m1")
    found = faults(read(tmp_path) | read(tmp_path / "other", ["m1"]))
    assert found == [("m1", "ca_mismatch")] * 3 + [("m1", "sa_key_mismatch")]


def test_a_rotation_passes_until_a_master_serves_what_a_node_does_not_trust(tmp_path, kubeadm):
    new, m2 = pki.authority("new"), kubeadm("m2")
    m2.put(f"{PKI}/ca.crt", new.pem + m2.ca.pem)
    assert faults(read(tmp_path)) == []
    m2.leaves(new, f"{PKI}/apiserver.crt", names=[*trees.SERVICE, "api.example.test", "192.0.2.2"])
    assert ("w1", "ca_mismatch") in faults(read(tmp_path))


@pytest.mark.parametrize("server", ["https://M1:6443", "https://192.0.2.1:6443"])
def test_pinning_by_name_or_address_matters_only_with_several_masters(tmp_path, kubeadm, server):
    path = tmp_path / "w1/etc/kubernetes/kubelet.conf"
    path.write_text(path.read_text().replace(trees.ENDPOINT, server))
    assert faults(read(tmp_path)) == [("w1", "pinned_to_master")] and faults(read(tmp_path, ("m1", "w1"))) == []


def test_an_overdue_rotation_warns_and_a_missing_file_is_an_error(tmp_path, kubeadm):
    pair = pki.issue("system:node:w1", kubeadm("w1").ca, days=(-95, 5))
    kubeadm("w1").put("/var/lib/kubelet/pki/kubelet-client-2030.pem", pair.pem + pair.key_pem)
    (tmp_path / f"m3{PKI}/apiserver.crt").unlink()
    (tmp_path / "m2/etc/kubernetes/kubelet.conf").unlink()
    assert faults(read(tmp_path)) == [("m2", "unreadable"), ("m3", "unreadable"), ("w1", "expiring")]


def test_clocks_and_unread_hosts(tmp_path, kubeadm):
    infos = read(tmp_path)
    for host, offset in {"m1": [500, 503], "m2": [501, 502], "m3": [-100, -99], "w1": [400, 600]}.items():
        infos[host]["clock_offset"] = offset
    infos |= {"m4": {"unreachable": True}, "w2": {"unreachable": True}}
    assert faults(infos, control_plane=["m4"]) == [("m3", "clock_skew"), ("m4", "unreachable")]


@pytest.mark.parametrize(("seconds_left", "shown"), [(-1, "(expired)"), (1, "(0 d)"), (9 * 86400 - 1, "(8 d)")])
def test_the_timeline_counts_whole_days_left(tmp_path, kubeadm, seconds_left, shown):
    infos = read(tmp_path, ["w1"])
    concluded = report.conclude(infos, {}, topology.survey(infos), now=from_rfc3339("2030-01-01T12:00:00Z"))
    for certificate in concluded["hosts"]["w1"]["certificates"]:
        certificate["not_after"] = rfc3339(from_rfc3339(concluded["generated"]) + seconds_left)
    assert shown in _report_page.render(concluded)


def test_text_from_certificates_stays_text_in_the_page(tmp_path, kubeadm):
    hostile = '<img src=x onerror="alert(1)">\x1b[2J'
    kubeadm("m1").leaves(pki.authority(hostile), f"{PKI}/apiserver-kubelet-client.crt")
    infos = read(tmp_path)
    infos["<script>"] = infos.pop("w1")
    concluded = report.conclude(infos, {}, topology.survey(infos), now=time.time())
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _attributes: tags.add(tag), texts.append
    parser.feed(_report_page.render(concluded))
    assert (
        not tags & {"img", "script", "link", "a"} and "<script>" in texts and any("onerror" in text for text in texts)
    )
    assert "\x1b" not in "".join(texts + report.summary(concluded))


@pytest.mark.parametrize(
    ("layout", "words"),
    [("k3s", "k3s certificate rotate"), ("rke2", "tls-san"), ("openshift4", "Recovering"), ("openshift3", "redeploy")],
)
def test_other_distributions_get_their_own_procedure(tmp_path, layout, words):
    info = call("cluster_pki_info", root=trees.Cluster(layout).write(tmp_path, "m1"))
    finding = error("expired", LAYOUTS[layout].serving[0].path, "", "")
    steps, (by_hand,) = plan.plan(plan.Situation(LAYOUTS[layout], info, [finding], time.time(), 9999), list(plan.CODES))
    assert steps == [] and words in by_hand.fix


def test_a_ca_is_never_planned_for_renewal(tmp_path, kubeadm):
    info, authority = read(tmp_path)["m1"], f"{PKI}/ca.crt"
    situation = plan.Situation(
        LAYOUTS["kubeadm"],
        info,
        [error("expired", authority, "", "")],
        time.time(),
        9999,
        signing_authorities=[authority],
    )
    steps, (by_hand,) = plan.plan(situation, ["renew"])
    assert steps == [] and "never replaced" in by_hand.message
