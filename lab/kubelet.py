"""Sets a host up as `kubeadm join` would, and leaves the certificate requests to be approved."""

from __future__ import annotations

import json
import shutil
from typing import TYPE_CHECKING

from lab import programs
from lab.host import wait_for
from lab.plain_host import PlainHost

if TYPE_CHECKING:
    from lab.cluster import Cluster

BOOTSTRAP_KUBECONFIG = "/etc/kubernetes/bootstrap-kubelet.conf"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"
_SOCKET = "/run/containerd/containerd.sock"
_CNI = "/etc/cni/net.d/lab.conflist"
_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
"""


def _show_tuned_kernel(host: PlainHost) -> None:
    """A kubelet from before user namespaces exits unless it can set these, so the host is shown them as set."""
    wanted = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}
    wanted |= {"kernel/keys/root_maxkeys": 1_000_000, "kernel/keys/root_maxbytes": 25_000_000}
    for setting, value in wanted.items():
        host.write(f"/tmp/sysctl/{setting}", f"{value}\n")
        host.run("mount", "--bind", f"/tmp/sysctl/{setting}", f"/proc/sys/{setting}")
    host.run("mount", "--bind", "/dev/null", "/dev/kmsg")


def prepare(
    cluster: Cluster,
    host: PlainHost,
    *,
    version: str | None = None,
    serving_csr: bool = True,
    network: bool = True,
    lease_seconds: int = 8,
    node_name: str | None = None,
) -> None:
    """`lease_seconds` is 40 on a stock kubelet, which renews four times in that span; a short one speeds tests up."""
    host.link_program(programs.kubernetes(version or cluster.version) / "kubelet")
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": True},
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "rotateCertificates": True,
        "serverTLSBootstrap": serving_csr,
        "nodeLeaseDurationSeconds": lease_seconds,
        "nodeStatusUpdateFrequency": f"{lease_seconds // 4}s",
        "nodeStatusReportFrequency": "5m",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False,
        "evictionHard": {"nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }
    flags = [f"--hostname-override={node_name}"] if node_name else []
    if cluster.minor < 22:
        del settings["featureGates"], settings["containerRuntimeEndpoint"], settings["volumePluginDir"]
        flags += [
            "--container-runtime=remote",
            f"--container-runtime-endpoint=unix://{_SOCKET}",
            "--volume-plugin-dir=/tmp/volumes",
        ]
        _show_tuned_kernel(host)
    host.write("/var/lib/kubelet/config.yaml", json.dumps(settings))
    if host in cluster.masters and not host.path("/var/lib/kubelet/pki").exists():
        host.path(KUBECONFIG).unlink(missing_ok=True)  # so that it bootstraps, as a joining master does
    if host not in cluster.masters:
        host.write("/etc/kubernetes/pki/ca.crt", cluster.ca_file.read_text())
    host.write(BOOTSTRAP_KUBECONFIG, json.dumps(cluster.kubeconfig({"token": cluster.bootstrap_token})))
    if host.path(_CNI).exists() != network:
        host.systemctl("stop", "containerd")
        host.path(_CNI).unlink(missing_ok=True)
        if network:
            host.write(_CNI, '{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "loopback"}]}')
    host.write("/etc/containerd/config.toml", _CONTAINERD)
    host.define("containerd", shutil.which("containerd") or "containerd")
    host.systemctl("start", "containerd")
    wait_for(host.path(_SOCKET).exists, f"containerd on {host.name}")
    host.define(
        "kubelet", "kubelet", "--config=/var/lib/kubelet/config.yaml", f"--node-ip={host.address}", "-v=2",
        f"--bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG}", f"--kubeconfig={KUBECONFIG}", *flags,
    )  # fmt: skip


def remove_credentials(host: PlainHost) -> None:
    host.path(KUBECONFIG).unlink(missing_ok=True)
    shutil.rmtree(host.path("/var/lib/kubelet/pki"), ignore_errors=True)
