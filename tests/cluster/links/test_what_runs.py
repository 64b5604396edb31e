"""What the kubelet really runs, and what its containers really see, against what the checks say."""

import json
import re
import shlex
import sys

import yaml

from lab import ageing, faults, pki, plays
from lab.host import succeeds, wait_for
from lab.site import PKI
from tests.support.helpers import module

HOME, MANIFESTS = "/etc/kubernetes", "/etc/kubernetes/manifests"
API, SCHEDULER = "kube-apiserver", "kube-scheduler"
CONFIRM = """
import json, sys, time
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.host import Scope, read_files
from ansible_collections.kubetrust.pki.plugins.module_utils._executor.confirming import Prover
from ansible_collections.kubetrust.pki.plugins.module_utils._executor.restarting import Restarter
from ansible_collections.kubetrust.pki.plugins.module_utils._io.files import HOST
component, action = sys.argv[1:]
host, since = read_files(Scope(), HOST)[0], 0
if action == "restart":
    since = time.time()
    Restarter(host, since, 60).restart([component])
waited = Prover(host, {}, since).wait([host.service(component)], [component], proves_access=False, timeout=60 if since else 0)
print(json.dumps(waited))
"""


def findings(host, *severities):
    found = module("cluster_pki_info", host=host)["findings"]
    return [finding for finding in found if finding["severity"] in (severities or ("error", "warning"))]


def verdicts(host):
    return sorted((finding["code"], finding["subject"], finding["severity"]) for finding in findings(host))


def unconfirmed(host, component, action):
    """What the executor still misses of a component, after it has restarted that or only looked at it."""
    arguments = (f"PYTHONPATH={plays.COLLECTIONS}", sys.executable, "-c", CONFIRM, component, action)
    return json.loads(host.run("env", *arguments))


def arguments_of(host, component):
    pid = host.pid_of(component)
    return host.run("sh", "-c", f"tr '\\0' ' ' < /proc/{pid}/cmdline || true").split() if pid else []


def container(manifest):
    return manifest["spec"]["containers"][0]


def test_a_healthy_cluster_gives_no_finding_however_its_manifests_are_written(cluster):
    assert {host.name: verdicts(host) for host in cluster.joined} == {host.name: [] for host in cluster.joined}
    m1 = cluster["m1"]
    with faults.editing(m1, f"{MANIFESTS}/{SCHEDULER}.yaml") as manifest:
        own = container(manifest)
        own["env"] = [
            {"name": "FILE", "value": "/linked/scheduler.conf"},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ]
        own["args"] = [*own["command"][1:], "--kubeconfig", "$(FILE)", "--leader-elect-resource-name=$(POD)"]
        own["command"] = own["command"][:1]
        manifest["spec"]["volumes"].append({"name": "home", "hostPath": {"path": HOME}})
        own["volumeMounts"].append({"name": "home", "mountPath": "/linked/scheduler.conf", "subPath": "scheduler.conf"})
    m1.path(f"{MANIFESTS}/{SCHEDULER}.yaml").rename(m1.path(f"{MANIFESTS}/placing"))
    wait_for(lambda: "/linked/scheduler.conf" in arguments_of(m1, SCHEDULER), "the renamed manifest to run")
    wait_for(lambda: m1.run("ss", "-Hltn", "sport = :10259"), "the scheduler")
    assert findings(m1, "error", "warning", "unchecked") == []
    assert unconfirmed(m1, SCHEDULER, "restart") == {}


def test_a_backup_beside_the_manifest_runs_and_is_named(cluster):
    """Each time that the kubelet lists the folder, it takes the file whose name sorts last."""
    m2, manifest, backup = cluster["m2"], f"{MANIFESTS}/{API}.yaml", f"{MANIFESTS}/{API}.yaml.bak"
    m2.write(backup, m2.path(manifest).read_text())
    m2.systemctl("stop", "kubelet")
    with faults.editing(m2, manifest) as edited:
        container(edited)["command"].append("--event-ttl=2h")
    old = m2.pid_of(API)
    m2.kill(API)
    m2.systemctl("start", "kubelet")
    wait_for(lambda: m2.pid_of(API) not in (old, None), "a new API server")
    cluster.wait_for_apiserver(m2)
    assert "--event-ttl=2h" not in arguments_of(m2, API)
    (finding,) = findings(m2)
    assert (finding["code"], finding["subject"], finding["severity"]) == ("duplicate_manifest", backup, "error")
    assert f"The running {API} has the flags of {API}.yaml.bak" in finding["message"]
    assert "--event-ttl" in unconfirmed(m2, API, "look")[API]

    m2.run(*shlex.split(finding["fix"].rpartition("run: ")[2]))
    wait_for(lambda: "--event-ttl=2h" in arguments_of(m2, API), "the manifest to run", 120)
    cluster.wait_for_apiserver(m2)
    assert verdicts(m2) == [] and unconfirmed(m2, API, "look") == {}


