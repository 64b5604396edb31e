"""`make demo`: installs a cluster, approves its nodes, breaks it, shows the diagnosis, and repairs it."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from lab import BUILD, PROJECT, LabError, ageing, faults, kubelet, pki, plays, seal
from lab.cluster import Cluster
from lab.modules import ModuleRun
from lab.pods import workloads
from lab.pods.cluster import PodsCluster
from lab.site import PKI, Site

EXAMPLES, REPORT = PROJECT / "docs/examples", BUILD / "demo-report"
_QUIET = {
    "ANSIBLE_DISPLAY_OK_HOSTS": "0",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "0",
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
}


def say(text: str) -> None:
    print(f"\n=== {text}", flush=True)


def play(cluster: Site[Any], playbook: str | Path, **variables: Any) -> None:
    """Shows what the roles say, without Ansible's own line for each task."""
    with plays.start_playbook(playbook, plays.inventory(cluster), variables=variables, env=_QUIET) as process:
        for line in process.stdout or ():
            if line.strip() and not line.startswith(("included: ", "changed: ", "TASK [kubetrust")):
                print(line.rstrip("* \n"), flush=True)
    if process.returncode:
        raise LabError(f"{playbook} failed")


def break_quietly(cluster: Site[Any]) -> None:
    m1, _m2, m3 = cluster.masters
    say("Breaking the cluster in ways that `kubectl get nodes` does not show")
    ageing.age(m1, f"{PKI}/front-proxy-client.crt", days=(-356, 9))
    faults.reissue(m3, "apiserver", without=["api.lab.test"])
    faults.wait_until_served(m3)
    faults.set_server(cluster["w1"], kubelet.KUBECONFIG, "https://m1:6443")


def diagnose_and_repair(cluster: Site[Any], repair: str | Path, **variables: Any) -> None:
    say("Diagnosing, with kubetrust.pki.preflight")
    play(cluster, "kubetrust.pki.preflight", cert_preflight_fail_on="never", cert_preflight_report_dir=REPORT)
    say(f"Repairing, with {Path(repair).name}")
    play(cluster, repair, **variables)
    say("The preflight again")
    play(
        cluster,
        "kubetrust.pki.preflight",
        cert_preflight_fail_on="unchecked",
        cert_preflight_report_dir=REPORT / "repaired",
    )
    print(cluster.kubectl("get", "nodes"))


def with_pods() -> None:
    say("Booting four hosts with systemd and sshd, and a load balancer")
    with PodsCluster("demo") as cluster:
        say("Installing with docs/examples/install.yml: kubeadm init, the preflight, kubeadm join, and the approval")
        play(cluster, EXAMPLES / "install.yml")
        cluster.fetch_admin_kubeconfig()
        print(cluster.kubectl("get", "nodes"))
        break_quietly(cluster)
        cluster["m2"].run("kubeadm", "certs", "renew", "scheduler.conf")
        faults.from_another_ca(cluster["w1"], "/var/lib/kubelet/pki/kubelet-client-current.pem", cluster["m1"])
        diagnose_and_repair(cluster, "kubetrust.pki.repair", cert_repair_actions="all")
        say(
            f"A new pod starts, and answers `kubectl logs` and `exec`, on {', '.join(workloads.nodes_that_run_pods(cluster))}"
        )


def without_pods() -> None:
    say("A cluster with pods needs root and a writable cgroup2. Showing one with no pods")
    with Cluster("demo") as cluster:
        say("Starting five kubelets, and approving them with kubetrust.pki.approve")
        for name in cluster.hosts:
            cluster.start_kubelet(name, lease_seconds=40)
        play(cluster, "kubetrust.pki.approve", csr_approve_kubeconfig=cluster.admin_kubeconfig)
        break_quietly(cluster)
        diagnose_and_repair(cluster, EXAMPLES / "repair.yml")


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
        with_pods() if seal.has_pods() else without_pods()
        say(f"The diagnosis of the broken cluster is in {REPORT}/report.html")
