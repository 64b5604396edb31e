"""The cert_preflight role: each fault gives the right code on the right host, and on no other."""

import json
import os
import re

import pytest

from lab import ageing, faults, pki, plays
from lab.host import wait_for
from lab.kubelet import BOOTSTRAP_KUBECONFIG, KUBECONFIG
from lab.site import ENDPOINT, PKI
from lab.trees import Trees
from tests.support.helpers import Play, preflight, secrets_in, write_json
from tests.support.lab_faults import CANNOT_CONNECT

API_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"


def test_a_healthy_cluster_is_quiet_and_untouched(cluster):
    faults.set_user(cluster["w1"], BOOTSTRAP_KUBECONFIG, {"token": "labtok.0000000000000000"})  # spent
    cluster["m2"].path(f"{PKI}/ca.key").unlink()  # an external CA
    cluster["m1"].write(f"{PKI}/ca.crt", cluster.ca_file.read_text() + pki.authority("next").pem)  # a rotation
    faults.set_server(cluster["m1"], KUBECONFIG, ENDPOINT)
    before = faults.files_of(cluster)
    play = preflight(cluster, "-vvv", succeeds=True)
    assert play.report["findings"] == [] and play.report["endpoint"] == ENDPOINT and faults.files_of(cluster) == before
    cells = {cell for row in play.report["hosts"].values() for cell in row["checks"].items()}
    # This cluster's etcd serves no TLS, so it is not asked what it holds.
    assert {cell for cell in cells if cell[1] not in ("ok", "n/a")} == {("encryption", "unchecked")}
    assert len(play.report["hosts"]["m1"]["certificates"]) == 16
    assert secrets_in(play.output, cluster) == []


def test_a_healthy_cluster_of_four_ends_in_its_verdict_within_46_lines(cluster):
    groups = json.loads(plays.inventory(cluster).read_text())
    del groups["workers"]["hosts"]["w2"]
    output = preflight(cluster, succeeds=True, inventory=write_json(cluster.folder / "four.json", groups)).output
    assert len(output.splitlines()) <= 46, output
    *_earlier, gap, _report, verdict, expiry, _status = output.partition("PLAY RECAP")[0].strip().splitlines()
    assert gap == "Not checked in full: encryption, on m1, m2, m3"
    assert verdict == "Healthy as far as checked. 4 hosts: 0 errors, 0 warnings, 1 unchecked"
    assert re.match(r"Next expiry: \d{4}-\d\d-\d\d \(in \d+ days\), /", expiry)