def test_a_file_outside_the_mounts_stops_the_server_and_an_expired_ca_is_found(cluster):
    m3, path, target = cluster["m3"], f"{PKI}/oidc.crt", f"{HOME}/oidc/ca.crt"
    m3.write(target, pki.authority("provider", days=ageing.EXPIRED).pem)
    m3.path(path).symlink_to("../oidc/ca.crt")
    flags = [f"--oidc-ca-file={path}", "--oidc-issuer-url=https://127.0.0.1:1", "--oidc-client-id=lab"]
    with faults.editing(m3, f"{MANIFESTS}/{API}.yaml") as manifest:
        container(manifest)["command"] += flags
    wait_for(lambda: f"{path}: no such file" in m3.log_of(API), "the API server to miss the file", 120)
    found = {finding["code"]: finding for finding in findings(m3, "error")}
    # The server listens for a moment before it misses the file, and then resets the connection.
    outage = found.pop("refused", None) or found.pop("tls_failed")
    assert found.keys() == {"unmounted_file", "expired"}, found
    assert path in outage["message"] and "Find out why" not in outage["fix"]

    volume, mount = map(yaml.safe_load, re.findall(r"\{name: .*?\}(?= to )", found["unmounted_file"]["fix"]))
    with faults.editing(m3, f"{MANIFESTS}/{API}.yaml") as manifest:
        manifest["spec"]["volumes"].append(volume)
        container(manifest)["volumeMounts"].append(mount)
    cluster.wait_for_apiserver(m3)
    assert verdicts(m3) == [("expired", path, "error")]


def test_a_process_that_the_kubelet_has_not_replaced_is_stale(cluster):
    m1 = cluster["m1"]
    m1.systemctl("stop", "kubelet")
    with faults.editing(m1, f"{MANIFESTS}/{SCHEDULER}.yaml") as manifest:
        container(manifest)["command"].append("--kube-api-burst=99")
    assert [(one["code"], one["subject"]) for one in findings(m1, "error", "unchecked")] == [("not_checked", SCHEDULER)]
    wait_for(lambda: verdicts(m1) == [("stale_process", SCHEDULER, "error")], "the finding", longest_pause=5)
    assert "--kube-api-burst=99" not in arguments_of(m1, SCHEDULER)
    assert unconfirmed(m1, SCHEDULER, "restart") == {}
    assert "--kube-api-burst=99" in arguments_of(m1, SCHEDULER) and verdicts(m1) == []


def test_etcds_gateway_fails_with_a_server_certificate_that_lacks_client_use(cluster):
    m2, server = cluster["m2"], f"{PKI}/etcd/server.crt"

    def gateway_works():
        pair = (f"--cert={PKI}/etcd/healthcheck-client.crt", f"--key={PKI}/etcd/healthcheck-client.key")
        words = [part for option in (f"--cacert={PKI}/etcd/ca.crt", *pair) for part in option.split("=")]
        return succeeds(
            lambda: m2.run("curl", "-fsSm5", *words, "-d{}", "https://127.0.0.1:2379/v3/maintenance/status")
        )

    def wait_for_new_etcd(old):
        wait_for(lambda: m2.pid_of("etcd") not in (old, None), "a new etcd", 120)
        wait_for(lambda: succeeds(lambda: cluster.etcdctl(m2, "endpoint", "health")), "etcd")

    assert gateway_works()
    healthy_files = faults.stored_on(m2)
    names = ["m2", "localhost", "127.0.0.1", m2.address]
    pki.issue("m2", faults.authority(m2, "etcd/ca"), names=names, purposes=[pki.SERVER]).save(m2.path(server))
    old = m2.pid_of("etcd")
    m2.kill("etcd")
    wait_for_new_etcd(old)
    assert not gateway_works()
    cluster.wait_for_apiserver(m2)
    (finding,) = findings(m2)
    assert (finding["code"], finding["subject"], finding["severity"]) == ("wrong_usage", server, "warning")

    old = m2.pid_of("etcd")
    with faults.editing(m2, f"{MANIFESTS}/etcd.yaml") as manifest:
        container(manifest)["command"] += finding["fix"].rpartition("flags: ")[2].split()
    wait_for_new_etcd(old)
    cluster.wait_for_apiserver(m2)
    assert gateway_works() and verdicts(m2) == []

    # A kubelet that is restarted while its etcd is down takes minutes to follow a changed manifest.
    old = m2.pid_of("etcd")
    faults.put_back(healthy_files, faults.stored_on(m2))
    wait_for_new_etcd(old)
