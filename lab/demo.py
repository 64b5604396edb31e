"""`make demo`: joins nodes, breaks the cluster, shows the diagnosis, and repairs it."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from lab import BUILD, PROJECT, LabError, faults, kubelet, pki, plays
from lab.cluster import Cluster
from lab.modules import ModuleRun

EXAMPLES = PROJECT / "docs/examples"
_QUIET = {
    "ANSIBLE_DISPLAY_OK_HOSTS": "0",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "0",
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
}


def say(text: str) -> None:
    print(f"\n=== {text}", flush=True)


def play(cluster: Cluster, playbook: str | Path, **variables: Any) -> None:
    if plays.start_playbook(playbook, plays.inventory(cluster), variables=variables, env=_QUIET, capture=False).wait(
        600
    ):
        raise LabError(f"{playbook} failed")


def show_nodes(cluster: Cluster) -> None:
    print(cluster.kubectl("get", "nodes"))
    for name in cluster.hosts:
        answer = cluster.kubectl("get", f"--raw=/api/v1/nodes/{name}/proxy/healthz")
        print(f"The API server calls {name}'s kubelet: {answer}")


def tour(cluster: Cluster) -> None:
    m1, m2, m3 = cluster.masters
    say("Joining five real kubelets with docs/examples/install.yml")
    for host in cluster.hosts.values():
        kubelet.prepare(cluster, host, lease_seconds=40)
    play(cluster, EXAMPLES / "install.yml", admin_kubeconfig=cluster.admin_kubeconfig)
    show_nodes(cluster)

    say("Breaking the cluster in ways that `kubectl get nodes` does not show")
    faults.dangle_user(m1)
    faults.reissue(m1, "front-proxy-client", ca="front-proxy-ca", days=(-356, 9))
    faults.new_service_account_key(cluster, m2)
    faults.reissue(m3, "apiserver", without=["api.lab.test"])
    faults.wait_until_served(m3)
    faults.set_server(cluster["w1"], kubelet.KUBECONFIG, "https://m1:6443")
    mistyped = cluster["w2"].path(kubelet.KUBECONFIG)
    original = mistyped.read_text()
    mistyped.write_text(original.replace(":443", ":8443"))
    play(
        cluster,
        "kubetrust.pki.preflight",
        cert_preflight_fail_on="never",
        cert_preflight_report_dir=BUILD / "demo-report",
    )

    say("Correcting w2's port by hand, and the rest with docs/examples/repair.yml")
    mistyped.write_text(original)
    play(cluster, EXAMPLES / "repair.yml")

    say("The preflight again")
    play(
        cluster,
        "kubetrust.pki.preflight",
        cert_preflight_fail_on="unchecked",
        cert_preflight_report_dir=BUILD / "demo-report/repaired",
    )
    show_nodes(cluster)
    say(f"The diagnosis of the broken cluster is in {BUILD}/demo-report/report.html")


def without_lab() -> None:
    say("Without a cluster: judging a certificate that has its IP as a DNS name")
    authority = pki.authority()
    with tempfile.TemporaryDirectory() as folder:
        path = pki.issue("api", authority, names=[pki.x509.DNSName("192.0.2.10")]).save(Path(folder, "api.crt"))  # type: ignore[attr-defined]
        result = ModuleRun(
            "cert_san_verify", {"path": path, "ca_content": authority.pem, "names": ["192.0.2.10"]}
        ).result()
    print(json.dumps(result["findings"], indent=2))


if __name__ == "__main__":
    plays.link_collection()
    if "--without-lab" in sys.argv:
        without_lab()
    else:
        say("Starting etcd, three API servers behind HAProxy, and a signer")
        with Cluster("demo") as running:
            tour(running)