@pytest.mark.long
@pytest.mark.parametrize("code", CANNOT_CONNECT)
def test_a_node_that_cannot_connect_is_caught_before_it_joins(cluster, code):
    with faults.editing(cluster["w2"], BOOTSTRAP_KUBECONFIG) as kubeconfig:
        CANNOT_CONNECT[code](kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"])
    found = preflight(cluster, "--limit=w2", succeeds=False).found
    assert found == {("w2", "ca_mismatch" if code == "untrusted" else code)}


@pytest.mark.long
def test_a_host_with_no_files_is_checked_with_the_given_ca(cluster):
    for path in (BOOTSTRAP_KUBECONFIG, f"{PKI}/ca.crt"):
        cluster["w2"].path(path).unlink()
    found = preflight(cluster, "--limit=w2", succeeds=False, cert_preflight_ca_cert=pki.authority("other").pem).found
    assert found == {("w2", "ca_mismatch")}


@pytest.mark.long
def test_the_known_failures_are_found_however_the_play_is_run(cluster, tmp_path):
    faults.dangle_user(cluster["m1"])
    faults.pin(cluster["w1"], cluster["m1"])
    faults.new_service_account_key(cluster, cluster["m2"])
    faults.reissue(cluster["m3"], "apiserver", without=["api.lab.test"])
    faults.wait_until_served(cluster["m3"])
    expected = {("m1", "dangling_user"), ("w1", "pinned_to_master"), ("m2", "sa_key_mismatch"), ("m3", "san_missing")}
    cluster["w1"].systemctl("restart", "kubelet")

    whole = preflight(cluster, succeeds=False)
    assert whole.found == expected and len(whole.report["findings"]) == 5  # both of w1's kubeconfigs
    assert preflight(cluster, "--limit=w1", succeeds=False).found == expected
    checked = preflight(cluster, "--check", succeeds=False)
    assert checked.found == expected and checked.report is None

    include = {"include_role": {"name": "kubetrust.pki.cert_preflight"}}
    serial = write_json(
        tmp_path / "serial.yml", [{"hosts": "all", "serial": 1, "gather_facts": False, "tasks": [include]}]
    )
    options = {"cert_preflight_fail_on": "never", "cert_preflight_report_dir": cluster.folder / "kubetrust-report"}
    report = preflight(cluster, succeeds=True, playbook=serial, **options).report
    assert (
        sorted(report["findings"], key=str) == sorted(whole.report["findings"], key=str) and len(report["hosts"]) == 5
    )

    for limit in ("all", "w1"):
        play = preflight(cluster, f"--limit={limit}", succeeds=False, inventory=plays.inventory(cluster, down=("m1",)))
        assert {host for host, code in play.found if code == "sa_key_mismatch"} == {"m2", "m3"}  # one against one
        assert {one for one in play.found if one[1] != "sa_key_mismatch"} == {
            ("m1", "unreachable"),
            ("w1", "pinned_to_master"),
            ("m3", "san_missing"),
        }


def _large_inventory(cluster, *, unlisted=()):
    """Twenty more names for w1. `unlisted` masters are given as workers."""
    groups = json.loads(plays.inventory(cluster).read_text())
    workers = groups["workers"]["hosts"]
    workers |= {f"alias{number}": workers["w1"] for number in range(20)}
    workers |= {name: groups["control_plane"]["hosts"].pop(name) for name in unlisted}
    return write_json(cluster.folder / "large.json", groups)


def _tried_apart(play):
    """The workers that needed a second module run. A control-plane node may need one for etcd and the API's objects."""
    task = play.output.partition("Try each way to the API")[2].partition("TASK [")[0]
    return set(re.findall(r"^ok: \[((?!m\d)\w+)\]", task, re.MULTILINE))


@pytest.mark.long
def test_a_large_batch_needs_one_module_run_a_host_for_the_same_findings(cluster):
    faults.set_user(cluster["w2"], BOOTSTRAP_KUBECONFIG, {"token": "labtok.0000000000000000"})
    faults.reissue(cluster["m3"], "apiserver", without=["api.lab.test"])
    faults.wait_until_served(cluster["m3"])
    small = preflight(cluster, succeeds=False)
    assert small.found == {("w2", "unauthorized"), ("m3", "san_missing")}
    assert _tried_apart(small) == {"w1", "w2"}
    large = preflight(cluster, "-vvv", succeeds=False, inventory=_large_inventory(cluster))
    assert large.found == small.found and _tried_apart(large) == set() and secrets_in(large.output, cluster) == []
    rows = [large.report["hosts"]["alias19"]["checks"], small.report["hosts"]["w1"]["checks"]]
    assert {row.pop("connection") for row in rows} <= {"error", "unchecked"}  # by whether the balancer picked m3
    assert rows[0] == rows[1]


@pytest.mark.long
def test_a_healthy_large_batch_passes_every_check(cluster):
    play = preflight(cluster, succeeds=True, inventory=_large_inventory(cluster))
    assert play.report["findings"] == [] and _tried_apart(play) == set()
    assert {row["checks"]["connection"] for row in play.report["hosts"].values()} == {"ok"}


@pytest.mark.long
def test_a_large_batch_is_tried_again_when_it_shows_another_master(cluster):
    cluster["m3"].systemctl("stop", "kube-apiserver")
    play = preflight(cluster, "--limit=m3,alias*", succeeds=False, inventory=_large_inventory(cluster, unlisted=["m3"]))
    assert play.found == {("m3", "refused")} and len(_tried_apart(play)) == 20


def test_faults_in_files_go_to_their_hosts(cluster):
    m1, m2, m3 = cluster.masters
    faults.reissue(
        m1,
        "apiserver",
        without=["10.96.0.1", "kubernetes.default.svc.cluster.local"],
        adding=[pki.x509.DNSName("10.96.0.1")],
    )
    faults.wait_until_served(m1)
    m2.write(f"{PKI}/front-proxy-client.key", pki.private_pem(pki.new_key()))
    faults.reissue(m3, "etcd/peer", ca="etcd/ca", days=(-360, 5))
    faults.set_server(m3, "/etc/kubernetes/scheduler.conf", ENDPOINT)
    faults.set_user(cluster["w1"], KUBECONFIG, faults.expired_client(cluster, "system:node:w1", "system:nodes"))
    play = preflight(cluster, succeeds=False)
    assert play.found == {
        ("m1", "san_missing"), ("m2", "key_mismatch"), ("m3", "expiring"), ("m3", "not_loopback"), ("w1", "expired"),
        ("w1", "embedded_certificate"), ("w1", "stale_process"),
    }  # fmt: skip
    assert "kubernetes.default.svc.cluster.local, 10.96.0.1 (present as DNS, needed as IP)" in play.output


@pytest.mark.long
def test_running_servers_are_compared_with_their_files(cluster):
    m1, m2, _m3 = cluster.masters
    keys = {name: m2.path(f"{PKI}/{name}").read_text() for name in ("sa.key", "sa.pub")}
    faults.new_service_account_key(cluster, m2)
    for name, text in keys.items():
        m2.write(f"{PKI}/{name}", text)
    # Loading from a copy keeps it serving the old certificate.
    m1.run("sh", "-c", f"mkdir /tmp/served; cp {PKI}/apiserver.* /tmp/served")
    flags = ("--tls-cert-file=/tmp/served/apiserver.crt", "--tls-private-key-file=/tmp/served/apiserver.key")
    m1.define("kube-apiserver", *flags, manifest=API_MANIFEST)
    faults.restart_apiserver(cluster, m1)
    faults.reissue(m1, "apiserver")
    try:
        found = preflight(cluster, succeeds=False).found
        assert found == {("m1", "served_differs"), ("m2", "sa_key_mismatch"), ("m2", "stale_process")}
    finally:
        m1.define("kube-apiserver", manifest=API_MANIFEST)


@pytest.mark.long
def test_a_balancer_that_ends_tls_is_blamed_once(cluster, tmp_path):
    pair = pki.issue("balancer", pki.authority("corporate"), names=["api.lab.test"])
    (tmp_path / "balancer.pem").write_text(pair.pem + pair.key_pem)
    cluster.start_balancer(terminate_tls_with=tmp_path / "balancer.pem")
    try:
        play = preflight(cluster, succeeds=False)
        cluster.stop_balancer()
        assert preflight(cluster, "--limit=workers", succeeds=False).found == {("api.lab.test", "refused")}
    finally:
        cluster.start_balancer()
    assert play.found == {("api.lab.test", "lb_terminates_tls")} and "pass TCP through" in play.output
    wait_for(lambda: cluster.api.answers("/readyz"), "the balancer")


@pytest.mark.long
def test_a_wrong_clock_and_a_stopped_master_are_found(cluster):
    shim = "import time\nreal = time.time\ntime.time = lambda: real() + 600\n"
    cluster["w1"].write("/tmp/skew/sitecustomize.py", shim)
    cluster["w1"].write("/tmp/skew/python", f'#!/bin/sh\nPYTHONPATH=/tmp/skew exec {cluster.host_python} "$@"\n')
    os.chmod(cluster["w1"].path("/tmp/skew/python"), 0o755)
    inventory = plays.inventory(cluster, w1={"ansible_python_interpreter": "/tmp/skew/python"})
    cluster["m3"].systemctl("stop", "kube-apiserver")
    assert preflight(cluster, inventory=inventory, succeeds=False).found == {("w1", "clock_skew"), ("m3", "refused")}


@pytest.mark.long
def test_a_host_without_a_library_is_an_error_that_names_the_package(cluster):
    cluster["w1"].write("/tmp/bare/cryptography.py", "raise ImportError")
    cluster["w1"].write("/tmp/bare/python", f'#!/bin/sh\nPYTHONPATH=/tmp/bare exec {cluster.host_python} "$@"\n')
    os.chmod(cluster["w1"].path("/tmp/bare/python"), 0o755)
    pythons = {"w1": {"ansible_python_interpreter": "/tmp/bare/python"}, "w2": {"ansible_python_interpreter": "/none"}}
    play = preflight(cluster, "--limit=workers", inventory=plays.inventory(cluster, **pythons), succeeds=False)
    assert (
        play.found == {("w1", "missing_library"), ("w2", "missing_library")} and "python3-cryptography" in play.output
    )


@pytest.mark.long
def test_the_tasks_proxy_is_not_taken_for_the_kubelets_and_import_role_may_skip_a_host(cluster, tmp_path):
    task = {"import_role": {"name": "kubetrust.pki.cert_preflight"}, "when": "inventory_hostname != 'w1'"}
    play = {
        "hosts": "workers",
        "gather_facts": False,
        "environment": {"HTTPS_PROXY": "http://127.0.0.1:9"},
        "tasks": [task],
    }
    path = write_json(tmp_path / "play.yml", [play])
    output = preflight(cluster, succeeds=True, playbook=path).output
    # cluster_objects_verify does go through the task's proxy, as kubectl would.
    (not_made,) = (line for line in output.splitlines() if line.startswith("UNCHECKED"))
    assert "4 hosts: 0 errors, 0 warnings" in output and "objects" in not_made and "NO_PROXY" in not_made


def test_a_fleet_of_copied_trees(tmp_path):
    hosts = {}
    for number, name in enumerate(("blue", "green")):
        site = Trees(tmp_path / name, ("m1", "w1"), endpoint=f"https://{name}.example.test:443", network=number)
        hosts |= {
            f"{name}-{host}": {"cert_preflight_root": str(site.folder / host), "own": name} for host in site.hosts
        }
    ageing.redate(site.path("m1", f"{PKI}/apiserver.crt"), [site.ca], ageing.EXPIRED)
    local = {"ansible_connection": "local", "ansible_become": False}
    unnamed = write_json(tmp_path / "unnamed.json", {"all": {"hosts": hosts, "vars": local}})
    named = write_json(
        tmp_path / "named.json", {"all": {"hosts": hosts, "vars": local | {"kubetrust_cluster": "{{ own }}"}}}
    )

    play = Play("kubetrust.pki.preflight", named).finish(succeeds=False)
    assert [play.count(host, "failed") for host in hosts] == [0, 0, 1, 1]
    report = json.loads((tmp_path / "kubetrust-report/report.json").read_text())
    assert [(one["cluster"], one["code"]) for one in report["findings"] if one["severity"] == "error"] == [
        ("green", "expired")
    ]
    output = Play("kubetrust.pki.preflight", unnamed).finish(succeeds=False).output
    assert "several_clusters" in output and "mismatch" not in output
    assert (
        "a copy cannot be changed"
        in Play("kubetrust.pki.repair", named, cert_repair_actions="all").finish(succeeds=False).output
    )
